"""Packs an installed hearth as a wheel, for `uv tool install FILE` or pip. It holds no Python.

Usage: make_wheel.py PREFIX PLATFORM FOLDER, where PREFIX has the layout of `cmake --install` and
PLATFORM is a tag such as win_amd64.
"""

import base64
import hashlib
import re
import sys
import zipfile
from collections.abc import Iterator
from pathlib import Path

NAME = "hearth_moe"  # `hearth` belongs to another project on PyPI
ROOT = Path(__file__).parents[1]
VERSION = re.findall(r"project\(hearth VERSION (\S+)", (ROOT / "CMakeLists.txt").read_text())[0]
DATA, INFO = f"{NAME}-{VERSION}.data", f"{NAME}-{VERSION}.dist-info"

# Installers put `scripts` into the environment's bin, and `data` into its root.
PLACES = {
    "bin": f"{DATA}/scripts",
    "lib/hearth": f"{DATA}/data/lib/hearth",
    "share/doc/hearth/licences": f"{INFO}/licenses",
}
METADATA = f"""\
Metadata-Version: 2.1
Name: {NAME.replace("_", "-")}
Version: {VERSION}
Summary: Inference engine and server for large mixture-of-experts models
Classifier: Private :: Do Not Upload
"""


def contents(prefix: Path, tag: str) -> Iterator[tuple[str, bytes, int]]:
    """Each file's name, bytes and mode."""
    for folder, place in PLACES.items():
        for file in sorted((prefix / folder).glob("*")):
            yield f"{place}/{file.name}", file.read_bytes(), file.stat().st_mode
    yield f"{INFO}/licenses/hearth", (ROOT / "LICENSE").read_bytes(), 0o100644
    yield f"{INFO}/METADATA", METADATA.encode(), 0o100644
    wheel = f"Wheel-Version: 1.0\nGenerator: hearth\nRoot-Is-Purelib: false\nTag: {tag}\n"
    yield f"{INFO}/WHEEL", wheel.encode(), 0o100644


def record_of(name: str, data: bytes) -> str:
    digest = base64.urlsafe_b64encode(hashlib.sha256(data).digest()).decode().rstrip("=")
    return f"{name},sha256={digest},{len(data)}\n"


def main() -> None:
    prefix, platform, folder = sys.argv[1:]
    tag = f"py3-none-{platform}"
    files = list(contents(Path(prefix), tag))
    record = "".join(record_of(name, data) for name, data, _ in files) + f"{INFO}/RECORD,,\n"
    with zipfile.ZipFile(Path(folder) / f"{NAME}-{VERSION}-{tag}.whl", "w") as wheel:
        for name, data, mode in [*files, (f"{INFO}/RECORD", record.encode(), 0o100644)]:
            entry = zipfile.ZipInfo(name)
            entry.external_attr = mode << 16
            wheel.writestr(entry, data, zipfile.ZIP_DEFLATED)


if __name__ == "__main__":
    main()
