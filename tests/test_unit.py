"""Runs each cmocka program of tests/unit."""

import pytest
from support import ROOT, unit_program


@pytest.mark.parametrize("name", sorted(p.stem for p in (ROOT / "tests/unit").glob("test_*.c")))
def test_program(name, tmp_path):
    unit_program(name, cwd=tmp_path)
