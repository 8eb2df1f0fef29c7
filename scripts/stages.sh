# shellcheck shell=bash
# Sourced by lint.sh and test.sh, which run every stage even after one has failed.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit
CARGO=${CARGO:-cargo}
# One folder for all crates of the tree, so that they share compiled dependencies.
export CARGO_TARGET_DIR=${CARGO_TARGET_DIR:-target}
failed=()
background=()

# stage NAME COMMAND...
stage() {
    local name=$1 start=$SECONDS
    shift
    echo "==> $name"
    if "$@"; then
        echo "<== $name: ok, $((SECONDS - start)) s"
    else
        echo "<== $name: FAILED, $((SECONDS - start)) s"
        failed+=("$name")
        return 1
    fi
}

# stage_in_background NAME COMMAND...: a stage that takes only the CPU time which the others leave.
# Its output is held back until `join_background_stages`.
stage_in_background() {
    local output
    output=$(mktemp) || exit
    (
        renice -n 19 -p "$BASHPID" >/dev/null
        stage "$@"
    ) </dev/null &>"$output" &
    background+=("$! $output $1")
}

join_background_stages() {
    local entry pid output name
    for entry in "${background[@]}"; do
        read -r pid output name <<<"$entry"
        wait "$pid" || failed+=("$name")
        cat "$output"
        rm "$output"
    done
    background=()
}

finish() {
    ((${#failed[@]} > 0)) || return 0
    printf 'FAILED: %s\n' "${failed[@]}" >&2
    return 1
}

# The project's files that pass find's tests.
find_sources() {
    find . \( -name .git -o -name target -o -path ./build -o -path ./dist \) -prune -o \
        -type f \( "$@" \) -printf '%P\n' | sort
}

# The manifests of the crates beside the library.
other_crates() {
    find_sources -path './*/Cargo.toml'
}
