/* Rank 0 runs under callgrind, and dumps the instructions of each single call under the call's name.
 * Rank 1 is on the network and answers. Only calls that do not wait are counted. */
#include "../fabric/common.h"

#include <sched.h>
#include <valgrind/callgrind.h>

enum { REPETITIONS = 41, PING, PONG, NEVER };

#define COLLECT(call)                                                                              \
    do {                                                                                           \
        CALLGRIND_ZERO_STATS;                                                                      \
        CALLGRIND_TOGGLE_COLLECT;                                                                  \
        OK(call);                                                                                  \
        CALLGRIND_TOGGLE_COLLECT;                                                                  \
    } while (0)

/* A dump takes so long that the progress thread takes over. These polls take the network back, so
 * that the next call does not pay for that. */
static void resume_polling(void) {
    gaspi_notification_t value;
    for (int i = 0; i < 64; i++) {
        if (i < 32) sched_yield();
        OK(gaspi_notify_reset(0, NEVER, &value));
    }
}

static void count_round_trip(void) {
    gaspi_notification_t value;
    resume_polling();
    COLLECT(gaspi_notify_reset(0, NEVER, &value));
    CALLGRIND_DUMP_STATS_AT("empty poll");
    resume_polling();
    COLLECT(gaspi_write_notify(0, 0, 1, 0, 64, 8, PING, 1, 0, GASPI_BLOCK));
    CALLGRIND_DUMP_STATS_AT("write_notify");
    OK(gaspi_wait(0, GASPI_BLOCK));
    await(0, PONG);

    /* The progress thread has probably got that answer, so this asks again. */
    resume_polling();
    OK(gaspi_write_notify(0, 0, 1, 0, 64, 8, PING, 1, 0, GASPI_BLOCK));
    do COLLECT(gaspi_notify_reset(0, PONG, &value));
    while (value == 0);
    CALLGRIND_DUMP_STATS_AT("poll that gets a write_notify");
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_notify_reset(0, NEVER, &value));
}

int main(void) {
    start();
    create(0, KiB);
    for (int i = 0; i < REPETITIONS && me == 0; i++) count_round_trip();
    for (int i = 0; i < 2 * REPETITIONS && me == 1; i++) {
        await(0, PING);
        OK(gaspi_write_notify(0, 0, 0, 0, 64, 8, PONG, 1, 0, GASPI_BLOCK));
    }
    barrier();
    OK(gaspi_proc_term(GASPI_BLOCK));
}
