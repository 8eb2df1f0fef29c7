# Stands in for a person's own GPI2.jl: it has that UUID, and like it reads its library from a
# preference when it is precompiled, with an absolute path as the default.
module GPI2

const UUID = Base.PkgId(@__MODULE__).uuid

function preference(key, default)
    Base.record_compiletime_preference(UUID, key)
    return get(Base.get_preferences(UUID), key, default)
end

const libGPI2 = preference("libGPI2", "/artifacts/lib/libGPI2.so")
const bindings_file = preference("bindings_file", "../bindings/LibGPI2_jll.jl")

function describe()
    version, ranks = Ref{Cfloat}(), Ref{Cushort}()
    @assert ccall((:gaspi_version, libGPI2), Cint, (Ptr{Cfloat},), version) == 0
    @assert ccall((:gaspi_proc_init, libGPI2), Cint, (Culong,), typemax(Culong)) == 0
    @assert ccall((:gaspi_proc_num, libGPI2), Cint, (Ptr{Cushort},), ranks) == 0
    @assert ccall((:gaspi_proc_term, libGPI2), Cint, (Culong,), typemax(Culong)) == 0
    print("own package, $bindings_file, version $(version[]), $(ranks[]) ranks\n")
end

end
