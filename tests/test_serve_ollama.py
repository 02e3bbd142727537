"""Ollama's API, through its own client."""

import json
import re

import ollama
import pytest
from serving import CHAT, END, ENDLESS, body_for, call, script, thought, user


@pytest.fixture(scope="module")
def client(server):
    return ollama.Client(server.url, trust_env=False)


def add(a: int, b: int) -> int:
    """Adds two numbers."""
    return a + b


def gathered(reply, stream):
    """The thinking, the text, the calls and the last object."""
    parts = list(reply) if stream else [reply]
    assert [part.done for part in parts] == [False] * (len(parts) - 1) + [True]
    return (
        "".join(part.message.thinking or "" for part in parts),
        "".join(part.message.content for part in parts),
        [call for part in parts for call in part.message.tool_calls or []],
        parts[-1],
    )


@pytest.mark.parametrize("stream", [False, True])
def test_a_tool_loop(server, client, stream):
    in_lines = '<tool_call>\n{"name": "add", "arguments": {\r\n"a": 3,\n"b": 4}}\n</tool_call>'
    first = thought("Hm é.", f"So:\n\n{call('add', a=1, b=2)}\n{in_lines}")
    messages = user(script(first, thought("Ah.", "3 and 7.")))
    reply = client.chat("m", messages, tools=[add], stream=stream)
    thinking, text, calls, last = gathered(reply, stream)
    assert (thinking, text.strip(), last.done_reason, last.model) == ("Hm é.", "So:", "stop", "m")
    assert last.prompt_eval_count == len(server.last_prompt()["ids"])
    assert last.eval_count > 50 and last.total_duration > last.eval_duration > 0
    messages.append(
        {"role": "assistant", "content": text, "thinking": thinking, "tool_calls": calls}
    )
    for function in (made.function for made in calls):
        result = str(add(**function.arguments))
        messages.append({"role": "tool", "tool_name": function.name, "content": result})
    reply = client.chat("m", messages, tools=[add], stream=stream)
    assert gathered(reply, stream)[:3] == ("Ah.", "3 and 7.", [])
    prompt = server.last_prompt()["text"]
    assert "Adds two numbers." in prompt and "Hm é." in prompt
    assert re.findall(r"(\d)\s*</tool_response>", prompt) == ["3", "7"]


@pytest.mark.parametrize("stream", [False, True])
def test_a_call_that_is_cut_is_left_out(client, stream):
    messages = user(script(call("add", a=1, b=10**60) + END))
    how = {"tools": [add], "think": False, "options": {"num_predict": 70}, "stream": stream}
    _, _, calls, last = gathered(client.chat("m", messages, **how), stream)
    assert (calls, last.done_reason, last.eval_count) == ([], "length", 70)


@pytest.mark.parametrize(("think", "effort"), [(False, "none"), ("low", "low"), (True, None)])
def test_every_route_makes_the_same_prompt(server, client, think, effort):
    picture = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    system = {"role": "system", "content": "Be brief."}
    messages = [system, *user([picture, {"type": "text", "text": "What?"}])]
    server.ask(CHAT, body_for(CHAT, "", 1, messages=messages, reasoning_effort=effort))
    expected, how = server.last_prompt(), {"think": think, "options": {"num_predict": 1}}
    assert "cannot see images" in expected["text"]
    client.chat("m", [system, {"role": "user", "content": "What?", "images": [b"png"]}], **how)
    assert server.last_prompt() == expected
    client.generate("m", "What?", system="Be brief.", images=[b"png"], **how)
    assert server.last_prompt() == expected


def test_generate(server, client):
    parts = list(client.generate("m", script(thought("Hm.", "Yes.")), stream=True))
    assert "".join(part.thinking or "" for part in parts) == "Hm."
    assert "".join(part.response for part in parts) == "Yes."
    prompt = script("one two" + END) + "<|im_start|>"
    options = {"stop": [" t"], "temperature": 0.5, "top_k": 3, "num_ctx": 9, "num_predict": -1}
    assert client.generate("m", prompt, raw=True, options=options).response == "one"
    seen = server.last_prompt()
    assert (seen["text"], seen["ids"][-1], seen["sampling"][::2]) == (prompt, 297, [0.5, 3])


def test_a_seed_and_a_stream_by_default(server):
    def text(seed):
        body = {"prompt": "a", "raw": True, "options": {"seed": seed, "num_predict": 30}}
        with server.open("/api/generate", body | ENDLESS) as response:
            assert response.headers["Content-Type"] == "application/x-ndjson"
            return "".join(json.loads(line)["response"] for line in response)

    assert text(5) == text(5) != text(6) and text(-1) != text(-1)


def test_formats(client):
    schema = {"type": "object", "properties": {"a": {"enum": ["x", "y"]}}, "required": ["a"]}
    reply = client.chat("m", user("a"), format=schema, think=False)
    assert json.loads(reply.message.content)["a"] in "xy"
    reply = client.generate("m", "a", format="json", think=False, options={"num_predict": 9})
    assert reply.response.lstrip().startswith("{")


def test_the_models(client):
    first = client.list().models[0]
    assert first.model == "quick" and first.size > 1000 and first.modified_at.year > 2000
    shown = client.show("quick")
    assert shown.capabilities == ["completion", "tools", "thinking"]
    assert shown.modelinfo[shown.details.family + ".context_length"] == 8192
    assert client.generate("quick", keep_alive="0s").done_reason == "unload"
    assert client.ps().models == []
    assert client.chat("quick").done_reason == "load"
    assert [(m.name, m.context_length) for m in client.ps().models] == [("quick", 8192)]


def test_errors(server, client):
    assert all(part.isdigit() for part in server.ask("/api/version")["version"].split("."))
    for ask, cause in [
        (lambda: client.embed("m", "a"), "hearth has no embeddings"),
        (lambda: client.embeddings("m", "a"), "hearth has no embeddings"),
        (lambda: client.pull("m"), "`hearth pull`"),
        (lambda: client.copy("m", "n"), "nothing at /api/copy"),
        (lambda: client.chat("m", [{"role": "robot"}]), "messages[0]: role"),
        (lambda: client.chat("m", user("a"), options={"top_p": 2}), "top_p"),
        (lambda: client.generate("m", "a", context=[1]), "context"),
        (lambda: client.generate("m", "a", suffix="b"), "no tokens for filling"),
        (lambda: list(client.generate("m", "1" * 9000, stream=True)), "exceeds the context"),
        (lambda: list(client.generate("m", script("x" * 99) + "@fault@", stream=True)), "fault"),
    ]:
        with pytest.raises(ollama.ResponseError) as caught:
            ask()
        assert cause in caught.value.error
