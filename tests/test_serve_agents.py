"""Codex CLI and Claude Code each complete a tool loop, through nginx. No small model calls tools
well enough, so the sampled tokens are scripted.

Each agent gets an empty home and environment, and its telemetry is off. Its proxy is a socket that
nobody answers, and the test fails if anything comes to it."""

import json
import os
import re
import select
import shlex
import shutil
import socket
import subprocess
import tempfile
from pathlib import Path

import pytest
from pictures import VISION, with_pads_counted
from serving import TEMPLATE, Nginx, Server, call, quick_model, script, thought
from support import BUILD, CHAT, hearth

pytestmark = pytest.mark.reference

CODEX_OFFLINE = """
check_for_update_on_startup = false
analytics.enabled = false
feedback.enabled = false
features = { apps = false, plugins = false, remote_plugin = false }
"""


@pytest.fixture
def home():
    """Codex wants a home outside the system's temporary folder."""
    with tempfile.TemporaryDirectory(dir=BUILD) as folder:
        (Path(folder) / "work/.git").mkdir(parents=True)
        (Path(folder) / "work/note.txt").write_text("The kettle is on.\n")
        shutil.copy(VISION / "a.png", Path(folder) / "work")
        yield Path(folder)


@pytest.fixture
def front(tmp_path, seeing):
    template = CHAT / "qwen3.8.jinja" if CHAT.exists() else TEMPLATE
    options = ["--max-context", 262144, "--cache-disk-mib", 0, *seeing]
    with (
        Server(quick_model(tmp_path / "m.gguf", template), tmp_path, *options) as server,
        Nginx(tmp_path, [server.port, server.port]) as proxy,
    ):
        yield server, proxy


def settings(agent, proxy):
    return hearth("connect", agent, "--port", proxy.port).stdout.decode()


def run_agent(command, home, **env):
    with socket.create_server(("127.0.0.1", 0)) as dead_end:
        proxy = f"http://127.0.0.1:{dead_end.getsockname()[1]}"
        env |= {"HOME": str(home), "PATH": os.defpath, "NO_PROXY": "127.0.0.1"}
        env |= {"HTTP_PROXY": proxy, "HTTPS_PROXY": proxy}
        done = subprocess.run(
            command,
            cwd=home / "work",
            env=env,
            input="",
            capture_output=True,
            text=True,
            timeout=240,
        )
        assert not select.select([dead_end], [], [], 0)[0], dead_end.accept()[0].recv(200)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def check_loop(server, proxy, result):
    """The tool's result came back, the second request was read from where the first reply ended,
    and nginx knew both for one conversation."""
    print(server.log())
    assert result in with_pads_counted(server.last_prompt()["text"]).rsplit("<tool_response>")[-1]
    first, second = re.findall(r"prompt (\d+), cached (\d+).* wrote (\d+)", server.log())[-2:]
    assert int(second[1]) == int(first[0]) + int(first[2]) - 1
    [conversation] = set(re.findall("POST (.*)", proxy.log.read_text()))
    assert conversation != "127.0.0.1"


@pytest.mark.parametrize(
    ("use", "result"),
    [
        (call("exec_command", cmd="cat note.txt", login=False), "The kettle is on."),
        (call("view_image", path="a.png"), "[15]"),
    ],
    ids=["text", "picture"],
)
def test_codex(front, home, use, result):
    codex = pytest.importorskip("codex_cli_bin").bundled_codex_path()
    server, proxy = front
    (home / ".codex").mkdir()
    (home / ".codex/config.toml").write_text(settings("codex", proxy) + CODEX_OFFLINE)
    reading = thought("Read it.", use)
    task = script(reading, thought("Read.", "Tea is coming."))
    output = run_agent([codex, "exec", "--skip-git-repo-check", "-s", "read-only", task], home)
    assert output.strip() == "Tea is coming."
    check_loop(server, proxy, result)


@pytest.mark.parametrize(("file", "result"), [("note.txt", "The kettle is on."), ("a.png", "[15]")])
def test_claude_code(front, home, file, result):
    claude = Path(pytest.importorskip("claude_agent_sdk").__file__).parent / "_bundled/claude"
    server, proxy = front
    reading = thought("Read it.", call("Read", file_path=str(home / "work" / file), limit=5))
    task = script(reading, thought("Read.", "Tea is coming."))
    output = run_agent(
        [claude, "-p", task, "--output-format", "json"],
        home,
        **dict(word.split("=") for word in shlex.split(settings("claude", proxy)) if "=" in word),
        CLAUDE_CODE_DISABLE_NONESSENTIAL_TRAFFIC="1",
        DISABLE_TELEMETRY="1",
    )
    assert json.loads(output)["result"] == "Tea is coming."
    check_loop(server, proxy, result)
