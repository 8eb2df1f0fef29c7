! The calls of GASPI.h, which documents them. Arrays and buffers are passed as c_loc(array).
! It has just the names that GPI-2's module has, since one more could clash with a program's own.
module GASPI
  use GASPI_types
  implicit none

  enum, bind(C)
    enumerator :: GASPI_BLOCK = -1
    enumerator :: GASPI_TEST = 0
  end enum

  enum, bind(C)
    enumerator :: GASPI_ERROR = -1
    enumerator :: GASPI_SUCCESS = 0
    enumerator :: GASPI_TIMEOUT = 1
  end enum

  enum, bind(C)
    enumerator :: GASPI_IB = 0
    enumerator :: GASPI_ROCE = 1
    enumerator :: GASPI_ETHERNET = 2
    enumerator :: GASPI_GEMINI = 3
    enumerator :: GASPI_ARIES = 4
  end enum

  enum, bind(C)
    enumerator :: GASPI_OP_MIN = 0
    enumerator :: GASPI_OP_MAX = 1
    enumerator :: GASPI_OP_SUM = 2
  end enum

  enum, bind(C)
    enumerator :: GASPI_TYPE_INT = 0
    enumerator :: GASPI_TYPE_UINT = 1
    enumerator :: GASPI_TYPE_FLOAT = 2
    enumerator :: GASPI_TYPE_DOUBLE = 3
    enumerator :: GASPI_TYPE_LONG = 4
    enumerator :: GASPI_TYPE_ULONG = 5
  end enum

  enum, bind(C)
    enumerator :: GASPI_STATE_HEALTHY = 0
    enumerator :: GASPI_STATE_CORRUPT = 1
  end enum

  enum, bind(C)
    enumerator :: GASPI_MEM_UNINITIALIZED = 0
    enumerator :: GASPI_MEM_INITIALIZED = 1
  end enum

  enum, bind(C)
    enumerator :: GASPI_STATISTIC_ARGUMENT_NONE = 0
  end enum

  type, bind(C) :: ib_dev_params_t
    integer(gaspi_int) :: netdev_id
    integer(gaspi_int) :: mtu
    integer(gaspi_int) :: port_check
  end type

  type, bind(C) :: tcp_dev_params_t
    integer(gaspi_int) :: tcp_port
  end type

  ! gaspi_dev_config_t, which differs between the ABIs.
  include 'gaspi_dev_config.inc'

  type, bind(C) :: gaspi_config_t
    integer(gaspi_int) :: logger
    integer(gaspi_int) :: sn_port
    integer(gaspi_int) :: net_info
    integer(gaspi_int) :: user_net
    integer(gaspi_int) :: sn_persistent
    integer(gaspi_long) :: sn_timeout
    type(gaspi_dev_config_t) :: dev_config
    integer(gaspi_int) :: network
    integer(gaspi_int) :: queue_size_max
    integer(gaspi_int) :: queue_num
    integer(gaspi_number_t) :: group_max
    integer(gaspi_number_t) :: segment_max
    integer(gaspi_size_t) :: transfer_size_max
    integer(gaspi_number_t) :: notification_num
    integer(gaspi_number_t) :: passive_queue_size_max
    integer(gaspi_number_t) :: passive_transfer_size_max
    integer(gaspi_size_t) :: allreduce_buf_size
    integer(gaspi_number_t) :: allreduce_elem_max
    integer(gaspi_number_t) :: rw_list_elem_max
    integer(gaspi_int) :: build_infrastructure
    type(c_ptr) :: user_defined
  end type

  ! Configuration and limits
  interface
    integer(gaspi_return_t) function gaspi_config_get(config) bind(C)
      import
      type(gaspi_config_t) :: config
    end function

    integer(gaspi_return_t) function gaspi_config_set(new_config) bind(C)
      import
      type(gaspi_config_t), value :: new_config
    end function

    integer(gaspi_return_t) function gaspi_version(version) bind(C)
      import
      real(gaspi_float) :: version
    end function

    integer(gaspi_return_t) function gaspi_group_max(group_max) bind(C)
      import
      integer(gaspi_number_t) :: group_max
    end function

    integer(gaspi_return_t) function gaspi_segment_max(segment_max) bind(C)
      import
      integer(gaspi_number_t) :: segment_max
    end function

    integer(gaspi_return_t) function gaspi_queue_max(queue_max) bind(C)
      import
      integer(gaspi_number_t) :: queue_max
    end function

    integer(gaspi_return_t) function gaspi_queue_size_max(queue_size_max) bind(C)
      import
      integer(gaspi_number_t) :: queue_size_max
    end function

    integer(gaspi_return_t) function gaspi_notification_num(notification_num) bind(C)
      import
      integer(gaspi_number_t) :: notification_num
    end function

    integer(gaspi_return_t) function gaspi_allreduce_elem_max(elem_max) bind(C)
      import
      integer(gaspi_number_t) :: elem_max
    end function

    integer(gaspi_return_t) function gaspi_allreduce_buf_size(buf_size) bind(C)
      import
      integer(gaspi_size_t) :: buf_size
    end function

    integer(gaspi_return_t) function gaspi_transfer_size_min(transfer_size_min) bind(C)
      import
      integer(gaspi_size_t) :: transfer_size_min
    end function

    integer(gaspi_return_t) function gaspi_transfer_size_max(transfer_size_max) bind(C)
      import
      integer(gaspi_size_t) :: transfer_size_max
    end function

    integer(gaspi_return_t) function gaspi_network_type(network_type) bind(C)
      import
      integer(gaspi_int) :: network_type
    end function
  end interface

  ! Processes
  interface
    integer(gaspi_return_t) function gaspi_proc_init(timeout_ms) bind(C)
      import
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_proc_term(timeout_ms) bind(C)
      import
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_proc_rank(rank) bind(C)
      import
      integer(gaspi_rank_t) :: rank
    end function

    integer(gaspi_return_t) function gaspi_proc_num(proc_num) bind(C)
      import
      integer(gaspi_rank_t) :: proc_num
    end function

    integer(gaspi_return_t) function gaspi_proc_kill(rank, timeout_ms) bind(C)
      import
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_connect(rank, timeout_ms) bind(C)
      import
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_disconnect(rank, timeout_ms) bind(C)
      import
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_state_vec_get(state_vector) bind(C)
      import
      type(c_ptr), value :: state_vector
    end function
  end interface

  ! Groups
  interface
    integer(gaspi_return_t) function gaspi_group_create(group) bind(C)
      import
      integer(gaspi_group_t) :: group
    end function

    integer(gaspi_return_t) function gaspi_group_delete(group) bind(C)
      import
      integer(gaspi_group_t), value :: group
    end function

    integer(gaspi_return_t) function gaspi_group_add(group, rank) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(gaspi_rank_t), value :: rank
    end function

    integer(gaspi_return_t) function gaspi_group_commit(group, timeout_ms) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_group_num(group_num) bind(C)
      import
      integer(gaspi_number_t) :: group_num
    end function

    integer(gaspi_return_t) function gaspi_group_size(group, group_size) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(gaspi_number_t) :: group_size
    end function

    integer(gaspi_return_t) function gaspi_group_ranks(group, group_ranks) bind(C)
      import
      integer(gaspi_group_t), value :: group
      type(c_ptr), value :: group_ranks
    end function
  end interface

  ! Segments
  interface
    integer(gaspi_return_t) function gaspi_segment_alloc(segment_id, size, alloc_policy) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_size_t), value :: size
      integer(gaspi_alloc_t), value :: alloc_policy
    end function

    integer(gaspi_return_t) function gaspi_segment_register(segment_id, rank, &
        timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_segment_create(segment_id, size, group, timeout_ms, &
        alloc_policy) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_size_t), value :: size
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
      integer(gaspi_alloc_t), value :: alloc_policy
    end function

    integer(gaspi_return_t) function gaspi_segment_bind(segment_id, pointer, size, &
        memory_description) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      type(c_ptr), value :: pointer
      integer(gaspi_size_t), value :: size
      integer(gaspi_memory_description_t), value :: memory_description
    end function

    integer(gaspi_return_t) function gaspi_segment_use(segment_id, pointer, size, group, &
        timeout_ms, memory_description) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      type(c_ptr), value :: pointer
      integer(gaspi_size_t), value :: size
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
      integer(gaspi_memory_description_t), value :: memory_description
    end function

    integer(gaspi_return_t) function gaspi_segment_delete(segment_id) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
    end function

    integer(gaspi_return_t) function gaspi_segment_num(segment_num) bind(C)
      import
      integer(gaspi_number_t) :: segment_num
    end function

    integer(gaspi_return_t) function gaspi_segment_list(num, segment_id_list) bind(C)
      import
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_list
    end function

    integer(gaspi_return_t) function gaspi_segment_ptr(segment_id, ptr) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      type(c_ptr) :: ptr
    end function
  end interface

  ! Writes, reads and notifications
  interface
    integer(gaspi_return_t) function gaspi_write(segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_read(segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_write_notify(segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, notification_id, notification_value, queue, &
        timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_read_notify(segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, notification_id, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local, segment_id_remote
      integer(gaspi_offset_t), value :: offset_local, offset_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_write_list(num, segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, queue, timeout_ms) bind(C)
      import
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_local, offset_local, segment_id_remote, offset_remote, &
          size
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_read_list(num, segment_id_local, offset_local, rank, &
        segment_id_remote, offset_remote, size, queue, timeout_ms) bind(C)
      import
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_local, offset_local, segment_id_remote, offset_remote, &
          size
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_write_list_notify(num, segment_id_local, &
        offset_local, rank, segment_id_remote, offset_remote, size, segment_id_notification, &
        notification_id, notification_value, queue, timeout_ms) bind(C)
      import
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

    integer(gaspi_return_t) function gaspi_read_list_notify(num, segment_id_local, offset_local, &
        rank, segment_id_remote, offset_remote, size, segment_id_notification, notification_id, &
        queue, timeout_ms) bind(C)
      import
      integer(gaspi_number_t), value :: num
      type(c_ptr), value :: segment_id_local, offset_local, segment_id_remote, offset_remote, &
          size
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_segment_id_t), value :: segment_id_notification
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_notify(segment_id_remote, rank, notification_id, &
        notification_value, queue, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_remote
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t), value :: notification_value
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_notify_waitsome(segment_id_local, notification_begin, &
        num, first_id, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_notification_id_t), value :: notification_begin
      integer(gaspi_number_t), value :: num
      integer(gaspi_notification_id_t) :: first_id
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_notify_reset(segment_id_local, notification_id, &
        old_notification_val) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_notification_id_t), value :: notification_id
      integer(gaspi_notification_t) :: old_notification_val
    end function
  end interface

  ! Queues
  interface
    integer(gaspi_return_t) function gaspi_wait(queue, timeout_ms) bind(C)
      import
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_queue_create(queue, timeout_ms) bind(C)
      import
      integer(gaspi_queue_id_t) :: queue
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_queue_delete(queue) bind(C)
      import
      integer(gaspi_queue_id_t), value :: queue
    end function

    integer(gaspi_return_t) function gaspi_queue_num(queue_num) bind(C)
      import
      integer(gaspi_number_t) :: queue_num
    end function

    integer(gaspi_return_t) function gaspi_queue_size(queue, queue_size) bind(C)
      import
      integer(gaspi_queue_id_t), value :: queue
      integer(gaspi_number_t) :: queue_size
    end function
  end interface

  ! Atomics and passive messages
  interface
    integer(gaspi_return_t) function gaspi_atomic_fetch_add(segment_id, offset, rank, val_add, &
        val_old, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_offset_t), value :: offset
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_atomic_value_t), value :: val_add
      integer(gaspi_atomic_value_t) :: val_old
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_atomic_compare_swap(segment_id, offset, rank, &
        comparator, val_new, val_old, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id
      integer(gaspi_offset_t), value :: offset
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_atomic_value_t), value :: comparator, val_new
      integer(gaspi_atomic_value_t) :: val_old
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_passive_send(segment_id_local, offset_local, rank, &
        size, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_offset_t), value :: offset_local
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_passive_receive(segment_id_local, offset_local, &
        rem_rank, size, timeout_ms) bind(C)
      import
      integer(gaspi_segment_id_t), value :: segment_id_local
      integer(gaspi_offset_t), value :: offset_local
      integer(gaspi_rank_t) :: rem_rank
      integer(gaspi_size_t), value :: size
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! Collectives
  interface
    integer(gaspi_return_t) function gaspi_barrier(group, timeout_ms) bind(C)
      import
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_allreduce(buffer_send, buffer_receive, num, &
        operation, datatyp, group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: buffer_send, buffer_receive
      integer(gaspi_number_t), value :: num
      integer(gaspi_int), value :: operation, datatyp
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_allreduce_user(buffer_send, buffer_receive, num, &
        element_size, reduce_operation, reduce_state, group, timeout_ms) bind(C)
      import
      type(c_ptr), value :: buffer_send, buffer_receive, reduce_state
      integer(gaspi_number_t), value :: num
      integer(gaspi_size_t), value :: element_size
      type(c_funptr), value :: reduce_operation
      integer(gaspi_group_t), value :: group
      integer(gaspi_timeout_t), value :: timeout_ms
    end function
  end interface

  ! Time and statistics
  interface
    integer(gaspi_return_t) function gaspi_time_ticks(ticks) bind(C)
      import
      integer(gaspi_cycles_t) :: ticks
    end function

    integer(gaspi_return_t) function gaspi_time_get(wtime) bind(C)
      import
      real(gaspi_time_t) :: wtime
    end function

    integer(gaspi_return_t) function gaspi_statistic_verbosity_level(verbosity_level) bind(C)
      import
      integer(gaspi_number_t), value :: verbosity_level
    end function

    integer(gaspi_return_t) function gaspi_statistic_counter_max(counter_max) bind(C)
      import
      integer(gaspi_number_t) :: counter_max
    end function

    integer(gaspi_return_t) function gaspi_statistic_counter_info(counter, counter_argument, &
        counter_name, counter_description, verbosity_level) bind(C)
      import
      integer(gaspi_statistic_counter_t), value :: counter
      integer(gaspi_int) :: counter_argument
      type(c_ptr) :: counter_name, counter_description
      integer(gaspi_number_t) :: verbosity_level
    end function

    integer(gaspi_return_t) function gaspi_statistic_counter_get(counter, argument, &
        value) bind(C)
      import
      integer(gaspi_statistic_counter_t), value :: counter
      integer(gaspi_number_t), value :: argument
      integer(gaspi_long) :: value
    end function

    integer(gaspi_return_t) function gaspi_statistic_counter_reset(counter) bind(C)
      import
      integer(gaspi_statistic_counter_t), value :: counter
    end function
  end interface
end module GASPI
