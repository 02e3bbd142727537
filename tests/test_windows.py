"""What only the build for Windows has, under Wine. tools/test_windows.sh runs it."""

import fcntl
import json
import os
import re
import select
import shutil
import signal
import subprocess
import termios
from pathlib import Path

import pytest
from mock_hub import Hub
from serving import END, TEXT, Server, body_for, script, wait_for
from support import BUILD, GOLDEN, ROOT, hearth, refusal

pytestmark = pytest.mark.windows

MODEL = GOLDEN / "qwen35moe-tiny/model.gguf"
KEY = "it's $ecret & more"
OFFLINE = ("--max-context", 99999, "--port", 1)  # so that no server is asked


def on_windows(path):
    return "Z:" + str(path).replace("/", "\\")


def test_kernels_get_their_arguments_in_the_same_layout_on_both_systems():
    def layouts(*target):
        dump = ["-fsyntax-only", "-Xclang", "-fdump-record-layouts-complete", "-Isrc", "-x", "c"]
        headers = [f"-include{path.relative_to(ROOT)}" for path in ROOT.glob("src/gpu/*/args.h")]
        command = ["clang-19", *target, *dump, *headers, "src/gpu/runtime.h", "-w"]
        records = subprocess.check_output(command, cwd=ROOT, text=True).split("*** Dumping")
        return {record.strip() for record in records if re.search(r"unnamed at (\./)?src/", record)}

    root = re.findall(r"HEARTH_WINDOWS_ROOT:\w+=(.*)", (BUILD / "CMakeCache.txt").read_text())[0]
    sysroot = f"--sysroot={root}/mingw/x86_64-w64-mingw32/sysroot/usr"
    linux = layouts()
    assert len(linux) > 60 and linux == layouts("--target=x86_64-w64-mingw32", sysroot)


def test_paths_have_drives_and_backslashes(tmp_path):
    folder = tmp_path / "Zoë's 模型"
    folder.mkdir()
    shutil.copy(MODEL, folder)
    for model in [on_windows(folder / "model.gguf"), ".\\model.gguf"]:
        (folder / "config.json").write_text(json.dumps({"model": model}))
        config = on_windows(folder / "config.json")
        assert b"qwen35moe" in hearth("info", "--config", config, "--device", "cpu").stdout


def test_a_model_that_can_no_longer_be_read_is_named(tmp_path):
    model = Path(shutil.copy(MODEL, tmp_path))
    with Server(model, tmp_path, "--max-context", 64) as server:
        os.truncate(model, 4096)
        answer = server.ask(TEXT, body_for(TEXT, "a", 2), 500)
        assert "model.gguf was cut short" in answer["error"]["message"]
        assert server.process.wait(60) == 1


@pytest.fixture
def hub(monkeypatch):
    """It has a small stand-in for the starter model."""
    for name in list(os.environ):
        if name.startswith(("HF_", "XDG_")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    with Hub() as server:
        monkeypatch.setenv("HF_ENDPOINT", server.url)
        files = {"m-Q8_0.gguf": MODEL.read_bytes()}
        server.upload("ibm-granite/granite-3.1-1b-a400m-instruct", files)
        yield server


def test_files_go_under_localappdata(hub, monkeypatch):
    monkeypatch.delenv("HOME", raising=False)
    path = hearth("pull", "starter").stdout.decode()
    assert re.fullmatch(r"C:/users/[^/]+/AppData/Local/hearth/models/.*/m-Q8_0.gguf\n", path)
    file = Path(os.environ["WINEPREFIX"], "drive_c", path[3:-1])
    assert file.read_bytes() == MODEL.read_bytes()
    assert b"\nstarter " in hearth("list").stdout
    hearth("rm", "starter")
    assert not file.parent.exists()


# ---- The console


class Console:
    """A program in a console of its own, as after a double click. Wine draws it on a terminal."""

    def __init__(self, program, *args, **env):
        self.keys, self.device = os.openpty()
        termios.tcsetwinsize(self.device, (50, 200))
        self.process = subprocess.Popen(
            [BUILD / program, *map(str, args)],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.device),
            env=os.environ | env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )

    def type(self, keys):
        """Wine takes the terminal over when the program first reads."""
        wait_for(lambda: not termios.tcgetattr(self.device)[3] & termios.ICANON, 60)
        os.write(self.keys, keys.encode())

    def expect(self, until):
        seen = b""
        while not re.search(until, re.sub(rb"\x1b\[[0-9;?]*\w", b"", seen), re.S):
            assert select.select([self.keys], [], [], 60)[0], seen
            seen += os.read(self.keys, 1 << 16)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
        os.close(self.keys)
        os.close(self.device)


def test_a_chat_in_the_console(quick, tmp_path):
    prompts = tmp_path / "prompts"
    given = ("--device", "cpu", "--pool-workers", 1, "--max-context", 8192, "--server", "off")
    with Console("hearth-scripted", "run", quick, *given, TEST_PROMPTS=str(prompts)) as console:
        console.expect(rb"\n>")
        console.type("Grüße " + script("Hm</think>Tschüss" + END) + "\r")
        console.expect(r"Tschüss\s+\[read .*\]\s+>".encode())
        assert "Grüße @@" in json.loads(prompts.read_text())["text"]
        console.type("/bye\r")
        assert console.process.wait(120) == 0


@pytest.mark.slow  # it needs the usual port to be free
def test_a_double_click_fetches_a_model_serves_it_and_opens_the_page(hub, tmp_path):
    browser = tmp_path / "xdg-open"  # which Wine calls for a web page
    browser.write_text(
        f'#!/bin/sh\necho "$1" >{tmp_path}/new && mv {tmp_path}/new {tmp_path}/opened'
    )
    browser.chmod(0o755)
    path = f"{tmp_path}:{os.environ['PATH']}"
    with Console("hearth-scripted", HOME=str(tmp_path), PATH=path, TEST_COMMIT="4096") as console:
        console.expect(rb"model *starter.*ready")
        wait_for((tmp_path / "opened").exists, 120)
        assert (tmp_path / "opened").read_text().startswith("http://127.0.0.1:8080")
        console.process.send_signal(signal.SIGINT)
        console.expect(b"stopping")
        assert console.process.wait(120) == 0


def test_after_a_double_click_an_error_stays_to_be_read(hub, tmp_path):
    hub.commits.clear()
    with Console("hearth-scripted", HOME=str(tmp_path), TEST_COMMIT="4096") as console:
        console.expect(rb"hearth:.*Press")
        assert console.process.poll() is None
        console.type("\r")
        assert console.process.wait(120) == 1


# ---- Agents


@pytest.fixture
def agents(tmp_path, monkeypatch):
    """Claude as a program, and Codex behind a script, as npm installs it."""
    folder = tmp_path / "Program Files"
    folder.mkdir()
    shutil.copy(BUILD / "agent_stand_in.exe", folder / "claude.exe")
    (folder / "codex.cmd").write_bytes(b'@"%~dp0claude.exe" %*\r\n')
    monkeypatch.setenv("WINEPATH", on_windows(folder))
    monkeypatch.setenv("HEARTH_API_KEY", f" {KEY} ")
    monkeypatch.setenv("ANTHROPIC_API_KEY", "the cloud's")
    return folder


def received(output):
    arguments, _, variables = ("\n" + output.decode()).partition("\n\n")
    entries = (line.partition("=") for line in variables.splitlines())
    return re.findall(r"^\[(.*)\]$", arguments, re.M), {name: value for name, _, value in entries}


def test_launch_passes_arguments_as_they_are(agents, quick, tmp_path):
    words = ["", 'a "b" é', "c:\\d e\\", '\\"', "%PATH% & ^"]
    with Server(quick, tmp_path, "--max-context", 99, "--api-key", KEY) as server:
        port = ("--port", server.port)
        arguments, env = received(hearth("launch", "claude", *port, *words, status=7).stdout)
        assert arguments == words and env["ANTHROPIC_AUTH_TOKEN"] == KEY
        assert "ANTHROPIC_API_KEY" not in env

        arguments, _ = received(hearth("launch", "codex", *port, "a & b", status=7).stdout)
        assert arguments[:2] == ["-c", 'model = "hearth"'] and arguments[-1] == "a & b"
        assert "cannot pass %" in refusal("launch", "codex", *port, "%PATH%")
        shutil.copy(agents / "claude.exe", tmp_path / "aider.exe")
        assert "not on PATH" in refusal("launch", "aider", *port, cwd=tmp_path)


def test_cmd_reads_the_settings(agents, tmp_path):
    settings = hearth("connect", "claude", *OFFLINE, "--shell", "cmd").stdout
    (tmp_path / "agent.cmd").write_bytes(settings + b"@claude\r\n")
    command = ["/usr/lib/wine/wine64", "cmd", "/c", "agent.cmd"]
    _, env = received(subprocess.run(command, cwd=tmp_path, capture_output=True).stdout)
    assert env["ANTHROPIC_AUTH_TOKEN"] == KEY and b"ecret" not in settings
    assert env["ANTHROPIC_BASE_URL"] == "http://127.0.0.1:1" and "ANTHROPIC_API_KEY" not in env


def test_connect_writes_for_powershell_by_default():
    assert b"\n$env:ANTHROPIC_MODEL = 'hearth'\n" in hearth("connect", "claude", *OFFLINE).stdout
