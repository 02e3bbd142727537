"""What every test needs: the built program and the data."""

import os
import re
import subprocess
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("HEARTH_BUILD", ROOT / "build")).resolve()
WINE = (BUILD / "hearth.exe").exists()  # tools/test_windows.sh has made a script for each program
# The back end that tests run on where they need a real one. If it is named, it must work.
CARD = os.environ.get("HEARTH_TEST_CARD", "cuda")
GOLDEN = ROOT / "tests/golden"
# The publishers' chat templates are not ours to ship. Tests that need them skip without them.
CHAT = ROOT.parent / "shared/chat"


def sanitized():
    return "HEARTH_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()


def hearth(*args, status=0, driver=None, **kwargs):
    """Runs the program, checks its exit status and returns the finished process. `driver` has
    variables of odd_drivers.c."""
    command = [BUILD / ("hearth-scripted" if driver else "hearth"), *map(str, args)]
    if driver:
        kwargs["env"] = os.environ | {name: str(value) for name, value in driver.items()}
    done = subprocess.run(command, capture_output=True, timeout=600, **kwargs)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done


def unit_program(name, **kwargs):
    """Runs a cmocka program. If it passes but leaves out some cases, the summary names them."""
    if WINE and not (BUILD / name).exists():
        pytest.skip(f"{name} watches Linux's own calls")
    done = subprocess.run([BUILD / name], capture_output=True, timeout=900, **kwargs)
    output = (done.stdout + done.stderr).decode(errors="replace")
    assert done.returncode == 0, output
    if skipped := sorted(set(re.findall(r"^\[ +SKIPPED +\] (\w+)\r?$", output, re.MULTILINE))):
        pytest.skip(f"{name} passes, but leaves out {', '.join(skipped)}")


def refusal(*args, status=1, **kwargs):
    """The one line with which the program refuses."""
    lines = hearth(*args, status=status, **kwargs).stderr.decode(errors="replace").splitlines()
    assert [line for line in lines if line.startswith("hearth: ")] == lines[-1:]
    return lines[-1]
