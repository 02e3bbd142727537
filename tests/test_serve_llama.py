"""The routes that llama-server has beside OpenAI's."""

import pytest
from model_files import Gguf
from serving import TEMPLATE, Server, script

MARKERS = ["<|fim_prefix|>", "<|fim_suffix|>", "<|fim_middle|>", "<|file_sep|>", "<|fim_pad|>"]


@pytest.fixture(scope="module")
def server(quick, tmp_path_factory):
    folder, model = tmp_path_factory.mktemp("coder"), Gguf(quick)
    model.keys["tokenizer.ggml.tokens"][304:309] = MARKERS
    model.keys["tokenizer.ggml.token_type"][304:309] = [3] * 5
    options = ["--max-context", 999, "--top-k", 7]
    with Server(model.save(folder / "coder.gguf"), folder, *options) as running:
        yield running


def test_tokens_there_and_back(server):
    text = "é and <|im_end|>"
    ids = server.ask("/tokenize", {"content": text})["tokens"]
    plain = server.ask("/tokenize", {"content": text, "parse_special": False})["tokens"]
    assert ids[-1] == 298 and 298 not in plain
    for tokens in [ids, plain]:
        assert server.ask("/detokenize", {"tokens": tokens}) == {"content": text}
    pieces = server.ask("/tokenize", {"content": text, "with_pieces": True})["tokens"]
    assert [token["id"] for token in pieces] == ids
    assert [token["piece"] for token in pieces[:3]] == [[0xC3], [0xA9], " and"]
    assert "item 1" in server.ask("/detokenize", {"tokens": [1, 320]}, 400)["error"]["message"]


def test_props(server):
    props = server.ask("/props")
    settings = props["default_generation_settings"]
    assert (settings["n_ctx"], settings["params"]["top_k"], props["total_slots"]) == (999, 7, 1)
    assert (props["chat_template"], props["model_path"]) == (TEMPLATE.read_text(), "coder.gguf")


def test_infill(server):
    after = script("x + y<|fim_pad|>more") + "<|fim_middle|>"
    other = {"filename": "b.c", "text": "int y;\n"}
    body = {"input_prefix": "a =", "prompt": " ", "input_suffix": after, "input_extra": [other]}
    reply = server.ask("/infill", body)
    assert (reply["content"], reply["stop_type"]) == ("x + y", "eos")
    seen = server.last_prompt()
    files = "<|file_sep|>b.c\nint y;\n<|file_sep|>\n"
    assert seen["text"] == f"{files}<|fim_prefix|>a = <|fim_suffix|>{after}<|fim_middle|>"
    assert seen["ids"].count(306) == 1 and reply["tokens_evaluated"] == len(seen["ids"])
    events = server.stream("/infill", body | {"stop": ["+"]})
    assert "".join(event["content"] for event in events) == "x "
    assert (events[-1]["stop"], events[-1]["stopping_word"]) == (True, "+")
    assert server.ask("/infill", body | {"n_predict": 1})["stop_type"] == "limit"
    reply = server.ask("/api/generate", {"prompt": "a = ", "suffix": after, "stream": False})
    assert reply["response"] == "x + y"
    assert server.last_prompt()["text"] == seen["text"].removeprefix(files)


@pytest.mark.parametrize("route", ["/v1/embeddings", "/embedding", "/embeddings"])
def test_embeddings_are_refused_with_the_reason(server, route):
    assert (
        "only models that write text" in server.ask(route, {"input": "a"}, 400)["error"]["message"]
    )
