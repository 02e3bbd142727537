"""--dump-routing, and the tool that replays it."""

import random
import subprocess

import numpy as np
import pytest
from golden_models import QWEN35MOE, run
from support import BUILD, ROOT


def replay(path, *options):
    return subprocess.run(
        [BUILD / "replay_routing", path, *map(str, options)], capture_output=True, text=True
    )


def rates(path, *options):
    lines = replay(path, *options).stdout.splitlines()
    return {name: float(rate.rstrip("%")) for name, rate in map(str.split, lines)}


def test_every_device_writes_every_use(tmp_path, device):
    path = tmp_path / "routing"
    run(
        tmp_path, QWEN35MOE, [5, 6, 7], "--device", device, "--spec", 0, "--dump-routing", path, n=3
    )
    header, *passes = map(str.split, path.read_text().splitlines())
    layers, _, used = map(int, header[2:])
    assert [kind for kind, *_ in passes] == ["prompt", "window", "window"]
    assert [sum(int(use.split(":")[1]) for use in uses) for _, *uses in passes] == [
        rows * layers * used for rows in (3, 1, 1)
    ]
    assert rates(path, 1000)["hearth"] == 100


def test_the_textbook_policies(tmp_path):
    path = tmp_path / "routing"
    path.write_text(
        "hearth-routing 1 1 4 1\r\n" + "".join(f"window {e % 3}:1\r\n" for e in range(12))
    )
    got = rates(path, 2)
    assert (got["lru"], got["static"], got["optimum"]) == (0, 66.7, 50)


def test_the_cache_beats_lru_and_follows_a_new_topic(tmp_path):
    draw, path = random.Random(1), tmp_path / "routing"
    weights = [1 / (rank + 1) for rank in range(256)]
    windows = [set(draw.choices(range(255, -1, -1), weights, k=8)) for _ in range(4000)]
    lines = ["window " + " ".join(f"{e}:1" for e in used) for used in windows]
    path.write_text("\n".join(["hearth-routing 1 1 256 8", *lines]))
    steady, shifted = rates(path, 32), rates(path, 32, "--shift")
    assert steady["lru"] < steady["hearth"] < steady["optimum"]
    assert max(shifted["static"], shifted["lru"]) < shifted["hearth"]


def write_text_like(path, variances, window, layers=4, tokens=1600):
    """The generator of src/bench/text_router.c, for one topic."""
    draw, shape = np.random.default_rng(1), (4, layers, 512)
    kept = np.exp(-1 / np.array([np.inf, 1, 6, 40]))[:, None, None]
    spread = np.sqrt(variances)[:, None, None]
    terms, picks = spread * draw.standard_normal(shape), []
    for _ in range(tokens):
        terms = kept * terms + spread * np.sqrt(1 - kept**2) * draw.standard_normal(shape)
        best = np.argpartition(-terms.sum(0), 10)[:, :10]
        picks.append(best + 512 * np.arange(layers)[:, None])
    lines = [f"hearth-routing 1 {layers} 512 10"]
    for first in range(0, tokens, window):
        uses = zip(*np.unique(picks[first : first + window], return_counts=True), strict=True)
        lines.append("window " + " ".join(f"{expert}:{count}" for expert, count in uses))
    path.write_text("\n".join(lines))


@pytest.mark.parametrize("window", [1, 4])
@pytest.mark.parametrize("variances", [(0.45, 0.34, 0.17, 0.03), (0.33, 0.44, 0.04, 0.19)])
def test_on_routing_like_that_of_text_it_is_within_a_point_of_lru(tmp_path, variances, window):
    write_text_like(tmp_path / "routing", variances, window)
    for options in ([205], [512], [512, "--shift"]):  # a tenth and a quarter of the experts
        got = rates(tmp_path / "routing", *options)
        assert got["hearth"] > got["lru"] - 1, options


def test_on_a_real_trace_too():
    trace = ROOT.parent / "shared/traces/olmoe-code.txt"
    if not trace.exists():
        pytest.skip("OLMoE's trace is not here")
    for slots in [102, 128, 160, 192, 224, 256]:  # from a tenth to a quarter of the experts
        for options in ([slots], [slots, "--shift"]):
            got = rates(trace, *options)
            assert got["hearth"] > got["lru"] - 1, options


@pytest.mark.parametrize(
    "text, cause",
    [
        ("", "not a routing file"),
        ("hearth-routing 1 0 4 1\n", "impossible shape"),
        ("hearth-routing 1 1 4 1\nwindow 4:1\n", "INDEX:USES"),
        ("hearth-routing 1 1 4 1\nprompt 1:1\n", "no windows"),
    ],
)
def test_a_bad_file_is_refused(tmp_path, text, cause):
    (tmp_path / "routing").write_text(text)
    done = replay(tmp_path / "routing", 2)
    assert done.returncode == 1 and cause in done.stderr
