# Runs `ranks.jl` as a job of two ranks, with the launcher of the library that the package found.

using GPI2, Test

@testset "a job of two ranks" begin
    program = joinpath(@__DIR__, "ranks.jl")
    @test success(gaspi_run(`-n 2 --fail-fast $(Base.julia_cmd()) --project=$(Base.active_project()) $program`))
end
