#!/usr/bin/env bash
# tools/build_windows.sh [CMAKE OPTIONS] - installs what is missing and builds build-windows/hearth.exe.
set -euo pipefail
# shellcheck source=tools/windows_setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/windows_setup.sh"

windows_options=("$@")
build_for_windows hearth
