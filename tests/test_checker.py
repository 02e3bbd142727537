"""Runs the kernel checker of tests/checker."""

import re
import subprocess

import pytest
from support import BUILD, CARD


def checker(*args):
    return subprocess.run([BUILD / "checker", *args], capture_output=True, text=True, timeout=600)


def test_cpu_kernels_equal_their_twins():
    done = checker("cpu/")
    assert done.returncode == 0, done.stdout + done.stderr


def test_a_filter_that_matches_nothing_fails():
    assert checker("no such kernel").returncode == 1


@pytest.mark.parametrize("device", ["emu", "emu16", "emu64", CARD], indirect=True)
def test_gpu_operations_equal_the_cpus(device):
    done = checker("--device", device, "gpu/")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize("device", ["emu", CARD], indirect=True)
def test_attention_over_thousands_of_f16_cells_stays_in_bounds(device):
    """Short sequences do not show what rounding the queries to f16 loses."""
    done = checker("--device", device, "--full", "gpu/attend/real dense/fp16, far")
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.parametrize(
    "name",
    [
        "gpu/experts/Q4_0",
        pytest.param("gpu/delta", marks=pytest.mark.slow),
        pytest.param("gpu/attend/fp16", marks=pytest.mark.slow),
    ],
)
def test_timings(name):
    done = checker("--time", "--device", "emu", name)
    times = [float(us) for us in re.findall(rf"{name}.* ([\d.]+) us", done.stdout)]
    assert done.returncode == 0 and len(times) > 1 and all(times), done.stdout + done.stderr
