#!/usr/bin/env bash
# packaging/test_windows.sh [MODEL] - tries the zip and the wheel that build.sh has made, under Wine.
# MODEL is `starter` unless given, a download of 2.7 GB.
set -euo pipefail
# shellcheck source=tools/windows_setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tools/windows_setup.sh"

out=$root/build-packages/out
tiny=$root/tests/golden/qwen35moe-tiny/model.gguf

# serves PROGRAM OPTION...: OpenAI's own client gets a streamed reply, and Ctrl-C stops the server.
serves() {
    : >log
    "$1" serve "${@:2}" --port 0 --max-context 512 </dev/null 2>log &
    local server=$!
    until grep -qx ready log; do
        kill -0 "$server" 2>/dev/null || fail "$*: $(tail log)"
        sleep 0.1
    done
    no_proxy=127.0.0.1 "$venv/bin/python" - "$(sed -n 's/^address *//p' log)" <<'END'
import sys, openai
client = openai.OpenAI(base_url=sys.argv[1] + "/v1", api_key="none")
stream = client.completions.create(
    model="hearth", prompt="The capital of France is", max_tokens=4, temperature=0, stream=True
)
text = "".join(choice.text for event in stream for choice in event.choices)
print("the reply:", ascii(text))
assert text
END
    kill -INT "$server"
    wait "$server" || fail "$*: $(tail log)"
}

# The real images are in the program that meets the fake driver.
try_zip() {
    local file
    mkdir "Zoë's 模型 (new)"
    cmake -E chdir "Zoë's 模型 (new)" cmake -E tar xf "$out"/hearth-*-windows-x86_64.zip
    local folder=("$PWD/Zoë's 模型 (new)"/hearth-*)
    for file in curl.txt hwloc.txt libevent.txt libwebp.txt mingw-w64 katex rocm-device-libs; do
        grep -qi copyright "${folder[0]}/licences/$file" || fail "the zip lacks the licence $file"
    done
    ! llvm-objdump-19 -p "${folder[0]}"/*.exe | sed -n 's/.*DLL Name: //p' |
        grep -viE '^(api-ms-win-crt-.*|advapi32|bcrypt|crypt32|iphlpapi|kernel32|secur32|ws2_32)\.dll' ||
        fail "the programs need the DLLs above"
    wine_launchers "${folder[0]}"
    XDG_DATA_HOME=${folder[0]}/data serves "${folder[0]}/hearth" "$1" --device cpu
    wine_add_driver "$HEARTH_BUILD/fake/nvcuda.dll"
    serves "${folder[0]}/hearth" "$tiny" --device cuda
}

try_wheel() {
    "$venv/bin/pip" install --quiet --disable-pip-version-check --root-user-action ignore --no-index \
        --platform win_amd64 --only-binary :all: --target wheel "$out"/*-win_amd64.whl
    wine_launchers wheel/bin
    grep -q ' cases, 0 failed' < <(wheel/bin/hearth doctor --device cuda --kernels norm 2>&1) ||
        fail "the wheel's hearth doctor cannot check kernels"
}

(cd "$out" && sha256sum --check --quiet SHA256SUMS)
want_test_tools
build_for_windows fake_driver
install_python tests/requirements.txt
wine_start
mkdir "$WINEPREFIX/work"
cd "$WINEPREFIX/work"
export XDG_CONFIG_HOME=$PWD XDG_CACHE_HOME=$PWD HF_HOME=${HF_HOME:-$HOME/.cache/huggingface}
unset HEARTH_API_KEY STRATA_API_KEY
try_zip "${1:-starter}"
try_wheel
echo "the packages for Windows work under Wine"
