"""
GASPI for Julia, on gaspi-rs.

Every `gaspi_*`, `pgaspi_*` and `GASPI_*` name of the C interface (GPI-2 1.5.1 and the gaspi-rs
extensions) is exported, and is called as in GPI2.jl. [`GPI2.GASPI`](@ref) is a layer with arrays
and exceptions on top of them.
"""
module GPI2

using Base.Libc: Libdl

include("enums.jl")
include("types.jl")
include("calls.jl")
include("functions.jl")
include("extensions.jl")
include("library.jl")

for name in names(@__MODULE__; all = true)
    occursin(r"^(p?gaspi|GASPI)_", String(name)) && @eval export $name
end

include("GASPI/GASPI.jl")

function __init__()
    use_jll_library()
    return nothing
end

end
