# Each rank writes its number to the next one, with the C names, as a program for GPI2.jl does.
#
#     gaspi_run -n 4 julia ring.jl

using GPI2

check(result) = result == GASPI_SUCCESS || error(unsafe_string(gaspi_error_str(result)))

check(gaspi_proc_init(GASPI_BLOCK))
rank, ranks = Ref{gaspi_rank_t}(), Ref{gaspi_rank_t}()
check(gaspi_proc_rank(rank))
check(gaspi_proc_num(ranks))

# The segment holds two numbers: the one to send, and the one that arrives.
segment, queue, memory = 0, 0, Ref{gaspi_pointer_t}()
check(gaspi_segment_create(segment, 2 * sizeof(Int), GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED))
check(gaspi_segment_ptr(segment, memory))
numbers = unsafe_wrap(Array, Ptr{Int}(memory[]), 2)

numbers[1] = rank[]
next = mod(rank[] + 1, ranks[])
check(gaspi_write_notify(segment, 0, next, segment, sizeof(Int), sizeof(Int), 0, 1, queue, GASPI_BLOCK))

id = Ref{gaspi_notification_id_t}()
check(gaspi_notify_waitsome(segment, 0, 1, id, GASPI_BLOCK))
check(gaspi_notify_reset(segment, id[], C_NULL))
print("rank $(rank[]) heard from rank $(numbers[2])\n")

check(gaspi_wait(queue, GASPI_BLOCK))
check(gaspi_proc_term(GASPI_BLOCK))
