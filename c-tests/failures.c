/* The state vector, ping, kill, and what survivors see of a dead rank. */
#include "support/suite.h"

enum death { BY_SIGNAL, BY_EXIT };

/* Returns on the survivors, once the victim has gone. */
static void lose(gaspi_rank_t victim, enum death death) {
    meet();
    if (me == victim) {
        pass_and_leave();
        if (death == BY_SIGNAL) raise(SIGKILL);
        exit(0);
    }
    await_exit(victim);
}

/* The victim dies while the others are in their next call. */
static void lose_soon(gaspi_rank_t victim) {
    meet();
    if (me != victim) return;
    pass_and_leave();
    pause_ms(3 * BRIEF);
    raise(SIGKILL);
}

static void check_only_dead(gaspi_rank_t victim) {
    for (int rank = 0; rank < ranks; rank++)
        EQUAL(state_of(rank), rank == victim ? GASPI_STATE_CORRUPT : GASPI_STATE_HEALTHY);
}

CASE(the_state_vector_has_four_bytes_a_rank, 1, 0) {
    gaspi_state_t states[MAX_RANKS + 4];
    memset(states, 0xa5, sizeof states);
    OK(gaspi_state_vec_get(states));
    ALL_ARE(0, states, 4 * ranks);
    ALL_ARE(0xa5, (char *)states + 4 * ranks, 16);
    GIVES(GASPI_ERR_NULLPTR, gaspi_state_vec_get(NULL));
}

CASE(ping_reaches_every_live_rank, 1, 0) {
    for (int peer = 0; peer < ranks; peer++) POLL(gaspi_proc_ping(peer, peer % 2 ? TEST : BLOCK));
    GIVES(GASPI_ERR_INV_RANK, gaspi_proc_ping(ranks, BLOCK));
}

CASE(kill_refuses_bad_ranks_and_the_caller, 1, 0) {
    GIVES(GASPI_ERR_INV_RANK, gaspi_proc_kill(me, BLOCK));
    GIVES(GASPI_ERR_INV_RANK, gaspi_proc_kill(ranks, BLOCK));
}

static void posts_succeed_and_wait_fails(enum death death) {
    static gaspi_segment_id_t ids[1];
    static gaspi_offset_t at[1];
    static gaspi_size_t size[] = {8};
    start();
    create(0, MIB);
    if (death == BY_EXIT) exchange(0, 8);
    lose(last, death);
    for (int call = 0; call < 8; call++) {
        if (call == 0) OK(gaspi_write(0, 0, last, 0, 0, 1, 0, BLOCK));
        if (call == 1) OK(gaspi_write(0, 0, last, 0, 0, MIB, 0, TEST));
        if (call == 2) OK(gaspi_read(0, 0, last, 0, 0, 8, 0, BLOCK));
        if (call == 3) OK(gaspi_notify(0, last, 0, 1, 0, BLOCK));
        if (call == 4) OK(gaspi_write_notify(0, 0, last, 0, 0, 8, 0, 1, 0, BLOCK));
        if (call == 5) OK(gaspi_read_notify(0, 0, last, 0, 0, 8, 1, 0, BLOCK));
        if (call == 6) OK(gaspi_write_list(1, ids, at, last, ids, at, size, 0, BLOCK));
        if (call == 7) OK(gaspi_read_list_notify(1, ids, at, last, ids, at, size, 0, 1, 0, BLOCK));
        OK(gaspi_wait(1, TEST));
        GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
        check_only_dead(last);
        OK(gaspi_wait(0, BLOCK));
        EQUAL(slots_taken(0), 0);
    }
    gaspi_notification_id_t found;
    TIMES_OUT(gaspi_notify_waitsome(0, 1, 1, &found, TEST));
}

CASE(posts_to_a_killed_rank_succeed_and_wait_fails, 2, DEATHS) {
    posts_succeed_and_wait_fails(BY_SIGNAL);
}

CASE(posts_to_an_exited_rank_succeed_and_wait_fails, 2, DEATHS) {
    posts_succeed_and_wait_fails(BY_EXIT);
}

CASE(a_queue_with_failed_requests_still_delivers, 2, DEATHS) {
    static char bound[64];
    start();
    char *data = create(0, 16);
    OK(gaspi_segment_use(1, bound, 64, ALL, BLOCK, 0));
    lose(last, BY_SIGNAL);
    for (int purging = 0; purging < 2; purging++) {
        fill(data, 8, purging);
        OK(gaspi_write(0, 0, last, 1, 8, 8, 0, BLOCK));
        OK(gaspi_write_notify(0, 0, (me + 1) % last, 0, 8, 8, 0, 1, 0, BLOCK));
        OK(gaspi_read(1, 0, last, 1, 8, 8, 0, BLOCK));
        take(0, 0);
        HOLDS(data + 8, 8, purging);
        meet(); /* A purge may drop the write that the neighbour still waits for. */
        if (purging) OK(gaspi_queue_purge(0, BLOCK));
        for (int i = 0; !purging && gaspi_wait(0, BLOCK) != GASPI_SUCCESS; i++) AT_MOST(i, 1);
        EQUAL(slots_taken(0), 0);
        OK(gaspi_wait(0, BLOCK));
        meet();
    }
}

CASE(a_request_that_arrived_has_not_failed, 2, DEATHS) {
    start();
    create(0, 16);
    if (me != last) OK(gaspi_write_notify(0, 0, last, 0, 8, 8, me, 1, 0, BLOCK));
    for (int peer = 0; me == last && peer < last; peer++) take(0, peer);
    lose(last, BY_EXIT);
    OK(gaspi_wait(0, BLOCK));
}

CASE(ping_atomics_and_passive_sends_fail_and_mark, 2, DEATHS) {
    gaspi_atomic_value_t old;
    start();
    create(0, 16);
    lose(last, BY_SIGNAL);
    for (int call = me; call < me + 4; call++) {
        if (call % 4 == 0) GIVES(GASPI_ERROR, gaspi_proc_ping(last, BLOCK));
        if (call % 4 == 1) GIVES(GASPI_ERROR, gaspi_atomic_fetch_add(0, 0, last, 1, &old, BLOCK));
        if (call % 4 == 2) GIVES(GASPI_ERROR, gaspi_passive_send(0, 0, last, 8, BLOCK));
        if (call % 4 == 3)
            GIVES(GASPI_ERROR, gaspi_atomic_compare_swap(0, 0, last, 0, 1, &old, BLOCK));
        check_only_dead(last);
    }
    OK(gaspi_proc_kill(last, BLOCK));
    OK(gaspi_proc_ping(0, BLOCK));
}

CASE(a_blocked_passive_send_notices_the_death, 2, DEATHS) {
    start();
    create(0, 8);
    lose_soon(last);
    GIVES(GASPI_ERROR, gaspi_passive_send(0, 0, last, 8, BLOCK));
    check_only_dead(last);
}

CASE(a_blocked_barrier_notices_the_death_and_names_it, 2, DEATHS) {
    char name[32];
    start();
    lose_soon(last);
    capture_stderr();
    GIVES(GASPI_ERROR, gaspi_barrier(ALL, BLOCK));
    snprintf(name, sizeof name, "rank %d", last);
    CHECK(strstr(captured_stderr(), name));
    check_only_dead(last);
}

CASE(no_collective_succeeds_without_its_dead_member, 2, DEATHS) {
    long value = 1;
    start();
    gaspi_group_t group = commit_group(0, ranks, 1), uncommitted = define_group(0, ranks, 1);
    lose(ranks / 2, BY_SIGNAL);
    const gaspi_timeout_t timeouts[] = {TEST, BRIEF, BLOCK, BLOCK, UINT_MAX, 1};
    for (size_t i = 0; i < COUNT(timeouts); i++) {
        gaspi_timeout_t time = timeouts[i];
        gaspi_return_t code = time > BRIEF ? GASPI_ERROR : GASPI_TIMEOUT;
        GIVES(code, gaspi_barrier(group, time));
        GIVES(code, gaspi_allreduce(&value, &value, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, time));
        GIVES(code, gaspi_allreduce_user(&value, &value, 1, 8, add_longs, NULL, ALL, time));
        GIVES(code, gaspi_group_commit(uncommitted, time));
        GIVES(code, gaspi_segment_create(0, 8, ALL, time, 0));
    }
    check_only_dead(ranks / 2);
    OK(gaspi_group_delete(group));
    OK(gaspi_group_delete(uncommitted));
}

CASE(survivors_carry_on_without_rank_zero, 3, DEATHS) {
    start();
    lose(0, BY_EXIT);
    gaspi_group_t group = commit_group(1, ranks, 1);
    OK(gaspi_segment_create(0, 8, group, BLOCK, 1));
    OK(gaspi_notify(0, me == last ? 1 : me + 1, 0, 1, 0, BLOCK));
    take(0, 0);
    EQUAL(sum(1, group), last);
}

/* Rank 1 dies. The last rank is a spare that never had the old group. */
CASE(survivors_regroup_with_a_spare, 3, DEATHS) {
    start();
    long *words = create(0, 8);
    *words = me;
    gaspi_group_t group = me == last ? 0 : commit_group(0, last, 1);
    lose_soon(1);
    if (me != last) {
        if (me % 2) GIVES(GASPI_ERROR, gaspi_barrier(group, BLOCK));
        while (gaspi_proc_ping(1, BLOCK) == GASPI_SUCCESS) TIMES_OUT(gaspi_barrier(group, 1 + me));
        OK(gaspi_group_delete(group));
    }
    group = define_group(2, ranks, 1);
    EQUAL(group, 1);
    OK(gaspi_group_add(group, 0));
    POLL(gaspi_group_commit(group, BRIEF));
    if (me == last) OK(gaspi_read(0, 0, 0, 0, 0, 8, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    EQUAL(sum(*words, group), last * (last - 1) / 2 - 1);
    OK(gaspi_barrier(group, BLOCK));
}

static void must_not_run(void) {
    fail(HERE, "a killed rank ran a handler or an exit hook");
}

static void on_signal(int number) {
    (void)number;
    must_not_run();
}

CASE(kill_ends_each_target_at_once_with_255, 2, DEATHS) {
    gaspi_rank_t sender;
    if (me != 0) {
        continue_in_child(255);
        atexit(must_not_run);
        for (int number = 1; number < 32; number++)
            if (number != SIGCHLD) signal(number, on_signal);
    }
    start();
    create(0, 8);
    meet();
    /* Some targets are inside a call, which a death must not end, and some are not. */
    if (me % 3 == 1) FAILS(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    if (me % 3 == 2) take(0, 0);
    while (me != 0) pause();
    for (int peer = 1; peer < ranks; peer++) OK(gaspi_proc_kill(peer, BLOCK));
    for (int peer = 1; peer < ranks; peer++) {
        await_exit(peer);
        GIVES(GASPI_ERROR, gaspi_proc_ping(peer, BLOCK));
        OK(gaspi_proc_kill(peer, BLOCK));
    }
}

static bool is_stopped(pid_t pid) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid);
    FILE *file = fopen(path, "re");
    CHECK(file && fscanf(file, "%*d (%*[^)]) %c", &state) == 1 && fclose(file) == 0);
    return state == 'T';
}

CASE(a_stopped_rank_is_not_dead, 2, OWN_JOB) {
    start();
    create(0, 64);
    exchange(0, 8);
    meet();
    if (me == last) raise(SIGSTOP);
    if (me == 0) {
        UNTIL(is_stopped(pid_of(last)));
        OK(gaspi_write_notify(0, 0, last, 0, 8, 8, 1, 1, 0, TEST));
        gaspi_return_t code = gaspi_wait(0, BRIEF);
        CHECK(code == GASPI_SUCCESS || code == GASPI_TIMEOUT);
        code = gaspi_proc_ping(last, BRIEF);
        CHECK(code == GASPI_SUCCESS || code == GASPI_TIMEOUT);
        code = gaspi_segment_register(0, last, BRIEF);
        CHECK(code == GASPI_SUCCESS || code == GASPI_TIMEOUT);
        TIMES_OUT(gaspi_barrier(ALL, 10 * BRIEF));
        check_all_healthy();
        CHECK(kill(pid_of(last), SIGCONT) == 0);
    }
    settle();
    if (me == last) take(0, 1);
    check_all_healthy();
}

CASE(term_does_not_wait_for_a_stopped_rank, 2, OWN_JOB) {
    gaspi_rank_t neighbours;
    setenv("GASPI_RS_LINK_TIMEOUT", "2", 1);
    start();
    OK(gaspi_proc_local_num(&neighbours));
    bool uses_network = neighbours < ranks || getenv("GASPI_RS_TRANSPORT");
    create(0, 64);
    /* A stopped rank accepts no new connection, so nothing could reach it without one. */
    OK(gaspi_write(0, 0, last, 0, 8, 8, 0, BLOCK));
    settle();
    meet();
    if (me == last) {
        raise(SIGSTOP);
        for (int peer = 0; peer < last; peer++) take(0, 1 + peer);
        check_all_healthy();
        return;
    }
    UNTIL(is_stopped(pid_of(last)));
    OK(gaspi_write_notify(0, 0, last, 0, 8, 8, 1 + me, 1, 0, BLOCK));
    /* On TCP only the target can confirm the write, so term gives up at the link timeout. */
    gaspi_return_t result = gaspi_proc_term(BLOCK);
    CHECK(result == GASPI_SUCCESS || (uses_network && result == GASPI_ERROR));
    if (++*shared_word == last) CHECK(kill(pid_of(last), SIGCONT) == 0);
}

CASE(a_contribution_counts_after_an_exit, 2, DEATHS) {
    long one = 1;
    start();
    if (me == 0) TIMES_OUT(gaspi_barrier(ALL, TEST));
    if (me == 0)
        TIMES_OUT(gaspi_allreduce(&one, &one, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, TEST));
    lose(0, BY_EXIT);
    GIVES(GASPI_ERROR, gaspi_proc_ping(0, BLOCK));
    OK(gaspi_barrier(ALL, BLOCK));
    EQUAL(sum(1, ALL), ranks);
    GIVES(GASPI_ERROR, gaspi_barrier(ALL, BLOCK));
}
