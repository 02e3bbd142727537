"""hearth doctor."""

import re
import shutil
import subprocess

import pytest
from support import BUILD, refusal


def test_a_card_is_described_measured_and_tested(tmp_path):
    command = [BUILD / "hearth", "doctor", "--device", "emu", "--kernels", "router"]
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=600)
    report = (tmp_path / "hearth-doctor.txt").read_text()
    assert report == done.stdout.decode()
    for line in [
        r"processor .+; [1-9]\d* cores",
        r"driver .+; architecture emu",
        r"windows +--graphs on --lookahead on --host-experts on "
        r"--checked-handshake off \(.+\)",
        r"rates +memory [\d.]+ GB/s, link [\d.]+ GB/s",
        r"handshake +sound; [\d.]+ us a ring",
        r"kernels +[1-9]\d* cases, 0 failed",
    ]:
        assert re.search(f"^{line}", report, re.M), report
    assert str(tmp_path) not in report and str(BUILD) not in report


def installed(tmp_path, checker):
    """A copy of the program with no GPU module, and a script for its checker."""
    (tmp_path / "bin").mkdir()
    (tmp_path / "lib/hearth").mkdir(parents=True)
    shutil.copy(BUILD / "hearth", tmp_path / "bin")
    if checker:
        (tmp_path / "lib/hearth/checker").write_text(f"#!/bin/sh\n{checker}\n")
        (tmp_path / "lib/hearth/checker").chmod(0o755)

    def doctor(*options):
        command = [tmp_path / "bin/hearth", "doctor", *options]
        done = subprocess.run(command, cwd=tmp_path, capture_output=True, timeout=60)
        return done.returncode, (tmp_path / "hearth-doctor.txt").read_text()

    return doctor


@pytest.mark.linux("its checker is a script for Linux")
def test_an_absent_card_fails_only_if_it_was_asked_for(tmp_path):
    doctor = installed(tmp_path, 'echo "checked $*"')
    status, report = doctor()
    assert status == 0 and "checked cpu/" in report
    for module in ["cuda", "hip", "sycl"]:
        assert re.search(f"^{module} +not usable: .*hearth-{module}.so", report, re.M)
    status, report = doctor("--device", "hip")
    assert status == 1 and re.search("^hip +FAILED", report, re.M)


@pytest.mark.parametrize(
    "checker, causes",
    [
        ("echo FAILED cpu/x >&2; exit 1", ["FAILED cpu/x", "checker ended with status 1"]),
        ("kill -KILL $$", ["checker was ended by a signal"]),
        (None, ["this build has no checker"]),
    ],
)
@pytest.mark.linux("its checker is a script for Linux")
def test_a_failed_check_is_in_the_report(tmp_path, checker, causes):
    status, report = installed(tmp_path, checker)("--device", "cpu")
    assert status == 1 and report.endswith("result     FAILED\n")
    assert all(cause in report for cause in causes)


def test_a_report_that_cannot_be_written_is_refused_first(tmp_path):
    assert "--report names another" in refusal("doctor", "--report", tmp_path / "no/such.txt")
