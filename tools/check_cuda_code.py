"""Reads the machine code in hearth-cuda.so, for faults that only a gaming card would show.

Usage: check_cuda_code.py MODULE ARCHITECTURE..., such as 86. Needs cuobjdump. Prints a line for
each architecture and each fault, and exits with status 1 if there is a fault.
"""

import re
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

# The stack of 1 KiB that every thread has anyway would hold more, but each byte here is a register
# that a loop may fetch from memory.
MOST_SPILLED_BYTES = 64


def cuobjdump(*args: str | Path, folder: str | None = None) -> str:
    return subprocess.check_output(["cuobjdump", *args], cwd=folder, text=True)


def driver_calls(cubin: Path) -> set[str]:
    """At the first launch of a kernel with one, the driver takes gigabytes of VRAM for stacks."""
    return {name.decode() for name in re.findall(rb"__cuda_syscall\w*", cubin.read_bytes())}


def stacks(cubin: Path) -> Iterator[tuple[str, int]]:
    usage = cuobjdump("--dump-resource-usage", cubin)
    for length, rest, stack in re.findall(
        r"Function \w*?(\d+)(hearth_\w+):\s+.*?STACK:(\d+)", usage
    ):
        yield rest[len("hearth_") : int(length)], int(stack)


def check(architecture: str, cubins: list[Path]) -> Iterator[str]:
    kernels = {name: stack for cubin in cubins for name, stack in stacks(cubin)}
    spilling = [f"{name} {stack}" for name, stack in kernels.items() if stack]
    print(f"sm_{architecture}: {len(kernels)} kernels; bytes of stack: {', '.join(spilling) or 0}")
    if not kernels:
        yield "the module has no kernels for it"
    for name, stack in kernels.items():
        if stack > MOST_SPILLED_BYTES:
            yield f"{name} keeps {stack} bytes in memory"
    for cubin in cubins:
        yield from (f"{cubin.name} calls {name}" for name in driver_calls(cubin))


def main() -> int:
    module, *architectures = sys.argv[1:]
    with tempfile.TemporaryDirectory() as folder:
        cuobjdump("--extract-elf", "all", Path(module).resolve(), folder=folder)
        found = [
            f"sm_{architecture}: {fault}"
            for architecture in architectures
            for fault in check(architecture, list(Path(folder).glob(f"*.sm_{architecture}.cubin")))
        ]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
