# The gaspi-rs extensions on 3 ranks, through GPI2.GASPI and by their C names.

include("common.jl")

function collectives(rank)
    @assert GASPI.broadcast(rank + 0.5, 2) == 2.5
    @assert GASPI.broadcast!(fill(rank, 5000), 1) == fill(1, 5000)
    @assert GASPI.allgather(rank) == 0:2
    @assert GASPI.allgather([rank, -rank]) == [0 1 2; 0 -1 -2]
    @assert GASPI.alltoall(10rank .+ [0, 1, 2]) == [0, 10, 20] .+ rank
    @assert GASPI.allreduce(+, rank .+ (1:5000)) == 3 .+ 3 .* (1:5000)
    @assert thrown(() -> GASPI.alltoall([1, 2])) isa DimensionMismatch
end

function accumulates(rank, segment)
    segment[:, 1] .= rank + 1
    @views GASPI.accumulate!(+, segment[:, 2], 0, segment[:, 1]; scale = 2)
    GASPI.fence()
    @assert all(==(rank == 0 ? 12 : 0), segment[:, 2])
end

function messages(rank, segment)
    GASPI.send(view(segment, 1:3), mod(rank + 1, 3); tag = 40 + rank)
    previous = mod(rank - 1, 3)
    @assert GASPI.receive!(view(segment, :, 3)) == (source = previous, tag = 40 + previous, count = 3)
    @assert segment[:, 3] == [1, 1, 1, 0] * (previous + 1)
end

function single_requests(rank, segment)
    GASPI.wait(1)
    @ok gaspi_operation_submit(GASPI_OP_READ, 77, segment.id, 8, rank, segment.id, 0, 8, 0, 0, 1, GASPI_BLOCK)
    completed, tags, statuses = Ref{gaspi_number_t}(), zeros(gaspi_tag_t, 1), [gaspi_status_t(GASPI_ERROR)]
    @ok gaspi_request_wait(1, 1, completed, tags, statuses, GASPI_BLOCK)
    @assert completed[] == 1 && tags == [77] && statuses[1].error == GASPI_SUCCESS
end

GASPI.job() do
    rank, segment = GASPI.rank(), GASPI.Segment{Float64}(4, 3)
    collectives(rank)
    accumulates(rank, segment)
    messages(rank, segment)
    single_requests(rank, segment)
    print("rank $rank passed\n")
end
