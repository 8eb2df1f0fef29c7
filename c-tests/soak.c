/* Many cycles leave memory, descriptors, mappings and threads flat. */
#include "support/suite.h"

#include <malloc.h>

/* Otherwise the C library keeps freed memory where malloc_trim does not reach it. */
static void use_one_arena(void) {
    mallopt(M_ARENA_MAX, 1);
}

/* Runs a tenth of the cycles to warm up, and compares the footprint before and after the rest. */
static void check_flat(void (*cycle)(unsigned long), unsigned long usual_cycles) {
    unsigned long cycles = parameter("C_TESTS_CYCLES", usual_cycles), done = 0;
    struct footprint at[2];
    for (int i = 0; i < 2; i++) {
        for (; done < (i == 0 ? cycles / 10 : cycles); side_keep_alive()) cycle(done++);
        meet();
        malloc_trim(0);
        at[i] = footprint();
        meet();
    }
    AT_MOST(at[1].descriptors, at[0].descriptors);
    /* The kernel still counts a thread for a moment after it has been joined. */
    UNTIL(footprint().threads <= at[0].threads);
    /* The C library keeps stacks and arenas of ended threads. */
    AT_MOST(at[1].mappings, at[0].mappings + 8);
    AT_MOST(at[1].virtual_kib, at[0].virtual_kib + 200 * 1024);
    AT_MOST(at[1].memory_kib, at[0].memory_kib + 768);
}

static void segment_cycle(unsigned long cycle) {
    static char bound[8192];
    gaspi_segment_id_t id = cycle % 5;
    OK(gaspi_segment_use(id, cycle % 3 ? NULL : bound, 16 + cycle % 8000, ALL, BLOCK, 0));
    OK(gaspi_write_notify(id, 0, next, id, 8, 8, cycle % 65536, 1, 0, BLOCK));
    /* Some requests arrive after their segment has gone. */
    if (cycle % 4) take(id, cycle % 65536);
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_segment_delete(id));
}

CASE(segments, 1, OWN_JOB | ON_REQUEST) {
    start();
    check_flat(segment_cycle, 100000);
}

static void group_cycle(unsigned long cycle) {
    gaspi_group_t group = commit_group(0, ranks, 1);
    if (cycle % 2) EQUAL(sum(1, group), ranks);
    /* An abandoned barrier must leave nothing either. */
    if (cycle % 3 == 0 && me != 0) TIMES_OUT(gaspi_barrier(group, TEST));
    OK(gaspi_group_delete(group));
}

CASE(groups, 1, OWN_JOB | ON_REQUEST) {
    start();
    check_flat(group_cycle, 100000);
}

static void queue_cycle(unsigned long cycle) {
    gaspi_queue_id_t queue;
    OK(gaspi_queue_create(&queue, BLOCK));
    OK(gaspi_write(0, 0, next, 0, 8, 8, queue, BLOCK));
    if (cycle % 2) OK(gaspi_wait(queue, BLOCK));
    OK(gaspi_queue_delete(queue));
}

CASE(queues, 1, OWN_JOB | ON_REQUEST) {
    start();
    create(0, 16);
    exchange(0, 8);
    check_flat(queue_cycle, 100000);
}

static void message_cycle(unsigned long cycle) {
    gaspi_atomic_value_t old;
    gaspi_rank_t sender;
    TIMES_OUT(gaspi_passive_send(0, 0, next, 1 + cycle % 4096, TEST));
    meet();
    OK(gaspi_passive_receive(0, 4096, &sender, 4096, BLOCK));
    OK(gaspi_passive_send(0, 0, next, 1 + cycle % 4096, BLOCK));
    OK(gaspi_atomic_fetch_add(0, 8192, next, 1, &old, BLOCK));
}

CASE(passive_messages_and_atomics, 1, OWN_JOB | ON_REQUEST) {
    start();
    create(0, 8200);
    check_flat(message_cycle, 20000);
}

static void post_once(int unused) {
    (void)unused;
    OK(gaspi_write(0, 0, next, 0, 8, 8, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
}

static void thread_cycle(unsigned long cycle) {
    in_threads(1 + cycle % 2, post_once);
}

CASE(threads, 1, OWN_JOB | ON_REQUEST) {
    start();
    create(0, 16);
    exchange(0, 8);
    check_flat(thread_cycle, 5000);
}

static void init_cycle(unsigned long cycle) {
    start();
    create(0, 4096);
    exchange(0, 1 + cycle % 2048);
    OK(gaspi_proc_term(BLOCK));
}

CASE(init_and_term, 1, OWN_JOB | ON_REQUEST) {
    use_one_arena();
    check_flat(init_cycle, 1000);
}
