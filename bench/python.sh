#!/usr/bin/env bash
# Builds an optimised wheel, and times it beside mpi4py on conda-forge's Open MPI and MPICH.
set -euo pipefail
cd "$(dirname "$0")/.."
tools=${GASPI_RS_TOOLS:-$HOME/.cache/gaspi-rs/tools}

work=$(mktemp -d)
trap 'rm -rf "$work"' EXIT
"$tools/python/bin/maturin" build --quiet --locked --release --out "$work"
"$tools/python/bin/pip" install --quiet --disable-pip-version-check --no-deps --target "$work/site" "$work"/*.whl

export PYTHONPATH=$work/site OPENBLAS_NUM_THREADS=1
export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
for mpi in openmpi mpich; do
    MPI4PY_LIBMPI=$tools/$mpi/lib/libmpi.so timeout 300 "$tools/$mpi/bin/mpiexec" -n 2 --bind-to core \
        "$tools/python/bin/python" bench/programs/beside_mpi4py.py
done
