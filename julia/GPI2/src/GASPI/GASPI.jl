"""
GASPI with Julia's habits: segments are arrays, errors are exceptions, and the job is a block.

    using GPI2: GASPI

    GASPI.job() do
        total = GASPI.allreduce(+, GASPI.rank())
    end

Nothing is exported. Ranks, queues and notification ids count from 0, as in C; indices count from
1. Timeouts are in seconds. The `gaspi_*` functions can be mixed in freely.
"""
module GASPI

using ..GPI2
using Serialization: deserialize, serialize

include("errors.jl")
include("waiting.jl")
include("job.jl")
include("layouts.jl")
include("segments.jl")
include("remote.jl")
include("staging.jl")
include("transfers.jl")
include("messages.jl")
include("collectives.jl")
include("objects.jl")
include("precompile.jl")

end
