/* Rank 0 runs under callgrind, and dumps the instructions of REPETITIONS of each hot call under the
 * call's name. Rank 1 is only the target. No call has to wait, so the counts are repeatable. */
#include <GASPI.h>
#include <GASPI_Rs.h>

#include <stdio.h>
#include <stdlib.h>
#include <valgrind/callgrind.h>

enum { REPETITIONS = 100, PIECES = 255 };

static void check(gaspi_return_t result) {
    if (result != GASPI_SUCCESS) {
        fprintf(stderr, "a call gave %d\n", result);
        exit(EXIT_FAILURE);
    }
}

/* `before` is not counted. Neither is the first repetition, which binds symbols and maps memory. */
#define COUNT(name, before, call)                 \
    do {                                          \
        for (int i = 0; i <= REPETITIONS; i++) {  \
            if (i == 1) CALLGRIND_ZERO_STATS;     \
            check(gaspi_wait(0, GASPI_BLOCK));    \
            check(before);                        \
            CALLGRIND_TOGGLE_COLLECT;             \
            gaspi_return_t result = call;         \
            CALLGRIND_TOGGLE_COLLECT;             \
            check(result);                        \
        }                                         \
        CALLGRIND_DUMP_STATS_AT(name);            \
    } while (0)

#define NOTHING GASPI_SUCCESS
#define WRITE gaspi_write(0, 0, 1, 0, 64, 8, 0, GASPI_BLOCK)
#define NOTIFY(rank) gaspi_notify(0, rank, 65535, 1, 0, GASPI_BLOCK)
#define SEND gaspi_rs_send(0, 0, 8, 0, 0, GASPI_BLOCK)
#define RECEIVE gaspi_rs_receive(0, 64, 8, 0, 0, 0, NULL, GASPI_BLOCK)

static void count_calls(void) {
    static gaspi_segment_id_t segments[PIECES];
    static gaspi_offset_t offsets[PIECES];
    static gaspi_size_t sizes[PIECES];
    for (int i = 0; i < PIECES; i++) offsets[i] = 64 * i, sizes[i] = 16;
    gaspi_notification_id_t id;
    gaspi_notification_t value;
    gaspi_atomic_value_t old;

    COUNT("nothing", NOTHING, NOTHING);
    COUNT("write", NOTHING, WRITE);
    COUNT("read", NOTHING, gaspi_read(0, 0, 1, 0, 64, 8, 0, GASPI_BLOCK));
    COUNT("write_notify", NOTHING, gaspi_write_notify(0, 0, 1, 0, 64, 8, 0, 1, 0, GASPI_BLOCK));
    COUNT("write_list of 255", NOTHING,
          gaspi_write_list(PIECES, segments, offsets, 1, segments, offsets, sizes, 0, GASPI_BLOCK));
    COUNT("read_list of 255", NOTHING,
          gaspi_read_list(PIECES, segments, offsets, 1, segments, offsets, sizes, 0, GASPI_BLOCK));
    COUNT("notify", NOTHING, NOTIFY(1));
    COUNT("wait", WRITE, gaspi_wait(0, GASPI_BLOCK));
    COUNT("waitsome on 1", NOTIFY(0), gaspi_notify_waitsome(0, 65535, 1, &id, GASPI_BLOCK));
    COUNT("waitsome on 65536", NOTIFY(0), gaspi_notify_waitsome(0, 0, 65536, &id, GASPI_BLOCK));
    COUNT("notify_reset", NOTIFY(0), gaspi_notify_reset(0, 65535, &value));
    COUNT("send", i > 0 ? RECEIVE : NOTHING, SEND);
    check(RECEIVE);
    COUNT("receive", SEND, RECEIVE);
    COUNT("fetch_add", NOTHING, gaspi_atomic_fetch_add(0, 0, 1, 1, &old, GASPI_BLOCK));
    COUNT("compare_swap", NOTHING, gaspi_atomic_compare_swap(0, 0, 1, old, old + 1, &old, GASPI_BLOCK));
}

int main(void) {
    gaspi_rank_t rank;
    check(gaspi_proc_init(GASPI_BLOCK));
    check(gaspi_proc_rank(&rank));
    check(gaspi_segment_create(0, 64 * PIECES, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    if (rank == 0) count_calls();
    check(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    check(gaspi_proc_term(GASPI_BLOCK));
}
