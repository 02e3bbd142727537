"""seeds.py FOLDER - writes each fuzzer's first inputs, made of the other tests' cases."""

import json
import struct
import sys
from pathlib import Path

import pictures
import test_grammar
import test_reply
import test_serve_pictures
import test_templates
from model_files import Gguf
from serving import CHAT, END, MESSAGES, ROUTES, TEMPLATE, body_for, call, thought
from support import GOLDEN
from test_serve_prompts import one_conversation_three_ways

MODELS = [GOLDEN / "qwen4exp-tiny", GOLDEN / "qwen35moe-tiny"]


def seed(switches, *parts):
    def as_bytes(part):
        text = part if isinstance(part, str | bytes) else json.dumps(part)
        return text if isinstance(text, bytes) else text.encode(errors="surrogateescape")

    return bytes([switches]) + b"\0".join(map(as_bytes, parts))


def gguf():
    for path in [*(folder / "model.gguf" for folder in MODELS), pictures.VISION / "mmproj.gguf"]:
        file = Gguf(path)
        yield from (seed(cut, file.blob[: file.header_bytes]) for cut in (0, 1))


def image():
    yield from (seed(7 * n % 256, data) for n, data in enumerate(pictures.files().values()))


def safetensors():
    header = {
        "__metadata__": {"format": "pt"},
        "w": {"dtype": "BF16", "shape": [2, 3], "data_offsets": [0, 12]},
        "n": {"dtype": "I64", "shape": [], "data_offsets": [12, 20]},
    }
    text = json.dumps(header).encode()
    yield seed(0, struct.pack("<Q", len(text)) + text + bytes(20))
    yield seed(1, header)
    yield seed(2, {"weight_map": {"w": "a", "n": "a"}}, header)
    names = ["config.json", "tokenizer.json", "tokenizer_config.json"]
    for folder in MODELS:
        yield seed(3, *(json.loads((folder / "hf" / name).read_text()) for name in names))


def jinja():
    for source in test_templates.SOURCES + test_templates.BAD_SOURCES:
        yield seed(0, source, {"kwargs": test_templates.VARIABLES})
    for path in (TEMPLATE, test_templates.OURS):
        yield from (seed(s, path.read_text(), test_templates.CHAT_WITH_TOOLS) for s in (1, 2))


def reply():
    typed = test_reply.xml(**dict.fromkeys(test_reply.SCHEMA["properties"], "1"))
    for text, options, _ in [*test_reply.CASES, (typed, {}, None)]:
        names = ["raw", "thinking", "any_tool", "one_call", "capped"]
        switches = sum(1 << bit for bit, name in enumerate(names) if options.get(name))
        yield seed(switches, test_reply.TOOLS, options.get("stops", [""])[0], text)


def schema():
    choices = bytes(range(1, 256, 5))
    yield from (seed(0, case[0], choices) for case in test_grammar.SCHEMAS)
    strict = [t | {"function": t["function"] | {"strict": True}} for t in test_grammar.TOOLS]
    for tools in (test_grammar.TOOLS, strict):
        yield from (seed(switches, tools, choices) for switches in (1, 3, 7, 9))


def request():
    replies = [thought("Hm.", "Yes é."), thought("Hm.", call("read", path="a")), "{}" + END]
    form = {"type": "json_schema", "name": "n", "schema": test_grammar.TREE}
    extras = [
        {},
        {"stream": True, "stream_options": {"include_usage": True}},
        {"tool_choice": "required", "parallel_tool_calls": False},
        {"tool_choice": {"type": "tool", "name": "read"}, "stream": True},
        {"response_format": {"type": "json_schema", "json_schema": form}, "text": {"format": form}},
        {"output_config": {"format": form, "effort": "low"}, "reasoning_effort": "none"},
        {"logprobs": True, "top_logprobs": 2, "logit_bias": {"5": -1.5}, "seed": 1, "top_p": 0.5},
        {"stop": ["s "], "stop_sequences": ["s "], "chat_template_kwargs": {"a": 1}},
        {"thinking": {"type": "enabled", "budget_tokens": 1}, "temperature": 0, "top_k": 3},
    ]
    bodies = one_conversation_three_ways()
    for switches, route in enumerate(ROUTES):
        body = bodies.get(route, body_for(route, "a"))
        yield from (seed(switches, body | extra, text) for extra in extras for text in replies)
    dot = pictures.saved(pictures.drawing(2, 1), "WEBP", lossless=True)
    for route in test_serve_pictures.SHAPES:
        shown = test_serve_pictures.question(route, "a", dot, dot[:20], "b")
        for body in (shown, test_serve_pictures.results(route, dot, dot)):
            yield seed(ROUTES.index(route), body, replies[0])
    function = {"name": "read", "arguments": {"path": "a"}}
    turns = [
        {"role": "user", "content": "a", "images": ["AAAA", pictures.encoded(dot)]},
        {"role": "assistant", "thinking": "Hm.", "tool_calls": [{"function": function}]},
        {"role": "tool", "tool_name": "read", "content": "b"},
    ]
    options = {"seed": 1, "num_predict": 99, "stop": ["s "], "temperature": 0.5}
    gap = {"input_prefix": "a", "input_suffix": "b", "stop": ["s "], "n_predict": 99}
    others = [
        (
            4,
            {"messages": turns, "tools": bodies[CHAT]["tools"], "options": options, "think": "low"},
        ),
        (4, {"messages": turns[:1], "format": test_grammar.TREE, "keep_alive": "0s"}),
        (5, {"prompt": "a", "system": "b", "images": ["AAAA"], "format": "json"}),
        (5, {"prompt": "a", "raw": True, "options": options}),
        (5, {"prompt": "a", "suffix": "b"}),
        (6, gap | {"prompt": "c", "input_extra": [{"filename": "d", "text": "e"}]}),
        (7, bodies[MESSAGES]),
        (8, {"content": "é<think>", "with_pieces": True, "add_special": True}),
        (9, {"tokens": [1, 200, 302]}),
    ]
    for switches, body in others:
        for stream in (False, True):
            yield from (seed(switches, body | {"stream": stream}, text) for text in replies)


def stored():
    prediction = struct.pack("<ddii", 2.0, 1.0, 3, 1) + struct.pack("<ii", 3, 3)
    yield seed(0, b"hearthev" + struct.pack("<5Q", 1, 16, 0, 3, 0) + 2 * prediction + bytes(8))
    yield seed(1, {"version": 1, "settings": {"--pool-workers": "7", "--pcie-frac": "0.5"}})
    keys = {"model": "m.gguf", "max-context": "8k", "no_think": True, "allowed_hosts": ["a", "b"]}
    yield seed(2, keys | {"sampling": {"top_k": 3}, "template-kwargs": {"a": 1}, "args": ["-fa"]})
    args = ["--native", "a\\m.gguf", "--kv", "int8", "--spec", 4, "--mtp", "D:\\mtp", "--hc-q8"]
    yield seed(2, {"args": args, "env": {"STRATA_IO_PREFETCH": 1, "STRATA_X": "a"}, "port": 1})
    tree = [(1, 0, 0, 8), (2, 1, 8, 20), (3, 1, 8, 12)]  # id, parent, from, to
    headers = [
        b"hearthck" + struct.pack("<5Q4i2Q", 1, 0, id, parent, id, start, end, 1, part, 0, 0)
        for id, parent, start, end in tree
        for part in (0, 1, 2)  # there is no part 2
    ]
    yield seed(3, b"".join(headers[0::3] + headers[1::3]))
    yield seed(3, b"".join(headers[0::3] + headers[2::3]))
    yield seed(4, b"hearthep" + struct.pack("<3Q", 1, 0, 0) + struct.pack("<64f", *range(64)))
    yield from (seed(5 + 6 * cut, bytes(32)) for cut in (0, 1))


if __name__ == "__main__":
    for make in (gguf, image, safetensors, jinja, reply, schema, request, stored):
        folder = Path(sys.argv[1], make.__name__)
        folder.mkdir(parents=True, exist_ok=True)
        for number, data in enumerate(make()):
            (folder / str(number)).write_bytes(data)
