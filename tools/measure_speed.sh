#!/usr/bin/env bash
# tools/measure_speed.sh MODEL [SCENARIO...] - the figures of docs/performance.md, on a Hopper card.
#
# MODEL is the iq3_xxs twin, in RAM, with a tower. The programs are those of HEARTH_BUILD (build/), and
# the CUDA modules are built here, from tests/stand_in. BENCH_OPTIONS are added to every bench.
#
# `checks` runs the kernel checker and the golden tests in each form; PYTHON must have pytest.
# `llama` is run only by name; PYTHON must have llama-cpp-python, built with CUDA.
# `table` is run only by name, on a twin with a table of 200 million rows.
# `table` and `ssd` write up to 50 GB to DISK_FOLDER (/var/tmp), and remove them.
set -euo pipefail

model=${1:?usage: tools/measure_speed.sh MODEL [SCENARIO...]}
shift
(($#)) || set -- checks gamer16 traced gamer12 narrow pin28 turing portable uncrowded cramped \
    unbudgeted prompts agent pair pictures resident cpu ssd

root=$(cd "$(dirname "$0")/.." && pwd)
programs=${HEARTH_BUILD:-$root/build} forms=$root/build-stand-in python=${PYTHON:-python3}
gaming_pc=(--pool-workers 6 --cpu-kernels avx2 --vram-budget-mib 16384)
read -ra more <<<"${BENCH_OPTIONS:-}"

scratch=$(mktemp -d) on_disk=${DISK_FOLDER:-/var/tmp}/hearth-twin-$$
trap 'rm -rf "$scratch" "$on_disk"' EXIT

# A program finds its module beside itself, so each form gets a copy of the programs.
build_forms() {
    cmake -S "$root/tests/stand_in" -B "$forms" -G Ninja >/dev/null
    cmake --build "$forms" >/dev/null
    for form in whole rtx30 turing portable; do
        find "$programs" -maxdepth 1 -type f \( -executable -o -name CMakeCache.txt \) \
            ! -name hearth-cuda.so ! -name hearth-hip.so -exec cp -ut "$forms/$form" {} +
    done
}

# bench FORM [OPTION...]
bench() {
    timeout 300 "$forms/$1/hearth" bench "$model" --windows 1,4 "${@:2}" "${more[@]}"
}

check_form() {
    local -x HEARTH_BUILD=$forms/$1 HEARTH_TEST_CARD=cuda STAND_IN_CROWD=0
    "$HEARTH_BUILD/checker" --device cuda gpu/ | tail -n 20 &&
        "$python" -m pytest -q -p no:cacheprovider -k 'cuda and not ten_thousand' \
            "$root"/tests/test_{golden,same_answer,drivers,expert_tiers,vision,several_cards}.py | tail -n 20
}

check_forms() {
    local checks=() status=0
    for form in rtx30 turing portable; do
        check_form "$form" 2>&1 | sed -u "s/^/$form: /" &
        checks+=($!)
    done
    for check in "${checks[@]}"; do
        wait "$check" || status=1
    done
    return $status
}

drop_from_page_cache() {
    for file in "$on_disk"/*; do
        sync "$file"
        dd if="$file" iflag=nocache count=0 status=none
    done
}

with_table_on_disk() {
    local table=("$model"/*-00002-of-00002.gguf)
    (($(stat -c %s "${table[0]}") > 10 ** 10)) || { echo "table needs a twin with --ngram-rows 200000000" >&2 && return 2; }
    mkdir "$on_disk"
    cp "${table[0]}" "$on_disk"
    drop_from_page_cache
    ln -s "$(realpath "$model")"/twin-{mtp-*,*-00001-of-*}.gguf "$on_disk"
    model=$on_disk bench rtx30 "${gaming_pc[@]}"
}

with_model_on_disk() {
    cp -r "$model" "$on_disk"
    drop_from_page_cache
    model=$on_disk bench rtx30 "${gaming_pc[@]}" --steps 16 --resident-budget-gib 16
}

# One card, and then two in either way.
with_pair() {
    local -x STAND_IN_CARDS=2
    local given=("${gaming_pc[@]}" --depth "4096,32768")
    bench rtx30 "${given[@]}" &&
        bench rtx30 "${given[@]}" --device cuda:0,cuda:0 --split layers &&
        bench rtx30 "${given[@]}" --device cuda:0,cuda:0 --split experts
}

beside_llama_cpp() {
    cmake --build "$forms" --target preload >/dev/null
    bench rtx30 "${gaming_pc[@]}" &&
        LD_PRELOAD=$forms/libpreload.so timeout 300 "$python" "$root/tools/time_llama_cpp.py" \
            "$model"/twin-*-00001-of-*.gguf 2> >(tail -n 5 >&2)
}

run_scenario() {
    case $1 in
    checks) check_forms ;;
    gamer16) bench rtx30 "${gaming_pc[@]}" ;;
    traced) bench rtx30 "${gaming_pc[@]}" --routing code ;;
    gamer12) bench rtx30 "${gaming_pc[@]}" --vram-budget-mib 12288 ;;
    narrow) STAND_IN_LINK_GBS=12 bench rtx30 "${gaming_pc[@]}" ;;
    pin28) STAND_IN_PIN_MIB=28672 bench rtx30 "${gaming_pc[@]}" ;;
    turing) bench turing "${gaming_pc[@]}" ;;
    portable) bench portable "${gaming_pc[@]}" --checked-handshake on ;;
    uncrowded) STAND_IN_CROWD=0 bench rtx30 "${gaming_pc[@]}" ;;
    cramped)
        STAND_IN_CRAMPED=1 bench rtx30 "${gaming_pc[@]}" &&
            STAND_IN_CRAMPED=1 STAND_IN_CROWD=0 bench rtx30 "${gaming_pc[@]}"
        ;;
    unbudgeted) bench rtx30 --pool-workers 6 --cpu-kernels avx2 --windows 1,4,8 ;;
    prompts) bench rtx30 "${gaming_pc[@]}" --depth 512,1024,32768 --windows 4 --steps 16 --spec 0 ;;
    pictures)
        for form in rtx30 turing; do
            bench $form "${gaming_pc[@]}" --picture-tokens 256,1024,4096 --depth 512 --steps 16
        done
        ;;
    pair) with_pair ;;
    llama) beside_llama_cpp ;;
    profile) bench rtx30 "${gaming_pc[@]}" --profile ;;
    agent)
        XDG_CACHE_HOME=$scratch timeout 300 "$python" "$root/tools/serve_bench.py" follow-up "$model" \
            --hearth "$forms/rtx30/hearth" -- --vram-budget-mib 16384
        ;;
    resident) bench whole --depth 4096,32768 ;;
    cpu) bench whole --device cpu --depth 512 --steps 16 ;;
    table) with_table_on_disk ;;
    ssd) with_model_on_disk ;;
    *) echo "no scenario is named $1" >&2 && return 2 ;;
    esac
}

build_forms
failed=0
for scenario; do
    echo "== $scenario"
    run_scenario "$scenario" || failed=1
    rm -rf "$on_disk"
done
exit $failed
