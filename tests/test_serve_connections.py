"""HTTP's framing, and the limits on connections, bodies, time and unread streams."""

import contextlib
import http.client
import json
import re
import resource
import select
import socket
import time
from pathlib import Path

import pytest
from serving import CHAT, ENDLESS, MESSAGES, TEXT, Server, body_for, events_of, wait_for
from support import sanitized

KEY = {"x-api-key": "k"}
POST = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
KEYED = POST + b"x-api-key: k\r\n"
BODY = b'{"prompt": "a", "max_tokens": 1}'
SIZED = b"Content-Length: 32\r\n\r\n" + BODY
MIB = 1 << 20


@pytest.fixture(scope="module")
def keyed(quick, tmp_path_factory):
    options = ["--api-key", "k", "--queue", 3, "--max-context", 8192, "--cache-disk-mib", 0]
    with Server(quick, tmp_path_factory.mktemp("keyed"), *options) as running:
        yield running


@pytest.fixture
def peers():
    """Opens connections, sends on them, and closes them after the test."""
    with contextlib.ExitStack() as stack:

        def connect(server, data=b""):
            peer = stack.enter_context(server.connect())
            peer.sendall(data)
            return peer

        yield connect


def reply_on(peer, method="POST"):
    response = http.client.HTTPResponse(peer, method=method)
    response.begin()
    return response


def error_on(peer):
    with reply_on(peer) as response:
        assert response.headers["Content-Type"] == "application/json"
        return response.status, json.load(response)["error"]["message"]


def sending(size):
    return b"Content-Length: %d\r\n\r\n" % size


# ---- Framing


@pytest.mark.parametrize(
    ("data", "status", "words"),
    [
        (b"not HTTP at all\r\n\r\n", 400, "not valid HTTP"),
        (b"\x16\x03\x01\x02\x00\x01", 400, "not valid HTTP"),
        (KEYED + b"Content-Length: 32\r\n" + SIZED, 400, "not valid HTTP"),
        (KEYED + b"Content-Length : 32\r\n\r\n" + BODY, 400, "HTTP"),
        (KEYED + b"X: \0x-api-key\r\n" + SIZED, 400, "HTTP"),
        (KEYED + b"Transfer-Encoding: gzip, chunked\r\n\r\n", 400, "Transfer-Encoding"),
        (KEYED + b"Transfer-Encoding: chunked\r\n\r\nzz\r\n", 400, "not valid HTTP"),
        (KEYED + sending(64 * MIB + 1), 413, "larger than 64 MiB"),
        pytest.param(KEYED + b"A: b\r\n" * 300_000, 431, "larger than 64 KiB", id="headers"),
        pytest.param(b"GET /" + b"a" * 70_000, 431, "larger than 64 KiB", id="target"),
    ],
)
def test_bad_framing_gets_json_and_ends_the_connection(keyed, peers, data, status, words):
    peer = peers(keyed, data)
    got, message = error_on(peer)
    assert got == status and words in message
    assert peer.recv(1) == b""


def test_a_chunked_body_has_the_same_limit(keyed, peers):
    chunks = (b"100000\r\n" + bytes(MIB) + b"\r\n") * 65
    assert error_on(peers(keyed, KEYED + b"Transfer-Encoding: chunked\r\n\r\n" + chunks))[0] == 413


def test_what_clients_send_on_one_connection(keyed, peers):
    peer = peers(keyed)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    for data in [
        POST + b"Empty:\r\nX-API-KEY:\tk \r\n" + SIZED,
        b"\r\n" + KEYED.replace(b"/v1/completions", b"http://localhost/v1/completions?a=b") + SIZED,
        KEYED + b"Connection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\n" + SIZED,
        KEYED + b"Transfer-Encoding: Chunked\r\n\r\n20;a=b\r\n" + BODY + b"\r\n0\r\nT: t\r\n\r\n",
    ]:
        for byte in data:
            peer.sendall(bytes([byte]))
            time.sleep(0.0002)
        assert json.load(reply_on(peer))["usage"]["prompt_tokens"] == 1
    peer.sendall(b"GET /v1/models HTTP/1.1\r\n\r\n")
    assert error_on(peer)[0] == 401
    peer.sendall(b"HEAD / HTTP/1.1\r\n\r\n")
    assert int(reply_on(peer, "HEAD").headers["Content-Length"]) > 100
    peer.sendall(b"GET /health HTTP/1.1\r\n" + SIZED)
    peer.shutdown(socket.SHUT_WR)
    assert json.load(reply_on(peer)) == {"status": "ok"}


def test_a_stream_in_http_1_0_ends_with_its_connection(keyed, peers):
    body = json.dumps(body_for(TEXT, "a", 2, stream=True)).encode()
    peer = peers(keyed, KEYED.replace(b"1.1", b"1.0") + sending(len(body)) + body)
    assert peer.makefile("rb").read().endswith(b"\n\ndata: [DONE]\n\n")


def test_many_requests_sent_ahead(keyed, peers):
    request = b"GET /health HTTP/1.1\r\nPadding: " + b"a" * 1000 + b"\r\n\r\n"
    peer = peers(keyed, KEYED + SIZED + request * 200 + b"GET /health HTTP/1.0\r\n\r\n")
    assert peer.makefile("rb").read().count(b"HTTP/1.1 200 OK") == 202


# ---- Bodies


def test_the_key_is_checked_before_the_body_is_taken(keyed, peers):
    expecting = b"Expect: 100-continue\r\n" + sending(32)
    assert peers(keyed, POST + expecting).recv(12) == b"HTTP/1.1 401"
    assert peers(keyed, KEYED + expecting).recv(25) == b"HTTP/1.1 100 Continue\r\n\r\n"
    before = keyed.mib("VmRSS")
    for head, status in [(POST, 401), (b"POST /health HTTP/1.1\r\n", 405)]:
        assert error_on(peers(keyed, head + sending(64 * MIB) + bytes(40 * MIB)))[0] == status
    peers(keyed, b"GET /health HTTP/1.1\r\n" + sending(64 * MIB) + bytes(40 * MIB))
    assert sanitized() or keyed.mib("VmRSS") - before < 16


def test_large_bodies_share_a_bound_and_leave_room_for_small_ones(keyed, peers):
    def has_room():
        with peers(keyed, KEYED + b"Expect: 100-continue\r\n" + sending(64 * MIB)) as peer:
            return peer.recv(12) == b"HTTP/1.1 100"

    first, *rest = [peers(keyed, KEYED + sending(64 * MIB) + bytes(60 * MIB)) for _ in range(3)]
    wait_for(lambda: not has_room())
    chunked = KEYED + b"Transfer-Encoding: chunked\r\n\r\n2000000\r\n" + bytes(32 * MIB)
    assert error_on(peers(keyed, chunked)) == (
        429,
        "the requests under way fill the 192 MiB that they may hold",
    )
    assert not select.select([first, *rest], [], [], 0)[0]
    keyed.ask(TEXT, BODY, headers=KEY)
    first.close()
    wait_for(has_room)


# ---- Connections and time


def test_idle_connections_make_way_for_a_client_with_the_key(keyed, peers):
    admitted = peers(keyed, KEYED + b"Expect: 100-continue\r\n" + sending(32))
    assert admitted.recv(25).startswith(b"HTTP/1.1 100")
    crowd = [peers(keyed) for _ in range(270)]
    keyed.ask(TEXT, BODY, headers=KEY)
    assert error_on(crowd[0]) == (503, "the server has too many connections")
    assert len(select.select(crowd, [], [], 0)[0]) == 270 + 2 - (1 + 3 + 256)
    admitted.sendall(BODY)
    assert reply_on(admitted).status == 200


def test_slow_clients_run_out_of_time_and_leave_descriptors(quick, tmp_path, peers):
    with Server(quick, tmp_path, "--client-timeout", 1, "--max-context", 64) as server:
        resource.prlimit(server.process.pid, resource.RLIMIT_NOFILE, (128, 128))
        crowd = [peers(server, POST + b"X: ") for _ in range(200)]
        last = peers(server, POST + sending(10_000))
        assert server.ask("/health") == {"status": "ok"}
        assert len(list(Path(f"/proc/{server.process.pid}/fd").iterdir())) <= 128 - 32

        def is_dropped(peer):
            with contextlib.suppress(ConnectionError):
                peer.send(b"a")
            return select.select([peer], [], [], 0)[0]

        wait_for(lambda: [is_dropped(peer) for peer in (crowd[-1], last)] == [[crowd[-1]], [last]])


# ---- Streams


def unread_stream(server, tokens):
    """A stream of about 1.5 KB a token, on a socket that takes in little."""
    body = body_for(CHAT, "a", tokens, stream=True, reasoning_effort="none", seed=1, **ENDLESS)
    data = json.dumps(body | {"logprobs": True, "top_logprobs": 20, "temperature": 2}).encode()
    peer = socket.socket()
    peer.settimeout(60)
    peer.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
    peer.setsockopt(socket.IPPROTO_TCP, socket.TCP_MAXSEG, 536)
    peer.connect(("127.0.0.1", server.port))
    peer.sendall(KEYED.replace(TEXT.encode(), CHAT.encode()) + sending(len(data)) + data)
    return peer


def test_a_stream_waits_for_its_reader_and_loses_nothing(quick, tmp_path):
    def scores(peer):
        events = events_of(reply_on(peer))
        return [
            s for e in events for s in (e["choices"][0].get("logprobs") or {}).get("content", [])
        ]

    def start(count):
        peer = unread_stream(server, 2000)
        wait_for(lambda: server.figure("output_tokens_total") == count * 2000)
        wait_for(lambda: server.figure("requests_running") == 0)
        return peer

    with Server(quick, tmp_path, "--max-context", 4096, "--cache-disk-mib", 0) as server:
        with start(1) as late:
            assert "done in" not in server.log()  # its events have not been made
            assert len(scores(late)) == 2000
        start(2).close()
        wait_for(lambda: server.log().count("done in") == 2)
        with start(3):
            started = time.monotonic()
            assert server.stop() == 0
            assert time.monotonic() - started < 30  # not the 60 s of --client-timeout


def test_a_stream_that_nobody_reads_is_dropped(quick, tmp_path):
    options = ["--client-timeout", 1, "--max-context", 4096, "--cache-disk-mib", 0]
    with Server(quick, tmp_path, *options) as server, unread_stream(server, 2000):
        wait_for(lambda: "/v1/chat/completions: the reply went unread" in server.log())


# ---- The log


def test_refusals_are_logged_with_time_and_route_but_no_text(server, peers):
    server.ask(MESSAGES + "?key=hush", {"messages": [{"role": "hush", "content": "hush"}]}, 400)
    server.ask("/v1/x%0Aready", status=404)
    error_on(peers(server, b"GET / HTTP/1.1\r\nHost: \xc2\x9b2J\r\n\r\n"))
    error_on(peers(server, b"\x1b[2J\nready\n"))
    start = r"^refused  \d{4}-\d\d-\d\dT\d\d:\d\d:\d\d[+-]\d{4} 127\.0\.0\.1 (.*)"
    assert re.findall(start, server.log(), re.MULTILINE) == [
        "POST /v1/messages: 400 for the field messages[0]",
        "GET /v1/x%0Aready: 404 there is nothing at /v1/x%0Aready",
        "GET /: 403 the host ??2J is not allowed; see --allow-host and --api-key",
        "- -: 400 this is not valid HTTP: invalid HTTP method",
    ]
    assert "hush" not in server.log()


def test_a_flood_of_refusals_does_not_flood_the_log(keyed, peers):
    flood = b"GET /status HTTP/1.1\r\n\r\n" * 1000 + b"GET /health HTTP/1.0\r\n\r\n"
    assert peers(keyed, flood).makefile("rb").read().count(b"HTTP/1.1 401") == 1000
    assert keyed.log().count("GET /status") < 1000 and "are not logged" in keyed.log()
