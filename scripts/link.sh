#!/usr/bin/env bash
# Turns cargo's static library into the shared objects and archives of one ABI.
# Usage: link.sh ABI RUST_ARCHIVE LIBDIR [OBJCOPY_OPTION...]
set -euo pipefail

abi=$1 rust_archive=$2 libdir=$3
shift 3
read -ra cc <<<"${CC:-cc}"
read -ra ldflags <<<"${LDFLAGS:-}"
exports_map=$(dirname "$0")/../packaging/exports.map
work=$(dirname "$rust_archive")
object=$work/gaspi_rs.o

# Not nm: its LLVM plugin may be too old for the bitcode in Rust's standard library.
list_exports() {
    readelf --wide --syms "$rust_archive" |
        awk '$5 != "LOCAL" && $6 == "DEFAULT" && $7 != "UND" && $8 ~ /^p?gaspi_/ { print $8 }' | sort -u
}

# ld keeps the imports of the code that it drops, and makes the weak ones strong. A program would
# then need functions that only a newer glibc has.
list_unused_imports() {
    {
        readelf --wide --relocs "$object" | awk '{ print "used", $5 }'
        readelf --wide --syms "$object" | awk '$7 == "UND" && $8 != "" { print "import", $8 }'
    } | awk '$1 == "used" { used[$2]; next } !($2 in used) { print $2 }'
}

# One object whose only global symbols are the API, so that nothing of Rust's can clash with a
# program's own. The gaspi_* names are weak, so that a program can override them.
make_object() {
    local roots
    list_exports >"$work/exports"
    sed -n '/^gaspi_/p' "$work/exports" >"$work/weak"
    mapfile -t roots < <(sed 's/^/--undefined=/' "$work/exports")
    "${LD:-ld}" --relocatable --gc-sections --force-group-allocation "${roots[@]}" "$rust_archive" -o "$object"
    list_unused_imports >"$work/unused"
    "${OBJCOPY:-objcopy}" --remove-section=.llvmbc --remove-section=.llvmcmd --strip-symbols="$work/unused" "$@" \
        --keep-global-symbols="$work/exports" --weaken-symbols="$work/weak" "$object"
}

# -Bsymbolic: another GASPI library may be loaded beside this one.
# nodelete: the background thread must not lose its code to a dlclose.
make_library() {
    local name=$1
    "${cc[@]}" -shared "$object" -o "$libdir/$name.so.0.0.0" "${ldflags[@]}" \
        "-Wl,-soname,$name.so.0,--version-script=$exports_map,-Bsymbolic,--gc-sections" \
        -Wl,-z,nodelete,-z,defs,-z,relro,-z,now,-z,noexecstack,--as-needed -pthread -lrt -ldl -lm
    ln -s "$name.so.0.0.0" "$libdir/$name.so.0"
    ln -s "$name.so.0.0.0" "$libdir/$name.so"
    [[ -e $libdir/$name.a ]] || ln "$libdir/libGPI2.a" "$libdir/$name.a"
}

# A shared library knows from its name that it is the statistics flavour. An archive has a byte that says so.
make_archives() {
    "${AR:-ar}" rcsD "$libdir/libGPI2.a" "$object"
    printf '\1' >"$work/one"
    "${OBJCOPY:-objcopy}" --update-section .gaspi_rs_stats="$work/one" "$object" "$work/counting.o"
    "${AR:-ar}" rcsD "$libdir/libGPI2-stats.a" "$work/counting.o"
}

rm -rf "$libdir"
mkdir -p "$libdir"
make_object "$@"
make_archives
for name in libGPI2 libGPI2-dbg libGPI2-stats; do
    make_library "$name"
done
if [[ $abi == 1.6 ]]; then
    make_library libgaspi_rs
else
    # -lgaspi_rs works in both prefixes, and the soname keeps the ABIs apart at run time.
    make_library "libgaspi_rs-$abi"
    ln -s "libgaspi_rs-$abi.so" "$libdir/libgaspi_rs.so"
    ln -s "libgaspi_rs-$abi.a" "$libdir/libgaspi_rs.a"
fi
