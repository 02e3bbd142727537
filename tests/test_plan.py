"""With no options, hearth finds the right card and makes a plan that suits a coding agent."""

import json
import shutil
import subprocess
import sys

import pytest
from golden_models import QWEN35MOE
from support import BUILD, ROOT, hearth, refusal

MIB = 1 << 20


def hollow_twin(preset, folder):
    command = [sys.executable, ROOT / "tools/make_twin.py", preset, folder, "--hollow"]
    subprocess.run(command, check=True, capture_output=True)
    return folder


@pytest.fixture(scope="module")
def twin(tmp_path_factory):
    return hollow_twin("iq3_xxs", tmp_path_factory.mktemp("twin"))


def plan(model, *options, **driver):
    return json.loads(hearth("info", model, "--json", *options, driver=driver).stdout)["plan"]


def for_pc(model, vram_gib, ram_gib, *options):
    return plan(model, "--vram-budget-mib", vram_gib << 10, "--ram-gib", ram_gib, *options)


def test_a_small_card_keeps_its_experts_in_a_long_context(twin):
    got = for_pc(twin, 12, 56)
    assert got["context"] == 262144 and got["kv_resident"] < got["context"]
    assert got["experts_at_full_context"] >= 5800 * MIB and not got["experts_on_disk"]


def test_64_gb_hold_the_larger_model_and_an_agents_context(tmp_path):
    got = for_pc(hollow_twin("iq3_s", tmp_path), 12, 56)
    assert got["context"] >= 131072 and not got["experts_on_disk"]
    assert got["experts_in_ram"] + got["kv_in_ram"] < 56 << 30


def test_the_context_shrinks_with_ram_and_with_more_sequences(twin):
    assert for_pc(twin, 12, 28)["context"] == 131072
    assert for_pc(twin, 12, 8)["context"] == 65536
    four = for_pc(twin, 12, 56, "--parallel", 4)
    assert four["context"] == 131072 and four["state"] == 4 * for_pc(twin, 12, 56)["state"]
    assert plan(twin, "--device", "cpu", "--ram-gib", 56)["context"] == 262144


def test_a_card_that_holds_everything_keeps_its_kv(twin):
    got = for_pc(twin, 96, 56)
    assert got["context"] == got["kv_resident"] == 262144 and not got["kv_in_ram"]


def test_the_users_values_win(twin):
    assert for_pc(twin, 12, 56, "--max-context", 5000)["context"] == 5000
    assert for_pc(twin, 12, 56, "--kv-resident", 65536)["kv_resident"] == 65536
    never = for_pc(twin, 12, 56, "--kv-resident", 0)
    assert not never["kv_in_ram"] and never["kv"] <= never["experts"] / 2


def test_a_plan_needs_no_module(tmp_path, twin):
    program = shutil.copy(BUILD / "hearth", tmp_path)
    text = subprocess.check_output([program, "info", twin, "--vram-budget-mib", "12288"], text=True)
    assert "a supposed card" in text and "VRAM     of 12288 MiB" in text


@pytest.mark.parametrize(
    "cards, asked, chosen",
    [
        ("cuda 8192;cuda 16384", "auto", "cuda:1"),
        ("cuda 8192;hip 20000 integrated;hip 16384", "auto", "hip:1"),
        ("cuda 8192;hip 20000 integrated;hip 16384", "cuda", "cuda:0"),
        ("cuda 24576 broken;cuda 8192", "auto", "cuda:1"),
        ("cuda 16384;cuda 8192", "cuda:1", "cuda:1"),
        ("hip 20000 integrated", "auto", "hip:0"),
    ],
)
def test_the_right_card_is_chosen(cards, asked, chosen):
    assert plan(QWEN35MOE, "--device", asked, TEST_CARDS=cards)["device"] == chosen


def test_a_card_that_cannot_be_used_is_named():
    def said(asked, cards, status=1):
        return refusal("info", QWEN35MOE, "--device", asked, status=status, driver=cards)

    cards = {"TEST_CARDS": "cuda 8192 broken;cuda 4096"}
    assert "there is no card cuda:2; the last is cuda:1" in said("cuda:2", cards)
    assert "cuda:0, a test card: it is broken" in said("cuda:0", cards)
    for wrong in ["cuda:", "cuda:x", "cpu:0", "vulkan:0"]:
        assert "a card such as cuda:1" in said(wrong, cards, status=2)
    ran = hearth("run", QWEN35MOE, "--raw", "-p", "a", "-n", 1, driver=cards)
    assert b"cuda:0, a test card: it is broken; it is not used" in ran.stderr


def test_a_card_with_a_screen_leaves_more_free(tmp_path):
    def left(card, *options):
        got = plan(QWEN35MOE, *options, TEST_CARDS=card, TEST_SYSFS=tmp_path)
        return 8192 - got["vram_budget"] // MIB

    connector = tmp_path / "bus/pci/devices/0000:0a:00.0/drm/card1/card1-DP-2"
    connector.mkdir(parents=True)
    (connector / "status").write_text("disconnected\n")
    assert (left("cuda 8192"), left("cuda 8192 screen")) == (512, 1536)
    (connector / "status").write_text("connected\n")
    assert (left("cuda 8192"), left("cuda 8192", "--vram-reserve-mib", 100)) == (1536, 100)


def test_vram_that_goes_after_the_plan_is_not_taken():
    def misses(card):
        given = ("--raw", "-p", "a", "-n", 1, "--json", "--max-context", 64)
        given += ("--vram-reserve-mib", 0, "--no-prefill-borrow")
        done = hearth("run", QWEN35MOE, *given, driver={"TEST_CARDS": card})
        stats = json.loads(done.stdout)["stats"]
        return stats["experts_cpu"] + stats["experts_copied"]

    assert not misses("cuda 1024") and misses("cuda 1024 shrinking")


def test_an_integrated_cards_memory_is_counted_once(twin):
    card = {"TEST_CARDS": "hip 31744 integrated"}
    got = plan(twin, "--ram-gib", 56, **card)
    assert got["vram_budget"] + got["experts_in_ram"] + got["kv_in_ram"] < 56 << 30
    assert not got["experts_on_disk"]
    assert plan(twin, "--ram-gib", 24, **card)["vram_budget"] < 24 << 30
    alone = hearth("pull", "--list", "--ram-gib", 56, "--device", "cpu").stdout
    shared = hearth("pull", "--list", "--ram-gib", 56, driver=card).stdout
    assert shared.splitlines()[1:] == alone.splitlines()[1:]


# ---- Several cards


def shares(twin, cards, *options):
    """Each card that is used with its count of layers, and what `info` says."""
    got = plan(twin, "--ram-gib", 60, *options, TEST_CARDS=cards)["cards"]
    told = hearth("info", twin, "--ram-gib", 60, *options, driver={"TEST_CARDS": cards}).stdout
    return " ".join(f"{card['id']}={card['layers']}" for card in got), told.decode()


@pytest.mark.parametrize(
    "cards, options, used, why",
    [
        ("cuda 16384;cuda 16384", "", "cuda:1=25 cuda:0=23", "near enough in speed"),
        ("cuda 24576;cuda 12288", "", "cuda:1=16 cuda:0=32", "near enough in speed"),
        ("cuda 16384;cuda 12288 slow", "", "cuda:0=48 cuda:1=0", "would hold up prompts"),
        ("cuda 16384;cuda 12288 narrow", "", "cuda:0=48 cuda:1=0", "would hold up prompts"),
        ("cuda 12288;hip 16384", "", "hip:0=48 cuda:0=0", "another maker's"),
        ("cuda 24576 slow;cuda 12288", "", "cuda:1=48 cuda:0=0", "would hold up prompts"),
        ("cuda 16384;cuda 16384;cuda 8192 slow", "", "cuda:1=25 cuda:0=23", "slow the others"),
        ("cuda 16384;cuda 8192 crawling", "", "cuda:0=48", "cuda:1, is not used: its memory"),
        ("cuda 16384;cuda 2048", "", "cuda:0=48", "too little VRAM"),
        ("cuda 16384;cuda 8192 broken", "", "cuda:0=48", "it is broken"),
        ("cuda 16384;hip 16384 integrated", "", "cuda:0=48", ""),
        ("cuda 65536;cuda 16384", "", "cuda:0=48", "since it holds all"),
        ("cuda 16384;cuda 16384", "--vram-budget-mib 12288", "cuda:0=48", ""),
        ("cuda 16384;cuda 16384", "--device cuda:1", "cuda:1=48", ""),
        ("cuda 16384;cuda 16384", "--split experts", "cuda:0=48 cuda:1=0", "as asked"),
        ("cuda 16384;hip 16384", "--device hip:0,cuda:0", "hip:0=48 cuda:0=0", "another maker's"),
        ("cuda 16384;hip 16384", "--device hip,cuda --split layers", "hip:0=25 cuda:0=23", ""),
        ("cuda 16384;cuda 16384", "--vram-budget-mib 15000,9000", "cuda:0=33 cuda:1=15", ""),
        ("cuda 16384;cuda 16384", "--gpus 1,0 --layer-split 18", "cuda:1=18 cuda:0=30", ""),
        ("cuda 16384;cuda 16384", "--gpus all --peer-device 1", "cuda:0=48 cuda:1=0", ""),
    ],
)
def test_which_cards_get_what(twin, cards, options, used, why):
    got, told = shares(twin, cards, *options.split())
    assert got == used and why in told, told


def test_two_cards_hold_over_twice_the_experts_and_ram_need_not(twin):
    def planned(budgets, *options):
        return plan(twin, "--vram-budget-mib", budgets, "--max-context", 131072, *options)

    one, two = planned("16384", "--ram-gib", 60), planned("16384,16384", "--ram-gib", 60)
    assert two["experts"] > 2 * one["experts"] and two["state"] == one["state"]
    assert two["experts_in_ram"] == one["experts_in_ram"]
    assert planned("16384", "--ram-gib", 30)["experts_on_disk"]
    for way in ["layers", "experts"]:
        assert not planned("16384,16384", "--ram-gib", 30, "--split", way)["experts_on_disk"]


@pytest.mark.parametrize(
    "options, status, cause",
    [
        ("--device cuda:0,cuda:5", 1, "there is no card cuda:5"),
        ("--device cuda:0,hip:0", 1, "device hip"),
        ("--device cuda,cuda,cuda", 1, "no card is left for place 3"),
        ("--device cuda:0,cuda:0", 1, "cuda:0 has one"),
        ("--device cuda,cuda --vram-budget-mib 16000,600 --split layers", 1, "device cuda:1"),
        ("--device cuda,cuda --vram-budget-mib 16000,60 --split experts", 1, "device cuda:1"),
        ("--device cuda,cuda --layer-split 48", 1, "--layer-split needs"),
        ("--device cuda,cuda --layer-split 8,16", 1, "--layer-split needs"),
        ("--device cuda,cuda --vram-budget-mib 1,2,3", 2, "lists 2 cards"),
        ("--device cuda,cpu", 2, "--device takes"),
        ("--device cuda,", 2, "--device takes"),
        ("--layer-split 8 --split experts", 2, "exclude each other"),
    ],
)
def test_a_card_that_will_not_do_is_named(twin, options, status, cause):
    cards = {"TEST_CARDS": "cuda 16384;cuda 16384"}
    done = hearth("info", twin, "--ram-gib", 60, *options.split(), status=status, driver=cards)
    assert cause in done.stderr.decode()
