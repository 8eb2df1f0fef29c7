! The calls whose interfaces in GPI-2's modules do not fit the library, and Fortran's signed ids.
module reduction
  use GASPI_C_BINDING
  implicit none
contains
  integer(gaspi_return_t) function multiply(one, two, result, state, num, size, timeout) bind(C)
    integer(c_int), intent(in) :: one(*), two(*)
    integer(c_int), intent(out) :: result(*)
    type(c_ptr), value :: state
    integer(gaspi_number_t), value :: num
    integer(gaspi_size_t), value :: size
    integer(gaspi_timeout_t), value :: timeout
    result(:num) = one(:num) * two(:num)
    multiply = GASPI_SUCCESS
    if (c_associated(state) .or. size /= 4 .or. timeout == GASPI_TEST) multiply = GASPI_ERROR
  end function
end module

program repaired
  use reduction
  use GASPI_Ext
  implicit none

  ! Programs define what GPI-2's modules lack, so these names must be free.
  integer, parameter :: GASPI_QUEUE_FULL = 23, GASPI_ERR_INV_RANK = 12
  integer(gaspi_segment_id_t), parameter :: segment_200 = 200 - 256

  type, bind(C) :: guarded_t
    type(gaspi_config_t) :: config
    integer(c_long) :: guard(4)
  end type
  type(guarded_t) :: guarded
  integer(gaspi_rank_t) :: rank
  integer(gaspi_queue_id_t) :: queue
  integer(gaspi_number_t) :: number, level
  integer(gaspi_int) :: argument
  integer(gaspi_size_t) :: size
  integer(gaspi_long) :: counted
  integer(c_int), target :: factor, total, bound(4)
  real(gaspi_time_t) :: before, after
  type(c_ptr) :: name, description

  guarded%guard = 77
  call ok(gaspi_config_get(guarded%config), 'config_get')
  call holds(all(guarded%guard == 77), 'config_get stays within the type')
  guarded%config%queue_num = 3
  guarded%config%group_max = 9
  call ok(gaspi_config_set(guarded%config), 'config_set')
  call ok(gaspi_proc_init(GASPI_BLOCK), 'proc_init')
  call ok(gaspi_proc_rank(rank), 'proc_rank')
  call ok(gaspi_group_max(number), 'group_max')
  call holds(number == 9, 'the configuration arrives')

  call ok(gaspi_queue_create(queue, GASPI_BLOCK), 'queue_create')
  call holds(queue == 3, 'the new queue follows the configured ones')
  call ok(gaspi_proc_ping(1_gaspi_rank_t, GASPI_BLOCK), 'proc_ping')
  call holds(gaspi_proc_ping(9_gaspi_rank_t, 100) == GASPI_ERR_INV_RANK, 'ping takes the rank')

  call ok(gaspi_time_get(before), 'time_get')
  call execute_command_line('sleep 0.05')
  call ok(gaspi_time_get(after), 'time_get')
  call holds(after - before > 25 .and. after - before < 1e6, 'time is in milliseconds')

  call ok(gaspi_segment_use(segment_200, c_loc(bound), c_sizeof(bound), GASPI_GROUP_ALL, &
      GASPI_BLOCK, 0), 'segment_use')
  call ok(gaspi_segment_size(segment_200, 1_gaspi_rank_t - rank, size), 'segment_size')
  call holds(size == 16, 'a negative id is a large one')

  factor = rank + 6
  call ok(gaspi_allreduce_user(c_loc(factor), c_loc(total), 1, c_sizeof(factor), &
      c_funloc(multiply), c_null_ptr, GASPI_GROUP_ALL, GASPI_BLOCK), 'allreduce_user')
  call holds(total == 42, 'the callback reduces')

  call ok(gaspi_statistic_counter_info(0, argument, name, description, level), 'counter_info')
  call holds(len(text(name)) > 0, 'a counter has a name')
  counted = -1
  call ok(gaspi_statistic_counter_get(0, 0, counted), 'counter_get')
  call holds(counted >= 0, 'all of the counter is written')

  call holds(text(gaspi_error_str(GASPI_QUEUE_FULL)) /= text(gaspi_error_str(GASPI_SUCCESS)), &
      'error_str takes the code')
  if (rank == 1) call gaspi_printf_to(0_gaspi_rank_t, '100%% Fortran' // c_new_line // c_null_char)
  call ok(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK), 'barrier')
  call ok(gaspi_proc_term(GASPI_BLOCK), 'proc_term')
  print '(a)', 'all held'

contains

  subroutine holds(condition, what)
    logical, intent(in) :: condition
    character(*), intent(in) :: what
    if (.not. condition) error stop what
  end subroutine

  subroutine ok(code, what)
    integer(gaspi_return_t), intent(in) :: code
    character(*), intent(in) :: what
    call holds(code == GASPI_SUCCESS, what)
  end subroutine

  function text(address)
    type(c_ptr), intent(in) :: address
    character(:), allocatable :: text
    character(kind=c_char), pointer :: letters(:)
    call c_f_pointer(address, letters, [1000])
    text = ''
    do while (letters(len(text) + 1) /= c_null_char)
      text = text // letters(len(text) + 1)
    end do
  end function

end program repaired
