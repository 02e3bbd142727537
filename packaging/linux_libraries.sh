#!/usr/bin/env bash
# linux_libraries.sh PREFIX - builds, from Debian's sources, those libraries whose static form in
# Debian 12 would not do: it needs further shared libraries or glibc 2.36, or cannot go into libhearth.
set -euo pipefail
prefix=$1
work=$(mktemp -d)
exec 3>&2
trap '(($?)) && tail -n 40 "$work/log" >&3; rm -rf "$work"' EXIT
export CFLAGS='-O2 -fPIC -w'

# APT, with lists of its own.
apt_source() {
    apt-get -qq -o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=- \
        -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work" -o "APT::Sandbox::User=$(id -un)" "$@"
}

cmake_install() {
    cmake -B built -G Ninja "-DCMAKE_INSTALL_PREFIX=$prefix" -DCMAKE_INSTALL_LIBDIR:STRING=lib \
        -DCMAKE_BUILD_TYPE=Release -DBUILD_{SHARED_LIBS,TESTING}=OFF "$@"
    cmake --build built --parallel "$(nproc)" --target install
}

# Distributions differ in the name of their one file of certificates, but most have this folder.
build_curl() {
    cmake_install -D{CURL_USE_OPENSSL,HTTP_ONLY,CMAKE_UNITY_BUILD}=ON \
        -DCURL_CA_BUNDLE=none -DCURL_CA_PATH=/etc/ssl/certs -DPICKY_COMPILER=OFF \
        -DBUILD_{CURL_EXE,EXAMPLES,{LIBCURL,MISC}_DOCS}=OFF \
        -D{CURL_{USE_LIBPSL,USE_LIBSSH2,ZLIB,BROTLI,ZSTD},USE_{NGHTTP2,LIBIDN2}}=OFF
}

build_hwloc() {
    ./configure "--prefix=$prefix" --enable-static --disable-{shared,io,libudev,libxml2,cairo}
    make -j "$(nproc)" -C hwloc install
    make -C include install
    install -D -t "$prefix/lib/pkgconfig" hwloc.pc
}

build_json-c() {
    cmake_install -DBUILD_APPS=OFF -DDISABLE_{WERROR,EXTRA_LIBS}=ON -DHAVE_ARC4RANDOM=0
}

build_libjpeg-turbo() {
    cmake_install -DENABLE_SHARED=OFF -DWITH_{SIMD,TURBOJPEG}=OFF
}

build_libpng1.6() {
    cmake_install -DPNG_{SHARED,TESTS,EXECUTABLES}=OFF
}

# shellcheck disable=SC2016 # apt expands it
mirror=$(apt-get indextargets --no-release-info --format '$(REPO_URI)' 'Release: bookworm' | sed -n 1p)
for release in bookworm trixie; do
    echo "deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] ${mirror:?this needs Debian 12} $release main"
done >"$work/sources.list"
mkdir -p "$work/lists/partial"
apt_source update >"$work/log"
for source in {curl,hwloc,json-c}/trixie {libjpeg-turbo,libpng1.6}/bookworm; do
    package=${source%/*}
    echo "building $package" >&2
    cd "$work"
    {
        apt_source source --only-source "$source"
        cd "$package"-*/
        install -D -m 644 debian/copyright "$prefix/licences/$package"
        "build_$package"
    } &>"$work/log"
done
