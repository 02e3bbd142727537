"""Enforced output: random walks under the mask fit the schema, and fitting text is let through."""

import json
import random
import struct

import pytest
from jsonschema import Draft202012Validator, FormatChecker
from make_twin import tokenizer_metadata
from model_files import Gguf
from support import ROOT, sanitized
from text_support import TINY, drive, reply_parts, strict_json, tool

STRING, INTEGER, NULL = {"type": "string"}, {"type": "integer"}, {"type": "null"}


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
    return Draft202012Validator(schema, format_checker=FormatChecker(["uuid", "ipv4", "email"]))


@pytest.mark.parametrize("case", SCHEMAS, ids=range(len(SCHEMAS)))
def test_schema(case, model):
    schema, *values = case
    for text in walks(model, {"schema": schema}):
        validator(schema).validate(strict_json(text))
    styles = [{"indent": 2}, {"ensure_ascii": False}, {"separators": (",", ":")}]
    styles = styles[1:2] if not json.dumps(schema, ensure_ascii=False).isascii() else styles
    assert all(fits({"schema": schema}, *(json.dumps(v, **s) for v in values for s in styles)))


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
        (matching("(?=a)"), "pattern"),
        (matching(r"(a)\1"), "pattern"),
        (matching("[a"), "pattern"),
        (matching("^a+b+$", maxLength=5), "pattern"),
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
    assert fits({"schema": ambiguous}, "[" * 16 + "]" * 16) == [True]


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
            Draft202012Validator(schema).validate(strict_json(result["text"]))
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
