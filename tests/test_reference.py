"""hearth against transformers and llama.cpp. `pytest -m reference -s` prints the figures of
docs/accuracy.md. It downloads 3 GB and needs torch, transformers and llama-cpp-python."""

import ctypes
import json
import os
import shutil
import subprocess
import sys
from functools import cache

import numpy as np
import pytest
from golden_models import (
    COARSE_MEDIAN_LIMIT,
    QWEN4EXP,
    YARN,
    YARN_ROWS,
    expected,
    run,
    yarn_checkpoint,
)
from safetensors.numpy import load_file
from serving import CHAT, Server, user
from support import BUILD, GOLDEN, ROOT, hearth
from text_support import tool

pytestmark = pytest.mark.reference

REAL = {
    "smollm2": "HuggingFaceTB/SmolLM2-135M-Instruct",
    "granite": "ibm-granite/granite-3.1-1b-a400m-instruct",
}
THREADS = 2
F16_LIMIT = 0.05  # tests/golden/README.md's, for logits that spread by about 1.5

PASSAGE = """\
The ferry left at six, before the fog had lifted, and for the first hour nobody could see either \
shore. The captain steered by the compass and by the sound of a bell on the northern rocks. Most \
passengers slept. A few stood at the rail with cups of tea and talked about the price of wool, \
which had fallen for the third year in a row.

Why does ice float? Most liquids shrink as they freeze, but water molecules lock into an open \
lattice that takes about 9% more room than the liquid. A lake therefore freezes from the top, and \
the fish below survive the winter.

Here is a function that finds a value in a sorted list:

```python
def search(items, wanted):
    low, high = 0, len(items)
    while low < high:
        middle = (low + high) // 2
        if items[middle] < wanted:
            low = middle + 1
        else:
            high = middle
    return low
```

It needs at most 20 steps for a list of 1,000,000 items, since each step halves the range.

Le marché ouvre à huit heures le samedi. On y trouve du pain, du fromage et des pommes. Am Sonntag \
bleiben die Geschäfte geschlossen, und die Straßen sind leer.

{"city": "Lisbon", "country": "Portugal", "coastal": true, "rivers": ["Tagus"]}

A train covers 180 km in 2.5 hours, so its mean speed is 180 / 2.5 = 72 km/h. At that speed, the \
next 90 km will take one hour and fifteen minutes. To make the soup, soften two onions in butter, \
add the potatoes and a litre of stock, and simmer until everything is tender.
"""


# ---- Three engines, each giving a row of logits for every token


def hearth_logits(model, tokens, folder):
    (folder / "tokens").write_text(" ".join(map(str, tokens)))
    hearth(
        *("run", model, "--tokens", folder / "tokens", "--dump-logits", folder / "logits.npy"),
        *("-n", 1, "--device", "cpu", "--kv", "fp16", "--pool-workers", THREADS),
        *("--max-context", len(tokens) + 8),
    )
    return np.load(folder / "logits.npy")


def transformers_logits(checkpoint, tokens, **settings):
    import torch
    from transformers import AutoModelForCausalLM

    model = AutoModelForCausalLM.from_pretrained(checkpoint, dtype=torch.float32, **settings)
    with torch.no_grad():
        return model(torch.tensor([tokens])).logits[0].numpy()


def llama_cpp_logits(model, tokens):
    from llama_cpp import Llama

    threads = {"n_threads": THREADS, "n_threads_batch": THREADS}
    engine = Llama(str(model), n_ctx=len(tokens) + 8, logits_all=True, verbose=False, **threads)
    engine.eval(tokens)
    return engine.scores[: len(tokens)].copy()


def requantised(model, kind):
    """A copy of the model in another type, written by llama.cpp."""
    import llama_cpp

    out, how = model.with_name("requantised.gguf"), llama_cpp.llama_model_quantize_default_params()
    how.ftype = getattr(llama_cpp, f"LLAMA_FTYPE_MOSTLY_{kind}")
    how.allow_requantize, how.nthread = True, THREADS
    assert llama_cpp.llama_model_quantize(bytes(model), bytes(out), ctypes.byref(how)) == 0
    return out


def log_softmax(logits):
    shifted = logits.astype("f8") - logits.max(-1, keepdims=True)
    return shifted - np.log(np.exp(shifted).sum(-1, keepdims=True))


def divergence(label, reference, other):
    """The mean KL divergence from `reference`, in nats. Prints it with the top-1 agreement."""
    assert reference.shape == other.shape
    p, q = log_softmax(reference), log_softmax(other)
    kl = (np.exp(p) * (p - q)).sum(-1).mean()
    top = (reference.argmax(-1) == other.argmax(-1)).mean()
    print(f"\n{label}: {len(p)} tokens, KL {kl:.2g}, top-1 {top:.1%}", end="")
    return kl


def errors(label, reference, other):
    """Each position's largest absolute difference."""
    assert reference.shape == other.shape
    error = abs(reference - other).max(-1)
    spread = reference.std(-1).mean()
    print(
        f"\n{label}: spread {spread:.2f}, median {np.median(error):.2g}, worst {error.max():.2g}",
        end="",
    )
    return error


def check_against_llama_cpp(label, model, exact, tokens, folder, noise=None):
    """hearth is as near to the f16 logits as llama.cpp is. The two round their activations
    differently, so they differ by at most two independent errors of the size `noise`, by default
    llama.cpp's distance from f16, which is returned. A quarter more allows for the short text."""
    ours, theirs = hearth_logits(model, tokens, folder), llama_cpp_logits(model, tokens)
    scale = divergence(f"{label}, llama.cpp from f16", exact, theirs)
    assert divergence(f"{label}, hearth from f16", exact, ours) <= 1.25 * scale
    assert divergence(f"{label}, hearth from llama.cpp", theirs, ours) <= 2.5 * (noise or scale)
    return scale


@pytest.fixture
def folder(tmp_path):
    """A temporary folder that pytest does not keep, since it holds gigabytes."""
    yield tmp_path
    shutil.rmtree(tmp_path)


def convert(checkpoint, kind, folder):
    hearth("convert", checkpoint, folder / f"{kind}.gguf", "--type", kind)
    return folder / f"{kind}.gguf"


# ---- Real models


@cache
def real_model(name):
    """The checkpoint's folder, and the passage in its tokens."""
    from huggingface_hub import snapshot_download
    from tokenizers import Tokenizer

    checkpoint = snapshot_download(REAL[name], allow_patterns=["*.json", "model.safetensors"])
    return checkpoint, Tokenizer.from_file(f"{checkpoint}/tokenizer.json").encode(PASSAGE).ids


@pytest.mark.parametrize("name", REAL)
def test_f16_follows_transformers(name, folder):
    checkpoint, tokens = real_model(name)
    model, exact = convert(checkpoint, "f16", folder), transformers_logits(checkpoint, tokens)
    ours, theirs = hearth_logits(model, tokens, folder), llama_cpp_logits(model, tokens)
    errors(f"{name} f16, llama.cpp", exact, theirs)
    divergence(f"{name} f16, llama.cpp", exact, theirs)
    # The median, since rounding now and then changes which expert a router takes.
    assert np.median(errors(f"{name} f16, hearth", exact, ours)) <= F16_LIMIT
    assert divergence(f"{name} f16, hearth", exact, ours) <= 1e-4


@pytest.mark.parametrize("name", REAL)
def test_quantised_models_follow_llama_cpp(name, folder):
    checkpoint, tokens = real_model(name)
    exact = llama_cpp_logits(convert(checkpoint, "f16", folder), tokens)
    fine, coarse = convert(checkpoint, "q8_0", folder), convert(checkpoint, "q4_0", folder)
    noise = check_against_llama_cpp(f"{name} q8_0", fine, exact, tokens, folder)
    assert noise <= 0.01
    check_against_llama_cpp(f"{name} q4_0", coarse, exact, tokens, folder, noise)


def test_q4_0_is_as_good_as_llama_cpp_makes_it(folder):
    checkpoint, tokens = real_model("smollm2")
    half = convert(checkpoint, "f16", folder)
    files = {"hearth": convert(checkpoint, "q4_0", folder), "llama.cpp": requantised(half, "Q4_0")}
    exact = llama_cpp_logits(half, tokens)
    ours, theirs = (
        divergence(f"q4_0 written by {writer}", exact, llama_cpp_logits(path, tokens))
        for writer, path in files.items()
    )
    assert ours <= 1.25 * theirs


def test_the_starter_answers_plain_questions(folder, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    answers = {
        "What is the capital of France?": "Paris",
        "What is 17 + 25?": "42",
        "Who wrote Pride and Prejudice?": "Austen",
    }
    for question, answer in answers.items():
        done = hearth("run", "starter", "-p", question, "--temp", 0, "-n", 32, "--json")
        assert answer in json.loads(done.stdout)["text"]


def test_the_starter_runs_a_tool_loop(folder, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    hearth("pull", "starter")
    degrees = {"Lisbon": 23, "Oslo": 11}
    city = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
    weather = tool("get_weather", city, description="Get the current weather in a city")
    strict = tool(**weather["function"], strict=True)

    def turn(messages, **more):
        body = {"messages": messages, "tools": [weather], "temperature": 0, "max_tokens": 100}
        choice = server.ask(CHAT, body | more)["choices"][0]
        calls = choice["message"].get("tool_calls", [])
        assert choice["finish_reason"] == ("tool_calls" if calls else "stop")
        cities = {c["id"]: json.loads(c["function"]["arguments"])["city"] for c in calls}
        return choice["message"], cities

    options = ["--max-context", 2048, "--cache-disk-mib", 0]
    with Server("starter", folder, *options, program="hearth") as server:
        question = user("What is the weather in Lisbon and in Oslo?")
        said, cities = turn(question)
        assert list(cities.values()) == list(degrees)
        results = [
            {
                "role": "tool",
                "tool_call_id": id,
                "content": json.dumps({"city": name, "celsius": degrees[name]}),
            }
            for id, name in cities.items()
        ]
        answer, cities = turn([*question, said, *results])
        assert not cities and all(str(value) in answer["content"] for value in degrees.values())
        for more in ({"tool_choice": "required"}, {"tools": [strict]}):
            assert list(turn(question, **more)[1].values()) == list(degrees)


def test_the_starter_keeps_its_bits_on_a_small_card_that_pins_little(folder, monkeypatch):
    monkeypatch.setenv("XDG_DATA_HOME", str(folder))
    hearth("pull", "starter")

    def answer(*options, driver=None):
        given = ("--raw", "-p", "The capital", "-n", 2, "--temp", 0, "--spec", 0, "--device", "emu")
        given += ("--max-context", 64, "--json", "--dump-logits", folder / "logits.npy")
        done = hearth("run", "starter", *given, *options, driver=driver)
        return np.load(folder / "logits.npy").tobytes(), json.loads(done.stdout)["stats"]

    small, stats = answer(
        "--expert-cache", 96, "--pcie-frac", 0.7, driver={"TEST_PIN_KIB": 600 << 10}
    )
    assert small == answer()[0]
    assert stats["experts_copied"] > 0 < stats["experts_cpu"] > stats["experts_hit"] > 0


def test_a_shrunken_twin_follows_llama_cpp(folder):
    (folder / "chat.jinja").write_text("{{ messages[0].content }}")
    subprocess.run(
        [sys.executable, ROOT / "tools/make_twin.py", "iq3_xxs", folder, "--no-mtp"]
        + ["--layers", "4", "--experts", "16", "--ngram-rows", "100000", "--fill-ngram"]
        + ["--chat-template", folder / "chat.jinja", "--jobs", str(THREADS)],
        check=True,
        capture_output=True,
    )
    twin = min(folder.glob("twin-*.gguf"))
    decoded = requantised(twin, "F16")  # a twin has no original
    tokens = np.random.default_rng(1).integers(0, 248000, 128).tolist()
    check_against_llama_cpp("twin", twin, llama_cpp_logits(decoded, tokens), tokens, folder)


# ---- Random models of the families with no golden data

SMALL = {
    "vocab_size": 320,
    "hidden_size": 256,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 4096,
}
HYBRID = {
    "head_dim": 256,
    "linear_num_key_heads": 2,
    "linear_num_value_heads": 6,
    "layer_types": ["linear_attention", "full_attention"],
    "rope_parameters": {
        "rope_type": "default",
        "rope_theta": 1e7,
        "partial_rotary_factor": 0.25,
        "mrope_section": [11, 11, 10],
        "mrope_interleaved": True,
    },
}
EXPERTS = {"num_experts": 8, "num_experts_per_tok": 2, "moe_intermediate_size": 32}
LLAMA3_ROPE = {
    "rope_type": "llama3",
    "rope_theta": 10000.0,
    "factor": 8.0,
    "low_freq_factor": 1.0,
    "high_freq_factor": 4.0,
    "original_max_position_embeddings": 64,
}
FAMILIES = {
    "qwen35": ("qwen3_5_text", HYBRID),
    "qwen3moe": ("qwen3_moe", EXPERTS | {"head_dim": 128, "norm_topk_prob": True}),
    "qwen3": ("qwen3", {"head_dim": 128, "tie_word_embeddings": True}),
    "llama": ("llama", {}),
    "llama-biases": ("llama", {"attention_bias": True, "mlp_bias": True, "head_dim": 128}),
    "llama3-rope": ("llama", {"rope_parameters": LLAMA3_ROPE}),
}


def held_by_q8_0(weight):
    """Each block of 32 becomes whole multiples of a power of two, the largest 127."""
    blocks = weight.reshape(-1, 32)
    step = blocks.abs().amax(1, keepdim=True) / 127
    return ((blocks / step).round() * step.log2().round().exp2()).reshape(weight.shape)


def random_checkpoint(folder, model_type, settings, louder=(), eight_bits=False):
    """Weights that f16 holds exactly, large enough that each of them matters. Those whose names
    end as in `louder` are larger still."""
    import torch
    from transformers import AutoConfig, AutoModelForCausalLM

    torch.manual_seed(1)
    model = AutoModelForCausalLM.from_config(AutoConfig.for_model(model_type, **SMALL | settings))
    for name, weight in model.named_parameters():
        noise = torch.randn(weight.shape)
        if weight.dim() > 1:
            values = 1.5 * noise / weight.shape[-1] ** 0.5
        else:
            values = 0.3 * noise + (weight.detach() if "norm" in name else 0)
        if eight_bits and weight.dim() > 1 and weight.shape[-1] % 32 == 0:
            values = held_by_q8_0(values)
        weight.data = values.half().float() * (2 if name.endswith(louder) else 1)
    model.save_pretrained(folder / "hf")
    for name in ("tokenizer.json", "tokenizer_config.json"):
        shutil.copyfile(GOLDEN / "qwen4exp-tiny/hf" / name, folder / "hf" / name)
    return folder / "hf"


@pytest.mark.parametrize("family", FAMILIES)
def test_random_models_follow_transformers(family, folder):
    checkpoint = random_checkpoint(folder, *FAMILIES[family])
    tokens = np.random.default_rng(1).integers(0, 296, 100).tolist()
    model, exact = convert(checkpoint, "f16", folder), transformers_logits(checkpoint, tokens)
    assert errors(f"{family}, llama.cpp", exact, llama_cpp_logits(model, tokens)).max() <= F16_LIMIT
    assert (
        errors(f"{family}, hearth", exact, hearth_logits(model, tokens, folder)).max() <= F16_LIMIT
    )


@pytest.mark.parametrize("case", YARN)
def test_yarn_follows_transformers(case, folder, monkeypatch):
    """This also shows where the logits of tests/test_yarn.py come from."""
    monkeypatch.setattr("torch.Tensor.topk", topk_lowest_index_first)
    checkpoint, tokens = yarn_checkpoint(folder, case), expected(QWEN4EXP)["prompt"].tolist()
    exact = transformers_logits(checkpoint, tokens)
    ours = hearth_logits(convert(checkpoint, "f16", folder), tokens, folder)
    assert errors(f"YaRN, {case}", exact, ours).max() <= F16_LIMIT
    assert abs(exact[YARN_ROWS] - load_file(QWEN4EXP / "yarn.safetensors")[case]).max() <= 1e-3


# Every size differs from Flash-Next's and from the golden model's, but for those that the kernels
# fix: the delta net's heads of 128, and the 4 taps of both convolutions.
SIBLING = {
    "vocab_size": 331,
    "hidden_size": 160,
    "num_hidden_layers": 5,
    "layer_types": [*2 * ["linear_attention"], *2 * ["full_attention"], "linear_attention"],
    "max_position_embeddings": 3000,
    "num_attention_heads": 9,
    "num_key_value_heads": 3,
    "head_dim": 192,
    "linear_num_key_heads": 3,
    "linear_num_value_heads": 15,
    "num_experts": 7,
    "num_experts_per_tok": 3,
    "moe_intermediate_size": 96,
    "shared_expert_intermediate_size": 224,
    "hc_count": 3,
    "hc_lowrank": 96,
    "indexer_n_heads": 5,
    "indexer_head_dim": 72,
    "indexer_compress_ratio": 3,
    "indexer_budget": 45,
    "ple_layer_ids": [5],
    "ngram_size": 4,
    "heads_per_ngram": 5,
    "ple_embed_dim": 960,
    "ngram_vocab_size_base": 211,
    "split_ngram_parts": 2,
    "rms_norm_eps": 1e-5,
    "rope_parameters": HYBRID["rope_parameters"] | {"rope_theta": 5e5, "mrope_section": [8, 8, 8]},
}


@pytest.mark.parametrize("kind", ["f16", "q8_0"])
def test_a_sibling_of_other_sizes_follows_transformers(kind, device, folder, monkeypatch):
    """A prompt that turns sparse at position 47, and then decode steps."""
    monkeypatch.setattr("torch.Tensor.topk", topk_lowest_index_first)
    settings = json.loads((GOLDEN / "qwen4exp-tiny/hf/config.json").read_text()) | SIBLING
    settings |= {"dtype": "float32", "full_attention_interval": 3}
    louder = ("o_proj.weight", "lm_head.weight")
    checkpoint = random_checkpoint(
        folder, settings.pop("model_type"), settings, louder, eight_bits=True
    )
    tokens = np.random.default_rng(1).integers(0, 296, 56).tolist()
    model = convert(checkpoint, kind, folder)
    got = run(folder, model, tokens, "--device", device, "--ignore-eos", n=5)
    exact = transformers_logits(checkpoint, tokens + got.output[:-1])
    error = errors(f"sibling in {kind} on {device}", exact, got.logits)
    assert error.max() <= F16_LIMIT if kind == "f16" else np.median(error) <= COARSE_MEDIAN_LIMIT


def topk_lowest_index_first(values, k, dim=-1, largest=True, sorted=True):
    import torch

    best, where = values.sort(dim=dim, descending=largest, stable=True)
    return torch.return_types.topk((best.narrow(dim, 0, k), where.narrow(dim, 0, k)))


def hearth_blocks(model, folder, layers):
    """[layer][sparse position][512], for the tokens that hearth_logits read last. One thread and
    one token at a time put the choices in order; the logits show that they are the same."""
    command = [BUILD / "hearth-scripted", "run", model, "--tokens", folder / "tokens", "-n", "1"]
    command += ["--device", "cpu", "--pool-workers", "1", "--prefill", "1"]
    command += ["--dump-logits", folder / "alone.npy"]
    variables = os.environ | {"TEST_CHOICES": str(folder / "choices")}
    subprocess.run(command, env=variables, capture_output=True, check=True)
    assert (folder / "alone.npy").read_bytes() == (folder / "logits.npy").read_bytes()
    lines = [line.split() for line in (folder / "choices").read_text().splitlines()]
    chosen = np.array([line for line in lines if len(line) == 512], int)
    return chosen.reshape(-1, layers, 512).swapaxes(0, 1)


def check_blocks(label, scores, chosen):
    """The choices may differ only where transformers' own scores nearly tie: by less than four
    roundings to f16, in which hearth keeps the keys, of the position's best score."""
    theirs = np.argsort(-scores, axis=-1, kind="stable")[:, :512]
    bar = np.take_along_axis(scores, theirs[:, -1:], -1)[:, 0]
    differing = [np.setxor1d(a, b) for a, b in zip(theirs, chosen, strict=True)]
    gaps = [
        abs(s[d] - b).max(initial=0) / s.max()
        for s, d, b in zip(scores, differing, bar, strict=True)
    ]
    swapped = sum(map(len, differing)) // 2
    print(f"\n{label}: {swapped} of {chosen.size} differ, by at most {max(gaps):.2g}", end="")
    assert max(gaps) <= 4 * 2**-11
    assert swapped <= chosen.size // 1000


def test_sparse_attention_at_the_real_budget(folder, monkeypatch):
    """Flash-Next's heads, indexer and budget in a narrow model. Every expert is used, so that no
    near-tie in a router hides what attention does."""
    scores = []

    def topk(values, k, **how):
        if k == 512:
            scores.append(values.reshape(-1, values.shape[-1]).numpy())
        return topk_lowest_index_first(values, k, **how)

    # One block in 16 scores exactly 0, and torch.topk breaks such ties in no stated order.
    monkeypatch.setattr("torch.topk", topk_lowest_index_first)
    monkeypatch.setattr("torch.Tensor.topk", topk)
    settings = json.loads((GOLDEN / "qwen4exp-tiny/hf/config.json").read_text())
    settings |= {"num_attention_heads": 24, "indexer_budget": 2048, "num_experts": 4}
    settings |= {"linear_num_key_heads": 16, "linear_num_value_heads": 48, "dtype": "float32"}
    louder = ("o_proj.weight", "lm_head.weight")
    checkpoint = random_checkpoint(folder, settings.pop("model_type"), settings, louder)
    tokens = np.random.default_rng(1).integers(0, 296, 2600).tolist()
    exact = transformers_logits(checkpoint, tokens)
    model = convert(checkpoint, "f16", folder)
    ours = hearth_logits(model, tokens, folder)
    by_layer = np.concatenate(scores).reshape(2, len(tokens), -1)
    for layer, chosen in enumerate(hearth_blocks(model, folder, 2)):
        check_blocks(f"blocks of attention layer {layer}", by_layer[layer, 2051:], chosen)
    dense = transformers_logits(checkpoint, tokens, indexer_budget=4096)
    assert errors("within the budget", exact[:2051], ours[:2051]).max() <= F16_LIMIT
    assert np.median(errors("past it, with no sparsity", exact[2051:], dense[2051:])) > F16_LIMIT
    assert errors("past it", exact[2051:], ours[2051:]).max() <= F16_LIMIT
