/* Starts GASPI and then MPI, which rank 0 never gets to. */
#include <mpi.h>
#include <unistd.h>

#include "job.h"

int main(void) {
  gaspi_rank_t rank;
  start(GASPI_BLOCK);
  OK(gaspi_proc_rank(&rank));
  if (rank == 0) pause();
  return MPI_Init(NULL, NULL);
}
