"""What a released hearth stored still opens. See released/README.md."""

import json
import os
import shutil

import pytest
from golden_models import QWEN35MOE
from model_files import Gguf
from serving import TEXT, Server, body_for
from support import ROOT, hearth
from test_routing_replay import rates

RELEASED = ROOT / "tests/released"
(PROFILE,) = RELEASED.glob("*.profile")
PROMPT, OUTPUT = [5, 6, 7, 8, 9], [52, 45, 72]


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    """The golden model's one layer that attends."""
    cut = Gguf(QWEN35MOE / "model.gguf")
    cut.tensors = {
        name.replace("blk.2.", "blk.0."): tensor
        for name, tensor in cut.tensors.items()
        if name.startswith("blk.2.") or not name.startswith("blk.")
    }
    cut.keys |= {
        "qwen35moe.block_count": 1,
        "qwen35moe.nextn_predict_layers": 0,
        "qwen35moe.full_attention_interval": 1,
    }
    return cut.save(tmp_path_factory.mktemp("model") / "model.gguf")


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path))
    (tmp_path / "hearth").mkdir()
    (tmp_path / "tokens").write_text(" ".join(map(str, PROMPT)))
    return tmp_path / "hearth"


def stats(model, home, *options):
    given = ("--tokens", home.parent / "tokens", "-n", 3, "--temp", 0, "--json", "--device", "emu")
    done = hearth("run", model, *given, *options)
    assert b"not used" not in done.stderr and json.loads(done.stdout)["output_ids"] == OUTPUT
    return json.loads(done.stdout)["stats"]


def test_pack_1(model, home):
    options = ("--expert-cache", 0, "--stream-experts", "--pack", RELEASED / "experts.pack")
    assert stats(model, home, *options)["ssd_reads"]
    assert len(list(home.glob("packs/*.checked"))) == 1


def test_profile_1(model, home):
    def hits(*options):
        frozen = ("--expert-cache", 3, "--adapt-swaps", 0, "--no-prefill-borrow")
        return stats(model, home, *frozen, *options)["experts_hit"]

    unsaved = ("--expert-profile-save", "none")
    cold, warm = hits(*unsaved), hits(*unsaved, "--expert-profile", PROFILE)
    assert warm > cold
    shutil.copy(PROFILE, home)
    assert [hits(), hits()] == [warm, warm]
    (migrated,) = home.glob("*.profile")
    assert migrated.read_bytes()[8] == 2


def test_tuning_file_1(model, home):
    shutil.copytree(RELEASED / "tuning", home / "tuning")
    done = hearth("info", model, "--device", "emu")
    assert b"tuned    --graphs off\n" in done.stdout + done.stderr


def test_saved_run_1(model, tmp_path):
    (tmp_path / "text").write_text("The ferry left at six.")
    options = ("--device", "cpu", "--json", "--against", RELEASED / "eval.run")
    got = json.loads(hearth("eval", model, tmp_path / "text", *options).stdout)
    assert got["tokens"] == 18 and got["kl_worst"] < 1e-4


def test_routing_dump_1():
    got = rates(RELEASED / "routing.txt", 3)
    assert (got["lru"], got["static"], got["optimum"]) == (50, 66.7, 66.7)


def test_checkpoint_1_is_reported_and_computed_again(model, tmp_path):
    saved = list(shutil.copytree(RELEASED / "prompts", tmp_path / "prompts").iterdir())
    for path in saved:
        os.utime(path)
    with Server(model, tmp_path, program="hearth") as server:
        reply = server.ask(TEXT, body_for(TEXT, PROMPT, 3, temperature=0))
        assert "saved conversations cannot be used" in server.log()
    assert reply["usage"]["prompt_tokens_details"]["cached_tokens"] == 0
    assert reply["choices"][0]["text"] == "UNi"
    assert all(path.exists() for path in saved)
