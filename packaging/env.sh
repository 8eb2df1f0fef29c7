# shellcheck shell=sh
# Source this file to use the gaspi-rs prefix that holds it, wherever that has been moved:
#     . PREFIX/share/gaspi-rs/env.sh
# Bash and zsh know where a sourced file is. In another shell, set GASPI_RS_PREFIX first.

# shellcheck disable=SC3028 # guarded by the test for bash
if [ -n "${BASH_VERSION-}" ]; then
    _gaspi_rs_file=${BASH_SOURCE-}
elif [ -n "${ZSH_VERSION-}" ]; then
    eval '_gaspi_rs_file=${(%):-%x}'
elif [ -n "${GASPI_RS_PREFIX-}" ]; then
    _gaspi_rs_file=$GASPI_RS_PREFIX/share/gaspi-rs/env.sh
else
    _gaspi_rs_file=
fi

# Usage: _gaspi_rs_prepend VARIABLE FOLDER
_gaspi_rs_prepend() {
    eval "_gaspi_rs_old=\${$1-}"
    case ${_gaspi_rs_old-}: in
    "$2":*) export "${1?}" ;;
    *) export "$1=$2${_gaspi_rs_old:+:$_gaspi_rs_old}" ;;
    esac
}

# Usage: _gaspi_rs_julia_preferences FOLDER
# Gives GPI2.jl the library's full path, in the project that gaspi_run writes too.
_gaspi_rs_julia_preferences() (
    library=$(printf '%s\n' "$GASPI_RS_PREFIX/gpi2-1.5/lib64/libgaspi_rs-1.5.so.0" | sed 's/[\\"]/\\&/g')
    mkdir -p -- "$1" && draft=$(mktemp -- "$1/draft-XXXXXX") || exit
    printf '[extras]\nGPI2 = "%s"\n[preferences.GPI2]\nlibGPI2 = "%s"\n' \
        25b41d81-8c24-4365-b92c-8a77f3140560 "$library" >>"$draft" && mv -f -- "$draft" "$1/Project.toml"
)

if [ -f "$_gaspi_rs_file" ]; then
    _gaspi_rs_file=$(readlink -f -- "$_gaspi_rs_file")
    export GASPI_RS_PREFIX="${_gaspi_rs_file%/share/gaspi-rs/env.sh}"
    _gaspi_rs_prepend PATH "$GASPI_RS_PREFIX/bin"
    _gaspi_rs_prepend CPATH "$GASPI_RS_PREFIX/include"
    _gaspi_rs_prepend LIBRARY_PATH "$GASPI_RS_PREFIX/lib64"
    _gaspi_rs_prepend LD_LIBRARY_PATH "$GASPI_RS_PREFIX/lib64:$GASPI_RS_PREFIX/lib64/gaspi-rs"
    _gaspi_rs_prepend PKG_CONFIG_PATH "$GASPI_RS_PREFIX/lib64/pkgconfig"
    _gaspi_rs_prepend CMAKE_PREFIX_PATH "$GASPI_RS_PREFIX"

    # These go last, or Julia would take the first for the active project. An empty entry
    # stands for Julia's default path.
    _gaspi_rs_julia=$GASPI_RS_PREFIX/share/gaspi-rs/julia
    _gaspi_rs_julia=$_gaspi_rs_julia/redirect:$_gaspi_rs_julia/packages
    _gaspi_rs_cache=${XDG_CACHE_HOME:-${HOME:+$HOME/.cache}}
    if [ -n "$_gaspi_rs_cache" ]; then
        _gaspi_rs_cache=$_gaspi_rs_cache/gaspi-rs/julia-preferences$GASPI_RS_PREFIX
        # If the cache cannot be written, Julia finds the library by LD_LIBRARY_PATH.
        [ -f "$_gaspi_rs_cache/Project.toml" ] || _gaspi_rs_julia_preferences "$_gaspi_rs_cache" 2>/dev/null || true
        _gaspi_rs_julia=$_gaspi_rs_cache:$_gaspi_rs_julia
    fi
    case :${JULIA_LOAD_PATH-}: in
    *:"$_gaspi_rs_julia":*) ;;
    *) export JULIA_LOAD_PATH="${JULIA_LOAD_PATH-}:$_gaspi_rs_julia" ;;
    esac
    unset -f _gaspi_rs_prepend _gaspi_rs_julia_preferences
    unset _gaspi_rs_file _gaspi_rs_old _gaspi_rs_julia _gaspi_rs_cache
else
    echo "env.sh: this shell does not say where I am; set GASPI_RS_PREFIX to the prefix first" >&2
    unset -f _gaspi_rs_prepend _gaspi_rs_julia_preferences
    unset _gaspi_rs_file
    false
fi
