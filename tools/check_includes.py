"""Checks the shape of src.

- A folder includes only from itself and from the layers before it.
- Only base/os and gpu/runtime use what belongs to one operating system.
- No files call each other in a circle, and no headers include each other. A source file and its
  header count as one.

Usage: check_includes.py [SRC]. Prints each fault, and exits with status 1 if there is one.
"""

import graphlib
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import pairwise
from pathlib import Path

LAYERS = [
    *("base", "format", "text", "image", "model", "device", "cpu", "gpu", "experts", "engine"),
    *("scheduler", "convert", "hub", "instance", "bench", "library", "server", "cli"),
]
# The front ends stand side by side, except that the command `serve` starts the server.
APART = {("server", "library"), ("cli", "library")}

SYSTEM_FOLDERS = ("base/os/", "gpu/runtime/")

# The headers of ISO C, of the compilers, and of libraries that every system has.
PORTABLE_HEADER = re.compile(
    r"(assert|ctype|errno|float|inttypes|limits|math|setjmp|signal|string|time"
    r"|std(align|arg|atomic|bool|def|int|io|lib)|cpuid|immintrin"
    r"|gif_lib|jerror|jpeglib|png|webp/demux"
    r"|hearth|http_parser|hwloc|json|pcre2|utf8proc|xxhash|(curl|event2|json-c)/\w+)\.h"
)
# Functions that those headers declare on some systems only. base/ has a portable form of most.
SYSTEM_FUNCTION = re.compile(
    r"aligned_alloc|asprintf|clock_gettime|evthread_use_pthreads|fdopen|fileno|fopen|getenv|getline"
    r"|(gm|local)time_r|memmem|memrchr|mkstemp|nanosleep|posix_\w+|pthread_\w+|qsort_r|realpath"
    r"|(un)?setenv|setlinebuf|sigaction|sincosf?|strcasestr|strn?casecmp|strchrnul|strndup|strsep"
    r"|strtod_l|strtok_r|rename|remove"
)

INCLUDE = re.compile(r'\s*#\s*include\s*(["<])([^">]+)[">]')
COMMENT_OR_LITERAL = re.compile(r"""/\*.*?\*/|//[^\n]*|"(\\.|[^"\\])*"|'(\\.|[^'\\])*'""", re.S)
CALL = re.compile(r"(?<![\w.])(?<!->)(\w+)\(")
# clang-format starts a function, and each brace of its body, in the first column.
FUNCTION = re.compile(r"^(?=\w)([^\n;{}(]*?)(\w+)\([^;{}]*\)\n\{$(.*?)^\}", re.M | re.S)

# For each file, the files that it needs, each with a function or a header that shows why.
Graph = dict[str, dict[str, str]]


def code_of(path: Path) -> str:
    """The file's text with comments and literals blanked, line for line."""
    text = path.read_text(encoding="utf-8")
    return COMMENT_OR_LITERAL.sub(lambda found: "\n" * found[0].count("\n"), text)


def find_header(header: str, includer: Path, src: Path) -> Path | None:
    """Where in src the compiler finds the header; None for an outside one."""
    for folder in (includer.parent, src):
        path = (folder / header).resolve()
        if path.is_file() and path.is_relative_to(src):
            return path
    return None


def includes(path: Path, src: Path) -> Iterator[tuple[int, str, Path | None]]:
    """The line, the name and the file of each include, but for those that the build generates."""
    for number, line in enumerate(path.read_text(encoding="utf-8").splitlines(), 1):
        if include := INCLUDE.match(line):
            found = find_header(include[2], path, src)
            if found or include[1] == "<":
                yield number, include[2], found


def layer_of(path: Path, src: Path) -> str:
    return path.relative_to(src).parts[0]


def layer_faults(path: Path, src: Path) -> Iterator[str]:
    own = layer_of(path, src)
    if own not in LAYERS:
        yield f"{path}: {own} is not one of the layers in {Path(__file__).name}"
        return
    barred = {*LAYERS[LAYERS.index(own) + 1 :], *(b for a, b in APART if a == own)}
    for number, name, found in includes(path, src):
        if found and layer_of(found, src) in barred:
            yield f"{path}:{number}: {own} may not include {name}"


def system_faults(path: Path, src: Path) -> Iterator[str]:
    if path.relative_to(src).as_posix().startswith(SYSTEM_FOLDERS):
        return
    for number, name, found in includes(path, src):
        if not found and not PORTABLE_HEADER.fullmatch(name):
            yield f"{path}:{number}: {name} is not a portable header; go through base/os"
    for number, line in enumerate(code_of(path).splitlines(), 1):
        for name in filter(SYSTEM_FUNCTION.fullmatch, CALL.findall(line)):
            yield f"{path}:{number}: {name} is not a portable function; go through base/os"


def call_graph(files: list[Path], src: Path) -> Graph:
    """Goes by where a function is defined, whichever header declares it."""
    offered: dict[str, set[str]] = defaultdict(set)
    defined: dict[str, set[str]] = defaultdict(set)
    called: dict[str, set[str]] = defaultdict(set)
    for path in files:
        unit = path.relative_to(src).with_suffix("").as_posix()
        for qualifiers, name, body in FUNCTION.findall(code_of(path)):
            defined[unit].add(name)
            called[unit].update(CALL.findall(body))
            if path.suffix == ".h" or "static" not in qualifiers.split():
                offered[name].add(unit)
    return {
        unit: {other: name for name in sorted(names - defined[unit]) for other in offered[name]}
        for unit, names in called.items()
    }


def header_graph(files: list[Path], src: Path) -> Graph:
    return {
        path.relative_to(src).as_posix(): {
            found.relative_to(src).as_posix(): name
            for _, name, found in includes(path, src)
            if found
        }
        for path in files
        if path.suffix == ".h"
    }


def circles(graph: Graph) -> Iterator[str]:
    """Names one circle after another, and takes a link out of each."""
    while True:
        try:
            graphlib.TopologicalSorter(graph).prepare()
            return
        except graphlib.CycleError as fault:
            links = list(pairwise(reversed(fault.args[1])))
        yield "a circle: " + ", ".join(f"{a} needs {b} for {graph[a][b]}" for a, b in links)
        del graph[links[-1][0]][links[-1][1]]


def faults(src: Path) -> Iterator[str]:
    layers: dict[str, list[Path]] = defaultdict(list)
    for path in sorted(src.rglob("*.[ch]")):
        layers[layer_of(path, src)].append(path)
        yield from layer_faults(path, src)
        yield from system_faults(path, src)
    for files in layers.values():
        yield from circles(call_graph(files, src))
        yield from circles(header_graph(files, src))


def main() -> int:
    src = (Path(sys.argv[1]) if sys.argv[1:] else Path(__file__).parents[1] / "src").resolve()
    found = list(faults(src))
    for fault in found:
        print(fault)
    return 1 if found else 0


if __name__ == "__main__":
    sys.exit(main())
