"""Both golden models, in every layout, on every device."""

import subprocess
import sys

import numpy as np
import pytest
from golden_models import (
    COARSE_MEDIAN_LIMIT,
    F16_LIMIT,
    QWEN4EXP,
    QWEN35MOE,
    errors,
    expected,
    run,
)
from support import CARD, GOLDEN

# A file's layout does not depend on the device.
seldom_emulated = pytest.mark.parametrize(
    "device", ["cpu", pytest.param("emu", marks=pytest.mark.slow), CARD], indirect=True
)


@pytest.fixture(scope="module")
def layouts(tmp_path_factory):
    folder = tmp_path_factory.mktemp("layouts")
    subprocess.run([sys.executable, GOLDEN / "relayout.py", QWEN4EXP, folder], check=True)
    return folder


def check_f16(folder, case, model, *options):
    want = expected(case)
    drafts = folder / "drafts.npy"
    got = run(folder, model, want["prompt"], "--dump-draft-logits", drafts, *options, n=16)
    assert got.output == want["greedy"].tolist()
    assert errors(got.logits, want["logits"][:-1]).max() <= F16_LIMIT
    assert errors(np.load(drafts), want["mtp_logits"]).max() <= F16_LIMIT


@pytest.mark.parametrize("case", [QWEN4EXP, QWEN35MOE], ids=lambda case: case.name)
def test_as_published(tmp_path, device, case):
    check_f16(tmp_path, case, case / "model.gguf", "--device", device)


@seldom_emulated
def test_merged_tensors_with_the_draft_layer_inside(tmp_path, device, layouts):
    check_f16(tmp_path, QWEN4EXP, layouts / "merged.gguf", "--device", device, "--prefill", 37)


@seldom_emulated
def test_shared_draft_file(tmp_path, device, layouts):
    options = ("--device", device, "--mtp", layouts / "mtp-shared.gguf", "--spec", 3)
    check_f16(tmp_path, QWEN4EXP, QWEN4EXP, *options)


@seldom_emulated
@pytest.mark.parametrize("kv", ["fp16", "int8"])
def test_split_q8_0(tmp_path, device, layouts, kv):
    want = expected(QWEN4EXP)
    tokens = [*want["prompt"], *want["greedy"]]
    model = layouts / "q8_0-00001-of-00002.gguf"
    got = run(tmp_path, model, tokens, "--device", device, "--kv", kv, "--spec", 0)
    assert np.median(errors(got.logits, want["logits"])) <= COARSE_MEDIAN_LIMIT


@pytest.mark.parametrize("device", ["cpu", CARD], indirect=True)
def test_a_smaller_cache_errs_in_proportion_to_its_steps(tmp_path, device):
    want = expected(QWEN35MOE)

    def error(kv):
        got = run(tmp_path, QWEN35MOE, want["prompt"], "--device", device, "--kv", kv).logits
        return np.median(errors(got, want["logits"][: len(got)]))

    int8, k8v4, q4_0 = map(error, ["int8", "k8v4", "q4_0"])
    assert int8 <= F16_LIMIT
    assert int8 < k8v4 < q4_0 <= 1.25 * 16 * int8  # a quarter more allows for the short text


@pytest.mark.parametrize("chunk", [1, 2, 3, 5, 33, 34, 35, 36, 149, 150, 1000])
@pytest.mark.parametrize("device", ["cpu", CARD], indirect=True)
def test_any_chunk_size(tmp_path, device, chunk):
    """A block has 4 tokens, attention turns sparse at position 35, and the prompt has 150."""
    check_f16(tmp_path, QWEN4EXP, QWEN4EXP, "--device", device, "--prefill", chunk)
