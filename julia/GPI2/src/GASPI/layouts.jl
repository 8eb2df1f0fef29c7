# Where the elements of an array lie in memory, which decides the call that can move them.

bytes(array::AbstractArray{T}) where {T} = length(array) * Base.elsize(Vector{T})

"Whether the elements follow each other in memory, or for positions on another rank, there."
is_consecutive(::AbstractArray) = false
is_consecutive(::DenseArray) = true
@inline function is_consecutive(array::StridedArray)
    expected = 1
    for (extent, stride) in zip(size(array), strides(array))
        extent <= 1 || stride == expected || return isempty(array)
        expected *= extent
    end
    return true
end

"`array`, or a copy of it whose elements are consecutive."
consecutive(array::AbstractArray) = is_consecutive(array) ? array : collect(array)

"Calls `f` with consecutive elements in place of `array`, which then gets what `f` has left in them."
function with_consecutive(f, array::AbstractArray)
    is_consecutive(array) && return f(array)
    copy = collect(array)
    result = f(copy)
    copyto!(array, copy)
    return result
end

const LEVELS_MAX = 8

"The count and the stride in bytes of each dimension that has more than one element."
const Levels = Vector{Tuple{Int,Int}}

"The levels of an array whose elements have `size` bytes. `nothing` if it has no strides."
levels(::AbstractArray, size) = nothing
levels(array::Union{StridedArray,UnitRange}, size) = is_consecutive(array) ? Levels([(length(array), size)]) :
    Levels([(extent, stride * size) for (extent, stride) in zip(Base.size(array), strides(array)) if extent > 1])

"""
The counts and the two sides' strides with which a strided transfer pairs the elements of two arrays
of one length, or `nothing`. An array of one level can be cut to the shape of the other.
"""
function common_levels(near::Levels, far::Levels)
    counts = length(near) == 1 ? first.(far) : first.(near)
    cut(levels) = length(levels) == 1 ? [(counts[d], levels[1][2] * prod(counts[1:d-1])) for d in eachindex(counts)] : levels
    here, there = cut(near), cut(far)
    fits = first.(here) == first.(there) && length(counts) <= LEVELS_MAX && all(level -> level[2] > 0, [here; there])
    return fits ? map(Vector{gaspi_size_t}, (counts, last.(here), last.(there))) : nothing
end
common_levels(near, far) = nothing

"Calls `f(skipped, run)` for each range of ascending neighbours in `positions`, which has `skipped` before it."
function foreach_run(f, positions)
    start, count, skipped = 0, 0, 0
    for position in positions
        if position != start + count
            count > 0 && f(skipped, start:start+count-1)
            start, count, skipped = position, 0, skipped + count
        end
        count += 1
    end
    count > 0 && f(skipped, start:start+count-1)
    return nothing
end

function check_element_type(::Type{T}) where {T}
    isbitstype(T) || throw(ArgumentError("$T is not plain data, so it cannot go to another process"))
end

"The address of consecutive elements. The caller keeps the array alive."
function buffer(array::AbstractArray{T}) where {T}
    check_element_type(T)
    return Ptr{Cvoid}(pointer(array))
end
