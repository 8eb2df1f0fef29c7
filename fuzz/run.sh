#!/usr/bin/env bash
# What `make fuzz` does: run.sh SECONDS [TARGET...] fuzzes each target, or all, for that long.
set -euo pipefail
cd "$(dirname "$0")/.."

seconds=${1:-}
if [[ ! $seconds =~ ^[1-9][0-9]*$ ]]; then
    echo "fuzz: SECONDS is '$seconds', not a whole number above 0" >&2
    exit 2
fi
shift

# The instrumentation of cargo-fuzz without its sanitizer, which needs a nightly compiler. Naming
# the target keeps these flags from the build scripts.
flags=(--cfg fuzzing -Cpasses=sancov-module)
for option in level=4 inline-8bit-counters pc-table trace-compares; do
    flags+=("-Cllvm-args=-sanitizer-coverage-$option")
done
host=$(rustc --print host-tuple)
out=${CARGO_TARGET_DIR:-target}/fuzz
RUSTFLAGS=${flags[*]} "${CARGO:-cargo}" build --manifest-path fuzz/Cargo.toml --examples \
    --target "$host" --target-dir "$out"
fuzzer=$out/$host/debug/examples/gaspi_fuzz

targets=("$@")
(($# > 0)) || mapfile -t targets < <(env -u FUZZ_TARGET "$fuzzer" 2>/dev/null)
((${#targets[@]} > 0)) || { echo "fuzz: $fuzzer lists no targets" >&2 && exit 1; }
status=0
for target in "${targets[@]}"; do
    work=build/fuzz/$target
    mkdir -p "$work/corpus"
    # The longest input is just over the largest packet.
    if RUST_BACKTRACE=0 FUZZ_TARGET=$target "$fuzzer" -max_total_time="$seconds" \
        -max_len=66000 -len_control=20 -timeout=10 -dict=fuzz/words.dict \
        -artifact_prefix="$work/" "$work/corpus" &>"$work/log"; then
        awk -v name="$target" '$2 == "DONE" { print name ": " substr($1, 2) " inputs, " $4 " edges" }' \
            "$work/log"
    else
        tail -n 40 "$work/log"
        echo "$target: FAILED; see $work/log. To repeat an input: FUZZ_TARGET=$target $fuzzer FILE"
        status=1
    fi
done
exit $status
