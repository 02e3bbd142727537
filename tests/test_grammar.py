"""Enforced output: random walks under the mask fit the schema, and fitting text is let through."""

import itertools
import json
import random
import re
import struct

import pytest
from jsonschema import Draft202012Validator, FormatChecker
from make_twin import tokenizer_metadata
from model_files import Gguf
from support import ROOT, sanitized
from text_support import TINY, drive, reply_parts, strict_json, tool

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}
FORMATS = ["uuid", "ipv4", "ipv6", "email", "date"]


def record(required=None, **properties):
    names = list(properties) if required is None else required
    return {"type": "object", "properties": properties, "required": names}


def array(items, **more):
    return {"type": "array", "items": items, **more}


def matching(pattern, **more):
    return STRING | {"pattern": pattern, **more}


TREE = record(["name"], name=STRING, children=array({"$ref": "#"}, maxItems=2))
PETS = {
    "$defs": {"cat": record(kind={"const": "cat"}, lives=INTEGER)},
    "oneOf": [{"$ref": "#/$defs/cat"}, record(kind={"enum": ["dog", "fox"]}), NULL],
}

# A schema, then values that it must let through.
SCHEMAS = [
    ({}, None, [1.5e-7, {"a": {"": [True]}}], 'é"\\\n🙂\0'),
    ({"type": ["boolean", "null", "number"]}, False, None, -0.25),
    (STRING | {"minLength": 2, "maxLength": 3}, "東京", "a🙂\n"),
    (STRING | {"minLength": 18, "maxLength": 20}, "the user and the ant"),
    (INTEGER | {"minimum": -12, "exclusiveMaximum": 305}, -12, 0, 99, 304),
    (INTEGER | {"exclusiveMinimum": 2**63 - 3, "maximum": 2**63 - 1}, 2**63 - 2),
    (INTEGER | {"maximum": -0.5}, -1, -(10**18)),
    ({"type": "number", "exclusiveMinimum": 0, "exclusiveMaximum": 1}, 0.001, 0.999),
    ({"type": "number", "minimum": -2.75, "maximum": -2.7}, -2.75, -2.7, -2.7125),
    ({"enum": ["a", "ab", 'q"/', 1, 1.5, None, [1]], "maxLength": 2, "minimum": 1.2}, "ab", 1.5),
    ({"const": None}, None),
    (array(INTEGER, minItems=2, maxItems=3), [1, 2], [1, 2, 3]),
    (array(False, prefixItems=[STRING, NULL], minItems=1), ["a"], ["a", None]),
    (array(NULL, prefixItems=[STRING, INTEGER], maxItems=1), [], ["a"]),
    (record(["b"], a=NULL, b=INTEGER, c=False, d=NULL), {"b": 1}, {"a": None, "b": 1, "d": None}),
    (record([], **{'"\n': NULL, "é": NULL}) | {"minProperties": 1}, {'"\n': None}, {"é": None}),
    ({"required": ["x"], "additionalProperties": INTEGER}, {"x": 1}),
    (
        {"type": "object", "propertyNames": matching("^k[0-9]$"), "additionalProperties": NULL},
        {"k1": None, "k2": None},
    ),
    (TREE, {"name": "a", "children": [{"name": "b", "children": []}, {"name": "c"}]}),
    (record([], next=record(again={"$ref": "#/properties/next"})), {}),
    (PETS, {"kind": "cat", "lives": 9}, {"kind": "fox"}, None),
    ({"oneOf": [record(a=NULL), record(b=NULL)]}, {"a": None}, {"b": None}),
    ({"oneOf": [{"enum": [1, 2]}, {"enum": [2.0, 3]}]}, 1, 3),
    ({"anyOf": [{"not": {}}, {"type": ["string", "null"], "not": NULL}]}, "a"),
    ({"anyOf": [record(a=INTEGER, b=NULL), record(a=STRING), record(a=INTEGER)]}, {"a": 1}),
    (
        {"allOf": [record(a={"minimum": 3}), record(a=INTEGER | {"maximum": 5}, b=NULL)]},
        {"a": 5, "b": None},
    ),
    (matching(r"^(?:ab|[c-e\-]{2,3}|\d+\.\x41?)*$"), "", "abc-12.A"),
    (matching(r'^[^a-zé]"\\.[α-ω🙂]\t$'), '\n"\\東λ\t'),
    (matching("[a-m]|^z"), "xaby", "zx"),
    (matching("^#[a-f]+$", minLength=3, maxLength=5), "#ab", "#abcd"),
    (STRING | {"format": "date-time"}, "2024-02-29T23:59:01.5+01:00"),
    (array({"anyOf": [STRING | {"format": f} for f in ("uuid", "ipv4")]}), ["10.0.255.1"]),
    (STRING | {"format": "email"}, "a.b+c@d-e.example"),
    (STRING | {"format": "email", "minLength": 7, "maxLength": 8}, "a@b.com", "ab@c.com"),
    (STRING | {"format": "ipv6"}, "::", "1::", "::1", "a:b::f", "1:2:3:4:5:6:7:8"),
    (matching("^[a-z]+(_[a-z]+)*$", maxLength=12), "a", "snake_case_x"),
    (matching("^(ab|c)+$", minLength=3, maxLength=2**31), "abc", "c" * 99),
    (STRING | {"allOf": [{"pattern": "^a"}, {"pattern": "b$"}], "maxLength": 4}, "ab", "a\nbb"),
    (matching(r"^(?=.*\d)(?!.*1)[a\d]{2,4}$", minLength=3), "aa2", "0000"),
    ({"enum": ["ab", "b", 1], "pattern": "^a"}, "ab", 1),
    ({"oneOf": [{"const": "a"}, {"enum": ["a", "b"]}, {"const": "c"}, NULL]}, "b", "c", None),
    (
        {"oneOf": [{"properties": {"k": {"const": k}}, "required": ["k"]} for k in "abc"]},
        {"k": "b"},
    ),
]

# As zod 4 and pydantic 2.12 write them, with strings that fit and strings that do not.
LOOK_AHEADS = [
    (
        matching(
            r"^(?!\.)(?!.*\.\.)([A-Za-z0-9_'+\-\.]*)[A-Za-z0-9_+-]@"
            r"([A-Za-z0-9][A-Za-z0-9\-]*\.)+[A-Za-z]{2,}$",
            format="email",
        ),
        ["o'hara.b@mail.example"],
        [".a@b.cd", "a..b@c.de", "a@b.c"],
    ),
    (
        matching(
            r"^P(?:(\d+W)|(?!.*W)(?=\d|T\d)(\d+Y)?(\d+M)?(\d+D)?"
            r"(T(?=\d)(\d+H)?(\d+M)?(\d+([.,]\d+)?S)?)?)$",
            format="duration",
        ),
        ["P3W", "P1Y2MT3H"],
        ["P", "P1DT", "P1Y2W"],
    ),
    (
        matching(
            r"^(?=.{1,253}\.?$)[a-zA-Z0-9](?:[a-zA-Z0-9-]{0,61}[a-zA-Z0-9])?"
            r"(?:\.[a-zA-Z0-9](?:[-0-9a-zA-Z]{0,61}[0-9a-zA-Z])?)*\.?$",
            format="hostname",
        ),
        ["a." * 126 + "a"],
        ["a." * 126 + "ab"],
    ),
    (matching(r"^(?!^[-+.]*$)[+-]?0*\d*\.?\d*$"), ["-1.50", ".5", "7"], ["", "-", "+."]),
    (
        matching(r"^(?!^[-+.]*$)[+-]?0*(?:\d{0,3}|(?=[\d.]{1,6}0*$)\d{0,3}\.\d{0,2}0*$)"),
        ["123.45"],
        ["-."],
    ),
    (
        STRING | {"format": "uri", "minLength": 1, "maxLength": 2083},
        ["https://u@[::1]:80/a%20b?c=d#e", "mailto:a@b.example"],
        ["no scheme", "a:%g", "a:" + "b" * 2082],
    ),
]

EDIT = record(
    ["path", "count"],
    path=STRING | {"minLength": 1},
    mode={"enum": ["all", "1"]},
    count=INTEGER | {"minimum": 1},
    note={"anyOf": [STRING | {"maxLength": 30}, NULL]},
    lines=array(record(text=STRING), maxItems=2),
    extra={},
)
TOOLS = [tool("edit", EDIT), tool("ping", {"type": "object", "properties": {}})]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The golden vocabulary, plus tokens that straddle JSON's own and characters."""
    extra = [
        '":',
        '",',
        '"}',
        '{"',
        '["',
        '":"',
        "},{",
        "]}",
        "ĠĠĠĠ",
        "ĊĠĠ",
        ",Ċ",
        "10",
        "0.",
        "-1",
    ]
    extra += ["\\n", "\\u", "d83d", "Ã©", "æĿ", "±äº¬", "a" * 16, "a" * 17, "the", "</", ">Ċ"]
    extra += ["parameter>", "</parameter>", "Ċ</parameter>Ċ", "</function>", "think>"]
    file = Gguf(TINY / "model.gguf")
    file.keys["tokenizer.ggml.tokens"] += extra
    file.keys["tokenizer.ggml.token_type"] += [1] * len(extra)
    file.tensors = {}
    return file.save(tmp_path_factory.mktemp("grammar") / "model.gguf")


def walks(model, options, count=60):
    results = drive("walk", [options | {"seed": i, "steps": 1500} for i in range(count)], model)
    assert [result["error"] for result in results if "error" in result] == []
    texts = [result["text"] for result in results if "text" in result]
    assert len(texts) > count * 0.8
    return texts


def fits(options, *texts):
    return [result["fits"] for result in drive("follow", [options | {"text": t} for t in texts])]


def validator(schema):
    return Draft202012Validator(schema, format_checker=FormatChecker(FORMATS))


@pytest.mark.parametrize("case", SCHEMAS, ids=range(len(SCHEMAS)))
def test_schema(case, model):
    schema, *values = case
    for text in walks(model, {"schema": schema}):
        validator(schema).validate(strict_json(text))
    styles = [{"indent": 2}, {"ensure_ascii": False}, {"separators": (",", ":")}]
    styles = styles[1:2] if not json.dumps(schema, ensure_ascii=False).isascii() else styles
    assert all(fits({"schema": schema}, *(json.dumps(v, **s) for v in values for s in styles)))


@pytest.mark.parametrize(("schema", "good", "bad"), LOOK_AHEADS, ids=range(len(LOOK_AHEADS)))
def test_strings_as_libraries_describe_them(schema, good, bad):
    verdicts = fits({"schema": schema}, *map(json.dumps, good + bad))
    assert verdicts == [True] * len(good) + [False] * len(bad)


def random_pattern(rng, depth=0):
    def term():
        if rng.random() < 0.12:
            return rng.choice("^$")
        if depth < 2 and rng.random() < 0.15:
            return f"(?{rng.choice('=!')}{random_pattern(rng, depth + 1)})"
        is_group = depth < 2 and rng.random() < 0.3
        atom = f"({random_pattern(rng, depth + 1)})" if is_group else rng.choice([*"aab.", "[^a]"])
        return atom + rng.choice(["", "", "", "*", "+", "?", "{2}", "{0,2}", "{1,3}?"])

    choices = ["".join(term() for _ in range(rng.randint(0, 3))) for _ in range(rng.randint(1, 2))]
    either = "|".join(choices)
    return either if depth or rng.random() < 0.3 else f"^({either})$"


def check_random_patterns(model, seed, count):
    """Exactly the strings that Python matches get through, and no walk meets a dead end."""
    rng = random.Random(seed)
    texts = ["".join(t) for n in range(5) for t in itertools.product("ab", repeat=n)]
    follows, expected, schemas = [], [], []
    for _ in range(count):
        patterns = [random_pattern(rng) for _ in range(rng.choice([1, 1, 2]))]
        least, most = rng.choice([0, 0, 2, 3]), rng.choice([3, 4, 2**40])
        parts = [{"pattern": p} for p in patterns]
        schemas.append(STRING | {"allOf": parts, "minLength": least, "maxLength": most})
        for text in texts:
            follows.append({"schema": schemas[-1], "text": f'"{text}"', "shortlist": 1})
            matches = all(re.search(p, text) for p in patterns)
            expected.append(matches and least <= len(text) <= most)
    for request, result, right in zip(follows, drive("follow", follows), expected, strict=True):
        assert result["fits"] == right, (request, result)
    for result in drive("walk", [{"schema": s, "seed": 1, "steps": 20} for s in schemas], model):
        assert result.get("error") in (None, "no output fits the schema")
    return sum(expected)


def test_random_patterns(model):
    assert check_random_patterns(model, 1, 150) > 500


def test_json_object(model):
    assert all(isinstance(strict_json(t), dict) for t in walks(model, {"json_object": True}))


def test_number_bounds_are_exact():
    rng = random.Random(1)
    texts = [*map(str, range(-120, 121, 1)), *(f"{n / 100:.2f}" for n in range(-1205, 1205, 15))]
    for _ in range(12):
        low, high = sorted(float(text) for text in rng.sample(texts, 2))
        schema = {
            "type": "number",
            rng.choice(["minimum", "exclusiveMinimum"]): low,
            rng.choice(["maximum", "exclusiveMaximum"]): high,
        }
        expected = [validator(schema).is_valid(float(text)) for text in texts]
        assert fits({"schema": schema}, *texts) == expected, schema


def test_white_space_and_strings():
    good = ["{ }", "{\n" + " " * 20 + "}", '{"\\ud83d\\ude42":1}']
    bad = ["{  }", "{\n\n}", "{\n" + " " * 21 + "}", "{} ", "{", '{"\\ud83d":1}', '{"\n":1}', "[]"]
    assert fits({"json_object": True}, *good, *bad) == [True] * len(good) + [False] * len(bad)


def test_thinking_is_free():
    texts = ["<</thin\n</think>\n\n1", "</think>1", "1", "</think></think>1", "<|im_end|></think>1"]
    assert fits({"schema": INTEGER, "thinking": True}, *texts) == [True, True, False, False, False]


@pytest.mark.parametrize("xml", [True, False])
@pytest.mark.parametrize(
    "options", [{}, {"tool_name": "edit", "one_call": True, "thinking": False}]
)
def test_forced_calls_parse_and_fit(xml, options, model):
    schemas = {t["function"]["name"]: t["function"]["parameters"] for t in TOOLS}
    texts = walks(model, {"tools": TOOLS, "xml": xml} | options)
    names = set()
    for result in drive("reply", [{"text": text, "tools": TOOLS} for text in texts]):
        parts = reply_parts(result)
        assert parts["text"] == "" and (len(parts["calls"]) == 1 or not options)
        for name, arguments, ending in parts["calls"]:
            assert ending == "end"
            validator(schemas[name]).validate(strict_json(arguments))
            names.add(name)
    assert names == ({"edit"} if options else set(schemas))


def test_calls_as_models_write_them():
    def call(path):
        values = f"<parameter=path>\n{path}\n</parameter>\n<parameter=count>\n2\n</parameter>\n"
        return f"<tool_call>\n<function=edit>\n{values}</function>\n</tool_call>"

    texts = [call('<a>\n"</b>') + "\n" + call("</parameter"), "7", call("a</parameter>b"), call("")]
    options = {"tools": TOOLS, "xml": True, "schema": INTEGER}
    assert fits(options, *texts) == [True, True, False, False]
    old = '<tool_call>\n{"name": "edit", "arguments": {"path": "a", "count": 2}}\n</tool_call>'
    assert fits({"tools": TOOLS}, old) == [True]


def check_random_calls(model, seed, count):
    """What the grammar lets out reaches the client, through the parser, as arguments that fit."""
    rng = random.Random(seed)
    plain = [STRING | {"maxLength": 2}, matching("^(1|true|null|\\[\\]|x)$"), {"enum": ["1", 2]}]

    def member():
        branches = [rng.choice([*plain, rng.choice(SCHEMAS)[0]]) for _ in range(rng.randint(1, 3))]
        return {"anyOf": branches}

    schemas = [
        {"anyOf": [record(["a"], a=member(), b=member()) for _ in "12"]} for _ in range(count)
    ]
    schemas = [rng.choice([s, s["anyOf"][0]]) for s in schemas if "$ref" not in json.dumps(s)]
    requests = [
        {"tools": [tool("f", s, strict=True)], "xml": i % 4 > 0, "seed": i, "steps": 300}
        for i, s in enumerate(schemas)
    ]
    walked = list(zip(requests, drive("walk", requests, model), strict=True))
    assert not [result for _, result in walked if "token" in result.get("error", "")]
    replies = [request | result for request, result in walked if "text" in result]
    for request, result in zip(replies, drive("reply", replies), strict=True):
        parts = reply_parts(result)
        assert parts["text"] == "" and parts["calls"], request
        for _, arguments, ending in parts["calls"]:
            schema = request["tools"][0]["function"]["parameters"]
            assert ending == "end" and validator(schema).is_valid(strict_json(arguments)), request
    return len(replies)


def test_random_calls(model):
    assert check_random_calls(model, 1, 500) > 100


def test_enforced_value_cannot_swallow_a_call():
    unclosed = "<tool_call>\n<function=f>\n<parameter=a>\nx\n</function>\n</tool_call>"
    texts = [f"{unclosed}\n{unclosed}", unclosed.replace("x", "x\n" + unclosed)]
    assert fits({"tools": [tool("f", record(a=STRING))], "xml": True}, *texts) == [True, False]


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        (record([], **{"a>b": STRING}), "properties"),
        ({"additionalProperties": STRING}, "additionalProperties"),
        (record(a={"enum": ["1", 2]}), "enum"),
        (record(a={"const": "</parameter>"}), "const"),
    ],
)
def test_what_parameter_tags_cannot_carry(schema, keyword):
    tools = [tool("f", schema, strict=True)]
    assert f'"{keyword}"' in error_of({"tools": tools, "xml": True})
    assert error_of({"tools": tools}) is None


def error_of(options):
    return drive("follow", [options | {"text": ""}])[0].get("error")


@pytest.mark.parametrize(
    ("schema", "keyword"),
    [
        (array(INTEGER, uniqueItems=True), "uniqueItems"),
        (INTEGER | {"multipleOf": 3}, "multipleOf"),
        ({"oneOf": [STRING, matching("a")]}, "oneOf"),
        ({"oneOf": [INTEGER, {"type": "number"}]}, "oneOf"),
        ({"not": {"const": 1}}, "not"),
        ({"if": STRING, "then": False}, "if"),
        ({"patternProperties": {"a": NULL}}, "patternProperties"),
        (matching("(?<=a)b"), "pattern"),
        (matching(r"(a)\1"), "pattern"),
        (matching("[a"), "pattern"),
        (matching("a.{30}$", maxLength=50), "pattern"),
        (matching("^a\0b$"), "pattern"),
        (STRING | {"format": "date", "maxLength": 9}, "format"),
        (matching("^[a-z]+$", format="email"), "format"),
        ({"enum": ["2024-02-30"], "format": "date"}, "format"),
        ({"const": 10**30}, "const"),
        ({"oneOf": [record(k={"const": k}) for k in "abca"]}, "oneOf"),
        (INTEGER | {"minimum": 10**30}, "minimum"),
        ({"required": [1]}, "required"),
        ({"$id": "other", "$defs": {"a": NULL}, "items": {"$ref": "#/$defs/a"}}, "$id"),
        ({"$ref": "other.json"}, "$ref"),
        ({"type": "text"}, "type"),
        (STRING | {"maxLength": "5"}, "maxLength"),
    ],
)
def test_what_cannot_be_enforced(schema, keyword):
    schema = record(a=schema)
    assert f'"{keyword}"' in error_of({"schema": schema})
    assert f'"{keyword}"' in error_of({"tools": [tool("f", schema, strict=True)]})
    assert error_of({"tools": [tool("f", schema)]}) is None


def test_other_errors():
    endless = record(again={"$ref": "#"})
    for schema in (False, endless, INTEGER | {"minimum": 0.2, "maximum": 0.8}, {"enum": []}):
        assert "no output fits" in error_of({"schema": schema})
    assert "no tool other" in error_of({"tools": TOOLS, "tool_name": "other"})
    exploding = {"allOf": [{"anyOf": [{"minimum": i}, {"maximum": i}]} for i in range(40)]}
    assert "more than" in error_of({"schema": exploding})


def test_large_schemas_and_outputs():
    words = [f"word{i}" for i in range(20000)]
    assert fits({"schema": {"enum": words}}, '"word19999"', '"word20000"') == [True, False]
    long = {"schema": STRING | {"maxLength": 6000}}
    assert fits(long, json.dumps("x" * 6000), json.dumps("x" * 6001)) == [True, False]
    ambiguous = {"anyOf": [array({"$ref": "#"}, maxItems=n) for n in (1, 2)]}
    assert fits({"schema": ambiguous}, "[" * 100 + "]" * 100) == [True]


@pytest.mark.parametrize("union", ["anyOf", "oneOf"])
def test_large_unions_keep_every_choice(union):
    constants = {union: [{"const": f"v{i}", "title": "t"} for i in range(10000)]}
    assert fits({"schema": constants}, '"v0"', '"v9999"', '"v10000"') == [True, True, False]
    records = {union: [record(n=INTEGER, kind={"const": i}) for i in range(2000)]}
    assert all(fits({"schema": records}, *(json.dumps({"n": 1, "kind": i}) for i in (0, 1999))))


def test_deep_ambiguity_keeps_every_choice():
    steps = [record(left={"$ref": "#"}, sign={"const": sign}) for sign in "+-"]
    rng, value = random.Random(1), 1
    for _ in range(40):
        value = {"left": value, "sign": rng.choice("+-")}
    assert fits({"schema": {"anyOf": [INTEGER, *steps]}}, json.dumps(value)) == [True]


def mutated_schema(rng):
    """One of the schemas, with keywords of the others grafted on at random depths."""

    def objects(value):
        children = value.values() if isinstance(value, dict) else value
        inner = [o for child in children if isinstance(child, dict | list) for o in objects(child)]
        return [value, *inner] if isinstance(value, dict) else inner

    schema = json.loads(json.dumps(rng.choice(SCHEMAS)[0]))
    for _ in range(rng.randint(1, 3)):
        target, other = rng.choice(objects(schema)), rng.choice(SCHEMAS)[0]
        grafts = [*rng.choice(objects(other)).items(), ("not", other), ("items", other)]
        grafts.append((rng.choice(["allOf", "anyOf", "oneOf"]), [other, rng.choice(SCHEMAS)[0]]))
        graft = json.dumps([rng.choice(grafts)])
        if "$ref" not in graft:  # it could make a cycle that has no meaning
            target.update(json.loads(graft))
    return schema


def is_well_formed(schema):
    return Draft202012Validator(Draft202012Validator.META_SCHEMA).is_valid(schema)


def check_mutated_schemas(model, seed, count):
    rng = random.Random(seed)
    schemas = [mutated_schema(rng) for _ in range(count)]
    requests = [{"schema": s, "seed": i, "steps": 200} for i, s in enumerate(schemas)]
    checked = 0
    for schema, result in zip(schemas, drive("walk", requests, model), strict=True):
        assert "token" not in result.get("error", ""), schema
        if "text" in result and is_well_formed(schema):
            validator(schema).validate(strict_json(result["text"]))
            checked += 1
    return checked


def test_mutated_schemas(model):
    assert check_mutated_schemas(model, 1, 600) > 200


def full_size_vocabulary(path):
    keys = tokenizer_metadata("")
    with path.open("wb") as file:
        file.write(b"GGUF" + struct.pack("<IQQ", 3, 0, len(keys)))
        for key, value in keys.items():
            file.write(struct.pack("<Q", len(key)) + key.encode() + value)
        file.write(bytes(-file.tell() % 32))
    return path


def milliseconds_per_token(model):
    """Compiling included, with 64 questions for each token, and with a whole mask for each."""
    prose = (ROOT / "LICENSE").read_text()
    people = [{"name": word, "age": len(word), "note": prose[:90]} for word in prose.split()[:5]]
    person = record(name=STRING, age=INTEGER | {"minimum": 0}, note=STRING)
    jobs = {
        "records": ({"schema": array(person)}, people),
        "json_object": ({"json_object": True}, {"people": people}),
        "bounded string": ({"schema": STRING | {"maxLength": 2000}}, prose),
    }
    times = {}
    for name, (options, value) in jobs.items():
        request = options | {"text": json.dumps(value, indent=2)}
        results = drive("follow", [request | {"shortlist": n} for n in (64, 0) * 3], model)
        assert all(result["fits"] for result in results)
        each = [1000 * result["seconds"] / len(result["ids"]) for result in results]
        times[name] = (min(each[::2]), min(each[1::2]))
    return times


def test_speed_at_full_size(tmp_path):
    if sanitized():
        pytest.skip("sanitizers change the speed")
    times = milliseconds_per_token(full_size_vocabulary(tmp_path / "twin.gguf"))
    for name, (shortlist, mask) in times.items():
        print(f"{name}: {shortlist:.3f} ms a token by shortlist, {mask:.3f} ms by mask")
        assert shortlist < 0.2
