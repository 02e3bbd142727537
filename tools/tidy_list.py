"""Prepares clang-tidy's run: tidy_list.py BUILD CHANGED SOURCE...

Prints those sources that are listed in the file CHANGED, or that include a file that is. Writes
BUILD/tidy/compile_commands.json, in which a kernel that is built for three widths stands once.
"""

import json
import re
import sys
from functools import cache
from pathlib import Path


@cache
def includes(path: Path) -> set[Path]:
    names = re.findall(r'^#include "(.+)"', path.read_text(), re.MULTILINE)
    places = [
        folder / name for name in names for folder in [path.parent, *map(Path, ["src", "include"])]
    ]
    return {place for place in places if place.exists()}


def reads(path: Path, seen: set[Path]) -> set[Path]:
    if path not in seen:
        seen.add(path)
        for header in includes(path):
            reads(header, seen)
    return seen


def main() -> None:
    build, listing, *sources = map(Path, sys.argv[1:])
    commands = json.loads((build / "compile_commands.json").read_text())
    first = {command["file"]: command for command in reversed(commands)}
    (build / "tidy").mkdir(exist_ok=True)
    (build / "tidy/compile_commands.json").write_text(json.dumps(list(first.values())))
    changed = set(map(Path, listing.read_text().splitlines()))
    for source in sources:
        if Path(".clang-tidy") in changed or reads(source, set()) & changed:
            print(source)


if __name__ == "__main__":
    main()
