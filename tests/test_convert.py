"""`hearth convert` against the golden GGUFs. test_reference.py covers the other families."""

import json
import resource

import numpy as np
import pytest
from model_files import F16, F32, Q4_0, Q8_0, Checkpoint, Gguf
from pictures import VISION, add_tower
from support import GOLDEN, hearth, refusal

CASES = ["qwen4exp-tiny", "qwen35moe-tiny"]


def converted(folder, tmp_path, *args):
    (tmp_path / "out.gguf").unlink(missing_ok=True)
    hearth("convert", folder, tmp_path / "out.gguf", *args)
    return Gguf(tmp_path / "out.gguf")


def golden(case):
    """The model and its draft layer as one file."""
    model = Gguf(GOLDEN / case / "model.gguf")
    if (GOLDEN / case / "mtp-model.gguf").exists():
        draft = Gguf(GOLDEN / case / "mtp-model.gguf")
        model.keys |= draft.keys
        model.kinds |= draft.kinds
        model.tensors |= draft.tensors
    return model


@pytest.fixture
def checkpoint(tmp_path):
    return Checkpoint(tmp_path / "hf")


@pytest.mark.parametrize("case", CASES)
def test_f16_equals_the_golden_file(case, tmp_path):
    ours, theirs = converted(GOLDEN / case / "hf", tmp_path), golden(case)
    assert ours.keys == theirs.keys | {"general.name": "hf"}
    assert ours.kinds == theirs.kinds
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, tensor in theirs.tensors.items():
        if name.endswith("ssm_a"):  # exp may differ in its last bit between libraries
            np.testing.assert_array_max_ulp(ours.tensors[name].values(), tensor.values(), 1)
        else:
            assert ours.tensors[name] == tensor, name


@pytest.mark.parametrize("case", CASES)
def test_q8_0_holds_the_golden_weights_exactly(case, tmp_path):
    half = converted(GOLDEN / case / "hf", tmp_path).tensors
    ours = converted(GOLDEN / case / "hf", tmp_path, "--type", "q8_0").tensors
    assert ours["blk.0.ffn_up_exps.weight"].type == Q8_0
    for name, tensor in half.items():
        assert np.array_equal(ours[name].values(), tensor.values()), name


def test_q4_0_spares_the_sensitive_tensors(tmp_path):
    case = "qwen4exp-tiny"
    ours = converted(GOLDEN / case / "hf", tmp_path, "--type", "q4_0").tensors
    types = {
        "blk.0.ffn_down_exps": Q4_0,
        "blk.1.attn_q": Q4_0,
        "per_layer_token_embd": Q4_0,
        "output": Q8_0,
        "blk.0.hc_ffn_up": Q8_0,
        "blk.0.ssm_alpha": F16,
        "blk.1.indexer.k_proj": F16,
        "blk.0.ffn_gate_inp": F32,
    }
    assert {name: ours[name + ".weight"].type for name in types} == types
    for name, tensor in golden(case).tensors.items():
        if ours[name].type == Q4_0:
            blocks = tensor.values().reshape(-1, 32)
            error = abs(ours[name].values().reshape(-1, 32) - blocks)
            assert (error <= 1.01 * abs(blocks).max(1, keepdims=True) / 8).all(), name


def as_shards(c):
    c.save_shards(3)


def as_multimodal(c):
    config = {"model_type": "qwen3_5_moe", "text_config": c.read("config.json")}
    (c.folder / "config.json").write_text(json.dumps(config | {"vision_config": {"depth": 1}}))
    c.tensors["model.visual.blocks.0.norm1.weight"] = ("F32", [2], bytes(8))
    c.save()


def as_text_only(c):
    c.tensors = {name.replace("language_model.", ""): t for name, t in c.tensors.items()}
    c.save()


def as_float32(c):
    for name, (_, shape, data) in c.tensors.items():
        c.tensors[name] = ("F32", shape, (np.frombuffer(data, "<u2").astype("<u4") << 16).tobytes())
    c.save()


def with_separate_experts(c):
    for name in [name for name in c.tensors if ".experts." in name]:
        dtype, shape, data = c.tensors.pop(name)
        prefix, kind = name.rsplit(".", 1)
        parts = ["gate_proj", "up_proj"] if kind == "gate_up_proj" else [kind]
        experts = np.frombuffer(data, "<u2").reshape(shape[0], len(parts), -1, shape[2])
        for e, expert in enumerate(experts):
            for part, m in zip(parts, expert, strict=True):
                c.tensors[f"{prefix}.{e}.{part}.weight"] = (dtype, m.shape, m.tobytes())
    c.save()


def with_older_settings(c):
    rope = c.read("config.json")["rope_parameters"]
    c.update("config.json", rope_parameters=None, layer_types=None, **rope)
    model = c.read("tokenizer.json")["model"]
    c.update("tokenizer.json", model=model | {"merges": [" ".join(m) for m in model["merges"]]})
    template = c.read("tokenizer_config.json")["chat_template"]
    named = [{"name": "tool_use", "template": "no"}, {"name": "default", "template": template}]
    c.update("tokenizer_config.json", chat_template=named, eos_token={"content": "<|im_end|>"})


def as_windows_saves_it(c):
    for path in c.folder.glob("*.json"):
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n") + b" \r\n")


@pytest.mark.parametrize(
    "change",
    [
        as_shards,
        as_multimodal,
        as_text_only,
        as_float32,
        with_separate_experts,
        with_older_settings,
        as_windows_saves_it,
    ],
)
def test_other_forms_give_the_same_file(change, checkpoint, tmp_path):
    expected = converted(checkpoint.folder, tmp_path).blob
    change(checkpoint)
    assert converted(checkpoint.folder, tmp_path).blob == expected


def test_the_weights_decide_on_draft_layer_and_head(checkpoint, tmp_path):
    tensors = {name: t for name, t in checkpoint.tensors.items() if not name.startswith("mtp.")}
    tensors["lm_head.weight"] = tensors["model.language_model.embed_tokens.weight"]
    checkpoint.tensors = tensors
    checkpoint.save()
    ours = converted(checkpoint.folder, tmp_path)
    assert ours.keys["qwen35moe.block_count"] == 3
    assert "qwen35moe.nextn_predict_layers" not in ours.keys
    assert "output.weight" not in ours.tensors


def test_an_irregular_layer_pattern_is_listed(checkpoint, tmp_path):
    def swap(name):
        return name.replace("l.layers.0.", "l.layers.X.").replace("l.layers.2.", "l.layers.0.")

    checkpoint.tensors = {swap(k).replace(".X.", ".2."): t for k, t in checkpoint.tensors.items()}
    checkpoint.save()
    checkpoint.update("config.json", layer_types=["full_attention"] + 2 * ["linear_attention"])
    keys = converted(checkpoint.folder, tmp_path).keys
    assert keys["qwen35moe.attention.recurrent_layers"] == [False, True, True, False]


def split(number):
    pattern = (
        r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|"
        + number
        + r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+"
    )
    return {"type": "Split", "pattern": {"Regex": pattern}, "behavior": "Isolated"}


def byte_level(regex):
    return {"type": "ByteLevel", "add_prefix_space": False, "use_regex": regex}


@pytest.mark.parametrize(
    ("name", "steps"),
    [
        ("qwen2", [split(r"\p{N}"), byte_level(False)]),
        ("llama-bpe", [split(r"\p{N}{1,3}"), byte_level(False)]),
        ("smollm", [{"type": "Digits", "individual_digits": True}, byte_level(True)]),
        ("gpt-2", [byte_level(True)]),
    ],
)
def test_pre_tokenizers_are_known_by_their_steps(name, steps, checkpoint, tmp_path):
    described = {"type": "Sequence", "pretokenizers": steps} if steps[1:] else steps[0]
    checkpoint.update("tokenizer.json", pre_tokenizer=described)
    assert converted(checkpoint.folder, tmp_path).keys["tokenizer.ggml.pre"] == name


def test_template_stop_tokens_and_sampling_defaults(checkpoint, tmp_path):
    (checkpoint.folder / "chat_template.jinja").write_bytes(b"\xef\xbb\xbfone\r\ntwo")
    checkpoint.update(
        "generation_config.json", eos_token_id=[296, 298], temperature=0.5, top_k=20, top_p=0.75
    )
    first = {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "<|endoftext|>"}}]}
    checkpoint.update("tokenizer.json", post_processor={"type": "Sequence", "processors": [first]})
    checkpoint.update("tokenizer_config.json", added_tokens_decoder={"304": {"content": "<|a|>"}})
    keys = converted(checkpoint.folder, tmp_path).keys
    assert keys["tokenizer.chat_template"] == "one\ntwo"
    assert [keys[f"general.sampling.{k}"] for k in ("temp", "top_k", "top_p")] == [0.5, 20, 0.75]
    stops = [keys.get(f"tokenizer.ggml.{k}_token_id") for k in ("eos", "eot", "eom")]
    assert stops == [298, 296, None]
    assert keys["tokenizer.ggml.add_bos_token"] is True
    assert keys["tokenizer.ggml.tokens"][304:306] == ["<|a|>", "[PAD305]"]
    assert keys["tokenizer.ggml.token_type"][303:306] == [4, 3, 5]


def test_an_older_file_is_left_alone(checkpoint, tmp_path):
    out = tmp_path / "out.gguf"
    out.write_text("older")
    assert f"{out} exists" in refusal("convert", checkpoint.folder, out)
    assert out.read_text() == "older"


def test_a_failed_write_leaves_nothing(checkpoint, tmp_path):
    out = tmp_path / "out.gguf"
    line = refusal(
        *("convert", checkpoint.folder, out),
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (100_000, 100_000)),
        restore_signals=False,  # SIGXFSZ stays ignored, so the write fails as on a full disk
    )
    assert f"cannot write {out}.unfinished" in line
    assert [p.name for p in tmp_path.iterdir()] == ["hf"]


def test_a_checkpoint_file_is_never_the_output(checkpoint):
    assert "must end in .gguf" in refusal("convert", checkpoint.folder, checkpoint.weights)


def test_a_vision_tower_gets_a_file_of_its_own(tmp_path):
    checkpoint = add_tower(Checkpoint(tmp_path / "hf", "qwen4exp-tiny"))
    hearth("convert", checkpoint.folder, tmp_path / "m.gguf", "--type", "q4_0")
    ours, theirs = Gguf(tmp_path / "mmproj-m.gguf"), Gguf(VISION / "mmproj.gguf")
    assert ours.keys.items() <= theirs.keys.items()
    assert ours.tensors.keys() == theirs.tensors.keys()
    for name, t in ours.tensors.items():
        wanted = theirs.tensors[name].values().astype("f2" if t.type == F16 else "f4")
        assert t.shape == theirs.tensors[name].shape and np.array_equal(t.values(), wanted), name
    assert b"by mmproj-m.gguf" in hearth("info", tmp_path / "m.gguf").stdout

    sizes = checkpoint.read("config.json")["vision_config"]
    for change, cause in [({"deepstack_visual_indexes": [1]}, "deepstack"), ({"depth": 3}, "s.2.")]:
        checkpoint.update("config.json", vision_config=sizes | change)
        log = hearth("convert", checkpoint.folder, tmp_path / "n.gguf").stderr.decode()
        assert cause in log.split("the vision tower is left out: ")[1]
        assert not list(tmp_path.glob("mmproj-n*"))
        (tmp_path / "n.gguf").unlink()
