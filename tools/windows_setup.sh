# shellcheck shell=bash
# windows_setup.sh - builds for Windows on Debian, and runs the result under Wine.
# The scripts that do either source it. Nothing is fetched when all is there.
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/setup.sh"

windows_root=${XDG_CACHE_HOME:-$HOME/.cache}/hearth-windows
wine_programs=/usr/lib/wine

# once NAME STAMP COMMAND...: fills $windows_root/NAME by the command, unless it has that stamp.
once() {
    mkdir -p "$windows_root"
    (
        flock 9
        [[ $(cat "$windows_root/$1/stamp" 2>/dev/null) != "$2" ]] || exit 0
        rm -rf "${windows_root:?}/$1"
        "${@:3}" >&2 9>&-
        echo "$2" >"$windows_root/$1/stamp"
    ) 9>"$windows_root/lock"
}

# from_conda NAME ARGS...
from_conda() {
    once "$1" "$*" micromamba create --quiet --yes --prefix "$windows_root/$1" --channel conda-forge "${@:2}"
}

# build_for_windows TARGET...: in $HEARTH_BUILD or build-windows/. $windows_options are CMake's.
windows_options=()
build_for_windows() {
    has micromamba || fail "install micromamba, which fetches mingw-w64 from conda-forge"
    want_build_tools
    want clang-19 has clang-19
    want dpkg-dev has dpkg-source
    want gcc-mingw-w64-x86-64-posix has x86_64-w64-mingw32-gcc-posix
    want lld-19 has ld.lld-19
    want llvm-19 has llvm-windres-19
    install_missing
    from_conda mingw m2w64-sysroot_win-64=12
    once libraries "$(cat "$root"/{tools/windows_libraries.sh,cmake/windows_toolchain.cmake} | sha256sum)" \
        "$root/tools/windows_libraries.sh" "$windows_root"
    export HEARTH_BUILD=${HEARTH_BUILD:-$root/build-windows}
    cmake -S "$root" -B "$HEARTH_BUILD" --toolchain "$root/cmake/windows_toolchain.cmake" \
        "-DHEARTH_WINDOWS_ROOT=$windows_root" "${windows_options[@]}" >/dev/null ||
        fail "cannot configure the build"
    cmake --build "$HEARTH_BUILD" --parallel "$(nproc)" --target "$@" >&2
}

wine_stop() {
    "$wine_programs/wineserver64" --kill || true
    "$wine_programs/wineserver64" --wait
    rm -rf "$WINEPREFIX"
}

# Starts a new Wine with Microsoft's C library, which ends with the script. Its services start here,
# since they would keep open the pipes of whichever program started them.
wine_start() {
    want wine has wine
    want wine64 test -x "$wine_programs/wine64"
    # Without it, one start in a thousand finds Linux's heap at an address that Windows has fixed.
    want wine64-preloader test -x "$wine_programs/wine64-preloader"
    install_missing
    from_conda ucrt --platform win-64 --no-deps ucrt=10.0.26100.0
    unset DISPLAY WAYLAND_DISPLAY
    WINEPREFIX=$(mktemp -d)
    export WINEPREFIX WINEDEBUG=-all WINEDLLOVERRIDES=mscoree,mshtml,winemenubuilder.exe,winedbg.exe=
    trap wine_stop EXIT
    {
        "$wine_programs/wineserver64" --persistent && LC_ALL=C.UTF-8 "$wine_programs/wine64" cmd /c exit
    } </dev/null &>"$WINEPREFIX/log" || fail "Wine does not start: $(cat "$WINEPREFIX/log")"
    cp --remove-destination "$windows_root/ucrt/ucrtbase.dll" "$WINEPREFIX/drive_c/windows/system32"
}

# wine_launchers FOLDER: beside each NAME.exe, a script NAME that runs it there from any environment.
# Wine hides HOME, so the script passes on the folders that it implies.
wine_launchers() {
    local program
    for program in "$1"/*.exe; do
        cat >"${program%.exe}" <<END
#!/bin/sh
export LC_ALL=C.UTF-8 WINEDEBUG=-all WINEPREFIX='$WINEPREFIX' WINEDLLOVERRIDES='$WINEDLLOVERRIDES;ucrtbase,nvcuda=n'
[ -z "\$HOME" ] || export XDG_DATA_HOME="\${XDG_DATA_HOME:-\$HOME/.local/share}" \\
    XDG_CACHE_HOME="\${XDG_CACHE_HOME:-\$HOME/.cache}" XDG_CONFIG_HOME="\${XDG_CONFIG_HOME:-\$HOME/.config}"
exec $wine_programs/wine64 "\$0.exe" "\$@"
END
        chmod +x "${program%.exe}"
    done
}

# wine_add_driver FILE: installs the tests' fake as NVIDIA's driver.
wine_add_driver() {
    cp --remove-destination "$1" "$WINEPREFIX/drive_c/windows/system32/nvcuda.dll"
}
