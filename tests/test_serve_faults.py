"""Bad requests, bad clients and faults. Bad model files are in test_bad_files.py, templates that
run away in test_templates.py and below, and bad cache files in test_serve_cache.py."""

import json
import signal
import struct
import time
from pathlib import Path

import pytest
from model_files import Gguf
from serving import (
    CHAT,
    END,
    ENDLESS,
    MESSAGES,
    RESPONSES,
    ROUTES,
    TEXT,
    Server,
    body_for,
    call,
    events_of,
    quick_model,
    raw_request,
    script,
    thought,
    user,
    wait_for,
)
from support import GOLDEN, refusal

SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
TOOLS = {
    CHAT: [{"type": "function", "function": {"name": "say", "parameters": SCHEMA}}],
    RESPONSES: [{"type": "function", "name": "say", "parameters": SCHEMA}],
    MESSAGES: [{"name": "say", "input_schema": SCHEMA}],
}
FOREVER = body_for(TEXT, "@slow@", 8000, **ENDLESS)
SMALL = ["--cache-disk-mib", 0]


def ask_with_tools(server, route, reply, limit=1000):
    return server.ask(route, body_for(route, script(reply), limit, tools=TOOLS[route]))


def status_of(server, data):
    with server.connect() as peer:
        peer.sendall(data)
        return int(peer.recv(64).split()[1])


# ---- Limits and odd replies


@pytest.mark.parametrize("route", ROUTES)
def test_prompt_exceeds_the_context(server, route):
    error = server.ask(route, body_for(route, "x" * 8193, stream=True), 400)["error"]
    assert error["type"] == "invalid_request_error"
    if route == MESSAGES:
        assert error["message"] == "prompt is too long: 8203 tokens > 8192 maximum"
    else:
        assert error["code"] == "context_length_exceeded"
        assert error["message"].startswith("This model's maximum context length is 8192 tokens; ")


@pytest.mark.parametrize("route", [CHAT, TEXT])
def test_a_huge_prompt_is_refused_without_being_counted(server, route):
    error = server.ask(route, body_for(route, "x" * 3_200_000), 400)["error"]
    assert error["code"] == "context_length_exceeded" and "has 10000" in error["message"]


def test_a_huge_image_is_no_huge_prompt(server):
    image = {"type": "image_url", "image_url": {"url": "data:image/png;base64," + "A" * 3_200_000}}
    assert server.ask(CHAT, body_for(CHAT, [image], 1))["usage"]["prompt_tokens"] < 100


def test_cap_is_lowered_to_fit_the_context(server):
    reply = server.ask(MESSAGES, body_for(MESSAGES, "x" * 8170, 32000, **ENDLESS))
    usage = reply["usage"]
    assert reply["stop_reason"] == "model_context_window_exceeded"
    assert usage["input_tokens"] + usage["cache_read_input_tokens"] + usage["output_tokens"] == 8192
    full = server.ask(TEXT, body_for(TEXT, [1] * 8192, **ENDLESS))
    assert (full["choices"][0]["finish_reason"], full["usage"]["completion_tokens"]) == (
        "length",
        1,
    )


def test_cap_inside_a_call(server):
    reply = thought("", call("say", text="z" * 100))
    choice = ask_with_tools(server, CHAT, reply, 60)["choices"][0]
    assert choice["finish_reason"] == "length"
    assert "tool_calls" not in choice["message"]
    response = ask_with_tools(server, RESPONSES, reply, 60)
    assert (response["status"], response["output"]) == ("incomplete", [])
    message = ask_with_tools(server, MESSAGES, reply, 60)
    assert (message["stop_reason"], message["content"]) == ("max_tokens", [])
    events = server.stream(
        RESPONSES, body_for(RESPONSES, script(reply), 60, tools=TOOLS[RESPONSES])
    )
    assert events[-1]["type"] == "response.incomplete"
    assert not [event for event in events if event["type"].endswith(".done")]


def test_turn_that_ends_in_thinking_goes_on_once(server):
    said = ask_with_tools(server, CHAT, f"Hm.{END}Yes.{END}")["choices"][0]["message"]
    assert (said["reasoning_content"], said["content"]) == ("Hm.", "Yes.")
    choice = ask_with_tools(server, CHAT, "Hm." + END * 8)["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == ("", "stop")
    choice = ask_with_tools(server, CHAT, f"Hm.\n{call('say', text='a')}{END}")["choices"][0]
    assert choice["finish_reason"] == "tool_calls"


@pytest.mark.parametrize("text", [call("shout", text="a"), "<tool_call>\n<function=say>\nwhat?"])
def test_undeclared_or_malformed_call_is_text(server, text):
    choice = ask_with_tools(server, CHAT, thought("", text))["choices"][0]
    assert (choice["message"]["content"], choice["finish_reason"]) == (text, "stop")
    assert "tool_calls" not in choice["message"]
    blocks = ask_with_tools(server, MESSAGES, thought("", text))["content"]
    assert blocks == [{"type": "text", "text": text}]


def test_undeclared_call_passes_when_tools_are_deferred(server):
    tools = [*TOOLS[MESSAGES], {"name": "later", "input_schema": SCHEMA, "defer_loading": True}]
    body = body_for(MESSAGES, script(thought("", call("shout", text="a"))), tools=tools)
    assert server.ask(MESSAGES, body)["content"][0]["name"] == "shout"


def test_unparsable_arguments_in_history(server):
    broken = {"id": "1", "function": {"name": "say", "arguments": '{"text": "cut of'}}
    messages = [*user("a"), {"role": "assistant", "tool_calls": [broken]}, *user("b")]
    server.ask(CHAT, {"messages": messages, "max_tokens": 1})
    assert "<function=say>\n</function>" in server.last_prompt()["text"]


def test_odd_characters(server):
    body = body_for(TEXT, "a\ud800b\0c" + script("d\udcffe\0f\udce2\udc82" + END))
    assert server.ask(TEXT, body)["choices"][0]["text"] == "d\ufffde\0f\ufffd"
    assert server.last_prompt()["text"].startswith("a\ufffdb\0c")
    server.ask(TEXT, b'\xef\xbb\xbf{"prompt": "a\xffb",\r\n"max_tokens": 1}\r\n')
    assert server.last_prompt()["text"] == "a\ufffdb"


# ---- Bad requests


def nested(depth):
    return b'{"prompt": "a", "max_tokens": 1, "x": ' + b"[" * depth + b"]" * depth + b"}"


UNENFORCEABLE = {
    "type": "json_schema",
    "json_schema": {"schema": {"type": "array", "uniqueItems": True}},
}


@pytest.mark.parametrize(
    ("route", "body", "words"),
    [
        (CHAT, b"", "body: must be a JSON object"),
        (CHAT, b"[]", "body: must be a JSON object"),
        (CHAT, b'{"messages": [', "body: the JSON is cut short"),
        (CHAT, b'{"a": NaN}', "body: invalid JSON at byte 6"),
        (CHAT, b"{} x", "body: invalid JSON"),
        pytest.param(TEXT, nested(128), "body: nested more than 128 deep", id="deep"),
        pytest.param(TEXT, b'{"x": [' + b"{}," * 600_000 + b"1]}", "body: more than", id="many"),
        (CHAT, {"messages": None}, "messages: there are none"),
        (CHAT, {"messages": "hi"}, "messages: must be an array"),
        (CHAT, {"messages": [*user("a"), 3]}, "messages[1]: must be an object"),
        (CHAT, {"messages": [{"role": "wizard", "content": ""}]}, "messages[0]: role"),
        (CHAT, {"messages": user(7)}, "messages[0]: content: must be a string or an array"),
        (CHAT, {"messages": user("refuse me")}, "As you wish."),
        (CHAT, {"n": 2}, "n: must be 1"),
        (CHAT, {"temperature": -1}, "temperature: must be a number from 0"),
        (CHAT, {"top_p": "1"}, "top_p: must be a number"),
        (CHAT, {"max_tokens": -2}, "max_tokens: must be a whole number"),
        (CHAT, {"stream": "yes"}, "stream: must be true or false"),
        (CHAT, {"stop": [1]}, "stop: must be up to 64 strings"),
        (CHAT, {"seed": 1.5}, "seed"),
        (CHAT, {"logit_bias": {"320": 1}}, "logit_bias: must map token ids below 320"),
        (CHAT, {"reasoning_effort": "heroic"}, "reasoning_effort: must be none"),
        (CHAT, {"tool_choice": "required"}, "tool_choice: asks for a call"),
        (CHAT, {"tools": [{"type": "function", "function": {}}]}, "tools[0]: name: is required"),
        (CHAT, {"response_format": UNENFORCEABLE}, "uniqueItems"),
        (TEXT, {"prompt": ""}, "prompt: there are no tokens"),
        (TEXT, {"prompt": [1, 320]}, "prompt: item 1 is not a token id below 320"),
        (RESPONSES, {"previous_response_id": "resp_1"}, "previous_response_id"),
        (RESPONSES, {"input": 5}, "input: must be a string"),
        (MESSAGES, {"messages": []}, "messages: there are none"),
        (MESSAGES, {"thinking": {"type": "hard"}}, "thinking: its type must be"),
        (
            MESSAGES,
            {"tools": TOOLS[MESSAGES], "tool_choice": {"type": "tool", "name": "x"}},
            "x is",
        ),
    ],
)
def test_bad_request_names_its_field(server, route, body, words):
    reply = server.ask(route, body_for(route, "a") | body if isinstance(body, dict) else body, 400)
    assert words in reply["error"]["message"]
    assert reply["error"]["type"] == "invalid_request_error"
    assert (reply.get("type") == "error") == (route == MESSAGES)


def test_tool_references_cannot_swell_a_request(server):
    tools = [{"name": "a", "description": "x" * 100_000, "input_schema": {}}]
    body = body_for(MESSAGES, [{"type": "tool_reference", "tool_name": "a"}] * 100_000, tools=tools)
    assert "over 16 MiB" in server.ask(MESSAGES, body, 400)["error"]["message"]


def test_depth_at_the_limit(server):
    assert server.ask(TEXT, nested(127))["usage"]["prompt_tokens"] == 1


def test_wrong_path_and_method(server):
    assert server.ask("/v1/nothing", status=404)["error"]["type"] == "not_found_error"
    for path in ["/messages", "/v1/v1/messages"]:
        assert "but at /v1/messages;" in server.ask(path, {}, status=404)["error"]["message"]
    assert "takes POST" in server.ask(CHAT, status=405)["error"]["message"]


def test_sizes_and_framing(server):
    head = b"POST /v1/completions HTTP/1.1\r\nHost: localhost\r\n"
    body = b'{"prompt": "a", "max_tokens": 1}'
    chunked = b"Transfer-Encoding: chunked\r\n\r\n20\r\n" + body + b"\r\n0\r\n\r\n"
    too_large = (64 << 20) + 1
    assert status_of(server, head + chunked) == 200
    assert status_of(server, head + b"Content-Length: 5\r\n" + chunked) == 400
    assert status_of(server, head + b"Content-Length: -5\r\n\r\n") == 400
    assert status_of(server, b"not HTTP at all\r\n\r\n") == 400
    assert status_of(server, head + b"X-Large: " + b"a" * 70_000 + b"\r\n\r\n") == 431
    sized = head + b"Content-Length: %d\r\n" % too_large
    assert status_of(server, sized + b"Expect: 100-continue\r\n\r\n") == 413
    assert status_of(server, sized + b"\r\n") == 413


def test_requests_sent_ahead_on_one_connection(server):
    requests = [raw_request(TEXT, body_for(TEXT, script(f"reply {i}" + END))) for i in range(3)]
    with server.connect() as peer:
        peer.sendall(b"".join(requests))
        received = b""
        while b"reply 2" not in received:
            received += peer.recv(4096) or pytest.fail("the connection closed")
    assert received.index(b"reply 0") < received.index(b"reply 1")


def test_stalled_peer_times_out_but_a_long_reply_does_not(quick, tmp_path):
    with (
        Server(quick, tmp_path, "--client-timeout", 1, "--spec", 0, *SMALL) as server,
        server.connect() as stalled,
    ):
        stalled.sendall(raw_request(TEXT, FOREVER)[:-5])
        assert server.ask(TEXT, FOREVER | {"max_tokens": 65})["usage"]["completion_tokens"] == 65
        stalled.settimeout(1)
        assert stalled.recv(64) == b""


def test_template_that_runs_away(tmp_path):
    template = tmp_path / "t.jinja"
    template.write_text("{% macro again() %}{{ again() }}{% endmacro %}{{ again() }}")
    with Server(quick_model(tmp_path / "m.gguf", template), tmp_path, *SMALL) as server:
        assert "deep" in server.ask(CHAT, body_for(CHAT, "a"), 400)["error"]["message"]


# ---- Queue and cancellation


@pytest.mark.parametrize("stream", [False, True])
def test_disconnect_cancels_that_request_only(server, stream):
    with (
        server.connect(TEXT, FOREVER),
        server.connect(TEXT, FOREVER | {"stream": stream}) as leaver,
    ):
        wait_for(lambda: server.figure("requests_running") == 2)
        with server.connect(TEXT, FOREVER | {"stream": stream}):
            wait_for(lambda: server.figure("requests_queued") == 1)
        wait_for(lambda: server.figure("requests_queued") == 0, 1)
        leaver.close()
        wait_for(lambda: server.figure("requests_running") == 1, 1)
        written = server.figure("output_tokens_total")
        wait_for(lambda: server.figure("output_tokens_total") > written + 2)
    wait_for(lambda: server.figure("requests_running") == 0, 1)


def test_disconnect_in_prefill_keeps_what_was_read(server):
    before = server.figure("prompt_tokens_total")
    with server.connect(TEXT, body_for(TEXT, "y" * 8000 + "@slow@", 1)):
        wait_for(lambda: server.figure("prompt_tokens_total") > before + 100)
    wait_for(lambda: server.figure("requests_running") == 0, 1)
    read = server.figure("prompt_tokens_total") - before
    usage = server.ask(TEXT, body_for(TEXT, "y" * 8000, 1))["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == read < 7000


def test_a_long_prompt_does_not_stall_others(server):
    before = server.figure("prompt_tokens_total")
    with server.connect(TEXT, body_for(TEXT, "@slow@" + "w" * 8000, 1)):
        wait_for(lambda: server.figure("prompt_tokens_total") > before)
        assert (
            server.ask(TEXT, body_for(TEXT, "short", 20, **ENDLESS))["usage"]["total_tokens"] > 20
        )
        assert server.figure("prompt_tokens_total") - before < 8000
    wait_for(lambda: server.figure("requests_running") == 0)


def test_queue_full(quick, tmp_path):
    with (
        Server(quick, tmp_path, "--queue", 1, *SMALL) as server,
        server.connect(TEXT, FOREVER),
        server.connect(TEXT, FOREVER),
    ):
        wait_for(lambda: server.requests() == (1, 1))
        with server.open(MESSAGES, body_for(MESSAGES, "a")) as response:
            assert (response.status, response.headers["Retry-After"]) == (429, "2")
            assert json.load(response)["error"]["type"] == "rate_limit_error"
        assert server.ask(MESSAGES + "/count_tokens", body_for(MESSAGES, "a"))["input_tokens"]
        assert server.ask("/health") == {"status": "ok"}


def test_keep_alive_events_while_queued(server):
    with server.connect(TEXT, FOREVER), server.connect(TEXT, FOREVER):
        wait_for(lambda: server.figure("requests_running") == 2)
        started = time.monotonic()
        waiting = [server.open(route, body_for(route, "a", stream=True)) for route in ROUTES]
        chat, text, responses, messages = map(events_of, waiting)
        assert next(chat)["choices"][0]["delta"]["role"] == "assistant"
        assert next(text)["choices"][0]["text"] == ""
        assert [next(responses)["type"] for _ in "ab"] == [
            "response.created",
            "response.in_progress",
        ]
        assert next(messages)["type"] == "message_start"
        assert time.monotonic() - started < 4

        assert next(chat)["choices"][0]["delta"] == {}
        assert next(text)["choices"][0]["text"] == ""
        assert next(responses)["type"] == "response.in_progress"
        assert next(messages)["content_block"]["type"] == "thinking"
        assert next(messages)["delta"] == {"type": "thinking_delta", "thinking": ""}
        assert 4 < time.monotonic() - started < 8
        for response in waiting:
            response.close()
    wait_for(lambda: server.requests() == (0, 0))


def test_still_loading(quick, tmp_path):
    gate = tmp_path / "gate"
    with Server(quick, tmp_path, *SMALL, env={"TEST_GATE": str(gate)}, until="address") as server:
        wait_for(
            lambda: server.ask("/health", status=503) == {"status": "loading", "progress": 0.4}
        )
        with server.open(CHAT, body_for(CHAT, "a")) as response:
            assert (response.status, response.headers["Retry-After"]) == (503, "2")
        assert server.ask("/v1/models")["data"][0]["id"] == "quick"
        gate.touch()
        wait_for(lambda: "\nready" in server.log())
        assert server.ask("/health") == {"status": "ok"}


# ---- Guards


def test_api_key(quick, tmp_path):
    with Server(quick, tmp_path, *SMALL, env={"HEARTH_API_KEY": "open sesame"}) as server:
        for wrong in [{}, {"Authorization": "Bearer open"}, {"x-api-key": "open sesamf"}]:
            for path in ["/v1/models", "/metrics", "/status"]:
                assert server.ask(path, None, 401, wrong)["error"]["code"] == "invalid_api_key"
            reply = server.ask(MESSAGES, body_for(MESSAGES, "a"), 401, wrong)
            assert reply["error"]["type"] == "authentication_error"
        for right in [{"Authorization": "Bearer open sesame"}, {"x-api-key": "open sesame"}]:
            server.ask(CHAT, body_for(CHAT, "a", 1), headers=right | {"Host": "box.example"})
        assert server.ask("/health") == {"status": "ok"}
        assert "sesame" not in server.log()


def test_foreign_host_and_origin(server):
    for header, value, setting in [
        ("Host", "other.example", "--allow-host"),
        ("Host", "localhost.other.example", "--allow-host"),
        ("Origin", "https://other.example", "--allow-origin"),
        ("Origin", "http://127.0.0.1:1", "--allow-origin"),
        ("Origin", "null", "--allow-origin"),
    ]:
        reply = server.ask(CHAT, body_for(CHAT, "a"), 403, {header: value})
        assert setting in reply["error"]["message"]
    for own in [{"Host": "LOCALHOST:1"}, {"Host": "[::1]:1"}, {"Origin": server.url}]:
        with server.open("/health", headers=own) as response:
            assert response.status == 200 and "Access-Control-Allow-Origin" not in response.headers
    assert server.url.startswith("http://127.0.0.1:")


def test_allowed_host_and_origin(quick, tmp_path):
    page = "https://chat.example"
    options = ["--allow-host", "a.example, b.example", "--allow-origin", page]
    with Server(quick, tmp_path, *options, *SMALL) as server:
        server.ask("/health", headers={"Host": "b.example:8080"})
        asked = {"Origin": page, "Access-Control-Request-Headers": "content-type"}
        with server.open(CHAT, headers=asked, method="OPTIONS") as response:
            assert (response.status, response.headers["Access-Control-Allow-Origin"]) == (204, page)
            assert response.headers["Access-Control-Allow-Headers"] == "content-type"
        server.ask("/health", None, 403, {"Origin": page + ".other.example"})


# ---- The server's own troubles


def test_port_taken(server, quick):
    line = refusal("serve", quick, "--device", "cpu", "--port", server.port, *SMALL)
    assert f"port {server.port}: Address already in use" in line and "--port" in line


def test_memory_short(tmp_path):
    model = Gguf(GOLDEN / "qwen4exp-tiny/model.gguf")
    model.keys["qwen4exp.context_length"] = 1 << 24
    options = ["--device", "cpu", "--port", 0, "--parallel", 32, "--max-context", 1 << 24]
    line = refusal("serve", model.save(tmp_path / "m.gguf"), *options, *SMALL)
    assert "MiB of RAM for a context of 16777216 tokens" in line and "--max-context" in line


def test_nan_fails_one_request_and_discards_its_state(quick, tmp_path):
    model = Gguf(quick)
    table = model.tensors["token_embd.weight"]
    row = struct.pack("<e", float("nan")) * table.shape[0]
    table.data = table.data[: 5 * len(row)] + row + table.data[6 * len(row) :]
    with Server(model.save(tmp_path / "m.gguf"), tmp_path, *SMALL) as server:
        healthy = body_for(TEXT, [1, 2, 3], 5, seed=1, logit_bias={"5": -100})
        expected = server.ask(TEXT, healthy)["choices"]
        assert (
            "not finite" in server.ask(TEXT, body_for(TEXT, [4, 5, 6, 7]), 500)["error"]["message"]
        )
        assert server.ask(TEXT, healthy)["choices"] == expected
        assert server.figure("checkpoints") == 1


def test_fault_in_a_stream(server):
    def last_event(route):
        return server.stream(route, body_for(route, "@fault@ " + script("abcdefghijklmnopq")))[-1]

    assert last_event(CHAT)["error"]["type"] == last_event(MESSAGES)["error"]["type"] == "api_error"
    assert last_event(RESPONSES)["response"]["status"] == "failed"
    usage = server.ask(CHAT, body_for(CHAT, "@fault@ " + script("abcdefghijklmnopq"), 1))["usage"]
    assert usage["prompt_tokens_details"]["cached_tokens"] == 0


def test_lost_device_ends_the_server(quick, tmp_path):
    with Server(quick, tmp_path, *SMALL) as server:
        server.ask(TEXT, body_for(TEXT, "@lost@", **ENDLESS), 500)
        assert server.process.wait(10) == 1
        assert server.log().endswith("hearth: the device is lost: scripted device fault\n")


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGTERM])
def test_signal_ends_requests_with_an_error(quick, tmp_path, how):
    with Server(quick, tmp_path, *SMALL) as server:
        replies = [server.open(TEXT, FOREVER | {"stream": True}) for _ in "ab"]
        assert server.stop(how) == 0
        for reply in replies:
            assert list(events_of(reply))[-1]["error"]["message"] == "the server is stopping"


def test_idle_server_sleeps(quick, tmp_path):
    with Server(quick, tmp_path, "--pool-workers", 2, program="hearth") as server:
        threads = list(Path(f"/proc/{server.process.pid}/task").iterdir())

        def sleeps():
            before = [(thread / "status").read_text().split("voluntary")[1:] for thread in threads]
            time.sleep(0.3)
            return before == [(t / "status").read_text().split("voluntary")[1:] for t in threads]

        server.ask(TEXT, body_for(TEXT, "a", 5))
        assert wait_for(sleeps, 5)


def test_metrics_and_log(quick, tmp_path):
    with Server(quick, tmp_path, *SMALL, program="hearth") as server:
        for prompt in ["secret 1", "secret 1", "secret 2!"]:
            server.ask(TEXT, body_for(TEXT, list(prompt.encode()), 5, **ENDLESS))
        with server.open("/metrics") as response:
            lines = response.read().decode().splitlines()
        values = {k: float(v) for k, v in (line.split() for line in lines if line[0] != "#")}
        assert "# TYPE hearth_output_tokens_total counter" in lines
        assert values["hearth_output_tokens_total"] == 15
        assert values["hearth_cached_tokens_total"] == 14
        assert values["hearth_prompt_tokens_total"] == 11
        assert values["hearth_decode_seconds_total"] > 0
        server.ask(TEXT, body_for(TEXT, list(b"sec-ret"), 1))
        assert "differs from earlier prompts at token 3" in server.log()
