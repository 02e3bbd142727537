"""Several cards give one card's bits, either way and for any shares. See also test_plan.py."""

import re

import pytest
from golden_models import QWEN4EXP, QWEN35MOE, converted, expected, run, same_bits
from model_files import Gguf
from serving import ENDLESS, TEXT, Server
from support import CARD

PROMPT = expected(QWEN4EXP)["prompt"][:7].tolist()
slow = pytest.mark.slow


@pytest.fixture(scope="module")
def flash(tmp_path_factory):
    return converted(tmp_path_factory, QWEN4EXP)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return converted(tmp_path_factory, QWEN35MOE)


@pytest.fixture(scope="module")
def alone(model, tmp_path_factory):
    return run(tmp_path_factory.mktemp("run"), model, PROMPT, "--device", "emu", "--spec", 2, n=5)


def works_everywhere(stats):
    cards = stats["cards"]
    assert len(cards) > 1 and all(c["kernel_launches"] and c["experts_hit"] for c in cards), cards
    assert sum(card["experts_hit"] for card in cards) == stats["experts_hit"]


# ---- The same bits


def test_three_cards_read_flash_next_as_a_pipeline(tmp_path, flash):
    """The n-gram layer is on the second card, and the first has no KV."""
    given = (tmp_path, flash, PROMPT, "--spec", 1, "--expert-cache", 40)
    plain = run(*given, "--device", "emu", n=2)
    got = run(*given, "--device", "emu,emu,emu", "--layer-split", "1,3", "--prefill", 2, n=2)
    assert same_bits(got.logits, plain.logits)
    assert [card["layers"] for card in got.stats["cards"]] == [1, 2, 1]
    assert got.stats["drafted"] == plain.stats["drafted"]
    works_everywhere(got.stats)


LAYERS, EXPERTS = "emu,emu --split layers", "emu,emu64 --split experts"


@pytest.mark.parametrize(
    "options, used, driver",
    [
        (f"{LAYERS} --expert-cache 20 --pcie-frac 0.5 --prefill 3", "experts_cpu", None),
        (f"{LAYERS} --expert-cache 12 --resident-budget-gib 1e-4", "ssd_reads", None),
        (f"{LAYERS} --expert-cache 12 --pcie-frac 0", "windows_repeated", {"TEST_LATE": 2}),
        (f"{LAYERS} --expert-cache 12 --pcie-frac 1", "experts_copied", {"TEST_PIN_KIB": 2400}),
        (f"{EXPERTS} --expert-cache 20 --pcie-frac 0.5", "experts_cpu experts_copied", None),
        (f"{EXPERTS} --expert-cache 20 --stream-experts --checked-handshake on", "ssd_reads", None),
        (f"{EXPERTS} --expert-cache 20 --host-experts off", "experts_copied", None),
        ("emu,emu,emu16 --split experts", "", None),
        (
            "emu,emu --split experts --expert-cache 20 --pcie-frac 0",
            "windows_repeated",
            {"TEST_LATE": 2},
        ),
    ],
)
def test_one_cards_bits(tmp_path, model, alone, options, used, driver):
    given = ("--spec", 2, "--pool-workers", 2, "--device", *options.split())
    got = run(tmp_path, model, PROMPT, *given, n=5, driver=driver)
    assert same_bits(got.logits, alone.logits)
    assert all(got.stats[name] == alone.stats[name] for name in ["drafted", "accepted"])
    assert all(got.stats[name] for name in used.split()), got.stats
    works_everywhere(got.stats)


def pair_of(device, way):
    if device == "emu":
        return ("--device", "emu,emu", "--split", way)
    return ("--device", f"{device}:0,{device}:0", "--vram-budget-mib", 4096, "--split", way)


ways = pytest.mark.parametrize("way", ["layers", "experts"])
slow_or_on_a_card = pytest.mark.parametrize(
    "device", [pytest.param("emu", marks=slow), CARD], indirect=True
)


@ways
@slow_or_on_a_card
def test_streamed_kv_and_every_cut(tmp_path, flash, device, way):
    tokens = expected(QWEN4EXP)["prompt"][: 38 if device == "emu" else 150]
    plain = run(tmp_path, flash, tokens, "--device", device, "--spec", 0, n=6)
    given = (*pair_of(device, way), "--kv-resident", 32, "--expert-cache", 20, "--spec", 2)
    for cut in [1, 2, 3] if way == "layers" else ["auto"]:
        got = run(tmp_path, flash, tokens, *given, "--layer-split", cut, "--prefill", 9, n=6)
        assert same_bits(got.logits, plain.logits), cut


def two_layers(model, path):
    cut = Gguf(model)
    cut.tensors = {k: v for k, v in cut.tensors.items() if not re.match(r"blk\.[2-9]", k)}
    cut.keys |= {"qwen35moe.block_count": 2, "qwen35moe.nextn_predict_layers": 0}
    cut.keys["qwen35moe.context_length"] = 16384
    return cut.save(path)


@slow_or_on_a_card
def test_a_prompt_long_enough_to_prefetch(tmp_path, model, device):
    path = two_layers(model, tmp_path / "two.gguf")
    tokens = [5 + i * i % 200 for i in range(2050 if device == "emu" else 7000)]
    given = (tmp_path, path, tokens, "--max-context", 8192, "--spec", 0, "--prefill", 2048)
    plain = run(*given, "--device", device, n=2)
    for way in ["layers", "experts"]:
        got = run(*given, *pair_of(device, way), "--expert-cache", 8, n=2)
        assert same_bits(got.logits, plain.logits), way


@slow_or_on_a_card
def test_ten_thousand_steps_of_swapping(tmp_path, model, device):
    path, steps = two_layers(model, tmp_path / "two.gguf"), 10_000
    options = "--max-context 16384 --temp 50 --top-k 0 --top-p 1 --seed 1 --ignore-eos --spec 0"
    given, asked = (tmp_path, path, PROMPT, *options.split()), {"n": steps + 1, "sampled": True}
    plain = run(*given, "--device", device, **asked)
    for way in ["layers", "experts"]:
        got = run(*given, *pair_of(device, way), "--expert-cache", 8, "--pcie-frac", 0.5, **asked)
        assert same_bits(got.logits, plain.logits), way
        moved = got.stats["experts_swapped"] + got.stats["experts_landed"]
        assert got.stats["windows"] == steps and moved > steps / 2, got.stats
        works_everywhere(got.stats)


def test_the_routing_dump_and_the_profile_are_the_whole_models(tmp_path, model):
    saved = []
    for device in ["emu", "emu,emu"]:
        dump, profile = tmp_path / f"{device}.routing", tmp_path / f"{device}.profile"
        given = ("--device", device, "--dump-routing", dump, "--expert-profile-save", profile)
        run(tmp_path, model, PROMPT, *given, "--spec", 0, "--prefill", 4, n=2)
        saved.append((dump.read_text(), profile.read_bytes()))
    assert saved[0] == saved[1]


# ---- Serving


def complete(server, prompt):
    body = {"prompt": prompt, "max_tokens": 2, "seed": 1, "logprobs": 3} | ENDLESS
    reply = server.ask(TEXT, body)
    return reply["choices"], reply["usage"]["prompt_tokens_details"]["cached_tokens"]


def test_a_conversation_moves_from_one_card_to_three_and_sleeps_there(tmp_path, model):
    prompt = list(range(5, 14))
    with Server(model, tmp_path, "--device", "emu", "--spec", 0) as server:
        complete(server, prompt[:-2])
    with Server(model, tmp_path, "--device", "emu,emu,emu", "--spec", 0) as server:
        got = complete(server, prompt)
        assert got[1] == len(prompt) - 3
        server.ask("/sleep", b"")
        assert complete(server, prompt)[0] == got[0]
        cards = server.ask("/status")["cards"]
        assert [card["id"] for card in cards] == ["emu:0", "emu:1", "emu:2"]
        assert all(card["experts_hit"] for card in cards)
        metrics = server.open("/metrics").read().decode()
        assert 'hearth_card_experts_hit_total{card="emu:2"}' in metrics
    with Server(model, tmp_path, "--device", "emu", "--spec", 0, "--prompt-cache", 0) as server:
        assert complete(server, prompt) == (got[0], 0)


@ways
def test_a_lost_card_is_named_and_no_conversation_is_lost(tmp_path, model, way):
    prompt, loss = list(range(5, 14)), tmp_path / "loss"
    env = {"TEST_CARDS": "cuda 8192;cuda 8192 frail", "TEST_LOSS": str(loss)}
    options = ("--device", "cuda:0,cuda:1", "--split", way, "--spec", 0)
    with Server(model, tmp_path, *options, env=env) as server:
        right = complete(server, prompt)[0]
        complete(server, [9, 8, 7])
        loss.touch()
        failure = server.ask(TEXT, {"prompt": [1, 2, 3], "max_tokens": 2}, 500)
        assert "cuda:1" in failure["error"]["message"]
        assert server.process.wait(30) == 1 and "cuda:1" in server.log().splitlines()[-1]
    loss.unlink()
    with Server(model, tmp_path, *options, env=env) as server:
        answer, cached = complete(server, prompt)
        assert answer == right and cached == len(prompt) - 1
