/* Rank 1 aborts the job with status 42, while rank 2 is stopped and the others wait in a barrier. */
#include <GASPI_Rs.h>
#include <signal.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "job.h"

int main(void) {
#ifdef WITH_MPI
  MPI_Init(NULL, NULL);
#endif
  gaspi_rank_t rank;
  start(GASPI_BLOCK);
  OK(gaspi_proc_rank(&rank));
  OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 2) raise(SIGSTOP);
  if (rank == 1) {
    usleep(100000);
    printf("last words");
    gaspi_rs_abort(42);
  }
  gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK);
  puts("survived");
  return 1;
}
