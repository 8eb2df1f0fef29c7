#!/usr/bin/env bash
# Lays out a complete, relocatable prefix from what was built.
# Usage, from the top of the checkout: stage.sh BUILD_DIR PREFIX VERSION ABI...
# $FC, unless it is empty, compiles the Fortran modules.
set -euo pipefail
shopt -s nullglob
umask 022

built=$1 stage=$2 version=$3
shift 3
# Each uses only those before it.
fortran_modules=(gaspi_types gaspi gaspi_ext gaspi_c_binding gaspi_rs)
read -ra fc <<<"${FC-}"

# GPI-2's flags, which some clients parse. Before 2.34, glibc keeps dlopen in a library of its own.
static_libs="-lrt -pthread"
printf 'glibc 2.34\n%s\n' "$(getconf GNU_LIBC_VERSION)" | sort --check=quiet --version-sort ||
    static_libs+=" -ldl"

# copy FOLDER FILE...
copy() {
    local folder=$1
    shift
    mkdir -p "$folder"
    (($# == 0)) || cp -RP --preserve=timestamps --remove-destination "$@" "$folder/"
}

# hard_link FOLDER FILE...: for the large files, which a rebuild replaces and never changes in place.
hard_link() {
    mkdir -p "$1"
    cp -P --link "${@:2}" "$1/"
}

# fill TEMPLATE FILE
fill() {
    mkdir -p "$(dirname "$2")"
    sed -e "s/@VERSION@/$version/g" -e "s/@GPI2_VERSION@/$gpi2_version/g" \
        -e "s/@ABI@/$abi/g" -e "s/@LIBRARY@/$library/g" -e "s/@STATIC_LIBS@/$static_libs/g" \
        -e "s/@FORTRAN_MODULES@/${fortran_modules[*]}/g" "packaging/$1" >"$2"
}

stage_libraries() {
    hard_link "$prefix/lib64" "$built/$abi"/lib64/*
    ln -s lib64 "$prefix/lib"
    # gaspi_run puts this folder on the ranks' library path. It must never hold a libGPI2,
    # whose soname is the same in both ABIs.
    mkdir "$prefix/lib64/gaspi-rs"
    ln -s "$to_top/lib64/libgaspi_rs.so.0" "$to_top/gpi2-1.5/lib64/libgaspi_rs-1.5.so.0" "$prefix/lib64/gaspi-rs/"
}

stage_build_system_files() {
    local file
    for file in GPI2.pc gaspi_rs.pc; do
        fill "$file.in" "$prefix/lib64/pkgconfig/$file"
    done
    for file in gaspi_rs-config.cmake gaspi_rs-config-version.cmake; do
        fill "$file.in" "$prefix/lib64/cmake/gaspi_rs/$file"
    done
}

# Every compiler writes a module to the working directory, though their options for it differ.
stage_fortran() {
    local module
    copy "$prefix/share/gaspi-rs/fortran" fortran/*.f90 "fortran/gpi2-$abi"/*
    ((${#fc[@]} > 0)) || return 0
    for module in "${fortran_modules[@]}"; do
        (cd "$prefix/include" && "${fc[@]}" -c "../share/gaspi-rs/fortran/$module.f90" && rm "$module.o") ||
            { echo "stage.sh: $FC cannot compile the Fortran modules; FC= leaves them out" >&2 && exit 1; }
    done
}

stage_shared_files() {
    local share=$prefix/share/gaspi-rs
    copy "$share" packaging/env.sh
    copy "$share/suppressions" packaging/suppressions/*
    copy "$share/julia/packages" julia/GPI[2]
    copy "$share/julia" julia/redirec[t]
}

# The tools write their own pages. man finds them beside any bin folder on the PATH.
stage_man_pages() {
    local tool page
    mkdir -p "$prefix/share/man/man1"
    for tool in "$prefix"/bin/*; do
        page=$prefix/share/man/man1/${tool##*/}.1
        if ! "$tool" --man-page >"$page"; then
            echo "stage.sh: ${tool##*/} does not run on this machine, so it gets no man page" >&2
            rm "$page"
        fi
    done
}

# The manual keeps the checkout's layout, so that its relative links hold. A link to something that
# is not installed, such as a source file, becomes plain text.
stage_manual() {
    local manual=$stage/share/doc/gaspi-rs page target
    copy "$manual" README.m[d] LICENSE-* doc[s]
    ln -s ../../gaspi-rs/examples ../../../include "$manual/"
    while IFS=: read -r page target; do
        target=${target#']('}
        [[ -e $manual/$(dirname "$page")/$target ]] ||
            sed -zEi "s|\[([^][]*)\]\(${target//./\\.}(#[^)]*)?\)|\1|g" "$manual/$page"
    done < <(grep -oHP '\]\([\w./-]+(?=[)#])' README.m[d] docs/*.md /dev/null)
}

rm -rf "$stage"
for abi in "$@"; do
    case $abi in
    1.6) prefix=$stage to_top=../.. gpi2_version=1.6.0 library=gaspi_rs ;;
    1.5) prefix=$stage/gpi2-1.5 to_top=../../.. gpi2_version=1.5.1 library=gaspi_rs-1.5 ;;
    *) echo "stage.sh: there is no ABI $abi; ABIS takes 1.6 and 1.5" >&2 && exit 2 ;;
    esac
    hard_link "$prefix/bin" "$built"/bin/*
    copy "$prefix/include" include/*.h
    copy "$prefix/include" "include/gpi2-$abi"/*.h
    stage_libraries
    stage_build_system_files
    stage_fortran
    stage_shared_files
    stage_man_pages
    fill modulefile.in "$prefix/share/modulefiles/gaspi-rs/$version"
done
copy "$stage/share/gaspi-rs" example[s]
stage_manual
# A strict umask at the checkout must not keep other users from an install.
chmod -R u+w,go-w,a+rX "$stage"
