"""What the server makes of a model's reply: strict tools, stray tags and endless repetition."""

import json

import pytest
from jsonschema import validate
from serving import (
    CHAT,
    END,
    MESSAGES,
    RESPONSES,
    TEMPLATE,
    TEXT,
    Server,
    body_for,
    call,
    quick_model,
    script,
    thought,
)
from text_support import tool

PICK = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}, "n": {"enum": [1, 2]}},
    "required": ["colour", "n"],
}
TOOLS = [tool("pick", PICK, strict=True), tool("loose", PICK)]
GOOD = {"colour": "red", "n": 1}
OPENED = "<tool_call>\n<function=pick>"


def ask(server, reply, **more):
    body = body_for(CHAT, script(reply), tools=TOOLS, seed=1) | more
    choice = server.ask(CHAT, body)["choices"][0]
    calls = [c["function"] for c in choice["message"].get("tool_calls", [])]
    return choice["message"], [(c["name"], json.loads(c["arguments"])) for c in calls]


@pytest.mark.parametrize(
    "opening", [OPENED, OPENED + "\n", "<function=pick>", '<tool_call>\n{"name": "pick"']
)
@pytest.mark.parametrize("top_k", [0, 20])
def test_strict_binds_once_the_call_is_open(server, opening, top_k):
    """The script stops at the tool's name, and a random model writes the rest."""
    reply = f"Hm.\n</think>\n\nFree <text>.\n{opening}"
    said, [(name, arguments)] = ask(server, reply, parallel_tool_calls=False, top_k=top_k)
    assert (said["content"], name) == ("Free <text>.", "pick")
    validate(arguments, PICK)


def test_strict_binds_in_the_other_apis(server):
    text = script(f"</think>{OPENED}")
    tools = [{"type": "function", "name": "pick", "parameters": PICK, "strict": True}]
    body = body_for(RESPONSES, text, tools=tools, parallel_tool_calls=False)
    validate(json.loads(server.ask(RESPONSES, body)["output"][-1]["arguments"]), PICK)
    tools = [{"name": "pick", "input_schema": PICK, "strict": True}]
    choice = {"type": "auto", "disable_parallel_tool_use": True}
    body = body_for(MESSAGES, text, tools=tools, tool_choice=choice)
    validate(server.ask(MESSAGES, body)["content"][-1]["input"], PICK)


def test_text_and_other_tools_stay_free(server):
    example = f"```\n{call('pick', n=7)}\n```"
    unclosed = call("pick", **GOOD).replace("</parameter>\n", "")
    answer = "\n".join([example, unclosed, call("loose", n=7), call("pick", **GOOD)])
    said, calls = ask(server, thought(f"{call('pick', n=7)} is wrong", answer))
    assert said["content"] == example
    assert calls == [("pick", GOOD), ("loose", {"n": 7}), ("pick", GOOD)]


def test_strict_call_that_was_not_masked_must_fit(server):
    assert ask(server, thought(call("pick", **GOOD), ""))[1] == [("pick", GOOD)]
    assert ask(server, thought(call("pick", n=7), ""))[1] == []
    for arguments, calls in ((GOOD, [("pick", GOOD)]), ({"n": 7}, [])):
        bare = json.dumps({"name": "pick", "arguments": arguments}) + "\n</tool_call>"
        assert ask(server, thought("", bare))[1] == calls


def test_a_model_that_lists_its_calls(tmp_path):
    def listed(*calls):
        return "<tool_call>" + json.dumps([{"arguments": a, "name": name} for name, a in calls])

    model = quick_model(tmp_path / "lists.gguf", TEMPLATE.with_name("listed-calls.jinja"))
    with Server(model, tmp_path, "--cache-disk-mib", 0) as server:
        both = [("pick", GOOD), ("loose", {"n": 7})]
        said, calls = ask(server, listed(*both) + END)
        assert calls == both
        assert ask(server, listed(("pick", {"n": 7})) + END)[1] == []

        results = [
            {"role": "tool", "tool_call_id": c["id"], "content": "ok"} for c in said["tool_calls"]
        ]
        ask(server, "", messages=[{"role": "user", "content": "a"}, said, *results], max_tokens=1)
        assert f"assistant\n{listed(*both)}{END}" in server.last_prompt()["text"]

        forced = {"tools": TOOLS[:1], "tool_choice": "required", "parallel_tool_calls": False}
        [(_, arguments)] = ask(server, '<tool_call>[{"name": "pick"', **forced)[1]
        validate(arguments, PICK)


def test_strict_schema_that_cannot_be_enforced_is_refused(server):
    schema = {"properties": {"n": {"type": "integer", "multipleOf": 3}}}
    body = body_for(CHAT, "a", 1, tools=[tool("f", schema, strict=True)])
    assert "multipleOf" in server.ask(CHAT, body, 400)["error"]["message"]
    server.ask(CHAT, body | {"tools": [tool("f", schema)]})


def test_no_thinking_tag_after_a_budget(server):
    budget = {"type": "enabled", "budget_tokens": 4}
    said, _ = ask(server, thought("seven times eight, let me see", "56"), thinking=budget)
    assert said["content"].endswith("see\n56")
    said, _ = ask(server, f"a</think><think>{'b' * 20}{END}", thinking=budget)
    assert "<" not in said["content"] and said["reasoning_content"].count("b") < 4


def test_enforced_json_keeps_its_tags(server):
    text = json.dumps("</think><tool_call><function=loose></function></tool_call>")
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": {"type": "string"}}}
    said, calls = ask(server, thought("", text), response_format=form)
    assert (said["content"], calls) == (text, [])


def test_reply_that_repeats_itself_is_cut(server):
    reply = server.ask(TEXT, body_for(TEXT, script("ab" + "123" * 700 + END), 9000))
    assert reply["choices"][0]["finish_reason"] == "length"
    assert reply["choices"][0]["text"] == "ab123" + ("123" * 700)[:2000]
