/* Rank 1 aborts the job with status 42, while rank 2 is stopped and the others wait in a barrier. */
#include <GASPI_Rs.h>
#include <signal.h>
#include <unistd.h>
#ifdef WITH_MPI
#include <mpi.h>
#endif

#include "job.h"

/* Looks at the main thread alone, so that the abort can come while the others are still stopping. */
static int is_stopped(int pid) {
  char path[64], state;
  snprintf(path, sizeof path, "/proc/%d/stat", pid);
  FILE *file = fopen(path, "r");
  CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1);
  fclose(file);
  return state == 'T';
}

static void report_signal(int number) {
  (void)number;
  CHECK(write(STDOUT_FILENO, "got SIGCONT\n", 12) == 12);
}

int main(void) {
  signal(SIGCONT, report_signal);
#ifdef WITH_MPI
  MPI_Init(NULL, NULL);
#endif
  gaspi_rank_t rank;
  start(GASPI_BLOCK);
  OK(gaspi_proc_rank(&rank));
  int own = rank == 2 ? getpid() : 0, pid;
  OK(gaspi_allreduce(&own, &pid, 1, GASPI_OP_MAX, GASPI_TYPE_INT, GASPI_GROUP_ALL, GASPI_BLOCK));
  if (rank == 1) {
    CHECK(kill(pid, SIGSTOP) == 0);
    while (!is_stopped(pid)) usleep(1000);
    printf("last words");
    gaspi_rs_abort(42);
  }
  gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK);
  puts("survived");
  return 1;
}
