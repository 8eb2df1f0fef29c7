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

function uneven_collectives(rank)
    @assert GASPI.reduce(+, rank + 1, 1) === (rank == 1 ? 6 : nothing)
    @assert GASPI.reduce!(*, [rank + 2], 2) == [rank == 2 ? 24 : rank + 2]
    @assert GASPI.scan(+, rank + 1) == (1, 3, 6)[rank+1]
    @assert GASPI.scan((a, b) -> 10a + b, [rank + 1]) == [(1, 12, 123)[rank+1]]
    @assert GASPI.allgatherv(fill(rank, rank)) == [1, 2, 2]
    @assert GASPI.alltoallv(10rank .+ [1, 2, 2], [0, 1, 2]) == repeat([0, 10, 20] .+ rank; inner = rank)
    @assert thrown(() -> GASPI.alltoallv([1, 2], [1, 1, 1])) isa DimensionMismatch
    @assert thrown(() -> GASPI.allgatherv!(zeros(Int, 3), [1, 1, 1], [1, 2])) isa DimensionMismatch
    @assert GASPI.ranks(GASPI.split(rank % 2)) == (rank == 1 ? [1] : [0, 2])
    @assert GASPI.ranks(GASPI.split(:node)) == 0:2
    matrix = [rank 1; 5 5]
    GASPI.allreduce!(+, view(matrix, 1, :))
    @assert matrix == [3 3; 5 5]
end

"Each pair of a local array and remote indices takes another way through the package."
function any_arrays(rank, next, previous)
    own, grid = GASPI.Segment{Int}(4, 6), GASPI.Segment{Int}(3 + rank, 6)
    there, plain = GASPI.at(grid, next), zeros(Int, 2, 6)
    pairs = @views Any[zeros(Int, 3) => (1:3, 2), own[2, :] => (3, :), own[1:2, 1:3] => (3, :),
        plain[2, :] => (3, :), plain[2, :] => (3, 6:-1:1)]
    for (here, indices) in pairs
        grid .= 0
        here[:] = 100rank .+ (1:length(here))
        GASPI.barrier()
        GASPI.write!(there[indices...], here; notify = 2)
        GASPI.take_notification!(grid, 2)
        @assert grid[indices...] == 100previous .+ (1:length(here)) && count(!=(0), grid) == length(here)
        GASPI.fence()
        fill!(here, 0)
        GASPI.read!(here, there[indices...])
        GASPI.wait()
        @assert vec(collect(here)) == 100rank .+ (1:length(here))
        GASPI.barrier()
    end

    GASPI.accumulate!(+, there[1, :], ones(Int, 6); scale = 2)
    @views GASPI.write!(own[4, :], next, plain[2, :])
    GASPI.fence()
    @assert grid[1, :] == fill(2, 6) && own[4, :] == 100previous .+ (1:6)
    @views GASPI.read!(own[2, :], there[1, :]; notify = 1)
    GASPI.take_notification!(own, 1)
    @assert own[2, :] == fill(2, 6)
    @assert @views thrown(() -> GASPI.write!(grid[1, :], next, plain[2, :])) isa DimensionMismatch
    @assert thrown(() -> GASPI.read!(zeros(Int, 3), there[1:3, 2]; notify = 0)) isa ArgumentError
    # The next write changes an element that its target has to check first.
    GASPI.barrier()

    # Until the wait, only the package keeps the source of a put from the collector.
    GASPI.write!(there[1:3, 2], [7, 8, 9])
    @assert GASPI.LENT[1] == [[7, 8, 9]]
    GASPI.wait()
    @assert isempty(GASPI.LENT[1])

    GASPI.send(view(plain, 2, 1:2), next)
    @assert @views GASPI.receive!(plain[1, :]).count == 2 && plain[1, 1:3] == [100previous + 1, 100previous + 2, 0]

    theirs = GASPI.peer(grid, next)
    @assert size(theirs) == (3 + next, 6) && theirs[1:3, 2] == 7:9
    theirs[end, end] = -1
    GASPI.barrier()
    @assert grid[end, end] == -1 && GASPI.peer(GASPI.Segment([1]), next) === nothing
    close(grid)
    @assert thrown(() -> theirs[1]) isa ArgumentError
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
    uneven_collectives(rank)
    any_arrays(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    accumulates(rank, segment)
    messages(rank, segment)
    single_requests(rank, segment)
    print("rank $rank passed\n")
end
