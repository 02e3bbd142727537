"""The tokenizer against the `tokenizers` library, and on damaged metadata."""

import json
import random
import subprocess

import pytest
from model_files import Gguf
from support import BUILD, ROOT, hearth
from text_support import TINY, drive
from tokenizers import Regex, Tokenizer, normalizers
from tokenizers import pre_tokenizers as split

WORDS = """
the and user assistant it's I'LL we'Re 'ſ x_y 0 12 2048 3.14159 ٣٤ ½ Ⅷ
naïve ÅΩ 東京 한국어 Привет مَرْحَبًا हिन्दी ภาษาไทย 🙂 👩‍👩‍👧 ... -> </ {} "'
"""
BITS = [
    *WORDS.split(),
    *["e\u0301", "\u0301", "o\u0307\u0323", "\u212b", "\u1112\u1161\u11ab", "\u0958", "\u0f73"],
    *[" ", " ", " ", "  ", "    ", "\n", "\n\n", "\r\n", "\t", "\v", "\0", "\x04", "\x1c", "\x7f"],
    *["\x85", "\xa0", "\xad", "\u180e", "\u200b", "\u2028", "\u3000", "\ufeff", "\ufffd"],
    *["<|im_end|>", "<|endoftext|>", "<think>", "</think>", "<|im_", "<|end_of_text|>", "<"],
]


def varied_texts(count):
    rng = random.Random(1)
    texts = ["".join(rng.choices(BITS, k=rng.randint(1, 30))) for _ in range(count)]
    return texts + [path.read_text() for path in sorted((ROOT / "src/base").glob("*.[ch]"))]


def assert_same_tokens(model, reference, count=1000):
    texts = varied_texts(count)
    for text, result in zip(
        texts, drive("encode", [{"text": t} for t in texts], model), strict=True
    ):
        assert result["ids"] == reference.encode(text, add_special_tokens=False).ids, repr(text)


def test_golden_tokenizer():
    assert_same_tokens(TINY / "model.gguf", Tokenizer.from_file(str(TINY / "hf/tokenizer.json")))


def by_pattern(letters, numbers):
    pattern = (
        rf"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{{L}}\p{{N}}]?[{letters}]+|{numbers}"
        rf"| ?[^\s{letters}\p{{N}}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return [split.Split(Regex(pattern), "isolated"), split.ByteLevel(False, use_regex=False)]


PRE_TOKENIZERS = {
    "qwen35": by_pattern(r"\p{L}\p{M}", r"\p{N}"),
    "qwen2": by_pattern(r"\p{L}", r"\p{N}"),
    "llama-bpe": by_pattern(r"\p{L}", r"\p{N}{1,3}"),
    "gpt-2": [split.ByteLevel(False)],
    "refact": [split.ByteLevel(False)],
    "smollm": [split.Digits(individual_digits=True), split.ByteLevel(False)],
}


@pytest.mark.parametrize("name", PRE_TOKENIZERS)
def test_pre_tokenizer(name, tmp_path):
    """With a merge for every pair of bytes, almost any misplaced cut changes the tokens."""
    alphabet = sorted(split.ByteLevel.alphabet())
    pairs = [(a, b) for a in alphabet for b in alphabet]
    random.Random(2).shuffle(pairs)
    tokens = [*alphabet, *(a + b for a, b in pairs), "user"]  # no merge builds the last
    description = {
        "type": "BPE",
        "vocab": {token: i for i, token in enumerate(tokens)},
        "merges": pairs,
        "ignore_merges": name == "llama-bpe",
    }
    reference = Tokenizer.from_str(json.dumps({"model": description}))
    reference.pre_tokenizer = split.Sequence(PRE_TOKENIZERS[name])
    if name.startswith("qwen"):
        reference.normalizer = normalizers.NFC()
    model = with_metadata(
        tmp_path,
        pre=name,
        tokens=tokens,
        token_type=[1] * len(tokens),
        merges=[" ".join(pair) for pair in pairs],
    )
    assert_same_tokens(model, reference, 500)


def with_metadata(folder, **keys):
    model = Gguf(TINY / "model.gguf")
    model.keys |= {f"tokenizer.ggml.{key}": value for key, value in keys.items()}
    model.tensors = {}
    return model.save(folder / "model.gguf")


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"pre": "tekken"}, '"tekken"; hearth knows qwen35'),
        ({"model": "llama"}, "only byte-level BPE"),
        ({"merges": ["ab"]}, "not a pair"),
        ({"tokens": "a"}, "not a list"),
        ({"token_type": [1]}, "no type for token 1"),
        ({"eos_token_id": 10**6}, "eos_token_id is 1000000"),
    ],
)
def test_bad_metadata(keys, cause, tmp_path):
    model = with_metadata(tmp_path, **keys)
    done = subprocess.run([BUILD / "text_driver", model], input="", capture_output=True, text=True)
    assert done.returncode == 1
    assert cause in done.stderr and str(model) in done.stderr


@pytest.mark.reference
@pytest.mark.parametrize(
    "repository",
    ["HuggingFaceTB/SmolLM2-135M-Instruct", "ibm-granite/granite-3.1-1b-a400m-instruct"],
)
def test_real_model(repository, tmp_path):
    """Tokens, and the model's own template, through `hearth convert`."""
    from huggingface_hub import snapshot_download
    from transformers import AutoTokenizer

    folder = snapshot_download(repository, allow_patterns=["*.json", "model*.safetensors"])
    model = tmp_path / "model.gguf"
    hearth("convert", folder, model, "--type", "q4_0")
    assert_same_tokens(model, Tokenizer.from_file(f"{folder}/tokenizer.json"), 5000)

    reference = AutoTokenizer.from_pretrained(folder)
    turns = [
        {"role": role, "content": f"As {role}: é 12"} for role in ("system", "user", "assistant")
    ]
    tools = [{"type": "function", "function": {"name": "f", "parameters": {"required": []}}}]
    chats = [
        {"messages": turns[1:2], "add_generation_prompt": True},
        {"messages": turns[1:], "tools": tools},
        {"messages": turns + turns[1:2], "add_generation_prompt": True},
    ]
    for chat, result in zip(chats, drive("chat", chats, model), strict=True):
        prompt = reference.apply_chat_template(chat.pop("messages"), tokenize=False, **chat)
        assert result["prompt"] == prompt
        assert result["ids"] == reference.encode(prompt, add_special_tokens=False)
    model.unlink()
