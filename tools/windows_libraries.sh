#!/usr/bin/env bash
# windows_libraries.sh ROOT - builds hearth's libraries for Windows, static, from Debian's source
# packages, into ROOT/libraries. tools/windows_setup.sh runs it when this file has changed.
set -euo pipefail
toolchain=$(realpath "$(dirname "${BASH_SOURCE[0]}")/../cmake/windows_toolchain.cmake")
windows_root=$1
prefix=$windows_root/libraries
work=$windows_root/work
apt_options=(-o "Dir::Etc::SourceList=$work/sources.list" -o Dir::Etc::SourceParts=-
    -o "Dir::State::Lists=$work/lists" -o "Dir::Cache=$work/cache" -o "APT::Sandbox::User=$(id -un)"
    -o Acquire::Retries=3)

# Lists Debian 12's and 13's sources on the mirror that apt uses, apart from the system's own lists.
list_sources() {
    local mirror
    mirror=$(apt-get indextargets --no-release-info --format "\$(REPO_URI)" 'Component: main' \
        "Release: $(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" | sed -n 1p)
    [[ $mirror ]] || { echo "apt knows no mirror of Debian" >&2 && exit 1; }
    mkdir -p "$work/lists/partial" "$work/cache"
    printf 'deb-src [signed-by=/usr/share/keyrings/debian-archive-keyring.gpg] %s %s main\n' \
        "$mirror" trixie "$mirror" bookworm >"$work/sources.list"
    apt-get -qq "${apt_options[@]}" update
}

# fetch PACKAGE: unpacks into ./source the newest version whose files the mirror has.
fetch() {
    local version
    for version in $(apt-cache "${apt_options[@]}" showsrc --only-source "$1" | sed -n 's/^Version: //p' | sort -ruV); do
        apt-get -qq "${apt_options[@]}" source --download-only "$1=$version" || continue
        dpkg-source --no-check -x "$1_${version#*:}.dsc" source
        { echo "$1 $version" && echo && cat source/debian/copyright; } >"$prefix/licences/$1.txt"
        return
    done
    false
}

# with_cmake FOLDER OPTION...
with_cmake() {
    cmake -S "$1" -B build -G Ninja --toolchain "$toolchain" "-DHEARTH_WINDOWS_ROOT=$windows_root" \
        "-DCMAKE_INSTALL_PREFIX=$prefix" -DCMAKE_BUILD_TYPE=Release "-DCMAKE_C_FLAGS=-w -I$prefix/include" \
        '-DCMAKE_C_FLAGS_RELEASE=-O2 -DNDEBUG' -DBUILD_{SHARED_LIBS,TESTING}=OFF "${@:2}"
    cmake --build build --parallel 2 --target install
}

# plainly NAME FILE...: a library that is only a list of C files and headers.
plainly() {
    cat >source/CMakeLists.txt <<END
cmake_minimum_required(VERSION 3.22)
project($1 C)
set(headers ${*:2})
list(FILTER headers INCLUDE REGEX [.]h)
add_library($1 ${*:2})
install(TARGETS $1)
install(FILES \${headers} TYPE INCLUDE)
END
    with_cmake source
}

recipe() {
    case $1 in
    cmocka) with_cmake source -DWITH_EXAMPLES=OFF ;;
    curl) with_cmake source -D{CURL_USE_SCHANNEL,HTTP_ONLY,CMAKE_UNITY_BUILD}=ON \
        -DBUILD_{CURL_EXE,LIBCURL_DOCS,MISC_DOCS,EXAMPLES}=OFF -DCURL_USE_{LIBPSL,LIBSSH2,PKGCONFIG}=OFF \
        -D{USE_NGHTTP2,USE_LIBIDN2,CURL_ZLIB,CURL_BROTLI,CURL_ZSTD,PICKY_COMPILER}=OFF ;;
    giflib) plainly gif {dgif_lib,gif_err,gifalloc,openbsd-reallocarray}.c gif_lib.h ;;
    http-parser) plainly http_parser http_parser.{c,h} ;;
    hwloc)
        echo '#include <basetsd.h>' >"$prefix/include/BaseTsd.h" # as hwloc.h spells it
        with_cmake source/contrib/windows-cmake -DHWLOC_ENABLE_TESTING=OFF -DHWLOC_SKIP_{LSTOPO,TOOLS}=ON
        ;;
    json-c) with_cmake source -DBUILD_APPS=OFF -DDISABLE_WERROR=ON ;;
    libevent) with_cmake source -DEVENT__LIBRARY_TYPE=STATIC \
        -DEVENT__DISABLE_{OPENSSL,TESTS,SAMPLES,BENCHMARK,REGRESS}=ON ;;
    libjpeg-turbo) with_cmake source -DENABLE_SHARED=OFF -DWITH_{SIMD,TURBOJPEG}=OFF ;;
    # Given awk, it would make its own pnglibconf.h, with a compiler that is not told the target.
    libpng1.6) with_cmake source -DPNG_{SHARED,TESTS,EXECUTABLES,TOOLS}=OFF -DAWK=OFF ;;
    libwebp) with_cmake source \
        -DWEBP_BUILD_{ANIM_UTILS,CWEBP,DWEBP,GIF2WEBP,IMG2WEBP,VWEBP,WEBPINFO,LIBWEBPMUX,WEBPMUX,EXTRAS}=OFF \
        -DWEBP_USE_THREAD=OFF ;;
    pcre2) with_cmake source -DPCRE2_SUPPORT_JIT=ON -DPCRE2_BUILD_{TESTS,PCRE2GREP}=OFF ;;
    utf8proc) with_cmake source ;;
    xxhash) plainly xxhash xxhash.{c,h} ;;
    zlib) plainly z {adler32,compress,crc32,deflate,inffast,inflate,inftrees,trees,uncompr,zutil}.c z{lib,conf}.h ;;
    esac
}

# One after another, each with a log that is shown if it fails.
build_all() {
    local package
    for package; do
        echo "building $package for Windows" >&2
        mkdir "$work/$package"
        (
            trap '(($?)) && tail -n 40 "$work/$package/log" >&2' EXIT
            cd "$work/$package"
            { fetch "$package"; recipe "$package"; } &>log
        )
    done
}

rm -rf "$prefix" "$work"
mkdir -p "$prefix"/{include,licences}
list_sources
# Most of the time goes to CMake's checks, which use one core; so there are two queues.
build_all curl json-c hwloc pcre2 utf8proc xxhash http-parser &
first=$!
build_all libevent zlib libpng1.6 libjpeg-turbo libwebp giflib cmocka &
second=$!
failed=0
wait $first || failed=1
wait $second || failed=1
((!failed)) && rm -rf "$work"
