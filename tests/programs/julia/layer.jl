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

    @assert @views thrown(() -> GASPI.write!(segment[1, :], next, segment[1:3, 1])) isa ArgumentError
    @assert @views thrown(() -> GASPI.write!(segment[:, 2], next, segment[1:3, 1])) isa DimensionMismatch
    @assert thrown(() -> GASPI.notify(segment, 3, 0)).code == GASPI_ERR_INV_RANK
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

rank, segment = GASPI.job(queue_size_max = 8) do
    rank = GASPI.rank()
    @assert GASPI.nranks() == 3
    transfers(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    segment = groups_and_own_arrays(rank, mod(rank + 1, 3), mod(rank - 1, 3))
    reductions_in_julia(rank)
    rank, segment
end
@assert !isopen(segment) && thrown(GASPI.rank).code == GASPI_ERR_NOINIT
print("rank $rank passed\n")
