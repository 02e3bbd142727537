"""Holds NUMERICS_VERSION, by which saved conversations are keyed, to the bits it stands for."""

import hashlib
import os
import re

import pytest
from golden_models import QWEN4EXP, QWEN35MOE, expected, run
from serving import TEXT, Server, body_for
from support import BUILD, ROOT, hearth

# When a sum changes, raise NUMERICS_VERSION, and then put the new version and sums here together.
VERSION = 6
LOGITS = {
    ("cpu", "qwen4exp", "f16", ""): "fa3c083710bda307",
    ("cpu", "qwen4exp", "q8_0", "--kv int8"): "ce556128912ed91b",
    ("cpu", "qwen4exp", "f16", "--kv k8v4 --hc-q8"): "e9518aece5e648c7",
    ("cpu", "qwen35moe", "f16", ""): "c4c2968f441d9bf4",
    ("cpu", "qwen35moe", "q4_0", "--kv q4_0"): "6e43cf143e2cede2",
    ("emu", "qwen4exp", "q8_0", ""): "8ad7b7e7d0064fb9",
    ("emu", "qwen4exp", "f16", "--kv k8v4"): "e16b9ba0ea11c059",
    ("emu", "qwen35moe", "q4_0", "--kv int8"): "cc84344b6cdd9d31",
}
CHECKPOINTS = {"qwen4exp": "508c91607e2a0d02", "qwen35moe": "120db9d2e09cf964"}

CASES = {"qwen4exp": QWEN4EXP, "qwen35moe": QWEN35MOE}
ADVICE = "the numbers have changed, so saved conversations are stale: raise NUMERICS_VERSION"
HEADER_BYTES = 80


@pytest.fixture(autouse=True)
def steady_libm(monkeypatch):
    assert (BUILD / "steady_libm.so").exists()
    monkeypatch.setenv("LD_PRELOAD", str(BUILD / "steady_libm.so"))
    monkeypatch.setenv("ASAN_OPTIONS", os.getenv("ASAN_OPTIONS", "") + ":verify_asan_link_order=0")


def digest(data):
    return hashlib.sha256(data).hexdigest()[:16]


def test_the_sums_are_those_of_this_version():
    header = (ROOT / "src/engine/numerics.h").read_text()
    assert re.search(r"NUMERICS_VERSION = (\d+)", header)[1] == str(VERSION)


@pytest.mark.parametrize(("where", "case", "kind", "options"), LOGITS)
def test_logits(tmp_path, where, case, kind, options):
    """A prompt, then windows. The emulator is slow, so only one of its prompts is long enough for
    sparse attention."""
    model = CASES[case]
    if kind != "f16":
        model = tmp_path / "model.gguf"
        hearth("convert", CASES[case] / "hf", model, "--type", kind)
    length = None if where == "cpu" else 5 if options else 37
    given = ("--device", where, "--spec", 0, "--pool-workers", 1, *options.split())
    got = run(tmp_path, model, expected(CASES[case])["prompt"][:length], *given, n=3)
    assert digest(got.logits.tobytes()) == LOGITS[where, case, kind, options], ADVICE


@pytest.mark.parametrize("case", CHECKPOINTS)
def test_the_bytes_of_a_checkpoint(tmp_path, case):
    with Server(CASES[case], tmp_path, program="hearth") as server:
        server.ask(TEXT, body_for(TEXT, expected(CASES[case])["prompt"].tolist(), 1))
    carried, cells = sorted((tmp_path / "prompts").iterdir())
    data = cells.read_bytes()[HEADER_BYTES:] + carried.read_bytes()[HEADER_BYTES:]
    assert digest(data) == CHECKPOINTS[case], ADVICE
