# GPI2.GASPI on 3 ranks, as far as it rests on the standard calls.

include("common.jl")

function transfers(rank, next, previous)
    segment = GASPI.Segment{Int}(4, 3)
    @assert segment == zeros(Int, 4, 3) && strides(segment) == (1, 4)
    segment[:, 1] .= 10rank .+ (1:4)
    GASPI.barrier()
    @views GASPI.write!(segment[:, 2], next, segment[:, 1]; notify = 3, value = 9)
    @assert GASPI.take_notification!(segment, 0:7) == (id = 3, value = 9)
    @assert segment[:, 2] == 10previous .+ (1:4)

    # More requests than the queue holds.
    for _ in 1:20
        @views GASPI.read!(segment[10:11], next, reshape(segment, 2, 6)[:, 2])
    end
    GASPI.wait()
    @assert segment[:, 3] == [0, 10next + 3, 10next + 4, 0]

    GASPI.barrier()
    GASPI.fetch_add!(segment, 9, 0, -2)
    winners = GASPI.allreduce(+, Int(GASPI.compare_swap!(segment, 12, 0, 0 => -1) == 0))
    @assert winners == 1 && (rank != 0 || segment[[9, 12]] == [-6, -1])

    @assert @views thrown(() -> GASPI.write!(segment[:, 2], next, segment[1:3, 1])) isa DimensionMismatch
    @assert thrown(() -> GASPI.notify(segment, 3, 0)).code == GASPI_ERR_INV_RANK
    @assert occursin("rank 3 is not below 3", sprint(showerror, thrown(() -> GASPI.notify(segment, 3, 0))))
    timeout = thrown(() -> GASPI.take_notification!(segment, 5; timeout = 0.01))
    @assert sprint(showerror, timeout) == "gaspi_notify_waitsome: timeout (GASPI_TIMEOUT)"

    GASPI.barrier()
    close(segment)
    @assert isempty(segment) && thrown(() -> GASPI.notify(segment, 0, 0)) isa ArgumentError
end

function groups_and_own_arrays(rank, next, previous)
    if rank > 0
        pair = GASPI.Group(1:2)
        @assert GASPI.ranks(pair) == [1, 2] && GASPI.allreduce(max, -rank; group = pair) == -1
        GASPI.Segment{Int}(1; group = pair)
    end
    # Rank 0 has an id free that the others use, and nothing but the segment holds the array.
    segment = GASPI.Segment([rank, -1])
    GC.gc(false)
    @views GASPI.write!(segment[2:2], next, segment[1:1]; notify = 0)
    GASPI.take_notification!(segment, 0)
    @assert segment.id == 1 && segment == [rank, previous]
    return segment
end

function reductions_in_julia(rank)
    @assert GASPI.allreduce(*, complex.(1:1000, rank)) == [i * (i + im) * (i + 2im) for i in 1:1000]
    failure = thrown(() -> GASPI.allreduce((a, b) -> throw(DomainError(a)), 1))
    @assert failure isa Union{DomainError,GASPI.Error}
    GASPI.barrier()
end

function uneven_shapes(rank, next, previous)
    grid, source = GASPI.Segment{Int}(2 + rank, 3), GASPI.Segment(fill(rank + 1, 8))
    there = GASPI.at(grid, next)
    @assert size(there) == (2 + next, 3) && thrown(() -> there[3+next, 1]) isa BoundsError
    @views GASPI.write!(there[:, end], source[1:2+next])
    @views GASPI.accumulate!(+, there[2, 2], source[1:1])
    GASPI.fence()
    GASPI.fetch_add!(there[2, 2], 10)
    GASPI.fetch_add!(grid, length(there), next, 100)
    # A view of this rank's part names the first column rightly, and no other.
    @views GASPI.write!(grid[1:2, 1], next, source[1:2])
    @assert @views thrown(() -> GASPI.write!(grid[1:2, 2], next, source[1:2])) isa DimensionMismatch
    @assert @views thrown(() -> GASPI.read!(source[1:2], next, grid[1:2, 3])) isa DimensionMismatch
    @assert @views thrown(() -> GASPI.accumulate!(+, grid[1:1, 2], next, source[1:1])) isa DimensionMismatch
    GASPI.fence()
    expected = zeros(Int, 2 + rank, 3)
    expected[1:2, 1] .= previous + 1
    expected[:, 3] .= previous + 1
    expected[2, 2] = previous + 11
    expected[end] += 100
    @assert grid == expected

    # With equal columns, it names all the columns that the target has.
    bands = GASPI.Segment{Int}(2, 2 + rank)
    @views GASPI.write!(bands[:, 2], next, source[1:2])
    rank == 2 && @assert @views thrown(() -> GASPI.write!(bands[:, 3], 0, source[1:2])) isa DimensionMismatch
    GASPI.fence()
    @assert bands[:, 2] == fill(previous + 1, 2)

    column, flat = view(grid, :, 2), vec(bands)
    close(grid)
    @ok gaspi_segment_delete(bands.id)
    for use in (() -> column[1], () -> column[1] = 0, () -> sum(column), () -> pointer(column), () -> flat[1])
        @assert thrown(use) isa Union{ArgumentError,BoundsError}
    end
    close(source)
end

function objects_and_tasks(rank, next, previous)
    @assert GASPI.broadcast_object(rank == 1 ? Dict(:a => [1.5]) : nothing, 1) == Dict(:a => [1.5])

    # Each rank's send can only finish if its receiving task gets to run meanwhile.
    receiver = @async (sleep(0.05); GASPI.receive_object(tag = 4))
    GASPI.send_object((rank, "x"^100_000), next; tag = 4)
    @assert fetch(receiver) == (object = (previous, "x"^100_000), source = previous, tag = 4)

    flags = GASPI.Segment{Int}(1)
    waiters = [@async GASPI.take_notification!(flags, id).id for id in 1:6]
    sleep(0.05)
    GC.gc(false)
    foreach(id -> GASPI.notify(flags, rank, id), 1:6)
    @assert fetch.(waiters) == 1:6
    close(flags)

    rank == 0 && sleep(0.05)
    @assert fetch.([@async GASPI.allreduce(+, term) for term in (1, 10)]) == [3, 30]
end

rank, segment, kept_view = GASPI.job(queue_size_max = 8) do
    rank = GASPI.rank()
    @assert GASPI.nranks() == 3
    transfers(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    uneven_shapes(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    objects_and_tasks(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    segment = groups_and_own_arrays(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    reductions_in_julia(rank)
    rank, segment, view(segment, 1:2)
end
@assert thrown(() -> kept_view[1]) isa ArgumentError
@assert !isopen(segment) && thrown(GASPI.rank).code == GASPI_ERR_NOINIT
print("rank $rank passed\n")
