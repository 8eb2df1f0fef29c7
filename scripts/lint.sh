#!/usr/bin/env bash
# Runs every check that needs no installed prefix.
set -uo pipefail
# shellcheck source=scripts/stages.sh
. "$(dirname "$0")/stages.sh"

# with_tool FIX TOOL... -- ARGUMENT...: a missing tool is a skip, and in CI a failure.
with_tool() {
    local fix=$1 tool=()
    shift
    while [[ $1 != -- ]]; do tool+=("$1") && shift; done
    shift
    if "${tool[@]}" --version &>/dev/null; then
        "${tool[@]}" "$@"
    else
        echo "SKIPPED lint: needs ${tool[*]}; to fix: $fix"
        [[ ! -v CI ]]
    fi
}

rustfmt() {
    with_tool "rustup component add rustfmt" "$CARGO" fmt -- --check "$@"
}

clippy() {
    with_tool "rustup component add clippy" "$CARGO" clippy -- --quiet --locked "$@" -- -D warnings
}

shell_scripts() {
    local file files=()
    while read -r file; do
        if [[ $file == *.sh ]] || head -n 1 "$file" | grep -qE '^#!.*\b(ba)?sh$'; then
            files+=("$file")
        fi
    done < <(find_sources -name '*.sh' -o -executable)
    with_tool scripts/test-deps.sh shellcheck -- --external-sources "${files[@]}"
}

python_tools=${GASPI_RS_TOOLS:-$HOME/.cache/gaspi-rs/tools}/python/bin

for manifest in Cargo.toml $(other_crates); do
    stage "rustfmt $manifest" rustfmt --manifest-path "$manifest"
    stage "clippy $manifest" clippy --manifest-path "$manifest" --all-targets
done
stage "clippy for the 1.5 ABI" clippy --lib --no-default-features --features abi-1-5
stage shellcheck shell_scripts
stage ruff with_tool scripts/test-deps.sh "$python_tools/ruff" -- check --quiet
stage "ruff format" with_tool scripts/test-deps.sh "$python_tools/ruff" -- format --check --quiet
stage mypy with_tool scripts/test-deps.sh "$python_tools/mypy" --
stage "generated headers" scripts/headers/run --check
finish
