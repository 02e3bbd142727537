"""--draft-vocab and --hc-q8, which make weights at load."""

import json
import os
import re
import subprocess

import numpy as np
import pytest
from golden_models import COARSE_MEDIAN_LIMIT, QWEN4EXP, QWEN35MOE, errors, expected, run, same_bits
from model_files import Gguf
from support import BUILD, CARD, GOLDEN, hearth, refusal

ASCII_TOKENS, FRAGMENTS = 176, 128  # of the golden vocabulary


def planned_weights(model, device, *options):
    done = hearth("info", model, "--json", "--device", device, *options)
    return json.loads(done.stdout)["plan"]["weights"]


def report(model, *options):
    return hearth("info", model, "--device", "cpu", *options).stdout.decode()


def spelt_in_bytes(text):
    """A token as a byte-level vocabulary stores it."""
    plain = [*range(33, 127), *range(161, 173), *range(174, 256)]
    others = [byte for byte in range(256) if byte not in plain]
    return "".join(chr(b if b in plain else 256 + others.index(b)) for b in text.encode())


def test_each_script_keeps_its_own_words(tmp_path):
    words = {"latin": [" été", "ß"], "cyrillic": [" да", "нет", "я."], "greek": ["ναι"]}
    words |= {"arabic": ["نعم"], "hebrew": ["כן"], "devanagari": ["हाँ"], "thai": ["ใช่"]}
    words |= {"cjk": ["是", "はい", "네"]}
    dash, euro, mixed = " —", "€", "éя"
    file = Gguf(QWEN35MOE / "model.gguf")
    added = [dash, euro, mixed, *(word for group in words.values() for word in group)]
    for token, word in enumerate(added, ASCII_TOKENS + FRAGMENTS):
        file.keys["tokenizer.ggml.tokens"][token] = spelt_in_bytes(word)
        file.keys["tokenizer.ggml.token_type"][token] = 1
    model = file.save(tmp_path / "model.gguf")

    def kept(script):
        return int(re.search(r"from (\d+) of 320", report(model, "--draft-vocab", script))[1])

    offered = re.search(r"--draft-vocab (\S+)", hearth("run", "--help").stdout.decode())[1]
    assert offered.split("|") == ["auto", "all", "en", *words]
    assert kept("en") == ASCII_TOKENS + 1
    for script, own in words.items():
        assert kept(script) == ASCII_TOKENS + FRAGMENTS + 2 + len(own), script


@pytest.mark.parametrize("case", [QWEN4EXP, QWEN35MOE], ids=lambda case: case.name)
def test_a_narrow_head_changes_no_text(tmp_path, device, case):
    def sample(*options):
        how = ("--device", device, "--temp", 4, "--top-k", 0, "--seed", 1, *options)
        return run(tmp_path, case, [5, 6, 7], *how, n=3 if device == "emu" else 80, sampled=True)

    plain = sample("--spec", 0)
    for vocabulary in ["auto"] if device == "emu" else ["auto", "en"]:
        narrow = sample("--spec", 2, "--draft-vocab", vocabulary)
        assert narrow.output == plain.output
        assert same_bits(narrow.logits, plain.logits)
        assert narrow.stats["drafted"] and (narrow.stats["accepted"] or device == "emu")


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
def test_a_narrow_head_guesses_well(device):
    """test_unit.py runs the same program on the CPU."""
    variables = {**os.environ, "HEARTH_TEST_DEVICE": device, "HEARTH_GOLDEN": str(GOLDEN)}
    done = subprocess.run([BUILD / "test_draft_vocab"], env=variables, capture_output=True)
    assert done.returncode == 0, (done.stdout + done.stderr).decode(errors="replace")


def test_the_plan_counts_a_narrow_head(device):
    narrow = planned_weights(QWEN4EXP, device, "--draft-vocab", "en")
    assert narrow - planned_weights(QWEN4EXP, device) == (ASCII_TOKENS - 320 // 2) * 128 * 2


def test_a_narrow_head_cannot_be_dumped(tmp_path):
    options = ("--draft-vocab", "en", "--dump-draft-logits", tmp_path / "drafts.npy")
    assert "whole head" in refusal("run", QWEN4EXP, "-p", "a", *options, status=2)


def test_requantised_hyper_connections_stay_near_the_reference(tmp_path, device):
    want, length = expected(QWEN4EXP), 16 if device == "emu" else 150
    tokens, drafts = want["prompt"][:length], tmp_path / "drafts.npy"
    options = ("--device", device, "--hc-q8", "--dump-draft-logits", drafts)
    got = run(tmp_path, QWEN4EXP, tokens, *options)
    assert np.median(errors(got.logits, want["logits"][:length])) <= COARSE_MEDIAN_LIMIT
    wanted_drafts = want["mtp_logits"][: length - 1]
    assert np.median(errors(np.load(drafts), wanted_drafts)) <= COARSE_MEDIAN_LIMIT


def test_requantised_hyper_connections_decode_alike_with_drafts(tmp_path, device):
    want, length, n = expected(QWEN4EXP), *((2, 3) if device == "emu" else (150, 16))
    tokens, options = want["prompt"][:length], ("--device", device, "--hc-q8")
    plain = run(tmp_path, QWEN4EXP, tokens, *options, "--spec", 0, n=n)
    drafted = run(tmp_path, QWEN4EXP, tokens, *options, "--spec", 2, "--draft-vocab", "en", n=n)
    assert same_bits(drafted.logits, plain.logits)
    floats = run(tmp_path, QWEN4EXP, [*tokens, *plain.output[:-1]], "--device", "cpu")
    assert 0 < np.median(errors(plain.logits, floats.logits)[length:]) <= COARSE_MEDIAN_LIMIT


def test_requantising_shrinks_the_plan():
    tensors = Gguf(QWEN4EXP / "model.gguf").tensors
    matrices = [t for name, t in tensors.items() if re.search(r"hc_\w*(down|inject|up)", name)]
    halves = sum(len(t.data) for t in matrices)
    floats = planned_weights(QWEN4EXP, "emu", "--mtp", "none")
    saved = floats - planned_weights(QWEN4EXP, "emu", "--mtp", "none", "--hc-q8")
    assert 0 <= halves * 30 // 64 - saved < 256 * len(matrices) < saved  # each is padded


def test_the_report_says_what_changes():
    assert "Q8_0 (changes the numbers" in report(QWEN4EXP, "--hc-q8")
    assert "changes the numbers" not in report(QWEN4EXP, "--draft-vocab", "en")
    assert "--hc-q8 finds no" in report(QWEN35MOE, "--hc-q8")
    assert "--draft-vocab does nothing" in report(QWEN4EXP, "--draft-vocab", "en", "--mtp", "none")


def test_a_weight_that_q8_0_cannot_hold_is_refused(tmp_path):
    file = Gguf(QWEN4EXP / "model.gguf")
    up = file.tensors["blk.1.hc_ffn_up.weight"]
    up.data = b"\xff" * 4 + up.data[4:]
    model = file.save(tmp_path / "model.gguf")
    assert "not finite" in refusal("run", model, "-p", "a", "--device", "cpu", "--hc-q8")
