# What gaspi-rs adds to GPI-2. A test holds it to the headers.

# GASPI_Rs.h
const GASPI_RS_ANY_RANK = typemax(gaspi_rank_t)
const GASPI_RS_COLOUR_NODE = Cint(-2147483647)

struct gaspi_rs_message_t
    source::gaspi_rank_t
    tag::Culong
    size::gaspi_size_t
end

@bind begin
    gaspi_rs_put(source::Ptr{Cvoid}, rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t,
        offset_remote::gaspi_offset_t, size::gaspi_size_t, notification_id::gaspi_notification_id_t,
        notification_value::gaspi_notification_t, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_get(destination::gaspi_pointer_t, rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t,
        offset_remote::gaspi_offset_t, size::gaspi_size_t, queue::gaspi_queue_id_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_rs_write_strided(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        strides_local::Ptr{gaspi_size_t}, rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t,
        offset_remote::gaspi_offset_t, strides_remote::Ptr{gaspi_size_t}, block::gaspi_size_t,
        counts::Ptr{gaspi_size_t}, levels::gaspi_number_t, notification_id::gaspi_notification_id_t,
        notification_value::gaspi_notification_t, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_read_strided(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        strides_local::Ptr{gaspi_size_t}, rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t,
        offset_remote::gaspi_offset_t, strides_remote::Ptr{gaspi_size_t}, block::gaspi_size_t,
        counts::Ptr{gaspi_size_t}, levels::gaspi_number_t, queue::gaspi_queue_id_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_rs_segment_peer_ptr(segment_id::gaspi_segment_id_t, rank::gaspi_rank_t, ptr::Ptr{gaspi_pointer_t})

    gaspi_rs_accumulate(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        rank::gaspi_rank_t, segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t,
        count::gaspi_size_t, operation::gaspi_operation_t, datatype::gaspi_datatype_t,
        scale::Ptr{Cvoid}, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_accumulate_list(num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        count::Ptr{gaspi_size_t}, operation::gaspi_operation_t, datatype::gaspi_datatype_t,
        scale::Ptr{Cvoid}, queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)

    gaspi_rs_broadcast(buffer::gaspi_pointer_t, size::gaspi_size_t, root::gaspi_rank_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_allgather(send::Ptr{Cvoid}, receive::gaspi_pointer_t, size::gaspi_size_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_alltoall(send::Ptr{Cvoid}, receive::gaspi_pointer_t, size::gaspi_size_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_allreduce(send::Ptr{Cvoid}, receive::gaspi_pointer_t, count::gaspi_size_t,
        operation::gaspi_operation_t, datatype::gaspi_datatype_t, group::gaspi_group_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_rs_reduce(send::Ptr{Cvoid}, receive::gaspi_pointer_t, count::gaspi_size_t,
        operation::gaspi_operation_t, datatype::gaspi_datatype_t, root::gaspi_rank_t,
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_scan(send::Ptr{Cvoid}, receive::gaspi_pointer_t, count::gaspi_size_t,
        operation::gaspi_operation_t, datatype::gaspi_datatype_t, group::gaspi_group_t,
        timeout_ms::gaspi_timeout_t)
    gaspi_rs_allgatherv(send::Ptr{Cvoid}, receive::gaspi_pointer_t, sizes::Ptr{gaspi_size_t},
        group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_alltoallv(send::Ptr{Cvoid}, send_sizes::Ptr{gaspi_size_t}, receive::gaspi_pointer_t,
        receive_sizes::Ptr{gaspi_size_t}, group::gaspi_group_t, timeout_ms::gaspi_timeout_t)
    gaspi_rs_group_split(group::gaspi_group_t, colour::Cint, result::Ptr{gaspi_group_t},
        timeout_ms::gaspi_timeout_t)
    gaspi_rs_fence(group::gaspi_group_t, timeout_ms::gaspi_timeout_t)

    gaspi_rs_abort(status::Cint)
    gaspi_rs_last_error(text::Ptr{Ptr{Cchar}})

    gaspi_rs_send(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        size::gaspi_size_t, rank::gaspi_rank_t, tag::Culong, timeout_ms::gaspi_timeout_t)
    gaspi_rs_receive(segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t,
        capacity::gaspi_size_t, source::gaspi_rank_t, tag::Culong, ignore::Culong,
        message::Ptr{gaspi_rs_message_t}, timeout_ms::gaspi_timeout_t)
    gaspi_rs_probe(source::gaspi_rank_t, tag::Culong, ignore::Culong,
        message::Ptr{gaspi_rs_message_t}, timeout_ms::gaspi_timeout_t)
end

# GASPI_Lowlevel.h
const gaspi_tag_t = Culonglong
const GASPI_TAG_NULL = gaspi_tag_t(0)

@cenum gaspi_operation_type_t::UInt32 begin
    GASPI_OP_WRITE = 0
    GASPI_OP_READ = 1
    GASPI_OP_NOTIFY = 2
    GASPI_OP_WRITE_NOTIFY = 3
    GASPI_OP_READ_NOTIFY = 4
    GASPI_OP_WRITE_LIST = 5
    GASPI_OP_READ_LIST = 6
    GASPI_OP_WRITE_LIST_NOTIFY = 7
    GASPI_OP_READ_LIST_NOTIFY = 8
end

struct gaspi_status_t
    error::gaspi_return_t
end

@bind begin
    gaspi_operation_submit(operation::gaspi_operation_type_t, tag::gaspi_tag_t,
        segment_id_local::gaspi_segment_id_t, offset_local::gaspi_offset_t, rank::gaspi_rank_t,
        segment_id_remote::gaspi_segment_id_t, offset_remote::gaspi_offset_t, size::gaspi_size_t,
        notification_id::gaspi_notification_id_t, notification_value::gaspi_notification_t,
        queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_operation_list_submit(operation::gaspi_operation_type_t, tag::gaspi_tag_t,
        num::gaspi_number_t, segment_id_local::Ptr{gaspi_segment_id_t},
        offset_local::Ptr{gaspi_offset_t}, rank::gaspi_rank_t,
        segment_id_remote::Ptr{gaspi_segment_id_t}, offset_remote::Ptr{gaspi_offset_t},
        size::Ptr{gaspi_size_t}, segment_id_notification::gaspi_segment_id_t,
        notification_id::gaspi_notification_id_t, notification_value::gaspi_notification_t,
        queue::gaspi_queue_id_t, timeout_ms::gaspi_timeout_t)
    gaspi_operation_get_num_requests(operation::gaspi_operation_type_t, num::gaspi_number_t,
        requests::Ptr{gaspi_number_t})
    gaspi_request_wait(queue::gaspi_queue_id_t, max::gaspi_number_t, completed::Ptr{gaspi_number_t},
        tags::Ptr{gaspi_tag_t}, statuses::Ptr{gaspi_status_t}, timeout_ms::gaspi_timeout_t)
end
