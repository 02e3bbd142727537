"""What hearth tells of a model on the hub before it fetches any weights."""

import json

import pytest
from golden_models import QWEN4EXP
from model_files import F32, Checkpoint, Gguf, Tensor
from pulling import DRAFT, ISTA, MODEL, checkpoint_files, drop, pull, shards, status, stored
from support import GOLDEN, hearth, refusal


def test_info_plans_for_a_model_that_is_not_here(hub, tmp_path):
    trunk, draft = ((QWEN4EXP / name).read_bytes() for name in ("model.gguf", "mtp-model.gguf"))
    hub.upload(ISTA, {"m-IQ3_S.gguf": trunk})
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": draft})
    hub.upload("acme/m", shards(tmp_path, "m-Q8_0"))
    card = ["--ram-gib", 16, "--vram-budget-mib", 4096]
    for name, local in (("flash-next-iq3_s", QWEN4EXP), ("acme/m", GOLDEN / "qwen35moe-tiny")):
        for options in ([], ["--mtp", "none", "--hc-q8"], ["--rope-scale", 4, "--json"]):
            remote = hearth("info", name, *card, *options)
            assert remote.stdout == hearth("info", local, *card, *options).stdout
            assert f"`hearth pull {name}` fetches".encode() in remote.stderr
    assert (hub.downloads(), stored()) == ([], [])
    assert set(hub.head_ranges()) <= {
        "bytes=0-262143",
        f"bytes=0-{(tmp_path / 'shard').stat().st_size - 1}",
    }


def test_info_keeps_mistyped_paths_from_the_hub(hub, tmp_path):
    (tmp_path / "models").mkdir()
    for path in ("models/absent", "acme/absent.gguf"):
        assert "no such file" in refusal("info", path, cwd=tmp_path)
    assert hub.requests == []
    assert "no such file here: acme/absent: " in refusal("info", "acme/absent")
    hub.upload("acme/m", checkpoint_files(Checkpoint(tmp_path / "m")))
    assert "is a checkpoint" in refusal("info", "acme/m")


def test_pull_shows_the_plan_first(hub):
    hub.faults = [status(404)]
    log = hearth("pull", "acme/m", "--vram-budget-mib", 4096, status=1).stderr.decode()
    assert log.index("model    qwen35moe") < log.index("VRAM     of 4096") < log.index("fetching")
    done = hearth("pull", "acme/m", "--vram-budget-mib", 1)
    assert b"runs this model, but not here and now" in done.stderr and stored() == ["m-Q8_0.gguf"]


@pytest.mark.parametrize("ranges", [True, False])
def test_a_long_header_is_read_to_its_end(ranges, hub, tmp_path):
    model = Gguf(GOLDEN / "qwen35moe-tiny/model.gguf")
    model.keys["general.description"] = "x" * 300_000
    hub.upload("acme/m", {"m.gguf": model.save(tmp_path / "m").read_bytes()})
    hub.head_faults = [drop(1000, ranges=ranges)] + 2 * [drop(None, ranges=ranges)]
    assert json.loads(hearth("info", "acme/m", "--json").stdout)["layers"] == 3
    assert hub.head_ranges() == ["bytes=0-262143", "bytes=0-262143", "bytes=0-2097151"]


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        (
            {},
            {"output_norm.weight": Tensor((64,), 77, bytes(64))},
            "output_norm.weight has type 77",
        ),
        ({}, {"blk.1.odd": Tensor((8,), F32, bytes(32))}, "tensor blk.1.odd"),
        ({"qwen35moe.ssm.conv_kernel": 3}, {}, "qwen35moe.ssm.conv_kernel is 3"),
        ({"tokenizer.ggml.pre": "tekken"}, {}, "tokenizer.ggml.pre"),
    ],
)
def test_what_cannot_run_is_refused_at_once_with_what_can(keys, tensors, cause, hub, tmp_path):
    model = Gguf(GOLDEN / "qwen35moe-tiny/model.gguf")
    model.keys, model.tensors = model.keys | keys, model.tensors | tensors
    odd = model.save(tmp_path / "m").read_bytes()
    hub.upload("acme/m", {"m-Q4_K_M.gguf": odd})
    for command in ("pull", "info"):
        line = refusal(command, "acme/m")
        assert cause in line and line.endswith("`hearth pull --list` names files that run")
    others = {"m-F16.gguf": MODEL + bytes(9999), "m-Q4_K_S.gguf": odd, "m-Q5_0.gguf": MODEL}
    hub.upload("acme/m", {"m-Q4_K_M.gguf": odd} | others)
    line = refusal("pull", "acme/m")
    assert cause in line and "m-Q5_0.gguf runs" in line
    assert (hub.downloads(), stored()) == ([], [])
    assert pull(*line.split("`")[1].split()[2:]).name == "m-Q5_0.gguf"


def test_a_later_shard_or_a_cut_upload_is_refused_at_once(hub, tmp_path):
    files = shards(tmp_path, "m-Q8_0")
    second = "m-Q8_0-00002-of-00002.gguf"
    for data, cause in ((files[second][:-64], "its tensors need"), (b"<html>", "HTML page")):
        hub.upload("acme/m", files | {second: data})
        line = refusal("pull", "acme/m")
        assert second in line and cause in line
    assert hub.downloads() == []
