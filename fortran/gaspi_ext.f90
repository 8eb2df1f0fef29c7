! The calls of GASPI_Ext.h, which documents them.
module GASPI_Ext
  use GASPI_types
  implicit none

  ! Processes and segments
  interface
    integer(gaspi_return_t) function gaspi_initialized(initialized) bind(C)
      import
      integer(gaspi_number_t) :: initialized
    end function

    integer(gaspi_return_t) function gaspi_proc_ping(rank, timeout_ms) bind(C)
      import
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_timeout_t), value :: timeout_ms
    end function

    integer(gaspi_return_t) function gaspi_proc_local_rank(local_rank) bind(C)
      import
      integer(gaspi_rank_t) :: local_rank
    end function

    integer(gaspi_return_t) function gaspi_proc_local_num(local_num) bind(C)
      import
      integer(gaspi_rank_t) :: local_num
    end function

    integer(gaspi_return_t) function gaspi_rw_list_elem_max(elem_max) bind(C)
      import
      integer(gaspi_number_t) :: elem_max
    end function

    integer(gaspi_return_t) function gaspi_segment_avail_local(avail_seg_id) bind(C)
      import
      integer(gaspi_segment_id_t) :: avail_seg_id
    end function

    integer(gaspi_return_t) function gaspi_segment_size(seg_id, rank, size) bind(C)
      import
      integer(gaspi_segment_id_t), value :: seg_id
      integer(gaspi_rank_t), value :: rank
      integer(gaspi_size_t) :: size
    end function
  end interface

  ! Processors
  interface
    integer(gaspi_return_t) function gaspi_cpu_frequency(cpu_mhz) bind(C)
      import
      real(gaspi_float) :: cpu_mhz
    end function

    integer(gaspi_return_t) function gaspi_numa_socket(socket) bind(C)
      import
      integer(c_signed_char) :: socket
    end function

    integer(gaspi_return_t) function gaspi_set_socket_affinity(socket) bind(C)
      import
      integer(c_signed_char), value :: socket
    end function

    integer(gaspi_return_t) function gaspi_print_affinity_mask() bind(C)
      import
    end function
  end interface

  ! Text ends in c_null_char. A format takes no arguments here, so write a percent sign as %%.
  interface
    type(c_ptr) function gaspi_error_str(error_code) bind(C)
      import
      integer(gaspi_return_t), value :: error_code
    end function

    subroutine gaspi_printf(fmt) bind(C)
      import
      character(kind=gaspi_char), dimension(*) :: fmt
    end subroutine

    subroutine gaspi_printf_to(rank, fmt) bind(C)
      import
      integer(gaspi_rank_t), value :: rank
      character(kind=gaspi_char), dimension(*) :: fmt
    end subroutine
  end interface
end module GASPI_Ext
