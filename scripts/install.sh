#!/usr/bin/env bash
# Copies a staged prefix to $DESTDIR$PREFIX, or takes it away again.
# Usage: install.sh STAGED_PREFIX | install.sh --uninstall
#
# Each step goes into a manifest before it is taken, so even a broken-off install can be undone.
# Files that are in the way, such as GPI-2's, are set aside and come back at the uninstall.
set -euo pipefail
umask 022

die() {
    echo "install: $*" >&2
    exit 1
}

prefix=${PREFIX-} destdir=${DESTDIR-}
[[ $prefix ]] || die "PREFIX is empty"
# Not every shell expands the tilde in `make PREFIX=~/folder`.
[[ $prefix != \~ && $prefix != \~/* ]] || prefix=$HOME${prefix:1}
[[ $destdir != \~ && $destdir != \~/* ]] || destdir=$HOME${destdir:1}
[[ $prefix == /* ]] || prefix=$PWD/$prefix
root=$(realpath --canonicalize-missing -- "$destdir$prefix")
manifest=$root/share/gaspi-rs/manifest
replaced=$root/share/gaspi-rs/replaced

exists() {
    [[ -e $1 || -L $1 ]]
}

require_writable() {
    local folder=$root
    while ! exists "$folder"; do folder=$(dirname "$folder"); done
    [[ -d $folder ]] || die "$folder is not a folder"
    [[ -w $folder ]] || die "you may not write to $folder; use sudo, or another PREFIX"
}

# A manifest's line is a kind and a path, relative to the prefix.
record() {
    echo "$1 $2" >>"$manifest"
}

start_manifest() {
    local folder made=()
    for folder in share/gaspi-rs share .; do
        [[ -d $root/$folder ]] || made=("$folder" "${made[@]}")
    done
    mkdir -p "${manifest%/*}"
    : >"$manifest"
    for folder in "${made[@]}"; do record folder "$folder"; done
}

add_folder() {
    [[ ! -d $root/$1 ]] || return 0
    record folder "$1"
    mkdir "$root/$1"
}

make_room() {
    if exists "$root/$1"; then
        [[ ! -d $root/$1 || -L $root/$1 ]] || die "$root/$1 is a folder, and a file belongs there"
        record replaced "$1"
        mkdir -p "$(dirname "$replaced/$1")"
        mv -T "$root/$1" "$replaced/$1"
    fi
    record file "$1"
}

# entries FOLDER FIND_TEST...: what is below a folder, parents first.
entries() {
    find -H "$1" -mindepth 1 "${@:2}" -printf '%P\n' | LC_ALL=C sort
}

copy_files() {
    local path
    while read -r path; do add_folder "$path"; done < <(entries "$stage" -type d)
    while read -r path; do
        case $path in lib | gpi2-1.5/lib | share/gaspi-rs/manifest) continue ;; esac
        make_room "$path"
        cp --no-dereference "$stage/$path" "$root/$path"
    done < <(entries "$stage" ! -type d)
}

# Debian's loader, pkg-config and CMake look in lib and not in lib64.
# Usage: link_lib LIB, where LIB is a prefix's `lib`, relative to the top one.
link_lib() {
    local lib=$1 lib64=${1}64 path folder
    if ! exists "$root/$lib"; then
        record lib "$lib"
        ln -s lib64 "$root/$lib"
    elif [[ ! $root/$lib -ef $root/$lib64 ]]; then
        while read -r path; do
            if [[ -d $stage/$lib64/$path ]]; then
                add_folder "$lib/$path"
            else
                make_room "$lib/$path"
                folder=$(dirname "$path")
                folder=$(realpath --relative-to="$root/$lib/$folder" "$root/$lib64/$folder")
                ln -s "$folder/${path##*/}" "$root/$lib/$path"
            fi
        done < <(entries "$stage/$lib64" -name gaspi-rs -prune -o)
    fi
}

# The paths of one kind, newest first.
recorded() {
    sed -n "s/^$1 //p" "$manifest" | tac
}

# Software that came after us may have been installed through our `lib` link.
others_may_use() {
    grep -qxF "folder ${1}64" "$manifest" && [[ $(find "$root/${1}64" ! -type d) ]]
}

remove_files() {
    local path folders
    while read -r path; do rm -f "$root/$path"; done < <(recorded file)
    while read -r path; do
        [[ ! -L $root/$path ]] || others_may_use "$path" || rm "$root/$path"
    done < <(recorded lib)
    while read -r path; do
        ! exists "$replaced/$path" || mv -T "$replaced/$path" "$root/$path"
    done < <(recorded replaced)
    [[ ! -d $replaced ]] || find "$replaced" -type d -empty -delete

    mapfile -t folders < <(recorded folder)
    rm "$manifest"
    for path in "${folders[@]}"; do
        [[ ! -d $root/$path ]] || rmdir --ignore-fail-on-non-empty "$root/${path%.}"
    done
}

refresh_loader_cache() {
    if ((EUID == 0)) && [[ -z $destdir ]]; then
        PATH=$PATH:/sbin:/usr/sbin ldconfig || echo "install: ldconfig failed; the loader's cache is stale" >&2
    fi
}

if [[ $1 == --uninstall ]]; then
    [[ -f $manifest ]] || die "make install has put nothing in $root; give the same PREFIX and DESTDIR"
    require_writable
    remove_files
    refresh_loader_cache
    echo "Removed gaspi-rs from $root"
    exit
fi

stage=$(realpath -- "$1")
[[ $root/ != "$stage"/* ]] || die "$root is the build's own prefix; choose another PREFIX"
require_writable
[[ ! -f $manifest ]] || remove_files
start_manifest
copy_files
for lib in lib gpi2-1.5/lib; do
    [[ ! -L $stage/$lib ]] || link_lib "$lib"
done
refresh_loader_cache

echo "Installed gaspi-rs in $root"
[[ ! -d $replaced ]] || echo "Files that were in the way are in $replaced; make uninstall puts them back."
[[ $destdir ]] || printf 'To use it in a shell: . %q\n' "$root/share/gaspi-rs/env.sh"
