# The order in which the package looks for its library: julia search.jl PREFIX SCRATCH_FOLDER
# The package is a copy that lies in no prefix, and GASPI_RS_PREFIX names PREFIX.

include("common.jl")
using Base.Filesystem: samefile

const PREFIX, SCRATCH = realpath.(ARGS)
const LIBRARY = "gpi2-1.5/lib64/libgaspi_rs-1.5.so.0"

function lay_out(name, files...)
    for file in files
        mkpath(dirname(joinpath(SCRATCH, name, file)))
        cp(joinpath(PREFIX, file), joinpath(SCRATCH, name, file); follow_symlinks = true)
    end
    return joinpath(SCRATCH, name)
end

found(prefix, path) = withenv(GPI2.find_library, "GASPI_RS_PREFIX" => prefix, "PATH" => path)

@assert samefile(GPI2.library_path(), joinpath(PREFIX, LIBRARY))
@assert found("$PREFIX/gpi2-1.5", "") == joinpath(PREFIX, LIBRARY)
@assert occursin("make install", thrown(() -> found(nothing, "")).msg)

# A link to the launcher leads to the launcher's own prefix.
links = mkdir(joinpath(SCRATCH, "links"))
symlink(joinpath(PREFIX, "bin/gaspi_run"), joinpath(links, "gaspi_run"))
@assert found(nothing, links) == found("/no/such/prefix", links) == joinpath(PREFIX, LIBRARY)

checkout = lay_out("build/prefix", LIBRARY)
@assert found(nothing, links) == joinpath(checkout, LIBRARY)
@assert found(PREFIX, links) == joinpath(PREFIX, LIBRARY)

only_new = lay_out("only-1.6", "lib64/libgaspi_rs.so.0")
@assert occursin("the ABI of GPI-2 1.6", thrown(() -> GPI2.use_system_library(found(only_new, links))).msg)
@assert occursin("not a GASPI library", thrown(() -> GPI2.use_system_library("libm.so.6")).msg)
@assert samefile(GPI2.library_path(), joinpath(PREFIX, LIBRARY))

GPI2.use_system_library(joinpath(PREFIX, "gpi2-1.5/lib64/libGPI2.so.0"))
@assert basename(GPI2.library_path()) == "libGPI2.so.0" && GASPI.job(GASPI.nranks) == 1
println("the search passed")
