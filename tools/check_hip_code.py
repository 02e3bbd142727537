"""Reads the machine code in hearth-hip.so, which no machine without an AMD card can run.

Usage: check_hip_code.py MODULE OBJDUMP READELF CARD..., with the two tools from LLVM. Prints a line
for each card and each fault, and exits with status 1 if there is a fault.
"""

import re
import struct
import subprocess
import sys
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

BUNDLE = b"__CLANG_OFFLOAD_BUNDLE__"
KERNELS_H = Path(__file__).parents[1] / "src/gpu/kernels.h"
HIP_KERNEL = r"X\((\w+), (?:0|FEATURE_SQUARES)\)"

# For each generation: the width of a sub-group, and its instruction for four bytes times four.
CARDS = {
    "gfx9": (64, "v_dot4_i32_i8"),
    "gfx10": (32, "v_dot4c?_i32_i8"),
    "gfx11": (32, "v_dot4_i32_iu8"),
    "gfx12": (32, "v_dot4_i32_iu8"),
}
F16_KERNELS = r"(patch_)?attend|gemm_f16_squares|hc_(down|up)_squares"
GEMV_KERNELS = r"(gemv|gate_up|down)\d"


@dataclass
class Kernel:
    name: str
    facts: dict[str, int]
    code: str


def code_objects(module: bytes) -> Iterator[tuple[str, bytes]]:
    """Each source file leaves a bundle, which lists an ELF file for each card."""
    for found in re.finditer(BUNDLE, module):
        at = found.end() + 8
        for _ in range(struct.unpack_from("<Q", module, found.end())[0]):
            offset, size, name_size = struct.unpack_from("<3Q", module, at)
            at += 24 + name_size
            card = module[at - name_size : at].decode().rpartition("-")[2]
            if card.startswith("gfx"):
                yield card, module[found.start() + offset :][:size]


def kernels_of(elf: bytes, objdump: str, readelf: str) -> Iterator[Kernel]:
    with tempfile.NamedTemporaryFile() as file:
        Path(file.name).write_bytes(elf)
        listing = subprocess.check_output([objdump, "-d", file.name], text=True)
        notes = subprocess.check_output([readelf, "--notes", file.name], text=True)
    _, *parts = re.split(r"^\w+ <hearth_(\w+)>:$", listing, flags=re.MULTILINE)
    code = dict(zip(parts[::2], parts[1::2], strict=True))
    for entry in re.split(r"^  - \.(?:agpr_count|args):", notes, flags=re.MULTILINE)[1:]:
        name = re.findall(r"\.name: +hearth_(\w+)", entry)[0]
        facts = {key: int(value) for key, value in re.findall(r"\.(\w+): +(\d+)\n", entry)}
        yield Kernel(name, facts, code[name])


def faults(card: str, kernel: Kernel) -> Iterator[str]:
    lanes, dot = CARDS[card[:-2]]
    if kernel.facts["wavefront_size"] != lanes:
        yield f"has sub-groups of {kernel.facts['wavefront_size']}"
    if stack := kernel.facts["private_segment_fixed_size"]:
        yield f"keeps {stack} bytes in memory, with {kernel.facts['vgpr_spill_count']} spills"
    wanted = []
    has_wmma = card.startswith(("gfx11", "gfx12"))
    if re.fullmatch(GEMV_KERNELS, kernel.name):
        wanted = [dot, "v_perm_b32"]
    if kernel.name == "gemm_q_squares":
        wanted = ["v_wmma_i32_16x16x16_iu8" if has_wmma else dot]
    if re.fullmatch(F16_KERNELS, kernel.name):
        wanted = ["v_wmma_f32_16x16x16_f16" if has_wmma else "v_dot2c?_f32_f16"]
    yield from (f"lacks {name}" for name in wanted if not re.search(name, kernel.code))


def main() -> int:
    module, objdump, readelf, *cards = sys.argv[1:]
    kernels: dict[str, list[Kernel]] = defaultdict(list)
    for card, elf in code_objects(Path(module).read_bytes()):
        kernels[card] += kernels_of(elf, objdump, readelf)
    found, wanted = [], set(re.findall(HIP_KERNEL, KERNELS_H.read_text()))
    for card in cards:
        gemvs = [k for k in kernels[card] if re.fullmatch(GEMV_KERNELS, k.name)]
        if missing := wanted - {k.name for k in kernels[card]}:
            found.append(f"{card}: the module lacks {', '.join(sorted(missing))}")
            continue
        most = max(k.facts["vgpr_count"] for k in gemvs)
        print(f"{card}: {len(kernels[card])} kernels; the GEMVs need {most} registers")
        found += [f"{card}: {k.name} {fault}" for k in kernels[card] for fault in faults(card, k)]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
