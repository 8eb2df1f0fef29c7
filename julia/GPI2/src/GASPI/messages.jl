# Tagged messages.

"The source, the tag and the tag bits to ignore, as the C calls take them."
selector(source, tag) =
    (something(source, GASPI_RS_ANY_RANK), something(tag, 0), tag === nothing ? typemax(Culong) : Culong(0))

"""
    send(source, rank; tag = 0, timeout = Inf)

Send any array as a tagged message. A timeout needs consecutive elements of a segment, since the
library goes on using them after it.
"""
function send(source::AbstractArray, rank; tag = 0, timeout = Inf)
    if source isa Piece && is_consecutive(source)
        return await(gaspi_rs_send, id(source), offset(source), bytes(source), rank, tag; timeout)
    end
    timeout == Inf || throw(ArgumentError("a send with a timeout needs consecutive elements of a segment"))
    # Only writable memory can be a segment, which a mapped file may not be.
    return with_private_segment(id -> await(gaspi_rs_send, id, 0, bytes(source), rank, tag), collect(source))
end

"""
    receive!(destination; source = nothing, tag = nothing, timeout = Inf) -> (; source, tag, count)

Take a tagged message of up to `length(destination)` elements into any array. `nothing` matches any
source or tag.
"""
function receive!(destination::AbstractArray{T}; source = nothing, tag = nothing, timeout = Inf) where {T}
    message = Ref{gaspi_rs_message_t}()
    take(id, offset) = await(gaspi_rs_receive, id, offset, bytes(destination), selector(source, tag)..., message; timeout)
    with_consecutive(destination) do room
        room isa Piece ? take(id(room), offset(room)) : with_private_segment(id -> take(id, 0), room)
    end
    return (source = Int(message[].source), tag = message[].tag, count = Int(message[].size) ÷ Base.elsize(Vector{T}))
end
