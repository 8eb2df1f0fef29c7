/* Timeouts, and progress while a rank makes no call. A rank that waits in meet() makes none. */
#include "support/suite.h"

#include <sched.h>

#define LASTS(milliseconds, call)                                                                  \
    do {                                                                                           \
        double before = now_ms();                                                                  \
        TIMES_OUT(call);                                                                           \
        AT_MOST(milliseconds, now_ms() - before);                                                  \
    } while (0)

CASE(no_timeout_expires_early, 2, 0) {
    gaspi_notification_id_t found;
    gaspi_rank_t sender;
    long value = 1;
    create(0, 8);
    gaspi_group_t group = commit_group(0, ranks, 1), uncommitted = define_group(0, ranks, 1);
    for (gaspi_timeout_t time = 1; me == 0 && time <= 16; time *= 4) {
        LASTS(time, gaspi_notify_waitsome(0, 0, 100, &found, time));
        LASTS(time, gaspi_passive_receive(0, 0, &sender, 8, time));
        LASTS(time, gaspi_passive_send(0, 0, last, 8, time));
        LASTS(time, gaspi_barrier(group, time));
        LASTS(time, gaspi_allreduce(&value, &value, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, time));
        LASTS(time, gaspi_group_commit(uncommitted, time));
        LASTS(time, gaspi_segment_create(1, 8, group, time, 0));
    }
    meet();
    if (me == 0) OK(gaspi_passive_send(0, 0, last, 8, BLOCK));
    if (me == last) OK(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    OK(gaspi_group_commit(uncommitted, BLOCK));
    OK(gaspi_segment_create(1, 8, group, BLOCK, 0));
}

CASE(huge_timeouts_do_not_overflow, 2, 0) {
    const gaspi_timeout_t huge[] = {
        ULONG_MAX - 1,           1ul << 63, LONG_MAX, ULONG_MAX / 1000 + 1,
        ULONG_MAX / 1000000 + 1, 1ul << 32, UINT_MAX, 1ul << 31};
    gaspi_notification_id_t found;
    create(0, 8);
    for (size_t i = 0; i < COUNT(huge); i++) {
        if (me == 0) pause_ms(3);
        OK(gaspi_barrier(ALL, huge[i]));
        if (me == 0) pause_ms(3);
        OK(gaspi_notify(0, next, i, 1, 0, huge[i]));
        OK(gaspi_notify_waitsome(0, i, 1, &found, huge[i]));
        OK(gaspi_wait(0, huge[i]));
    }
}

CASE(other_traffic_does_not_restart_a_timeout, 2, 0) {
    gaspi_notification_id_t found;
    gaspi_group_t group = commit_group(0, ranks, 1);
    create(0, 8);
    if (me == 0) {
        take(0, 1);
        LASTS(30, gaspi_notify_waitsome(0, 0, 1, &found, 30));
        LASTS(30, gaspi_barrier(group, 30));
        *shared_word = 1;
    }
    for (; me == last && *shared_word == 0; usleep(100))
        POST(0, gaspi_notify(0, 0, 1, 1, 0, BLOCK));
}

CASE(requests_complete_with_no_further_call, 1, 0) {
    const gaspi_size_t sizes[] = {8, 5000, 3 * MIB};
    char *data = create(0, 9 * MIB);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        volatile char *written = data + 3 * MIB + sizes[i] - 1, *read = written + 3 * MIB;
        memset(data, i + 1, sizes[i]);
        meet();
        OK(gaspi_write(0, 0, next, 0, 3 * MIB, sizes[i], 0, BLOCK));
        UNTIL(*written == (char)(i + 1));
        OK(gaspi_read(0, 6 * MIB, next, 0, 0, sizes[i], 0, BLOCK));
        UNTIL(*read == (char)(i + 1));
        meet();
        settle();
    }
}

CASE(the_end_of_a_burst_leaves_by_itself, 1, 0) {
    volatile long *words = create(0, 16000);
    for (long round = 1; round <= 5; round++) {
        for (int i = 0; i < 1000; i++) {
            words[i] = round;
            OK(gaspi_write(0, 8 * i, next, 0, 8000 + 8 * i, 8, 0, BLOCK));
        }
        UNTIL(words[1999] == round);
        meet();
        OK(gaspi_wait(0, BLOCK));
    }
}

/* Rank 0 uses all that the others offer, and last of all sets the word that they may spin on. */
static void use_idle_targets(void *memory, bool spinning) {
    OK(gaspi_segment_use(0, memory, 2 * MIB, ALL, BLOCK, 0));
    volatile long *words = pointer_of(0);
    char *data = pointer_of(0);
    gaspi_atomic_value_t old;
    memset(data, 0, 16);
    fill(data + 16, MIB - 16, me);
    meet();
    for (int peer = 1; me == 0 && peer < ranks; peer++) {
        OK(gaspi_proc_ping(peer, BLOCK));
        OK(gaspi_connect(peer, BLOCK));
        OK(gaspi_segment_register(0, peer, BLOCK));
        OK(gaspi_read(0, MIB, peer, 0, 16, MIB - 16, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        HOLDS(data + MIB, MIB - 16, peer);
        OK(gaspi_write_notify(0, 16, peer, 0, MIB, MIB - 16, 0, 1, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        OK(gaspi_atomic_compare_swap(0, 8, peer, 0, 5, &old, BLOCK));
        OK(gaspi_atomic_fetch_add(0, 0, peer, 1, &old, BLOCK));
    }
    while (me != 0 && spinning && words[0] == 0)
        if (ranks > 2) sched_yield();
    meet();
    if (me == 0) return;
    EQUAL(words[1], 5);
    take(0, 0);
    HOLDS(data + MIB, MIB - 16, 0);
}

static _Alignas(8) char own_memory[2 * MIB];

CASE(a_sleeping_target_is_served, 2, 0) {
    use_idle_targets(NULL, false);
}

CASE(a_spinning_target_is_served, 2, 0) {
    use_idle_targets(NULL, true);
}

CASE(a_sleeping_target_is_served_in_bound_memory, 2, 0) {
    use_idle_targets(own_memory, false);
}

CASE(a_spinning_target_is_served_in_bound_memory, 2, 0) {
    use_idle_targets(own_memory, true);
}

static atomic_bool flooding;

static void flood(int queue) {
    while (flooding) POST(queue, gaspi_write(1, 0, next, 1, 16 * KIB, 16 * KIB, queue, BLOCK));
}

CASE(a_flood_starves_no_other_traffic, 2, 0) {
    gaspi_atomic_value_t old;
    create(0, 64);
    create(1, 32 * KIB);
    flooding = me == 0;
    pthread_t thread = spawn(flood, 1);
    for (int i = 0; i < 5; i++) {
        exchange(0, 16);
        OK(gaspi_atomic_fetch_add(0, 56, next, 1, &old, BLOCK));
        OK(gaspi_proc_ping(next, BLOCK));
    }
    flooding = false;
    join(thread);
}
