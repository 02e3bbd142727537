#!/usr/bin/env bash
# packaging/test.sh - builds the .deb and the tarball, and tries each outside the checkout.
# packaging/test.sh --portable - the same for the packages of build.sh, the wheel among them.
# packaging/test.sh --fresh - as root: also makes a minimal Debian that has only git, and there
# installs the .deb, and runs ./run.sh and ./test.sh in a clone of the last commit. That is slow.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tools/setup.sh"

unset "${!XDG_@}" HEARTH_API_KEY
work=$(mktemp -d)
server=
trap '[[ -z $server ]] || kill -KILL "$server"; rm -rf "$work"' EXIT

# serves COMMAND...: the command starts a server, which must answer a request.
serves() {
    : >"$work/log"
    "$@" --port 0 2>"$work/log" &
    server=$!
    until grep -qx ready "$work/log"; do
        kill -0 "$server" 2>/dev/null || { server= && fail "$*: $(tail "$work/log")"; }
        sleep 0.1
    done
    curl -sS --fail-with-body --noproxy '*' -d '{"prompt": "a", "max_tokens": 2, "temperature": 0}' \
        "$(sed -n 's/^address *//p' "$work/log")/v1/completions" | grep -q '"completion_tokens":2' ||
        fail "$*: no answer"
    kill -KILL "$server"
    wait "$server" 2>/dev/null || true
    server=
}

# try_prefix PREFIX: everything that is installed there works. The emulator stands for any module.
try_prefix() {
    local unit=$1/share/systemd/user/hearth.service command reply
    command=$(sed -n "s|^ExecStart=||; T; s|%E|$work/config|p" "$unit")
    cp "$unit" "$work"
    sed -i "s|^ExecStart=|&$1/bin/|" "$work/hearth.service" # the checker knows no search path
    [[ -z $(XDG_RUNTIME_DIR=$work systemd-analyze verify --user --man=no "$work/hearth.service" 2>&1) ]] ||
        fail "systemd-analyze finds fault with the unit"
    # shellcheck disable=SC2086 # both expand to several words
    HOME=$work PATH=$1/bin:$PATH serves $command
    grep -q ' cases, 0 failed' < <(HOME=$work "$1/bin/hearth" doctor --device emu --kernels norm 2>&1) ||
        fail "hearth doctor cannot check kernels"
    # shellcheck disable=SC2046
    cc -std=c99 -Wall -Wextra -Werror "$1/share/doc/hearth/examples/chat.c" -o "$work/chat" \
        $(PKG_CONFIG_PATH=$1/lib/pkgconfig pkg-config --cflags --libs hearth)
    reply=$(HOME=$work "$work/chat" "$work/model.gguf" --device emu --max-context 64 <<<Hello 2>&1) ||
        fail "the example: $reply"
    c++ -fsyntax-only -x c++ "$1/include/hearth.h"
    [[ -z $(groff -man -ww -z "$1/share/man/man1/hearth.1" 2>&1) ]]
    grep -q -- --max-context "$1/share/bash-completion/completions/hearth"
}

# The namespace takes its mounts and processes with it when it ends.
in_root=(unshare --pid --fork --kill-child --mount-proc --root "$work/root"
    env -i HOME=/root PATH=/usr/sbin:/usr/bin DEBIAN_FRONTEND=noninteractive
    PIP_CERT=/etc/ssl/certs/ca-certificates.crt
    sh -c 'mount -r -t sysfs none /sys && mount -t devpts none /dev/pts && exec "$@"' -)

try_fresh_debian() {
    # shellcheck source=/dev/null
    debootstrap --variant=minbase --include=git "$(source /etc/os-release && echo "$VERSION_CODENAME")" \
        "$work/root" >/dev/null
    cp -r --parents /etc/hosts /usr/local/share/ca-certificates "$work/root" # for this network
    cp "$work"/*.deb "$work/root/hearth.deb"
    cp "$work/model.gguf" "$work/root"
    git clone --quiet --bare --no-local "$root" "$work/root/hearth.git"

    local apt=("${in_root[@]}" apt-get -qq --no-install-recommends)
    # shellcheck disable=SC2016 # the inner shell expands it
    local example='cc $1/share/doc/hearth/examples/chat.c $(pkg-config --cflags --libs hearth) -o /chat &&
        echo Hello | /chat /model.gguf --max-context 64'
    "${apt[@]}" update
    "${apt[@]}" install /hearth.deb >/dev/null
    serves "${in_root[@]}" hearth serve /model.gguf
    "${apt[@]}" purge --autoremove hearth >/dev/null

    "${in_root[@]}" git clone --quiet file:///hearth.git /hearth
    serves "${in_root[@]}" /hearth/run.sh /model.gguf
    "${in_root[@]}" /hearth/test.sh tests/test_library.py tests/test_pull.py

    "${apt[@]}" install /hearth.deb >/dev/null # again, now that there is a compiler
    "${in_root[@]}" sh -c "$example" - /usr >/dev/null
    "${apt[@]}" purge hearth >/dev/null

    "${in_root[@]}" sh -c 'cmake --build /hearth/build && cmake --install /hearth/build' >/dev/null
    rm -r "$work/root/hearth"
    "${in_root[@]}" sh -c "$example" - /usr/local >/dev/null
    serves "${in_root[@]}" /usr/local/bin/hearth serve /model.gguf
}

# All that the files need is glibc 2.34, and its loader agrees.
try_portability() {
    local file others
    conda glibc --no-deps sysroot_linux-64=2.34
    local glibc=$toolchain/x86_64-conda-linux-gnu/sysroot/lib64
    for file in "$1"/bin/* "$1"/lib/libhearth.so "$1"/lib/hearth/*; do
        others=$(objdump -p "$file" | sed -nE 's/ *NEEDED *//p; s/.* (GLIBC_2\.(3[5-9]|[4-9][0-9]))$/\1/p' |
            grep -vxE 'lib[cm].so.6|ld-linux.*' || true)
        [[ -z $others ]] || fail "${file##*/} needs $others"
    done
    serves "$glibc/ld-linux-x86-64.so.2" --library-path "$glibc" "$1/bin/hearth" serve model.gguf --device cpu
    for file in curl libpng1.6 libevent libssl libpcre2 libwebp zlib1g rocm-device-libs; do
        grep -qi copyright "$1/share/doc/hearth/licences/$file" || fail "the packages lack $file's licence"
    done
}

# The real images are in the module that meets the fake driver.
try_wheel() {
    conda uv uv
    cmake --build "$HEARTH_BUILD" --target fake_driver >&2
    UV_TOOL_DIR=$work/tools UV_TOOL_BIN_DIR=$work/bin "$toolchain/bin/uv" tool install --quiet --offline \
        --no-cache ./*manylinux*.whl
    HOME=$work LD_LIBRARY_PATH=$HEARTH_BUILD/fake serves bin/hearth serve model.gguf --device cuda
    grep -q ' cases, 0 failed' < <(HOME=$work bin/hearth doctor --device emu --kernels norm 2>&1) ||
        fail "the wheel's hearth doctor cannot check kernels"
}

want_build_tools
want curl has curl
want groff-base has groff
want systemd has systemd-analyze
[[ $* != --fresh ]] || want debootstrap has debootstrap
install_missing
if [[ $* == --portable ]]; then
    "$root/packaging/build.sh" >/dev/null
    cp "$root"/build-packages/out/* "$work"
    HEARTH_BUILD=$root/build-packages/linux
else
    build all
    cpack --config "$HEARTH_BUILD/CPackConfig.cmake" -B "$work" >/dev/null
fi

cd "$work"
cp "$root/tests/golden/qwen35moe-tiny/model.gguf" .
mkdir -p config/hearth tarball
echo '{"args": ["--native", "../../model.gguf", "--device", "emu"]}' >config/hearth/serve.json
dpkg-deb --extract ./*.deb deb
tar -xf ./*.tar.gz -C tarball --strip-components 1
diff -r deb/usr tarball
for module in "$HEARTH_BUILD"/hearth-*.so; do
    [[ -f deb/usr/lib/hearth/${module##*/} ]] || fail "the packages lack ${module##*/}"
done
for library in markdown-it katex highlight.js; do
    grep -q Copyright "deb/usr/share/doc/hearth/licences/$library" || fail "the packages lack $library's licence"
done
try_prefix "$work/tarball"
if [[ $* == --portable ]]; then
    sha256sum --check --quiet SHA256SUMS
    [[ $(dpkg-deb --field ./*.deb Depends) == 'ca-certificates, libc6 (>= 2.34)' ]]
    try_portability "$work/tarball"
    try_wheel
else
    dpkg-deb --field ./*.deb Depends | grep -q libjson-c
fi
[[ $* != --fresh ]] || try_fresh_debian
echo "the packages work"
