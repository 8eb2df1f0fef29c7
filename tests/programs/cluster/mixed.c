/* A program that uses MPI and GASPI together. Its argument:
 *   both         interleaves them, starts GASPI twice, and terminates it
 *   no-term      the same with MPI_THREAD_MULTIPLE, and no gaspi_proc_term
 *   gaspi-first  starts GASPI before MPI
 *   apart        expects an MPI of one rank inside a larger GASPI job */
#include <mpi.h>
#include <string.h>

#include "job.h"

enum { COUNT = 100000 };
static int rank, size;

static void expect_same_ranks(void) {
  gaspi_rank_t own, all;
  OK(gaspi_proc_rank(&own));
  OK(gaspi_proc_num(&all));
  CHECK(own == rank && all == size);
}

/* Leaves MPI as the only way to start. */
static void hide_launcher(void) {
  const char *names[] = {"PMI_FD", "PMI_PORT", "PMIX_NAMESPACE", "PMIX_RANK", "SLURM_STEP_NUM_TASKS"};
  for (size_t i = 0; i < sizeof names / sizeof *names; i++) unsetenv(names[i]);
}

/* Rank 0 comes only when init has timed out on the others. They use MPI between their calls. */
static void start_with_timeouts(void) {
  int token = 0;
  if (rank == 0) {
    for (int peer = 1; peer < size; peer++)
      MPI_Recv(&token, 1, MPI_INT, peer, 1, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
  } else {
    double before = MPI_Wtime();
    CHECK(gaspi_proc_init(GASPI_TEST) == GASPI_TIMEOUT);
    CHECK(gaspi_proc_init(50) == GASPI_TIMEOUT);
    CHECK(MPI_Wtime() - before >= 0.049);
    MPI_Send(&token, 1, MPI_INT, 0, 1, MPI_COMM_WORLD);
  }
#ifndef OPEN_MPI
  /* Open MPI can deadlock on a collective while an MPI_Comm_idup is unfinished. */
  if (rank == 0) CHECK(gaspi_proc_init(GASPI_TEST) == GASPI_TIMEOUT);
  MPI_Barrier(MPI_COMM_WORLD);
#endif
  start(GASPI_BLOCK);
}

/* A receive that matches anything must get the program's message, not one of start-up's. */
static void start_beside_a_receive(void) {
  int received = -1;
  MPI_Request request;
  MPI_Irecv(&received, 1, MPI_INT, MPI_ANY_SOURCE, MPI_ANY_TAG, MPI_COMM_WORLD, &request);
  start(GASPI_BLOCK);
  MPI_Send(&rank, 1, MPI_INT, (rank + 1) % size, 0, MPI_COMM_WORLD);
  MPI_Wait(&request, MPI_STATUS_IGNORE);
  CHECK(received == (rank + size - 1) % size);
  MPI_Barrier(MPI_COMM_WORLD);
}

/* Keeps requests of both kinds in flight, with a segment as MPI's buffer. */
static void interleave(void) {
  int next = (rank + 1) % size, previous = (rank + size - 1) % size;
  gaspi_pointer_t memory;
  gaspi_notification_id_t id;
  gaspi_size_t bytes = COUNT * sizeof(int);
  OK(gaspi_segment_create(1, 3 * bytes, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
  OK(gaspi_segment_ptr(1, &memory));
  int *own = memory, *by_mpi = own + COUNT, *by_gaspi = by_mpi + COUNT;
  for (int i = 0; i < COUNT; i++) own[i] = rank + i;
  MPI_Request requests[2];
  MPI_Status statuses[2];
  MPI_Irecv(by_mpi, COUNT, MPI_INT, next, 0, MPI_COMM_WORLD, &requests[0]);
  OK(gaspi_write_notify(1, 0, next, 1, 2 * bytes, bytes, 0, 1, 0, GASPI_BLOCK));
  MPI_Isend(own, COUNT, MPI_INT, previous, 0, MPI_COMM_WORLD, &requests[1]);
  OK(gaspi_notify_waitsome(1, 0, 1, &id, GASPI_BLOCK));
  MPI_Waitall(2, requests, statuses);
  OK(gaspi_wait(0, GASPI_BLOCK));
  for (int i = 0; i < COUNT; i++) CHECK(by_mpi[i] == next + i && by_gaspi[i] == previous + i);
}

/* Rank 0 connects, registers heap memory and reads while all the others sit in MPI. */
static void register_past_mpi(void) {
  int *heap = calloc(2, sizeof(int));
  heap[0] = rank + 7;
  OK(gaspi_segment_bind(2, heap, 2 * sizeof(int), 0));
  if (rank != 0) OK(gaspi_segment_register(2, 0, GASPI_BLOCK));
  MPI_Barrier(MPI_COMM_WORLD);
  for (int peer = 1; rank == 0 && peer < size; peer++) {
    OK(gaspi_connect(peer, GASPI_BLOCK));
    OK(gaspi_segment_register(2, peer, GASPI_BLOCK));
    OK(gaspi_read(2, sizeof(int), peer, 2, 0, sizeof(int), 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    CHECK(heap[1] == peer + 7);
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

int main(int count, char **words) {
  CHECK(count == 2);
  int both = strcmp(words[1], "both") == 0, no_term = strcmp(words[1], "no-term") == 0;
  int gaspi_first = strcmp(words[1], "gaspi-first") == 0, provided;
  if (gaspi_first) start(GASPI_BLOCK);
  MPI_Init_thread(NULL, NULL, no_term ? MPI_THREAD_MULTIPLE : MPI_THREAD_SINGLE, &provided);
  MPI_Comm_rank(MPI_COMM_WORLD, &rank);
  MPI_Comm_size(MPI_COMM_WORLD, &size);

  if (both || no_term) hide_launcher();
  if (both) {
    start_with_timeouts();
    OK(gaspi_proc_term(GASPI_BLOCK));
  }
  if (!gaspi_first) start_beside_a_receive();
  if (strcmp(words[1], "apart") == 0) {
    CHECK(size == 1);
  } else {
    expect_same_ranks();
    interleave();
    register_past_mpi();
  }
  exchange();
  print_place();
  if (!no_term) OK(gaspi_proc_term(GASPI_BLOCK));
  MPI_Finalize();
  return 0;
}
