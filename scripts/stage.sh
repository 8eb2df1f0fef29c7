#!/usr/bin/env bash
# Lays out a complete, relocatable prefix from what was built.
# Usage, from the top of the checkout: stage.sh BUILD_DIR PREFIX VERSION ABI...
set -euo pipefail
shopt -s nullglob
umask 022

built=$1 stage=$2 version=$3
shift 3

# copy FOLDER FILE...
copy() {
    local folder=$1
    shift
    mkdir -p "$folder"
    (($# == 0)) || cp -RPp --remove-destination "$@" "$folder/"
}

# fill TEMPLATE FILE
fill() {
    mkdir -p "$(dirname "$2")"
    sed -e "s/@VERSION@/$version/g" -e "s/@GPI2_VERSION@/$gpi2_version/g" \
        -e "s/@ABI@/$abi/g" -e "s/@LIBRARY@/$library/g" "packaging/$1" >"$2"
}

stage_libraries() {
    copy "$prefix/lib64" "$built/$abi"/lib64/*
    ln -s lib64 "$prefix/lib"
    # gaspi_run puts this folder on the ranks' library path. It must never hold a libGPI2,
    # whose soname is the same in both ABIs.
    mkdir "$prefix/lib64/gaspi-rs"
    ln -s "$to_top/lib64/libgaspi_rs.so.0" "$to_top/gpi2-1.5/lib64/libgaspi_rs-1.5.so.0" "$prefix/lib64/gaspi-rs/"
}

stage_build_system_files() {
    fill GPI2.pc.in "$prefix/lib64/pkgconfig/GPI2.pc"
    fill gaspi_rs.pc.in "$prefix/lib64/pkgconfig/gaspi_rs.pc"
}

stage_shared_files() {
    local share=$prefix/share/gaspi-rs
    copy "$share" packaging/env.sh
    copy "$share/julia/packages" julia/GPI[2]
    copy "$share/julia" julia/preference[s]
}

rm -rf "$stage"
for abi in "$@"; do
    case $abi in
    1.6) prefix=$stage to_top=../.. gpi2_version=1.6.0 library=gaspi_rs ;;
    1.5) prefix=$stage/gpi2-1.5 to_top=../../.. gpi2_version=1.5.1 library=gaspi_rs-1.5 ;;
    *) echo "stage.sh: there is no ABI $abi; ABIS takes 1.6 and 1.5" >&2 && exit 2 ;;
    esac
    copy "$prefix/bin" "$built"/bin/*
    copy "$prefix/include" include/*.h
    copy "$prefix/include" "include/gpi2-$abi"/*.h
    stage_libraries
    stage_build_system_files
    stage_shared_files
done
