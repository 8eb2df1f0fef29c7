/* What the start-up tests do with a job once it runs. */
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                \
  do {                                                                  \
    if (!(condition)) {                                                 \
      fprintf(stderr, "%s:%d: %s\n", __FILE__, __LINE__, #condition);   \
      exit(2);                                                          \
    }                                                                   \
  } while (0)
#define OK(call) CHECK((call) == GASPI_SUCCESS)

/* Calls init until it ends. Says "waiting" after the first timeout, and exits on an error. */
static inline void start(gaspi_timeout_t timeout) {
  gaspi_return_t result = gaspi_proc_init(timeout);
  if (result == GASPI_TIMEOUT) {
    puts("waiting");
    fflush(stdout);
  }
  while (result == GASPI_TIMEOUT) result = gaspi_proc_init(timeout);
  if (result != GASPI_SUCCESS) {
    printf("init gave %s\n", result == GASPI_ERR_ENV       ? "ENV"
                             : result == GASPI_ERR_SN_PORT ? "SN_PORT"
                                                           : "another error");
    exit(1);
  }
}

/* Passes each rank's number to the next through segment 0, which it leaves in place. */
static inline void exchange(void) {
  gaspi_rank_t rank, size;
  gaspi_pointer_t memory;
  gaspi_notification_id_t id;
  OK(gaspi_proc_rank(&rank));
  OK(gaspi_proc_num(&size));
  OK(gaspi_segment_create(0, 1 << 20, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
  OK(gaspi_segment_ptr(0, &memory));
  int *numbers = memory;
  numbers[0] = rank + 1;
  OK(gaspi_write_notify(0, 0, (rank + 1) % size, 0, sizeof(int), sizeof(int), 0, 1, 0, GASPI_BLOCK));
  OK(gaspi_notify_waitsome(0, 0, 1, &id, GASPI_BLOCK));
  CHECK(numbers[1] == (rank + size - 1) % size + 1);
  OK(gaspi_wait(0, GASPI_BLOCK));
  OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
}

static inline void print_place(void) {
  gaspi_rank_t rank, size, local_rank, local_size;
  OK(gaspi_proc_rank(&rank));
  OK(gaspi_proc_num(&size));
  OK(gaspi_proc_local_rank(&local_rank));
  OK(gaspi_proc_local_num(&local_size));
  printf("rank %d of %d, local %d of %d\n", rank, size, local_rank, local_size);
  fflush(stdout);
}
