"""NVIDIA's and AMD's runtimes, over the fake driver of tests/fake_driver."""

import os
import shutil

import pytest
import support
from golden_models import QWEN4EXP, converted, expected, run, same_bits
from support import BUILD, WINE, hearth, refusal

PROMPT = expected(QWEN4EXP)["prompt"][:5].tolist()
FEW_SLOTS = ("--expert-cache", 6, "--pool-workers", 2, "--prefill", 32, "--spec", 1)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return converted(tmp_path_factory, QWEN4EXP)


@pytest.fixture(scope="module")
def emulated(model, tmp_path_factory):
    return run(tmp_path_factory.mktemp("run"), model, PROMPT, "--device", "emu", "--spec", 1, n=3)


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """A copy of the program, which finds the modules that have no machine code."""
    folder = shutil.copytree(BUILD / "fake", tmp_path_factory.mktemp("programs") / "fake")
    for name in ["hearth", "hearth.exe"] if WINE else ["hearth"]:
        shutil.copy(BUILD / name, folder)
    return folder


@pytest.fixture
def fake(programs, tmp_path, monkeypatch):
    """Sets variables of fake.h. Returns a function that reads what each context counted."""
    monkeypatch.setattr(support, "BUILD", programs)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(programs))

    def counts():
        lines = [line.split() for line in (tmp_path / "log").read_text().splitlines()]
        return [dict(zip(words[::2], map(int, words[1::2]), strict=True)) for words in lines]

    def set_up(**settings):
        for name, value in (settings | {"log": tmp_path / "log"}).items():
            monkeypatch.setenv(f"FAKE_{name.upper()}", str(value))
        return counts

    return set_up


@pytest.mark.parametrize(
    "settings, options",
    [
        ({"architecture": 120}, "--pcie-frac 0.5"),
        ({"pin_kib": 2400, "cards": "2048,4096"}, "--pcie-frac 1 --graphs off"),
    ],
)
def test_with_most_experts_missing_it_gives_the_emulators_bits(
    tmp_path, model, emulated, fake, settings, options
):
    counts = fake(**settings)
    got = run(tmp_path, model, PROMPT, "--device", "cuda", *FEW_SLOTS, *options.split(), n=3)
    assert same_bits(got.logits, emulated.logits)
    assert got.stats["experts_copied"] and got.stats["experts_cpu"]
    (context,) = counts()
    assert context["card"] == ("cards" in settings) and context["left"] == 0
    in_line = context["launches"] - context["branched"]
    assert context["early"] == (in_line if "architecture" in settings else 0)
    assert bool(context["branched"]) == ("--graphs" not in options)
    assert bool(context["replays"]) == ("--graphs" not in options) and context["side_copies"]


@pytest.mark.parametrize("split", ["layers", "experts"])
def test_two_cards_give_those_bits_too(tmp_path, model, emulated, fake, split):
    counts = fake(cards="2048,2048")
    given = ("--device", "cuda:0,cuda:1", "--split", split, *FEW_SLOTS, "--pcie-frac", 0.5)
    assert same_bits(run(tmp_path, model, PROMPT, *given, n=3).logits, emulated.logits)
    assert [(bool(c["launches"]), c["left"]) for c in counts()] == [(True, 0)] * 2


def test_kv_in_ram_is_reached_at_its_second_address(tmp_path, model, fake):
    tokens, given = range(5, 35), ("--device", "cuda", "--spec", 0)
    fake()
    plain = run(tmp_path, model, tokens, *given, n=6)
    got = run(tmp_path, model, tokens, *given, "--kv-resident", 32, n=6)
    assert same_bits(got.logits, plain.logits) and got.stats["kv_pages_fetched"]


def test_hip_gives_the_same_bits_wherever_experts_run(tmp_path, model, emulated, fake):
    fake()
    resident = run(tmp_path, model, PROMPT, "--device", "hip", "--spec", 0, n=3)
    got = run(tmp_path, model, PROMPT, "--device", "hip", *FEW_SLOTS, "--pcie-frac", 0.5, n=3)
    assert same_bits(got.logits, resident.logits) and got.stats["experts_copied"]
    assert got.output == emulated.output and "fake card 0 (HIP)" in got.log


@pytest.mark.parametrize(
    "device, settings, cause",
    [
        ("cuda", {"cards": 0}, "NVIDIA's driver finds no card (no device is detected)"),
        ("hip", {"cards": 0}, "no AMD card was found"),
        ("cuda:2", {"cards": "2048,2048"}, "there is no card cuda:2"),
        ("cuda", {"version": 12080}, "too old: it is for CUDA 12, and these kernels need 13"),
        ("cuda", {"architecture": 61}, "this build has no kernels for sm_61"),
        ("hip", {"architecture": 61}, "add it to HEARTH_HIP_ARCHITECTURES"),
        ("cuda", {"cards": 520}, "VRAM"),
        ("cuda", {"pin_kib": 1}, "of pinned RAM"),
        ("cuda", {"watchdog_ms": 1e-9}, "the launch timed out"),
        ("cuda", {"fails": "cuDevicePrimaryCtxRetain"}, "out of memory"),
        ("cuda", {"fails": "cuModuleLoadData"}, "cannot load the kernel gemv1 for sm_86: unknown"),
        ("cuda", {"fails": "cuMemAlloc_v2"}, "of VRAM for"),
        *(
            ("cuda", {"fails": call}, "unknown error")
            for call in """cuInit cuDeviceGetAttribute cuCtxSetCurrent cuStreamCreate cuEventCreate
            cuModuleGetFunction cuFuncSetAttribute cuLaunchKernelEx cuMemGetInfo_v2
            cuMemcpyHtoDAsync_v2 cuMemsetD8Async cuStreamQuery cuStreamBeginCapture_v2
            cuStreamEndCapture cuGraphInstantiateWithFlags cuGraphLaunch""".split()
        ),
    ],
)
def test_a_failure_names_its_cause(model, fake, device, settings, cause):
    fake(**settings)
    given = ("--device", device, "--max-context", 64, "--spec", 0)
    assert cause in refusal("run", model, "--raw", "-p", "a", "-n", 2, *given)


def test_without_a_card_each_makers_reason_is_given(model, fake):
    fake(cards=0)
    said = hearth("run", model, "--raw", "-p", "a", "-n", 1).stderr.decode()
    assert "NVIDIA's driver finds no card" in said and "no AMD card was found" in said


@pytest.mark.linux
def test_a_missing_or_old_driver_is_named(tmp_path, model, fake):
    def cause(library):
        shutil.copy(library, tmp_path / "libcuda.so.1")
        env = os.environ | {"LD_LIBRARY_PATH": str(tmp_path)}
        return refusal("info", model, "--device", "cuda", env=env)

    assert "the driver is too old: it lacks cuInit" in cause(BUILD / "hearth-emu.so")
    assert "no NVIDIA driver is installed" in cause(model)
