"""YaRN, from --rope-scale and from a file's own keys, against logits from transformers."""

import json

import numpy as np
import pytest
from golden_models import (
    F16_LIMIT,
    QWEN4EXP,
    YARN,
    YARN_ROWS,
    errors,
    expected,
    run,
    same_bits,
    yarn_checkpoint,
)
from model_files import FLOAT, Gguf
from safetensors.numpy import load_file
from support import CARD, hearth, refusal

PROMPT = expected(QWEN4EXP)["prompt"]
ON_CPU = ("--device", "cpu")


def error(got, case):
    return errors(got.logits[YARN_ROWS], load_file(QWEN4EXP / "yarn.safetensors")[case])


@pytest.mark.parametrize(
    "device", ["cpu", pytest.param("emu", marks=pytest.mark.slow), CARD], indirect=True
)
def test_the_option(tmp_path, device):
    got = run(tmp_path, QWEN4EXP, PROMPT, "--device", device, "--rope-scale", 4)
    assert error(got, "usual").max() <= F16_LIMIT
    assert "YaRN stretches 4096 tokens 4 times, as --rope-scale asks" in got.log


@pytest.mark.parametrize("case", YARN)
def test_a_files_own_keys_hold_unless_the_option_turns_them_off(tmp_path, case):
    model = tmp_path / "m.gguf"
    hearth("convert", yarn_checkpoint(tmp_path, case), model)
    got = run(tmp_path, model, PROMPT, *ON_CPU)
    assert error(got, case).max() <= F16_LIMIT and "as the file asks" in got.log
    bare = Gguf(model)
    bare.keys = {key: value for key, value in bare.keys.items() if ".rope.scaling." not in key}
    plain = run(tmp_path, bare.save(tmp_path / "plain.gguf"), PROMPT, *ON_CPU)
    assert np.median(error(plain, case)) > 10 * F16_LIMIT and "YaRN" not in plain.log
    assert same_bits(run(tmp_path, model, PROMPT, *ON_CPU, "--rope-scale", 1).logits, plain.logits)


def with_keys(folder, keys):
    model = Gguf(QWEN4EXP / "model.gguf")
    model.keys |= {f"qwen4exp.{key}": value for key, value in keys.items()}
    model.kinds |= {f"qwen4exp.{key}": FLOAT for key in keys if isinstance(keys[key], float)}
    return model.save(folder / "m.gguf")


def test_a_million_tokens_only_when_asked_for(tmp_path):
    info = ("info", with_keys(tmp_path, {"context_length": 1 << 18}), "--max-context", 1_000_000)
    info += ("--vram-budget-mib", 16384, "--ram-gib", 64)
    assert b"a context of 262144; --rope-scale stretches it" in hearth(*info).stdout
    for options, context in (([], 1 << 18), (["--rope-scale", 4], 1_000_000)):
        assert json.loads(hearth(*info, *options, "--json").stdout)["plan"]["context"] == context


@pytest.mark.parametrize(
    ("key", "value"),
    [("type", "linear"), ("factor", 0.5), ("yarn_ext_factor", 0.5), ("yarn_log_multiplier", 0.1)],
)
def test_other_scaling_is_refused_by_its_key(tmp_path, key, value):
    keys = {"rope.scaling.type": "yarn", "rope.scaling.factor": 4.0, f"rope.scaling.{key}": value}
    assert f"key qwen4exp.rope.scaling.{key} is" in refusal("info", with_keys(tmp_path, keys))
