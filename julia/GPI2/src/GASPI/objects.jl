# Messages and broadcasts of any Julia value, which travels in serialised form.

function serialized(object)
    stream = IOBuffer()
    serialize(stream, object)
    return take!(stream)
end

"`broadcast_object(object, root; group = ALL)` gives every member the object of `root`. The others' is ignored."
function broadcast_object(object, root::Integer; group::Group = ALL)
    is_root = rank() == root
    data = @lock turn(group) begin
        # The other members must not be left waiting if the root cannot serialise its object.
        own = try
            is_root ? serialized(object) : UInt8[]
        catch
            broadcast(-1, root; group)
            rethrow()
        end
        count = broadcast(length(own), root; group)
        count >= 0 || throw(Error(:broadcast_object, GASPI_ERROR, "rank $root could not serialise its object"))
        broadcast!(resize!(own, count), root; group)
    end
    return is_root ? object : deserialize(IOBuffer(data))
end

"`send_object(object, rank; tag = 0)` sends any value, for `receive_object`."
function send_object(object, rank::Integer; tag = 0)
    data = serialized(object)
    with_private_segment(id -> await(gaspi_rs_send, id, 0, length(data), rank, tag), data)
end

"Keeps other tasks from taking a message between the probe for its size and the receive."
const RECEIVE_LOCK = ReentrantLock()

"""
    receive_object(; source = nothing, tag = nothing) -> (; object, source, tag)

Take a message of `send_object`. `nothing` matches any source or tag.
"""
function receive_object(; source = nothing, tag = nothing)
    found, wanted = Ref{gaspi_rs_message_t}(), selector(source, tag)
    while true
        await(gaspi_rs_probe, wanted..., found)
        data = @lock RECEIVE_LOCK begin
            code = gaspi_rs_probe(wanted..., found, GASPI_TEST)
            code == GASPI_TIMEOUT && continue # another task was quicker
            check(:gaspi_rs_probe, code)
            take_message(found[])
        end
        return (object = deserialize(IOBuffer(data)), source = Int(found[].source), tag = found[].tag)
    end
end

function take_message(message::gaspi_rs_message_t)
    data = Vector{UInt8}(undef, message.size)
    with_private_segment(data) do id
        await(gaspi_rs_receive, id, 0, length(data), selector(message.source, message.tag)..., C_NULL)
    end
    return data
end
