# How arrays that are in no segment take part in transfers.

"By queue + 1, the arrays that its puts and gets may still use, so that the collector leaves them."
const LENT = [Any[] for _ in 0:typemax(gaspi_queue_id_t)]
const LENT_LOCK = ReentrantLock()
"More than a queue holds, so it is reached only if the program waits through the C names."
const LENT_MAX = 8192

function lend(@nospecialize(array), queue)
    count = @lock LENT_LOCK length(push!(LENT[queue+1], array))
    count < LENT_MAX || wait(queue)
    return nothing
end

"Calls `complete`, which waits for `queues`, and lets go of their arrays unless it throws."
function releasing(complete, queues::UnitRange{Int})
    taken = take_lent(queues)
    try
        GC.@preserve taken complete()
    catch
        foreach(((queue, arrays),) -> @lock(LENT_LOCK, append!(LENT[queue+1], arrays)), taken)
        rethrow()
    end
end

function take_lent(queues::UnitRange{Int})
    taken = Pair{Int,Vector{Any}}[]
    @lock LENT_LOCK for queue in queues
        isempty(LENT[queue+1]) && continue
        push!(taken, queue => LENT[queue+1])
        LENT[queue+1] = Any[]
    end
    return taken
end

"The highest free segment id, since collective segments take the low ones. Hold `SEGMENTS_LOCK`."
function private_id()
    used = used_ids()
    free = findlast(id -> !(id - 1 in used), 1:output(gaspi_segment_max, gaspi_number_t))
    return free === nothing ? throw(Error(:gaspi_segment_bind, GASPI_ERR_MANY_SEG)) : free - 1
end

"Calls `f(id)` while the consecutive elements of `data` are a segment of this rank alone."
function with_private_segment(f, data::AbstractArray)
    GC.@preserve data begin
        id = @lock SEGMENTS_LOCK begin
            free = private_id()
            @check gaspi_segment_bind(free, buffer(data), bytes(data), 0)
            free
        end
        try
            return f(id)
        finally
            @check gaspi_segment_delete(id)
        end
    end
end

const STAGING = Ref{Union{Nothing,Segment{UInt8,1}}}(nothing)
const STAGING_LOCK = ReentrantLock()

"A segment of this rank alone with at least `size` bytes. Hold `STAGING_LOCK`."
function staging_segment(size)
    old = STAGING[]
    old !== nothing && isopen(old) && length(old) >= size && return old
    old === nothing || close(old)
    size = max(nextpow(2, max(size, 1)), 1 << 16)
    @lock SEGMENTS_LOCK begin
        id = private_id()
        @check gaspi_segment_alloc(id, size, GASPI_MEM_INITIALIZED)
        data = unsafe_wrap(Array, Ptr{UInt8}(output(gaspi_segment_ptr, gaspi_pointer_t, id)), size)
        return STAGING[] = SEGMENTS[id] = Segment{UInt8,1}(id, data, true, [], true)
    end
end

"""
Lends `f(id, elements)` a segment that starts with room for the elements of `array`. `f` posts to
`queue`, which is then waited for. `after(elements)` runs before the room is used again.
"""
function staged(f, array::AbstractArray{T}, queue; after = identity) where {T}
    @lock STAGING_LOCK begin
        segment = staging_segment(bytes(array))
        elements = unsafe_wrap(Array, Ptr{T}(pointer(segment)), length(array))
        try
            f(segment.id, elements)
        finally
            wait(queue)
        end
        after(elements)
    end
    return nothing
end
