"""Sleep and waking. The card is the emulator, and odd_drivers.c counts what it holds."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from golden_models import QWEN4EXP
from serving import CHAT, ENDLESS, ROUTES, TEXT, Server, body_for, events_of, wait_for
from support import refusal

MODEL = QWEN4EXP / "model.gguf"
CARD_MIB = 2048
NOTHING = [0, 0, 0]


class Gamer(Server):
    """A server with a card, which a game may share."""

    def __init__(self, model, folder, *options, env=None):
        self.held_file, self.game = folder / "held", folder / "game"
        env = (env or {}) | {
            "TEST_CARDS": f"cuda {CARD_MIB}",
            "TEST_HELD": str(self.held_file),
            "TEST_GAME": str(self.game),
            "XDG_CACHE_HOME": str(folder),
        }
        usual = ["--device", "auto", "--max-context", 256, "--expert-cache", 4]
        super().__init__(model, folder, *usual, *options, env=env)

    def held(self):
        """Bytes, pins and contexts."""
        return [int(word) for word in self.held_file.read_text().split()]


def sleep(server):
    assert server.ask("/sleep", b"") == {"status": "asleep"}


def status(server):
    return server.ask("/health")["status"]


def complete(server, prompt, tokens=2):
    """The answer with its log probabilities, and the count of cached tokens."""
    body = {"prompt": prompt, "max_tokens": tokens, "seed": 1, "logprobs": 3} | ENDLESS
    reply = server.ask(TEXT, body)
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def counters(server):
    return {k: v for k, v in server.ask("/status").items() if k.endswith("_total")}


def test_a_hundred_sleeps_with_requests_in_flight(quick, tmp_path):
    prompts = [[5, 6], [7, 8]]
    with (
        Gamer(quick, tmp_path, "--parallel", 2, "--spec", 0) as server,
        ThreadPoolExecutor(2) as clients,
    ):
        right = [complete(server, prompt)[0] for prompt in prompts]
        assert all(server.held())
        before = counters(server)
        for turn in range(100):
            first = clients.submit(complete, server, prompts[turn % 2])
            wait_for(lambda f=first: f.done() or status(server) == "ok")
            racing = clients.submit(complete, server, prompts[0]) if turn % 10 == 9 else None
            sleep(server)
            assert first.result()[0] == right[turn % 2]
            assert not racing or racing.result()[0] == right[0]
            sleep(server)  # a request that came after the first has woken the model
            assert server.held() == NOTHING
            now = counters(server)
            assert all(now[name] >= before[name] for name in now)
            before = now
        assert before["sleeps_total"] >= 100 and before["experts_missed_total"]


@pytest.mark.parametrize(
    ("line", "length"),
    [
        ("--cache-disk-mib 0", 7),
        pytest.param("--resident-experts --kv-resident 32", 37, marks=pytest.mark.slow),
    ],
)
def test_a_conversation_keeps_its_cache_and_its_bits(line, length, tmp_path):
    options, prompt = [*line.split(), "--spec", 0], list(range(5, 5 + length))
    with Gamer(MODEL, tmp_path, *options) as server:
        complete(server, prompt[:-2], 1)
        right = complete(server, prompt)
    with Gamer(MODEL, tmp_path, *options, "--cache-dir", tmp_path / "other") as server:
        complete(server, prompt[:-2], 1)
        sleep(server)
        assert server.held() == NOTHING
        assert complete(server, prompt) == right and right[1] == len(prompt) - 2


def test_a_server_that_stops_in_its_sleep_saves_its_conversations(tmp_path):
    prompt = list(range(5, 80))
    with Server(MODEL, tmp_path) as server:
        complete(server, prompt[:-2], 1)
        sleep(server)
    with Server(MODEL, tmp_path) as server:
        assert complete(server, prompt)[1] == len(prompt) - 2


def test_the_experts_profile_is_saved_and_read_again(quick, tmp_path):
    profile = tmp_path / "heat"
    options = ["--expert-profile", "none", "--expert-profile-save", profile]
    with Gamer(quick, tmp_path, *options) as server:
        sleep(server)
        profile.write_bytes(profile.read_bytes()[:9])
        server.ask("/wake", b"")
        assert str(profile) in server.log().split("waking")[1]


@pytest.mark.parametrize(
    ("game_mib", "cause"), [(CARD_MIB - 8, "MiB"), (CARD_MIB, "cuda:0, a test card: out of memory")]
)
def test_a_game_that_fills_the_card_fails_only_the_request(game_mib, cause, quick, tmp_path):
    with Gamer(quick, tmp_path) as server:
        right = complete(server, [5, 6])[0]
        sleep(server)
        server.game.write_text(str(game_mib))
        for path, body in [(TEXT, {"prompt": "a"}), ("/wake", b"")]:
            message = server.ask(path, body, 503)["error"]["message"]
            assert "cannot wake" in message and cause in message
        assert "cannot wake" in str(server.stream(CHAT, body_for(CHAT, "a"))[-1])
        assert status(server) == "asleep" and server.held()[:2] == [0, 0]
        server.game.write_text(str(CARD_MIB // 2))
        assert complete(server, [5, 6])[0] == right
        plans = [line for line in server.log().splitlines() if line.startswith("VRAM")]
        budgets = [int(line.split()[2]) for line in plans]
        assert len(budgets) == 2 and budgets[1] < budgets[0]


def test_a_wake_that_fails_holds_nothing(quick, tmp_path):
    with Gamer(quick, tmp_path) as server:
        sleep(server)
        server.game.write_text(str(CARD_MIB - 8))
        server.ask("/wake", b"", 503)
        assert server.held() == NOTHING


def test_the_context_stays_what_clients_were_told(tmp_path):
    with Gamer(MODEL, tmp_path, "--max-context", "auto") as server:
        told = server.ask("/v1/models/m")["max_input_tokens"]
        sleep(server)
        server.game.write_text(str(CARD_MIB // 2))
        assert server.ask("/wake", b"") == {"status": "ok"}
        assert server.log().count(f"context  {told} tokens") == 2


def test_sleep_lets_a_stream_end_and_later_requests_wake_the_model(quick, tmp_path):
    with Server(quick, tmp_path, "--parallel", 2, "--spec", 0) as server:
        body = body_for(TEXT, "@slow@", 30, stream=True) | ENDLESS
        with server.holding():
            stream, sleeper = server.open(TEXT, body), server.connect("/sleep", {})
            assert status(server) == "ok"
        with stream, sleeper:
            complete(server, "later")
            assert b'"asleep"' in sleeper.recv(1000)
            assert list(events_of(stream))[-1]["choices"][0]["finish_reason"] == "length"
        assert status(server) == "ok" and server.figure("sleeps_total") == 1


def test_streams_are_kept_alive_while_the_model_wakes(quick, tmp_path):
    gate = tmp_path / "gate"
    gate.touch()
    with Server(quick, tmp_path, env={"TEST_GATE": str(gate)}) as server:
        sleep(server)
        gate.unlink()
        streams = [server.open(route, body_for(route, "a", 2, stream=True)) for route in ROUTES]
        wait_for(lambda: server.ask("/health") == {"status": "waking", "progress": 0.4})
        for stream in streams:
            stream.read1()
        assert all(b"data:" in stream.read1() for stream in streams)
        gate.touch()
        assert all(b'"error":{' not in stream.read() for stream in streams)


def test_looking_at_the_server_neither_keeps_it_awake_nor_wakes_it(quick, tmp_path):
    def look():
        for path in ["/", "/metrics", "/status", "/v1/models"]:
            with server.open(path) as response:
                assert response.status == 200
        server.ask("/v1/messages/count_tokens", body_for(CHAT, "a"))
        return status(server)

    with Server(quick, tmp_path, "--idle-sleep", 0.2) as server:
        wait_for(lambda: look() == "asleep")
        assert look() == server.figure("status") == "asleep" and "waking" not in server.log()
        started = time.monotonic()
        complete(server, "a")
        wait_for(lambda: server.figure("sleeps_total") == 2)
        assert time.monotonic() - started >= 0.2


@pytest.mark.parametrize(
    ("options", "sleeps"),
    [
        ("", True),
        ("--idle-sleep 0", False),
        ("--idle-sleep off", False),
        ("--device cpu", False),
        ("--profile", False),
    ],
)
def test_by_default_only_a_card_is_freed(options, sleeps, quick, tmp_path):
    with Gamer(quick, tmp_path, *options.split()) as server:
        said = [line for line in server.log().splitlines() if line.startswith("sleep")]
    assert said == ["sleep    after 900 idle seconds"] * sleeps


def test_the_routes_are_guarded(quick, tmp_path):
    with Server(quick, tmp_path / "a", "--api-key", "k") as keyed, Server(quick, tmp_path) as plain:
        for path in ["/sleep", "/wake"]:
            keyed.ask(path, b"", 401)
            plain.ask(path, b"", 403, {"Origin": "http://page.example"})
            plain.ask(path, None, 405)
        assert status(keyed) == status(plain) == "ok"
        keyed.ask("/sleep", b"", 200, {"x-api-key": "k"})
        assert status(keyed) == "asleep"


def test_a_record_of_the_run_rules_out_sleep(quick, tmp_path):
    assert "leave out --idle-sleep" in refusal(
        "serve", quick, "--profile", "--idle-sleep", 5, status=2
    )
    with Server(quick, tmp_path, "--dump-routing", tmp_path / "routes") as server:
        assert "--dump-routing" in server.ask("/sleep", b"", 409)["error"]["message"]
