# The C names on 2 ranks. Run with 2 threads.

include("common.jl")

function enums_act_as_in_gpi2_jl()
    @assert string(GASPI_TIMEOUT) == "GASPI_TIMEOUT" && string(gaspi_return_t(99)) == "gaspi_return_t(99)"
    @assert repr("text/plain", GASPI_ERROR) == "GASPI_ERROR::gaspi_return_t = -1"
    @assert GASPI_SUCCESS == 0 && Int(GASPI_ERROR) == -1 && convert(gaspi_return_t, 1) === GASPI_TIMEOUT
    @assert GASPI_ALLOC_DEFAULT === GASPI_MEM_UNINITIALIZED && GASPI_ERROR < GASPI_SUCCESS
    @assert GASPI_BLOCK isa Culong && GASPI_TEST isa Culong && GASPI_GROUP_ALL isa gaspi_rank_t
    @assert unsafe_string(gaspi_error_str(1)) == unsafe_string(pgaspi_error_str(GASPI_TIMEOUT)) == "timeout"
end

function configuration_stays_in_its_struct()
    memory = fill(0xa5, sizeof(gaspi_config_t) + 32)
    GC.@preserve memory @ok gaspi_config_get(Ptr{gaspi_config_t}(pointer(memory)))
    @assert sizeof(gaspi_config_t) == 128 && all(==(0xa5), memory[129:end])

    config = Ref{gaspi_config_t}()
    @ok gaspi_config_get(config)
    @assert config[].queue_num == 8 && config[].dev_config.params.ib.netdev_id == -1
    @ok gaspi_config_set(gaspi_config_t(config[]; queue_num = 3))
end

function waitsome_stores_two_bytes(peer)
    words = fill(0xa5a5, 3)
    @ok gaspi_notify(0, peer, 65535, 7, 0, GASPI_BLOCK)
    @ok gaspi_notify_waitsome(0, 0, 65536, Ref(words, 2), GASPI_BLOCK)
    @assert words == [0xa5a5, 0xffff, 0xa5a5]
    @ok gaspi_notify_reset(0, 65535, C_NULL)
end

const CALLER = Ref{Task}()

function multiply(left::Ptr{Int}, right::Ptr{Int}, result::Ptr{Int}, _, count, _, _)
    # Allocating and collecting must work here, though the call let the collector run.
    GC.gc(false)
    unsafe_wrap(Array, result, count) .= [unsafe_load(left, i) * unsafe_load(right, i) for i in 1:count]
    return current_task() === CALLER[] ? GASPI_SUCCESS : GASPI_ERROR
end

function reductions_call_back(rank)
    callback = @cfunction(multiply, gaspi_return_t,
        (Ptr{Int}, Ptr{Int}, Ptr{Int}, gaspi_reduce_state_t, gaspi_number_t, gaspi_size_t, gaspi_timeout_t))
    CALLER[] = current_task()
    product = zeros(Int, 2)
    @ok gaspi_allreduce_user([rank + 2, rank + 5], product, 2, 8, callback, C_NULL, GASPI_GROUP_ALL, GASPI_BLOCK)
    @assert product == [6, 30]
end

function hot_calls(peer, segment)
    id, value, old = Ref{gaspi_notification_id_t}(), Ref{gaspi_notification_t}(), Ref{gaspi_atomic_value_t}()
    sum = Ref(1.0)
    @ok gaspi_write(0, 0, peer, 0, 8, 8, 0, GASPI_BLOCK)
    @ok gaspi_read(0, 16, peer, 0, 0, 8, 0, GASPI_BLOCK)
    @ok gaspi_write_notify(0, 0, peer, 0, 8, 8, 1, 1, 0, GASPI_BLOCK)
    @ok gaspi_notify_waitsome(0, 1, 1, id, GASPI_BLOCK)
    @ok gaspi_notify_reset(0, id[], value)
    @ok gaspi_wait(0, GASPI_BLOCK)
    @ok gaspi_atomic_fetch_add(0, 24, peer, 1, old, GASPI_BLOCK)
    @ok gaspi_allreduce(sum, sum, 1, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, GASPI_GROUP_ALL, GASPI_BLOCK)
    @ok gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK)

    @views GASPI.write!(segment[:, 2], peer, segment[:, 1]; notify = 3)
    GASPI.take_notification!(segment, 0:7)
    GASPI.wait()
    GASPI.allreduce(+, peer)
    return nothing
end

function calls_allocate_nothing(peer)
    segment = GASPI.Segment{Int}(4, 2)
    hot_calls(peer, segment)
    # A wait of over a millisecond goes to another thread, which does allocate.
    @assert minimum(_ -> @allocated(hot_calls(peer, segment)), 1:200) == 0
end

# The waiter is released only after a collection, so a call that held the collector up would
# run into its timeout.
function collector_runs_during_a_wait(rank)
    waiting, results = Threads.Atomic{Bool}(false), fill(GASPI_ERROR, 2)
    Threads.@threads :static for thread in 1:2
        if thread == 1
            id = Ref{gaspi_notification_id_t}()
            waiting[] = true
            results[1] = gaspi_notify_waitsome(0, 2, 1, id, 60_000)
        else
            while !waiting[]
                GC.safepoint()
            end
            Libc.systemsleep(0.2)
            GC.gc(false)
            results[2] = gaspi_notify(0, rank, 2, 1, 0, GASPI_BLOCK)
        end
    end
    @assert all(==(GASPI_SUCCESS), results) "the collector was held up: $results"
end

enums_act_as_in_gpi2_jl()
configuration_stays_in_its_struct()
gaspi_printf("plain\n")
gaspi_printf_to(0, "%d %s %.2f %c\n", Int16(-3), "text", 0.5f0, 'x')

@ok gaspi_proc_init(GASPI_BLOCK)
queues = Ref{gaspi_number_t}()
@ok pgaspi_queue_num(queues)
@assert queues[] == 3
@assert thrown(GPI2.use_jll_library) isa ErrorException

const RANK = GASPI.rank()
@ok gaspi_segment_create(0, 64, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED)
waitsome_stores_two_bytes(1 - RANK)
reductions_call_back(RANK)
calls_allocate_nothing(1 - RANK)
collector_runs_during_a_wait(RANK)
@ok gaspi_proc_term(GASPI_BLOCK)
print("rank $RANK passed\n")
