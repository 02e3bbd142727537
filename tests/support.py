"""What every test needs: the built program and the data."""

import os
import subprocess
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
BUILD = Path(os.environ.get("HEARTH_BUILD", ROOT / "build")).resolve()
# The back end that tests run on where they need a real one. If it is named, it must work.
CARD = os.environ.get("HEARTH_TEST_CARD", "cuda")
GOLDEN = ROOT / "tests/golden"
# The publishers' chat templates are not ours to ship. Tests that need them skip without them.
CHAT = ROOT.parent / "shared/chat"


def sanitized():
    return "HEARTH_SANITIZE:STRING=\n" not in (BUILD / "CMakeCache.txt").read_text()


def hearth(*args, status=0, **kwargs):
    """Runs the program, checks its exit status and returns the finished process."""
    command = [BUILD / "hearth", *map(str, args)]
    done = subprocess.run(command, capture_output=True, timeout=600, **kwargs)
    assert done.returncode == status, done.stderr.decode(errors="replace")
    return done


def refusal(*args, status=1, **kwargs):
    """The one line with which the program refuses."""
    lines = hearth(*args, status=status, **kwargs).stderr.decode(errors="replace").splitlines()
    assert [line for line in lines if line.startswith("hearth: ")] == lines[-1:]
    return lines[-1]
