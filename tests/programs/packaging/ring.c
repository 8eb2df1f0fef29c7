/* Each rank notifies the next. Fails if the library's ABI is not the one of the headers. */
#include <GASPI.h>
#include <GPI2_VERSION.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s\n", __LINE__, #condition);                                \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) CHECK((call) == GASPI_SUCCESS)

int main(void) {
    gaspi_rank_t rank, ranks;
    gaspi_notification_id_t id;
    gaspi_notification_t value;
    float version;

    OK(gaspi_version(&version));
    CHECK((int)(version * 10 + 0.5f) == 10 * GASPI_MAJOR_VERSION + GASPI_MINOR_VERSION);
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&ranks));
    OK(gaspi_segment_create(0, 8, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_ALLOC_DEFAULT));
    OK(gaspi_notify(0, (rank + 1) % ranks, 7, 100 + rank, 0, GASPI_BLOCK));
    OK(gaspi_notify_waitsome(0, 0, 16, &id, GASPI_BLOCK));
    OK(gaspi_notify_reset(0, id, &value));
    printf("1.%d: rank %d of %d got %u\n", GASPI_MINOR_VERSION, rank, ranks, value);
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
