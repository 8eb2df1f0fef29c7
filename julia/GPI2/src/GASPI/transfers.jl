# One-sided transfers, notifications and atomics.

"Posts a request. A full queue is waited for first."
@inline function post(call::F, queue, arguments::Vararg{Any,N}) where {F,N}
    while (code = call(arguments..., queue, GASPI_BLOCK)) == GASPI_QUEUE_FULL
        wait(queue)
    end
    check(nameof(call), code)
end

@inline route(here::Piece, remote::Remote) = id(here), offset(here), remote.rank, id(remote), offset(remote)

@inline check_lengths(here, remote) = length(here) == length(remote) || lengths_differ(length(here), length(remote))

@noinline lengths_differ(here, remote) =
    throw(DimensionMismatch("the local piece has $here elements and the remote one $remote"))

"""
    write!(at(segment, rank)[...], source; notify = nothing, value = 1, queue = 0)

Start copying `source`, which may be any array, to elements of another rank. Once they have arrived,
the notification `notify` of the remote segment is set to `value`. `source` may change again after
`wait(queue)`.
"""
@inline function write!(remote::Remote{T}, source::AbstractArray{T}; notify = nothing, value = 1, queue = 0) where {T}
    check_lengths(source, remote)
    # The calls that have no form without a notification take the value 0 for none.
    notify === nothing || value != 0 || throw(Error(:write!, GASPI_ERR_INV_NOTIF_VAL))
    notification = notify === nothing ? (0, 0) : (notify, value)
    is_consecutive(source) && is_consecutive(remote) || return write_scattered(remote, source, notification, queue)
    if source isa Piece
        transfer = (route(source, remote)..., bytes(source))
        notify === nothing && return post(gaspi_write, queue, transfer...)
        return post(gaspi_write_notify, queue, transfer..., notify, value)
    end
    GC.@preserve source post(gaspi_rs_put, queue, buffer(source), remote.rank, id(remote), offset(remote),
        bytes(source), notification...)
    return lend(source, queue)
end

"""
    read!(destination, at(segment, rank)[...]; notify = nothing, queue = 0)

Start copying elements of another rank to `destination`, which may be any array. They are there after
`wait(queue)`, or once the notification `notify` of the segment of `destination` is set.
"""
@inline function read!(destination::AbstractArray{T}, remote::Remote{T}; notify = nothing, queue = 0) where {T}
    check_lengths(destination, remote)
    notify === nothing || destination isa Piece || throw(ArgumentError("only a segment has notifications"))
    is_consecutive(destination) && is_consecutive(remote) || return read_scattered(destination, remote, notify, queue)
    if destination isa Piece
        transfer = (route(destination, remote)..., bytes(destination))
        notify === nothing && return post(gaspi_read, queue, transfer...)
        return post(gaspi_read_notify, queue, transfer..., notify)
    end
    GC.@preserve destination post(gaspi_rs_get, queue, buffer(destination), remote.rank, id(remote), offset(remote),
        bytes(destination))
    return lend(destination, queue)
end

"""
    accumulate!(op, at(segment, rank)[...], source; scale = 1, queue = 0)

Start `remote .= op.(remote, scale .* source)` on `rank`, atomically for each element. `op` is `+`,
`min` or `max`.
"""
function accumulate!(op, remote::Remote{T}, source::AbstractArray{T}; scale = one(T), queue = 0) where {T}
    is_built_in(op, T) || throw(ArgumentError("cannot accumulate $T with $op"))
    check_lengths(source, remote)
    how = (operation(op), datatype(T), Ref{T}(scale))
    if source isa Piece && is_consecutive(source) && is_consecutive(remote)
        return post(gaspi_rs_accumulate, queue, route(source, remote)..., length(source), how...)
    end
    staged(source, queue) do staging, elements
        copyto!(elements, source)
        foreach_run((ends, count) -> post(gaspi_rs_accumulate, queue, ends..., count, how...), staging, remote)
    end
end

"Calls `f(ends, count)` for each run of consecutive remote elements, paired with the next of the segment `staging`."
function foreach_run(f, staging, remote::Remote{T}) where {T}
    size = Base.elsize(Vector{T})
    foreach_run(remote.positions) do skipped, run
        f((staging, skipped * size, remote.rank, id(remote), (first(run) - 1) * size), length(run))
    end
end

"""
Posts a strided transfer between `remote` and `here`, which starts at an offset of a segment. False if
no strides describe them.
"""
function post_strided(call::F, queue, (segment, start), here, remote::Remote{T}, notification...) where {F,T}
    size = Base.elsize(Vector{T})
    common = common_levels(levels(here, size), levels(remote.positions, size))
    common === nothing && return false
    counts, near, far = common
    post(call, queue, segment, start, near, remote.rank, id(remote), offset(remote), far, size, counts,
        length(counts), notification...)
    return true
end

post_in_place(call, queue, here, remote, notification...) =
    here isa Piece && here isa StridedArray &&
    post_strided(call, queue, (id(here), offset(here)), here, remote, notification...)

function write_scattered(remote::Remote{T}, source, notification, queue) where {T}
    post_in_place(gaspi_rs_write_strided, queue, source, remote, notification...) && return nothing
    staged(source, queue) do staging, elements
        copyto!(elements, source)
        post_strided(gaspi_rs_write_strided, queue, (staging, 0), elements, remote, notification...) && return
        foreach_run((ends, count) -> post(gaspi_write, queue, ends..., count * Base.elsize(elements)), staging, remote)
        notification[2] == 0 || notify(remote.segment, remote.rank, notification...; queue)
    end
end

function read_scattered(destination, remote::Remote{T}, notification, queue) where {T}
    if post_in_place(gaspi_rs_read_strided, queue, destination, remote)
        # A strided read has no notification of its own.
        notification === nothing || wait(queue)
    else
        staged(destination, queue; after = elements -> copyto!(destination, elements)) do staging, elements
            post_strided(gaspi_rs_read_strided, queue, (staging, 0), elements, remote) && return
            foreach_run((ends, count) -> post(gaspi_read, queue, ends..., count * Base.elsize(elements)), staging, remote)
        end
    end
    notification === nothing || notify(segment_of(destination), rank(), notification; queue)
    return nothing
end

# The forms that name the remote elements by a view of this rank's part.
@inline write!(remote::Piece{T}, rank, source::AbstractArray{T}; options...) where {T} =
    on_rank(there -> write!(there, source; options...), rank, remote)
@inline read!(destination::AbstractArray{T}, rank, remote::Piece{T}; options...) where {T} =
    on_rank(there -> read!(destination, there; options...), rank, remote)
@inline accumulate!(op, remote::Piece{T}, rank, source::AbstractArray{T}; options...) where {T} =
    on_rank(there -> accumulate!(op, there, source; options...), rank, remote)

"`wait(queue = 0; timeout = Inf)` completes the requests of a queue."
function wait(queue::Integer = 0; timeout = Inf)
    has_lent = checkbounds(Bool, LENT, queue + 1) && !isempty(LENT[queue+1])
    return has_lent ? releasing(() -> await(gaspi_wait, queue; timeout), Int(queue):Int(queue)) : await(gaspi_wait, queue; timeout)
end

"`notify(segment, rank, id, value = 1; queue = 0)` sets a notification after the queue's earlier writes to `rank`."
notify(segment::Segment, rank, notification, value = 1; queue = 0) =
    post(gaspi_notify, queue, id(segment), rank, notification, value)

"""
    take_notification!(segment, ids; timeout = Inf) -> (; id, value)

Wait for one of the notifications `ids` (a number or a range) and reset it. Among threads, exactly
one gets each notification.
"""
function take_notification!(segment::Segment, ids::Union{Integer,AbstractUnitRange}; timeout = Inf)
    isempty(ids) && throw(ArgumentError("there is no notification to wait for in $ids"))
    while true
        found = await_output(gaspi_notify_waitsome, gaspi_notification_id_t(0); timeout) do cell
            (id(segment), first(ids), length(ids), cell)
        end
        value = output(gaspi_notify_reset, gaspi_notification_t, id(segment), found)
        value == 0 || return (id = Int(found), value = Int(value))
    end
end

const Word = Union{Int64,UInt64}

"The segment, offset and rank of the one element of an atomic operation."
@inline function word_address(remote::Remote)
    length(remote) == 1 || throw(DimensionMismatch("an atomic operation takes one element, not $(length(remote))"))
    return id(remote), offset(remote), remote.rank
end

"`fetch_add!(at(segment, rank)[i, j], amount)` adds atomically to one element, and gives its old value."
function fetch_add!(remote::Remote{T}, amount) where {T<:Word}
    old = Ref{gaspi_atomic_value_t}()
    @check gaspi_atomic_fetch_add(word_address(remote)..., amount % UInt64, old, GASPI_BLOCK)
    return old[] % T
end

"`compare_swap!(at(segment, rank)[i, j], expected => new)` replaces an element that equals `expected`, and gives its old value."
function compare_swap!(remote::Remote{T}, (expected, new)::Pair) where {T<:Word}
    old = Ref{gaspi_atomic_value_t}()
    @check gaspi_atomic_compare_swap(word_address(remote)..., T(expected) % UInt64, T(new) % UInt64, old, GASPI_BLOCK)
    return old[] % T
end

# The forms that take a linear index.
flat(segment::Segment, rank) = Remote(segment, Int(rank), Positions((prod(shape_on(segment, rank)),)))
fetch_add!(segment::Segment{<:Word}, index::Integer, rank, amount) = fetch_add!(flat(segment, rank)[index], amount)
compare_swap!(segment::Segment{<:Word}, index::Integer, rank, change::Pair) =
    compare_swap!(flat(segment, rank)[index], change)
