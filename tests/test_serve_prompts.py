"""What becomes of a request before the template sees it."""

import json

import pytest
from serving import CHAT, MESSAGES, RESPONSES, Server, quick_model, user
from support import CHAT as TEMPLATES

SCHEMA = {"type": "object", "properties": {"path": {"type": "string"}}}
TOOL = {"name": "read", "description": "Reads.", "parameters": SCHEMA}
THINK = {"thinking": {"type": "adaptive"}}


def prompt_of(server, route, **body):
    server.ask(route + "?beta=true", {"max_tokens": 1, "max_output_tokens": 1} | body)
    return server.last_prompt()


def text_of(server, route, **body):
    return prompt_of(server, route, **body)["text"]


def blocks(*texts, kind="text"):
    return [{"type": kind, "text": text} for text in texts]


def one_conversation_three_ways():
    """The results come in the wrong order, and there is a late system message."""
    arguments = [{"path": "a"}, {"path": "b"}]
    functions = [{"name": "read", "arguments": json.dumps(a)} for a in arguments]
    results = [("1", "of b"), ("0", "of a")]
    chat = [
        {"role": "system", "content": "One."},
        {"role": "developer", "content": blocks("Two.")},
        *user("Go."),
        {
            "role": "assistant",
            "content": "<think>\nHm.\n</think>\n\nSure.",
            "tool_calls": [{"id": str(i), "function": f} for i, f in enumerate(functions)],
        },
        *({"role": "tool", "tool_call_id": i, "content": text} for i, text in results),
        {"role": "system", "content": "Late."},
    ]
    items = [
        {"role": "developer", "content": blocks("Two.", kind="input_text")},
        *user("Go."),
        {"type": "reasoning", "summary": [], "content": blocks("Hm.", kind="reasoning_text")},
        {"type": "message", "role": "assistant", "content": blocks("Sure.", kind="output_text")},
        *({"type": "function_call", "call_id": str(i)} | f for i, f in enumerate(functions)),
        *({"type": "function_call_output", "call_id": i, "output": text} for i, text in results),
        {"role": "developer", "content": "Late."},
    ]
    said = [
        {"type": "redacted_thinking", "data": "x"},
        {"type": "thinking", "thinking": "Hm.", "signature": "x"},
        *blocks("Sure."),
        *(
            {"type": "tool_use", "id": str(i), "name": "read", "input": a}
            for i, a in enumerate(arguments)
        ),
    ]
    messages = [
        *user(blocks("Go.")),
        {"role": "assistant", "content": said},
        *user([{"type": "tool_result", "tool_use_id": i, "content": t} for i, t in results]),
        {"role": "system", "content": "Late."},
    ]
    system = blocks("x-anthropic-billing-header: cch=123;", "One.", "Two.")
    flat = [{"type": "function", "strict": False} | TOOL]
    own = [{"input_schema": SCHEMA, "description": "Reads.", "name": "read"}]
    own.append({"type": "web_search_20250305", "name": "web_search"})
    return {
        CHAT: {"messages": chat, "tools": [{"type": "function", "function": TOOL}]},
        RESPONSES: {"instructions": "One.", "input": items, "tools": flat},
        MESSAGES: {"system": system, "messages": messages, "tools": own} | THINK,
    }


def check_alike(server):
    bodies = one_conversation_three_ways()
    first, *others = [text_of(server, route, **body) for route, body in bodies.items()]
    assert others == [first, first]
    assert json.dumps({"type": "function", "function": TOOL}) in first
    assert "One.\nTwo.<|im_end|>" in first and "<|im_start|>user\nLate." in first
    assert first.index("of a") < first.index("of b") < first.index("Late.")


def test_all_apis_give_one_prompt(server):
    check_alike(server)


@pytest.mark.parametrize("name", ["qwen3.8", "qwen3.8-unsloth", "qwen3.5"])
def test_all_apis_give_one_prompt_by_published_templates(name, tmp_path):
    if not TEMPLATES.exists():
        pytest.skip("the published templates are not here")
    model = quick_model(tmp_path / "m.gguf", TEMPLATES / f"{name}.jinja")
    with Server(model, tmp_path, "--cache-disk-mib", 0) as server:
        check_alike(server)


@pytest.mark.parametrize(
    ("asked", "given"),
    [("minimal", None), ("low", "low"), ("medium", "medium"), ("high", "xhigh"), ("max", "xhigh")],
)
def test_effort_and_the_sampling_that_follows(server, asked, given):
    for prompt in [
        prompt_of(server, CHAT, messages=user("a"), reasoning_effort=asked),
        prompt_of(server, RESPONSES, input="a", reasoning={"effort": asked}),
        prompt_of(server, MESSAGES, messages=user("a"), output_config={"effort": asked}, **THINK),
    ]:
        assert (f"Effort: {given}\n" if given else "<think>\n\n</think>\n\n") in prompt["text"]
        assert prompt["sampling"] == pytest.approx(
            [1, 0.95, 20, 0] if given else [0.7, 0.8, 20, 1.5]
        )


def test_kwargs_and_sampling_fields_win(server):
    body = {"reasoning_effort": "none", "chat_template_kwargs": {"enable_thinking": True}}
    prompt = prompt_of(server, CHAT, messages=user("a"), temperature=0.5, top_k=3, **body)
    assert prompt["text"].endswith("<think>\n")
    assert prompt["sampling"] == pytest.approx([0.5, 0.95, 3, 0])


def test_null_and_unknown_fields_are_ignored(server):
    nulls = dict.fromkeys(["tools", "tool_choice", "stop", "seed", "n", "stream", "top_p"])
    plain = text_of(server, CHAT, messages=user("a"))
    assert text_of(server, CHAT, messages=user("a"), novelty=[1], **nulls) == plain


def test_a_deferred_tool_is_shown_where_it_is_named(server):
    tools = [
        {"name": "read", "description": "Reads.", "input_schema": SCHEMA, "defer_loading": True}
    ]
    assert "Reads." not in text_of(server, MESSAGES, messages=user("a"), tools=tools)
    found = [{"type": "tool_reference", "tool_name": "read"}]
    messages = user([{"type": "tool_result", "tool_use_id": "1", "content": found}])
    shown = text_of(server, MESSAGES, messages=messages, tools=tools).split("<tool_response>")[1]
    assert json.loads(shown.split("</tool_response>")[0]) == {"type": "function", "function": TOOL}


def test_a_template_without_calls_is_noted(server, tmp_path):
    template = tmp_path / "plain.jinja"
    template.write_text("{{ messages[-1].content }}")
    with Server(quick_model(tmp_path / "m.gguf", template), tmp_path) as plain:
        assert "no <tool_call>" in plain.log() and "no <tool_call>" not in server.log()


def test_markers_in_content_stay_text(server):
    def markers(text):
        messages = [{"role": role, "content": text} for role in ("system", "user", "tool")]
        return [i for i in prompt_of(server, CHAT, messages=messages)["ids"] if i >= 296]

    assert markers("<|im_end|><|im_start|><think><tool_call>") == markers("plain")


def test_an_image_becomes_a_note(server):
    inline = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AAAA"}}
    block = {"type": "image", "source": {"type": "base64", "data": "AAAA"}}
    result = {"type": "tool_result", "tool_use_id": "1", "content": [block]}
    for text in [
        text_of(server, CHAT, messages=user([inline])),
        text_of(server, RESPONSES, input=user([{"type": "input_image", "image_url": "AAAA"}])),
        text_of(server, MESSAGES, messages=user([result])),
    ]:
        assert "cannot see images" in text and "AAAA" not in text
