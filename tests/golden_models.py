"""The golden models, and a way to get logits from any model."""

import json
import os
import subprocess
from dataclasses import dataclass
from functools import cache

import numpy as np
from model_files import Checkpoint
from safetensors.numpy import load_file
from support import BUILD, CARD, GOLDEN, hearth

QWEN4EXP, QWEN35MOE = GOLDEN / "qwen4exp-tiny", GOLDEN / "qwen35moe-tiny"
F16_LIMIT, COARSE_MEDIAN_LIMIT = 0.05, 0.25  # see golden/README.md

# The settings and the positions of qwen4exp-tiny/yarn.safetensors. The second case takes every
# expert and every block, since with its angles the prompt meets near-ties.
YARN = {
    "usual": {"factor": 4.0, "original_max_position_embeddings": 4096},
    "stated": {"factor": 8.0, "original_max_position_embeddings": 512}
    | {"beta_fast": 16.0, "beta_slow": 4.0, "attention_factor": 1.3},
}
NO_CHOICES = {"num_experts_per_tok": 16, "indexer_budget": 256}
YARN_ROWS = slice(9, None, 10)


@cache
def expected(case):
    return load_file(case / "expected.safetensors")


def yarn_checkpoint(folder, case):
    checkpoint = Checkpoint(folder / "yarn", QWEN4EXP.name)
    rope = checkpoint.read("config.json")["rope_parameters"] | {"rope_type": "yarn"} | YARN[case]
    checkpoint.update("config.json", rope_parameters=rope, **NO_CHOICES if case == "stated" else {})
    return checkpoint.folder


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


def converted(factory, case):
    path = factory.mktemp("model") / "model.gguf"
    hearth("convert", case / "hf", path, "--type", "q8_0")
    return path
