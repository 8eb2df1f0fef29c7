# Finding the library and its tools.

const SONAME = "libgaspi_rs-1.5.so.0"
const LIBRARY_PATH = Ref("")

const HOW_TO_INSTALL = """
    To install gaspi-rs, run `make install PREFIX=DIR` in its source tree or unpack its tarball to DIR.
    Then set GASPI_RS_PREFIX=DIR, or source DIR/share/gaspi-rs/env.sh."""

"The file of the library that the calls go to."
library_path() = LIBRARY_PATH[]

"The library of a prefix, or `nothing`. A 1.6 library comes last, to be refused by name."
function library_in(prefix::String)
    for file in ("gpi2-1.5/lib64/$SONAME", "lib64/$SONAME", "lib64/libgaspi_rs.so.0")
        path = joinpath(prefix, file)
        isfile(path) && return path
    end
    return nothing
end

"The prefix that this package is a part of, or that its checkout builds."
function own_prefix()
    source = pathof(@__MODULE__)
    package = dirname(dirname(realpath(source === nothing ? @__FILE__() : source)))
    installed = normpath(package, "../../../../..") # PREFIX/share/gaspi-rs/julia/packages/GPI2
    built = normpath(package, "../../build/prefix") # CHECKOUT/julia/GPI2
    return endswith(package, "/share/gaspi-rs/julia/packages/GPI2") ? installed : built
end

function find_library()
    chosen = get(ENV, "GASPI_RS_PREFIX", "")
    if !isempty(chosen)
        path = library_in(chosen)
        path === nothing || return path
        println(stderr, "GPI2: GASPI_RS_PREFIX is $chosen, which holds no gaspi-rs library")
    end

    path = library_in(own_prefix())
    path === nothing || return path

    launcher = Sys.which("gaspi_run")
    if launcher !== nothing
        path = library_in(dirname(dirname(realpath(launcher))))
        path === nothing || return path
    end
    error("""
        GPI2 found no $SONAME: not under GASPI_RS_PREFIX, not around this package, and not beside a gaspi_run on the PATH.
        $HOW_TO_INSTALL""")
end

# The two ABIs differ in gaspi_config_t and in the width of notification ids, so calls into the
# wrong one seem to work while they overwrite memory.
function check_abi(library, path)
    entry = Libdl.dlsym(library, :pgaspi_version; throw_error = false)
    entry === nothing && error("$path is not a GASPI library.\n$HOW_TO_INSTALL")
    version = Ref{Cfloat}(0)
    ccall(entry, gaspi_return_t, (Ptr{Cfloat},), version)
    version[] == GASPI_VERSION || error("""
        $path has the ABI of GPI-2 $(version[]), but Julia needs that of 1.5.1, which is gpi2-1.5/lib64/$SONAME in a complete prefix.
        $HOW_TO_INSTALL""")
end

function is_initialized()
    flag = Ref{gaspi_number_t}(0)
    isempty(library_path()) || pgaspi_initialized(flag)
    return flag[] != 0
end

"""
    use_system_library(path)

Send all calls of this Julia session to the library at `path`, which must have the 1.5.1 ABI.
To choose one for every session, set `GASPI_RS_PREFIX`.
"""
function use_system_library(path::AbstractString)
    is_initialized() && error("the library cannot change between gaspi_proc_init and gaspi_proc_term")
    library = Libdl.dlopen(path)
    check_abi(library, path)
    for (index, symbol) in enumerate(SYMBOLS)
        ADDRESSES[index] = something(Libdl.dlsym(library, symbol; throw_error = false), C_NULL)
    end
    LIBRARY_PATH[] = abspath(Libdl.dlpath(library))
    return nothing
end

"Go back to the library that this package finds by itself. The name is GPI2.jl's."
use_jll_library() = use_system_library(find_library())

"Does nothing: this package has one set of bindings, which fits every library that it accepts."
use_jll_bindings() = nothing

"Only warns: this package has one set of bindings, which fits every library that it accepts."
use_system_bindings(path) = @warn "GPI2 keeps its own bindings and ignores $path"

"A tool of the library's prefix, or else of the PATH."
function tool(name)
    path = normpath(dirname(library_path()), "../bin", name)
    return isfile(path) ? path : name
end

"Run the launcher with `arguments`, as in `julia -e 'using GPI2; gaspi_run()' -- -n 4 julia program.jl`."
gaspi_run(arguments = ARGS) = run(`$(tool("gaspi_run")) $arguments`)

"Run the logger, which prints what ranks send with `gaspi_printf`."
gaspi_logger(arguments = String[]) = run(`$(tool("gaspi_logger")) $arguments`)
