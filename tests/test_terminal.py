"""hearth run at a terminal, and with a server. Every run names its server, or needs none."""

import fcntl
import json
import os
import re
import select
import shutil
import subprocess
import termios

import pytest
from pictures import VISION, with_pads_counted
from serving import END, Server, free_port, script, thought, wait_for
from support import BUILD, hearth, refusal

ON_CPU = ("--device", "cpu", "--pool-workers", 1)
PROMPT = rb"\x1b\[\?2004h.*> "  # the terminal is asked to bracket pastes
LEFT, UP, ALT_ENTER, CTRL_C, CTRL_D = "\x1b[D", "\x1b[A", "\x1b\r", "\x03", "\x04"


class Terminal:
    """As a context manager, it checks that Ctrl-D ends the chat, and leaves the terminal usable."""

    def __init__(self, folder, *args):
        self.prompts = folder / "prompts.jsonl"
        self.keys, self.device = os.openpty()
        self.modes = termios.tcgetattr(self.device)
        env = {
            "TEST_PROMPTS": self.prompts,
            "XDG_CACHE_HOME": folder,
            "TERM": "xterm",
            "LC_ALL": "C",
        }
        self.process = subprocess.Popen(
            [BUILD / "hearth-scripted", "run", *map(str, args)],
            **dict.fromkeys(["stdin", "stdout", "stderr"], self.device),
            env=os.environ | env,
            start_new_session=True,
            preexec_fn=lambda: fcntl.ioctl(0, termios.TIOCSCTTY),
        )
        self.greeting = self.type("")

    def type(self, keys, until=PROMPT):
        """What the screen gets meanwhile."""
        unsent, seen = keys.encode(), b""
        while unsent or not re.search(until, seen, re.S):
            shows, takes, _ = select.select([self.keys], [self.keys] * bool(unsent), [], 30)
            assert shows or takes, seen
            seen += os.read(self.keys, 1 << 16) if shows else b""
            unsent = unsent[os.write(self.keys, unsent[:512]) if takes else 0 :]
        return seen.decode(errors="replace").replace("\r\n", "\n")

    def said(self):
        """The last prompt's messages, but for the model's."""
        text = json.loads(self.prompts.read_text().splitlines()[-1])["text"]
        return re.findall(rf"start\|>(?:system|user)\n(.*?){re.escape(END)}", text, re.S)

    def __enter__(self):
        return self

    def __exit__(self, kind, *_):
        try:
            if not kind:
                os.write(self.keys, CTRL_D.encode())
                assert self.process.wait(60) == 0
                assert termios.tcgetattr(self.device) == self.modes
        finally:
            self.process.kill()
            os.close(self.keys)
            os.close(self.device)


@pytest.fixture
def own(quick):
    return (quick, "--max-context", 8192, *ON_CPU)


def test_editing_history_and_commands(own, tmp_path):
    with Terminal(tmp_path, *own, "-n", 1) as chat:
        chat.type("dropped", until=b"dropped")
        chat.type(CTRL_C)
        chat.type(f"cfé🙂{LEFT * 3}a\x05{ALT_ENTER}two\r")
        assert "/clear" in chat.type("/help\r")
        assert "no command /nonsense" in chat.type("/nonsense here\r")
        chat.type("/system Be kind.\r")
        chat.type("/etc/hosts is long\r")
        assert chat.said() == ["Be kind.", "café🙂\ntwo", "/etc/hosts is long"]
        chat.type("/clear\r")
        chat.type(" /bye\r")
        assert chat.said() == ["Be kind.", "/bye"]
        chat.type("/system\r")
        chat.type("a\r")
        assert chat.said() == ["/bye", "a"]
    assert (tmp_path / "hearth/history").stat().st_mode & 0o077 == 0
    with Terminal(tmp_path, *own, "-n", 1) as chat:
        chat.type(UP * 9 + "\r")
        assert chat.said() == ["café🙂\ntwo"]
        chat.type("/bye\r", until=rb"\?2004l")
        assert chat.process.wait(60) == 0
    hearth("cache", "clear", env=os.environ | {"XDG_CACHE_HOME": tmp_path})
    assert not (tmp_path / "hearth/history").exists()


def test_a_pasted_block_is_one_turn(own, tmp_path):
    lines = ["first", "\tindented é", "", "/bye", "long " * 1000 + "end", "\x1b[2 last"]
    with Terminal(tmp_path, *own, "-n", 1) as chat:
        for line_end in ["\r", "\n", "\r\n"]:
            chat.type(f"\x1b[200~{line_end.join(lines)}\x1b[201~!\r")
            assert chat.said() == ["\n".join(lines) + "!"]
            chat.type("/clear\r")


@pytest.mark.parametrize("served", [False, True])
def test_a_full_context_and_a_refusal_do_not_end_the_chat(served, quick, tmp_path):
    small = ("--max-context", 300)
    with Server(quick, tmp_path, *small, "--cache-disk-mib", 0) as server:
        where = ("--port", server.port) if served else (*small, *ON_CPU)
        with Terminal(tmp_path, quick, *where, "-n", 1, "--system", "S") as chat:
            assert (server.url in chat.greeting) == served
            turns = [letter * 50 for letter in "12345"]
            screens = [chat.type(turn + "\r") for turn in turns]
            assert "oldest 2 of 4 turns" in screens[4]
            assert chat.said() == ["S", *turns[2:]]
            assert "not answered" in chat.type("7" * 400 + "\r")
            assert "As you wish" in chat.type("refuse me\r")
            chat.type("a\r")
            assert chat.said()[-2:] == [turns[-1], "a"]


@pytest.mark.parametrize("served", [False, True])
def test_ctrl_c_ends_a_reply_and_the_chat_goes_on(served, own, quick, server, tmp_path):
    numbers = "".join(f"{n * 7919} " for n in range(200))
    with Terminal(tmp_path, *((quick, "--port", server.port) if served else own)) as chat:
        chat.type(f"@slow@ {script(numbers, thought('', 'Again'))}\r", until=b"7919 ")
        assert str(199 * 7919) not in chat.type(CTRL_C)
        assert "Again" in chat.type("a\r")
    wait_for(lambda: server.figure("requests_running") == 0, 1)


def test_a_server_gives_the_same_text(own, quick, server, tmp_path):
    served = (quick, "--server", "on", "--port", server.port)
    options = [
        "--system",
        "S",
        "--temp",
        0.5,
        "--top-k",
        3,
        "--top-p",
        0.75,
        "--presence-penalty",
        1,
    ]
    for reply, more in [
        (thought("Hm.", "Yes."), []),
        (f"Yes.{END}", ["--no-think"]),
        ("ab", ["-n", 1]),
    ]:
        given = ("-p", script(reply), *options, *more)
        theirs = hearth("run", *served, *given, input=b"piped").stdout
        assert (
            theirs
            == hearth(
                "run", *own, *given, input=b"piped", driver={"TEST_PROMPTS": tmp_path / "log"}
            ).stdout
        )
        assert server.last_prompt()["sampling"] == [0.5, 0.75, 3, 1]
    assert "device fault" in refusal("run", *served, "-p", "@fault@" + script("123456789" * 9))


def test_a_servers_own_sampling_holds_unless_it_is_given(quick, tmp_path):
    with Server(quick, tmp_path, "--frequency-penalty", -100, "--cache-disk-mib", 0) as server:
        run = (
            "run",
            quick,
            "--server",
            "on",
            "--port",
            server.port,
            "-p",
            "a",
            "--temp",
            0,
            "-n",
            20,
        )
        theirs, same, other = (
            hearth(*run, *given).stdout
            for given in [(), ("--frequency-penalty", -100), ("--frequency-penalty", 0)]
        )
    assert theirs == same != other


def test_a_server_is_used_only_where_it_can_do_what_was_asked(quick, server, tmp_path):
    twin = shutil.copy(quick, tmp_path)
    os.utime(twin, (1, 1))
    there, before = ("--port", server.port, "-n", 1), server.figure("output_tokens_total")
    for args, cause in [
        ((quick, *there, "--kv", "int8"), "--kv needs a model of its own"),
        ((quick, *there, "--json"), "--json needs"),
        ((twin, *there), "does not offer"),
        ((quick, "--port", free_port()), "start `hearth serve`"),
    ]:
        assert cause in refusal("run", *args, "--server", "on", "-p", "a")
    hearth("run", quick, *there, "-p", "a")
    assert hearth("run", quick, *there, input=b"/bye\n/clear\n").stderr.count(b"wrote 1") == 2
    for args in [(quick, "--max-context", 64), (quick, "--server", "off"), (twin,)]:
        with Terminal(tmp_path, *args, *there) as chat:
            chat.type("a\r")
    assert "does not offer" in chat.greeting
    assert server.figure("output_tokens_total") == before


def test_pictures_go_with_the_next_message(own, quick, seeing, tmp_path):
    first = ("--image", VISION / "b.png", "-n", 1)
    with Terminal(tmp_path, *own, *seeing, *first) as chat:
        chat.type("one\r")
        assert "absent.png" in chat.type("/image absent.png\r")
        assert "not a PNG" in chat.type(f"/image {__file__}\r")
        chat.type(f"/image '{VISION / 'a.png'}'\r")
        chat.type("two\r")
        chat.type("three\r")
        assert list(map(with_pads_counted, chat.said())) == ["([28])one", "([15])two", "three"]
    with Server(quick, tmp_path / "served", *seeing, "--cache-disk-mib", 0) as server:
        hearth("run", quick, "--server", "on", "--port", server.port, *first, input=b"one")
        assert "([28])one" in with_pads_counted(server.last_prompt()["text"])
