#!/usr/bin/env bash
# ./test.sh [PYTEST ARGS] - installs what is missing, builds the tests and runs them on all cores.
# `./test.sh -m reference` compares with outside engines; it fetches several GB of packages and
# models. `-m slow` gives the emulator more to do. HEARTH_BUILD names another build folder than build/.
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")"
source tools/setup.sh

want_test_tools
install_missing
install_python tests/requirements.txt
if [[ $* == *reference* && $* != *"not reference"* ]]; then
    install_python tests/requirements-reference.txt
fi
build tests
exec "$venv/bin/python" -m pytest --numprocesses "$(nproc)" --dist worksteal "$@"
