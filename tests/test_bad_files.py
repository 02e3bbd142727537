"""A cut, corrupt or wrong file ends in one line that names it and the cause, and costs no memory.

HEARTH_MUTATIONS sets the length of the mutation runs; a longer one is best under sanitizers.
"""

import os
import random
import re
import resource
import struct
import subprocess

import pytest
from model_files import F32, Checkpoint, Gguf, Tensor, write_safetensors
from support import BUILD, GOLDEN, refusal, sanitized

MODEL = GOLDEN / "qwen4exp-tiny/model.gguf"
MUTATIONS = int(os.environ.get("HEARTH_MUTATIONS", 40))
RUN = [
    "--device",
    "cpu",
    "--pool-workers",
    "1",
    "--max-context",
    "64",
    "-n",
    "2",
    "--raw",
    "-p",
    "hi",
]

HTML = b"\xef\xbb\xbf\r\n<!DOCTYPE html>\n<html><title>Sign in</title></html>"
POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:" + b"0" * 64 + b"\nsize 9\n"

# AddressSanitizer maps terabytes of shadow memory, which a limit would count.
SANITIZED = sanitized()


def limit_memory():
    if not SANITIZED:
        resource.setrlimit(resource.RLIMIT_DATA, (128 << 20, 128 << 20))


def check(args, path, cause):
    line = refusal(*args, preexec_fn=limit_memory)
    assert str(path) in line and cause in line


def check_gguf(path, cause, named=None):
    check(["info", path], named or path, cause)
    check(["run", path, *RUN], named or path, cause)


def check_checkpoint(checkpoint, name, cause):
    out = checkpoint.folder.parent / "out.gguf"
    check(["convert", checkpoint.folder, out], checkpoint.folder / name, cause)
    assert not list(out.parent.glob("out.*"))


def patched(blob, at, layout, *values):
    return blob[:at] + struct.pack(layout, *values) + blob[at + struct.calcsize(layout) :]


def after(blob, text):
    return blob.index(text) + len(text)


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path / "hf", "qwen4exp-tiny")


# ---- GGUF

ROW = b"token_embd.weight"  # then: dimensions, 2 lengths, type, offset
DAMAGE = {
    "empty": lambda b: b"",
    "HTML page": lambda b: HTML,
    "Git LFS pointer": lambda b: POINTER,
    "hearth convert": lambda b: (MODEL.parent / "hf/model.safetensors").read_bytes(),
    "not a GGUF": lambda b: bytes(len(b)),
    "cut short": lambda b: b[:3000],
    "is the download complete": lambda b: b[:-1],
    "version 1": lambda b: patched(b, 4, "<I", 1),
    "the limit is": lambda b: patched(b, 8, "<Q", 1 << 40),
    "past the end": lambda b: patched(b, after(b, b"tokenizer.ggml.tokens") + 8, "<Q", 1 << 60),
    "unknown value type 77": lambda b: patched(b, after(b, b"general.type"), "<I", 77),
    "9 dimensions": lambda b: patched(b, after(b, ROW), "<I", 9),
    "impossible shape": lambda b: patched(b, after(b, ROW) + 4, "<QQ", 1 << 32, 1 << 32),
    "(Q1_0), which hearth lacks": lambda b: patched(b, after(b, ROW) + 20, "<I", 41),
    "token_embd.weight has type 99": lambda b: patched(b, after(b, ROW) + 20, "<I", 99),
    "not whole Q4_K blocks": lambda b: patched(b, after(b, ROW) + 20, "<I", 12),
    "impossible offset": lambda b: patched(b, after(b, ROW) + 24, "<q", -32),
    "appears twice": lambda b: b.replace(b"blk.1.attn_k.weight", b"blk.1.attn_v.weight"),
}


@pytest.mark.parametrize("cause", DAMAGE)
def test_damaged_gguf(cause, tmp_path):
    path = tmp_path / "m.gguf"
    path.write_bytes(DAMAGE[cause](MODEL.read_bytes()))
    check_gguf(path, cause)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("general.architecture", "mamba", "architecture mamba"),
        ("general.architecture", "x\nhearth: forged", "x?hearth"),
        ("qwen4exp.block_count", 2**32 - 1, "block_count"),
        ("qwen4exp.embedding_length", 2**30, "embedding_length"),
        ("qwen4exp.embedding_length", 4096, "token_embd"),
        ("qwen4exp.expert_count", 2**31, "expert_count"),
        ("qwen4exp.expert_used_count", 17, "expert_used_count"),
        ("qwen4exp.attention.head_count", 0, "head_count"),
        ("qwen4exp.context_length", 2**32 - 1, "context_length"),
        ("qwen4exp.attention.indexer.top_k", 2**31 - 1, "top_k"),
        ("qwen4exp.ple.head_vocab_sizes", [0, 1, 1, 1], "head_vocab_sizes"),
        ("qwen4exp.ple.head_offsets", [0, 0, 0, 10**9], "per_layer_token_embd"),
        ("qwen4exp.rope.freq_base", float("nan"), "freq_base"),
        ("qwen4exp.ssm.group_count", None, "group_count"),
    ],
)
def test_absurd_metadata(key, value, cause, tmp_path):
    model = Gguf(MODEL)
    model.keys = {k: v for k, v in (model.keys | {key: value}).items() if v is not None}
    check_gguf(model.save(tmp_path / "m.gguf"), cause)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [("model", "llama", "llama"), ("pre", "tekken", "tekken"), ("tokens", ["a"], "token")],
)
def test_unusable_tokenizer(key, value, cause, tmp_path):
    model = Gguf(MODEL)
    model.keys[f"tokenizer.ggml.{key}"] = value
    path = model.save(tmp_path / "m.gguf")
    check(["run", path, *RUN], path, cause)


def test_a_tensor_too_many_or_too_few(tmp_path):
    model = Gguf(MODEL)
    model.tensors["blk.1.attn_q.scale"] = Tensor((1,), F32, bytes(4))
    check_gguf(model.save(tmp_path / "more.gguf"), "blk.1.attn_q.scale")
    del model.tensors["blk.1.attn_q.scale"], model.tensors["blk.2.ssm_out.weight"]
    check_gguf(model.save(tmp_path / "fewer.gguf"), "blk.2.ssm_out")


def test_missing_and_misnamed_shards(tmp_path):
    model = Gguf(MODEL)
    model.keys |= {"split.no": 0, "split.count": 2}
    first, second = (tmp_path / f"m-0000{i}-of-00002.gguf" for i in (1, 2))
    check_gguf(model.save(first), "shard 2 of 2 is missing", named=second)
    model.save(second)
    check_gguf(first, "by its name shard 2 of 2", named=second)


def test_paths_that_are_no_model(tmp_path):
    check_gguf(tmp_path, "no GGUF model")
    check(["run", tmp_path / "absent.gguf", *RUN], tmp_path / "absent.gguf", "o such file")
    check_gguf(MODEL.parent / "mtp-model.gguf", "draft layer")


# ---- Checkpoints


@pytest.mark.parametrize("name", ["model.safetensors", "config.json", "tokenizer.json"])
@pytest.mark.parametrize(("content", "cause"), [(HTML, "HTML page"), (POINTER, "Git LFS pointer")])
def test_failed_downloads(name, content, cause, checkpoint):
    (checkpoint.folder / name).write_bytes(content)
    check_checkpoint(checkpoint, name, cause)


WEIGHTS_DAMAGE = {
    "not a safetensors file": lambda b: b"GGUF" + bytes(99),
    "cut short": lambda b: b[:2000],
    "is the download complete": lambda b: b[:-1],
    f"a header of {1 << 62} bytes": lambda b: patched(b, 0, "<Q", 1 << 62),
    "invalid JSON": lambda b: b.replace(b'"shape":', b'"shape";', 1),
    'type "FP99"': lambda b: b.replace(b'"BF16"', b'"FP99"', 1),
    "impossible shape": lambda b: b.replace(b"[320,128]", b"[-32,128]", 1),
    "do not fit its shape": lambda b: b.replace(b"[320,128]", b"[321,128]", 1),
    "holds a NaN": lambda b: b[:-2] + b"\xff\x7f",
}


@pytest.mark.parametrize("cause", WEIGHTS_DAMAGE)
def test_damaged_weights(cause, checkpoint):
    checkpoint.weights.write_bytes(WEIGHTS_DAMAGE[cause](checkpoint.weights.read_bytes()))
    check_checkpoint(checkpoint, "model.safetensors", cause)


@pytest.mark.parametrize(
    ("settings", "name", "cause"),
    [
        ({"model_type": "mamba"}, "config.json", "model_type is mamba"),
        ({"quantization_config": {"bits": 4}}, "config.json", "is quantised"),
        ({"num_hidden_layers": 10**9}, "config.json", "num_hidden_layers is 1000000000"),
        ({"hidden_size": "wide"}, "config.json", 'hidden_size is "wide"'),
        ({"hc_count": None}, "config.json", "hc_count is missing"),
        ({"hidden_act": "gelu"}, "config.json", 'hidden_act is "gelu"'),
        ({"norm_topk_prob": False}, "config.json", "norm_topk_prob is false"),
        ({"rope_scaling": {"type": "longrope"}}, "config.json", "type longrope"),
        ({"rope_scaling": {"type": "yarn"}}, "config.json", "YaRN: factor is missing"),
        ({"rope_scaling": {"type": "yarn", "truncate": False}}, "config.json", "truncate"),
        ({"layer_types": 4 * ["sliding_attention"]}, "config.json", "sliding_attention"),
        ({"ple_layer_ids": [9]}, "config.json", "ple_layer_ids"),
        ({"vocab_size": 1 << 24}, "model.safetensors", "implies [16777216, 128]"),
        ({"num_hidden_layers": 3}, "model.safetensors", "has no place"),
    ],
)
def test_unusable_config(settings, name, cause, checkpoint):
    checkpoint.update("config.json", **settings)
    check_checkpoint(checkpoint, name, cause)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ({"model": {"type": "Unigram"}}, "not a byte-level BPE"),
        ({"pre_tokenizer": {"type": "Metaspace"}}, "pre-tokenizer Metaspace"),
        ({"normalizer": {"type": "Lowercase"}}, "Lowercase"),
        ({"added_tokens": [{"id": 1 << 40, "content": "far"}]}, '"far" has no id below'),
        ({"model": {"vocab": {"a": 0}, "merges": [["a"]]}}, "merge 0"),
    ],
)
def test_unusable_tokenizer_json(settings, cause, checkpoint):
    checkpoint.update("tokenizer.json", **settings)
    check_checkpoint(checkpoint, "tokenizer.json", cause)


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("lm_head.weight", "lm_head.weight is missing"),
        ("mtp.fc_hidden.weight", "mtp.fc_hidden.weight is missing"),
        ("layers.0.linear_attn.A_log", "A_log is missing"),
        ("shard_1.weight", "the n-gram table has 320 rows"),
    ],
)
def test_missing_tensors(name, cause, checkpoint):
    checkpoint.tensors = {k: t for k, t in checkpoint.tensors.items() if not k.endswith(name)}
    checkpoint.save()
    check_checkpoint(checkpoint, "", cause)


def test_weights_that_are_not_floats(checkpoint):
    checkpoint.tensors["lm_head.weight"] = ("F8_E4M3", [320, 128], bytes(320 * 128))
    checkpoint.save()
    check_checkpoint(checkpoint, "model.safetensors", "lm_head.weight is F8_E4M3")


def test_bad_shards_of_a_checkpoint(checkpoint):
    checkpoint.save_shards(2)
    second = checkpoint.folder / "model-00002-of-00002.safetensors"
    write_safetensors(second, checkpoint.tensors)
    check_checkpoint(checkpoint, second.name, "is also in")
    second.unlink()
    check_checkpoint(checkpoint, second.name, "this shard is missing")
    checkpoint.update("model.safetensors.index.json", weight_map={"x": "../x.safetensors"})
    check_checkpoint(checkpoint, "model.safetensors.index.json", "not a file in its folder")


# ---- Mutations


def survives(args, seed):
    """The program either works or refuses in one line. True if it refused."""
    command = [BUILD / "hearth", *args]
    done = subprocess.run(command, capture_output=True, timeout=60, preexec_fn=limit_memory)
    log = done.stderr.decode(errors="replace")
    said = [line for line in log.split("\n") if line.startswith("hearth: ")]
    is_clean = done.returncode == len(said) <= 1 and "Sanitizer" not in log
    assert is_clean and "out of memory" not in log, f"seed {seed}: {log}"
    return bool(said)


def mutated_binary(header, fields, rng):
    """A flipped bit anywhere, or an edge value in one of the fields that follow a name."""
    out = bytearray(header)
    for _ in range(rng.choice([1, 1, 2])):
        if rng.random() < 0.3:
            out[rng.randrange(len(out))] ^= 1 << rng.randrange(8)
        else:
            at = min(
                rng.choice(rng.choice(fields)) + 4 * rng.choice([0, 1, 1, 1, 2, 3, 4, 5, 6]),
                len(out) - 4,
            )
            edges = [0, 1, 2, 3, 8, 30, 32, 33, 64, 256, 4096, 2**16, 2**31 - 1, 2**31, 2**32 - 1]
            struct.pack_into("<I", out, at, rng.choice(edges))
    return out


def mutated_json(text, rng):
    """A changed byte, or an odd value in place of a number, a string or a list."""
    if rng.random() < 0.2:
        at = rng.randrange(len(text))
        return text[:at] + bytes([rng.randrange(256)]) + text[at + 1 :]
    spots = list(re.finditer(rng.choice([rb"\d+", rb'"[^"]*"', rb"\[[^][]*]"]), text))
    start, end = rng.choice(spots or [re.match(b"", text)]).span()
    numbers = [0, 1, 2, 3, 64, -1, 0.5, 2**24, 2**32, 2**63, 2**64, "1e999"]
    others = ["null", "true", '""', '"F32"', '"I64"', "[]", "{}", "[0]", "[[1, 2]]"]
    return text[:start] + str(rng.choice(numbers + others)).encode() + text[end:]


@pytest.mark.parametrize("case", ["qwen4exp-tiny", "qwen35moe-tiny"])
def test_mutated_gguf_headers(case, tmp_path):
    model, path = Gguf(GOLDEN / case / "model.gguf"), tmp_path / "m.gguf"
    header = model.blob[: model.header_bytes]
    fields = [[after(header, n.encode()) for n in names] for names in (model.keys, model.tensors)]
    path.write_bytes(model.blob)
    assert not survives(["run", path, *RUN], "none")
    refused = 0
    for seed in range(MUTATIONS):
        with path.open("r+b") as file:
            file.write(mutated_binary(header, fields, random.Random(seed)))
        refused += survives(["run", path, *RUN], seed)
    assert refused > MUTATIONS / 3


def test_mutated_checkpoints(checkpoint, tmp_path):
    names = 2 * ["model.safetensors", "config.json"] + ["tokenizer.json", "tokenizer_config.json"]
    refused = 0
    for seed in range(MUTATIONS):
        rng = random.Random(seed)
        path = checkpoint.folder / rng.choice(names)
        blob = path.read_bytes()
        if path == checkpoint.weights:
            end = 8 + int.from_bytes(blob[:8], "little")
            header = mutated_json(blob[8:end], rng)
            path.write_bytes(struct.pack("<Q", len(header)) + header + blob[end:])
        else:
            path.write_bytes(mutated_json(blob, rng))
        refused += survives(["convert", checkpoint.folder, tmp_path / "m.gguf"], seed)
        (tmp_path / "m.gguf").unlink(missing_ok=True)
        path.write_bytes(blob)
    assert refused > MUTATIONS / 3
