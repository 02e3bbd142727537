# shellcheck shell=bash
# find_cards.sh - the CMake options that build for this machine's cards; setup.sh sources it.
# Cards are found in sysfs, which needs no toolkit. What is missing for one goes to standard error.

# pci_cards VENDOR: the addresses of that maker's display controllers.
pci_cards() {
    local device
    for device in "${sysfs:-/sys}"/bus/pci/devices/*; do
        if grep -qs '^0x03' "$device/class" && grep -qsx "$1" "$device/vendor"; then
            echo "${device##*/}"
        fi
    done
}

# first_of PROGRAM...: the path of the first that exists.
first_of() {
    local program
    for program; do
        command -v "$program" && return
    done
}

# The machine's own, unless it is too old; or else a fetched one, if the driver takes its kernels.
nvidia_compiler() {
    local driver
    driver=$(nvidia-smi --query-gpu=driver_version --format=csv,noheader)
    if [[ $(nvcc --version 2>/dev/null) =~ release\ ([0-9]+) ]] && ((BASH_REMATCH[1] >= 12)); then
        command -v nvcc
    else
        [[ $driver =~ ^[0-9]+ ]] && ((BASH_REMATCH >= 580)) && fetch_nvcc
    fi
}

nvidia_options() {
    local compiler
    if ! nvidia-smi -L &>/dev/null; then
        [[ -z $(pci_cards 0x10de) ]] ||
            echo "to use this machine's NVIDIA card, install NVIDIA's driver (Debian: nvidia-driver;" \
                "Ubuntu: ubuntu-drivers install), and restart" >&2
    elif compiler=$(nvidia_compiler); then
        printf '%s\n' -DHEARTH_CUDA=ON "-DHEARTH_CUDA_COMPILER=$compiler"
    else
        echo "to use this machine's NVIDIA card, have driver 580 or later, for which a compiler is fetched;" \
            "or install cuda-toolkit 12, from https://developer.nvidia.com/cuda-toolkit-archive" >&2
    fi
}

# The driver gives gfx1031 as 100301. A processor's own small graphics are slower than its cores.
amd_architectures() {
    local key version
    cat "${sysfs:-/sys}"/class/kfd/kfd/topology/nodes/*/properties 2>/dev/null | while read -r key version; do
        if [[ $key == gfx_target_version ]] && ((version)); then
            printf 'gfx%d%x%x\n' $((version / 10000)) $((version / 100 % 100)) $((version % 100))
        fi
    done | grep -vxE 'gfx(902|909|90c|103[3-7]|1103|115[023])' | sort -u
}

amd_options() {
    local architecture usable=() compiler rocm=${ROCM_PATH:-/opt/rocm}
    for architecture in $(amd_architectures); do
        if [[ $architecture =~ ^gfx(906|103.|11..|12..)$ ]]; then
            usable+=("$architecture")
        else
            echo "hearth has no kernels for this machine's AMD card, a $architecture" >&2
        fi
    done
    ((${#usable[@]})) || return 0
    if compiler=$(first_of amdclang++ "$rocm/bin/amdclang++" hipcc "$rocm/bin/hipcc"); then
        (IFS=';' && printf '%s\n' -DHEARTH_HIP=ON "-DHEARTH_HIP_COMPILER=$compiler" \
            "-DHEARTH_HIP_ARCHITECTURES=${usable[*]}")
    else
        echo "to use this machine's AMD card (${usable[*]}), install rocm-hip-runtime-dev 6.4 or later," \
            "from https://rocm.docs.amd.com/projects/install-on-linux, and join the group render" >&2
    fi
}

# A processor's own graphics are on bus 0.
intel_options() {
    local compiler
    grep -qv '^0000:00:' < <(pci_cards 0x8086) || return 0
    if compiler=$(first_of icpx "${ONEAPI_ROOT:-/opt/intel/oneapi}/compiler/latest/bin/icpx"); then
        printf '%s\n' -DHEARTH_SYCL=ON "-DHEARTH_SYCL_COMPILER=$compiler"
    else
        echo "to use this machine's Intel card, install intel-oneapi-compiler-dpcpp-cpp 2025.3 or later," \
            "from Intel's oneAPI repository, and the Level Zero driver libze-intel-gpu1" >&2
    fi
}

card_options() {
    nvidia_options
    amd_options || true
    intel_options
}
