! Starts MPI through its Fortran bindings, and then GASPI.
program mixed
  use, intrinsic :: iso_c_binding
  use mpi
  implicit none
  interface
    integer(c_int) function gaspi_proc_init(timeout) bind(C)
      import
      integer(c_long), value :: timeout
    end function
    integer(c_int) function gaspi_proc_rank(rank) bind(C)
      import
      integer(c_short) :: rank
    end function
  end interface
  integer :: rank, status
  integer(c_short) :: gaspi_rank

  call MPI_Init(status)
  call MPI_Comm_rank(MPI_COMM_WORLD, rank, status)
  if (gaspi_proc_init(-1_c_long) /= 0) error stop "init failed"
  if (gaspi_proc_rank(gaspi_rank) /= 0) error stop "no rank"
  print '(i0, " is ", i0)', rank, gaspi_rank
  call MPI_Finalize(status)
end program
