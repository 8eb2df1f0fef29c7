/* Making, committing and deleting groups. */
#include "support/suite.h"

static gaspi_number_t size_of(gaspi_group_t group) {
    gaspi_number_t size;
    OK(gaspi_group_size(group, &size));
    return size;
}

static void check_has_every_rank(gaspi_group_t group) {
    gaspi_rank_t members[MAX_RANKS + 1];
    members[ranks] = 0xa5a5;
    EQUAL(size_of(group), ranks);
    OK(gaspi_group_ranks(group, members));
    for (int rank = 0; rank < ranks; rank++) EQUAL(members[rank], rank);
    EQUAL(members[ranks], 0xa5a5);
}

CASE(group_all_is_ready, 1, 0) {
    EQUAL(number(gaspi_group_num), 1);
    check_has_every_rank(ALL);
    if (me == 0) OK(gaspi_group_commit(ALL, TEST));
    meet();
    OK(gaspi_barrier(ALL, BLOCK));
    OK(gaspi_group_commit(ALL, BLOCK));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_delete(ALL));
    GIVES(GASPI_ERR_INV_RANK, gaspi_group_add(ALL, 0));
}

CASE(create_takes_the_lowest_free_id, 1, 0) {
    gaspi_group_t group;
    for (int id = 1; id < 32; id++) {
        EQUAL(define_group(0, 0, 1), id);
        EQUAL(size_of(id), 0);
        EQUAL(number(gaspi_group_num), id + 1);
    }
    GIVES(GASPI_ERR_NULLPTR, gaspi_group_create(NULL));
    GIVES(GASPI_ERR_MANY_GRP, gaspi_group_create(&group));
    OK(gaspi_group_add(3, 0));
    OK(gaspi_group_delete(7));
    OK(gaspi_group_delete(3));
    EQUAL(number(gaspi_group_num), 30);
    EQUAL(define_group(0, 0, 1), 3);
    EQUAL(size_of(3), 0);
    EQUAL(define_group(0, 0, 1), 7);
}

CASE(members_are_sorted_before_commit, 1, 0) {
    gaspi_group_t group = define_group(1, ranks, 2);
    for (int rank = last; rank >= 0; rank--)
        if (rank % 2 == 0) OK(gaspi_group_add(group, rank));
    check_has_every_rank(group);
    OK(gaspi_group_commit(group, BLOCK));
    check_has_every_rank(group);
}

CASE(ids_are_judged_one_by_one_after_a_delete, 1, 0) {
    gaspi_number_t size;
    gaspi_rank_t members[MAX_RANKS];
    for (int i = 0; i < 3; i++) define_group(0, ranks, 1);
    OK(gaspi_group_delete(1));
    check_has_every_rank(3);
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_size(1, &size));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_ranks(1, members));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_delete(1));
}

CASE(errors_in_order, 1, 0) {
    gaspi_group_t group = define_group(0, 1, 1);
    GIVES(GASPI_ERR_INV_RANK, gaspi_group_add(UNKNOWN_GROUP, ranks));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_add(UNKNOWN_GROUP, 0));
    GIVES(GASPI_ERR_INV_RANK, gaspi_group_add(group, 0));
    EQUAL(size_of(group), 1);
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_commit(UNKNOWN_GROUP, BLOCK));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_delete(UNKNOWN_GROUP));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_size(UNKNOWN_GROUP, NULL));
    GIVES(GASPI_ERR_NULLPTR, gaspi_group_size(group, NULL));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_ranks(UNKNOWN_GROUP, NULL));
    GIVES(GASPI_ERR_NULLPTR, gaspi_group_ranks(group, NULL));
}

CASE(a_group_of_one_commits_at_once, 1, 0) {
    gaspi_group_t group = define_group(me, me + 1, 1);
    OK(gaspi_group_commit(group, TEST));
    OK(gaspi_barrier(group, TEST));
    OK(gaspi_segment_create(0, 8, group, TEST, 0));
}

CASE(a_non_member_may_add_itself_and_commit, 1, 0) {
    gaspi_group_t group = define_group(0, me, 1);
    for (int rank = me + 1; rank < ranks; rank++) OK(gaspi_group_add(group, rank));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_group_commit(group, BLOCK));
    OK(gaspi_group_add(group, me));
    OK(gaspi_group_commit(group, BLOCK));
    EQUAL(sum(1, group), ranks);
}

CASE(commit_waits_for_every_member_and_resumes, 2, 0) {
    gaspi_group_t group = define_group(0, ranks, 1);
    meet();
    if (me != last) {
        TIMES_OUT(gaspi_group_commit(group, TEST));
        TIMES_OUT(gaspi_group_commit(group, BRIEF));
        GIVES(GASPI_ERR_INV_GROUP, gaspi_barrier(group, TEST));
    }
    meet();
    POLL(gaspi_group_commit(group, me % 2 ? BLOCK : TEST));
    if (me == 0) OK(gaspi_group_commit(group, BLOCK));
    EQUAL(sum(1, group), ranks);
    EQUAL(sum(2, commit_group(0, ranks, 1)), 2 * ranks);
}

CASE(only_members_take_part, 3, 0) {
    if (me != 0) EQUAL(sum(1, commit_group(1, ranks, 1)), last);
}

CASE(ids_need_not_agree, 2, 0) {
    for (int i = 0; i < me % 5; i++) commit_group(me, me + 1, 1);
    gaspi_group_t group = commit_group(0, ranks, 1);
    EQUAL(group, me % 5 + 1);
    EQUAL(sum(me, group), ranks * last / 2);
}

CASE(disjoint_groups_share_an_id, 2, 0) {
    gaspi_group_t group = commit_group(me % 2, ranks, 2);
    EQUAL(group, 1);
    for (int i = 0; i < 20 + 10 * (me % 2); i++) EQUAL(sum(i, group), i * size_of(group));
}

CASE(groups_with_the_same_members_are_independent, 2, 0) {
    gaspi_group_t first = commit_group(0, ranks, 1), second = commit_group(0, ranks, 1);
    gaspi_group_t mine = me == 0 ? first : second, other = me == 0 ? second : first;
    TIMES_OUT(gaspi_barrier(mine, TEST));
    meet();
    TIMES_OUT(gaspi_barrier(mine, BRIEF));
    TIMES_OUT(gaspi_barrier(mine, TEST));
    meet();
    for (bool done[2] = {false, false}; !done[0] || !done[1];) {
        done[0] = done[0] || gaspi_barrier(mine, TEST) == GASPI_SUCCESS;
        done[1] = done[1] || gaspi_barrier(other, TEST) == GASPI_SUCCESS;
    }
}

/* {0, 1, 2, 7} and {0, 1, 3, 6} agree in their count, their sum and their exclusive or. */
CASE(commit_compares_the_members_exactly, 8, DOWN) {
    start();
    if (me == 4 || me == 5 || me > 7) return;
    bool first = me == 0 || me == 2 || me == 7;
    gaspi_group_t group = define_group(0, 2, 1);
    OK(gaspi_group_add(group, first ? 2 : 3));
    OK(gaspi_group_add(group, first ? 7 : 6));
    TIMES_OUT(gaspi_group_commit(group, 5 * BRIEF));
}

CASE(overlapping_pairs, 3, 0) {
    for (int low = 0; low < ranks; low++)
        for (int high = low + 1; high < ranks; high++) {
            if (me != low && me != high) continue;
            gaspi_group_t group = commit_group(low, high + 1, high - low);
            EQUAL(sum(me, group), low + high);
            OK(gaspi_group_delete(group));
        }
}

CASE(delete_and_commit_again_without_a_barrier, 1, 0) {
    for (int cycle = 0; cycle < 300; cycle++) {
        int end = cycle % 3 == 2 ? (ranks + 1) / 2 : ranks;
        if (me >= end) continue;
        gaspi_group_t group = commit_group(0, end, 1);
        if (cycle % 2) OK(gaspi_barrier(group, BLOCK));
        if (cycle % 5) EQUAL(sum(cycle, group), cycle * end);
        OK(gaspi_group_delete(group));
    }
}

CASE(a_deleted_group_counts_for_no_new_one, 2, 0) {
    long value = 1000;
    gaspi_group_t group = commit_group(0, ranks, 1);
    if (me != 0) {
        TIMES_OUT(gaspi_barrier(group, TEST));
        TIMES_OUT(gaspi_allreduce(&value, &value, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, TEST));
    }
    OK(gaspi_group_delete(group));
    EQUAL(commit_group(0, ranks, 1), group);
    if (me == 0) TIMES_OUT(gaspi_barrier(group, BRIEF));
    meet();
    OK(gaspi_barrier(group, BLOCK));
    EQUAL(sum(1, group), ranks);
}

CASE(a_new_commit_may_overtake_an_old_group, 2, 0) {
    gaspi_group_t group = commit_group(0, ranks, 1);
    if (me == 0) {
        OK(gaspi_group_delete(group));
        TIMES_OUT(gaspi_group_commit(define_group(0, ranks, 1), TEST));
    }
    meet();
    if (me != 0) {
        TIMES_OUT(gaspi_barrier(group, BRIEF));
        OK(gaspi_group_delete(group));
        define_group(0, ranks, 1);
    }
    OK(gaspi_group_commit(group, BLOCK));
    EQUAL(sum(1, group), ranks);
}

CASE(a_commit_may_be_given_up_and_made_again, 2, 0) {
    if (me == 0) {
        gaspi_group_t group = define_group(0, ranks, 1);
        TIMES_OUT(gaspi_group_commit(group, BRIEF));
        OK(gaspi_group_delete(group));
    }
    meet();
    EQUAL(sum(1, commit_group(0, ranks, 1)), ranks);
}

CASE(all_255_groups_work_at_once, 1, DOWN) {
    gaspi_config_t config = current_config();
    gaspi_group_t group;
    config.group_max = 255;
    start_with(config);
    for (int id = 1; id < 255; id++) EQUAL(commit_group(0, ranks, 1), id);
    GIVES(GASPI_ERR_MANY_GRP, gaspi_group_create(&group));
    for (int id = 254; id >= 0; id--) EQUAL(sum(id, id), id * ranks);
}
