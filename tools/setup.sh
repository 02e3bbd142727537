# shellcheck shell=bash
# setup.sh - installs what is missing and builds; run.sh, test.sh and .ci/run source it.
# Nothing is fetched when all is there. Progress goes to standard error.

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=$root/.venv
missing=()
PATH=$PATH:/usr/sbin:/usr/local/cuda/bin
export CMAKE_GENERATOR=Ninja # a build folder that has another generator keeps it

fail() {
    echo "${0##*/}: $*" >&2
    exit 1
}

has() {
    command -v "$1" >/dev/null
}

# want PACKAGE COMMAND...: marks a Debian package as missing if the command fails.
want() {
    "${@:2}" &>/dev/null || missing+=("$1")
}

want_build_tools() {
    want build-essential has cc
    want cmake has cmake
    want ninja-build has ninja
    want pkg-config has pkg-config
    want libcurl4-openssl-dev pkg-config libcurl
    want libedit-dev pkg-config libedit
    want libevent-dev pkg-config libevent libevent_pthreads
    want libgif-dev cc -E -include gif_lib.h -x c /dev/null
    want libhttp-parser-dev cc -E -include http_parser.h -x c /dev/null
    want libhwloc-dev pkg-config hwloc
    want libjpeg-dev pkg-config libjpeg
    want libjson-c-dev pkg-config json-c
    want libpcre2-dev pkg-config libpcre2-8
    want libpng-dev pkg-config libpng
    want libssl-dev pkg-config libcrypto
    want liburing-dev pkg-config liburing
    want libutf8proc-dev pkg-config libutf8proc
    want libwebp-dev pkg-config libwebpdemux
    want libxxhash-dev pkg-config libxxhash
    # The web page's libraries
    [[ ! -v HEARTH_NODE_MODULES ]] || return 0
    want esbuild has esbuild
    want libjs-highlight.js test -e /usr/share/javascript/highlight.js/highlight.min.js
    want libjs-katex test -e /usr/share/javascript/katex/katex.min.js
    want node-markdown-it test -e /usr/share/nodejs/markdown-it/index.js
}

want_test_tools() {
    want_build_tools
    want libcmocka-dev pkg-config cmocka
    want python3-venv python3 -c 'import ensurepip'
    # Ubuntu has Chromium only as a snap. Without a browser, the page's tests skip.
    if grep -qsx ID=debian /etc/os-release; then
        want chromium has chromium
    fi
}

install_missing() {
    ((${#missing[@]})) || return 0
    local apt=(env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300)
    has apt-get || fail "install your system's equivalents of these Debian packages: ${missing[*]}"
    if ((EUID)); then
        has sudo || fail "as root, run: apt-get install ${missing[*]}"
        apt=(sudo "${apt[@]}")
    fi
    echo "installing ${missing[*]}" >&2
    "${apt[@]}" update >&2 || true # one dead source need not stop the rest
    "${apt[@]}" install --no-install-recommends ca-certificates "${missing[@]}" >&2 ||
        fail "could not install ${missing[*]}"
    missing=()
}

# install_python FILE: installs a requirements file into .venv, unless it has been already.
install_python() {
    local installed=$venv/installed/$1
    if cmp -s "$root/$1" "$installed"; then
        return
    fi
    echo "installing the Python packages of $1 into .venv" >&2
    [[ -x $venv/bin/pip ]] || python3 -m venv "$venv"
    "$venv/bin/pip" install --quiet --disable-pip-version-check -r "$root/$1" >&2
    install -D -m 644 "$root/$1" "$installed"
}

# shellcheck source=tools/toolchains.sh
source "$root/tools/toolchains.sh"
# shellcheck source=tools/find_cards.sh
source "$root/tools/find_cards.sh"

# build TARGET...: builds in $HEARTH_BUILD or build/, with a module for each maker's cards here.
build() {
    local options
    mapfile -t options < <(card_options)
    export HEARTH_BUILD=${HEARTH_BUILD:-$root/build}
    cmake -S "$root" -B "$HEARTH_BUILD" "${options[@]}" >/dev/null || fail "cannot configure the build"
    cmake --build "$HEARTH_BUILD" --parallel "$(nproc)" --target "$@" >&2
}
