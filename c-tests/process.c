/* Init, term, and init again. */
#include "support/suite.h"

CASE(identity, 1, 0) {
    gaspi_rank_t rank, count, local_rank, local_count;
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&count));
    EQUAL(rank, me);
    EQUAL(count, ranks);

    char host[64] = {0}, (*hosts)[64] = create(0, 64 * ranks);
    CHECK(gethostname(host, sizeof host - 1) == 0);
    strcpy(hosts[me], host);
    for (int peer = 0; peer < ranks; peer++)
        OK(gaspi_write(0, 64 * me, peer, 0, 64 * me, 64, 0, BLOCK));
    settle();
    int below = 0, here = 0;
    for (int peer = 0; peer < ranks; peer++) {
        here += strcmp(hosts[peer], host) == 0;
        below += strcmp(hosts[peer], host) == 0 && peer < me;
    }
    OK(gaspi_proc_local_rank(&local_rank));
    OK(gaspi_proc_local_num(&local_count));
    EQUAL(local_rank, below);
    EQUAL(local_count, here);
}

CASE(phases, 1, OWN_JOB) {
    float version;
    for (int cycle = 0; cycle < 2; cycle++) {
        CHECK(!is_up());
        OK(gaspi_version(&version));
        CHECK(version == (ABI_1_6 ? 1.6f : 1.51f));
        GIVES(GASPI_ERR_NOINIT, gaspi_proc_term(BLOCK));
        start();
        CHECK(is_up());
        GIVES(GASPI_ERR_INITED, gaspi_proc_init(BLOCK));
        GIVES(GASPI_ERR_INITED, gaspi_proc_init(TEST));
        OK(gaspi_barrier(ALL, BLOCK));
        OK(gaspi_proc_term(BLOCK));
    }
}

CASE(init_resumes_after_a_timeout, 2, OWN_JOB) {
    for (int cycle = 0; cycle < 2; cycle++) {
        gaspi_rank_t late = cycle == 0 ? last : 0, rank;
        if (me != late) {
            TIMES_OUT(gaspi_proc_init(TEST));
            double before = now_ms();
            TIMES_OUT(gaspi_proc_init(BRIEF));
            CHECK(now_ms() - before >= BRIEF);
            CHECK(!is_up());
            GIVES(GASPI_ERR_NOINIT, gaspi_proc_rank(&rank));
        }
        meet();
        POLL(gaspi_proc_init(me % 2 ? 1 : TEST));
        EQUAL(sum(1, ALL), ranks);
        OK(gaspi_proc_term(BLOCK));
    }
}

CASE(init_succeeds_only_once_all_have_started, 2, DOWN) {
    pause_ms(3 * (last - me));
    ++*shared_word;
    start();
    EQUAL(*shared_word, ranks);
}

CASE(peers_can_be_addressed_straight_after_init, 2, DOWN) {
    start();
    OK(gaspi_segment_alloc(0, 100 + me, GASPI_MEM_INITIALIZED));
    for (int peer = 0; peer < ranks; peer++) {
        OK(gaspi_segment_register(0, peer, BLOCK));
        OK(gaspi_proc_ping(peer, BLOCK));
    }
    meet();
    for (int peer = 0; peer < ranks; peer++) EQUAL(size_on(0, peer), 100 + peer);
}

CASE(term_straight_after_init, 1, OWN_JOB) {
    start();
    OK(gaspi_proc_term(BLOCK));
    pass_and_leave();
    exit(0);
}

CASE(term_waits_for_nobody, 2, DOWN) {
    start();
    UNTIL(*shared_word == me);
    check_all_healthy();
    OK(gaspi_proc_term(BLOCK));
    ++*shared_word;
}

CASE(term_releases_what_is_left_over, 1, DOWN) {
    gaspi_queue_id_t queue;
    gaspi_size_t size;
    long value = 1;
    start();
    create(3, MIB);
    gaspi_group_t group = commit_group(0, ranks, 1);
    OK(gaspi_queue_create(&queue, BLOCK));
    OK(gaspi_write_notify(3, 0, next, 3, MIB / 2, MIB / 2, 1, 1, queue, BLOCK));
    if (me != 0) {
        TIMES_OUT(gaspi_barrier(ALL, TEST));
        TIMES_OUT(gaspi_allreduce(&value, &value, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, TEST));
        TIMES_OUT(gaspi_group_commit(define_group(0, ranks, 1), TEST));
        TIMES_OUT(gaspi_passive_send(3, 0, 0, 8, TEST));
        TIMES_OUT(gaspi_segment_create(4, 8, group, TEST, 0));
    }
    meet();
    OK(gaspi_proc_term(BLOCK));

    start();
    gaspi_rank_t sender;
    EQUAL(number(gaspi_segment_num), 0);
    EQUAL(number(gaspi_group_num), 1);
    EQUAL(number(gaspi_queue_num), 8);
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(3, next, &size));
    ALL_ARE(0, create(3, 64), 64);
    TIMES_OUT(gaspi_passive_receive(3, 0, &sender, 8, BRIEF));
    if (me == 0 && ranks > 1) TIMES_OUT(gaspi_barrier(ALL, BRIEF));
    meet();
    OK(gaspi_barrier(ALL, BLOCK));
    EQUAL(sum(2, commit_group(0, ranks, 1)), 2 * ranks);
    check_all_healthy();
}

CASE(posted_requests_outlive_term, 2, DOWN) {
    start();
    char *data = create(0, 4 * MIB * ranks);
    if (me != 0) {
        fill(data, 4 * MIB, me);
        OK(gaspi_write(0, 0, 0, 0, 4 * MIB * me, 4 * MIB - 800, 0, BLOCK));
        for (size_t at = 4 * MIB - 800; at < 4 * MIB; at += 8)
            OK(gaspi_write(0, at, 0, 0, 4 * MIB * me + at, 8, 0, BLOCK));
        OK(gaspi_notify(0, 0, me, 1, 0, BLOCK));
        OK(gaspi_proc_term(BLOCK));
    }
    meet();
    for (int peer = 1; me == 0 && peer < ranks; peer++) {
        take(0, peer);
        HOLDS(data + 4 * MIB * peer, 4 * MIB, peer);
    }
}

CASE(term_straight_after_each_collective, 2, DOWN) {
    for (int kind = 0; kind < 4; kind++) {
        start();
        if (me == kind % ranks) pause_ms(BRIEF);
        if (kind == 0) OK(gaspi_barrier(ALL, BLOCK));
        if (kind == 1) EQUAL(sum(1, ALL), ranks);
        if (kind == 2) commit_group(0, ranks, 1);
        if (kind == 3) create(0, 8);
        OK(gaspi_proc_term(BLOCK));
    }
}

CASE(a_slow_rank_finishes_a_barrier_after_the_others_have_gone, 2, DOWN) {
    start();
    if (me == 0) TIMES_OUT(gaspi_barrier(ALL, TEST));
    meet();
    /* Rank 0 may have to pass messages on, so it polls, but seldom. */
    while (me == 0 && gaspi_barrier(ALL, TEST) == GASPI_TIMEOUT) pause_ms(BRIEF);
    if (me != 0) OK(gaspi_barrier(ALL, BLOCK));
    check_all_healthy();
    OK(gaspi_proc_term(BLOCK));
}

CASE(wait_succeeds_when_the_target_terminates_on_arrival, 2, DOWN) {
    start();
    create(0, 2 * MIB);
    OK(gaspi_write_notify(0, 0, next, 0, MIB, MIB, 0, 1, 0, BLOCK));
    take(0, 0);
    if (me == last) OK(gaspi_proc_term(BLOCK));
    meet();
    if (me != last) OK(gaspi_wait(0, BLOCK));
}

CASE(a_terminated_rank_is_not_dead, 2, DOWN) {
    gaspi_atomic_value_t old;
    start();
    create(0, 64);
    if (me == last) OK(gaspi_proc_term(BLOCK));
    meet();
    if (me == last) return;
    OK(gaspi_write(0, 0, last, 0, 0, 8, 0, BLOCK));
    OK(gaspi_write_notify(0, 0, last, 0, 0, 8, 0, 1, 0, BLOCK));
    OK(gaspi_notify(0, last, 0, 1, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_read(0, 0, last, 0, 0, 8, 0, BLOCK));
    GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
    GIVES(GASPI_ERROR, gaspi_atomic_fetch_add(0, 0, last, 1, &old, BLOCK));
    GIVES(GASPI_ERROR, gaspi_passive_send(0, 0, last, 8, BLOCK));
    OK(gaspi_segment_register(0, last, BLOCK));
    OK(gaspi_proc_ping(last, BLOCK));
    OK(gaspi_disconnect(last, BLOCK));
    OK(gaspi_connect(last, BLOCK));
    TIMES_OUT(gaspi_barrier(ALL, BRIEF));
    GIVES(GASPI_ERROR, gaspi_barrier(ALL, BLOCK));
    check_all_healthy();
    EQUAL(sum(1, commit_group(0, last, 1)), last);
}

CASE(a_rank_that_terminated_and_exited_stays_healthy, 2, OWN_JOB) {
    start();
    create(0, 64);
    if (me == last) {
        OK(gaspi_proc_term(BLOCK));
        pass_and_leave();
        exit(0);
    }
    await_exit(last);
    OK(gaspi_write_notify(0, 0, last, 0, 0, 8, 0, 1, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_proc_ping(last, BLOCK));
    OK(gaspi_segment_register(0, last, BLOCK));
    check_all_healthy();
}

CASE(exit_without_term_after_a_barrier, 1, OWN_JOB) {
    start();
    create(0, MIB);
    if (me == ranks / 2) pause_ms(BRIEF);
    OK(gaspi_barrier(ALL, BLOCK));
    pass_and_leave();
    exit(0);
}

CASE(exit_without_term_after_a_reduction, 1, OWN_JOB) {
    start();
    EQUAL(sum(1, ALL), ranks);
    pass_and_leave();
    exit(0);
}

CASE(exit_without_term_after_a_segment_creation, 1, OWN_JOB) {
    start();
    create(0, MIB);
    pass_and_leave();
    exit(0);
}

CASE(exit_without_term_straight_after_init, 1, OWN_JOB) {
    start();
    pass_and_leave();
    exit(0);
}

static void meet_and_terminate(void) {
    OK(gaspi_barrier(ALL, BLOCK));
    OK(gaspi_proc_term(BLOCK));
    pass_and_leave();
}

/* A handler that is registered before init runs after the library's own. */
CASE(a_rank_serves_its_memory_during_its_exit_handlers, 2, OWN_JOB) {
    static gaspi_atomic_value_t word, old;
    atexit(meet_and_terminate);
    start();
    OK(gaspi_segment_use(0, &word, sizeof word, ALL, BLOCK, 0));
    if (me == 0) pause_ms(10 * BRIEF);
    if (me == 0) OK(gaspi_atomic_fetch_add(0, 0, last, 1, &old, BLOCK));
    exit(0);
}

CASE(exit_without_term_keeps_the_status, 1, OWN_JOB) {
    continue_in_child(42);
    start();
    OK(gaspi_barrier(ALL, BLOCK));
    exit(42);
}

CASE(init_again_with_another_configuration, 1, DOWN) {
    gaspi_config_t config = current_config();
    for (unsigned cycle = 1; cycle <= 3; cycle++) {
        config.queue_num = cycle;
        start_with(config);
        EQUAL(number(gaspi_queue_num), cycle);
        create(0, 2000 * cycle);
        exchange(0, 1000 * cycle);
        OK(gaspi_proc_term(BLOCK));
    }
}

static void start_in_thread(int unused) {
    (void)unused;
    start();
    create(0, 64);
}

CASE(the_thread_that_called_init_may_end, 1, DOWN) {
    in_threads(1, start_in_thread);
    meet();
    OK(gaspi_proc_ping(next, BLOCK));
    exchange(0, 32);
    check_all_healthy();
}

/* Each rank in turn contributes without waiting, and terminates before the others even start. */
CASE(a_contribution_counts_after_term, 2, DOWN) {
    for (int gone = 0; gone < ranks && gone < 4; gone++) {
        long one = 1, total;
        start();
        gaspi_group_t group = commit_group(0, ranks, 1), uncommitted = define_group(0, ranks, 1);
        if (me == gone) {
            TIMES_OUT(gaspi_barrier(ALL, TEST));
            TIMES_OUT(gaspi_allreduce(&one, &total, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, TEST));
            TIMES_OUT(gaspi_allreduce_user(&one, &total, 1, 8, add_longs, NULL, group, TEST));
            TIMES_OUT(gaspi_group_commit(uncommitted, TEST));
            TIMES_OUT(gaspi_segment_create(0, 8, ALL, TEST, 0));
            OK(gaspi_proc_term(BLOCK));
        }
        meet();
        if (me == gone) continue;
        OK(gaspi_barrier(ALL, BLOCK));
        EQUAL(sum(1, ALL), ranks);
        OK(gaspi_allreduce_user(&one, &total, 1, 8, add_longs, NULL, group, BLOCK));
        EQUAL(total, ranks);
        OK(gaspi_group_commit(uncommitted, BLOCK));
        create(0, 8);
        OK(gaspi_proc_term(BLOCK));
    }
}

static void stay_busy(int thread) {
    gaspi_rank_t sender;
    if (thread == 0) gaspi_passive_receive(0, 0, &sender, 8, BLOCK);
    while (thread == 1) {
        gaspi_write_notify(0, 0, next, 0, 64 * KIB, 64 * KIB, 0, 1, 1, BLOCK);
        gaspi_wait(1, BLOCK);
    }
}

CASE(exit_without_term_while_threads_are_inside_calls, 1, OWN_JOB) {
    start();
    create(0, 128 * KIB);
    for (int thread = 0; thread < 2; thread++) spawn(stay_busy, thread);
    take(0, 0);
    OK(gaspi_barrier(ALL, BLOCK));
    pass_and_leave();
    exit(0);
}
