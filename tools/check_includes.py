"""Checks that a folder of src includes only from itself and from the layers before it.

Usage: check_includes.py [SRC]. Prints each fault, and exits with status 1 if there is one.
"""

import re
import sys
from collections.abc import Iterator
from pathlib import Path

LAYERS = [
    *("base", "format", "text", "model", "device", "cpu", "experts", "gpu", "engine"),
    *("scheduler", "convert", "hub", "instance", "bench", "library", "server", "cli"),
]
# The front ends stand side by side, except that the command `serve` starts the server.
APART = {("server", "library"), ("cli", "library")}
# Temporary: the library still opens a model through the command line's files.
EXCEPTED = {("library", "cli")}
INCLUDE = re.compile(r'\s*#\s*include\s*["<]([^">]+)[">]')


def layer_of(header: str, includer: Path, src: Path) -> str | None:
    """The folder of src in which the compiler finds the header; None for an outside header."""
    for folder in (includer.parent, src):
        path = (folder / header).resolve()
        if path.is_file() and path.is_relative_to(src):
            return path.relative_to(src).parts[0]
    return None


def faults(path: Path, src: Path) -> Iterator[str]:
    own = path.relative_to(src).parts[0]
    if own not in LAYERS:
        yield f"{path}: {own} is not one of the layers in {Path(__file__).name}"
        return
    barred = {*LAYERS[LAYERS.index(own) + 1 :], *(b for a, b in APART if a == own)}
    barred -= {b for a, b in EXCEPTED if a == own}
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        include = INCLUDE.match(line)
        if include and layer_of(include[1], path, src) in barred:
            yield f"{path}:{number}: {own} may not include {include[1]}"


def main() -> int:
    src = (Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "src").resolve()
    found = [fault for path in sorted(src.rglob("*.[ch]")) for fault in faults(path, src)]
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
