"""No option that only moves work around changes a bit of the logits."""

import os

import pytest
from golden_models import F16_LIMIT, QWEN4EXP, QWEN35MOE, errors, expected, run, same_bits
from model_files import BF16, Gguf
from support import CARD, GOLDEN, hearth, unit_program

# Plain decoding with everything in VRAM. A later option overrides an earlier one.
PLAIN = ("--spec", 0, "--pool-workers", 2)

# Each variation, with the counters that must be above zero and those that must be zero.
ANYWHERE = [
    ("--pool-workers 1", "", ""),
    ("--pool-workers 3", "", ""),
    ("--prefill 1", "", ""),
    ("--prefill 7", "", ""),  # ends inside a block
    ("--prefill 64", "", ""),
    ("--spec 1", "drafted", ""),
    ("--spec 7", "drafted", ""),
    ("--spec auto", "", ""),
    ("--max-context 4096", "", ""),
    ("--cpu-kernels c", "", ""),
]
ON_A_GPU = [
    ("--expert-cache 0 --pcie-frac 0", "experts_cpu", "experts_hit experts_copied"),
    ("--expert-cache 0 --pcie-frac 1", "experts_copied", "experts_hit experts_cpu"),
    ("--expert-cache 0", "", "experts_hit"),
    ("--expert-cache 20 --pcie-frac 0.5", "experts_hit experts_cpu experts_copied", ""),
    ("--expert-cache 20 --pcie-frac 0 --pool-workers 3", "experts_swapped", "experts_copied"),
    (
        "--expert-cache 20 --adapt-swaps 0 --spec 3",
        "experts_hit drafted",
        "experts_swapped experts_landed",
    ),
    ("--expert-cache 20 --pcie-frac 0.5 --checked-handshake on", "experts_cpu", ""),
    ("--expert-cache 20 --host-experts off --adapt-swaps 0", "experts_copied", "experts_cpu"),
    # SYCL's CPU device counts as integrated, so RAM lacks what its VRAM holds, and the CPU computes
    # an evicted expert until it is read back.
    (
        "--expert-cache 20 --host-experts off",
        "experts_copied",
        "" if CARD == "sycl" else "experts_cpu",
    ),
    ("--expert-cache 20 --no-prefill-borrow", "experts_hit", ""),
    ("--profile", "", ""),
    ("--kv-resident 1", "", ""),
    ("--kv-resident 37", "", ""),
]
# The emulator is slow, so it takes many at once.
TOGETHER = [
    (
        "--expert-cache 20 --pcie-frac 0.5 --prefill 7 --spec 2 --profile",
        "experts_hit experts_cpu experts_copied drafted",
        "",
    ),
    (
        "--expert-cache 0 --pcie-frac 0 --pool-workers 3 --cpu-kernels c",
        "experts_cpu",
        "experts_hit",
    ),
]
VARIATIONS = {"cpu": ANYWHERE, "emu": TOGETHER, CARD: ANYWHERE + ON_A_GPU + TOGETHER}


@pytest.fixture(scope="module", params=["f16", "q4_0", "qwen35moe q8_0"])
def model(request, tmp_path_factory):
    case = QWEN35MOE if "qwen35moe" in request.param else QWEN4EXP
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    hearth("convert", case / "hf", path, "--type", request.param.split()[-1])
    return path


def check_variations(tmp_path, device, model, variations, length, n):
    tokens = expected(QWEN4EXP)["prompt"][:length]
    plain = run(tmp_path, model, tokens, "--device", device, *PLAIN, n=n)
    assert len(plain.output) == n
    assert device == "cpu" or plain.stats["experts_cpu"] == plain.stats["experts_copied"] == 0
    for options, used, unused in variations:
        got = run(tmp_path, model, tokens, "--device", device, *PLAIN, *options.split(), n=n)
        assert same_bits(got.logits, plain.logits), options
        assert all(got.stats[name] for name in used.split()), (options, got.stats)
        assert not any(got.stats[name] for name in unused.split()), (options, got.stats)


def test_logits_keep_their_bits(tmp_path, device, model):
    length, n = (9, 3) if device == "emu" else (150, 24)
    check_variations(tmp_path, device, model, VARIATIONS[device], length, n)


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
@pytest.mark.parametrize("model", ["qwen35moe q8_0"], indirect=True)
def test_misses_that_are_staged_ahead_keep_their_bits(tmp_path, device, model):
    if device == "sycl":
        pytest.skip("its cards pin no experts, and its CPU device keeps only some in RAM")
    few = "--expert-cache 4 --pcie-frac 0.5"
    variations = [
        (f"{few} --lookahead on", "expert_bytes_ahead experts_landed", ""),
        (f"{few} --lookahead off", "experts_copied", "expert_bytes_ahead"),
    ]
    check_variations(tmp_path, device, model, variations, 3, 8 if device == "emu" else 40)


@pytest.mark.parametrize("model", ["qwen35moe q8_0"], indirect=True)
def test_a_router_keeps_its_bits_whatever_type_the_next_has(tmp_path, model):
    mixed = Gguf(model)
    for name, t in mixed.tensors.items():
        if name.startswith("blk.0.ffn_gate_inp"):
            t.type, t.data = BF16, (t.values().view("<u4") >> 16).astype("<u2").tobytes()
    variations = [("--expert-cache 4 --pcie-frac 1", "experts_copied", "")]
    check_variations(tmp_path, "emu", mixed.save(tmp_path / "mixed.gguf"), variations, 3, 4)


@pytest.mark.slow
@pytest.mark.parametrize("variations", [ANYWHERE, ON_A_GPU], ids=["anywhere", "on a GPU"])
@pytest.mark.parametrize("model", ["q4_0"], indirect=True)
def test_every_variation_on_the_emulator(tmp_path, model, variations):
    """Attention turns sparse at position 35, and --kv-resident 1 keeps 32 cells."""
    check_variations(tmp_path, "emu", model, variations, 38, 16)


@pytest.mark.parametrize("kv", ["int8", "k8v4", "q4_0"])
@pytest.mark.parametrize("device", ["cpu", CARD], indirect=True)
def test_a_smaller_cache_keeps_its_bits(tmp_path, device, kv):
    tokens, base = expected(QWEN4EXP)["prompt"], ("--device", device, "--kv", kv, *PLAIN)
    plain = run(tmp_path, QWEN4EXP, tokens, *base, n=12)
    options = ("--kv-resident", 41, "--prefill", 13, "--spec", 4, "--profile")
    assert same_bits(run(tmp_path, QWEN4EXP, tokens, *base, *options, n=12).logits, plain.logits)


@pytest.mark.parametrize("device", [CARD], indirect=True)
def test_a_prompt_long_enough_to_stage_its_experts(tmp_path, device, model):
    tokens = list(expected(QWEN4EXP)["prompt"]) * 15
    base = ("--device", device, "--max-context", 4096, *PLAIN)
    plain = run(tmp_path, model, tokens, *base, n=8)
    for options in (
        "--expert-cache 0",
        "--expert-cache 20 --spec 3",
        "--prefill 601",
        "--expert-cache 20 --resident-experts",
        "--expert-cache 20 --stream-experts",
        "--expert-cache 20 --prefill 601 --pcie-frac 0.5 --checked-handshake on",
    ):
        got = run(tmp_path, model, tokens, *base, *options.split(), n=8)
        assert same_bits(got.logits, plain.logits), options


def test_a_seed_gives_one_text_with_or_without_drafts(tmp_path, device):
    def sample(seed, spec):
        options = ("--device", device, "--temp", 4, "--top-k", 0, "--seed", seed, "--spec", spec)
        n = 6 if device == "emu" else 60
        return run(tmp_path, QWEN35MOE, [5, 6, 7, 5, 6], *options, n=n, sampled=True)

    plain, drafted = sample(1, 0), sample(1, 3)
    assert drafted.output == plain.output
    assert 0 < drafted.stats["accepted"] < drafted.stats["drafted"]
    if device != "emu":
        assert sample(1, "auto").output == plain.output
        assert sample(2, 0).output != plain.output


@pytest.mark.parametrize("device", ["emu16", "emu64"])
def test_other_sub_group_widths(tmp_path, device):
    want = expected(QWEN4EXP)
    got = run(tmp_path, QWEN4EXP, want["prompt"][:10], "--device", device, "--spec", 2, n=2)
    assert errors(got.logits[:10], want["logits"][:10]).max() <= F16_LIMIT
    on_cpu = run(tmp_path, QWEN4EXP, want["prompt"][:10], "--device", "cpu", n=2)
    assert got.output == on_cpu.output
    chunked = run(tmp_path, QWEN4EXP, want["prompt"][:10], "--device", device, "--prefill", 7, n=2)
    assert same_bits(chunked.logits, got.logits)


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
def test_injected_drafts(device):
    """test_unit.py runs the same program on the CPU."""
    variables = {**os.environ, "HEARTH_TEST_DEVICE": device, "HEARTH_GOLDEN": str(GOLDEN)}
    unit_program("test_speculation", env=variables)
