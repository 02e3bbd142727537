"""Reads the machine code in hearth-cuda.so, for faults that only a gaming card would show.

Usage: check_cuda_code.py MODULE ARCHITECTURE..., such as 86. Prints a line for each architecture
and each fault, and exits with status 1 if there is a fault.
"""

import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

# The stack of 1 KiB that every thread has anyway would hold more, but each byte here is a register
# that a loop may fetch from memory.
MOST_SPILLED_BYTES = 64

KERNELS_H = Path(__file__).parents[1] / "src/gpu/kernels.h"

CUBIN = re.compile(rb"\x7fELF.{14}\xbe\x00", re.DOTALL)  # an ELF file for machine 190
SYMBOL_BYTES = 24
HAS_PAYLOAD, MIN_STACK_SIZE = 4, 0x12  # a format and an attribute of the records in .nv.info
INSTRUCTION_BYTES, OPCODE_MASK = 16, 0xFFF
COPY_TO_UNIFORM_ADDRESS = 0xDAE  # a form of LDGSTS: see copy_start16_once in cuda_kernel.h


@dataclass
class Cubin:
    architecture: str
    sections: dict[str, bytes]


def name_at(strings: bytes, at: int) -> str:
    return strings[at : strings.index(0, at)].decode()


def cubins_of(module: bytes) -> Iterator[Cubin]:
    """Each source file leaves one for each architecture."""
    for found in CUBIN.finditer(module):
        elf = module[found.start() :]
        table, flags, step, count, names = struct.unpack_from("<40xQI6x3H", elf)
        headers = [struct.unpack_from("<I20x2Q", elf, table + i * step) for i in range(count)]
        strings = elf[headers[names][1] :]
        abi_version = elf[8]
        yield Cubin(
            str((flags >> 8 if abi_version >= 8 else flags) & 255),
            {name_at(strings, name): elf[at : at + size] for name, at, size in headers},
        )


def stacks(cubin: Cubin) -> Iterator[tuple[str, int]]:
    """Each kernel's name, and its bytes of stack."""
    records, at = cubin.sections.get(".nv.info", b""), 0
    while at < len(records):
        form, attribute, size = struct.unpack_from("<2BH", records, at)
        if attribute == MIN_STACK_SIZE:
            symbol, stack = struct.unpack_from("<2I", records, at + 4)
            (name,) = struct.unpack_from("<I", cubin.sections[".symtab"], symbol * SYMBOL_BYTES)
            yield name_at(cubin.sections[".strtab"], name).removeprefix("hearth_"), stack
        at += 4 + (size if form == HAS_PAYLOAD else 0)


def driver_calls(cubin: Cubin) -> set[str]:
    """At the first launch of a kernel with one, the driver takes gigabytes of VRAM for stacks."""
    return set(re.findall(r"__cuda_syscall\w*", cubin.sections[".strtab"].decode()))


def kernels_with(opcode: int, cubin: Cubin) -> Iterator[str]:
    for section, code in cubin.sections.items():
        name = section.removeprefix(".text.hearth_")
        if name != section and any(
            word & OPCODE_MASK == opcode
            for (word,) in struct.iter_unpack(f"<H{INSTRUCTION_BYTES - 2}x", code)
        ):
            yield name


def check(architecture: str, cubins: list[Cubin]) -> Iterator[str]:
    kernels = {name: stack for cubin in cubins for name, stack in stacks(cubin)}
    spilling = [f"{name} {stack}" for name, stack in kernels.items() if stack]
    print(f"sm_{architecture}: {len(kernels)} kernels; bytes of stack: {', '.join(spilling) or 0}")
    if missing := set(re.findall(r"X\((\w+), [0F]", KERNELS_H.read_text())) - set(kernels):
        yield f"the module lacks {', '.join(sorted(missing))}, or its images are compressed"
    for name, stack in kernels.items():
        if stack > MOST_SPILLED_BYTES:
            yield f"{name} keeps {stack} bytes in memory"
    for cubin in cubins:
        names = ", ".join(name for name, _ in stacks(cubin))
        yield from (f"the file of {names} calls {call}" for call in driver_calls(cubin))
        for name in kernels_with(COPY_TO_UNIFORM_ADDRESS, cubin):
            yield f"{name} has a form of copy that can be an illegal instruction"


def main() -> int:
    module, *architectures = sys.argv[1:]
    cubins = list(cubins_of(Path(module).read_bytes()))
    found = [
        f"sm_{architecture}: {fault}"
        for architecture in architectures
        for fault in check(architecture, [c for c in cubins if c.architecture == architecture])
    ]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
