# The functions of GPI-2. A test holds them to the headers.

# GASPI.h
@bind begin
    gaspi_config_get(config::Ptr{gaspi_config_t})
    gaspi_config_set(new_config::gaspi_config_t)
    gaspi_version(version::Ptr{Cfloat})
    gaspi_proc_init(timeout_ms::gaspi_timeout_t)
    gaspi_proc_term(timeout_ms::gaspi_timeout_t)
    gaspi_proc_rank(rank::Ptr{gaspi_rank_t})
    gaspi_proc_num(proc_num::Ptr{gaspi_rank_t})
    gaspi_proc_kill(rank::gaspi_rank_t, timeout_ms::gaspi_timeout_t)
    gaspi_connect(rank::gaspi_rank_t, timeout_ms::gaspi_timeout_t)
    gaspi_disconnect(rank::gaspi_rank_t, timeout_ms::gaspi_timeout_t)
    gaspi_state_vec_get(state_vector::gaspi_state_vector_t)

    gaspi_group_create(group::Ptr{gaspi_group_t})
    gaspi_group_delete(group::gaspi_group_t)
    gaspi_group_add(group::gaspi_group_t, rank::gaspi_rank_t)
    gaspi_group_commit(group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_group_size(group::gaspi_group_t, group_size::Ptr{gaspi_number_t})
    gaspi_group_ranks(group::gaspi_group_t, group_ranks::Ptr{gaspi_rank_t})

    gaspi_segment_alloc(segment_id::gaspi_segment_id_t, size::gaspi_size_t,
        alloc_policy::gaspi_alloc_t)
    gaspi_segment_register(segment_id::gaspi_segment_id_t, rank::gaspi_rank_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_segment_create(segment_id::gaspi_segment_id_t, size::gaspi_size_t, group::gaspi_group_t,
        timeout_ms::gaspi_timeout_t, alloc_policy::gaspi_alloc_t)
    gaspi_segment_bind(segment_id::gaspi_segment_id_t, pointer::gaspi_pointer_t, size::gaspi_size_t,
        memory_description::gaspi_memory_description_t)
    gaspi_segment_use(segment_id::gaspi_segment_id_t, pointer::gaspi_pointer_t, size::gaspi_size_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t,
        memory_description::gaspi_memory_description_t)
    gaspi_segment_delete(segment_id::gaspi_segment_id_t)
    gaspi_segment_list(num::gaspi_number_t, segment_id_list::Ptr{gaspi_segment_id_t})
    gaspi_segment_ptr(segment_id::gaspi_segment_id_t, ptr::Ptr{gaspi_pointer_t})

    gaspi_write(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t,
        size::gaspi_size_t, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_read(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t,
        size::gaspi_size_t, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_write_notify(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t,
        size::gaspi_size_t, notification_id::gaspi_notification_id_t,
        notification_value::gaspi_notification_t, queue::gaspi_queue_id_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_read_notify(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t,
        size::gaspi_size_t, notification_id::gaspi_notification_id_t, queue::gaspi_queue_id_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_write_list(num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        size::Ptr{gaspi_size_t}, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_read_list(num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        size::Ptr{gaspi_size_t}, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_write_list_notify(num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        size::Ptr{gaspi_size_t}, segment_id_notification::gaspi_segment_id_t,
        notification_id::gaspi_notification_id_t, notification_value::gaspi_notification_t,
        queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_read_list_notify(num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        size::Ptr{gaspi_size_t}, segment_id_notification::gaspi_segment_id_t,
        notification_id::gaspi_notification_id_t, queue::gaspi_queue_id_t,
        timeout_ms::gaspi_timeout_t)

    gaspi_notify(segment_id_remote::gaspi_segment_id_t, rank::gaspi_rank_t,
        notification_id::gaspi_notification_id_t, notification_value::gaspi_notification_t,
        queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_notify_waitsome(segment_id_local::gaspi_segment_id_t,
        notification_begin::gaspi_notification_id_t, num::gaspi_number_t,
        first_id::Ptr{gaspi_notification_id_t}, timeout_ms::gaspi_timeout_t)
    gaspi_notify_reset(segment_id_local::gaspi_segment_id_t,
        notification_id::gaspi_notification_id_t, old_notification_val::Ptr{gaspi_notification_t})

    gaspi_wait(queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_queue_purge(queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_queue_create(queue::Ptr{gaspi_queue_id_t}, timeout_ms::gaspi_timeout_t)
    gaspi_queue_delete(queue::gaspi_queue_id_t)
    gaspi_queue_size(queue::gaspi_queue_id_t, queue_size::Ptr{gaspi_number_t})

    gaspi_atomic_fetch_add(segment_id::gaspi_segment_id_t, offset::gaspi_offset_t,
        rank::gaspi_rank_t, val_add::gaspi_atomic_value_t, val_old::Ptr{gaspi_atomic_value_t},
        timeout_ms::gaspi_timeout_t)
    gaspi_atomic_compare_swap(segment_id::gaspi_segment_id_t, offset::gaspi_offset_t,
        rank::gaspi_rank_t, comparator::gaspi_atomic_value_t, val_new::gaspi_atomic_value_t,
        val_old::Ptr{gaspi_atomic_value_t}, timeout_ms::gaspi_timeout_t)

    gaspi_passive_send(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, size::gaspi_size_t, timeout_ms::gaspi_timeout_t)
    gaspi_passive_receive(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rem_rank::Ptr{gaspi_rank_t}, size::gaspi_size_t, timeout_ms::gaspi_timeout_t)
    gaspi_passive_queue_purge(timeout_ms::gaspi_timeout_t)

    gaspi_barrier(group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_allreduce(buffer_send::gaspi_pointer_t, buffer_receive::gaspi_pointer_t,
        num::gaspi_number_t, operation::gaspi_operation_t, datatype::gaspi_datatype_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_allreduce_user(buffer_send::gaspi_pointer_t, buffer_receive::gaspi_pointer_t,
        num::gaspi_number_t, element_size::gaspi_size_t, reduce_operation::gaspi_reduce_operation_t,
        reduce_state::gaspi_reduce_state_t, group::gaspi_group_t, timeout_ms::gaspi_timeout_t)

    gaspi_group_num(group_num::Ptr{gaspi_number_t})
    gaspi_group_max(group_max::Ptr{gaspi_number_t})
    gaspi_segment_num(segment_num::Ptr{gaspi_number_t})
    gaspi_segment_max(segment_max::Ptr{gaspi_number_t})
    gaspi_queue_num(queue_num::Ptr{gaspi_number_t})
    gaspi_queue_max(queue_max::Ptr{gaspi_number_t})
    gaspi_queue_size_max(queue_size_max::Ptr{gaspi_number_t})
    gaspi_notification_num(notification_num::Ptr{gaspi_number_t})
    gaspi_allreduce_elem_max(allreduce_elem_max::Ptr{gaspi_number_t})
    gaspi_build_infrastructure(build_infrastructure::Ptr{gaspi_number_t})
    gaspi_transfer_size_min(size::Ptr{gaspi_size_t})
    gaspi_transfer_size_max(size::Ptr{gaspi_size_t})
    gaspi_passive_transfer_size_min(size::Ptr{gaspi_size_t})
    gaspi_passive_transfer_size_max(size::Ptr{gaspi_size_t})
    gaspi_allreduce_buf_size(size::Ptr{gaspi_size_t})
    gaspi_atomic_max(max_value::Ptr{gaspi_atomic_value_t})
    gaspi_network_type(network_type::Ptr{gaspi_network_t})

    gaspi_time_ticks(ticks::Ptr{gaspi_cycles_t})
    gaspi_time_get(wtime::Ptr{gaspi_time_t})
    gaspi_print_error(error_code::gaspi_return_t, error_message::Ptr{gaspi_string_t})
    gaspi_error_message(error_code::gaspi_return_t, error_message::Ptr{gaspi_string_t})
    gaspi_pcontrol(argument::gaspi_pointer_t)

    gaspi_statistic_verbosity_level(verbosity_level::gaspi_number_t)
    gaspi_statistic_counter_max(counter_max::Ptr{gaspi_number_t})
    gaspi_statistic_counter_info(counter::gaspi_statistic_counter_t,
        counter_argument::Ptr{gaspi_statistic_argument_t}, counter_name::Ptr{gaspi_string_t},
        counter_description::Ptr{gaspi_string_t}, verbosity_level::Ptr{gaspi_number_t})
    gaspi_statistic_counter_get(counter::gaspi_statistic_counter_t, argument::gaspi_number_t,
        value::Ptr{Culong})
    gaspi_statistic_counter_reset(counter::gaspi_statistic_counter_t)
end

# GASPI_Ext.h
@bind begin
    gaspi_initialized(initialized::Ptr{gaspi_number_t})
    gaspi_rw_list_elem_max(rw_list_elem_max::Ptr{gaspi_number_t})
    gaspi_proc_local_rank(local_rank::Ptr{gaspi_rank_t})
    gaspi_proc_local_num(local_num::Ptr{gaspi_rank_t})
    gaspi_proc_ping(rank::gaspi_rank_t, timeout_ms::gaspi_timeout_t)
    gaspi_cpu_frequency(cpu_mhz::Ptr{gaspi_float})
    gaspi_segment_avail_local(avail_seg_id::Ptr{gaspi_segment_id_t})
    gaspi_segment_size(segment_id::gaspi_segment_id_t, rank::gaspi_rank_t, size::Ptr{gaspi_size_t})
    gaspi_numa_socket(socket::Ptr{gaspi_uchar})
    gaspi_set_socket_affinity(socket::gaspi_uchar)
    gaspi_error_str(error_code::gaspi_return_t)::gaspi_string_t
    gaspi_print_affinity_mask()::Cvoid
    gaspi_statistic_counter_get_f(counter::gaspi_statistic_counter_t,
        argument::gaspi_statistic_argument_t, value::Ptr{gaspi_float})
    gaspi_statistic_print_counters()::Cvoid
    gaspi_get_system_mem()::gaspi_size_t
    gaspi_get_mem_peak()::gaspi_size_t
    gaspi_get_mem_in_use()::gaspi_size_t
end

for name in (:gaspi_printf, :pgaspi_printf)
    name_to = Symbol(name, :_to)
    @eval begin
        @generated $name(format, arguments...) =
            variadic_call($(add_symbol(name)), [:(format::Ptr{Cchar})], arguments)
        @generated $name_to(rank, format, arguments...) =
            variadic_call($(add_symbol(name_to)), [:(rank::gaspi_rank_t), :(format::Ptr{Cchar})], arguments)
    end
end

# GASPI_Threads.h
const StartRoutine = Ptr{Cvoid}

@bind begin
    gaspi_threads_init(num::Ptr{gaspi_int})
    gaspi_threads_get_total(num::Ptr{gaspi_int})
    gaspi_threads_get_num_cores(num::Ptr{gaspi_int})
    gaspi_threads_register(tid::Ptr{gaspi_int})
    gaspi_threads_get_tid(tid::Ptr{gaspi_int})
    gaspi_threads_init_user(use_nr_of_threads::Cuint)
    gaspi_threads_term()
    gaspi_threads_run(start_routine::StartRoutine, argument::Ptr{Cvoid})
    gaspi_threads_sync()::Cvoid
    gaspi_threads_sync_all(group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
end
