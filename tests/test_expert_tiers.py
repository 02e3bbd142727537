"""Experts in VRAM, in RAM and on the disk: one answer, and named faults."""

import json
import os
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from golden_models import QWEN35MOE, run, same_bits
from model_files import F16, Gguf, Tensor
from serving import Server, quick_model
from support import BUILD, CARD, WINE, hearth, refusal

PROMPT = [5, 6, 7, 8, 9]
SMALL = ("--expert-cache", 6, "--spec", 0, "--pool-workers", 2)
A_FEW_EXPERTS = 1e-4  # GiB

on_a_card = pytest.mark.parametrize("device", ["emu", CARD], indirect=True)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "model.gguf"
    hearth("convert", QWEN35MOE / "hf", path, "--type", "q8_0")
    return path


@pytest.fixture(scope="module")
def pack(model):
    return hearth("pack", model, model.with_name("experts.pack")).stdout.decode().strip()


def short_run(model, folder, *options, fails="", device="emu"):
    (folder / "tokens").write_text(" ".join(map(str, PROMPT)))
    command = [BUILD / "hearth-scripted", "run", model, "--tokens", folder / "tokens", "--json"]
    command += ["-n", 3, "--temp", 0, "--max-context", 64, "--device", device, *SMALL, *options]
    variables = {"TEST_FAILS": fails, "TEST_CUT": str(model), "XDG_CACHE_HOME": str(folder)}
    if fails in ("disk", "worker", "question", "answer"):
        variables["LSAN_OPTIONS"] = "detect_leaks=0"  # what a stalled part may touch is not freed
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        env=os.environ | variables,
        timeout=50,
    )


@pytest.fixture(scope="module")
def usual_output(model, tmp_path_factory):
    return json.loads(short_run(model, tmp_path_factory.mktemp("usual")).stdout)["output_ids"]


@on_a_card
def test_every_tier_gives_the_same_bits(tmp_path, device, model, pack):
    n = 4 if device == "emu" else 60
    plain = run(tmp_path, model, PROMPT, "--device", device, "--spec", 0, n=n)
    for options, used, unused in [
        ("--resident-experts --pcie-frac 0.5", "ahead_read experts_copied", ""),
        (
            "--stream-experts --checked-handshake on",
            "ssd_reads experts_cpu",
            "ahead_read experts_copied",
        ),
        (f"--resident-budget-gib {A_FEW_EXPERTS} --pcie-frac 1 --pack {pack}", "ssd_reads", ""),
        ("--resident-experts --io-prefetch off", "ssd_reads", "ahead_read"),
    ]:
        got = run(tmp_path, model, PROMPT, "--device", device, *SMALL, *options.split(), n=n)
        assert same_bits(got.logits, plain.logits), options
        assert all(got.stats[name] for name in used.split()), (options, got.stats)
        assert not any(got.stats[name] for name in unused.split()), (options, got.stats)


@on_a_card
@pytest.mark.parametrize("share", [1, 0.6])
def test_experts_that_have_landed_give_the_same_bits(tmp_path, device, model, share):
    given = (tmp_path, model, PROMPT, "--device", device, "--spec", 0)
    n = 14 if device == "emu" else 200
    got = run(*given, "--expert-cache", 20, "--pcie-frac", share, n=n)
    if "its VRAM is RAM" in got.log:  # so an expert that leaves it is on the disk
        assert got.stats["experts_landed"] == 0
    else:
        assert got.stats["experts_landed"] > n / 2
    assert same_bits(got.logits, run(*given, n=n).logits)


@pytest.mark.parametrize("device", [CARD], indirect=True)
def test_ten_thousand_windows_of_swapping(tmp_path, device, model):
    def sample(seed, options):
        options += " --max-context 4096 --temp 50 --top-k 0 --top-p 1 --ignore-eos --spec 0"
        given = ("--device", device, "--seed", seed, *options.split())
        return run(tmp_path, model, PROMPT, *given, n=3400, sampled=True)

    for seed, tier in enumerate(["", "--resident-experts", "--resident-budget-gib 1e-4"]):
        got = sample(seed, f"--expert-cache 6 --pcie-frac 0.5 --pool-workers 2 {tier}")
        assert got.stats["windows"] == 3399 and got.stats["experts_swapped"] > 0
        assert same_bits(got.logits, sample(seed, "").logits)


@on_a_card
@pytest.mark.linux("Wine keeps the pages")
def test_weights_that_the_card_holds_leave_ram(tmp_path, device):
    wide = Gguf(quick_model(tmp_path / "quick.gguf"))
    head = Tensor((64, 1 << 18), F16, bytes(32 << 20))
    wide.tensors |= {"token_embd.weight": head, "output.weight": head}
    path = wide.save(tmp_path / "wide.gguf")
    with Server(path, tmp_path, "--device", device, "--max-context", 64) as server:
        maps = Path(f"/proc/{server.process.pid}/smaps").read_text()
    resident_kib = int(re.search(r"wide\.gguf\n.*?\nRss: +(\d+)", maps, re.DOTALL)[1])
    assert resident_kib << 10 < len(head.data) / 2


def test_threads_read_where_io_uring_is_forbidden(tmp_path, model, usual_output):
    result = json.loads(short_run(model, tmp_path, "--stream-experts", fails="ring").stdout)
    assert result["output_ids"] == usual_output and result["stats"]["ssd_reads"]


@on_a_card
@pytest.mark.parametrize(
    "part, options, cause",
    [
        ("read", "--stream-experts", "model.gguf: cannot read expert"),
        ("disk", "--stream-experts", "the disk has not delivered an expert for 1 s"),
        ("worker", "", "the CPU's workers did not deliver their experts within 2 s"),
        ("question", "", "the card's request did not reach the CPU whole"),
        ("answer", "", "the CPU's reply did not reach the card whole"),
        ("file", "--stream-experts", "model.gguf"),
        ("file", "", "model.gguf"),
    ],
)
def test_a_fault_is_named_and_gives_no_token(tmp_path, device, model, part, options, cause):
    if WINE and part == "file":
        pytest.skip("a program on Windows cannot cut a mapped file")
    copy = shutil.copy(model, tmp_path)
    options = f"--checked-handshake on --pcie-frac 0 --miss-timeout 2 {options}".split()
    done = short_run(copy, tmp_path, *options, fails=part, device=device)
    assert (done.returncode, done.stdout) == (1, ""), done.stderr
    assert cause in done.stderr.splitlines()[-1]


@pytest.mark.parametrize(
    "damage, cause",
    [
        (lambda data: data[:-100], "the pack has"),
        (lambda data: data[:4096] + bytes(len(data) - 4096), "the pack is damaged"),
        (lambda data: data[:8] + b"\2" + data[9:], "a later hearth"),
        (lambda data: data[:16] + bytes(8) + data[24:], "another model"),
    ],
)
def test_a_torn_pack_is_reported_and_not_used(tmp_path, model, pack, usual_output, damage, cause):
    with open(pack, "rb") as whole:
        (tmp_path / "torn").write_bytes(damage(whole.read()))
    done = short_run(model, tmp_path, "--stream-experts", "--pack", tmp_path / "torn")
    assert cause in done.stderr and "it is not used" in done.stderr
    assert json.loads(done.stdout)["output_ids"] == usual_output


def test_pack_overwrites_nothing_else(model):
    assert "is not a pack" in refusal("pack", model, model)


def test_the_next_start_is_warm_unless_the_profile_is_torn(tmp_path, model, usual_output):
    def hits(done):
        assert json.loads(done.stdout)["output_ids"] == usual_output
        return json.loads(done.stdout)["stats"]["experts_hit"]

    frozen = ("--adapt-swaps", 0, "--no-prefill-borrow")
    cold = hits(short_run(model, tmp_path, *frozen))
    assert hits(short_run(model, tmp_path, *frozen)) > cold
    (profile,) = (tmp_path / "hearth").glob("experts-*.profile")
    profile.write_bytes(profile.read_bytes()[:-4])
    done = short_run(model, tmp_path, *frozen)
    assert "the profile is damaged; it is not used" in done.stderr
    assert hits(done) == cold


def test_tail_skip_drops_only_misses(tmp_path, model):
    base = ("--device", "emu", "--spec", 0, "--route-tail-skip", 1)
    plain = run(tmp_path, model, PROMPT, *base[:4], n=3)
    resident = run(tmp_path, model, PROMPT, *base, n=3)
    assert same_bits(resident.logits, plain.logits) and not resident.stats["experts_skipped"]
    missing = run(tmp_path, model, PROMPT, *base, "--expert-cache", 0, n=3)
    assert same_bits(missing.logits[: len(PROMPT)], plain.logits[: len(PROMPT)])
    assert not same_bits(missing.logits, plain.logits) and missing.stats["experts_skipped"]


def test_the_cpu_skips_as_a_card_without_a_cache_does(tmp_path, model):
    (tmp_path / "text").write_text("The ferry left at six.")

    def evaluate(*options):
        given = ("--spec", 3, "--max-context", 64, "--json", *options)
        return json.loads(hearth("eval", model, tmp_path / "text", *given).stdout)

    skipping, saved = ("--route-tail-skip", 1), tmp_path / "run"
    on_cpu = evaluate("--device", "cpu", *skipping, "--save", saved)
    on_card = evaluate("--device", "emu", *skipping, "--expert-cache", 0, "--against", saved)
    whole = evaluate("--device", "cpu", "--against", saved)
    assert 0 == whole["skipped_share"] < on_cpu["skipped_share"] == on_card["skipped_share"]
    assert on_card["kl"] < whole["kl"] / 10


def test_the_plan_tells_where_experts_go(model):
    def plan(*options):
        return hearth(
            "info", model, "--device", "emu", "--expert-cache", 6, *options
        ).stdout.decode()

    assert "read in place" in plan() and "\ndisk " not in plan()
    assert "of those that VRAM lacks" in plan("--resident-experts")
    assert "\ndisk     experts" in plan("--stream-experts")
    assert "nothing to read ahead" in plan("--io-prefetch", "on")


@pytest.mark.parametrize("where", ["cpu", "emu"])
def test_the_plan_names_skipping(model, where):
    text = hearth("info", model, "--device", where, "--route-tail-skip", 1).stdout.decode()
    assert "below rank 1 is dropped (changes answers)" in text and "do nothing" not in text


def test_a_plan_for_a_card_that_is_not_here(model):
    text = hearth("info", model, "--vram-budget-mib", 1 << 20).stdout.decode()
    assert "a supposed card" in text and f"VRAM     of {1 << 20} MiB" in text
    assert "supposed" not in hearth("info", model).stdout.decode()
    ran = hearth("run", model, "--raw", "-p", "a", "-n", 1, "--vram-budget-mib", 1 << 20)
    assert b"supposed" not in ran.stderr
