# One-sided transfers, notifications, atomics and tagged messages.

"Posts a request. A full queue is waited for first."
@inline function post(call::F, queue, arguments::Vararg{Any,N}) where {F,N}
    while (code = call(arguments..., queue, GASPI_BLOCK)) == GASPI_QUEUE_FULL
        wait(queue)
    end
    check(nameof(call), code)
end

@inline function route(here::Piece{T}, remote::Remote{T}) where {T}
    length(here) == length(remote) || lengths_differ(length(here), length(remote))
    return id(here), offset(here), remote.rank, id(remote), offset(remote)
end

@noinline lengths_differ(here, remote) =
    throw(DimensionMismatch("the local piece has $here elements and the remote one $remote"))

"""
    write!(at(segment, rank)[...], source; notify = nothing, value = 1, queue = 0)

Start copying `source` to elements of another rank. Once they have arrived, the notification
`notify` of the remote segment is set to `value`. `source` may change again after `wait(queue)`.
"""
@inline function write!(remote::Remote{T}, source::Piece{T}; notify = nothing, value = 1, queue = 0) where {T}
    transfer = (route(source, remote)..., bytes(source))
    notify === nothing && return post(gaspi_write, queue, transfer...)
    return post(gaspi_write_notify, queue, transfer..., notify, value)
end

"""
    read!(destination, at(segment, rank)[...]; notify = nothing, queue = 0)

Start copying elements of another rank to `destination`. They are there after `wait(queue)`,
or once the notification `notify` of the local segment is set.
"""
@inline function read!(destination::Piece{T}, remote::Remote{T}; notify = nothing, queue = 0) where {T}
    transfer = (route(destination, remote)..., bytes(destination))
    notify === nothing && return post(gaspi_read, queue, transfer...)
    return post(gaspi_read_notify, queue, transfer..., notify)
end

"""
    accumulate!(op, at(segment, rank)[...], source; scale = 1, queue = 0)

Start `remote .= op.(remote, scale .* source)` on `rank`, atomically for each element. `op` is `+`,
`min` or `max`.
"""
function accumulate!(op, remote::Remote{T}, source::Piece{T}; scale = one(T), queue = 0) where {T}
    is_built_in(op, T) || throw(ArgumentError("cannot accumulate $T with $op"))
    post(gaspi_rs_accumulate, queue, route(source, remote)..., length(source),
        operation(op), datatype(T), Ref{T}(scale))
end

# The forms that name the remote elements by a view of this rank's part.
@inline write!(remote::Piece{T}, rank, source::Piece{T}; options...) where {T} =
    write!(same_indices_on(rank, remote), source; options...)
@inline read!(destination::Piece{T}, rank, remote::Piece{T}; options...) where {T} =
    read!(destination, same_indices_on(rank, remote); options...)
@inline accumulate!(op, remote::Piece{T}, rank, source::Piece{T}; options...) where {T} =
    accumulate!(op, same_indices_on(rank, remote), source; options...)

"`wait(queue = 0; timeout = Inf)` completes the requests of a queue."
wait(queue::Integer = 0; timeout = Inf) = await(gaspi_wait, queue; timeout)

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

"The source, the tag and the tag bits to ignore, as the C calls take them."
selector(source, tag) =
    (something(source, GASPI_RS_ANY_RANK), something(tag, 0), tag === nothing ? typemax(Culong) : Culong(0))

"`send(source, rank; tag = 0, timeout = Inf)` sends a tagged message."
send(source::Piece, rank; tag = 0, timeout = Inf) =
    await(gaspi_rs_send, id(source), offset(source), bytes(source), rank, tag; timeout)

"""
    receive!(destination; source = nothing, tag = nothing, timeout = Inf) -> (; source, tag, count)

Take a tagged message of up to `length(destination)` elements. `nothing` matches any source or tag.
"""
function receive!(destination::Piece{T}; source = nothing, tag = nothing, timeout = Inf) where {T}
    message = Ref{gaspi_rs_message_t}()
    await(gaspi_rs_receive, id(destination), offset(destination), bytes(destination),
        selector(source, tag)..., message; timeout)
    return (source = Int(message[].source), tag = message[].tag, count = Int(message[].size) ÷ Base.elsize(Vector{T}))
end
