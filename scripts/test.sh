#!/usr/bin/env bash
# What `make test` does. With words, runs only the integration tests whose names contain one.
set -uo pipefail
# shellcheck source=scripts/stages.sh
. "$(dirname "$0")/stages.sh"

mkdir -p build
log=build/test.log
is_whole_run=true
(($# == 0)) || is_whole_run=false

build() {
    make --no-print-directory all && "$CARGO" test --quiet --locked --no-run --test suite
}

install_tools() {
    scripts/test-deps.sh </dev/null || [[ ! -v CI ]]
}

logged() {
    "$@" 2>&1 | tee -a "$log"
}

python_tests() {
    logged env CARGO_TARGET_DIR="$CARGO_TARGET_DIR/python" scripts/test-python.sh "$@"
}

: >"$log"
# The downloads hide behind a first build. Its status does not count, since it may lack a compiler
# that is just being installed.
build &
first_build=$!
stage tools install_tools
if $is_whole_run; then
    # These depend on no timing, and use the time that the other stages leave. Their own target
    # folders keep them from holding a lock of cargo's that another stage needs.
    stage_in_background lint logged env CARGO_TARGET_DIR="$CARGO_TARGET_DIR/lint" scripts/lint.sh
    stage_in_background "loom models" logged env RUSTFLAGS="--cfg loom" \
        "$CARGO" test --locked --target-dir "$CARGO_TARGET_DIR/loom" --no-default-features --lib loom_
    stage_in_background "Python wheel" python_tests --build-only
fi
wait "$first_build"
stage build build || {
    join_background_stages
    exit 1
}
if $is_whole_run; then
    stage "unit tests" logged "$CARGO" test --locked --lib
    for manifest in $(other_crates); do
        grep -rqF --include='*.rs' '#[test]' "${manifest%/*}" &&
            stage "tests of ${manifest%/*}" logged "$CARGO" test --locked --manifest-path "$manifest"
    done
    stage "doc tests" logged "$CARGO" test --locked --doc
fi
if [[ -v CI && ! -v GASPI_RS_TEST_PREFIX ]]; then
    outside=$(mktemp -d) && chmod a+rx "$outside" || exit
    trap 'rm -rf "$outside"' EXIT
    export GASPI_RS_TEST_PREFIX=$outside/prefix
    stage install make --no-print-directory install PREFIX="$GASPI_RS_TEST_PREFIX" || exit
fi
suite=(logged "$CARGO" test --locked --test suite -- --test-threads $(($(nproc) + 1)))
if $is_whole_run; then
    # The emulated machine leaves a core free, so it goes first, beside the background stages.
    stage "tests on verbs" "${suite[@]}" verbs::
    stage "integration tests" "${suite[@]}" --skip verbs::
else
    stage "integration tests" "${suite[@]}" "$@"
fi
join_background_stages
if $is_whole_run; then stage "Python tests" python_tests; fi
grep -o 'SKIPPED .*' "$log" | sort -u
# The later stages have pushed the reports of failed tests out of sight.
if $is_whole_run; then sed -n '/^failures:$/,/^test result: FAILED/p' "$log"; fi
finish
