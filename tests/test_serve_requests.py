"""What clients send beyond the plain fields, and what they must never get back."""

import base64
import json
import re
from pathlib import Path

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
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
    quick_model,
    script,
    thought,
    user,
    wait_for,
)
from support import CHAT as TEMPLATES
from support import sanitized

TEMPLATED = [CHAT, RESPONSES, MESSAGES]
SCHEMA = {"type": "object", "properties": {"text": {"type": "string"}}}
COLOUR = {"enum": ["red"]}
NOT_THINKING = "<think>\n\n</think>\n\n"
both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])


def tool(route, name, **more):
    function = {"name": name, "parameters": SCHEMA} | more
    return {
        CHAT: {"type": "function", "function": function},
        RESPONSES: {"type": "function"} | function,
        MESSAGES: {"name": name, "input_schema": SCHEMA} | more,
    }[route]


def saying(route, answer, limit=1000, **more):
    return body_for(route, script(thought("", answer)), limit, **more)


def prompt_of(server, route, text="a", **more):
    server.ask(route, body_for(route, text, 1, **more))
    return server.last_prompt()["text"]


def refusal_of(server, route, **more):
    return server.ask(route, body_for(route, "a", 1, **more), 400)["error"]


def called(reply):
    """The names of the calls in a whole reply of any API."""
    calls = reply.get("choices", [{}])[0].get("message", {}).get("tool_calls", [])
    items = [*(c["function"] for c in calls), *reply.get("output", reply.get("content", []))]
    return [item["name"] for item in items if "name" in item]


@pytest.fixture(scope="module")
def gpt(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


# ---- Half a call

HALF = "<tool_call>\n<function=say>\n<parameter=text>\nline one\nline two"


def error_of(event):
    return event.get("error") or event.get("response", {}).get("error")


def closes_something(event):
    return event.get("type", "").endswith((".done", "_stop"))


@pytest.mark.parametrize("route", TEMPLATED)
def test_an_abandoned_call_is_text_or_an_error(server, route):
    body = saying(route, HALF, tools=[tool(route, "say")])
    whole = server.ask(route, body)
    assert not called(whole) and json.dumps(HALF) in json.dumps(whole)
    *events, last = server.stream(route, body)
    assert "did not finish its call of say" in error_of(last)["message"]
    assert not any(map(closes_something, events)) and "tool_call>" not in json.dumps(events)


@pytest.mark.parametrize("route", TEMPLATED)
def test_a_call_that_is_cut_is_left_out_or_an_error(server, route):
    calls = call("first", text="a") + "\n" + call("say", text="z" * 300)
    body = saying(route, calls, 200, tools=[tool(route, "first"), tool(route, "say")])
    assert called(server.ask(route, body)) == ["first"]
    *events, last = server.stream(route, body)
    assert "z" in json.dumps(events[-3:]) and not any(map(closes_something, events[-9:]))
    if route == RESPONSES:
        assert (last["type"], called(last["response"])) == ("response.incomplete", ["first"])
    else:
        assert re.search('_reason": "(length|max_tokens)"', json.dumps(events[-1]))
        assert "cut by length inside its call of say" in last["error"]["message"]


def test_the_sdks_raise_for_half_a_call(gpt, claude):
    question = {"model": "any", "messages": user(script(HALF + END)), "max_tokens": 999}
    with pytest.raises(openai.APIError, match="must not be run"):
        list(
            gpt.chat.completions.create(
                **question, tools=[tool(CHAT, "say")], reasoning_effort="none", stream=True
            )
        )
    with (
        pytest.raises(anthropic.APIError, match="must not be run"),
        claude.messages.stream(**question, tools=[tool(MESSAGES, "say")]) as events,
    ):
        events.get_final_message()


def test_a_call_that_fails_before_its_arguments_streams_as_text(server):
    text = "<tool_call>\n<function=say>\nwhat?"
    events = server.stream(CHAT, saying(CHAT, text, tools=[tool(CHAT, "say")]))
    deltas = [event["choices"][0]["delta"] for event in events]
    assert "".join(delta.get("content", "") for delta in deltas) == text
    assert not any("tool_calls" in delta for delta in deltas)


# ---- Tools


@both_ways
def test_anthropics_tool_runner_finishes_a_task(claude, server, stream):
    asked = []

    @anthropic.beta_tool
    def weather(town: str) -> str:
        """Forecasts."""
        asked.append(town)
        return "dry"

    task = script(call("weather", town="Oslo") + END, "No rain." + END)
    runner = claude.beta.messages.tool_runner(
        model="any", max_tokens=999, tools=[weather], messages=user(task), stream=stream
    )
    assert (runner.until_done().content[0].text, asked) == ("No rain.", ["Oslo"])
    assert re.search(f"(?s)Forecasts.*{task}.*Oslo.*dry", server.last_prompt()["text"])


def test_a_thread_is_refused_with_the_code_that_makes_clients_resend(server):
    error = refusal_of(server, MESSAGES, thread={"type": "continue", "previous_message_id": "m"})
    assert error["details"] == {"error_code": "thread_unsupported_request"}


@pytest.mark.parametrize(
    ("kind", "name", "arguments"),
    [
        ("bash_20250124", "bash", {"command": "12", "restart": False}),
        ("text_editor_20250728", "edit", {"command": "view", "path": "1", "view_range": [1, 2]}),
        ("memory_20250818", "memory", {"command": "insert", "insert_line": 3, "insert_text": "4"}),
    ],
)
def test_tools_that_the_client_runs_get_their_schemas(server, kind, name, arguments):
    body = saying(MESSAGES, call(name, **arguments), tools=[{"type": kind, "name": name}])
    assert server.ask(MESSAGES, body)["content"][0]["input"] == arguments


@pytest.mark.parametrize("route", [CHAT, RESPONSES])
def test_allowed_tools_keeps_the_prompt_and_bars_the_rest(server, route):
    def calls(name, mode):
        allowed = {"mode": mode, "tools": [tool(route, "read")]}
        choice = {"type": "allowed_tools"} | (
            {"allowed_tools": allowed} if route == CHAT else allowed
        )
        tools = [
            tool(route, "write"),
            tool(route, "read", parameters={"type": "object", "additionalProperties": False}),
        ]
        text = script(thought("", call(name))) if name else script("\n</think>\n\n")
        body = body_for(route, text, tools=tools, tool_choice=choice, parallel_tool_calls=False)
        return called(server.ask(route, body))

    assert [calls("read", "auto"), calls("write", "auto")] == [["read"], []]
    assert calls(None, "required") == ["read"] and '"write"' in server.last_prompt()["text"]


def chat(gpt, stream, **request):
    if not stream:
        return gpt.chat.completions.create(model="any", **request).choices[0]
    state = ChatCompletionStreamState()
    for chunk in gpt.chat.completions.create(model="any", stream=True, **request):
        state.handle_chunk(chunk)
    return state.current_completion_snapshot.choices[0]


@both_ways
def test_functions_of_the_old_kind(gpt, server, stream):
    said = call("say", text="hi")
    question = user(script(thought("", said + "\n" + said), thought("", "Done.")))
    request = {"functions": [{"name": "say", "parameters": SCHEMA}]}
    first = chat(gpt, stream, messages=question, **request)
    made = first.message.function_call
    assert (first.finish_reason, first.message.tool_calls) == ("function_call", None)
    assert (made.name, json.loads(made.arguments)) == ("say", {"text": "hi"})
    turns = [first.message.to_dict(), {"role": "function", "name": "say", "content": "heard"}]
    assert chat(gpt, stream, messages=question + turns, **request).message.content == "Done."
    assert said in server.last_prompt()["text"] and ">heard<" in server.last_prompt()["text"]
    barred = chat(
        gpt,
        stream,
        messages=user("a"),
        function_call="none",
        max_tokens=1,
        extra_body={"logit_bias": {"300": 100}, "think": False},
        **request,
    )
    assert "<tool_call>" not in (barred.message.content or "")


def test_a_custom_tool_in_chat(gpt, server):
    patch = '+ "é"\n- \\u0041'
    tools = [{"type": "custom", "custom": {"name": "patch"}}]
    body = saying(CHAT, call("patch", input=patch), tools=tools)
    said = chat(gpt, False, **body).message
    assert (said.tool_calls[0].type, said.tool_calls[0].custom.input) == ("custom", patch)
    deltas = [event["choices"][0]["delta"] for event in server.stream(CHAT, body)]
    assert "".join(c["custom"]["input"] for d in deltas for c in d.get("tool_calls", [])) == patch
    history = [*user("a"), said.to_dict(), *user("b")]
    assert call("patch", input=patch) in prompt_of(server, CHAT, messages=history)


@pytest.mark.parametrize("route", TEMPLATED)
def test_strict_comes_through(server, route):
    schema = {"type": "object", "properties": {"a": {"type": "array", "uniqueItems": True}}}
    key, choice = (
        ("input_schema", {"type": "any"}) if route == MESSAGES else ("parameters", "required")
    )
    lax, strict = ([tool(route, "say", strict=on, **{key: schema})] for on in (False, True))
    assert "strict" not in prompt_of(server, route, tools=lax, tool_choice=choice)
    assert "uniqueItems" in refusal_of(server, route, tools=strict, tool_choice=choice)["message"]


def test_additional_tools_are_tools(server):
    tools = [tool(RESPONSES, "say")]
    items = [{"type": "additional_tools", "role": "developer", "tools": tools}, *user("a")]
    assert prompt_of(server, RESPONSES, items) == prompt_of(server, RESPONSES, tools=tools)


@both_ways
def test_a_search_by_the_client_finds_a_deferred_tool(gpt, server, stream):
    def respond(items):
        reply = gpt.responses.create(model="any", input=items, tools=tools, stream=stream)
        response = list(reply)[-1].response if stream else reply
        return type(response).model_validate(response.to_dict()).output[0]

    later = tool(RESPONSES, "say", description="Speaks.", defer_loading=True)
    tools = [{"type": "tool_search", "execution": "client", "parameters": SCHEMA}, later]
    question = user(
        script(thought("", call("tool_search", text="voice")), thought("", call("say")))
    )
    search = respond(question)
    assert (search.type, search.arguments) == ("tool_search_call", {"text": "voice"})
    assert "Speaks." not in server.last_prompt()["text"]
    found = {"type": "tool_search_output", "call_id": search.call_id, "tools": [later]}
    assert respond([*question, search.to_dict(), found]).name == "say"
    assert "Speaks." in server.last_prompt()["text"].split("<tool_response>")[1]


@pytest.mark.parametrize(
    ("route", "search"),
    [(RESPONSES, "tool_search"), (MESSAGES, "tool_search_tool_regex_20251119")],
)
def test_deferred_tools_are_listed_if_only_a_provider_could_find_them(server, route, search):
    tools = [{"type": search}, tool(route, "say", description="Speaks.", defer_loading=True)]
    assert "Speaks." in prompt_of(server, route, tools=tools)


@pytest.mark.parametrize("route", [RESPONSES, MESSAGES])
def test_tools_change_within_a_conversation(server, route):
    if route == RESPONSES:
        change = {
            "add": [{"definition": tool(route, "new")}],
            "remove": [{"type": "function", "name": "old"}],
        }
        turn = {"type": "configuration_update", "tools": change}
    else:
        new = {"type": "tool_definition", "definition": tool(route, "new")}
        old = {"type": "tool_reference", "name": "old"}
        blocks = [{"type": "tool_addition", "tool": new}, {"type": "tool_removal", "tool": old}]
        turn = {"role": "system", "content": blocks}
    turns = [*user(script(thought("", call("old") + "\n" + call("new")))), turn]
    body = body_for(route, "", tools=[tool(route, "old")]) | {"input": turns, "messages": turns}
    assert called(server.ask(route, body)) == ["new"]
    assert '"old"' not in server.last_prompt()["text"]


# ---- The conversation


def test_text_reaches_the_model_in_every_wrapping(server):
    words = "The gate opens at nine."
    encoded = base64.b64encode(("\ufeff" + words).encode()).decode()
    file = {"filename": "a.txt", "file_data": "data:text/plain;base64," + encoded}
    text = [{"type": "text", "text": words}]
    for route, part in [
        (CHAT, {"type": "file", "file": file}),
        (RESPONSES, {"type": "input_file"} | file),
        (MESSAGES, {"type": "document", "source": {"type": "text", "data": words}}),
        (MESSAGES, {"type": "document", "source": {"type": "base64", "data": encoded}}),
        (MESSAGES, {"type": "document", "source": {"type": "content", "content": text}}),
        (MESSAGES, {"type": "search_result", "source": "s", "title": "t", "content": text}),
    ]:
        content = user([part]) if route == RESPONSES else [part]
        assert f"\n{words}{END}" in prompt_of(server, route, content)
    pdf = {"type": "file", "file": {"file_data": base64.b64encode(b"%PDF-1.7 a").decode()}}
    assert "attachment was left out" in prompt_of(server, CHAT, [pdf])


@pytest.mark.parametrize(
    ("state", "note"),
    [
        ({"is_error": True}, "[The tool failed.]"),
        ({"status": "failed"}, "[The tool failed.]"),
        ({"status": "running"}, "[The tool is still running.]"),
    ],
)
def test_the_model_learns_how_a_tool_fared(server, state, note):
    result = {"type": "tool_result", "tool_use_id": "1", "content": "a.py"} | state
    assert note + "\na.py" in prompt_of(server, MESSAGES, [result])


def test_a_message_from_another_agent(server):
    def message(**part):
        return [{"type": "agent_message", "author": "/a", "recipient": "/b", "content": [part]}]

    for part in [
        {"type": "input_text", "text": "Count."},
        {"type": "encrypted_content", "encrypted_content": "Count."},
    ]:
        assert "user\nMessage from /a to /b:\nCount." in prompt_of(
            server, RESPONSES, message(**part)
        )
    sealed = message(type="encrypted_content", encrypted_content="gAAAAABx")
    assert "encrypted_content" in refusal_of(server, RESPONSES, input=sealed)["message"]


def test_a_system_message_that_clears(server):
    turns = [*user("a"), {"role": "system", "content": "Once.", "clear_at": "next_user_message"}]
    assert "Once." in prompt_of(server, MESSAGES, messages=turns)
    assert "Once." not in prompt_of(server, MESSAGES, messages=turns + user("b"))


def test_the_final_message_is_continued(server):
    turns = [*user("a"), {"role": "assistant", "content": "The Nile, the"}]
    asked = {"continue_final_message": True, "add_generation_prompt": False}
    assert prompt_of(server, CHAT, messages=turns, **asked).endswith("The Nile, the")
    assert prompt_of(server, CHAT, messages=turns).endswith("assistant\n<think>\n")
    assert prompt_of(server, CHAT, add_generation_prompt=False).endswith(f"a{END}\n")
    assert refusal_of(server, CHAT, **asked)["param"] == "continue_final_message"


def test_what_qwens_template_would_refuse_or_keep(tmp_path):
    if not TEMPLATES.exists():
        pytest.skip("the published templates are not here")
    model = quick_model(tmp_path / "m.gguf", TEMPLATES / "qwen3.8.jinja")
    system, greeting = (
        {"role": "system", "content": "Greet."},
        {"role": "assistant", "content": "Hi"},
    )
    with Server(model, tmp_path, "--cache-disk-mib", 0) as server:
        assert "user\nGreet." in prompt_of(server, CHAT, messages=[system])
        assert "user\nGreet." in prompt_of(server, RESPONSES, None, instructions="Greet.")
        assert f"user\n{END}" in prompt_of(server, CHAT, messages=[system, greeting])
        assert prompt_of(server, MESSAGES, messages=[greeting]).endswith("Hi")
        kwargs = {"reasoning_effort": "high"}
        assert "set to xhigh" in prompt_of(server, CHAT, chat_template_kwargs=kwargs)

        thinking = {"type": "reasoning", "content": [{"type": "reasoning_text", "text": "Hmm."}]}
        turns = [*user("a"), thinking, greeting, *user("b")]
        for scope, is_kept in [("all_turns", True), ("current_turn", False)]:
            assert (
                "Hmm." in prompt_of(server, RESPONSES, turns, reasoning={"context": scope})
            ) == is_kept


# ---- Settings


@pytest.mark.parametrize("route", TEMPLATED)
def test_every_way_to_turn_thinking_off(server, route):
    assert prompt_of(server, route).endswith("assistant\n<think>\n")
    for fields in [
        {"enable_thinking": False},
        {"think": False},
        {"thinking": False},
        {"thinking": {"type": "disabled"}},
        {"thinking": {"type": "between_tools"}},
        {"reasoning": {"enabled": False}},
        {"reasoning": {"effort": "none"}},
        {"reasoning_effort": "none"},
        {"chat_template_kwargs": {"thinking": False}},
        {"chat_template_kwargs": {"enable_thinking": "false"}},
        {"chat_template_kwargs": {"reasoning_effort": "none"}},
    ]:
        assert prompt_of(server, route, **fields).endswith(NOT_THINKING), fields


@pytest.mark.parametrize("fields", [{"thinking_budget": 4}, {"reasoning": {"max_tokens": 4}}])
def test_other_names_of_the_thinking_budget(server, fields):
    reply = server.ask(CHAT, body_for(CHAT, script("12345678" + END), **fields))
    assert reply["choices"][0]["message"]["reasoning_content"] == "1234"


@pytest.mark.parametrize("route", ROUTES)
def test_caps_of_zero_and_minus_one(server, route):
    question = script(thought("", "Good morning.")) + route
    empty = server.ask(route, body_for(route, question, 0))
    assert empty["usage"].get("output_tokens", empty["usage"].get("completion_tokens")) == 0
    assert re.search('"(length|max_tokens|max_output_tokens)"', json.dumps(empty))
    whole = json.dumps(server.ask(route, body_for(route, question, -1)))
    assert "Good morning." in whole and not re.search(
        '"(cached|cache_read_input)_tokens": 0', whole
    )


def test_prewarm_writes_nothing(server):
    body = saying(RESPONSES, "Hi", prompt_cache_options={"prewarm": True})
    assert server.ask(RESPONSES, body)["output"] == []


def test_echo(server):
    question = script("b" + END)
    body = body_for(TEXT, question, echo=True)
    assert server.ask(TEXT, body)["choices"][0]["text"] == question + "b"
    assert "".join(e["choices"][0]["text"] for e in server.stream(TEXT, body)) == question + "b"
    by_ids = body_for(TEXT, [297, 0], 0, echo=True)
    assert server.ask(TEXT, by_ids)["choices"][0]["text"] == "<|im_start|>!"
    assert refusal_of(server, TEXT, echo=True, logprobs=1)["param"] == "echo"


@pytest.mark.parametrize("route", ROUTES)
def test_fields_of_other_servers(server, route):
    for key, value in [("grammar", 'root ::= "a"'), ("guided_choice", ["a"]), ("min_tokens", 5)]:
        assert refusal_of(server, route, **{key: value})["message"].startswith(key)
    assert prompt_of(server, route, grammar="", guided_choice=[], min_tokens=0)
    reply = server.ask(route, body_for(route, "a", 50, json_schema=COLOUR, think=False))
    assert json.dumps('"red"')[1:-1] in json.dumps(reply)


def test_ignore_eos_and_a_penalty(server):
    body = body_for(TEXT, "a", 5, logit_bias={"296": 100, "0": 50}, temperature=0)
    assert server.ask(TEXT, body)["choices"][0]["text"] == ""
    body |= {"ignore_eos": True}
    assert server.ask(TEXT, body)["choices"][0]["text"] == "!!!!!"
    assert server.ask(TEXT, body | {"frequency_penalty": 100})["choices"][0]["text"].count("!") == 1


def test_the_descriptions_of_a_schema_are_shown(server):
    def prompt(**spec):
        return prompt_of(server, CHAT, response_format={"type": "json_schema", "json_schema": spec})

    assert prompt(schema=COLOUR) == prompt_of(server, CHAT)
    assert "Of the door." in prompt(schema=COLOUR | {"description": "Of the door."})
    assert "A colour." in prompt(schema=COLOUR, description="A colour.")


# ---- Stored responses


@both_ways
def test_a_response_is_continued_by_its_id_or_by_its_items(gpt, server, stream):
    def respond(**request):
        reply = gpt.responses.create(
            model="any", tools=[tool(RESPONSES, "say")], stream=stream, **request
        )
        return list(reply)[-1].response if stream else reply

    question = user(
        script(thought("Hm.", call("say", text="a")), thought("", "Said."), thought("", "Yes."))
    )
    first = respond(input=question, instructions="Only now.")
    result = [{"type": "function_call_output", "call_id": first.output[1].call_id, "output": "ok"}]
    second = respond(input=result, previous_response_id=first.id)
    third = respond(input="Sure?", previous_response_id=second.id)
    assert (third.output_text, third.previous_response_id) == ("Yes.", second.id)
    by_id = server.last_prompt()["text"]
    for form in [
        lambda item: item.to_dict(),
        lambda item: {"type": "item_reference", "id": item.id},
    ]:
        turns = [*map(form, first.output), *result, *map(form, second.output), *user("Sure?")]
        respond(input=question + turns)
        assert server.last_prompt()["text"] == by_id


def test_what_is_not_stored_is_refused(server):
    reply = server.ask(RESPONSES, saying(RESPONSES, "Secret.", store=False))
    error = refusal_of(server, RESPONSES, previous_response_id=reply["id"])
    assert error["code"] == "previous_response_not_found"
    items = [{"type": "item_reference", "id": reply["output"][0]["id"]}]
    assert "item_reference: msg_" in refusal_of(server, RESPONSES, input=items)["message"]


def test_the_store_forgets_what_was_used_longest_ago(server):
    def store(padding=0):
        items = [{"role": "user", "content": "a", "padding": "x" * padding}]
        return server.ask(RESPONSES, body_for(RESPONSES, items, 0))["id"]

    def recall(known, status):
        server.ask(RESPONSES, body_for(RESPONSES, "b", 0, previous_response_id=known), status)

    used, unused = store(), store()
    for _ in range(5):
        store(14 << 20)
        recall(used, 200)
    recall(unused, 400)


def test_references_cannot_swell_a_request(server):
    said = server.ask(RESPONSES, saying(RESPONSES, "Some words."))["output"][0]["id"]
    error = refusal_of(server, RESPONSES, input=[{"id": said}] * 20_000)
    assert error["code"] == "context_length_exceeded"


# ---- Memory


@pytest.mark.parametrize("route", ROUTES)
def test_the_models_name_is_bounded(server, route):
    assert server.ask(route, body_for(route, "a", 1, model="m" * 256))["model"] == "m" * 256
    assert "model: is longer than 256" in refusal_of(server, route, model="m" * 257)["message"]


def mib(server, field):
    status = Path(f"/proc/{server.process.pid}/status").read_text()
    return int(status.split(field + ":")[1].split()[0]) / 1024


@pytest.mark.skipif(sanitized(), reason="a sanitizer keeps freed memory")
@pytest.mark.linux("Wine's heap keeps what is freed")
def test_waiting_and_refused_requests_take_little_memory(quick, tmp_path):
    """The tool, which must be kept, is 300 KB as text and about 80 MB when parsed."""
    tools = [tool(MESSAGES, "say", input_schema={"examples": [{}] * 75_000}, defer_loading=True)]
    with Server(quick, tmp_path, "--max-context", 8192, "--cache-disk-mib", 0) as server:
        peers = [server.connect(TEXT, body_for(TEXT, "@slow@", 8000, **ENDLESS))]
        wait_for(lambda: server.figure("requests_running") == 1)
        before = mib(server, "VmRSS")
        peers += [server.connect(MESSAGES, body_for(MESSAGES, "a", tools=tools)) for _ in range(4)]
        wait_for(lambda: server.figure("requests_queued") == 4)
        assert mib(server, "VmRSS") - before < 16
        for peer in peers:
            peer.close()

        server.ask(CHAT, body_for(CHAT, "word " * 6_000_000), 400)
        assert mib(server, "VmHWM") - before < 200
