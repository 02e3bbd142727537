"""`hearth list` and `hearth rm`, on models that `pull` has fetched."""

import os
from pathlib import Path

import pytest
from pulling import MODEL, OTHER, pull, shards
from support import hearth, refusal


def listed_names():
    return [row.split()[0] for row in hearth("list").stdout.decode().splitlines()[1:]]


def test_list_names_what_rm_removes(hub, tmp_path):
    assert listed_names() == []
    hub.upload("HuggingFaceTB/SmolLM2-135M-Instruct", shards(tmp_path, "m-Q8_0"))
    commit = hub.heads["acme/m"]
    for name in ["acme/m", "tiny", f"hf.co/acme/m/tree/{commit}"]:
        pull(name)
    hearth("pack", "tiny")
    names = sorted(listed_names())
    assert names == ["acme/m:q8_0", f"acme/m:q8_0@{commit}", "tiny"]
    while names:
        hearth("info", names[-1], "--device", "cpu")
        hearth("rm", names.pop())
        assert sorted(listed_names()) == names
    assert os.listdir(Path.home() / ".local/share/hearth/models") == [".index"]
    assert "`hearth list` names those that are" in refusal("rm", "tiny")


def test_rm_takes_only_what_pull_has_put_there(hub, tmp_path):
    path = pull("acme/m")
    for name in [path, "../models", "acme/m:..", "acme/m:q8_0@../.."]:
        assert "cannot remove" in refusal("rm", name)
    path.write_bytes(OTHER + b"edited")
    assert "is left alone" in refusal("rm", "acme/m")
    assert path.read_bytes() == OTHER + b"edited"
    pull("acme/m")
    mine = ["m-Q8_0.gguf.pack", "mtp-mine.gguf", "notes.part", "notes.pulled"]
    for name in mine:
        (path.parent / name).write_text("mine")
    assert b"what hearth did not put there" in hearth("rm", "acme/m").stderr
    assert sorted(os.listdir(path.parent)) == mine


@pytest.mark.linux("Wine hides links")
def test_rm_leaves_links_and_what_they_lead_to(hub, tmp_path):
    path = pull("acme/m")
    path.parent.rename(tmp_path / "other disk")
    path.parent.symlink_to(tmp_path / "other disk")
    Path(f"{path}.pulled").unlink()
    path.rename(tmp_path / "mine.gguf")
    path.symlink_to(tmp_path / "mine.gguf")
    assert "is left alone" in refusal("rm", "acme/m")
    assert b"up to date" in hearth("pull", "acme/m").stderr
    hearth("rm", "acme/m")
    assert path.parent.is_symlink() and os.listdir(path.parent) == []
    assert (tmp_path / "mine.gguf").read_bytes() == MODEL
