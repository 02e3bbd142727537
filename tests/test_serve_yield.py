"""A long reply pauses for a short request, and goes on as if it had not."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from golden_models import QWEN4EXP
from serving import ENDLESS, TEXT, Server, body_for, events_of, wait_for
from support import CARD

AT_ONCE = ("--yield-after", 0.001, "--cache-disk-mib", 0)


def stream(server, text, limit, **more):
    """Once it has begun."""
    response = server.open(TEXT, body_for(TEXT, text, limit, stream=True, **ENDLESS, **more))
    wait_for(lambda: server.figure("output_tokens_total"))
    return response


def ask(server, text, limit=2):
    return server.ask(TEXT, body_for(TEXT, text, limit, **ENDLESS))["usage"]["completion_tokens"]


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("emu", marks=pytest.mark.slow), CARD], indirect=True
)
def test_a_reply_that_has_yielded_keeps_its_bits(device, tmp_path):
    how = {"seed": 1, "temperature": 1, "frequency_penalty": 0.5, "logprobs": 2}
    options = ["--device", device, "--max-context", 256, "--spec", 2, *AT_ONCE]
    with Server(QWEN4EXP / "model.gguf", tmp_path, *options) as server:
        with server.holding():
            response = stream(server, "@slow@", 16, **how)
            assert ask(server, "another text", 1) == 1
        with response:
            paused = [event["choices"] for event in events_of(response)]
        assert server.figure("yields_total") == 1
        with stream(server, "@slow@", 16, **how) as response:
            assert [event["choices"] for event in events_of(response)] == paused
        assert server.figure("output_tokens_total") == 33


def test_only_short_requests_go_ahead(quick, tmp_path):
    server = Server(quick, tmp_path, "--max-context", 60000, *AT_ONCE)
    with server, ThreadPoolExecutor() as pool, stream(server, "@slow@", 50000) as long:
        assert [ask(server, title) for title in "bcd"] == [2] * 3
        waiting = [pool.submit(ask, server, "1" * 5000), pool.submit(ask, server, "e", 1100)]
        wait_for(lambda: server.figure("yields_total") == 5 and server.requests() == (2, 1))
        assert ask(server, "f") == 2
        written = server.figure("output_tokens_total")
        wait_for(lambda: server.figure("output_tokens_total") > written + 1100 - 1024)
        assert server.requests() == (2, 1)  # the long reply has its place again, and "e" waits on
        long.close()
        assert [request.result() for request in waiting] == [2, 1100]


def test_a_reply_that_has_yielded_can_be_cancelled_or_stopped(quick, tmp_path):
    with Server(quick, tmp_path, "--max-context", 999, *AT_ONCE) as server:
        first = stream(server, "@slow@ a", 900)
        second = stream(server, "@slow@ b", 900)
        wait_for(lambda: server.figure("yields_total") == 1)
        first.close()
        wait_for(lambda: server.figure("requests_running") == 1)
        second.close()
        wait_for(lambda: server.figure("requests_running") == 0)
        with stream(server, "@slow@ c", 900) as paused, stream(server, "@slow@ d", 900):
            wait_for(lambda: server.figure("yields_total") == 2)
            assert server.stop() == 0
            assert "stopping" in list(events_of(paused))[-1]["error"]["message"]


@pytest.mark.parametrize("options", [("--yield-after", "off"), ("--prompt-cache", 0)])
def test_without_yielding_requests_take_turns(quick, tmp_path, options):
    with Server(quick, tmp_path, "--max-context", 99, *AT_ONCE, *options) as server:
        with stream(server, "@slow@", 15):
            ask(server, "a")
        assert [server.figure(f"{name}_total") for name in ["yields", "output_tokens"]] == [0, 17]
