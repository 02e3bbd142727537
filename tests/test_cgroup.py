"""The limits of a container or a systemd unit, from made-up files in a namespace of the test's."""

import subprocess

import pytest
from golden_models import QWEN35MOE
from support import BUILD

UNLIMITED = {"memory.max": "max", "memory.stat": "anon 0", "cpu.max": "max 100000"}
LIMITED = {"memory.max": 3 * 10**9, "memory.stat": f"anon {2 * 10**9}", "cpu.max": "150000 100000"}
MOUNT = """mount --bind "$0/root" /sys/fs/cgroup && mount --bind "$0/own" /proc/$$/cgroup &&
    echo mounted && exec "$@" """


@pytest.mark.parametrize("limited", [".", "user.slice", "user.slice/hearth.service"])
def test_the_least_limit_of_any_group_counts(limited, tmp_path):
    for group in [".", "user.slice", "user.slice/hearth.service"]:
        (tmp_path / "root" / group).mkdir()
        for name, value in (LIMITED if group == limited else UNLIMITED).items():
            (tmp_path / "root" / group / name).write_text(f"{value}\n")
    (tmp_path / "own").write_text("1:name=systemd:/other\n0::/user.slice/hearth.service\n")

    def output(*args):
        inside = ["unshare", "--map-root-user", "--mount", "sh", "-c", MOUNT, tmp_path]
        done = subprocess.run([*inside, BUILD / "hearth", *args], capture_output=True, text=True)
        if not done.stdout:
            pytest.skip("this user cannot mount a file system")
        return done.stdout

    assert " 1 GB of RAM free" in output("pull", "--list", "--device", "cpu")
    assert ", 1 thread" in output("info", QWEN35MOE, "--device", "cpu")
