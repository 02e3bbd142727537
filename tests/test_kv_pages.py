"""The KV cache takes its pages from the experts, gives them back, and streams from RAM."""

import json
import os
import re

import numpy as np
import pytest
from golden_models import QWEN4EXP, expected, run, same_bits
from model_files import F32, Gguf, Tensor
from serving import ENDLESS, TEXT, Server, body_for, wait_for
from support import CARD, GOLDEN, hearth, refusal, unit_program

EXPERTS = 384

on_a_card = pytest.mark.parametrize("device", ["emu", CARD], indirect=True)


@pytest.fixture(scope="module")
def crowded(tmp_path_factory):
    """The golden model with so many experts that a small budget cannot hold them."""
    model, random = Gguf(QWEN4EXP / "model.gguf"), np.random.default_rng(1)
    for name, t in model.tensors.items():
        if "_exps." in name:
            model.tensors[name] = Tensor((*t.shape[:2], EXPERTS), t.type, t.data * (EXPERTS // 16))
        elif name.endswith("ffn_gate_inp.weight"):
            rows = random.normal(0, 0.1, (EXPERTS, t.shape[0])).astype("<f4")
            model.tensors[name] = Tensor((t.shape[0], EXPERTS), F32, rows.tobytes())
    model.keys["qwen4exp.expert_count"] = EXPERTS
    return model.save(tmp_path_factory.mktemp("model") / "crowded.gguf")


def least_budget(model, *options):
    line = refusal("info", model, *options, "--vram-budget-mib", 5)
    return "--vram-budget-mib", int(re.search(r"needs (\d+) MiB of VRAM", line)[1])


def plan(model, *options):
    return json.loads(hearth("info", model, "--json", *options).stdout)["plan"]


def test_the_plan_leaves_unused_context_to_the_experts(crowded):
    options = ("--device", "emu", "--prefill", 64, "--max-context", 2048, "--kv", "fp16")
    options += least_budget(crowded, *options)
    whole, streamed = plan(crowded, *options), plan(crowded, *options, "--kv-resident", 100)
    assert whole["kv"] >= 2048 * 2 * 2048 and whole["kv_in_ram"] == 0
    assert whole["experts"] == whole["experts_at_full_context"] + whole["kv"]
    assert streamed["kv"] < whole["kv"] / 8 and streamed["kv_in_ram"] == 2048 * 2 * 2048
    text = hearth("info", crowded, *options, "--kv-resident", 100).stdout.decode()
    growth = r"grows by 32 tokens .* leaving experts \d+; past 128 tokens, also to 8 "
    assert re.search(growth, text)


@pytest.mark.parametrize("borrow", [True, False])
def test_the_plan_counts_in_ram_the_experts_that_a_prompt_displaces(crowded, borrow):
    options = ("--device", "emu", "--prefill", 64, "--max-context", 2048)
    options += least_budget(crowded, *options)
    every_expert = plan(crowded, *options)["experts_in_ram"]
    options += ("--resident-experts", "--prefill-borrow" if borrow else "--no-prefill-borrow")
    stored = plan(crowded, *options)
    lent = stored["prompt_buffers"] if borrow else 0
    assert stored["experts_in_ram"] == every_expert - stored["experts_at_full_context"] + lent
    assert stored["experts_on_disk"] == 0


@on_a_card
def test_a_conversation_borrows_slots_and_returns_them(tmp_path, device, crowded):
    def ask(server, prompt):
        body = body_for(TEXT, prompt, 3, temperature=0, logprobs=5, **ENDLESS)
        return server.ask(TEXT, body)["choices"]

    def in_vram(server):
        wait_for(lambda: server.figure("requests_running") == 0)
        return "".join(server.figure("experts")).count("v")

    long, short = list(range(100, 131)), [5, 6]  # the first takes a page while it is answered
    options = ("--device", device, "--max-context", 2048, "--prefill", 64, "--spec", 0)
    kept = ("--prompt-cache", 0, "--expert-profile", "none")
    with Server(crowded, tmp_path, *options, *kept, program="hearth") as server:
        wanted = [ask(server, short), ask(server, long)]
    budget = least_budget(crowded, *options)
    with Server(crowded, tmp_path, *options, *kept, *budget, program="hearth") as server:
        wait_for(lambda: "the expert cache is full" in server.log())
        empty = in_vram(server)
        assert ask(server, short) == wanted[0]
        one_page = in_vram(server)
        assert ask(server, long) == wanted[1]
        assert in_vram(server) < one_page < empty
        assert ask(server, short) == wanted[0]
        assert in_vram(server) == one_page


@pytest.mark.parametrize("device", [CARD], indirect=True)
def test_only_a_sequence_that_outgrows_its_cells_fetches(tmp_path, device):
    tokens, options = list(expected(QWEN4EXP)["prompt"]) * 3, ("--device", device, "--spec", 3)
    plain = run(tmp_path, QWEN4EXP, tokens[:400], *options, n=60)
    fetched = []
    for resident in (1, 256, 480):
        got = run(tmp_path, QWEN4EXP, tokens[:400], *options, "--kv-resident", resident, n=60)
        assert same_bits(got.logits, plain.logits)
        fetched.append(got.stats["kv_pages_fetched"])
    assert fetched[0] > fetched[1] > fetched[2] == plain.stats["kv_pages_fetched"] == 0


@on_a_card
def test_pages_on_a_card(device):
    """test_unit.py runs the same program on the CPU."""
    variables = {**os.environ, "HEARTH_TEST_DEVICE": device, "HEARTH_GOLDEN": str(GOLDEN)}
    unit_program("test_kv_pages", env=variables)
