"""Walks the request types of the installed SDKs, and Codex's items, field by field.

Each field, and each kind of item, block or tool, is sent to a server. It must change the prompt or
the sampling, or get a 400 that names it, or be listed here. So a new field in an SDK fails this
test until someone has decided what becomes of it."""

import json
import types
from collections.abc import Iterable, Mapping
from fnmatch import fnmatchcase
from typing import Annotated, Literal, NotRequired, Required, Union, get_args, get_origin

import anthropic.types.beta.message_create_params as beta_messages
import anthropic.types.message_create_params as messages
import openai.types.chat.completion_create_params as chat
import openai.types.completion_create_params as completions
import openai.types.responses.response_create_params as responses
import pytest
from serving import CHAT, MESSAGES, RESPONSES, TEXT, body_for, user
from typing_extensions import TypedDict, get_type_hints, is_typeddict

# An entry is a FIELD, an OWNER.FIELD or a <KIND>, with all that is in it. An owner is a kind, or
# else the field above. FIELD=>KIND is that kind itself in that place, but not its fields.
HARMLESS = {
    "for a provider's accounts, queues and caches": """
        metadata user safety_identifier service_tier access_programs storage_routing billing_policy
        inference_geo speed user_profile_id workspace_id betas diagnostics server_timeout_minutes
        cache_control prompt_cache_key prompt_cache_retention prompt_cache_breakpoint
        prompt_cache_options.mode prompt_cache_options.ttl comparison_response_id prediction
        background_options include_obfuscation eager_input_streaming""",
    "for refusals, which hearth does not make": "fallbacks fallback_credit_token <fallback>",
    "for tools that a provider runs, which the model is not offered": """
        <web_search> <web_search_preview> <code_interpreter> <image_generation> <clock>
        <programmatic_tool_calling> <web_search_2*> <web_fetch_2*> <code_execution_2*> <advisor_2*>
        <tool_search_tool_bm25*> <tool_search_tool_regex*> max_tool_calls <mcp_list_tools>
        <mcp_tool_listing> mcp_tool_use.server_name""",
    "for media, which test_serve_pictures.py covers or which become a note": """
        image input_image.* image_url.* image.* input_audio.* input_video_reference.*
        computer_screenshot.* input_file.detail file_id file_url <url> <file> media_type
        image_generation_call.result""",
    "allowances to shorten a prompt, which is instead whole or refused": """
        truncation context_management""",
    "what holds if they are absent": """
        format=>text thinking=>disabled thinking=>between_tools
        resumption=>* input_schema=>object""",
    "hints of style or pace": """
        verbosity reasoning.summary generate_summary reasoning.mode experimental task_budget display
        block_binding citations max_characters async output_schema grammar.syntax
        <reasoning_deadline>""",
    "labels on the history, which say nothing to the model": """
        id status phase caller execution annotations output_text.logprobs signature toolset_name
        <redacted_thinking> encrypted_* assistant.name function.name function_call_output.name
        function_call_output.namespace json_schema.name additional_tools.role <other>""",
}

# These act on the reply and not on the prompt. test_serve_sdks.py and test_serve_requests.py have
# a test for each.
IN_THE_REPLY = """
    model stream include_usage stop stop_sequences seed logit_bias logprobs top_logprobs echo
    frequency_penalty max_tokens max_completion_tokens max_output_tokens prewarm budget_tokens
    tool_choice function_call parallel_tool_calls response_format text.format output_config.format
    strict store tool_call_id call_id tool_use_id"""

# These act only together with others, and are tested with those in the same two files.
WITH_OTHERS = """
    defer_loading reasoning.context remove reference clear_at *=>tool_addition
    tool_reference.name"""

LISTED = " ".join([*HARMLESS.values(), IN_THE_REPLY, WITH_OTHERS]).split()


# What a kind needs, besides plain values in its required fields, to show in the prompt.
CONTEXT = {
    "input_text": {"text": "Words."},
    "reasoning_text": {"text": "Hm."},
    "system": {"content": "Late."},
    "tool_search": {"execution": "client"},
    "configuration_update": {"reasoning": {"effort": "low"}},
}


def kind(name, **fields):
    return TypedDict(name, {"type": Required[Literal[name]]} | fields, total=False)


TEXT_PART = kind("input_text", text=Required[str])
SEALED_PART = kind("encrypted_content", encrypted_content=Required[str])
CODEX_ITEMS = (
    kind(
        "agent_message",
        id=str,
        author=Required[str],
        recipient=Required[str],
        content=Required[list[TEXT_PART | SEALED_PART]],
    )
    | kind("context_compaction", id=str, encrypted_content=Required[str])
    | kind("other")
)
CODEX = TypedDict("CODEX", {"input": list[CODEX_ITEMS]}, total=False)  # noqa: UP013


def alternatives(hint):
    """The types that a hint allows, less None and the SDKs' classes for replies."""
    origin, arguments = get_origin(hint), get_args(hint)
    if origin in (Required, NotRequired, Annotated):
        return alternatives(arguments[0])
    if origin in (Union, types.UnionType):
        return [one for argument in arguments for one in alternatives(argument)]
    return [] if hint is type(None) or hasattr(hint, "model_fields") else [hint]


def item_hint(hint):
    origin = get_origin(hint)
    is_list = isinstance(origin, type) and issubclass(origin, Iterable)
    return get_args(hint)[0] if is_list and not issubclass(origin, Mapping) else None


def values(hint):
    """Some values of a type, the plainest first."""
    if is_typeddict(hint):
        fields = get_type_hints(hint, include_extras=True).items()
        needed = [(k, h) for k, h in fields if k == "type" or "Required[" in str(h)[:30]]
        plain = {key: values(alternatives(inner)[0])[0] for key, inner in needed}
        return [plain | ({"content": "unlike its parts"} if plain.get("content") == "x" else {})]
    if item_hint(hint):
        return [[value] for one in alternatives(item_hint(hint)) for value in values(one)]
    if get_origin(hint) is Literal:
        return list(get_args(hint))
    plain = {str: ["x", "eQ==", '{"x": 1}'], int: [1, 2], float: [0.5, 0.25], bool: [True, False]}
    return plain.get(hint, [{}, {"x": "x"}])


class Walk:
    def __init__(self, server, route):
        self.server, self.route = server, route
        self.seen, self.dropped, self.outcomes = set(), [], {}

    def outcome(self, body):
        """What the engine was given, or the message of a 400."""
        key = json.dumps(body)
        if key not in self.outcomes:
            with self.server.open(self.route, body) as response:
                reply = json.load(response)
            assert response.status in (200, 400), reply
            is_refused = response.status == 400
            self.outcomes[key] = reply["error"]["message"] if is_refused else self.given()
        return self.outcomes[key]

    def given(self):
        prompt = self.server.last_prompt()
        return prompt["text"], prompt["sampling"]

    def differs(self, body, before, key):
        after = self.outcome(body)
        return key in after if isinstance(after, str) else after != before

    def fields(self, shape, base, put, trail):
        """`put` makes a whole request from a value of this shape. `trail` names the way to it."""
        before = self.outcome(put(base))
        for key, hint in get_type_hints(shape).items():
            options = alternatives(hint)
            is_fixed = get_origin(options[0]) is Literal and values(options[0]) == [base.get(key)]
            if is_fixed or key in ("type", "role") or is_listed(key, f"{trail[-1]}.{key}"):
                continue

            def with_field(value, key=key):
                return put(base | {key: value})

            found = [
                self.field(o, with_field, [*trail, key], base.get(key), before) for o in options
            ]
            if not any(found):
                self.dropped.append(f"{trail[-1]}.{key}")

    def field(self, hint, put, trail, present, before):
        """Whether it has an effect, or has parts that were each looked at."""
        if item_hint(hint):
            first = present if isinstance(present, list) else []
            found = [
                self.field(one, lambda item: put([*first, item]), trail, None, before)
                for one in alternatives(item_hint(hint))
            ]
            return any(found)
        if not is_typeddict(hint):
            return any(self.differs(put(value), before, trail[-1]) for value in values(hint))
        if hint not in self.seen:
            self.seen.add(hint)
            self.shape(hint, put, trail, present, before)
        return True

    def shape(self, hint, put, trail, present, before):
        [base] = values(hint)
        name = base.get("type") or base.get("role") or trail[-1]
        if is_listed(f"<{name}>"):
            return
        base |= CONTEXT.get(name, {})
        after = self.outcome(put(base))
        if isinstance(after, str):
            if name not in after and not any(f"{key}:" in after for key in trail):
                self.dropped.append(f"<{name}> is refused as: {after}")
            return
        is_idle = after == before and "type" in base and base != present
        if is_idle and not is_listed(f"{trail[-1]}=>{name}"):
            self.dropped.append(f"{trail[-1]}=>{name}")
        self.fields(hint, base, put, [*trail, name])


def is_listed(*names):
    return any(fnmatchcase(name, entry) for name in names for entry in LISTED)


FUNCTION = {"name": "x", "description": "Known."}
TOOLS = {
    CHAT: {},
    TEXT: {},
    RESPONSES: {"tools": [{"type": "function"} | FUNCTION], "input": user("a")},
    MESSAGES: {"tools": [{"input_schema": {}} | FUNCTION], "thinking": None},
}


@pytest.mark.parametrize(
    ("route", "shape"),
    [
        (CHAT, chat.CompletionCreateParamsStreaming),
        (TEXT, completions.CompletionCreateParamsStreaming),
        (RESPONSES, responses.ResponseCreateParamsStreaming),
        (RESPONSES, CODEX),
        (MESSAGES, messages.MessageCreateParamsStreaming),
        (MESSAGES, beta_messages.MessageCreateParamsStreaming),
    ],
    ids=["chat", "completions", "responses", "codex", "messages", "beta"],
)
def test_no_field_is_dropped(server, route, shape):
    walk = Walk(server, route)
    walk.fields(shape, body_for(route, "a", 1) | TOOLS[route], lambda body: body, ["body"])
    assert not walk.dropped, ", ".join(walk.dropped)
