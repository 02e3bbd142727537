#!/usr/bin/env bash
# tools/measure_speed.sh MODEL [SCENARIO...] - the figures of docs/performance.md.
# MODEL is the iq3_xxs twin, in RAM. HEARTH names another program than build/hearth.
#
# These scenarios must be named. Each makes a twin of its own and removes it, in RAM_FOLDER
# (/dev/shm; up to 70 GB) or DISK_FOLDER (/var/tmp; up to 66 GB), with tools/make_twin.py:
#   ssd table ud-iq4_xs skew-0.6 q2_0 coder-iq1_m
# So must `portable`. It runs PORTABLE_HEARTH, or else build-portable/hearth of docs/backends.md.
set -euo pipefail

given=${1:?usage: tools/measure_speed.sh MODEL [SCENARIO...]}
shift
(($#)) || set -- resident card24 card12 resident-32k resident-fp16 card12-32k card12-512 \
    card12-avx2 resident-experts card12-checked card12-128k card12-256k profile cpu serving

small_card=(--pool-workers 6 --kv-resident 32768 --vram-budget-mib)

hearth=${HEARTH:-build/hearth} python=${PYTHON:-python3} tools=$(dirname "$0")

bench() {
    "$hearth" bench "$model" --max-context 262144 --kv int8 "$@"
}

# FIGURE [-- OPTION...]
serve_bench() {
    "$python" "$tools/serve_bench.py" --hearth "$hearth" "$1" "$model" "${@:2}"
}

in_ram=${RAM_FOLDER:-/dev/shm}/hearth-twin-$$ on_disk=${DISK_FOLDER:-/var/tmp}/hearth-twin-$$
trap 'rm -rf "$in_ram" "$on_disk"' EXIT

# PRESET FOLDER [OPTION...]; it becomes the model.
use_twin() {
    "$python" "$tools/make_twin.py" --ngram-rows 2000000 --fill-ngram "$@" >&2
    model=$2
}

drop_from_page_cache() {
    for file in "$on_disk"/*; do
        sync "$file"
        dd if="$file" iflag=nocache count=0 status=none
    done
}

move_table_to_disk() {
    mkdir "$on_disk"
    mv "$in_ram"/*-00002-of-00002.gguf "$on_disk"
    ln -s "$(realpath "$on_disk"/*)" "$in_ram"
}

for scenario; do
    model=$given
    echo "== $scenario"
    case $scenario in
    resident) bench ;;
    card24) bench "${small_card[@]}" 24576 ;;
    card12) bench "${small_card[@]}" 12288 ;;
    resident-32k) bench --depth 32768 --windows 1,4 ;;
    resident-fp16) bench --depth 32768 --windows 1,4 --kv fp16 ;;
    card12-32k) bench "${small_card[@]}" 12288 --depth 32768 --windows 4 ;;
    card12-512) bench "${small_card[@]}" 12288 --depth 512 --windows 1 --steps 4 ;;
    card12-avx2) bench "${small_card[@]}" 12288 --windows 1,4 --cpu-kernels avx2 ;;
    card12-avx-vnni) bench "${small_card[@]}" 12288 --windows 1,4 --cpu-kernels avx-vnni ;;
    card12-checked) bench "${small_card[@]}" 12288 --windows 1,4 --checked-handshake on ;;
    card12-128k) bench "${small_card[@]}" 12288 --depth 131072 --windows 4 --steps 32 ;;
    card12-256k) bench "${small_card[@]}" 12288 --depth 2600,26000,262000 --windows 4 --steps 8 ;;
    resident-experts) bench "${small_card[@]}" 12288 --windows 1,4 --resident-experts ;;
    skew-0.6)
        use_twin iq3_xxs "$in_ram" --skew 0.6
        bench "${small_card[@]}" 12288 --windows 1,4
        ;;
    q2_0 | coder-iq1_m)
        use_twin "$scenario" "$in_ram"
        bench "${small_card[@]}" 12288 --windows 1,4
        bench
        ;;
    ssd)
        use_twin iq3_xxs "$on_disk"
        drop_from_page_cache
        bench "${small_card[@]}" 12288 --windows 1,4 --steps 16 --resident-budget-gib 16
        ;;
    table)
        use_twin iq3_xxs "$in_ram" --ngram-rows 200000000
        move_table_to_disk
        drop_from_page_cache
        bench "${small_card[@]}" 12288 --windows 1,4
        ;;
    ud-iq4_xs) # on card12 its peak must stay within 32 GiB of RAM
        use_twin ud-iq4_xs "$on_disk" --no-mtp
        bench
        drop_from_page_cache
        bench "${small_card[@]}" 12288 --windows 1,4 --steps 16 --resident-budget-gib 25
        ;;
    cpu) bench --device cpu --windows 1,4 --steps 16 ;;
    profile) bench --depth 8192 --windows 1,4 --profile ;;
    portable) hearth=${PORTABLE_HEARTH:-build-portable/hearth} bench --depth 1024 --windows 1,4 ;;
    serving)
        serve_bench parallel
        serve_bench follow-up -- --vram-budget-mib 12288 --kv-resident 32768
        ;;
    *)
        echo "no scenario is named $scenario" >&2
        exit 2
        ;;
    esac
    rm -rf "$in_ram" "$on_disk"
done
