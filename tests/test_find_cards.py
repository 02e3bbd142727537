"""./run.sh builds for the cards that it finds, or says what to install."""

import subprocess

import pytest
from support import ROOT


def found(folder, pci=(), amd=(), programs=(), driver="580.65.06", nvcc="12.8"):
    """CMake's options and the messages, on a machine of these PCI devices, AMD cards and tools."""

    def write(path, text):
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        (folder / path).write_text(text + "\n")

    for address, vendor, kind in pci:
        write(f"bus/pci/devices/{address}/vendor", vendor)
        write(f"bus/pci/devices/{address}/class", kind)
    for node, version in enumerate([0, *amd]):  # the first is the processor
        properties = f"simd_count 4\ngfx_target_version {version}"
        write(f"class/kfd/kfd/topology/nodes/{node}/properties", properties)
    (folder / "bin").mkdir()
    for program in programs:
        says = {"nvidia-smi": driver, "nvcc": f"release {nvcc}, V{nvcc}.0"}.get(program, "")
        write(f"bin/{program}", f"#!/bin/sh\necho {says}")
        (folder / "bin" / program).chmod(0o755)
    for tool in ["cat", "grep", "sort"]:
        (folder / "bin" / tool).symlink_to(f"/usr/bin/{tool}")
    places = {"PATH": folder / "bin", "sysfs": folder, "ROCM_PATH": folder, "ONEAPI_ROOT": folder}
    script = "fetch_nvcc() { echo /fetched/nvcc; }; source tools/find_cards.sh; card_options"
    command = ["/bin/bash", "-euo", "pipefail", "-c", script]
    done = subprocess.run(command, cwd=ROOT, env=places, capture_output=True, text=True, check=True)
    return done.stdout.splitlines(), done.stderr


NVIDIA, ARC = ("0000:01:00.0", "0x10de", "0x030000"), ("0000:03:00.0", "0x8086", "0x030000")


@pytest.mark.parametrize(
    "version, name",
    [(90006, "906"), (100301, "1031"), (100302, "1032"), (110001, "1101"), (120000, "1200")],
)
def test_an_amd_card_beside_a_ryzens_graphics(tmp_path, version, name):
    options, said = found(tmp_path, amd=[100306, version], programs=["hipcc"])
    assert f"-DHEARTH_HIP_ARCHITECTURES=gfx{name}" in options and not said


def test_every_makers_card_gets_its_module(tmp_path):
    programs = ["nvidia-smi", "nvcc", "amdclang++", "icpx"]
    options, said = found(tmp_path, [NVIDIA, ARC], [110000, 110002], programs)
    assert {f"-DHEARTH_{module}=ON" for module in ["CUDA", "HIP", "SYCL"]} < set(options)
    assert "-DHEARTH_HIP_ARCHITECTURES=gfx1100;gfx1102" in options and not said


@pytest.mark.parametrize("nvcc, fetches", [(None, True), ("11.8", True), ("12.0", False)])
def test_nvidias_compiler_is_fetched_unless_a_usable_one_is_there(tmp_path, nvcc, fetches):
    programs = ["nvidia-smi", "nvcc"] if nvcc else ["nvidia-smi"]
    options, said = found(tmp_path, [NVIDIA], programs=programs, nvcc=nvcc)
    compiler = "/fetched/nvcc" if fetches else tmp_path / "bin/nvcc"
    assert f"-DHEARTH_CUDA_COMPILER={compiler}" in options and not said


@pytest.mark.parametrize(
    "machine, advice",
    [
        ({"pci": [NVIDIA]}, "install NVIDIA's driver"),
        ({"pci": [NVIDIA], "programs": ["nvidia-smi"], "driver": "535.1"}, "have driver 580"),
        ({"amd": [110001]}, "(gfx1101), install rocm-hip-runtime-dev"),
        (
            {"amd": [80003], "programs": ["hipcc"]},
            "no kernels for this machine's AMD card, a gfx803",
        ),
        ({"pci": [ARC]}, "install intel-oneapi-compiler-dpcpp-cpp"),
    ],
)
def test_what_is_missing_is_named(tmp_path, machine, advice):
    options, said = found(tmp_path, **machine)
    assert advice in said and not options


def test_a_processors_own_graphics_ask_for_nothing(tmp_path):
    pci = [("0000:00:02.0", "0x8086", "0x030000"), ("0000:05:00.0", "0x8086", "0x020000")]
    assert found(tmp_path, pci, amd=[100306]) == ([], "")
