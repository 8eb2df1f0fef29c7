/* Calls from several threads at once. */
#include "support/suite.h"

enum { THREADS = 4, PART = 40000 };
static gaspi_group_t groups[THREADS];
static atomic_long total;
static pthread_barrier_t together;

static void run_together(void (*body)(int)) {
    total = 0;
    CHECK(pthread_barrier_init(&together, NULL, THREADS) == 0);
    in_threads(THREADS, body);
    pthread_barrier_destroy(&together);
}

static void stream(int thread, gaspi_queue_id_t queue) {
    char *out = (char *)pointer_of(0) + PART * thread, *in = (char *)pointer_of(1) + PART * thread;
    for (int round = 0; round < 5; round++) {
        fill(out, PART, round + thread + me);
        for (gaspi_offset_t at = PART * thread; at < PART * (thread + 1ul); at += 50)
            POST(queue, gaspi_write(0, at, next, 1, at, 50, queue, BLOCK));
        POST(queue, gaspi_notify(1, next, thread, 1, queue, BLOCK));
        take(1, thread);
        HOLDS(in, PART, round + thread + previous);
        POST(queue, gaspi_read(1, PART * thread, me, 0, PART * thread, PART, queue, BLOCK));
        OK(gaspi_wait(queue, BLOCK));
        HOLDS(in, PART, round + thread + me);
        POST(queue, gaspi_notify(0, previous, thread, 1, queue, BLOCK));
        take(0, thread);
    }
}

static void stream_on_own_queue(int thread) {
    stream(thread, thread);
}

static void stream_on_one_queue(int thread) {
    stream(thread, 0);
}

CASE(each_posts_and_waits_on_its_own_queue, 1, 0) {
    for (int id = 0; id < 2; id++) create(id, THREADS * PART);
    run_together(stream_on_own_queue);
}

CASE(all_post_and_wait_on_one_queue, 1, 0) {
    for (int id = 0; id < 2; id++) create(id, THREADS * PART);
    run_together(stream_on_one_queue);
}

static void post_until_full(int unused) {
    (void)unused;
    gaspi_return_t code;
    pthread_barrier_wait(&together);
    while ((code = gaspi_write(0, 0, next, 0, 8, 8, 0, BLOCK)) == GASPI_SUCCESS) total++;
    GIVES(GASPI_QUEUE_FULL, code);
}

CASE(a_shared_queue_counts_exactly, 1, 0) {
    create(0, 16);
    for (int round = 0; round < 10; round++) {
        run_together(post_until_full);
        EQUAL(total, 1024);
        EQUAL(slots_taken(0), 1024);
        OK(gaspi_wait(0, BLOCK));
    }
}

static void post_a_part(int thread) {
    OK(gaspi_write(0, PART * thread, next, 1, PART * thread, PART, 0, BLOCK));
    OK(gaspi_read(2, PART * thread, next, 0, PART * thread, PART, 1, BLOCK));
}

CASE(notify_and_wait_cover_other_threads_requests, 1, 0) {
    for (int id = 0; id < 3; id++) create(id, THREADS * PART);
    fill(pointer_of(0), THREADS * PART, me);
    meet();
    run_together(post_a_part);
    OK(gaspi_notify(1, next, 0, 1, 0, BLOCK));
    OK(gaspi_wait(1, BLOCK));
    HOLDS(pointer_of(2), THREADS * PART, next);
    take(1, 0);
    HOLDS(pointer_of(1), THREADS * PART, previous);
}

static void race_to_reset(int thread) {
    gaspi_notification_id_t found;
    gaspi_notification_t value;
    for (int id = 0; id < 100; id++) {
        if (thread == 0 && id % 25 == 0) pause_ms(2);
        if (thread == 0) OK(gaspi_notify(0, next, id, 1, 0, BLOCK));
        OK(gaspi_notify_waitsome(0, id, 1, &found, BLOCK));
        pthread_barrier_wait(&together);
        OK(gaspi_notify_reset(0, id, &value));
        total += value;
    }
}

CASE(every_waiter_sees_a_notification_and_one_resets_it, 1, 0) {
    create(0, 8);
    run_together(race_to_reset);
    EQUAL(total, 100);
}

static void reduce_on_own_group(int thread) {
    for (int round = 0; round < 50; round++) {
        EQUAL(sum(round + thread, groups[thread]), (round + thread) * ranks);
        OK(gaspi_barrier(groups[thread], BLOCK));
    }
}

CASE(collectives_on_different_groups, 1, 0) {
    for (int i = 0; i < THREADS; i++) groups[i] = i == 0 ? ALL : commit_group(0, ranks, 1);
    run_together(reduce_on_own_group);
}

static void enter_barriers(int unused) {
    (void)unused;
    for (int i = 0; i < 25; i++) OK(gaspi_barrier(ALL, BLOCK));
}

CASE(each_threads_barrier_on_one_group_counts_whole, 1, 0) {
    if (me % 2 == 0) run_together(enter_barriers);
    for (int i = 0; me % 2 == 1 && i < THREADS; i++) enter_barriers(0);
    meet();
    if (me == 0 && ranks > 1) TIMES_OUT(gaspi_barrier(ALL, BRIEF));
    meet();
    OK(gaspi_barrier(ALL, BLOCK));
}

static void block_in(int call) {
    gaspi_rank_t sender;
    if (call == 0) OK(gaspi_barrier(ALL, BLOCK));
    if (call == 1) EQUAL(sum(1, groups[0]), ranks);
    if (call == 2) take(0, 100);
    if (call == 3) OK(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
}

CASE(blocked_threads_hold_up_no_other, 2, 0) {
    gaspi_atomic_value_t old;
    gaspi_queue_id_t queue;
    pthread_t blocked[4];
    create(0, 16);
    groups[0] = commit_group(0, ranks, 1);
    for (int call = 0; me == 0 && call < 4; call++) blocked[call] = spawn(block_in, call);
    pause_ms(BRIEF);

    gaspi_group_t group = commit_group(0, ranks, 1);
    OK(gaspi_segment_create(1, 64, group, BLOCK, 0));
    OK(gaspi_queue_create(&queue, BLOCK));
    OK(gaspi_write_notify(1, 0, next, 1, 8, 8, 0, 1, queue, BLOCK));
    take(1, 0);
    OK(gaspi_atomic_fetch_add(0, 8, next, 1, &old, BLOCK));
    OK(gaspi_wait(queue, BLOCK));
    OK(gaspi_queue_delete(queue));
    OK(gaspi_segment_delete(1));
    OK(gaspi_group_delete(group));

    meet();
    if (me == last) OK(gaspi_notify(0, 0, 100, 1, 0, BLOCK));
    if (me == last) OK(gaspi_passive_send(0, 0, 0, 8, BLOCK));
    for (int call = 0; me != 0 && call < 2; call++) block_in(call);
    for (int call = 0; me == 0 && call < 4; call++) join(blocked[call]);
}

static void churn(int thread) {
    static atomic_bool queue_in_use[16], group_in_use[32];
    for (int cycle = 1; cycle <= 25; cycle++) {
        gaspi_queue_id_t queue;
        gaspi_group_t group = define_group(me, me + 1, 1);
        OK(gaspi_queue_create(&queue, BLOCK));
        CHECK(!atomic_exchange(&queue_in_use[queue], true));
        CHECK(!atomic_exchange(&group_in_use[group], true));
        OK(gaspi_group_commit(group, BLOCK));
        OK(gaspi_segment_create(thread, 16 * cycle, groups[thread], BLOCK, 1));
        OK(gaspi_write_notify(thread, 0, next, thread, 8 * cycle, 8 * cycle, 0, cycle, queue,
                              BLOCK));
        EQUAL(take(thread, 0), cycle);
        OK(gaspi_wait(queue, BLOCK));
        queue_in_use[queue] = group_in_use[group] = false;
        OK(gaspi_segment_delete(thread));
        OK(gaspi_queue_delete(queue));
        OK(gaspi_group_delete(group));
    }
}

CASE(segments_groups_and_queues_come_and_go_at_once, 1, 0) {
    for (int i = 0; i < THREADS; i++) groups[i] = commit_group(0, ranks, 1);
    run_together(churn);
}

static void claim_a_segment(int unused) {
    (void)unused;
    pthread_barrier_wait(&together);
    gaspi_return_t code = gaspi_segment_alloc(0, 8, 0);
    CHECK(code == GASPI_SUCCESS || code == GASPI_ERR_INV_SEG);
    total += code == GASPI_SUCCESS;
}

CASE(one_thread_wins_a_segment_id, 1, 0) {
    for (int round = 0; round < 20; round++) {
        run_together(claim_a_segment);
        EQUAL(total, 1);
        OK(gaspi_segment_delete(0));
    }
}

static void race_through_init_and_term(int unused) {
    (void)unused;
    gaspi_return_t code = gaspi_proc_init(BLOCK);
    CHECK(code == GASPI_SUCCESS || code == GASPI_ERR_INITED);
    total += code == GASPI_SUCCESS;
    pthread_barrier_wait(&together);
    code = gaspi_proc_term(BLOCK);
    CHECK(code == GASPI_SUCCESS || code == GASPI_ERR_NOINIT);
    total += 100 * (code == GASPI_SUCCESS);
}

CASE(one_thread_wins_init_and_one_term, 1, DOWN) {
    run_together(race_through_init_and_term);
    EQUAL(total, 101);
}

static void use_until_refused(int thread) {
    gaspi_notification_id_t found;
    gaspi_rank_t sender;
    gaspi_return_t code;
    total++;
    do {
        if (thread == 0) code = gaspi_write_notify(0, 0, me, 0, MIB, MIB, 0, 1, 0, BLOCK);
        else if (thread == 1) code = gaspi_notify_reset(0, 0, NULL);
        else if (thread == 2) code = gaspi_notify_waitsome(0, 1, 1, &found, BLOCK);
        else code = gaspi_passive_receive(0, 0, &sender, 8, BLOCK);
        if (code == GASPI_QUEUE_FULL) code = gaspi_wait(0, BLOCK);
    } while (code == GASPI_SUCCESS);
    FAILS(code);
}

CASE(term_releases_threads_that_are_inside_calls, 1, DOWN) {
    pthread_t threads[THREADS];
    start();
    create(0, 2 * MIB);
    total = 0;
    for (int i = 0; i < THREADS; i++) threads[i] = spawn(use_until_refused, i);
    UNTIL(total == THREADS);
    pause_ms(BRIEF);
    OK(gaspi_proc_term(BLOCK));
    for (int i = 0; i < THREADS; i++) join(threads[i]);
}

CASE(a_segment_may_be_deleted_under_other_threads, 1, 0) {
    for (int round = 0; round < 5; round++) {
        pthread_t threads[3];
        OK(gaspi_segment_alloc(0, 2 * MIB, 0));
        total = 0;
        for (int i = 0; i < 3; i++) threads[i] = spawn(use_until_refused, i);
        UNTIL(total == 3);
        OK(gaspi_segment_delete(0));
        for (int i = 0; i < 3; i++) join(threads[i]);
        /* A post that the delete has overtaken is lost, which the next wait would report. */
        OK(gaspi_queue_purge(0, BLOCK));
    }
}
