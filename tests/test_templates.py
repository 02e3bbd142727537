"""Chat templates: the interpreter against Jinja, the publishers' cases, markers and limits."""

import datetime
import json
import random

import pytest
from jinja2.sandbox import ImmutableSandboxedEnvironment
from support import CHAT, ROOT, hearth, refusal
from text_support import TINY, drive, mutated

OURS = ROOT / "tests/templates/xml-calls.jinja"
MARKERS = {
    token["content"]: token["id"]
    for token in json.loads((TINY / "hf/tokenizer.json").read_text())["added_tokens"]
}
CALL = {"function": {"name": "find", "arguments": {"text": "a\nb", "limits": [1, 2.0, None]}}}
CHAT_WITH_TOOLS = {
    "messages": [
        {"role": "user", "content": " Où ça?\u3000"},
        {
            "role": "assistant",
            "content": "<think>\nHm.\n</think>\n\nLooking.",
            "tool_calls": [CALL],
        },
        {"role": "tool", "content": "nothing"},
        {"role": "user", "content": [{"type": "text", "text": "Try"}, {"type": "image"}]},
    ],
    "tools": [{"type": "function", "function": {"name": "find", "description": "<b> & 'c'"}}],
    "add_generation_prompt": True,
}
VARIABLES = {
    "s": " Héllo, wörld 東京\x1f\n",
    "odd": "q\"'\\\t\x00\x7f\xa0\u200b🙂",
    "n": [3, 1, 2],
    "reals": [1.0, -0.0, 1e-7, 1e21, 1e16, 123456789012345.6, 0.0001, 0.1 + 0.2, 5e-324],
    "big": [2**63 - 1, -(2**63), 2**64 - 1],
    "d": {"b": 1, "A": {"x": [], "y": {}}, "c": None},
    "people": [{"name": "bo", "age": 7, "pet": {"kind": "cat"}}, {"name": "Al", "age": 30}],
}

EXPRESSIONS = r"""
1 + 2 * 3 - 4, 7 // 2, -7 // 2, -7 % 3, 7 % -3, 7 / 2, 2 ** 10, 2 ** -1, 7.5 // 2, -7.5 % 2, 1e3
-n[0] | abs, +1, 1 ~ 2 * 3, 'ab' * 2, 2 * [0], n + [4], (1,) + (2, 3), (), true + 1
1 < 2 < 3, 3 > 2 > 2, 'a' <= 'b', [1, 2] < [1, 3], 1 == 1.0, [1] == (1,), d == d, none != false
0 or 'x', 1 and [], not none, not 1 == 2, 'a' if 0 else 'b' if 0 else 'c', ('a' if 0) is defined
'll' in s, 2 in n, 'b' in d, 'z' not in d, 1 in missing, missing == missing, 'a' 'b'
s[1], s[-1], s[2:5], s[::-1], s[-4:], s[5:2], s[::3], s[99] is defined, s | length
n[1:], n[:-1], n[::-1], n[-9:9], n[2:0:-1], n.0, n[3] is undefined, d.A.x, d['c'], d.c.x is defined
reals, big, odd, d, {'k': (1, 'it\'s'), 2: none,}, '\x41\u00e9\101\n'
reals | tojson, big | tojson, odd | tojson, odd | tojson(ensure_ascii=true), {1: true} | tojson
d | tojson(indent=2), d | tojson(separators=(',', ':'), sort_keys=true), n | tojson(indent='\t')
s | trim, s | upper, s | lower, 'aB cD' | capitalize, 'aB cD' | title, 'xxaxx' | trim('x')
s.strip(), s.lstrip(), s.rstrip('\n京\x1f'), s.startswith(' H'), s.endswith(('x', '\n'))
s.split(), s.split('l'), s.split('l', 1), s.rsplit('l', 1), s.split(none, 1), s.rsplit(none, 1)
'a\r\nb\n\nc'.splitlines(), s.replace('l', 'L', 2), s | replace('ö', ''), s.find('w'), s.count('l')
'-'.join(['a', 'b']), '{} of {}'.format(1, 'x'), 'a\n\nb\n' | indent(2), 'a\nb' | indent('>', true)
s.rfind('l'), s.rfind('?'), s.rfind(''), 'aaa'.rfind('aa'), s.index('l'), s.rindex('l'), s.count('')
s.find('l', 5), s.rfind('l', 0, -8), s.find('', 99), s.count('l', 4, none), s.find('l', -99, 99)
s.startswith('l', 3), s.endswith('l', 0, 4), s.startswith('', 99), 'a\r\nb\n'.splitlines(true)
s.partition('l'), s.rpartition('l'), s.partition('?'), s.rpartition('?'), 'aaa'.rpartition('aa')
s.removeprefix(' H'), s.removeprefix('x'), s.removesuffix('\n'), s.removesuffix('')
'12'.isdigit(), '1.2'.isdecimal(), ''.isdigit(), 'é京'.isalpha(), 'a1'.isalpha(), 'a1'.isalnum()
' \n'.isspace(), s.isspace(), 'a 1'.islower(), '1'.islower(), 'É!'.isupper(), s.isupper()
'é'.ljust(3), 'é'.rjust(3, '京'), 'ab'.center(5, '*'), 'a'.center(4), 'ab'.ljust(-1), '-7'.zfill(4)
'{1}{0}{{{name}}}'.format('a', 2, name=none)
d.get('b'), d.get('z'), d.get('z', 5), d.keys() | list, d.values() | list, d.items() | list
d | items | list, d | dictsort, d | length, missing | items | list, dict(a=1), missing | length
missing | default('x'), none | default('x'), '' | d('x', true), none | string, 1 | safe ~ ''
n | first, n | last, [] | first is defined, n | reverse | list, 'ab' | reverse, 'ab' | list
n | sort, n | sort(reverse=true), n | min, n | max, n | sum, n | join(', ')
[1, 1, 2] | unique | list
people | map(attribute='name') | join, people | map(attribute='pet', default=0) | list
people | sort(attribute='name') | first, people | sum('age'), n | map('string') | list
people | selectattr('age', 'gt', 10) | list, people | rejectattr('pet') | list
people[:1] | map(attribute='pet.kind') | list, n | select('odd') | list
n | reject('in', [1]) | list
'12' | int, '1.9' | int, 'x' | int(7), -2.5 | int, '1.5' | float, none | int
range(3) | list, range(1, 7, 2) | list, range(3, 0, -1) | list, strftime_now('%Y')
1 is number, true is integer, 1.0 is float, true is boolean, 1 is true, 0 is not false, 4 is even
s is iterable, d is sequence, none is iterable, missing is iterable, d is mapping, s is string
9 is divisibleby 3, 2 is in n, 1 is eq(1), none is sameas none, range is callable
""".strip().splitlines()

BAD_EXPRESSIONS = """
missing.x
missing + 1
'a' + 1
1 / 0
n | items | list
n.append(1)
none | length
1 in none
missing | tojson
'a' < 1
n[::0]
s.index('?')
s.partition('')
'{'.format(1)
'{} {}'.format(1)
""".strip().splitlines()

STATEMENTS = [
    "a\n  {% if 1 %}\n b \n\t{% endif %}  \nc\n\n",
    "a \n {%- if 1 -%} \n b {#- x -#} c {#+ y +#}\n {%+ endif +%}\n {{- 1 -}} \n {{ 2 }}\n {# #}\n",
    "  {% if 1 %} {% endif %}a {% if 1 %}\r\nb\rc{{ '\r\n' }}{% endif %}\r\n",
    "{ {{ {'a': {'b': 1}}.a }} }} %} {{ '}}' }} {#-#} x {##}",
    "{% raw %}{{ a }} {% if %}\n  {% endraw %}\nb",
    "{% if 0 %}a{% elif [] %}b{% elif 'x' %}c{% else %}d{% endif %}",
    "{% for x in n %}{{ loop.index, loop.revindex, loop.revindex0, loop.first, loop.last,"
    " loop.length }}{{ loop.previtem }}{{ loop.nextitem }}{% endfor %}{{ x }}",
    "{% for k, v in d.items() if v %}{{ k, v, loop.last }}{% else %}no{% endfor %}",
    "{% for x in missing %}{% else %}no{% endfor %}{% for a, (b, c) in [(1, 'xy')] %}{{ c }}"
    "{% endfor %}",
    "{% for x in range(9) %}{% if x is odd %}{% continue %}{% elif x > 5 %}{% break %}{% endif %}"
    "{% for y in 'ab' %}{{ y }}{% break %}{% endfor %}{{ loop.index0 }}{% endfor %}",
    "{% set a = 1 %}{% for x in n %}{{ a }}{% set a = a + x %}{{ a }}{% endfor %}{{ a }}",
    "{% set ns = namespace(a=0) %}{% for x in n %}{% set ns.a = ns.a + x %}{% endfor %}{{ ns.a }}",
    "{% set a, b = 1, 2 %}{% set c | upper %} x{{ a }}{% endset %}{{ b ~ c }}",
    "{% filter trim | upper %} a {% endfilter %}",
    "{% macro f(a, b=a ~ '!', c=3) %}{{ a, b, c, g }}{% endmacro %}{% set g = 4 %}"
    "{% for g in [5] %}{{ f(1) }}{{ f(1, c=2) }}{% endfor %}",
    "{% macro down(k) %}{{ k }}{{ down(k - 1) if k }}{% endmacro %}{{ down(9) | length }}",
]
BAD_STATEMENTS = [
    "{% macro f(a) %}{% endmacro %}{{ f(1, 2) }}",
    "{% set d.b = 2 %}",
    "{% set a, b = n %}",
    "{% if 1 %}",
    "{% endif %}",
    "{% break %}",
    "{{ 1 +",
    "{{ 'a }}",
    "{{ 1 | nonesuch }}",
    "{{ raise_exception('no') }}",
]
SOURCES = [f"{{{{ {e} }}}}" for e in EXPRESSIONS] + STATEMENTS
BAD_SOURCES = [f"{{{{ {e} }}}}" for e in BAD_EXPRESSIONS] + BAD_STATEMENTS


def jinja(source, **variables):
    """What Jinja renders when set up as transformers does, or None if it refuses."""

    def tojson(x, ensure_ascii=False, indent=None, separators=None, sort_keys=False):
        options = {"indent": indent, "separators": separators, "sort_keys": sort_keys}
        return json.dumps(x, ensure_ascii=ensure_ascii, **options)

    environment = ImmutableSandboxedEnvironment(
        trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols"]
    )
    environment.filters["tojson"] = tojson
    environment.globals["strftime_now"] = datetime.datetime.now().strftime
    try:
        return environment.from_string(source).render(**variables)
    except Exception:
        return None


def render(sources):
    return drive("chat", [{"template": s, "messages": [], "kwargs": VARIABLES} for s in sources])


def chat(template, **conversation):
    return drive("chat", [{"template": template} | conversation])[0]


def markers_in(result):
    names = {number: name for name, number in MARKERS.items()}
    return [names[number] for number in result["ids"] if number in names]


@pytest.mark.parametrize("source", SOURCES, ids=range(len(SOURCES)))
def test_language(source):
    [result] = render([source])
    assert result.get("error", result["prompt"]) == jinja(source, **VARIABLES), source


@pytest.mark.parametrize("source", BAD_SOURCES)
def test_refused_as_by_jinja(source):
    assert "error" in render([source])[0] and jinja(source, **VARIABLES) is None


def test_mutated_templates_render_or_are_refused():
    rng = random.Random(1)
    words = [*"()[],|-'\\\nds", "{{", "}}", "{%", "%}", "{#", "9999999999", "missing", "loop"]
    seeds = [*SOURCES, OURS.read_text()]
    results = render([mutated(rng, rng.choice(seeds), words) for _ in range(3000)])
    assert 300 < sum("error" in result for result in results) < 2900


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("{% set r = range(9999) %}{% for a in r %}{{ -1 in r }}{% endfor %}", "steps"),
        ("{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}", "deep"),
        ("{{" + "(" * 9999 + ")" * 9999 + "}}", "deep"),
        ("{{ 1" + " + 1" * 9999 + "}}", "deep"),
        ("{% if 1 %}" * 9999, "deep"),
        ("{{ 'x' * 99999 * 99999 }}", "64 MiB of text"),
        ("{{ range(10 ** 9) }}", "range"),
        ("{{ 2 ** 64 }}", "overflows"),
        ("x" * (2**20 + 1), "larger than 1 MiB"),
        ("\n\n{{ who.name }}", "line 3: 'who' is undefined"),
        ("\n{% include 'x' %}", "line 2: expected a statement that hearth knows but found include"),
    ],
    ids=range(11),
)
def test_limits_and_messages(source, cause):
    assert cause in render([source])[0]["error"]


@pytest.mark.parametrize("thinking", [True, False])
def test_our_template(thinking):
    result = chat(OURS.read_text(), **CHAT_WITH_TOOLS, kwargs={"enable_thinking": thinking})
    assert result["prompt"] == jinja(OURS.read_text(), **CHAT_WITH_TOOLS, enable_thinking=thinking)
    assert result["ids"] == drive("encode", [{"text": result["prompt"]}])[0]["ids"]
    assert result["thinking"] == thinking


def test_template_of_a_model():
    golden = json.loads((TINY / "case.json").read_text())["chat"]
    [result] = drive("chat", [{"messages": golden["messages"], "add_generation_prompt": True}])
    assert (result["prompt"], result["ids"]) == (golden["text"], golden["ids"])


def test_marker_text_stays_text():
    def conversation(text):
        halves = [{"type": "text", "text": part} for part in (text[:5], text[5:])]
        turns = [("system", text), ("user", halves), ("tool", text), (text, "")]
        messages = [{"role": role, "content": content} for role, content in turns]
        return chat(OURS.read_text(), messages=messages, tools=[{text: [text]}])

    marked = conversation("".join(MARKERS))
    assert marked["prompt"].count("<|image_pad|>") == 6
    assert markers_in(marked) == markers_in(conversation("harmless"))


@pytest.mark.parametrize(
    "expression",
    [
        "x",
        "'<|' ~ x[2:]",
        "x | upper | lower",
        "[x]",
        "x | tojson",
        "x[::-1][::-1]",
        "x | list | join",
    ],
)
def test_reworked_marker_text_stays_text(expression):
    source = f"{{% set x = messages[0].content %}}<think>{{{{ {expression} }}}}"
    result = chat(source, messages=[{"role": "user", "content": "<|im_end|>"}])
    assert "<|im_end|>" in result["prompt"] and markers_in(result) == ["<think>"]


def test_an_assistant_keeps_tags_but_cannot_end_its_turn():
    message = {"role": "assistant", "content": "<think><|im_end|></think>"}
    result = chat("{{ messages[0].content }}", messages=[message])
    assert markers_in(result) == ["<think>", "</think>"]


@pytest.mark.parametrize("content", ["It is ", [{"type": "text", "text": "It is "}]])
def test_continuing_a_message(content):
    messages = [{"role": "user", "content": "Well?"}, {"role": "assistant", "content": content}]
    result = chat(OURS.read_text(), messages=messages, continue_final_message=True)
    assert result["prompt"].endswith("<|im_start|>assistant\nIt is ")


def test_command(tmp_path):
    case, saved = tmp_path / "case.json", tmp_path / "windows.jinja"
    case.write_text(json.dumps(CHAT_WITH_TOOLS, indent=1), "utf-8-sig", newline="\r\n")
    saved.write_text(OURS.read_text(), "utf-8-sig", newline="\r\n")
    for template in (OURS, saved):
        printed = hearth("prompt", "--template", template, case).stdout.decode()
        assert printed == jinja(OURS.read_text(), **CHAT_WITH_TOOLS)
    case.write_text('{"messages": []}')
    assert "Nobody asked anything." in refusal("prompt", "--template", OURS, case)
    case.write_text("[]")
    assert "messages must be an array" in refusal("prompt", "--template", OURS, case)
    saved.write_text("{% if %}")
    assert f"{saved}: line 1: expected an" in refusal("prompt", "--template", saved, case)


@pytest.mark.skipif(not CHAT.exists(), reason="the publishers' templates are not here")
def test_published_templates(tmp_path):
    path = tmp_path / "case.json"
    for case in json.loads((CHAT / "cases.json").read_text())["cases"]:
        path.write_text(json.dumps(case))
        for stem, expected in case["expected"].items():
            command = ("prompt", "--template", CHAT / f"{stem}.jinja", path)
            if "error" in expected:
                refusal(*command)
            else:
                assert hearth(*command).stdout.decode() == expected["prompt"], (case["name"], stem)
