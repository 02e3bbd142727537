# shellcheck shell=bash
# toolchains.sh - fetches compilers for cards, where the machine has none; setup.sh sources it.

# conda NAME ARGS...: installs conda-forge packages in $toolchain, unless they are there.
conda() {
    toolchain=${XDG_CACHE_HOME:-$HOME/.cache}/hearth-ci/$1
    if [[ $(cat "$toolchain/installed" 2>/dev/null) != "$*" ]]; then
        has micromamba || fail "this step needs micromamba"
        rm -rf "$toolchain"
        micromamba create --quiet --yes --prefix "$toolchain" --channel conda-forge "${@:2}"
        echo "$*" >"$toolchain/installed"
    fi
}

# Sets hip_options to CMake's for Debian's Clang, which needs no release of ROCm.
want_hip_compiler() {
    want clang-19 has clang++-19
    want clang-tools-19 has clang-offload-bundler-19
    want lld-19 has ld.lld-19
    want libamdhip64-dev test -e /usr/include/hip/hip_runtime.h
    install_missing
    conda rocm --no-deps rocm-device-libs=6.4.3
    # shellcheck disable=SC2034 # for the caller
    hip_options=(-DHEARTH_HIP=ON "-DHEARTH_HIP_COMPILER=$(command -v clang++-19)"
        "-DHEARTH_HIP_FLAGS=--rocm-path=/usr;--rocm-device-lib-path=$toolchain/lib/amdgcn/bitcode")
}

# Prints the path of nvcc 13.0, from NVIDIA's packages on PyPI. Its kernels need driver 580.
fetch_nvcc() {
    local folder=${root:?}/build-nvcc
    local packages=(nvidia-{cuda-nvcc,cuda-crt,nvvm}'==13.0.88' nvidia-cuda-{'runtime==13.0.96','cccl==13.0.85'})
    if [[ $(cat "$folder/installed" 2>/dev/null) != "${packages[*]}" ]]; then
        want g++ has g++
        want python3-pip python3 -m pip --version
        install_missing
        echo "fetching NVIDIA's compiler into $folder, under https://docs.nvidia.com/cuda/eula" >&2
        rm -rf "$folder"
        PIP_ROOT_USER_ACTION=ignore python3 -m pip install --quiet --disable-pip-version-check --no-deps \
            --only-binary :all: --target "$folder" "${packages[@]}" >&2 || return
        echo "${packages[*]}" >"$folder/installed"
    fi
    echo "$folder/nvidia/cu13/bin/nvcc"
}
