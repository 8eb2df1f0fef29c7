# Naming elements of other ranks, whose part of a segment may have another shape than this rank's.

"An array of the given size whose elements are their own linear indices. Its views have strides."
struct Positions{N} <: DenseArray{Int,N}
    dims::Dims{N}
end

Base.size(positions::Positions) = positions.dims
Base.IndexStyle(::Type{<:Positions}) = IndexLinear()
Base.@propagate_inbounds Base.getindex(positions::Positions, i::Int) = (@boundscheck checkbounds(positions, i); i)

"Elements of a segment on one rank, from [`at`](@ref). Indexing selects some of them, and moves no data."
struct Remote{T,S<:Segment{T},P<:AbstractArray{Int}}
    segment::S
    rank::Int
    "The linear indices of the elements on that rank."
    positions::P
end

"""
    at(segment, rank)

The part of `segment` on `rank`, with the shape that it has there. Index it like an array to name
the remote side of a transfer: `at(segment, rank)[:, end]`.

If that part has `M` dimensions and this rank's has not, write `at(segment, rank, Val(M))`.
"""
@inline function at(segment::Segment{T,N}, rank::Integer, ::Val{M} = Val(N)) where {T,N,M}
    shape = shape_on(segment, rank)
    length(shape) == M || dimensions_differ(rank, length(shape))
    return Remote(segment, Int(rank), Positions(ntuple(d -> shape[d], Val(M))))
end

@noinline dimensions_differ(rank, dimensions) = throw(DimensionMismatch(
    "the segment has $dimensions dimensions on rank $rank: use GASPI.at(segment, $rank, Val($dimensions))"))

@inline Base.view(remote::Remote, indices...) = Remote(remote.segment, remote.rank, view(remote.positions, indices...))
@inline Base.getindex(remote::Remote, indices...) = view(remote, indices...)
for query in (:size, :axes, :length, :ndims, :firstindex, :lastindex)
    @eval Base.$query(remote::Remote, dimension...) = $query(remote.positions, dimension...)
end
Base.eltype(::Type{<:Remote{T}}) where {T} = T

Base.show(io::IO, remote::Remote{T}) where {T} =
    print(io, size(remote), " elements of type $T in segment ", Int(remote.segment.id), " of rank ", remote.rank)

id(remote::Remote) = id(remote.segment)

@inline offset(remote::Remote{T}) where {T} =
    isempty(remote.positions) ? 0 : (first(remote.positions) - 1) * Base.elsize(Vector{T})

@inline is_consecutive(remote::Remote) = remote.positions isa UnitRange || is_consecutive(remote.positions)

"Calls `f` with the elements of `rank` that have the indices of `piece`, a view of this rank's part."
@inline function on_rank(f::F, rank, piece::Piece) where {F}
    is_consecutive(piece) && return f(same_indices_on(rank, piece))
    segment = segment_of(piece)
    shape_on(segment, rank) == collect(size(segment)) || shapes_differ(segment, rank)
    return f(Remote(segment, Int(rank), view(Positions(size(parent(piece))), parentindices(piece)...)))
end

@noinline shapes_differ(own, rank) = throw(DimensionMismatch(
    "the segment has the size $(size(own)) here and $(Tuple(shape_on(own, rank))) on rank $rank, so a view of it " *
    "does not name the same elements there: use GASPI.at(segment, $rank)[...]"))

"The same for consecutive elements. It is an error if they lie at another offset there."
@inline function same_indices_on(rank, piece::Piece{T}) where {T}
    segment = segment_of(piece)
    skipped = offset(piece) ÷ max(Base.elsize(Vector{T}), 1)
    positions = skipped+1:skipped+length(piece)
    shape = shape_on(segment, rank)
    segment.uniform || isempty(piece) || check_same_offsets(piece, positions, shape, rank)
    return Remote(segment, Int(rank), positions)
end

function check_same_offsets(piece, positions, shape, rank)
    own = segment_of(piece)
    # A vector, a single index and `reshape` count through the elements, whatever the shape.
    is_linear = ndims(own) <= 1 || !(piece isa Segment || parent(piece) isa Segment)
    keeps_place(position) = linear_index(shape, Tuple(CartesianIndices(own)[position])) == position
    # The elements form a box, so its two corners decide for all of them.
    fits = is_linear ? last(positions) <= prod(shape) : keeps_place(first(positions)) && keeps_place(last(positions))
    fits || shapes_differ(own, rank)
end

"The linear index of `indices` in an array of the size `shape`, or 0 if they are out of its bounds."
function linear_index(shape, indices)
    position, stride = 1, 1
    for (dimension, index) in enumerate(indices)
        extent = get(shape, dimension, 1)
        index <= extent || return 0
        position += (index - 1) * stride
        stride *= extent
    end
    return position <= prod(shape) ? position : 0
end

"Another rank's part of a segment, mapped into this process. See [`peer`](@ref)."
struct Peer{T,N,S<:Segment{T}} <: DenseArray{T,N}
    segment::S
    start::Ptr{T}
    dims::Dims{N}
end

"""
    peer(segment, rank)

The part of `segment` on `rank` as an array that reads and writes that rank's memory directly, until
this rank closes the segment. It is `nothing` for a rank on another node, and for `Segment(array)`.
"""
function peer(segment::Segment{T}, rank::Integer) where {T}
    dims = Tuple(shape_on(segment, rank))
    start = output(gaspi_rs_segment_peer_ptr, gaspi_pointer_t, id(segment), rank)
    return start == C_NULL ? nothing : Peer(segment, Ptr{T}(start), dims)
end

Base.size(peer::Peer) = peer.dims
Base.IndexStyle(::Type{<:Peer}) = IndexLinear()
Base.elsize(::Type{<:Peer{T,N}}) where {T,N} = Base.elsize(Array{T,N})
Base.unsafe_convert(::Type{Ptr{T}}, peer::Peer{T}) where {T} = (check_open(peer.segment); peer.start)
@inline Base.getindex(peer::Peer, i::Int) = (@boundscheck checkbounds(peer, i); unsafe_load(pointer(peer), i))
@inline Base.setindex!(peer::Peer, value, i::Int) =
    (@boundscheck checkbounds(peer, i); unsafe_store!(pointer(peer), value, i))
