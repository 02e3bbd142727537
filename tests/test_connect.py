"""`hearth connect`, and `hearth launch` with stand-ins for the agents. test_serve_agents.py runs
the agents themselves with the settings."""

import json
import socket
import subprocess
import sys
import tomllib

import pytest
from serving import Server
from support import BUILD, hearth, refusal

KEY = "it's $ecret"
AGENTS = ["codex", "claude", "opencode", "aider"]


@pytest.fixture(autouse=True)
def no_key(monkeypatch):
    for name in ["HEARTH_API_KEY", "STRATA_API_KEY", "no_proxy", "NO_PROXY"]:
        monkeypatch.delenv(name, raising=False)


@pytest.fixture(scope="module")
def keyed(quick, tmp_path_factory):
    options = ["--max-context", 99, "--api-key", KEY]
    with Server(quick, tmp_path_factory.mktemp("keyed"), *options) as running:
        yield running


@pytest.fixture
def closed_port():
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        yield closed.getsockname()[1]


@pytest.fixture
def stand_ins(tmp_path):
    """The only agents on the path. Each prints what it was given, and ends with status 7."""
    source = (
        "import json, os, sys; print(json.dumps([sys.argv[1:], dict(os.environ)])); sys.exit(7)"
    )
    for agent in AGENTS:
        (tmp_path / agent).write_text(f"#!{sys.executable} -S\n{source}\n")
        (tmp_path / agent).chmod(0o755)
    return {"PATH": str(tmp_path)}


def launched(env, *args):
    return json.loads(hearth("launch", *args, status=7, env=env).stdout)


def settings(agent, *args):
    return hearth("connect", agent, "--shell", "sh", *args).stdout.decode()


def exported(*args, agent="claude"):
    script = settings(agent, *args) + "env -0"
    lines = subprocess.check_output(["sh", "-c", script], text=True).split("\0")[:-1]
    return dict(line.split("=", 1) for line in lines)


def test_each_agent_gets_the_servers_context(server):
    port = ("--port", server.port)
    codex = tomllib.loads(settings("codex", *port))
    assert codex["model_context_window"] == 8192
    assert codex["model_providers"][codex["model_provider"]]["base_url"] == server.url + "/v1"
    claude = exported(*port)
    assert claude["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "8192"
    assert claude["ANTHROPIC_BASE_URL"] == server.url
    opencode = json.loads(settings("opencode", *port))["provider"]["hearth"]
    assert opencode["models"]["hearth"]["limit"]["context"] == 8192
    assert opencode["options"]["baseURL"] == server.url + "/v1"


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("HEARTH_API_KEY", KEY),
        ("HEARTH_API_KEY", f"\ufeff{KEY} \r"),
        ("STRATA_API_KEY", KEY + ",b"),
    ],
)
def test_the_key_is_used_but_never_printed(keyed, monkeypatch, variable, value):
    port = ("--port", keyed.port)
    assert "wants its key; set HEARTH_API_KEY" in refusal("connect", "codex", *port)
    monkeypatch.setenv(variable, value)
    for agent in AGENTS:
        text = settings(agent, *port)
        assert variable in text and "ecret" not in text
    assert exported(*port)["ANTHROPIC_AUTH_TOKEN"] == KEY


@pytest.mark.parametrize(
    "shell, unset, key, failure",
    [
        (
            "powershell",
            "$env:{} = $null",
            "$env:{} = $env:HEARTH_API_KEY.Substring(1, 11)",
            "throw",
        ),
        ("cmd", '@set "{}="', '@set "{}=%HEARTH_API_KEY:~1,11%"', "@exit /b 1"),
    ],
)
def test_windows_shells(closed_port, monkeypatch, shell, unset, key, failure):
    monkeypatch.setenv("HEARTH_API_KEY", f"\ufeff{KEY} ")
    given = ("--shell", shell, "--port", closed_port)
    lines = settings("claude", *given, "--max-context", 9).splitlines()
    assert unset.format("ANTHROPIC_API_KEY") in lines
    assert key.format("ANTHROPIC_AUTH_TOKEN") in lines
    assert hearth("connect", "claude", *given, status=1).stdout.decode().startswith(failure)


def test_ps_shows_what_stop_puts_to_sleep(keyed, closed_port):
    address = ("--port", keyed.port, "--api-key", KEY)

    def row():
        return hearth("ps", *address).stdout.decode().splitlines()[1].split()[:5]

    assert "the server holds quick, not starter" in refusal("stop", "starter", *address)
    assert row() == ["quick", "awake", "99", "0", "0"]
    hearth("stop", "quick", *address)
    assert row()[:2] == ["quick", "asleep"]
    hearth("stop", *address)
    assert "wants its key" in refusal("stop", "--port", keyed.port)
    assert "start `hearth serve` first" in refusal("ps", "--port", closed_port)


def test_with_no_server_the_context_must_be_given(closed_port):
    assert "start `hearth serve` first" in refusal("connect", "codex", "--port", closed_port)
    given = exported("--port", closed_port, "--host", "::1", "--max-context", 70000)
    assert given["ANTHROPIC_BASE_URL"] == f"http://[::1]:{closed_port}"
    assert given["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "70000"


def test_what_a_failed_connect_prints_fails_too(server, keyed, closed_port):
    def starts(words):
        line = f'eval "$("$0" connect --shell sh {words})" && echo started'
        return subprocess.run(["sh", "-c", line, BUILD / "hearth"], capture_output=True).stdout

    assert starts(f"claude --port {server.port}") == b"started\n"
    for words in [f"claude --port {closed_port}", f"claude --port {keyed.port}", "claude --prot 1"]:
        assert not starts(words)
    assert not starts(f"cloude --port {server.port}")


@pytest.mark.linux("its agents are scripts for Linux")
def test_claudes_other_providers_are_switched_off(server, stand_ins, monkeypatch):
    others = {"CLAUDE_CODE_USE_BEDROCK": "1", "ANTHROPIC_API_KEY": "the cloud's"}
    for name, value in others.items():
        monkeypatch.setenv(name, value)
    port = ("--port", server.port)
    for env in [exported(*port), launched(stand_ins | others, "claude", *port)[1]]:
        assert not others.keys() & env.keys()
        assert env["CLAUDE_CODE_PROVIDER_MANAGED_BY_HOST"] == "1"


@pytest.mark.linux("its agents are scripts for Linux")
def test_launch_gives_each_agent_its_settings(keyed, stand_ins):
    start = stand_ins | {"STRATA_API_KEY": KEY + "\r", "NO_PROXY": "a.example"}
    args, env = launched(start, "claude", "--port", keyed.port)
    assert (args, env["ANTHROPIC_BASE_URL"], env["ANTHROPIC_AUTH_TOKEN"]) == ([], keyed.url, KEY)
    assert env["CLAUDE_CODE_MAX_CONTEXT_TOKENS"] == "99"
    assert env["no_proxy"] == env["NO_PROXY"] == "a.example,127.0.0.1"

    args, env = launched(start, "codex", "--port", keyed.port, "exec")
    assert set(args[:-1:2]) == {"-c"} and args[-1] == "exec" and KEY not in str(args)
    codex = tomllib.loads("\n".join(args[1::2]))
    provider = codex["model_providers"][codex["model_provider"]]
    assert (provider["base_url"], env[provider["env_key"]]) == (keyed.url + "/v1", KEY)

    _, env = launched(start, "opencode", "--port", keyed.port)
    opencode = json.loads(env["OPENCODE_CONFIG_CONTENT"])
    assert opencode["enabled_providers"] == ["hearth"] and env["HEARTH_API_KEY"] == KEY
    assert opencode["provider"]["hearth"]["options"] == {
        "baseURL": keyed.url + "/v1",
        "apiKey": "{env:HEARTH_API_KEY}",
    }


@pytest.mark.linux("its agents are scripts for Linux")
def test_aider_gets_the_same_from_connect_and_launch(keyed, stand_ins, monkeypatch):
    others = {"HEARTH_API_KEY": KEY, "OPENAI_BASE_URL": "the cloud's"}
    for name, value in others.items():
        monkeypatch.setenv(name, value)
    port = ("--port", keyed.port)
    both = [exported(*port, agent="aider"), launched(stand_ins | others, "aider", *port)[1]]
    first, second = ({k: v for k, v in env.items() if k.startswith("AIDER_")} for env in both)
    assert first == second and first["AIDER_OPENAI_API_KEY"] == KEY
    assert first["AIDER_MODEL"] == first["AIDER_WEAK_MODEL"] == "openai/hearth"
    for env in both:
        assert env["AIDER_OPENAI_API_BASE"] == env["OPENAI_BASE_URL"] == keyed.url + "/v1"


@pytest.mark.linux("its agents are scripts for Linux")
def test_launch_passes_arguments_as_they_are(server, stand_ins):
    port = f"--port={server.port}"
    words = ["-p", "a $(b) 'c'", "", "--port", "1", "--"]
    assert launched(stand_ins, port, "claude", *words)[0] == words
    assert launched(stand_ins, "claude", port, *words)[0] == words
    assert launched(stand_ins, "claude", port, "--", "--help")[0] == ["--help"]


@pytest.mark.parametrize("agent", AGENTS)
def test_launch_starts_nothing_without_its_server(keyed, closed_port, stand_ins, agent):
    for port, cause in [(closed_port, b"start `hearth serve` first"), (keyed.port, b"its key")]:
        done = hearth("launch", agent, "--port", port, status=1, env=stand_ins)
        assert cause in done.stderr and not done.stdout


def test_launch_of_an_agent_that_is_not_installed(server, tmp_path):
    line = refusal("launch", "codex", "--port", server.port, env={"PATH": str(tmp_path)})
    assert "cannot run codex: it is not installed" in line


@pytest.mark.parametrize("host", ["a'b", "localhost:80", "http://localhost", ""])
def test_a_host_is_a_name_alone(host):
    assert "--host takes a name" in refusal("connect", "claude", "--host", host, "--max-context", 9)


def test_an_unknown_agent():
    assert "codex|claude|opencode" in refusal("connect", "vim", status=2)
