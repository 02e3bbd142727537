#!/usr/bin/env bash
# tests/fuzz/run.sh [SECONDS [NAME...]] - runs each fuzzer, or those named, for that long, and keeps
# the inputs that reach new code for next time. With no SECONDS it makes CI's short, seeded run.
# An input that shows a fault is saved as build-ci/fuzz/NAME-*; give it to fuzz-NAME to see it again.
set -euo pipefail
# shellcheck source=tools/setup.sh
source "$(dirname "${BASH_SOURCE[0]}")/../../tools/setup.sh"

declare -A short_runs=(
    [gguf]=2000 [safetensors]=10000 [jinja]=20000 [reply]=8000 [schema]=5000 [request]=5000 [stored]=5000
    [image]=2000
)
seconds=${1:-}
names=("${@:2}")
((${#names[@]})) || names=("${!short_runs[@]}")

has_fuzzer_runtime() {
    compgen -G "$(clang -print-runtime-dir)/libclang_rt.fuzzer*"
}

want_test_tools
want clang has clang
want libclang-rt-dev has_fuzzer_runtime
install_missing
install_python tests/requirements.txt

folder=$root/build-ci/fuzz
CC=clang cmake -S "$root" -B "$folder" --log-level=WARNING -DHEARTH_CUDA=OFF -DHEARTH_WERROR=ON \
    -DHEARTH_SANITIZE=address,undefined,fuzzer-no-link
cmake --build "$folder" --parallel "${CMAKE_BUILD_PARALLEL_LEVEL:-$(nproc)}" --target fuzzers
cd "$folder"
rm -rf seeds
PYTHONPATH=$root/tests:$root/tools "$venv/bin/python" "$root/tests/fuzz/seeds.py" seeds

# A size that a file asks for and the machine lacks must end in an error, as it does for users.
export ASAN_OPTIONS=allocator_may_return_null=1 UBSAN_OPTIONS=print_stacktrace=1
for name in "${names[@]}"; do
    [[ -v short_runs[$name] ]] || fail "no fuzzer is named $name; there are: ${!short_runs[*]}"
    how=(-seed=1 "-runs=${short_runs[$name]}")
    if [[ $seconds ]]; then
        mkdir -p "corpus/$name"
        how=("-max_total_time=$seconds" "corpus/$name")
    fi
    "./fuzz-$name" -timeout=120 -rss_limit_mb=4096 "-artifact_prefix=$name-" "${how[@]}" "seeds/$name" \
        2>"$name.log" || fail "$name found a fault:"$'\n'"$(grep -av "^#" "$name.log")"
    echo "$name: $(tail -n 1 "$name.log")"
done
