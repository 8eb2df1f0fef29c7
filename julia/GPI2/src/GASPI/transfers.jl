# A piece of a segment names the same elements on every rank, so `remote` arguments are written
# as views of this rank's own segment.

"Posts a request. A full queue is waited for first."
@inline function post(call::F, queue, arguments::Vararg{Any,N}) where {F,N}
    while (code = call(arguments..., queue, GASPI_BLOCK)) == GASPI_QUEUE_FULL
        wait(queue)
    end
    check(nameof(call), code)
end

@inline function route(here::Piece{T}, rank, remote::Piece{T}) where {T}
    length(here) == length(remote) || lengths_differ(length(here), length(remote))
    return id(here), offset(here), rank, id(remote), offset(remote)
end

@noinline lengths_differ(here, remote) =
    throw(DimensionMismatch("the local piece has $here elements and the remote one $remote"))

"""
    write!(remote, rank, source; notify = nothing, value = 1, queue = 0)

Start copying `source` to the elements `remote` of `rank`. Once they have arrived, the notification
`notify` of the remote segment is set to `value`. `source` may change again after `wait(queue)`.
"""
@inline function write!(remote::Piece{T}, rank, source::Piece{T}; notify = nothing, value = 1, queue = 0) where {T}
    transfer = (route(source, rank, remote)..., bytes(source))
    notify === nothing && return post(gaspi_write, queue, transfer...)
    return post(gaspi_write_notify, queue, transfer..., notify, value)
end

"""
    read!(destination, rank, remote; notify = nothing, queue = 0)

Start copying the elements `remote` of `rank` to `destination`. They are there after `wait(queue)`,
or once the notification `notify` of the local segment is set.
"""
@inline function read!(destination::Piece{T}, rank, remote::Piece{T}; notify = nothing, queue = 0) where {T}
    transfer = (route(destination, rank, remote)..., bytes(destination))
    notify === nothing && return post(gaspi_read, queue, transfer...)
    return post(gaspi_read_notify, queue, transfer..., notify)
end

"""
    accumulate!(op, remote, rank, source; scale = 1, queue = 0)

Start `remote .= op.(remote, scale .* source)` on `rank`, atomically for each element. `op` is `+`,
`min` or `max`.
"""
function accumulate!(op, remote::Piece{T}, rank, source::Piece{T}; scale = one(T), queue = 0) where {T}
    is_built_in(op, T) || throw(ArgumentError("cannot accumulate $T with $op"))
    post(gaspi_rs_accumulate, queue, route(source, rank, remote)..., length(source),
        operation(op), datatype(T), Ref{T}(scale))
end

"`wait(queue = 0; timeout = Inf)` completes the requests of a queue."
wait(queue::Integer = 0; timeout = Inf) = @check gaspi_wait(queue, milliseconds(timeout))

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
    found = Ref{gaspi_notification_id_t}()
    while true
        @check gaspi_notify_waitsome(id(segment), first(ids), length(ids), found, milliseconds(timeout))
        value = output(gaspi_notify_reset, gaspi_notification_t, id(segment), found[])
        value == 0 || return (id = Int(found[]), value = Int(value))
    end
end

const Word = Union{Int64,UInt64}

"`fetch_add!(segment, index, rank, amount)` adds atomically to an element of `rank`, and gives its old value."
function fetch_add!(segment::Segment{T}, index::Integer, rank, amount) where {T<:Word}
    old = Ref{gaspi_atomic_value_t}()
    @check gaspi_atomic_fetch_add(id(segment), offset(view(segment, index:index)), rank,
        amount % UInt64, old, GASPI_BLOCK)
    return old[] % T
end

"`compare_swap!(segment, index, rank, expected => new)` replaces an element that equals `expected`, and gives its old value."
function compare_swap!(segment::Segment{T}, index::Integer, rank, (expected, new)::Pair) where {T<:Word}
    old = Ref{gaspi_atomic_value_t}()
    @check gaspi_atomic_compare_swap(id(segment), offset(view(segment, index:index)), rank,
        T(expected) % UInt64, T(new) % UInt64, old, GASPI_BLOCK)
    return old[] % T
end

"`send(source, rank; tag = 0, timeout = Inf)` sends a tagged message."
send(source::Piece, rank; tag = 0, timeout = Inf) =
    @check gaspi_rs_send(id(source), offset(source), bytes(source), rank, tag, milliseconds(timeout))

"""
    receive!(destination; source = nothing, tag = nothing, timeout = Inf) -> (; source, tag, count)

Take a tagged message of up to `length(destination)` elements. `nothing` matches any source or tag.
"""
function receive!(destination::Piece{T}; source = nothing, tag = nothing, timeout = Inf) where {T}
    message = Ref{gaspi_rs_message_t}()
    ignore = tag === nothing ? typemax(Culong) : Culong(0)
    @check gaspi_rs_receive(id(destination), offset(destination), bytes(destination),
        something(source, GASPI_RS_ANY_RANK), something(tag, 0), ignore, message, milliseconds(timeout))
    return (source = Int(message[].source), tag = message[].tag, count = Int(message[].size) ÷ Base.elsize(Vector{T}))
end
