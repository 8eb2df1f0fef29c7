# The smallest kernels of gaspi.c, called from Julia. serve.h describes the protocol.

using GPI2
using GPI2: GASPI
using Sockets: connect

const HALF = 64 << 20
const BATCH = 256

@inline ok(result) = result == GASPI_SUCCESS || error(result)

# Each kernel makes repetition `number`, and gives its count of operations.

function write_kernel(words, peer, number)
    words[1] = number
    for offset in 0:8:8BATCH-1
        ok(gaspi_write(0, offset, peer, 0, HALF + offset, 8, 0, GASPI_BLOCK))
    end
    ok(gaspi_wait(0, GASPI_BLOCK))
    return BATCH
end

function read_kernel(words, peer, _)
    words[HALF÷8+1] = 0
    ok(gaspi_read(0, HALF, peer, 0, 0, 8, 0, GASPI_BLOCK))
    ok(gaspi_wait(0, GASPI_BLOCK))
    words[HALF÷8+1] == 1 || error("wrong payload")
    return 1
end

function fetch_add_kernel(_, peer, number)
    old = Ref{gaspi_atomic_value_t}()
    ok(gaspi_atomic_fetch_add(0, 0, peer, 1, old, GASPI_BLOCK))
    old[] == number || error("wrong old value")
    return 1
end

const KERNELS = Dict("write" => write_kernel, "read" => read_kernel, "fetch_add" => fetch_add_kernel)

function repeat_kernel(kernel::F, words, peer, numbers) where {F}
    operations = 1
    for number in numbers
        operations = @inline kernel(words, peer, number)
    end
    return operations
end

function time_kernel(kernel::F, words, rank, count) where {F}
    warm_up = count ÷ 8 + 1
    last = warm_up + count
    words[1:BATCH] .= [1; last .+ (2:BATCH)]
    GASPI.barrier()
    seconds, operations = 0.0, 1
    if rank == 0
        repeat_kernel(kernel, words, 1, 1:warm_up)
        allocated = @allocated seconds = @elapsed operations = repeat_kernel(kernel, words, 1, warm_up+1:last)
        allocated == 0 || error("the calls allocated $allocated bytes")
    end
    GASPI.barrier()
    if rank == 1 && kernel === write_kernel
        words[HALF÷8 .+ (1:BATCH)] == [last; last .+ (2:BATCH)] || error("wrong payload")
    end
    return seconds, operations
end

function pin_thread(core)
    mask = falses(1024)
    @ccall sched_getaffinity(0::Cint, 128::Csize_t, mask.chunks::Ptr{UInt64})::Cint
    allowed = findall(mask)
    mask .= eachindex(mask) .== allowed[min(core + 1, end)]
    @ccall sched_setaffinity(0::Cint, 128::Csize_t, mask.chunks::Ptr{UInt64})::Cint
end

GASPI.job() do
    rank, segment = GASPI.rank(), GASPI.Segment{Int}(2HALF ÷ 8)
    pin_thread(rank)
    driver = connect(ARGS[1])
    for request in eachline(driver)
        name, _, count = split(request)
        seconds, operations = time_kernel(KERNELS[name], segment.data, rank, parse(Int, count))
        write(driver, "$seconds $operations\n")
    end
end
