"""
    Segment{T}(dims...; group = ALL)
    Segment(array; group = ALL)

An array that the other members of `group` can write and read. All of them make it together, and
it gets the same id on each. The first form is zeroed and the faster one. The second exposes the
memory of an `Array`, which must not be resized meanwhile.

The members' parts may differ in size. `at(segment, rank)` names the part of another rank.

`close(segment)` or the end of the job deletes the segment and leaves an empty array. Using a view
of it then throws an exception.
"""
mutable struct Segment{T,N} <: DenseArray{T,N}
    const id::gaspi_segment_id_t
    "Keeps a program's own array alive, or wraps the library's memory."
    data::Array{T,N}
    open::Bool
    "At `rank + 1`: the size of that rank's part, or why this rank cannot address it."
    const shapes::Vector{Union{Vector{Int},Error}}
    "Whether all members' parts have the same size."
    const uniform::Bool
end

"The open segments by id. Peers may write to one that the program no longer refers to."
const SEGMENTS = Dict{gaspi_segment_id_t,Segment}()
const SEGMENTS_LOCK = ReentrantLock()

function Segment{T}(dims::Dims; group::Group = ALL) where {T}
    check_element_type(T)
    all(>=(0), dims) || throw(ArgumentError("a segment cannot have the size $dims"))
    bytes = foldl(Base.checked_mul, dims; init = Base.elsize(Vector{T}))
    return create_segment(T, dims, group) do id
        # An empty segment still gets an address.
        @check gaspi_segment_create(id, max(bytes, 1), group.id, GASPI_BLOCK, GASPI_MEM_INITIALIZED)
        unsafe_wrap(Array, Ptr{T}(output(gaspi_segment_ptr, gaspi_pointer_t, id)), dims)
    end
end

Segment{T}(dims::Integer...; group::Group = ALL) where {T} = Segment{T}(Int.(dims); group)

function Segment(array::Array{T}; group::Group = ALL) where {T}
    check_element_type(T)
    return create_segment(T, size(array), group) do id
        @check gaspi_segment_use(id, array, sizeof(array), group.id, GASPI_BLOCK, 0)
        array
    end
end

"`create(id)` makes the library's segment, and gives this rank's elements."
function create_segment(create, ::Type{T}, dims::Dims{N}, group) where {T,N}
    @lock turn(group) begin
        shapes = gather_shapes(Base.elsize(Vector{T}), collect(Int, dims), group)
        uniform = allequal(shape for shape in shapes if shape isa Vector)
        id = common_free_id(group)
        segment = Segment{T,N}(id, create(id), true, shapes, uniform)
        return @lock SEGMENTS_LOCK SEGMENTS[id] = segment
    end
end

function gather_shapes(element_bytes::Int, dims::Vector{Int}, group)
    padding = zeros(Int, allreduce(max, length(dims); group) - length(dims))
    gathered = allgather([element_bytes; length(dims); dims; padding]; group)
    shapes = Vector{Union{Vector{Int},Error}}(undef, nranks())
    fill!(shapes, Error(:at, GASPI_ERR_INV_RANK, "that rank is not a member of the segment's group"))
    for (member, rank) in enumerate(ranks(group))
        bytes, dimensions = gathered[1, member], gathered[2, member]
        shapes[rank+1] = bytes == element_bytes ? gathered[3:2+dimensions, member] :
            Error(:at, GASPI_ERR_INV_SIZE, "elements have $element_bytes bytes here and $bytes on rank $rank")
    end
    return shapes
end

"The size of the part of `rank`."
@inline function shape_on(segment::Segment, rank::Integer)
    check_open(segment)
    0 <= rank < length(segment.shapes) || no_such_rank(rank)
    shape = segment.shapes[rank+1]
    return shape isa Error ? throw(shape) : shape
end

@noinline no_such_rank(rank) = throw(Error(:at, GASPI_ERR_INV_RANK, "the job has no rank $rank"))

function used_ids()
    # Other threads may create segments meanwhile, so there is room for every id.
    unused = typemax(gaspi_segment_id_t)
    ids = fill(unused, unused)
    output(gaspi_segment_num, gaspi_number_t) == 0 || @check gaspi_segment_list(length(ids), ids)
    return filter!(!=(unused), ids)
end

"The lowest id that no member uses. Members differ when they belong to other groups too."
function common_free_id(group)
    used = used_ids()
    id = 0
    while true
        while id in used
            id += 1
        end
        id = allreduce(max, id; group)
        allreduce(max, Int(id in used); group) == 0 && return gaspi_segment_id_t(id)
    end
end

function mark_closed(segment::Segment{T,N}) where {T,N}
    segment.open = false
    segment.data = Array{T,N}(undef, ntuple(_ -> 0, N))
    delete!(SEGMENTS, segment.id)
end

"Runs after each C call that frees segments. Only then may a bound array be collected."
function close_deleted_segments()
    @lock SEGMENTS_LOCK begin
        isempty(SEGMENTS) && return
        remaining = initialized() ? used_ids() : gaspi_segment_id_t[]
        foreach(mark_closed, [segment for (id, segment) in SEGMENTS if !(id in remaining)])
    end
end

Base.close(segment::Segment) = segment.open ? @check(gaspi_segment_delete(segment.id)) : nothing

@inline check_open(segment::Segment) = segment.open || segment_is_closed()
@noinline segment_is_closed() = throw(ArgumentError("the segment is closed"))

Base.isopen(segment::Segment) = segment.open
Base.size(segment::Segment) = size(segment.data)
Base.IndexStyle(::Type{<:Segment}) = IndexLinear()

# A view checks indices against its own size and then skips its parent's bounds check, so
# `check_open` has to stay even under `@inbounds`.
@inline function Base.getindex(segment::Segment, i::Int)
    @boundscheck checkbounds(segment, i)
    check_open(segment)
    return @inbounds segment.data[i]
end

@inline function Base.setindex!(segment::Segment, value, i::Int)
    @boundscheck checkbounds(segment, i)
    check_open(segment)
    return @inbounds segment.data[i] = value
end

Base.elsize(::Type{Segment{T,N}}) where {T,N} = Base.elsize(Array{T,N})
Base.dataids(segment::Segment) = Base.dataids(segment.data)
Base.unsafe_convert(::Type{Ptr{T}}, segment::Segment{T}) where {T} = (check_open(segment); pointer(segment.data))

"A whole segment. `reshape` wraps one, and so does a view of a matrix with a single index."
const Whole{T} = Union{Segment{T},Base.ReshapedArray{T,<:Any,<:Segment}}

"A segment, or a view of one, such as `view(segment, :, 3)`."
const Piece{T} = Union{Whole{T},SubArray{T,<:Any,<:Whole}}

segment_of(segment::Segment) = segment
segment_of(piece::Piece) = segment_of(parent(piece))

@inline function id(piece::Piece)
    segment = segment_of(piece)
    check_open(segment)
    return segment.id
end

"The bytes before the first element, which is the lowest if the strides are positive."
offset(::Whole) = 0
@inline offset(piece::SubArray) = isempty(piece) ? 0 : Int(pointer(piece) - pointer(parent(piece)))
