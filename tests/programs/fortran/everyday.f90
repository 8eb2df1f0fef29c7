! Put, get, strided transfers and the further collectives, on 3 ranks of one node.
program everyday
  use GASPI_Rs
  implicit none

  integer(gaspi_segment_id_t), parameter :: segment = 0
  integer(gaspi_queue_id_t), parameter :: queue = 0
  integer(gaspi_size_t), parameter :: word = 8, row(1) = 4 * word, columns(1) = 3
  integer(gaspi_rank_t) :: rank, next, previous
  integer(gaspi_group_t) :: group
  integer(gaspi_number_t) :: members
  integer(c_long), pointer, volatile :: grid(:, :), theirs(:, :)
  integer(c_long), target, asynchronous :: own(3), got(3)
  integer(gaspi_size_t) :: sizes(3)
  type(c_ptr) :: address

  call ok(gaspi_proc_init(GASPI_BLOCK))
  call ok(gaspi_proc_rank(rank))
  next = int(mod(rank + 1, 3), gaspi_rank_t)
  previous = int(mod(rank + 2, 3), gaspi_rank_t)
  call ok(gaspi_segment_create(segment, 12 * word, GASPI_GROUP_ALL, GASPI_BLOCK, 0_gaspi_alloc_t))
  call ok(gaspi_segment_ptr(segment, address))
  call c_f_pointer(address, grid, [4, 3])

  ! The first row goes to the second row of the next rank, and comes back into the third.
  grid(1, :) = 10 * rank + [1, 2, 3]
  own = rank + 1
  call ok(gaspi_rs_write_strided(segment, 0 * word, row, next, segment, word, row, word, columns, &
      1, 0, 0, queue, GASPI_BLOCK))
  call ok(gaspi_rs_put(c_loc(own), next, segment, 3 * word, word, 0, 0, queue, GASPI_BLOCK))
  call ok(gaspi_rs_fence(GASPI_GROUP_ALL, GASPI_BLOCK))
  call ok(gaspi_rs_read_strided(segment, 2 * word, row, next, segment, word, row, word, columns, &
      1, queue, GASPI_BLOCK))
  call ok(gaspi_rs_get(c_loc(got), next, segment, 0 * word, 2 * word, queue, GASPI_BLOCK))
  call ok(gaspi_wait(queue, GASPI_BLOCK))
  call holds(all(grid(2, :) == 10 * previous + [1, 2, 3]) .and. all(grid(3, :) == grid(1, :)))
  call holds(grid(4, 1) == previous + 1 .and. all(got(:2) == [10 * next + 1, 10 * rank + 1]))
  call ok(gaspi_rs_segment_peer_ptr(segment, next, address))
  call c_f_pointer(address, theirs, [4, 3])
  call holds(theirs(1, 3) == 10 * next + 3)

  call ok(gaspi_rs_scan(c_loc(own), c_loc(got), 1_gaspi_size_t, GASPI_OP_SUM, GASPI_TYPE_LONG, &
      GASPI_GROUP_ALL, GASPI_BLOCK))
  call holds(got(1) == (rank + 1) * (rank + 2) / 2)
  call ok(gaspi_rs_reduce(c_loc(own), c_loc(got), 1_gaspi_size_t, GASPI_OP_SUM, GASPI_TYPE_LONG, &
      1_gaspi_rank_t, GASPI_GROUP_ALL, GASPI_BLOCK))
  call holds(rank /= 1 .or. got(1) == 6)
  sizes = word * [0, 1, 2]
  call ok(gaspi_rs_allgatherv(c_loc(own), c_loc(got), sizes, GASPI_GROUP_ALL, GASPI_BLOCK))
  call holds(all(got == [2, 3, 3]))
  got = 0
  sizes = merge(word, 0 * word, rank == 0)
  call ok(gaspi_rs_alltoallv(c_loc(own), word * [1, 0, 0], c_loc(got), sizes, GASPI_GROUP_ALL, &
      GASPI_BLOCK))
  call holds(all(got == merge([1, 2, 3], 0, rank == 0)))
  call ok(gaspi_rs_group_split(GASPI_GROUP_ALL, GASPI_RS_COLOUR_NODE, group, GASPI_BLOCK))
  call ok(gaspi_group_size(group, members))
  call holds(members == 3)

  call ok(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK))
  call ok(gaspi_proc_term(GASPI_BLOCK))
  print '(a)', 'all held'

contains

  subroutine holds(condition)
    logical, intent(in) :: condition
    if (.not. condition) error stop 'a check failed'
  end subroutine

  subroutine ok(code)
    integer(gaspi_return_t), intent(in) :: code
    call holds(code == GASPI_SUCCESS)
  end subroutine
end program
