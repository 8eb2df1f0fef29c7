# Collectives with buffers take no timeout: the library would keep using the buffers after the
# exception. They still fail when a member dies.

"`barrier(; group = ALL, timeout = Inf)` waits for all members. After a timeout, the next call carries on."
barrier(; group::Group = ALL, timeout = Inf) = collective(gaspi_barrier, group; timeout)

"`fence(; group = ALL, timeout = Inf)` completes all queues at their targets, and is then a barrier."
fence(; group::Group = ALL, timeout = Inf) =
    releasing(() -> collective(gaspi_rs_fence, group; timeout), 0:length(LENT)-1)

operation(::typeof(+)) = GASPI_OP_SUM
operation(::typeof(min)) = GASPI_OP_MIN
operation(::typeof(max)) = GASPI_OP_MAX

datatype(::Type{Int32}) = GASPI_TYPE_INT
datatype(::Type{UInt32}) = GASPI_TYPE_UINT
datatype(::Type{Float32}) = GASPI_TYPE_FLOAT
datatype(::Type{Float64}) = GASPI_TYPE_DOUBLE
datatype(::Type{Int64}) = GASPI_TYPE_LONG
datatype(::Type{UInt64}) = GASPI_TYPE_ULONG

is_built_in(op, ::Type{T}) where {T} =
    op isa Union{typeof(+),typeof(min),typeof(max)} && T in (Int32, UInt32, Float32, Float64, Int64, UInt64)

"""
    allreduce(op, x; group = ALL)

Combine the members' values, or their arrays element by element, and give all of them the result.
`op` is any commutative and associative function; `+`, `min` and `max` run inside the library.
"""
function allreduce(op::F, value::T; group::Group = ALL) where {F,T}
    is_built_in(op, T) || return only(allreduce!(op, [value]; group))
    kind, type = operation(op), datatype(T)
    return @lock turn(group) await_output(cell -> (cell, cell, 1, kind, type, group.id), gaspi_allreduce, value)
end

allreduce(op, array::AbstractArray; group::Group = ALL) = allreduce!(op, collect(array); group)

"`allreduce!(op, array; group = ALL)` is `allreduce` in place."
function allreduce!(op::F, array::AbstractArray{T}; group::Group = ALL) where {F,T}
    is_built_in(op, T) && return reduce_in_library!(gaspi_rs_allreduce, op, array, group)
    with_consecutive(array) do data
        GC.@preserve data @lock turn(group) reduce_in_julia(Reduction{T,F}(op, nothing), buffer(data), length(data), group)
    end
    return array
end

function reduce_in_library!(call::C, op, array::AbstractArray{T}, group, root...) where {C,T}
    with_consecutive(array) do data
        start = buffer(data)
        GC.@preserve data collective(call, group, start, start, length(data), operation(op), datatype(T), root...)
    end
    return array
end

"`reduce(op, x, root; group = ALL)` is `allreduce` for the rank `root` alone. The others get `nothing`."
function reduce(op, x, root::Integer; group::Group = ALL)
    result = reduce!(op, x isa AbstractArray ? collect(x) : [x], root; group)
    return rank() != root ? nothing : x isa AbstractArray ? result : only(result)
end

"`reduce!(op, array, root; group = ALL)` is `reduce` in place. The other members' arrays stay as they are."
function reduce!(op, array::AbstractArray{T}, root::Integer; group::Group = ALL) where {T}
    is_built_in(op, T) && return reduce_in_library!(gaspi_rs_reduce, op, array, group, root)
    root in ranks(group) || throw(Error(:reduce!, GASPI_ERR_INV_RANK, "the root $root is not a member of the group"))
    result = allreduce(op, array; group)
    return rank() == root ? copyto!(array, result) : array
end

"`scan(op, x; group = ALL)` combines this member's value or array with those of all lower ranks, in rank order."
scan(op, value; group::Group = ALL) = only(scan!(op, [value]; group))
scan(op, array::AbstractArray; group::Group = ALL) = scan!(op, collect(array); group)

"`scan!(op, array; group = ALL)` is `scan` in place."
function scan!(op, array::AbstractArray{T}; group::Group = ALL) where {T}
    is_built_in(op, T) && return reduce_in_library!(gaspi_rs_scan, op, array, group)
    members = view(allgather(vec(array); group), :, 1:position_in(group))
    return copyto!(array, [foldl(op, terms) for terms in eachrow(members)])
end

position_in(group::Group) = findfirst(==(rank()), ranks(group))

mutable struct Reduction{T,F}
    const op::F
    # An exception must not unwind through the library, so it waits here.
    exception::Any
end

function combine(left::Ptr{T}, right::Ptr{T}, result::Ptr{T}, reduction::Reduction{T}, count, _, _) where {T}
    try
        for i in 1:count
            unsafe_store!(result, reduction.op(unsafe_load(left, i), unsafe_load(right, i)), i)
        end
    catch exception
        reduction.exception = exception
    end
    # Succeeding even then keeps the members in step; see `reduce_in_julia`.
    return GASPI_SUCCESS
end

function reduce_in_julia(reduction::Reduction{T,F}, data, count, group) where {T,F}
    callback = @cfunction(combine, gaspi_return_t,
        (Ptr{T}, Ptr{T}, Ptr{T}, Ref{Reduction{T,F}}, gaspi_number_t, gaspi_size_t, gaspi_timeout_t))
    size = Base.elsize(Vector{T})
    room = Int(output(gaspi_allreduce_buf_size, gaspi_size_t)) ÷ max(size, 1)
    step = clamp(room, 1, Int(output(gaspi_allreduce_elem_max, gaspi_number_t)))
    # The callback has to run on this thread, so the calls below block it. Late members are awaited here.
    barrier(; group)
    GC.@preserve reduction for done in 0:step:count-1
        part = data + done * size
        @check gaspi_allreduce_user(part, part, min(step, count - done), size, callback,
            pointer_from_objref(reduction), group.id, GASPI_BLOCK)
    end
    # If `op` threw anywhere, the result is wrong everywhere.
    failed = allreduce(max, Int(reduction.exception !== nothing); group) != 0
    failed && throw(something(reduction.exception, Error(:gaspi_allreduce_user, GASPI_ERROR, "`op` threw on another rank")))
    return nothing
end

"`broadcast!(array, root; group = ALL)` fills every member's array with that of the rank `root`."
function broadcast!(array::AbstractArray, root::Integer; group::Group = ALL)
    with_consecutive(array) do data
        GC.@preserve data collective(gaspi_rs_broadcast, group, buffer(data), bytes(data), root)
    end
    return array
end

"`broadcast(value, root; group = ALL)` gives every member the value, or a copy of the array, of the rank `root`."
broadcast(value, root::Integer; group::Group = ALL) = only(broadcast!([value], root; group))
broadcast(array::AbstractArray, root::Integer; group::Group = ALL) = broadcast!(collect(array), root; group)

"`allgather(x; group = ALL)` stacks the members' values or arrays along a new last dimension, in rank order."
allgather(value; group::Group = ALL) = allgather(fill(value); group)
allgather(array::AbstractArray{T}; group::Group = ALL) where {T} =
    allgather!(Array{T}(undef, size(array)..., nranks(group)), array; group)

"`allgather!(gathered, array; group = ALL)` is `allgather` into an existing array."
function allgather!(gathered::AbstractArray{T}, array::AbstractArray{T}; group::Group = ALL) where {T}
    length(gathered) == length(array) * nranks(group) ||
        throw(DimensionMismatch("$(nranks(group)) blocks of $(length(array)) elements do not make $(length(gathered))"))
    return exchange!((from, to) -> collective(gaspi_rs_allgather, group, from, to, bytes(array)), gathered, array)
end

"Calls `f` with the addresses of the elements of `sent`, and of room for those of `received`."
function exchange!(f::F, received, sent) where {F}
    data = consecutive(sent)
    with_consecutive(room -> GC.@preserve(data, room, f(buffer(data), buffer(room))), received)
    return received
end

"The bytes of the members' blocks, whose elements must add up to those of `array`."
function block_sizes(counts, array::AbstractArray{T}, group) where {T}
    length(counts) == nranks(group) && all(>=(0), counts) && foldl(Base.checked_add, counts) == length(array) ||
        throw(DimensionMismatch("$counts are not $(nranks(group)) counts that add up to $(length(array))"))
    return gaspi_size_t[count * Base.elsize(Vector{T}) for count in counts]
end

"`allgatherv(array; group = ALL)` joins the members' arrays, of any lengths, into one vector in rank order."
function allgatherv(array::AbstractArray{T}; group::Group = ALL) where {T}
    @lock turn(group) begin
        counts = allgather(length(array); group)
        return allgatherv!(Vector{T}(undef, sum(counts)), counts, array; group)
    end
end

"`allgatherv!(gathered, counts, array; group = ALL)` is `allgatherv` into an existing array, with each member's length."
function allgatherv!(gathered::AbstractArray{T}, counts, array::AbstractArray{T}; group::Group = ALL) where {T}
    sizes = block_sizes(counts, gathered, group)
    sizes[position_in(group)] == bytes(array) ||
        throw(DimensionMismatch("this rank has $(length(array)) elements, which is not its count in $counts"))
    return exchange!((from, to) -> collective(gaspi_rs_allgatherv, group, from, to, sizes), gathered, array)
end

"`alltoall(array; group = ALL)` cuts `array` into one block per member, and gives the blocks that they cut for this rank."
alltoall(array::AbstractArray; group::Group = ALL) = alltoall!(similar(array), array; group)

"`alltoall!(received, array; group = ALL)` is `alltoall` into an existing array."
function alltoall!(received::AbstractArray{T}, array::AbstractArray{T}; group::Group = ALL) where {T}
    members = nranks(group)
    length(received) == length(array) && length(array) % members == 0 ||
        throw(DimensionMismatch("$(length(array)) and $(length(received)) elements are not $members equal blocks each"))
    size = bytes(array) ÷ members
    return exchange!((from, to) -> collective(gaspi_rs_alltoall, group, from, to, size), received, array)
end

"""
    alltoallv(array, counts; group = ALL)

Send the first `counts[1]` elements to the first member, the next `counts[2]` to the second, and so on.
Gives one vector of what the members have sent to this rank, in rank order.
"""
function alltoallv(array::AbstractArray{T}, counts; group::Group = ALL) where {T}
    block_sizes(counts, array, group)
    @lock turn(group) begin
        expected = alltoall(collect(Int, counts); group)
        return alltoallv!(Vector{T}(undef, sum(expected)), expected, array, counts; group)
    end
end

"`alltoallv!(received, received_counts, array, counts; group = ALL)` is `alltoallv` into an existing array."
function alltoallv!(received::AbstractArray{T}, received_counts, array::AbstractArray{T}, counts; group::Group = ALL) where {T}
    sent, expected = block_sizes(counts, array, group), block_sizes(received_counts, received, group)
    return exchange!((from, to) -> collective(gaspi_rs_alltoallv, group, from, sent, to, expected), received, array)
end
