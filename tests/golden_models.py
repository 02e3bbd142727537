"""The golden models, and a way to get logits from any model."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache

import numpy as np
from safetensors.numpy import load_file
from support import BUILD, CARD, GOLDEN, hearth

QWEN4EXP, QWEN35MOE = GOLDEN / "qwen4exp-tiny", GOLDEN / "qwen35moe-tiny"
F16_LIMIT, COARSE_MEDIAN_LIMIT = 0.05, 0.25  # see golden/README.md


@cache
def expected(case):
    return load_file(case / "expected.safetensors")


@cache
def has_card():
    command = [BUILD / "hearth", "info", QWEN35MOE, "--device", CARD]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 or "HEARTH_TEST_CARD" not in os.environ, done.stderr
    return done.returncode == 0


@dataclass
class Run:
    logits: np.ndarray
    output: list
    stats: dict
    log: str


def run(folder, model, tokens, *options, n=1, sampled=False, driver=None):
    """Continues the tokens, greedily unless the options say how to sample. `driver` has variables
    of odd_drivers.c."""
    (folder / "tokens").write_text(" ".join(map(str, tokens)))
    done = hearth(
        *("run", model, "--tokens", folder / "tokens", "-n", n, "--json", "--max-context", 512),
        *("--expert-profile", "none"),
        *("--dump-logits", folder / "logits.npy", *(() if sampled else ("--temp", 0)), *options),
        driver=driver,
    )
    result = json.loads(done.stdout)
    return Run(
        np.load(folder / "logits.npy"), result["output_ids"], result["stats"], done.stderr.decode()
    )


def errors(logits, wanted):
    """Each position's largest difference."""
    assert logits.shape == wanted.shape
    return np.abs(logits - wanted).max(axis=1)


def same_bits(a, b):
    return a.shape == b.shape and np.array_equal(a.view(np.uint32), b.view(np.uint32))
