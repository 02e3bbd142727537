#!/usr/bin/env bash
# packaging/build.sh [SYSTEM...] - on Debian 12, makes packages that need only a driver, in
# build-packages/out, with their checksums. Each system has a function package_SYSTEM here.
#
# The kernels are compiled once, for all cards and systems. HEARTH_IMAGES may name build folders that
# have them already, with a semicolon between two.
set -euo pipefail
# shellcheck source=tools/windows_setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../tools/windows_setup.sh"

systems=(linux windows)
folder=$root/build-packages
out=$folder/out

# configure NAME [CMAKE OPTION...]: selects that build folder.
configure() {
    built=$folder/$1
    cmake -S "$root" -B "$built" --log-level=WARNING -DHEARTH_SYCL=OFF "${@:2}" >&2
}

build_kernels() {
    local nvcc
    nvcc=$(command -v nvcc || fetch_nvcc)
    want_hip_compiler
    configure kernels "${hip_options[@]}" "-DHEARTH_CUDA_COMPILER=$nvcc" \
        '-DHEARTH_CUDA_ARCHITECTURES=75;86;89;90;120'
    cmake --build "$built" --parallel "$(nproc)" --target hearth-cuda hearth-hip >&2
    HEARTH_IMAGES=$built
}

# kernel_licences FOLDER: the kernels hold a few functions of their compilers' libraries.
kernel_licences() {
    conda rocm --no-deps rocm-device-libs=6.4.3
    cp "$toolchain/share/doc/ROCm-Device-Libs/LICENSE.TXT" "$1/rocm-device-libs"
    cp "$root/packaging/nvidia-libdevice" "$1"
}

# debian_licences FOLDER: those of the system's archives that the programs are linked with.
debian_licences() {
    local package
    for package in $(ninja -C "$built" -t commands hearth libhearth | grep -oE ' /usr/lib/\S+\.a\b' |
        sort -u | xargs realpath | xargs dpkg-query --search | cut -d: -f1); do
        cp "/usr/share/doc/$package/copyright" "$1/${package%-dev}"
    done
    cp /usr/share/common-licenses/Apache-2.0 "$1" # which OpenSSL's only refers to
}

package_linux() {
    local libraries=$folder/linux-libraries recipes=$root/packaging/linux_libraries.sh
    if ! cmp -s "$recipes" "$libraries/recipes"; then
        rm -rf "$libraries" "$folder/linux"
        "$recipes" "$libraries"
        cp "$recipes" "$libraries/recipes"
    fi
    configure linux "-DHEARTH_IMAGES=$HEARTH_IMAGES" "-DCMAKE_PREFIX_PATH=$libraries" \
        "-DCMAKE_PROJECT_INCLUDE=$root/packaging/portable.cmake"
    rm -rf "$built"/{licences,packed}
    cp -r "$libraries/licences" "$built"
    debian_licences "$built/licences"
    kernel_licences "$built/licences"
    cmake --build "$built" --parallel "$(nproc)" >&2
    cpack --config "$built/CPackConfig.cmake" -B "$built/packed" >/dev/null
    mv "$built"/packed/*.{deb,tar.gz} "$out"
    cmake --install "$built" --prefix "$built/packed/wheel" --strip >/dev/null
    python3 "$root/packaging/make_wheel.py" "$built/packed/wheel" manylinux_2_34_x86_64 "$out"
}

# Of the libraries that are built for Windows, only cmocka is not in the programs.
package_windows() {
    local -x HEARTH_BUILD=$folder/windows
    windows_options=("-DHEARTH_IMAGES=$HEARTH_IMAGES")
    build_for_windows hearth
    local prefix=$HEARTH_BUILD/packed/wheel name
    local licences=$prefix/share/doc/hearth/licences
    rm -rf "$HEARTH_BUILD/packed"
    cmake --install "$HEARTH_BUILD" --prefix "$prefix" --strip >/dev/null
    cp "$windows_root"/libraries/licences/* "$licences"
    rm "$licences/cmocka.txt"
    cp /usr/share/doc/mingw-w64-common/copyright "$licences/mingw-w64"
    cp /usr/share/doc/gcc-mingw-w64-base/copyright "$licences/libgcc"
    kernel_licences "$licences"
    python3 "$root/packaging/make_wheel.py" "$prefix" win_amd64 "$out"

    name=hearth-$(sed -n 's/^CMAKE_PROJECT_VERSION:STATIC=//p' "$HEARTH_BUILD/CMakeCache.txt")-windows-x86_64
    mkdir "$HEARTH_BUILD/packed/$name"
    cp -r "$prefix"/bin/* "$licences" "$root"/{LICENSE,README.md,CHANGELOG.md,docs} "$HEARTH_BUILD/packed/$name"
    cmake -E chdir "$HEARTH_BUILD/packed" cmake -E tar cf "$out/$name.zip" --format=zip "$name"
}

(($#)) || set -- "${systems[@]}"
for system; do
    has "package_$system" || fail "no system is named $system; there are: ${systems[*]}"
done
want_build_tools
want dpkg-dev has dpkg-source
want file has file
want python3 has python3
install_missing
[[ ${HEARTH_IMAGES:-} ]] || build_kernels
rm -rf "$out"
mkdir -p "$out"
for system; do
    "package_$system"
done
cd "$out"
sha256sum -- hearth* | tee SHA256SUMS
