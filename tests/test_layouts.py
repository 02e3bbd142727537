"""Files as other people's tools lay them out, and folders as users fill them."""

import json
import shutil

import numpy as np
import pytest
from golden_models import QWEN4EXP, QWEN35MOE, expected, run, same_bits
from model_files import F16, F32, Checkpoint, Gguf, Tensor
from support import hearth, refusal

ON_CPU = ("--device", "cpu", "--pool-workers", 1)
TOKENS = expected(QWEN4EXP)["prompt"][:40]
BOOL, I64 = 7, 27


def test_ollamas_spelling(tmp_path):
    model = Gguf(QWEN35MOE / "model.gguf")
    model.tensors = {
        name.replace("ssm_dt.bias", "ssm_dt"): tensor
        for name, tensor in model.tensors.items()
        if not name.startswith("blk.3.")
    }
    for name in ("v.blk.0.attn_q.weight", "mm.0.weight", "mtp.fc.weight"):
        model.tensors[name] = Tensor((8,), F32, bytes(32))
    del (
        model.keys["qwen35moe.nextn_predict_layers"],
        model.keys["qwen35moe.full_attention_interval"],
    )
    keys = {"block_count": 3, "attention.head_count_kv": [0, 0, 2], "feed_forward_length": 0}
    keys |= {"rope.dimension_sections": [11, 11, 10], "ssm.v_head_reordered": True}
    model.keys |= {f"qwen35moe.{key}": value for key, value in keys.items()}
    model.kinds["qwen35moe.ssm.v_head_reordered"] = BOOL
    got = run(tmp_path, model.save(tmp_path / "sha256-0a1b2c"), TOKENS, *ON_CPU)
    assert same_bits(got.logits, run(tmp_path, QWEN35MOE, TOKENS, *ON_CPU).logits)
    assert "does not read Ollama's mtp.* tensors" in got.log
    for key, value in (("ssm.v_head_reordered", False), ("attention.head_count_kv", [1, 0, 2])):
        model.keys[f"qwen35moe.{key}"] = value
        assert key in refusal("info", model.save(tmp_path / "other"))


# ---- Draft files


def short_head(draft):
    head = draft.tensors["output.weight"]
    short = Tensor((head.shape[0], 64), F16, head.data[: head.shape[0] * 128])
    draft.tensors["output.weight"] = draft.tensors["blk.4.nextn.shared_head_head.weight"] = short
    draft.tensors["d2t"] = Tensor((64,), I64, np.arange(64).tobytes())


def split_projection(draft):
    whole = np.frombuffer(draft.tensors.pop("blk.4.nextn.eh_proj.weight").data, "<f2")
    for i, name in enumerate(["fc_embd", "fc_hidden"]):
        half = whole.reshape(128, 2, 128)[:, i].tobytes()
        draft.tensors[f"blk.4.nextn.{name}.weight"] = Tensor((128, 128), F16, half)


def mixer_named(prefix):
    def rename(draft):
        assert "blk.4.nextn.hc_head_norm.weight" in draft.tensors
        old = "blk.4.nextn.hc_head"
        draft.tensors = {name.replace(old, prefix): t for name, t in draft.tensors.items()}

    return rename


def draft_logits(folder, model):
    run(folder, model, TOKENS, *ON_CPU, "--dump-draft-logits", folder / "drafts.npy")
    return np.load(folder / "drafts.npy")


@pytest.fixture
def trunk(tmp_path):
    (tmp_path / "Q4").mkdir()
    (tmp_path / "MTP").mkdir()
    return shutil.copyfile(QWEN4EXP / "model.gguf", tmp_path / "Q4/model.gguf")


@pytest.mark.parametrize(
    "change",
    [short_head, split_projection, mixer_named("output_hc"), mixer_named("blk.4.nextn.hc")],
)
def test_community_drafts(change, trunk, tmp_path):
    draft = Gguf(QWEN4EXP / "mtp-model.gguf")
    change(draft)
    draft.save(tmp_path / "MTP/Model-MTP-F16.gguf")
    assert same_bits(draft_logits(tmp_path, trunk), draft_logits(tmp_path, QWEN4EXP))


def test_drafts_that_do_not_fit_are_skipped_with_a_note(trunk, tmp_path):
    lacking, odd_type = Gguf(QWEN4EXP / "mtp-model.gguf"), Gguf(QWEN4EXP / "mtp-model.gguf")
    del lacking.tensors["blk.4.nextn.hnorm.weight"]
    odd_type.tensors["blk.4.attn_q.weight"].type = 77
    unusable = {
        "mtp-a-Q8_0.gguf": ((QWEN35MOE / "model.gguf").read_bytes(), "not a draft layer for"),
        "mtp-b-Q8_0.gguf": (lacking.save(tmp_path / "x").read_bytes(), "hnorm is missing"),
        "mtp-c-Q8_0.gguf": (odd_type.save(tmp_path / "x").read_bytes(), "has type 77"),
        "mtp-d-Q8_0.gguf": (lacking.blob[:-99], "is the download complete"),
        "dflash-model-Q8_0.gguf": (b"GGUF", "does not run DFlash"),
    }
    for name, (data, _) in unusable.items():
        (trunk.parent / name).write_bytes(data)
    got = run(tmp_path, trunk.parent, TOKENS, *ON_CPU, n=4)
    assert same_bits(got.logits, run(tmp_path, QWEN4EXP, TOKENS, *ON_CPU, n=4).logits)
    assert "no draft layer" in got.log
    for name, (_, cause) in unusable.items():
        (note,) = (line for line in got.log.splitlines() if name in line)
        assert note.startswith("note") and cause in note
        assert cause in refusal("info", trunk, "--mtp", trunk.parent / name)
    shutil.copyfile(QWEN4EXP / "mtp-model.gguf", tmp_path / "MTP/mtp-z.gguf")
    assert same_bits(draft_logits(tmp_path, trunk), draft_logits(tmp_path, QWEN4EXP))


def test_a_damaged_draft_layer_inside_the_model_is_skipped_too(tmp_path):
    model = Gguf(QWEN35MOE / "model.gguf")
    del model.tensors["blk.3.nextn.enorm.weight"]
    got = run(tmp_path, model.save(tmp_path / "m.gguf"), TOKENS, *ON_CPU)
    assert "a draft layer is skipped" in got.log and "enorm is missing" in got.log
    assert same_bits(got.logits, run(tmp_path, QWEN35MOE, TOKENS, *ON_CPU).logits)


def test_of_several_drafts_eight_bits_come_first_and_floats_last(trunk, tmp_path):
    kinds = ["Q8_0", "Q4_K_M", "BF16"]
    for kind in kinds:
        (tmp_path / f"MTP/mtp-model-{kind}.gguf").write_bytes(b"GGUF")
    notes = [line for line in hearth("info", trunk).stdout.decode().split("\n") if "MTP/" in line]
    assert len(notes) == 3 and all(kind in note for kind, note in zip(kinds, notes, strict=True))
    shutil.copyfile(QWEN4EXP / "mtp-model.gguf", tmp_path / "MTP/mtp-model-Q8_0.gguf")
    assert b"skipped" not in hearth("info", trunk).stdout
    assert json.loads(hearth("info", trunk, "--mtp", tmp_path / "MTP", "--json").stdout)[
        "draft_layer"
    ]


# ---- Checkpoints


def test_newer_exports_name_the_attention_layers_otherwise(tmp_path):
    checkpoint = Checkpoint(tmp_path / "m", "qwen4exp-tiny")
    hearth("convert", checkpoint.folder, tmp_path / "old.gguf")
    checkpoint.update("config.json", layer_types=2 * ["linear_attention", "qwen_sparse_attention"])
    hearth("convert", checkpoint.folder, tmp_path / "new.gguf")
    assert (tmp_path / "new.gguf").read_bytes() == (tmp_path / "old.gguf").read_bytes()
