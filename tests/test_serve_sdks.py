"""Every route through the official SDKs, streamed and not."""

import json
import math

import anthropic
import openai
import pytest
from openai.lib.streaming.chat import ChatCompletionStreamState
from serving import END, call, script, thought, user

both_ways = pytest.mark.parametrize("stream", [False, True], ids=["whole", "streamed"])

SCHEMA = {
    "type": "object",
    "properties": {"zip": {"type": "string"}, "days": {"type": "integer"}},
    "required": ["zip"],
}
FLAT_TOOL = {"name": "weather", "description": "Forecasts.", "parameters": SCHEMA}
CHAT_TOOLS = [{"type": "function", "function": FLAT_TOOL}]
CLAUDE_TOOLS = [{"name": "weather", "description": "Forecasts.", "input_schema": SCHEMA}]
TWO_CALLS = call("weather", zip="01234", days=3) + "\n" + call("weather", zip='"é"\n')
ARGUMENTS = [{"zip": "01234", "days": 3}, {"zip": '"é"\n'}]
LOOP = script(thought("Look it up.", "One moment.\n\n" + TWO_CALLS), thought("Got it.", "Sun ☀"))
CLOSED = {
    "type": "object",
    "properties": {"colour": {"enum": ["red", "blue"]}, "ok": {"type": "boolean"}},
    "required": ["colour", "ok"],
    "additionalProperties": False,
}


@pytest.fixture(scope="module")
def gpt(server):
    with openai.OpenAI(base_url=server.url + "/v1", api_key="none", max_retries=0) as client:
        yield client


@pytest.fixture(scope="module")
def claude(server):
    with anthropic.Anthropic(base_url=server.url, api_key="none", max_retries=0) as client:
        yield client


def chat(gpt, stream, **request):
    if not stream:
        return gpt.chat.completions.create(model="any", **request)
    state = ChatCompletionStreamState()
    for chunk in gpt.chat.completions.create(
        model="any", stream=True, stream_options={"include_usage": True}, **request
    ):
        type(chunk).model_validate(chunk.to_dict())
        state.handle_chunk(chunk)
    return state.current_completion_snapshot


def respond(gpt, stream, **request):
    if not stream:
        response = gpt.responses.create(model="any", **request)
        return type(response).model_validate(response.to_dict())
    with gpt.responses.stream(model="any", **request) as events:
        events = list(events)
    assert [event.sequence_number for event in events] == list(range(len(events)))
    response = events[-1].response
    for index, item in enumerate(response.output):
        mine = [e for e in events if getattr(e, "output_index", None) == index]
        text = "".join(e.delta for e in mine if e.type.endswith(".delta"))
        whole = item.to_dict()
        assert text == whole.get("content", [{}])[0].get(
            "text", whole.get("arguments", whole.get("input"))
        )
    return response


def message(claude, stream, **request):
    request = {"model": "any", "max_tokens": 1000} | request
    if not stream:
        reply = claude.messages.create(**request)
        return type(reply).model_validate(reply.to_dict())
    with claude.messages.stream(**request) as events:
        return events.get_final_message()


def test_models(gpt, claude):
    assert [model.id for model in gpt.models.list()] == ["quick"]
    assert gpt.models.retrieve("quick").owned_by == "hearth"
    assert [model.max_input_tokens for model in claude.models.list()] == [8192]
    assert claude.models.retrieve("quick").created_at.year >= 2025


@both_ways
def test_chat_tool_loop(gpt, stream):
    messages = user(f"{stream} {LOOP}")
    first = chat(gpt, stream, messages=messages, tools=CHAT_TOOLS)
    said = first.choices[0].message
    assert (first.model, first.choices[0].finish_reason) == ("any", "tool_calls")
    assert (said.reasoning_content, said.content) == ("Look it up.", "One moment.")
    assert [json.loads(c.function.arguments) for c in said.tool_calls] == ARGUMENTS
    assert len({c.id for c in said.tool_calls}) == 2
    assert 0 < first.usage.completion_tokens_details.reasoning_tokens < 15

    results = [{"role": "tool", "tool_call_id": c.id, "content": "dry"} for c in said.tool_calls]
    second = chat(gpt, stream, messages=[*messages, said.to_dict(), *results], tools=CHAT_TOOLS)
    assert (second.choices[0].message.content, second.choices[0].finish_reason) == ("Sun ☀", "stop")
    assert second.usage.prompt_tokens_details.cached_tokens == first.usage.total_tokens - 1


@both_ways
def test_chat_stop_strings_spare_the_thinking(gpt, stream):
    reply = chat(gpt, stream, messages=user(script(thought("a STOP b", "c STOP d"))), stop="STOP")
    said = reply.choices[0].message
    assert (said.reasoning_content, said.content.strip()) == ("a STOP b", "c")


@both_ways
def test_chat_logprobs(gpt, stream):
    request = {"reasoning_effort": "none", "temperature": 0, "presence_penalty": 0}
    reply = chat(
        gpt, stream, messages=user("a"), max_tokens=5, logprobs=True, top_logprobs=3, **request
    )
    tokens = reply.choices[0].logprobs.content
    assert (len(tokens), reply.choices[0].finish_reason) == (5, "length")
    for token in tokens:
        best = [other.logprob for other in token.top_logprobs]
        assert best == sorted(best, reverse=True) and token.logprob == best[0]
        assert 1 / 320 < sum(map(math.exp, best)) <= 1


@both_ways
def test_chat_schema_is_enforced_on_a_random_model(gpt, stream):
    form = {"type": "json_schema", "json_schema": {"name": "x", "schema": CLOSED}}
    reply = chat(gpt, stream, messages=user("a"), response_format=form, reasoning_effort="none")
    assert set(json.loads(reply.choices[0].message.content)) == {"colour", "ok"}


def test_chat_json_object_starts_after_thinking(gpt):
    messages = user(script("free text\n</think>\n\n"))
    request = {"response_format": {"type": "json_object"}, "max_tokens": 40, "seed": 1}
    said = chat(gpt, False, messages=messages, **request).choices[0].message
    assert (said.reasoning_content, said.content[0]) == ("free text", "{")


@pytest.mark.parametrize("choice", ["required", {"type": "function", "function": {"name": "pick"}}])
def test_chat_forced_call(gpt, choice):
    tools = [{"type": "function", "function": {"name": "pick", "parameters": CLOSED}}]
    request = {"tool_choice": choice, "parallel_tool_calls": False, "reasoning_effort": "none"}
    reply = chat(gpt, False, messages=user("a"), tools=tools, **request).choices[0]
    [only] = reply.message.tool_calls
    assert (only.function.name, reply.finish_reason) == ("pick", "tool_calls")
    assert json.loads(only.function.arguments)["colour"] in ("red", "blue")


def test_chat_tool_choice_none_keeps_the_tools_but_masks_the_tag(gpt, server):
    request = {"messages": user("a"), "tools": CHAT_TOOLS, "logit_bias": {"300": 100}}
    request |= {"reasoning_effort": "none", "max_tokens": 3, "seed": 1}
    assert "<tool_call>" in chat(gpt, False, **request).choices[0].message.content
    reply = chat(gpt, False, tool_choice="none", **request)
    assert "<tool_call>" not in reply.choices[0].message.content
    assert "Forecasts." in server.last_prompt()["text"]


@both_ways
@pytest.mark.filterwarnings("ignore::DeprecationWarning")
def test_completions(gpt, stream):
    def complete(prompt, **request):
        request |= {"stream": stream, "stream_options": {"include_usage": True} if stream else None}
        reply = gpt.completions.create(model="any", prompt=prompt, **request)
        chunks = list(reply) if stream else [reply]
        choices = [chunk.choices[0] for chunk in chunks if chunk.choices]
        return "".join(c.text for c in choices), choices[-1].finish_reason, chunks[-1].usage

    assert complete(script("<think>é</think>" + END))[:2] == ("<think>é</think>", "stop")
    by_text = complete("<|im_start|>!", max_tokens=9, seed=4)
    by_ids = complete([297, 0], max_tokens=9, seed=4)
    assert by_text[:2] == by_ids[:2] and by_text[1] == "length"
    assert (by_text[2].prompt_tokens, by_text[2].completion_tokens) == (2, 9)
    assert complete([297, 0], max_tokens=9, seed=5)[0] != by_ids[0]


@both_ways
def test_responses_tool_loop(gpt, stream):
    tools = [{"type": "function", "strict": False} | FLAT_TOOL, {"type": "web_search"}]
    request = {"instructions": f"Be brief. {stream}", "tools": tools}
    first = respond(gpt, stream, input=LOOP, **request)
    assert [item.type for item in first.output] == ["reasoning", "message", *["function_call"] * 2]
    assert (first.output[0].content[0].text, first.output_text) == ("Look it up.", "One moment.")
    assert [json.loads(item.arguments) for item in first.output[2:]] == ARGUMENTS

    results = [
        {"type": "function_call_output", "call_id": item.call_id, "output": "dry"}
        for item in first.output[2:]
    ]
    echo = [item.to_dict() for item in first.output]
    second = respond(gpt, stream, input=user(LOOP) + echo + results, **request)
    assert (second.status, second.output_text) == ("completed", "Sun ☀")
    assert second.usage.input_tokens_details.cached_tokens == first.usage.total_tokens - 1


@both_ways
def test_responses_custom_and_namespaced_tools(gpt, server, stream):
    patch = '*** Begin\n+ "é" \\u0041\t\x01\n*** End'
    inner = {"type": "function", "strict": False} | FLAT_TOOL
    tools = [
        {"type": "custom", "name": "patch"},
        {"type": "namespace", "name": "sky", "description": "", "tools": [inner]},
    ]
    calls = call("patch", input=patch) + "\n" + call("sky.weather", zip="1")
    question = user(script(thought("Edit.", calls)))
    output = respond(gpt, stream, input=question, tools=tools).output
    assert (output[1].type, output[1].input) == ("custom_tool_call", patch)
    assert (output[2].namespace, output[2].name) == ("sky", "weather")

    result = {"type": "custom_tool_call_output", "call_id": output[1].call_id, "output": "done"}
    respond(gpt, stream, input=[*question, *(i.to_dict() for i in output), result], tools=tools)
    assert calls + END in server.last_prompt()["text"]


@both_ways
def test_responses_format_and_cap(gpt, stream):
    request = {"input": "a", "reasoning": {"effort": "none"}}
    request["text"] = {"format": {"type": "json_schema", "name": "x", "schema": CLOSED}}
    assert set(json.loads(respond(gpt, stream, **request).output_text)) == {"colour", "ok"}
    cut = respond(gpt, stream, max_output_tokens=4, **request)
    assert (cut.status, cut.incomplete_details.reason) == ("incomplete", "max_output_tokens")


@both_ways
def test_messages_tool_loop(claude, stream):
    request = {"system": f"Be kind. {stream}", "tools": CLAUDE_TOOLS}
    request["thinking"] = {"type": "adaptive"}
    first = message(claude, stream, messages=user(LOOP), **request)
    thinking, text, *calls = first.content
    assert (thinking.thinking, text.text) == ("Look it up.", "One moment.")
    assert thinking.signature and first.stop_reason == "tool_use"
    assert [block.input for block in calls] == ARGUMENTS

    results = [{"type": "tool_result", "tool_use_id": c.id, "content": "dry"} for c in calls]
    messages = [*user(LOOP), {"role": "assistant", "content": first.content}, *user(results)]
    second = message(claude, stream, messages=messages, **request)
    assert (second.content[1].text, second.stop_reason) == ("Sun ☀", "end_turn")
    before = first.usage.input_tokens + first.usage.cache_read_input_tokens
    assert second.usage.cache_read_input_tokens == before + first.usage.output_tokens - 1
    counted = claude.messages.count_tokens(model="any", messages=messages, **request).input_tokens
    assert counted == second.usage.input_tokens + second.usage.cache_read_input_tokens


@both_ways
def test_messages_stop_sequence_and_prefill(claude, server, stream):
    messages = [*user(script("two, three")), {"role": "assistant", "content": "one,"}]
    reply = message(claude, stream, messages=messages, stop_sequences=["x", ", th"])
    assert server.last_prompt()["text"].endswith("</think>\n\none,")
    assert [block.text for block in reply.content] == ["two"]
    assert (reply.stop_reason, reply.stop_sequence) == ("stop_sequence", ", th")


@both_ways
def test_messages_thinking_budget(claude, stream):
    thinking = {"type": "enabled", "budget_tokens": 4}
    reply = message(claude, stream, messages=user(script("12345678" + END)), thinking=thinking)
    assert (reply.content[0].thinking, reply.content[1].text) == ("1234", "5678")


@both_ways
def test_messages_forced_output(claude, stream):
    tools = [*CLAUDE_TOOLS, {"name": "pick", "input_schema": CLOSED}]
    choice = {"type": "tool", "name": "pick", "disable_parallel_tool_use": True}
    [only] = message(claude, stream, messages=user("a"), tools=tools, tool_choice=choice).content
    assert (only.name, set(only.input)) == ("pick", {"colour", "ok"})
    config = {"format": {"type": "json_schema", "schema": CLOSED}}
    [text] = message(claude, stream, messages=user("a"), output_config=config).content
    assert set(json.loads(text.text)) == {"colour", "ok"}


@both_ways
def test_faults_become_the_sdks_own_errors(gpt, claude, stream):
    with pytest.raises(openai.BadRequestError, match="maximum context length is 8192 tokens"):
        chat(gpt, stream, messages=user("x" * 9000))
    with pytest.raises(anthropic.BadRequestError, match=r"too long: 90\d\d tokens > 8192 maximum"):
        message(claude, stream, messages=user("x" * 9000))
    with pytest.raises(openai.APIStatusError, match="413"):
        chat(gpt, stream, messages=user("x" * (64 << 20)))
    broken = user("@fault@ " + script("abcdefghijklmnopqrstuvwxyz"))
    with pytest.raises(openai.APIError, match="scripted device fault"):
        chat(gpt, stream, messages=broken)
    with pytest.raises(anthropic.APIError, match="scripted device fault"):
        message(claude, stream, messages=broken)
