#!/usr/bin/env bash
# Installs the outside tools that the tests use, and does nothing when they are there.
# Usage: test-deps.sh [SUITE...]
# Debian's packages need root or sudo. conda-forge's go to $GASPI_RS_TOOLS, one prefix each,
# and so do the image of the emulated machine and an environment with Python's tools.
# What cannot be installed is listed with the command that fixes it, and the status is 1.
set -uo pipefail

tools=${GASPI_RS_TOOLS:-$HOME/.cache/gaspi-rs/tools}
wanted=" $* "
requirements=$(dirname "$0")/../python/requirements-dev.txt

# SOURCE  SUITES  PACKAGE...
# conda packages that are joined by + share a prefix, which has the name of the first.
needs() {
    cat <<'TABLE'
debian  c,install,bench           gcc g++ libc6-dev binutils
debian  lint                      shellcheck
debian  install                   cmake pkg-config git man-db environment-modules
debian  fortran                   gfortran
debian  fabric,hosts,verbs,bench  libfabric-dev libfabric-bin
debian  hosts,verbs               iproute2 nftables
debian  verbs                     busybox-static kmod cpio ibverbs-providers
debian  ssh                       openssh-server openssh-client
debian  python,lint,bench         python3-venv
debian  mpi,bench                 openmpi-bin libopenmpi-dev mpich libmpich-dev libpmix-dev
debian  slurm                     slurmctld slurmd slurm-client munge
debian  launch                    strace gdb bsdutils
debian  memory                    valgrind
debian  aarch64                   gcc-aarch64-linux-gnu libc6-dev-arm64-cross qemu-user
conda   aarch64                   rust=1.94+rust-std-aarch64-unknown-linux-gnu=1.94
conda   julia,bench               julia=1.12
conda   fabric,verbs              libfabric=2.6
conda   mpi,bench                 openmpi=5 mpich=5
venv    python,lint,bench         python
image   verbs                     rdma-guest
TABLE
}

# The service that a Debian package would start and enable. The tests start their own.
declare -A service=([openssh-server]=ssh [slurmctld]=slurmctld [slurmd]=slurmd [munge]=munge)

has_debian() {
    [[ $(dpkg-query --show --showformat='${db:Status-Status}\n' "$1" 2>/dev/null) =~ (^|$'\n')installed ]]
}

has_conda() {
    [[ -d $tools/${1%%=*} && ! -e $tools/${1%%=*}.unfinished ]]
}

has_image() {
    [[ -d $tools/$1 ]]
}

has_venv() {
    cmp -s "$requirements" "$tools/$1/installed"
}

# Prints "PACKAGE SUITES" for each package of a source that is wanted and not there.
missing() {
    local source suites packages package
    while read -r source suites packages; do
        [[ $source == "$1" && ($wanted == "  " || $wanted =~ \ (${suites//,/|})\ ) ]] || continue
        for package in $packages; do
            "has_$source" "$package" || echo "$package $suites"
        done
    done < <(needs)
}

# Runs as root.
apt_install() {
    local policy=/usr/sbin/policy-rc.d package status
    local apt=(apt-get -qq -o DPkg::Lock::Timeout=300 -o Dpkg::Use-Pty=0)
    export DEBIAN_FRONTEND=noninteractive NEEDRESTART_SUSPEND=1
    if [[ ! -e $policy && ! -L $policy ]]; then
        trap 'rm -f /usr/sbin/policy-rc.d' EXIT
        printf '#!/bin/sh\n# Starts no service while gaspi-rs installs its test tools.\nexit 101\n' >"$policy"
        chmod +x "$policy"
    fi
    "${apt[@]}" update
    "${apt[@]}" install -y --no-install-recommends --no-remove "$@" >/dev/null
    status=$?
    for package in "$@"; do
        [[ -v service[$package] ]] && has_debian "$package" && disable "${service[$package]}"
    done
    return $status
}

disable() {
    if [[ -d /run/systemd/system ]]; then
        systemctl --quiet disable --now "$1.service"
        systemctl --quiet disable --now "$1.socket" 2>/dev/null
    else
        update-rc.d "$1" disable 2>/dev/null
    fi
}

install_debian() {
    local as_root=()
    command -v apt-get >/dev/null || return
    if ((EUID != 0)); then
        # Only a person can be asked for a password.
        if [[ -t 0 ]]; then as_root=(sudo); else as_root=(sudo --non-interactive); fi
        "${as_root[@]}" true 2>/dev/null || return
    fi
    echo "Installing from Debian: $*"
    "${as_root[@]}" "$BASH" "$0" --apt-install "$@"
}

install_conda() {
    local conda package prefix parts
    conda=$(type -P micromamba mamba conda | head -n 1)
    [[ $conda ]] && mkdir -p "$tools" || return
    echo "Installing from conda-forge into $tools: $*"
    for package in "$@"; do
        prefix=$tools/${package%%=*}
        IFS=+ read -ra parts <<<"$package"
        touch "$prefix.unfinished" && rm -rf "$prefix" || return
        "$conda" create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge \
            "${parts[@]}" >/dev/null </dev/null || rm -rf "$prefix"
        rm "$prefix.unfinished"
    done
}

install_image() {
    command -v apt-get >/dev/null || return
    echo "Making the emulated machine's kernel, RAM disk and emulator in $tools/$1"
    "$(dirname "$0")/$1/make-image" "$tools/$1"
}

install_venv() {
    echo "Installing Python's tools into $tools/$1"
    python3 -m venv --clear "$tools/$1" &&
        "$tools/$1/bin/pip" install --quiet --disable-pip-version-check --requirement "$requirements" &&
        cp "$requirements" "$tools/$1/installed"
}

install_missing() {
    local packages
    mapfile -t packages < <(missing "$1" | cut -d ' ' -f 1)
    ((${#packages[@]} == 0)) || "install_$1" "${packages[@]}"
}

# report SOURCE FIX
report() {
    local left packages suites
    left=$(missing "$1")
    [[ $left ]] || return 0
    packages=$(cut -d ' ' -f 1 <<<"$left" | paste -sd ' ')
    suites=$(cut -d ' ' -f 2 <<<"$left" | tr , '\n' | sort -u | paste -sd ' ')
    echo "Could not install: $packages"
    echo "  Skipped in whole or in part: $suites"
    echo "  To fix: $2"
    return 1
}

if [[ ${1-} == --apt-install ]]; then
    apt_install "${@:2}"
    exit
fi

install_missing conda &
install_missing debian
install_missing venv &
install_missing image
wait

status=0
if command -v apt-get >/dev/null; then
    report debian "run scripts/test-deps.sh in a terminal, as a user who may use sudo" || status=1
else
    echo "This system has no apt-get. Tests whose tools are missing will say so and be skipped."
fi
report conda "put micromamba, mamba or conda on the PATH, then run scripts/test-deps.sh" || status=1
report venv "install Python 3.10 or later with its venv module, then run scripts/test-deps.sh" || status=1
report image "on Debian for x86-64, run apt-get update and then scripts/test-deps.sh" || status=1
((status == 0))
