! The calls of GASPI_Rs.h and GASPI_Lowlevel.h, and the calls that GPI-2's modules lack.
! It gives the modules GASPI and GASPI_Ext too.
module GASPI_Rs
  use GASPI
  use GASPI_Ext
  implicit none

  integer, parameter :: gaspi_tag_t = c_long_long
  integer(gaspi_tag_t), parameter :: GASPI_TAG_NULL = 0
  ! C's 65535.
  integer(gaspi_rank_t), parameter :: GASPI_RS_ANY_RANK = -1
  integer(c_int), parameter :: GASPI_RS_COLOUR_NODE = -2147483647

  enum, bind(C)
    enumerator :: GASPI_ERR_EMFILE = 2
    enumerator :: GASPI_ERR_ENV = 3
    enumerator :: GASPI_ERR_SN_PORT = 4
    enumerator :: GASPI_ERR_CONFIG = 5
    enumerator :: GASPI_ERR_NOINIT = 6
    enumerator :: GASPI_ERR_INITED = 7
    enumerator :: GASPI_ERR_NULLPTR = 8
    enumerator :: GASPI_ERR_INV_SEGSIZE = 9
    enumerator :: GASPI_ERR_INV_SEG = 10
    enumerator :: GASPI_ERR_INV_GROUP = 11
    enumerator :: GASPI_ERR_INV_RANK = 12
    enumerator :: GASPI_ERR_INV_QUEUE = 13
    enumerator :: GASPI_ERR_INV_LOC_OFF = 14
    enumerator :: GASPI_ERR_INV_REM_OFF = 15
    enumerator :: GASPI_ERR_INV_COMMSIZE = 16
    enumerator :: GASPI_ERR_INV_NOTIF_VAL = 17
    enumerator :: GASPI_ERR_INV_NOTIF_ID = 18
    enumerator :: GASPI_ERR_INV_NUM = 19
    enumerator :: GASPI_ERR_INV_SIZE = 20
    enumerator :: GASPI_ERR_MANY_SEG = 21
    enumerator :: GASPI_ERR_MANY_GRP = 22
    enumerator :: GASPI_QUEUE_FULL = 23
    enumerator :: GASPI_ERR_UNALIGN_OFF = 24
    enumerator :: GASPI_ERR_ACTIVE_COLL = 25
    enumerator :: GASPI_ERR_DEVICE = 26
    enumerator :: GASPI_ERR_SN = 27
    enumerator :: GASPI_ERR_MEMALLOC = 28
  end enum

  enum, bind(C)
    enumerator :: GASPI_TOPOLOGY_NONE = 0
    enumerator :: GASPI_TOPOLOGY_STATIC = 1
    enumerator :: GASPI_TOPOLOGY_DYNAMIC = 2
  end enum

  enum, bind(C)
    enumerator :: GASPI_STATISTIC_ARGUMENT_RANK = 1
  end enum

  enum, bind(C)
    enumerator :: GASPI_OP_WRITE = 0
    enumerator :: GASPI_OP_READ = 1
    enumerator :: GASPI_OP_NOTIFY = 2
    enumerator :: GASPI_OP_WRITE_NOTIFY = 3
    enumerator :: GASPI_OP_READ_NOTIFY = 4
    enumerator :: GASPI_OP_WRITE_LIST = 5
    enumerator :: GASPI_OP_READ_LIST = 6
    enumerator :: GASPI_OP_WRITE_LIST_NOTIFY = 7
    enumerator :: GASPI_OP_READ_LIST_NOTIFY = 8
  end enum

  type, bind(C) :: gaspi_rs_message_t
    integer(gaspi_rank_t) :: source
    integer(gaspi_long) :: tag
    integer(gaspi_size_t) :: size
  end type

  type, bind(C) :: gaspi_status_t
    integer(gaspi_return_t) :: error
  end type

  ! Put, get and strided transfers. Strides, counts and sizes are plain arrays.
  interface
    integer(gaspi_return_t) function gaspi_rs_put(source, rank, segment_id_remote, &
        offset_remote, size, notification_id, notification_value, queue, timeout_ms) bind(C)
      import
      type(c_ptr), value :: source
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_segment_id_t), value :: segment_id_remote
      integer(gaspi_offset_t), value :: offset_remote
      integer(gaspi_size_t), value :: size
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_get(destination, rank, segment_id_remote, &
        offset_remote, size, queue, timeout_ms) bind(C)
      import
      type(c_ptr), value :: destination
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_segment_id_t), value :: segment_id_remote
      integer(gaspi_offset_t), value :: offset_remote
      integer(gaspi_size_t), value :: size
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_write_strided(segment_id_local, offset_local, &
        strides_local, rank, segment_id_remote, offset_remote, strides_remote, block, counts, &
        levels, notification_id, notification_value, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_size_t), intent(in) :: strides_local(*), strides_remote(*), counts(*)
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: block
      integer(gaspi_number_t), value :: levels
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_read_strided(segment_id_local, offset_local, &
        strides_local, rank, segment_id_remote, offset_remote, strides_remote, block, counts, &
        levels, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_size_t), intent(in) :: strides_local(*), strides_remote(*), counts(*)
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: block
      integer(gaspi_number_t), value :: levels
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_segment_peer_ptr(segment_id, rank, ptr) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_rank_t), value :: rank
      type(c_ptr) :: ptr
    end function
  end interface

  ! Accumulate. For a scale of 1, pass c_null_ptr.
  interface
    integer(gaspi_return_t) function gaspi_rs_accumulate(segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, count, operation, datatype, scale, queue, &
        timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: count
      integer(gaspi_int), value :: operation, datatype
      type(c_ptr), value :: scale
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_accumulate_list(num, segment_id_local, &
        offset_local, rank, segment_id_remote, offset_remote, count, operation, datatype, scale, &
        queue, timeout_ms) bind(C)
      import
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_local, offset_local, segment_id_remote, offset_remote, &
          count, scale
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_int), value :: operation, datatype
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! Collectives
  interface
    integer(gaspi_return_t) function gaspi_rs_broadcast(buffer, size, root, group, &
        timeout_ms) bind(C)
      import
      type(c_ptr), value :: buffer
      integer(gaspi_size_t), value :: size
      integer(gaspi_rank_t), value :: root
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_allgather(send, receive, size, group, &
        timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), value :: size
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_alltoall(send, receive, size, group, &
        timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), value :: size
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_allreduce(send, receive, count, operation, &
        datatype, group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), value :: count
      integer(gaspi_int), value :: operation, datatype
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_reduce(send, receive, count, operation, datatype, &
        root, group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), value :: count
      integer(gaspi_int), value :: operation, datatype
      integer(gaspi_rank_t), value :: root
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_scan(send, receive, count, operation, datatype, &
        group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), value :: count
      integer(gaspi_int), value :: operation, datatype
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_allgatherv(send, receive, sizes, group, &
        timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), intent(in) :: sizes(*)
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_alltoallv(send, send_sizes, receive, &
        receive_sizes, group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: send, receive
      integer(gaspi_size_t), intent(in) :: send_sizes(*), receive_sizes(*)
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_group_split(group, colour, result, &
        timeout_ms) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(c_int), value :: colour
      integer(gaspi_group_t) :: result
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_fence(group, timeout_ms) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! Ends every rank of the job with this exit status
  interface
    integer(gaspi_return_t) function gaspi_rs_abort(status) bind(C)
      import
      integer(c_int), value :: status
    end function
  end interface

  ! The message of this thread's last failed call, which ends in c_null_char
  interface
    integer(gaspi_return_t) function gaspi_rs_last_error(text) bind(C)
      import
      type(c_ptr) :: text
    end function
  end interface

  ! Tagged messages
  interface
    integer(gaspi_return_t) function gaspi_rs_send(segment_id_local, offset_local, size, rank, &
        tag, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_offset_t), value :: offset_local
      integer(gaspi_size_t), value :: size
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_long), value :: tag
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_receive(segment_id_local, offset_local, capacity, &
        source, tag, ignore, message, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_offset_t), value :: offset_local
      integer(gaspi_size_t), value :: capacity
      integer(gaspi_rank_t), value :: source
      integer(gaspi_long), value :: tag, ignore
      type(gaspi_rs_message_t) :: message
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_rs_probe(source, tag, ignore, message, &
        timeout_ms) bind(C)
      import
      integer(gaspi_rank_t), value :: source
      integer(gaspi_long), value :: tag, ignore
      type(gaspi_rs_message_t) :: message
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! Completion of single requests
  interface
    integer(gaspi_return_t) function gaspi_operation_submit(operation, tag, segment_id_local, &
        offset_local, rank, segment_id_remote, offset_remote, size, notification_id, &
        notification_value, queue, timeout_ms) bind(C)
      import
      integer(gaspi_int), value :: operation
      integer(gaspi_tag_t), value :: tag
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_operation_list_submit(operation, tag, num, &
        segment_id_local, offset_local, rank, segment_id_remote, offset_remote, size, &
        segment_id_notification, notification_id, notification_value, queue, timeout_ms) bind(C)
      import
      integer(gaspi_int), value :: operation
      integer(gaspi_tag_t), value :: tag
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_local, offset_local, segment_id_remote, offset_remote, &
          size
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_segment_id_t), value :: segment_id_notification
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_operation_get_num_requests(operation, num, &
        requests) bind(C)
      import
      integer(gaspi_int), value :: operation
      integer(gaspi_number_t), value :: num
      integer(gaspi_number_t) :: requests
    end function

    integer(gaspi_return_t) function gaspi_request_wait(queue, max, completed, tags, statuses, &
        timeout_ms) bind(C)
      import
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_number_t), value :: max
      integer(gaspi_number_t) :: completed
      type(c_ptr), value :: tags, statuses
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! The rest of GASPI.h and GASPI_Ext.h
  interface
    integer(gaspi_return_t) function gaspi_queue_purge(queue, timeout_ms) bind(C)
      import
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_atomic_max(max_value) bind(C)
      import
      integer(gaspi_atomic_value_t) :: max_value
    end function

    integer(gaspi_return_t) function gaspi_passive_transfer_size_min(size_min) bind(C)
      import
      integer(gaspi_size_t) :: size_min
    end function

    integer(gaspi_return_t) function gaspi_passive_transfer_size_max(size_max) bind(C)
      import
      integer(gaspi_size_t) :: size_max
    end function

    integer(gaspi_return_t) function gaspi_build_infrastructure(build) bind(C)
      import
      integer(gaspi_number_t) :: build
    end function

    integer(gaspi_return_t) function gaspi_print_error(error_code, error_message) bind(C)
      import
      integer(gaspi_return_t), value :: error_code
      type(c_ptr) :: error_message
    end function

    integer(gaspi_return_t) function gaspi_error_message(error_code, error_message) bind(C)
      import
      integer(gaspi_return_t), value :: error_code
      type(c_ptr) :: error_message
    end function

    integer(gaspi_return_t) function gaspi_passive_queue_purge(timeout_ms) bind(C)
      import
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_pcontrol(argument) bind(C)
      import
      type(c_ptr), value :: argument
    end function

    integer(gaspi_return_t) function gaspi_statistic_counter_get_f(counter, argument, &
        value) bind(C)
      import
      integer(gaspi_statistic_counter_t), value :: counter
      integer(gaspi_int), value :: argument
      real(gaspi_float) :: value
    end function

    subroutine gaspi_statistic_print_counters() bind(C)
      import
    end subroutine
  end interface
end module GASPI_Rs
