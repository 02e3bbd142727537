"""Many clients at once, with bad bodies, disconnects, sleep and changes of model. In a sanitizer
build, the clean exit at the end also means that nothing leaked."""

import copy
import json
import random
import re
import resource
import shutil
import socket
import struct
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import pytest
from serving import (
    CHAT,
    ENDLESS,
    MESSAGES,
    RESPONSES,
    ROUTES,
    TEXT,
    Server,
    body_for,
    call,
    raw_request,
    script,
    thought,
    wait_for,
)
from support import sanitized
from test_serve_models import OTHER, place
from test_serve_prompts import one_conversation_three_ways

CLIENTS = 32
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
EXTRAS = {
    CHAT: {
        "tools": [{"type": "function", "function": {"name": "say", "parameters": SCHEMA}}],
        "stop": ["never"],
        "logprobs": True,
        "logit_bias": {"1": 1},
    },
    RESPONSES: {"tools": [{"type": "function", "name": "say", "parameters": SCHEMA}]},
    MESSAGES: {"tools": [{"name": "say", "input_schema": SCHEMA}], "system": [{"text": "s"}]},
}
ODD_VALUES = [None, True, -1, 1e99, "", "\0", "auto", [], [[]], [{}], {}, {"type": "text"}]


def text_in(value):
    """All that a reply or its events say, in order."""
    keys = ("content", "text", "delta", "arguments", "partial_json", "input")
    if isinstance(value, dict):
        return "".join(text_in(v) for k, v in value.items() if k in keys or not isinstance(v, str))
    if isinstance(value, list):
        return "".join(map(text_in, value))
    return value if isinstance(value, str) else ""


def own_reply(server, rng):
    route, mark = rng.choice(ROUTES), f"#{rng.getrandbits(32)}#"
    reply = thought("Hm.", rng.choice([mark, call("say", text=mark)]))
    body = body_for(route, script(reply), **EXTRAS.get(route, {}))
    text = text_in(server.stream(route, body) if rng.random() < 0.5 else server.ask(route, body))
    assert set(text.split("#")[1::2]) == {mark[1:-1]}


def enforced_reply(server, rng):
    word = str(rng.getrandbits(32))
    form = {"type": "json_schema", "json_schema": {"schema": {"const": word}}}
    body = body_for(CHAT, "a", response_format=form, reasoning_effort="none")
    assert json.loads(server.ask(CHAT, body)["choices"][0]["message"]["content"]) == word


def spoil(rng, value):
    """Replaces one value somewhere inside."""
    key = rng.choice(list(value) if isinstance(value, dict) else range(len(value)))
    if value[key] and isinstance(value[key], dict | list) and rng.random() < 0.8:
        spoil(rng, value[key])
    else:
        value[key] = copy.deepcopy(rng.choice(ODD_VALUES))


def bad_body(server, rng):
    route = rng.choice(ROUTES)
    more = rng.choice([EXTRAS, one_conversation_three_ways()]).get(route, {})
    body = copy.deepcopy(body_for(route, "a", 4, **more))
    for _ in range(rng.randint(1, 2)):
        spoil(rng, body)
    data = bytearray(json.dumps(body).encode())
    if rng.random() < 0.3:
        data[rng.randrange(len(data))] = rng.randrange(256)
    with server.open(route, bytes(data)) as response:
        assert response.status in (200, 400), response.read()
        json.load(response)


def disconnect(server, rng):
    route = rng.choice(ROUTES)
    body = body_for(route, "a" * rng.randint(1, 300), stream=rng.random() < 0.5, **ENDLESS)
    request = raw_request(route, body)
    with server.connect() as peer:
        peer.sendall(request[: rng.choice([None, None, None, rng.randrange(len(request))])])
        time.sleep(rng.choice([0, 0.001, 0.02, 0.2]))
        if rng.random() < 0.5:  # a reset instead of an orderly close
            peer.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))


def look_around(server, rng):
    server.ask(rng.choice(["/health", "/status", "/v1/models"]))
    assert server.ask(MESSAGES + "/count_tokens", body_for(MESSAGES, "a")) == {"input_tokens": 11}


def other_model(server, rng):
    body = body_for(CHAT, "a", 2, model=OTHER, **ENDLESS)
    assert server.ask(CHAT, body)["usage"]["completion_tokens"] == 2


def sleep_or_wake(server, rng):
    server.ask(rng.choice(["/sleep", "/wake"]), b"")


def short_reply(server, rng):
    body = body_for(TEXT, [5, rng.randrange(200)], 2, **ENDLESS)
    assert server.ask(TEXT, body)["usage"]["completion_tokens"] == 2


ACTIONS = [own_reply, enforced_reply, bad_body, disconnect, look_around]
ACTIONS += [short_reply, other_model, sleep_or_wake]


@pytest.mark.parametrize(
    "requests, weights",
    [
        (320, [8, 1, 5, 4, 2, 1, 0.3, 0.3]),
        pytest.param(10_016, [8, 1, 5, 4, 2, 1, 0.1, 0.1], marks=pytest.mark.reference),
        pytest.param(100_000, [3, 2, 10, 5, 20, 60, 0.3, 0.6], marks=pytest.mark.soak),
    ],
)
def test_mixed_requests(quick, tmp_path, requests, weights):
    def client(seed):
        rng = random.Random(seed)
        chosen = rng.choices(ACTIONS, weights, k=requests // CLIENTS)
        for action in chosen:
            action(server, rng)
        return Counter(action.__name__ for action in chosen)

    options = ["--parallel", 4, "--max-context", 800, "--cache-ram-mib", 32, "--cache-disk-mib", 48]
    shutil.copy(quick, place(tmp_path / "data", OTHER))
    env = {"TEST_PROMPTS": "", "XDG_DATA_HOME": str(tmp_path / "data")}
    with Server(quick, tmp_path, *options, env=env) as server:
        with ThreadPoolExecutor(CLIENTS) as pool:
            print(sum(pool.map(client, range(CLIENTS)), Counter()))
        wait_for(lambda: server.requests() == (0, 0))
        assert server.figure("server_errors_total") == 0
        assert "cancelled in" in server.log() and f"loading  {OTHER}" in server.log()


def largest_requests():
    """Each is near one of docs/api.md's limits, for a context of 262,144 tokens."""
    image = {"type": "image_url", "image_url": {"url": "data:;base64," + "A" * (63 << 20)}}
    schema = {"type": "object", "properties": {f"p{i}": {"enum": [i]} for i in range(5000)}}
    form = {"type": "json_schema", "json_schema": {"schema": schema}}
    nest = json.loads('{"":' * 100 + "0" + "}" * 100)  # objects are the costliest values
    return {
        "bytes": (CHAT, body_for(CHAT, [image])),
        "values": (TEXT, body_for(TEXT, "a", unknown=[nest] * 10_380)),
        "tokens": (CHAT, body_for(CHAT, "x" * 262_000)),
        "schema": (CHAT, body_for(CHAT, "a", response_format=form)),
    }


@pytest.mark.reference
@pytest.mark.parametrize("kind", ["bytes", "values", "tokens", "schema", "mixed"])
def test_a_full_queue_of_the_largest_requests(quick, tmp_path, kind):
    if sanitized():
        pytest.skip("sanitizers need more address space than the cap gives")
    requests = [raw_request(*r) for k, r in largest_requests().items() if kind in (k, "mixed")]

    def send(i):
        peer = server.connect()
        peer.sendall(requests[i % len(requests)])
        return peer

    with Server(quick, tmp_path, "--max-context", 1 << 18, "--cache-disk-mib", 0) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_AS, (3 << 30, 3 << 30))
        peers = [server.connect(TEXT, body_for(TEXT, "@slow@", 200_000, **ENDLESS))]
        wait_for(lambda: server.figure("requests_running"))
        before = server.mib("VmHWM")
        with ThreadPoolExecutor(70) as pool:
            peers += pool.map(send, range(70))
        figures = ["requests_queued", "client_errors_total", "server_errors_total"]
        wait_for(lambda: sum(map(server.figure, figures)) == 70, 300)
        grown = server.mib("VmHWM") - before
        print(
            f"{kind}: {server.figure('requests_queued')} queued, and {grown} MiB more at the peak"
        )
        for peer in peers:
            peer.close()
        assert set(re.findall(r"^refused .*?: (\d+)", server.log(), re.MULTILINE)) == {"429"}
        assert grown < {"bytes": 600, "tokens": 300, "schema": 450}.get(kind, 2560)
        server.ask(TEXT, body_for(TEXT, "a", 1))
