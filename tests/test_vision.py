"""The vision tower, through `hearth run`."""

import json
import shutil

import numpy as np
import pytest
from golden_models import (
    F16_LIMIT,
    QWEN4EXP,
    QWEN35MOE,
    errors,
    expected,
    run,
    same_bits,
)
from model_files import BF16, F16, Q4_0, Q8_0, Gguf, Tensor
from pictures import VISION, drawing, quick_tower, saved
from serving import quick_model
from support import CARD, hearth, refusal

MODEL, TOWER = QWEN4EXP / "model.gguf", VISION / "mmproj.gguf"
BOTH = ("--image", VISION / "a.png", "--image", VISION / "b.png")
PAD = 299
WANT = expected(VISION)
seldom_emulated = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("emu", marks=pytest.mark.slow), CARD], indirect=True
)


def look(folder, *options, tower=TOWER, tokens=WANT["prompt"], n=16):
    return run(folder, MODEL, tokens, "--mmproj", tower, *BOTH, *options, n=n)


def test_golden(tmp_path, device):
    n, drafts = 2 if device == "emu" else 16, tmp_path / "drafts.npy"
    got = look(tmp_path, "--device", device, "--dump-draft-logits", drafts, n=n)
    assert got.output == WANT["greedy"][:n].tolist()
    assert errors(got.logits, WANT["logits"][: len(WANT["cells"]) + n - 1]).max() <= F16_LIMIT
    assert errors(np.load(drafts), WANT["mtp_logits"]).max() <= F16_LIMIT
    assert got.stats["pictures"] == 2


def retyped(path, kind):
    """As the publishers do it: a matrix whose rows are not whole blocks stays F16."""
    tower = Gguf(TOWER)
    for name, t in tower.tensors.items():
        if len(t.shape) != 2 or "position" in name:
            continue
        values = t.values()
        if kind == BF16:
            t.type, t.data = BF16, ((values.view("u4") + 0x8000) >> 16).astype("<u2").tobytes()
        elif kind == F16 or t.shape[0] % 32:
            t.type, t.data = F16, values.astype("<f2").tobytes()
        else:
            blocks = values.reshape(-1, 32)
            scales = (np.abs(blocks).max(axis=1, keepdims=True) / 127).astype("<f2")
            codes = np.rint(blocks / scales).clip(-127, 127).astype("i1")
            t.type, t.data = Q8_0, np.hstack([scales.view("i1"), codes]).tobytes()
    return tower.save(path)


@seldom_emulated
@pytest.mark.parametrize("kind", [F16, BF16, Q8_0], ids=["f16", "bf16", "q8_0"])
def test_each_published_type(tmp_path, device, kind):
    """It gives what a file of floats with the same values gives."""
    tower = Gguf(retyped(tmp_path / "typed.gguf", kind))
    assert kind in {t.type for t in tower.tensors.values()}
    for name, t in tower.tensors.items():
        tower.tensors[name] = Tensor(t.shape, 0, t.values().tobytes())
    floats = look(tmp_path, "--device", device, tower=tower.save(tmp_path / "floats.gguf"), n=1)
    got = look(tmp_path, "--device", device, tower=tmp_path / "typed.gguf", n=1)
    assert same_bits(got.logits, floats.logits)
    if kind != Q8_0:  # which alone cannot hold the golden weights
        assert errors(got.logits, WANT["logits"][: len(got.logits)]).max() <= F16_LIMIT


@seldom_emulated
def test_logits_keep_their_bits(tmp_path, device):
    """The pictures are cells 14 to 28 and 46 to 73."""
    variations = [
        "--prefill 5 --spec 3",
        "--prefill 17 --pool-workers 3",
        "--prefill 47",
    ]
    if device != "cpu":
        variations += ["--kv-resident 37 --expert-cache 20", "--expert-cache 0 --prefill 50"]
        cards = "emu,emu" if device == "emu" else f"{device}:0,{device}:0 --vram-budget-mib 4096"
        for way in ("layers", "experts"):
            variations += [f"--device {cards} --split {way} --prefill 9 --expert-cache 20"]
    plain = look(tmp_path, "--device", device, "--spec", 0, n=6)
    for options in variations:
        got = look(tmp_path, "--device", device, *options.split(), n=6)
        assert same_bits(got.logits, plain.logits), options
        assert got.stats["pictures"] == 2


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
def test_the_tower_borrows_from_the_experts_or_else_from_the_card(tmp_path, device, quick, seeing):
    """The size of a batch sets that of the pool. At 72 the pool can hold the tower only by
    evicting experts, which it must not do if it was planned to hold them all."""
    picture = (*seeing, "--image", VISION / "a.png", "--image-max-tokens", 2, "--device", device)
    roomy = run(tmp_path, quick, [1, PAD], *picture, "--prefill", 512, n=3)
    for more in ("2", "72", "72 --expert-cache 7", "72 --expert-cache 7 --resident-experts"):
        got = run(tmp_path, quick, [1, PAD], *picture, "--prefill", *more.split(), n=3)
        assert same_bits(got.logits, roomy.logits), more


def test_text_is_the_same_with_a_tower_and_a_pad_is_then_a_token(tmp_path):
    without = run(tmp_path, MODEL, WANT["prompt"], "--device", "cpu")
    beside = run(tmp_path, MODEL, WANT["prompt"], "--device", "cpu", "--mmproj", TOWER)
    assert same_bits(without.logits, beside.logits)


def cells(*options):
    command = ("run", MODEL, "--mmproj", TOWER, "--raw", "-p", "<|image_pad|>", "-n", 0, "--json")
    done = hearth(*command, "--image", VISION / "b.png", "--device", "cpu", *options, input=b"")
    return len(json.loads(done.stdout)["prompt_ids"])


def test_the_options_limit_a_pictures_tokens(tmp_path):
    assert cells() == 28
    assert cells("--image-max-tokens", 2) == cells("--vision-tokens", 2) == 1
    assert cells("--image-min-tokens", 100) == 8 * 14
    vision = {"mmproj": str(TOWER), "max_tokens": 8, "gpu": False}
    (tmp_path / "strata.json").write_text(json.dumps({"vision": vision}))
    assert cells("--config", tmp_path / "strata.json") == 2 * 3


def test_a_tower_is_found_beside_the_model(tmp_path):
    model = quick_model(tmp_path / "m.gguf")
    shutil.copy(TOWER, tmp_path / "mmproj-another.gguf")
    quick_tower(tmp_path / "mmproj-own-Q8_0.gguf")
    ask = ("run", model, "-p", "What?", "--image", VISION / "a.png", "-n", 1, "--device", "cpu")
    done = hearth(*ask, "--json", input=b"")
    assert json.loads(done.stdout)["prompt_ids"].count(PAD) == 15
    assert b"mmproj-another.gguf: it is for a model of width 128, not 64" in done.stderr
    for off in (["--mmproj", "none"], ["--no-mmproj"], ["--vision", "no"]):
        assert "has no vision tower" in refusal(*ask, *off, input=b"")


def test_wrong_input_is_named(tmp_path):
    start = ("run", MODEL, "--mmproj", TOWER, "--device", "cpu")
    one = ("--tokens", VISION / "tokens.txt", "--image")
    assert "it has 2 for 1" in refusal(*start, *one, VISION / "a.png", status=2)
    (tmp_path / "cut.png").write_bytes(saved(drawing())[:200])
    assert "cut.png: a damaged PNG" in refusal(*start, *one, tmp_path / "cut.png")
    assert "absent.png" in refusal(*start, *one, tmp_path / "absent.png")
    assert "no place for pictures" in refusal(*start, "-p", "x", *BOTH, input=b"")
    assert "projector_type is (none)" in refusal("info", MODEL, "--mmproj", MODEL)
    assert "width 128, not 64" in refusal("info", QWEN35MOE, "--mmproj", TOWER)


@pytest.mark.parametrize(
    ("key", "value", "cause"),
    [
        ("is_deepstack_layers", [False, True], "deepstack"),
        ("attention.head_count", 1, "is 144; hearth takes 8 to 80"),
        ("block_count", 1, "does not know what tensor v.blk.1"),
        ("block_count", 3, "v.blk.2.ln1 is missing"),
        ("image_size", 128, "v.position_embd.weight has"),
        ("image_std", [1.0, 0.0, 1.0], "three usable numbers"),
        ("spatial_merge_size", 3, "takes 2 to 2"),
        (None, None, "it has Q4_0 weights"),
    ],
)
def test_a_tower_that_hearth_cannot_run_is_refused(tmp_path, key, value, cause):
    tower = Gguf(TOWER)
    if key:
        tower.keys["clip.vision." + key] = value
    else:
        tower.tensors["mm.0.weight"] = Tensor((576, 576), Q4_0, bytes(576 * 18 * 18))
    assert cause in refusal("info", MODEL, "--mmproj", tower.save(tmp_path / "t.gguf"))
