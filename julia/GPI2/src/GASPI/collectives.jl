# Collectives with buffers take no timeout: the library would keep using the buffers after the
# exception. They still fail when a member dies.

"`barrier(; group = ALL, timeout = Inf)` waits for all members. After a timeout, the next call carries on."
barrier(; group::Group = ALL, timeout = Inf) = collective(gaspi_barrier, group; timeout)

"`fence(; group = ALL, timeout = Inf)` completes all queues at their targets, and is then a barrier."
fence(; group::Group = ALL, timeout = Inf) = collective(gaspi_rs_fence, group; timeout)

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

"The address of an array that a collective can use. The caller keeps the array alive."
function buffer(array::AbstractArray{T}) where {T}
    check_element_type(T)
    check_consecutive(array)
    return Ptr{Cvoid}(pointer(array))
end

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
    data = buffer(array)
    GC.@preserve array if is_built_in(op, T)
        collective(gaspi_rs_allreduce, group, data, data, length(array), operation(op), datatype(T))
    else
        @lock turn(group) reduce_in_julia(Reduction{T,F}(op, nothing), data, length(array), group)
    end
    return array
end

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
    GC.@preserve array collective(gaspi_rs_broadcast, group, buffer(array), bytes(array), root)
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
    GC.@preserve gathered array begin
        collective(gaspi_rs_allgather, group, buffer(array), buffer(gathered), bytes(array))
    end
    return gathered
end

"`alltoall(array; group = ALL)` cuts `array` into one block per member, and gives the blocks that they cut for this rank."
alltoall(array::AbstractArray; group::Group = ALL) = alltoall!(similar(array), array; group)

"`alltoall!(received, array; group = ALL)` is `alltoall` into an existing array."
function alltoall!(received::AbstractArray{T}, array::AbstractArray{T}; group::Group = ALL) where {T}
    members = nranks(group)
    length(received) == length(array) && length(array) % members == 0 ||
        throw(DimensionMismatch("$(length(array)) and $(length(received)) elements are not $members equal blocks each"))
    GC.@preserve received array begin
        collective(gaspi_rs_alltoall, group, buffer(array), buffer(received), bytes(array) ÷ members)
    end
    return received
end
