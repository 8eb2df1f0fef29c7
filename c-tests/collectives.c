/* Barriers, and the rules that all collectives share. */
#include "support/suite.h"

static gaspi_return_t try_sum(long *in, long *out, gaspi_group_t group, gaspi_timeout_t timeout) {
    return gaspi_allreduce(in, out, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, timeout);
}

CASE(nobody_leaves_a_barrier_before_all_have_entered, 1, 0) {
    gaspi_group_t groups[] = {ALL, commit_group(0, ranks, 1)};
    for (unsigned long round = 1; round <= 500; round++) {
        ++*shared_word;
        POLL(gaspi_barrier(groups[round / 3 % 2], (round + me) % 4 ? BLOCK : TEST));
        CHECK(*shared_word >= round * ranks);
    }
}

CASE(a_barrier_resumes_whichever_member_is_late, 2, 0) {
    for (int late = 0; late < ranks; late++) {
        for (int i = 0; me != late && i < 4; i++) TIMES_OUT(gaspi_barrier(ALL, i % 2));
        meet();
        OK(gaspi_barrier(ALL, BLOCK));
    }
}

CASE(a_reduction_takes_its_input_at_the_first_call, 2, 0) {
    for (int user = 0; user < 2; user++) {
        long in = me + 1, out = -1;
#define REDUCE(timeout)                                                                            \
    (user ? gaspi_allreduce_user(&in, &out, 1, 8, add_longs, NULL, ALL, timeout)                   \
          : try_sum(&in, &out, ALL, timeout))
        for (int i = 0; me != last && i < 2; i++) {
            TIMES_OUT(REDUCE(i * BRIEF));
            EQUAL(out, -1);
            in = 1000000;
        }
        meet();
        gaspi_return_t code;
        while ((code = REDUCE(TEST)) == GASPI_TIMEOUT) EQUAL(out, -1);
        OK(code);
        EQUAL(out, ranks * (ranks + 1) / 2);
    }
}

CASE(the_output_goes_to_the_buffer_of_the_last_call, 2, 0) {
    long in = 1, first = -1, second = -1;
    if (me != 0) TIMES_OUT(try_sum(&in, &first, ALL, TEST));
    meet();
    OK(try_sum(&in, &second, ALL, BLOCK));
    EQUAL(second, ranks);
    EQUAL(first, -1);
}

CASE(an_abandoned_collective_disturbs_nothing_else, 2, 0) {
    long value = 1;
    gaspi_group_t group = commit_group(0, ranks, 1), other = commit_group(0, ranks, 1);
    OK(gaspi_barrier(group, BLOCK));
    if (me % 2) TIMES_OUT(gaspi_barrier(group, TEST));
    else TIMES_OUT(try_sum(&value, &value, group, TEST));
    EQUAL(sum(1, other), ranks);
    OK(gaspi_barrier(ALL, BLOCK));
    OK(gaspi_group_delete(group));
    OK(gaspi_barrier(other, BLOCK));
}

CASE(a_barrier_and_a_reduction_overlap, 2, 0) {
    long in = 1, out = 0;
    if (me == 0) TIMES_OUT(gaspi_barrier(ALL, TEST));
    meet();
    EQUAL(sum(2, ALL), 2 * ranks);
    OK(gaspi_barrier(ALL, BLOCK));
    if (me == last) TIMES_OUT(try_sum(&in, &out, ALL, TEST));
    meet();
    OK(gaspi_barrier(ALL, BLOCK));
    OK(try_sum(&in, &out, ALL, BLOCK));
    EQUAL(out, ranks);
}

CASE(segment_creation_leaves_a_pending_barrier_alone, 2, 0) {
    if (me != last) TIMES_OUT(gaspi_barrier(ALL, TEST));
    create(0, 64);
    if (me != last) TIMES_OUT(gaspi_barrier(ALL, BRIEF));
    meet();
    OK(gaspi_barrier(ALL, BLOCK));
    exchange(0, 32);
}

CASE(a_reduction_of_nothing_only_synchronises, 1, 0) {
    long in = 1, out = -1;
    if (me == last) pause_ms(BRIEF);
    ++*shared_word;
    OK(gaspi_allreduce(&in, &out, 0, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, BLOCK));
    EQUAL(*shared_word, ranks);
    OK(gaspi_allreduce_user(&in, &out, 0, 8, add_longs, NULL, ALL, BLOCK));
    EQUAL(out, -1);
}

CASE(every_group_size, 2, 0) {
    for (int first = 0; first <= me; first++) {
        gaspi_group_t group = commit_group(first, ranks, 1);
        for (int i = 0; i < 5; i++) {
            OK(gaspi_barrier(group, BLOCK));
            EQUAL(sum(1l << me % 60, group), (1l << ranks) - (1l << first));
        }
        OK(gaspi_group_delete(group));
    }
}

CASE(errors_in_order, 1, 0) {
    long buffer[256] = {0};
    gaspi_group_t uncommitted = define_group(0, ranks, 1);
#define BOTH_GIVE(code, in, out, count, group)                                                     \
    GIVES(code, gaspi_allreduce(in, out, count, GASPI_OP_SUM, GASPI_TYPE_INT, group, BLOCK));      \
    GIVES(code, gaspi_allreduce_user(in, out, count, 4000, add_longs, NULL, group, BLOCK))
    /* One rank alone is refused, which must not put it out of step. */
    if (me == 0) {
        GIVES(GASPI_ERR_INV_GROUP, gaspi_barrier(UNKNOWN_GROUP, BLOCK));
        GIVES(GASPI_ERR_INV_GROUP, gaspi_barrier(uncommitted, BLOCK));
        BOTH_GIVE(GASPI_ERR_NULLPTR, NULL, buffer, 256, UNKNOWN_GROUP);
        BOTH_GIVE(GASPI_ERR_NULLPTR, buffer, NULL, 256, UNKNOWN_GROUP);
        BOTH_GIVE(GASPI_ERR_INV_GROUP, buffer, buffer, 256, UNKNOWN_GROUP);
        BOTH_GIVE(GASPI_ERR_INV_GROUP, buffer, buffer, 1, uncommitted);
        BOTH_GIVE(GASPI_ERR_INV_NUM, buffer, buffer, 256, ALL);
        BOTH_GIVE(GASPI_ERR_INV_NUM, buffer, buffer, UINT_MAX, ALL);
        const gaspi_size_t sizes[] = {1021, 1ul << 32, 1ul << 63, ULONG_MAX};
        for (size_t i = 0; i < COUNT(sizes); i++)
            GIVES(GASPI_ERR_INV_SIZE,
                  gaspi_allreduce_user(buffer, buffer, 2, sizes[i], add_longs, NULL, ALL, BLOCK));
        GIVES(GASPI_ERR_NULLPTR,
              gaspi_allreduce_user(buffer, buffer, 1, 8, NULL, NULL, ALL, BLOCK));
        GIVES(GASPI_ERROR, gaspi_allreduce(buffer, buffer, 1, 3, GASPI_TYPE_INT, ALL, BLOCK));
        GIVES(GASPI_ERROR, gaspi_allreduce(buffer, buffer, 1, -1, GASPI_TYPE_INT, ALL, BLOCK));
        GIVES(GASPI_ERROR, gaspi_allreduce(buffer, buffer, 1, GASPI_OP_SUM, 6, ALL, BLOCK));
    }
    EQUAL(sum(1, ALL), ranks);
    OK(gaspi_allreduce_user(buffer, buffer, 1, 2040, add_longs, NULL, ALL, BLOCK));
}

CASE(one_kind_of_reduction_does_not_resume_the_other, 2, 0) {
    long in = 1, out = 0;
    gaspi_group_t group = commit_group(0, ranks, 1);
    if (me == 0) {
        TIMES_OUT(try_sum(&in, &out, group, TEST));
        GIVES(GASPI_ERR_ACTIVE_COLL,
              gaspi_allreduce_user(&in, &out, 1, 8, add_longs, NULL, group, TEST));
    }
    meet();
    OK(try_sum(&in, &out, group, BLOCK));
    EQUAL(out, ranks);
}
