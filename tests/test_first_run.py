"""The choice of a model for someone who has named none."""

import os
import subprocess
from pathlib import Path

import pytest
from pulling import DRAFT, ISTA, MODEL, OTHER, pull, stored
from support import BUILD, hearth


def choose(ram_gib, *args, answer=None):
    """The folder of the model that hearth takes. With an answer, it runs at a terminal."""
    command = ["pull", "--choose", "--ram-gib", ram_gib, "--device", "cpu", *args]
    if answer is None:
        return pull(*command[1:]).parent.name
    ours, theirs = os.openpty()
    with open(ours, "r+b", 0) as terminal, open(theirs, "r+b", 0) as its_end:
        terminal.write(answer)
        command = [BUILD / "hearth", *map(str, command)]
        path = subprocess.check_output(command, stdin=its_end, stderr=its_end, timeout=60)
        assert b"Download flash-next-iq3_s, 86 GB, to /" in terminal.read(4096)
    return Path(path.decode()).parent.name


@pytest.fixture
def catalog(hub):
    hub.upload("ibm-granite/granite-3.1-1b-a400m-instruct", {"m-Q8_0.gguf": MODEL})
    hub.upload(ISTA, {f"m-{quant}.gguf": MODEL for quant in ("Q2_0", "IQ3_S")})
    hub.upload("unsloth/Qwen3.8-Flash-Next-GGUF", {f"MTP/{DRAFT}": OTHER})
    return hub


@pytest.mark.parametrize(
    ("ram_gib", "vram_mib", "name"),
    [
        (14, 8192, "starter"),
        (14, 16384, "flash-next-q2_0"),
        (28, 16384, "flash-next-iq2_xs"),
        (40, 12288, "flash-next-iq3_xxs"),
        (60, 12288, "flash-next-iq3_s"),
        (120, 24576, "flash-next-ud-q4_k_xl"),
    ],
)
def test_the_list_recommends_what_fits(ram_gib, vram_mib, name, hub):
    done = hearth("pull", "--list", "--ram-gib", ram_gib, "--vram-budget-mib", vram_mib)
    rows = done.stdout.decode().splitlines()
    assert [row.split()[0] for row in rows if "recommended" in row] == [name]
    assert hub.requests == []


@pytest.mark.linux
def test_a_large_download_needs_a_yes(catalog):
    assert choose(64) == choose(8, "--yes") == "q8_0"
    assert choose(64, answer=b"\n") == choose(64, answer=b"no\n") == "q8_0"
    assert len(catalog.downloads()) == 1
    assert choose(64, answer=b" Y\n") == "iq3_s"
    assert DRAFT in stored()


def test_a_model_that_is_here_is_chosen_again(catalog):
    assert choose(32, "--yes") == "q2_0"
    catalog.requests.clear()
    assert choose(64) == "q2_0"
    assert catalog.downloads() == catalog.head_ranges() == []


def test_a_command_with_no_model_runs_the_starter(catalog):
    once = ["--device", "cpu", "--pool-workers", 1, "--raw", "-p", "hi", "-n", 1]
    done = hearth("run", "--choose", *once, stdin=subprocess.DEVNULL)
    assert b"model    starter" in done.stderr and b"wrote 1 " in done.stderr
