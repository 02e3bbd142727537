#!/usr/bin/env bash
# tools/test_windows.sh [PYTEST ARGS] - as ./test.sh, but builds for Windows and tests under Wine.
# With no arguments it runs every file of tests that applies.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."
source tools/windows_setup.sh

(($#)) || set -- -m 'not reference and (not slow or windows)' \
    tests/test_{windows,unit,golden,same_answer,expert_tiers,fake_driver,stored}.py \
    tests/test_{connect,convert,doctor,options,pull,run,templates}.py \
    tests/test_serve_{cache,calls,connections,faults,fields,requests,sdks}.py
want_test_tools
build_for_windows tests
install_python tests/requirements.txt
wine_start
wine_add_driver "$HEARTH_BUILD/fake/nvcuda.dll"
wine_launchers "$HEARTH_BUILD"
"$venv/bin/python" -m pytest --numprocesses "$(nproc)" --dist worksteal "$@"
