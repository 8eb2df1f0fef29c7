/* A correct program that memory and thread checkers tend to misjudge: peers fill memory that this
 * rank has never written, records have padding, and the library's threads store into the segment.
 * With an argument it also makes that mistake, which the checker must still find. */
#include <GASPI.h>
#include <GASPI_Threads.h>

#include <pthread.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) do { if (!(condition)) _exit(3); } while (0)
#define OK(call) CHECK((call) == GASPI_SUCCESS)
#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { RECORDS = 8192, ROUNDS = 6 };
struct record { char round; long value; };

static int handed_over, races;

static void *second_thread(void *unused) {
    gaspi_int id;
    OK(gaspi_threads_register(&id));
    handed_over = 1;
    gaspi_threads_sync();
    if (races) usleep(50000), handed_over = 2;
    return unused;
}

static void hand_over_between_threads(void) {
    pthread_t thread;
    gaspi_int id;
    OK(gaspi_threads_init_user(2));
    OK(gaspi_threads_register(&id));
    CHECK(pthread_create(&thread, NULL, second_thread, NULL) == 0);
    gaspi_threads_sync();
    CHECK(handed_over != 0);
    pthread_join(thread, NULL);
}

static void exchange(gaspi_rank_t next, struct record *records, int round) {
    long count = round % 2 ? RECORDS : 3;
    struct record padded;
    padded.round = round;
    for (long i = 0; i < count; i++) padded.value = i, memcpy(&records[i], &padded, sizeof padded);
    OK(gaspi_write_notify(0, 0, next, 0, RECORDS * sizeof padded, count * sizeof padded, 0, 1, 0, GASPI_BLOCK));
    /* Outside the library, so that the poster or a background thread stores the data. */
    usleep(20000);
    gaspi_notification_id_t id;
    OK(gaspi_notify_waitsome(0, 0, 1, &id, GASPI_BLOCK));
    OK(gaspi_notify_reset(0, id, NULL));
    for (long i = 0; i < count; i++) CHECK(records[RECORDS + i].round == round && records[RECORDS + i].value == i);
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
}

int main(int count, char **arguments) {
    const char *mistake = count > 1 ? arguments[1] : "";
    gaspi_rank_t rank, ranks;
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&ranks));
    gaspi_size_t size = 2 * RECORDS * sizeof(struct record);
    struct record *records = malloc(size);
    OK(gaspi_segment_use(0, records, size, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    for (int round = 1; round <= ROUNDS; round++) exchange((rank + 1) % ranks, records, round);
    if (strcmp(mistake, "overrun") == 0) ((volatile char *)records)[size + count] = 1;
    races = strcmp(mistake, "race") == 0;
    hand_over_between_threads();
    OK(gaspi_proc_term(GASPI_BLOCK));
    free(records);
    return 0;
}
