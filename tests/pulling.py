"""What the tests of fetched models share. They all use conftest's mock `hub`."""

from pathlib import Path

from model_files import Gguf
from support import GOLDEN, hearth

MODEL = (GOLDEN / "qwen35moe-tiny/model.gguf").read_bytes()
OTHER = MODEL[:-8] + b"replaced"
HALF = len(MODEL) // 2
TOKEN = "hf_made_up_for_the_test"
ISTA = "ISTA-DASLab/Qwen3.8-Flash-Next-GSQ-RCO-GGUF"
DRAFT = "mtp-Qwen3.8-Flash-Next-shared-Q8_0.gguf"


def pull(*args):
    return Path(hearth("pull", *args).stdout.decode().removesuffix("\n"))


def stored():
    """The names of all files under the home folder, less the receipts and the index of links."""
    files = [p for p in Path.home().rglob("*") if p.is_file() and p.parent.name != ".index"]
    return sorted(p.name for p in files if p.suffix != ".pulled")


def shards(tmp_path, stem, mark="a"):
    """A model in two shards, of which only the first depends on `mark`."""
    model, files = Gguf(GOLDEN / "qwen35moe-tiny/model.gguf"), {}
    table = {"output.weight": model.tensors.pop("output.weight")}
    parts = [(model.keys | {"general.name": mark}, model.tensors), ({}, table)]
    for i, (keys, tensors) in enumerate(parts):
        model.keys, model.tensors = keys | {"split.no": i, "split.count": 2}, tensors
        files[f"{stem}-{i + 1:05}-of-00002.gguf"] = model.save(tmp_path / "shard").read_bytes()
    return files


def checkpoint_files(checkpoint):
    return {path.name: path.read_bytes() for path in checkpoint.folder.iterdir()}


def drop(after, **how):
    return lambda handler, data: handler.send_file(data, cut=after, **how)


def status(code, **headers):
    return lambda handler, data: handler.answer(code, b"<html>no</html>", **headers)
