"""
    Segment{T}(dims...; group = ALL)
    Segment(array; group = ALL)

An array that the other members of `group` can write and read. All of them make it together, and
it gets the same id on each. The first form is zeroed and the faster one. The second exposes the
memory of an `Array`, which must not be resized meanwhile.

`close(segment)` or the end of the job deletes the segment and leaves an empty array. Views of it
must not be used after that.
"""
mutable struct Segment{T,N} <: DenseArray{T,N}
    const id::gaspi_segment_id_t
    # Keeps a program's own array alive, or wraps the library's memory.
    data::Array{T,N}
    open::Bool
end

"The open segments by id. Peers may write to one that the program no longer refers to."
const SEGMENTS = Dict{gaspi_segment_id_t,Segment}()
const SEGMENTS_LOCK = ReentrantLock()

function Segment{T}(dims::Dims; group::Group = ALL) where {T}
    check_element_type(T)
    all(>=(0), dims) || throw(ArgumentError("a segment cannot have the size $dims"))
    bytes = foldl(Base.checked_mul, dims; init = Base.elsize(Vector{T}))
    id = common_free_id(group)
    # An empty segment still gets an address.
    @check gaspi_segment_create(id, max(bytes, 1), group.id, GASPI_BLOCK, GASPI_MEM_INITIALIZED)
    memory = output(gaspi_segment_ptr, gaspi_pointer_t, id)
    return remember(Segment(id, unsafe_wrap(Array, Ptr{T}(memory), dims), true))
end

Segment{T}(dims::Integer...; group::Group = ALL) where {T} = Segment{T}(Int.(dims); group)

function Segment(array::Array{T}; group::Group = ALL) where {T}
    check_element_type(T)
    id = common_free_id(group)
    @check gaspi_segment_use(id, array, sizeof(array), group.id, GASPI_BLOCK, 0)
    return remember(Segment(id, array, true))
end

function check_element_type(::Type{T}) where {T}
    isbitstype(T) || throw(ArgumentError("$T is not plain data, so it cannot go to another process"))
end

"The lowest id that no member uses. Members differ when they belong to other groups too."
function common_free_id(group)
    used = Vector{gaspi_segment_id_t}(undef, output(gaspi_segment_num, gaspi_number_t))
    isempty(used) || @check gaspi_segment_list(length(used), used)
    id = 0
    while true
        while id in used
            id += 1
        end
        id = allreduce(max, id; group)
        allreduce(max, Int(id in used); group) == 0 && return gaspi_segment_id_t(id)
    end
end

remember(segment) = @lock SEGMENTS_LOCK SEGMENTS[segment.id] = segment

function forget(segment::Segment{T,N}) where {T,N}
    segment.open = false
    segment.data = Array{T,N}(undef, ntuple(_ -> 0, N))
    @lock SEGMENTS_LOCK delete!(SEGMENTS, segment.id)
end

forget_segments() = @lock SEGMENTS_LOCK foreach(forget, collect(values(SEGMENTS)))

function Base.close(segment::Segment)
    segment.open || return nothing
    @check gaspi_segment_delete(segment.id)
    forget(segment)
    return nothing
end

Base.isopen(segment::Segment) = segment.open
Base.size(segment::Segment) = size(segment.data)
Base.IndexStyle(::Type{<:Segment}) = IndexLinear()
Base.@propagate_inbounds Base.getindex(segment::Segment, i::Int) = segment.data[i]
Base.@propagate_inbounds Base.setindex!(segment::Segment, value, i::Int) = segment.data[i] = value
Base.elsize(::Type{Segment{T,N}}) where {T,N} = Base.elsize(Array{T,N})
Base.dataids(segment::Segment) = Base.dataids(segment.data)
Base.unsafe_convert(::Type{Ptr{T}}, segment::Segment{T}) where {T} = pointer(segment.data)

"A whole segment. `reshape` wraps one, and so does a view of a matrix with a single index."
const Whole{T} = Union{Segment{T},Base.ReshapedArray{T,<:Any,<:Segment}}

"A segment, or a view of consecutive elements of one, such as `view(segment, :, 3)`."
const Piece{T} = Union{Whole{T},SubArray{T,<:Any,<:Whole}}

function id(segment::Segment)
    segment.open || throw(ArgumentError("the segment is closed"))
    return segment.id
end
id(piece::Piece) = id(parent(piece))

bytes(array::AbstractArray{T}) where {T} = length(array) * Base.elsize(Vector{T})

offset(::Whole) = 0
@inline function offset(piece::SubArray)
    isempty(piece) && return 0
    check_consecutive(piece)
    return Int(pointer(piece) - pointer(parent(piece)))
end

check_consecutive(::DenseArray) = nothing
@inline function check_consecutive(array::AbstractArray)
    expected = 1
    for (extent, stride) in zip(size(array), strides(array))
        extent <= 1 || stride == expected || throw(ArgumentError("the elements are not consecutive in memory"))
        expected *= extent
    end
end
