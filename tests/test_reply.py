"""The reply parser: thinking, answers, stop strings and tool calls, however the text is cut."""

import json
import random

import pytest
from text_support import drive, mutated, reply_parts, tool

SCHEMA = {
    "$defs": {"a/b": {"enum": [1, 2]}, "loop": {"$ref": "#/$defs/loop"}},
    "properties": {
        "string": {"type": "string"},
        "integer": {"type": "integer"},
        "number": {"type": "number"},
        "boolean": {"type": "boolean"},
        "array": {"type": "array"},
        "optional": {"anyOf": [{"type": "string"}, {"type": "null"}]},
        "either": {"type": ["integer", "string"]},
        "referred": {"allOf": [{"$ref": "#/$defs/a~1b"}]},
        "digits": {"enum": ["1", "2"]},
        "cyclic": {"$ref": "#/$defs/loop"},
    },
    "oneOf": [{"properties": {"branch": {"type": "boolean"}}}, {"properties": {}}],
}
TOOLS = [tool("f", SCHEMA), tool("g", None), tool("needy", {"required": ["a", "b"]})]


def xml(name="f", **arguments):
    body = "".join(f"<parameter={k}>\n{v}\n</parameter>\n" for k, v in arguments.items())
    return f"<tool_call>\n<function={name}>\n{body}</function>\n</tool_call>"


def old(body):
    return f"<tool_call>\n{body}\n</tool_call>"


def parts(text="", thinking="", calls=()):
    return {"thinking": thinking, "text": text, "calls": list(calls)}


G, G_DONE = xml("g"), ["g", "{}", "end"]
BROKEN = "<tool_call>\n<function=f>\noops</tool_call>"
THINKING, CAPPED = {"thinking": True}, {"capped": True}

# What the model writes, the options, and the result.
CASES = [
    ("Hm.\n</think>\n\nYes 🙂\n", THINKING, parts("Yes 🙂\n", "Hm.")),
    ("\n<think>\n a\n\nb </think> c", {}, parts("c", "a\n\nb")),
    (" <thing> a <think>b</think>", {}, parts(" <thing> a <think>b</think>")),
    ("<think>" + G, {"raw": True}, parts("<think>" + G)),
    ("a </thin", THINKING, parts("", "a </thin")),
    ("a <tool_c", {}, parts("a <tool_c")),
    ("a\0\udcff\udce6b\udce6\udc9d", {}, parts("a\0\ufffd\ufffdb\ufffd")),
    # Stop strings
    ("aaab!", {"stops": ["", "aab"]}, parts("a")),
    ("一二三", {"stops": ["二四", "三"]}, parts("一二")),
    ("abcd", {"stops": ["abcd", "c", "bc"]}, parts("a")),
    ("END</think>aEN", THINKING | {"stops": ["END"]}, parts("aEN", "END")),
    ("a \n\nb", {"stops": ["\n\n"]}, parts("a ")),
    (
        "E" + xml(string="E") + "ND",
        {"stops": ["END"]},
        parts("END", "", [["f", '{"string":"E"}', "end"]]),
    ),
    # Calls
    (f"See.\n\n{G}\n{G}\n", {}, parts("See.", "", [G_DONE] * 2)),
    (f"{G}\n{G}more", {"one_call": True}, parts(calls=[G_DONE])),
    (G, {"tools": None}, parts(G)),
    ("a\n" + xml("h", x=1), {}, parts("a\n" + xml("h", x=1))),
    (xml("h", x=1), {"any_tool": True}, parts(calls=[["h", '{"x":"1"}', "end"]])),
    ("<tool_call>" + G, {}, parts("<tool_call>", "", [G_DONE])),
    ("a\n" + BROKEN, {}, parts("a\n" + BROKEN, "", [["f", "{", "failed"]])),
    (G.replace("</function>", ""), {}, parts(calls=[G_DONE])),
    (G.removesuffix("</tool_call>"), {}, parts(calls=[G_DONE])),
    (G.removesuffix("</tool_call>"), CAPPED, parts(calls=[["g", "{", "open"]])),
    (xml(string="abc")[:-30], CAPPED, parts(calls=[["f", '{"string":"abc', "open"]])),
    ("a\n<tool_call>\n<funct", CAPPED, parts("a")),
    (G[:26], {}, parts(G[:26], "", [["g", "{", "failed"]])),
    # Calls inside thinking
    (f"So:\n{G}\n{G}\n", THINKING, parts("", "So:", [G_DONE] * 2)),
    (f"{G} or {G[:-12]}", THINKING, parts("", f"{G} or", [G_DONE])),
    (f"{G} no", THINKING, parts("", f"{G} no")),
    (G, THINKING | CAPPED, parts("", G)),
    (f"{G}\n</think>a", THINKING, parts("a", G)),
    (
        "<tool_call><function=f><parameter=a></think>b",
        THINKING,
        parts("b", "<tool_call><function=f><parameter=a>"),
    ),
    # The JSON form
    (
        old('{"name": "f", "arguments": {"a": [1.50, "}"]}}'),
        {},
        parts(calls=[["f", '{"a": [1.50, "}"]}', "end"]]),
    ),
    (
        old('{"arguments": {"a": 1}, "id": 7, "name": "\\u0066"}'),
        {},
        parts(calls=[["f", '{"a": 1}', "end"]]),
    ),
    (
        old('{"name": "g", "arguments": "{\\"a\\": 1}"}'),
        {},
        parts(calls=[["g", '{"a": 1}', "end"]]),
    ),
    (old('{"name": "g"}') + old('{"name": "g", "arguments": null}'), {}, parts(calls=[G_DONE] * 2)),
    (old('{"name": "h", "arguments": {}}'), {}, parts(old('{"name": "h", "arguments": {}}'))),
    (
        old('{"name":"g","arguments":{a}}'),
        {},
        parts(old('{"name":"g","arguments":{a}}'), "", [["g", "{", "failed"]]),
    ),
]


def done(arguments):
    return ["f", arguments, "end"]


def stays_text(text):
    return (text, {}, parts(text))


A, A_DONE = xml(string="a"), done('{"string":"a"}')
OLD, OLD_DONE = old('{"name": "f", "arguments": {"a": 1}}'), done('{"a": 1}')
UNCLOSED = A.replace("</parameter>\n", "")
BARE, BARE_OLD = A.removeprefix("<tool_call>\n"), OLD.removeprefix("<tool_call>\n")

# Granite's list
ITEM = '{"arguments": {"a": 1}, "name": "f"}'
LIST = f'<tool_call>[{ITEM}, {{"name": "g"}}]'
CASES += [
    (LIST, {}, parts(calls=[OLD_DONE, G_DONE])),
    (LIST[:-1], {}, parts(calls=[OLD_DONE, G_DONE])),
    (LIST[:-3], CAPPED, parts(calls=[OLD_DONE])),
    (LIST, {"one_call": True}, parts(calls=[OLD_DONE])),
    (f"So: {LIST} Done.", {}, parts("So:Done.", "", [OLD_DONE, G_DONE])),
    (f"So: {LIST}", THINKING, parts("", "So:", [OLD_DONE, G_DONE])),
    (f"{LIST} no", THINKING, parts("", f"{LIST} no")),
    (old(f"[\n  {ITEM}\n]"), {}, parts(calls=[OLD_DONE])),
    (LIST.replace('"g"', '"h"'), {}, parts('{"name": "h"}]', "", [OLD_DONE])),
    *map(stays_text, ["<tool_call>[]", "<tool_call>[1]", f"[{ITEM}]", f"`{LIST}`"]),
]

# Examples in Markdown
CASES += [
    stays_text(shown.replace("@", call))
    for call in (A, OLD, BARE)
    for shown in (
        "So:\n\n```xml\n@\n```\n\nNot run.",
        "~~~\n```\n\n@\n~~~",
        "````md\n```\n@\n```\n````",
        "1. So:\n   ```\n@",
        "```\n    ```\n``` no\n@",
        "Like this: ```xml\r\n@\r\n```",
        "Write `@`.",
        "``a ` @``",
    )
]
CASES += [
    stays_text("So:\n\n    " + A.replace("\n", "\n    ")),
    stays_text("> " + A.replace("\n", "")),
    (f"```\n{G}\n```\n{A}", {}, parts(f"```\n{G}\n```", "", [A_DONE])),
    (f"> ```\n> a\n> ```\n{A}", {}, parts("> ```\n> a\n> ```", "", [A_DONE])),
    (f"A ` and ``` too\n{A}", {}, parts("A ` and ``` too", "", [A_DONE])),
    (f"```a``` ~~~ `b`{A}", {}, parts("```a``` ~~~ `b`", "", [A_DONE])),
    (xml(string="```") + A, {}, parts(calls=[done('{"string":"```"}'), A_DONE])),
    (f"```\n{G}", THINKING, parts("", f"```\n{G}")),
    (f"```\n</think>{G}", THINKING, parts("", "```", [G_DONE])),
    # Closing tags that are missing
    (UNCLOSED, {}, parts(calls=[A_DONE])),
    (UNCLOSED, CAPPED, parts(calls=[["f", '{"string":"a', "open"]])),
    (f"{UNCLOSED}\n{A}", {}, parts(calls=[A_DONE] * 2)),
    (f"{UNCLOSED}\nAnd:\n{BARE}\nDone.", {}, parts("And:Done.", "", [A_DONE] * 2)),
    (UNCLOSED.replace("\n", "") + OLD, {}, parts(calls=[A_DONE, OLD_DONE])),
    *(
        (A.replace(tags, "") + "\n" + A, {}, parts(calls=[A_DONE] * 2))
        for tags in ("</tool_call>", "</parameter>\n</function>\n", "</function>\n</tool_call>")
    ),
    (UNCLOSED.removesuffix("</tool_call>") + A, {}, parts(calls=[A_DONE] * 2)),
    (A.removesuffix("</tool_call>") + "Done.", {}, parts("Done.", "", [A_DONE])),
    (
        xml(string="a", integer=1).replace("</parameter>\n", ""),
        {},
        parts(calls=[done('{"string":"a","integer":1}')]),
    ),
    (OLD.removesuffix("</tool_call>") + OLD, {}, parts(calls=[OLD_DONE] * 2)),
    (OLD.replace("}}", "}") + OLD.replace("}}", "}}}"), {}, parts(calls=[OLD_DONE] * 2)),
    # Calls that are given up
    (
        xml("needy", a=1)[:-24] + G,
        {},
        parts(xml("needy", a=1)[:-25], "", [["needy", '{"a":"1"', "failed"], G_DONE]),
    ),
    (
        A[:-37] + A,
        {},
        parts(A[:-37] + A, "", [["f", '{"string":' + json.dumps("a\n" + A)[:-1], "failed"]]),
    ),
    (
        old('{"name": "f", "arguments": {"a": "b}}') + G,
        {},
        parts(
            old('{"name": "f", "arguments": {"a": "b}}'),
            "",
            [["f", '{"a": "b}}', "failed"], G_DONE],
        ),
    ),
    # No opening tag
    (f"See.\n\n{BARE}\n{BARE_OLD}", {}, parts("See.", "", [A_DONE, OLD_DONE])),
    (BARE.removesuffix("</tool_call>"), {}, parts(calls=[A_DONE])),
    (f"So:\n{BARE}", THINKING, parts("", "So:", [A_DONE])),
    stays_text("As in " + BARE),
    stays_text("<function=f> is the tag."),
    stays_text(BARE_OLD.removesuffix("\n</tool_call>")),
    stays_text('{"name": "f", "age": 3}\nis a record.'),
    ('{"name": "f", "a', CAPPED, parts('{"name": "f", "a')),
    ("<function=h>\n</function>", {"any_tool": True}, parts("<function=h>\n</function>")),
    # Calls that end the thinking
    (f"So:\n{G}\n{OLD}\n</think>\n\n", THINKING, parts("", "So:", [G_DONE, OLD_DONE])),
    (f"{UNCLOSED}</think>", THINKING, parts(calls=[A_DONE])),
    (f"{G[:-12]}</think>", THINKING, parts(calls=[G_DONE])),
    (f"{G}\n</think>\n\n{A}", THINKING, parts("", G, [A_DONE])),
    (f"{G} no\n</think>\n", THINKING, parts("", f"{G} no")),
    (f"{G}\n</think>\n", THINKING | CAPPED, parts("", G)),
    # Thinking tags in the answer
    ("a</think>b\n</think>\n\n56", THINKING, parts("b\n56", "a")),
    ("a</think>b</think> c", THINKING, parts("b c", "a")),
    ("</think>\n\n56", {}, parts("56")),
    ("a</think>\n<think>b</think>c\n<think>d</think>", THINKING, parts("c\nd", "ab")),
    ("`</think>` it is.</think>56", THINKING, parts("` it is.56", "`")),
    (f"```\n</think>\n```\n</think>\n{G}", THINKING, parts("```", "```", [G_DONE])),
    stays_text("`</think>` and\n```\n<think>\n</think>\n```"),
    (f'a</think>"</think>{G}"', THINKING | {"enforced": True}, parts(f'"</think>{G}"', "a")),
    (G, {"enforced": True}, parts(calls=[G_DONE])),
    # Nearly JSON
    (
        old("{'name': 'f', arguments: {'a': [True, 'it\\'s \"so\"',], b: \"1\n2\",},}"),
        {},
        parts(calls=[done('{"a": [true, "it\'s \\"so\\""], "b": "1\\n2"}')]),
    ),
    (
        old('{"name": "f", "arguments": {"array": "[\'a\']", "integer": "x", "either": "1"}}'),
        {},
        parts(calls=[done('{"array":["a"], "integer": "x", "either": "1"}')]),
    ),
    (old('{"name": "f", "arguments": "{\'a\': 1}"}'), {}, parts(calls=[OLD_DONE])),
]

# A parameter, the text of its value, and the JSON for it.
VALUES = [
    ("string", "01234", '"01234"'),
    ("string", "true", '"true"'),
    ("string", "", '""'),
    ("string", '\n "é"\\\t\x01\n', r'"\n \"é\"\\\t\u0001\n"'),
    (
        "string",
        "a\n</parameter>\nb</function></tool_call>",
        r'"a\n</parameter>\nb</function></tool_call>"',
    ),
    ("integer", " 123456789012345678901234567890 ", "123456789012345678901234567890"),
    ("integer", "2.0", "2.0"),
    ("integer", "2.5", '"2.5"'),
    ("integer", "007", '"007"'),
    ("integer", "", '""'),
    ("number", "-1.50e+3", "-1.50e+3"),
    ("number", "NaN", '"NaN"'),
    ("boolean", "False", "false"),
    ("boolean", "None", '"None"'),
    ("array", '[1, {"a": null}]', '[1, {"a": null}]'),
    ("array", "[1,]", "[1]"),
    ("array", "['a', {b: None, 'c': 1e3},\n]", '["a", {"b": null, "c": 1e3}\n]'),
    ("array", '"[1]"', "[1]"),
    ("integer", '"5"', "5"),
    *(("array", text, json.dumps(text)) for text in ("[1", "[,]", "[a]", "['it's']", "[1] [2]")),
    ("unknown", "['a']", "\"['a']\""),
    *(
        ("string", text, json.dumps(text))
        for text in (
            f"Call so:\n{A}\nor\n{G}\n{OLD}",
            "a\n</function>\n</tool_call>\nb",
            "a\n<parameter=string>\n<parameter=other>",
            "<tool_call>\n<function=f>",
        )
    ),
    ("array", "{}", '"{}"'),
    ("array", "[" * 129 + "]" * 129, '"' + "[" * 129 + "]" * 129 + '"'),
    ("optional", "None", "null"),
    ("optional", "nothing", '"nothing"'),
    ("optional", '"quoted"', r'"\"quoted\""'),
    ("either", "12", "12"),
    ("either", "12 or so", '"12 or so"'),
    ("referred", "2", "2"),
    ("digits", "2", '"2"'),
    ("branch", "true", "true"),
    ("cyclic", "2", '"2"'),
    ("unknown", "2", '"2"'),
    ("unknown", '{"a": 2}', '{"a": 2}'),
]
CASES += [
    (xml(**{key: text, "z": "z"}), {}, parts(calls=[["f", f'{{"{key}":{value},"z":"z"}}', "end"]]))
    for key, text, value in VALUES
]


def request(text, options, cuts=()):
    return {"text": text, "tools": TOOLS, "cuts": list(cuts)} | options


def size(text):
    return len(text.encode(errors="surrogateescape"))


@pytest.mark.parametrize(("text", "options", "expected"), CASES, ids=range(len(CASES)))
def test_whole_and_cut_at_each_byte(text, options, expected):
    cuts = [[], range(size(text)), *([at] for at in range(size(text)))]
    for result in drive("reply", [request(text, options, c) for c in cuts]):
        assert reply_parts(result) == expected


def test_mutated_replies_parse_the_same_however_cut():
    rng = random.Random(1)
    words = [*'<>\n "{}\\,é\udce6', "</think>", "<think>", "<tool_call>", "</parameter>", "END", G]
    words += ["`", "\n```\n", "'", "</function>", "</tool_call>", "\n<parameter=array>"]
    requests = []
    for _ in range(2000):
        text = mutated(rng, "".join(case[0] for case in rng.choices(CASES, k=2)), words)
        options = {
            key: rng.random() < 0.3 for key in ("thinking", "capped", "any_tool", "one_call")
        }
        options["stops"] = rng.choice([[], [], ["END", "\n\n"], ["<t", "éa"]])
        some = sorted(rng.choices(range(size(text) + 1), k=rng.randint(1, 20)))
        requests += [request(text, options, cuts) for cuts in ([], some, range(size(text)))]
    results = [r | {"events": reply_parts(r)} for r in drive("reply", requests)]
    for i in range(0, len(results), 3):
        assert results[i] == results[i + 1] == results[i + 2], requests[i]
    assert sum(bool(result["events"]["calls"]) for result in results) > 1500


def test_type_from_a_large_union():
    tools = [tool("f", {"properties": {"n": {"anyOf": [{"const": n} for n in range(3000)]}}})]
    [result] = drive("reply", [request(xml(n=2999), {"tools": tools})])
    assert reply_parts(result) == parts(calls=[done('{"n":2999}')])


def test_strings_stream_as_they_form():
    text = xml(optional="abc")
    [result] = drive("reply", [request(text, {}, range(len(text)))])
    pieces = [text for event, text in result["events"] if event == "arguments"]
    assert pieces == ["{", '"optional":', '"a', "b", "c", '"', "}"]


def test_status():
    texts = ["Hm.", f"{G} hm", G, "Hm.</think>a;b"]
    results = drive("reply", [request(t, THINKING | {"stops": ["!", ";"]}) for t in texts])
    assert [result["only_thought"] for result in results] == [True, True, False, False]
    assert [result["stop"] for result in results] == [-1, -1, -1, 1]
