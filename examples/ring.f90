! Each rank writes an array to the next rank, and checks the one that it gets.
!
!   gfortran -I"$GASPI_RS_PREFIX/include" ring.f90 -lgaspi_rs -o ring
!   gaspi_run -n 4 ./ring
program ring
  use GASPI
  implicit none

  integer, parameter :: n = 1000
  integer(gaspi_segment_id_t), parameter :: segment = 0
  integer(gaspi_queue_id_t), parameter :: queue = 0
  integer(gaspi_alloc_t), parameter :: policy = GASPI_MEM_INITIALIZED
  integer(gaspi_size_t), parameter :: bytes = n * c_sizeof(0_c_long)

  integer(gaspi_rank_t) :: rank, ranks, next, previous
  integer(gaspi_notification_id_t) :: id = 0
  integer(gaspi_notification_t) :: value
  type(c_ptr) :: memory
  ! Column 1 is sent, and column 2 is written by the previous rank.
  integer(c_long), pointer, volatile :: columns(:, :)
  integer(c_long), target :: wrong, all_wrong
  integer :: i

  call check(gaspi_proc_init(GASPI_BLOCK))
  call check(gaspi_proc_rank(rank))
  call check(gaspi_proc_num(ranks))
  next = int(modulo(rank + 1, int(ranks)), gaspi_rank_t)
  previous = int(modulo(rank - 1, int(ranks)), gaspi_rank_t)

  call check(gaspi_segment_create(segment, 2 * bytes, GASPI_GROUP_ALL, GASPI_BLOCK, policy))
  call check(gaspi_segment_ptr(segment, memory))
  call c_f_pointer(memory, columns, [n, 2])
  columns(:, 1) = [(rank * n + i, i = 1, n)]

  call check(gaspi_write_notify(segment, 0_gaspi_offset_t, next, segment, bytes, bytes, &
      notification_id=0, notification_value=1, queue=queue, timeout_ms=GASPI_BLOCK))
  call check(gaspi_notify_waitsome(segment, 0, 1, id, GASPI_BLOCK))
  call check(gaspi_notify_reset(segment, id, value))
  call check(gaspi_wait(queue, GASPI_BLOCK))

  wrong = count(columns(:, 2) /= [(previous * n + i, i = 1, n)])
  call check(gaspi_allreduce(c_loc(wrong), c_loc(all_wrong), 1, GASPI_OP_SUM, GASPI_TYPE_LONG, &
      GASPI_GROUP_ALL, GASPI_BLOCK))
  if (rank == 0) print '(i0, a, i0, a)', ranks, ' ranks passed their arrays on; ', all_wrong, &
      ' values are wrong'
  call check(gaspi_proc_term(GASPI_BLOCK))
  if (all_wrong /= 0) error stop

contains

  subroutine check(code)
    integer(gaspi_return_t), intent(in) :: code
    if (code /= GASPI_SUCCESS) error stop 'a GASPI call failed'
  end subroutine

end program ring
