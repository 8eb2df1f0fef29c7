#!/usr/bin/env bash
# Builds the Python wheel, installs it in a fresh environment outside the checkout, and runs pytest
# there. Arguments go to pytest; with --build-only the script stops after the wheel. The wheel is
# not optimised, which saves minutes of compilation.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${GASPI_RS_TOOLS:-$HOME/.cache/gaspi-rs/tools}/python

if [[ ! -e $tools/installed ]]; then
    echo "SKIPPED Python tests: need Python's tools; to fix: scripts/test-deps.sh python"
    [[ ! -v CI ]]
    exit
fi

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$tools/bin/maturin" build --quiet --locked --out "$work"
[[ ${1-} != --build-only ]] || exit 0
"$tools/bin/python" -m venv --without-pip "$work/environment"
python=$work/environment/bin/python
"$tools/bin/pip" --python "$python" install --quiet --disable-pip-version-check --no-compile \
    --constraint python/requirements-dev.txt "$work"/*.whl pytest mpi4py
tests=$PWD/python/tests
cd "$work"
"$python" -m pytest --quiet --import-mode=importlib -p no:cacheprovider "$tests" "$@"
