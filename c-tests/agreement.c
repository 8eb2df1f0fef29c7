/* Collectives whose members disagree, or whose threads call them in another order on each rank. */
#include "support/suite.h"

#include <GASPI_Rs.h>
#include <math.h>
#include <sys/prctl.h>

#define SUM GASPI_OP_SUM
#define LONG GASPI_TYPE_LONG

enum { GUARD = 0x5a };

static long in[64 * KIB], out[COUNT(in)];

/* A member that fails deletes the group, as a program would, and that ends the others' waits. */
static void some_member_says(const char *words, gaspi_return_t code, gaspi_group_t group) {
    const char *message = "";
    if (code != GASPI_SUCCESS) {
        GIVES(GASPI_ERROR, code);
        OK(gaspi_rs_last_error(&message));
    }
    char odd_rank[16];
    snprintf(odd_rank, sizeof odd_rank, "rank %d ", last);
    bool says = strstr(message, words) && strstr(message, odd_rank);
    OK(gaspi_group_delete(group));
    CHECK(sum(says, ALL) > 0);
}

/* The last rank is the odd one. */
#define DISAGREE(words, call)                                                                      \
    do {                                                                                           \
        gaspi_group_t group = commit_group(0, ranks, 1);                                           \
        bool odd = me == last;                                                                     \
        some_member_says(words, (reach(HERE), call), group);                                       \
    } while (0)

CASE(a_reduction_names_what_differs, 2, 0) {
    DISAGREE("MAX", gaspi_allreduce(in, out, 1, odd ? GASPI_OP_MAX : SUM, LONG, group, BLOCK));
    DISAGREE("DOUBLE",
             gaspi_allreduce(in, out, 1, SUM, odd ? GASPI_TYPE_DOUBLE : LONG, group, BLOCK));
    DISAGREE("count 200", gaspi_allreduce(in, out, odd ? 200 : 1, SUM, LONG, group, BLOCK));
    DISAGREE("allreduce_user",
             odd ? gaspi_allreduce_user(in, out, 1, 8, add_longs, NULL, group, BLOCK)
                 : gaspi_allreduce(in, out, 1, SUM, LONG, group, BLOCK));
}

CASE(a_collective_of_any_size_names_what_differs, 2, 0) {
    for (size_t n = 1; n <= COUNT(in); n *= 256) {
        DISAGREE("root", gaspi_rs_broadcast(out, 8 * n, odd ? last : 0, group, BLOCK));
        DISAGREE("size 7", gaspi_rs_broadcast(out, odd ? 7 : 8 * n, 0, group, BLOCK));
        DISAGREE("root", gaspi_rs_reduce(in, out, n, SUM, LONG, odd ? last : 0, group, BLOCK));
        DISAGREE("MIN",
                 gaspi_rs_allreduce(in, out, n, odd ? GASPI_OP_MIN : SUM, LONG, group, BLOCK));
        DISAGREE("count 2", gaspi_rs_scan(in, out, odd ? 2 : n, SUM, LONG, group, BLOCK));
        DISAGREE("scan",
                 (odd ? gaspi_rs_scan : gaspi_rs_allreduce)(in, out, n, SUM, LONG, group, BLOCK));
    }
}

/* The last rank sends more than rank 0 has room for. */
CASE(sizes_that_disagree_write_nothing_out_of_bounds, 2, 0) {
    for (size_t size = 8; size * ranks < sizeof in / 2; size *= 64) {
        gaspi_size_t even[MAX_RANKS], more[MAX_RANKS];
        for (int member = 0; member < ranks; member++) even[member] = more[member] = size;
        char *end = (char *)out + ranks * size;
        memset(out, GUARD, sizeof out);
        more[0] = size + 5;
        DISAGREE("bytes", gaspi_rs_alltoallv(in, odd ? more : even, out, even, group, BLOCK));
        ALL_ARE(GUARD, end, 64);
        more[0] = size, more[last] = size + 5;
        DISAGREE("size", gaspi_rs_allgatherv(in, out, odd ? more : even, group, BLOCK));
        ALL_ARE(GUARD, end + (me == last ? 5 : 0), 64);
    }
}

CASE(a_minimum_or_maximum_keeps_a_nan, 1, 0) {
    const gaspi_operation_t operations[] = {GASPI_OP_MIN, GASPI_OP_MAX};
    enum { N = 37 };
    for (int holder = 0; holder < ranks; holder++)
        for (size_t i = 0; i < COUNT(operations); i++) {
            double doubles[N];
            float floats[N];
            for (int at = 0; at < N; at++)
                floats[at] = doubles[at] = me == holder && at % 2 ? NAN : at;
            OK(gaspi_allreduce(doubles, doubles, N, operations[i], GASPI_TYPE_DOUBLE, ALL, BLOCK));
            OK(gaspi_rs_allreduce(floats, floats, N, operations[i], GASPI_TYPE_FLOAT, ALL, BLOCK));
            for (int at = 0; at < N; at++)
                CHECK(at % 2 ? isnan(doubles[at]) && isnan(floats[at])
                             : doubles[at] == at && floats[at] == at);
        }
}

static gaspi_group_t pair[2];

/* Odd ranks begin with the second group, and even ranks with the first. */
static void commit_crosswise(int thread) {
    if (thread != me % 2) pause_ms(5 * BRIEF);
    OK(gaspi_group_commit(pair[thread], BLOCK));
    EQUAL(sum(thread ? 1000 : 1, pair[thread]), (thread ? 1000 : 1) * ranks);
}

CASE(threads_commit_equal_groups_in_either_order, 2, 0) {
    for (int i = 0; i < 2; i++) pair[i] = define_group(0, ranks, 1);
    in_threads(2, commit_crosswise);
}

static void commit_equal_groups_from_one_thread(void) {
    start();
    for (int i = 0; i < 2; i++) pair[(i + me) % 2] = define_group(0, ranks, 1);
    for (int i = 0; i < 2; i++) OK(gaspi_group_commit(pair[i], BLOCK));
    for (int i = 0; i < 2; i++) EQUAL(sum(i + 1, pair[i]), (i + 1) * ranks);
}

CASE(one_thread_pairs_equal_groups_by_the_order_of_its_commits, 2, OWN_JOB) {
    commit_equal_groups_from_one_thread();
}

CASE(a_program_may_be_named_like_the_librarys_threads, 2, OWN_JOB) {
    EQUAL(prctl(PR_SET_NAME, "gaspi-solver"), 0);
    commit_equal_groups_from_one_thread();
}

static void create_crosswise(int thread) {
    if (thread != me % 2) pause_ms(5 * BRIEF);
    OK(gaspi_segment_create(thread, 64 << thread, ALL, BLOCK, GASPI_MEM_INITIALIZED));
    for (int rank = 0; rank < ranks; rank++) EQUAL(size_on(thread, rank), 64u << thread);
}

CASE(threads_create_segments_in_either_order, 2, 0) {
    in_threads(2, create_crosswise);
}

CASE(a_blocking_collective_fails_once_a_member_has_deleted_the_group, 2, 0) {
    for (int deleter = 0; deleter < ranks; deleter++) {
        gaspi_group_t group = commit_group(0, ranks, 1);
        if (me != deleter) GIVES(GASPI_ERROR, gaspi_barrier(group, BLOCK));
        OK(gaspi_group_delete(group));
        meet();
    }
    check_all_healthy();
}

CASE(deleting_a_group_whose_commit_succeeded_only_elsewhere_fails_the_others, 2, 0) {
    gaspi_group_t group = define_group(0, ranks, 1);
    if (me == 0) TIMES_OUT(gaspi_group_commit(group, BRIEF));
    meet();
    if (me != 0) OK(gaspi_group_commit(group, BLOCK));
    meet();
    if (me != 0) GIVES(GASPI_ERROR, gaspi_barrier(group, BLOCK));
    OK(gaspi_group_delete(group));
}

/* Between nodes a member passes partial results on, which it must also do between its calls. */
CASE(a_polled_collective_advances_without_further_calls, 2, 0) {
    for (int poller = 0; poller < ranks; poller++) {
        bool is_done = me == poller && gaspi_barrier(ALL, TEST) == GASPI_SUCCESS;
        meet();
        if (me != poller) OK(gaspi_barrier(ALL, BLOCK));
        meet();
        if (me == poller && !is_done) POLL(gaspi_barrier(ALL, TEST));
    }
}

/* Rank 1 has left to regroup, so the barrier can never complete. */
CASE(a_death_after_contributing_fails_a_barrier_that_stays_incomplete, 3, DEATHS) {
    start();
    if (me == last) {
        TIMES_OUT(gaspi_barrier(ALL, 20 * BRIEF));
        pass_and_leave();
        raise(SIGKILL);
    }
    if (me != 1) GIVES(GASPI_ERROR, gaspi_barrier(ALL, BLOCK));
    UNTIL(state_of(last) == GASPI_STATE_CORRUPT);
    EQUAL(sum(1, commit_group(0, last, 1)), last);
}

static void split_and_check(gaspi_group_t parent, int colour, int first, int step,
                            gaspi_timeout_t timeout) {
    gaspi_group_t group;
    gaspi_rank_t members[MAX_RANKS];
    gaspi_number_t size;
    POLL(gaspi_rs_group_split(parent, colour, &group, timeout));
    OK(gaspi_group_size(group, &size));
    OK(gaspi_group_ranks(group, members));
    EQUAL(size, (ranks - first + step - 1) / step);
    for (gaspi_number_t i = 0; i < size; i++) EQUAL(members[i], first + i * step);
    EQUAL(sum(1, group), size);
}

CASE(a_split_gives_each_colour_a_committed_group, 1, 0) {
    split_and_check(ALL, me % 2, me % 2, 2, BLOCK);
    split_and_check(ALL, -(me % 3), me % 3, 3, TEST);
    split_and_check(commit_group(me % 2, ranks, 2), me % 4, me % 4, 4, BLOCK);
}

CASE(a_split_by_node_gives_the_local_ranks, 1, 0) {
    gaspi_group_t node;
    gaspi_rank_t local_ranks;
    OK(gaspi_rs_group_split(ALL, GASPI_RS_COLOUR_NODE, &node, BLOCK));
    OK(gaspi_proc_local_num(&local_ranks));
    EQUAL(sum(1, node), local_ranks);
}
