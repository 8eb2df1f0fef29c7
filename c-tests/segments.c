/* Allocating, registering, creating and deleting segments. */
#include "support/suite.h"

static gaspi_segment_id_t lowest_free(void) {
    gaspi_segment_id_t id;
    OK(gaspi_segment_avail_local(&id));
    return id;
}

static void check_no_notification(gaspi_segment_id_t id) {
    gaspi_notification_id_t found;
    TIMES_OUT(gaspi_notify_waitsome(id, 0, 65536, &found, TEST));
}

CASE(memory_is_zeroed_aligned_and_exact, 1, 0) {
    const gaspi_size_t sizes[] = {1, 7, 4095, 4096, 4097, MIB + 1};
    for (size_t i = 0; i < 2 * COUNT(sizes); i++) {
        gaspi_size_t size = sizes[i / 2];
        char *data = create(0, size);
        EQUAL((uintptr_t)data % sysconf(_SC_PAGESIZE), 0);
        EQUAL(size_on(0, me), size);
        ALL_ARE(0, data, size);
        memset(data, 0xff, size);
        check_no_notification(0);
        OK(gaspi_notify(0, me, 0, 1, 0, BLOCK));
        OK(gaspi_notify(0, me, 65535, 1, 0, BLOCK));
        take(0, 65535);
        ALL_ARE(0xff, data, size);
        OK(gaspi_segment_delete(0));
    }
}

CASE(sizes_differ_between_ranks, 1, 0) {
    create(0, 100 + me);
    for (int peer = 0; peer < ranks; peer++) {
        EQUAL(size_on(0, peer), 100 + peer);
        OK(gaspi_write(0, 0, peer, 0, 99 + peer, 1, 0, BLOCK));
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write(0, 0, peer, 0, 99 + peer, 2, 0, BLOCK));
    }
}

CASE(size_zero_has_notifications_only, 1, 0) {
    create(0, 0);
    OK(gaspi_segment_alloc(1, 0, 0));
    OK(gaspi_segment_register(1, next, BLOCK));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(1, 8, 0));
    EQUAL(number(gaspi_segment_num), 2);
    EQUAL(size_on(0, next), 0);
    OK(gaspi_notify(0, next, 1, 5, 0, BLOCK));
    OK(gaspi_write_notify(0, 0, next, 0, 0, 0, 2, 6, 0, BLOCK));
    EQUAL(take(0, 1), 5);
    EQUAL(take(0, 2), 6);
    GIVES(GASPI_ERR_INV_LOC_OFF, gaspi_write(0, 0, next, 0, 0, 1, 0, BLOCK));
}

CASE(memory_serves_system_calls, 1, 0) {
    char *data = create(0, 8192);
    int ends[2];
    fill(data, 4096, 1);
    CHECK(pipe(ends) == 0);
    EQUAL(write(ends[1], data, 4096), 4096);
    EQUAL(read(ends[0], data + 4096, 4096), 4096);
    HOLDS(data + 4096, 4096, 1);
    CHECK(close(ends[0]) == 0 && close(ends[1]) == 0);
}

CASE(count_list_and_lowest_free_id, 1, 0) {
    static char bound[8];
    gaspi_segment_id_t ids[5] = {99, 99, 99, 99, 99};
    EQUAL(number(gaspi_segment_num), 0);
    OK(gaspi_segment_list(0, ids));
    OK(gaspi_segment_alloc(200, 8, 0));
    OK(gaspi_segment_bind(1, bound, 8, 0));
    OK(gaspi_segment_alloc(2, 8, 0));
    EQUAL(number(gaspi_segment_num), 3);
    for (int i = 0; i < 2; i++) EQUAL(lowest_free(), 0);
    OK(gaspi_segment_list(2, ids));
    CHECK(ids[0] == 1 && ids[1] == 2 && ids[2] == 99);
    OK(gaspi_segment_list(5, ids));
    CHECK(ids[2] == 200 && ids[3] == 99);
    OK(gaspi_segment_alloc(0, 8, 0));
    EQUAL(lowest_free(), 3);
    OK(gaspi_segment_delete(1));
    EQUAL(lowest_free(), 1);
    EQUAL(number(gaspi_segment_num), 3);
}

CASE(all_255_exist_at_once, 1, DOWN) {
    gaspi_segment_id_t ids[255];
    start();
    for (int id = 254; id >= 0; id--) create(id, 16 + id);
    OK(gaspi_segment_list(255, ids));
    for (int id = 0; id < 255; id++) {
        EQUAL(ids[id], id);
        exchange(id, 8);
    }
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_avail_local(NULL));
    GIVES(GASPI_ERR_MANY_SEG, gaspi_segment_avail_local(ids));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(255, 8, 0));
    GIVES(GASPI_ERR_MANY_SEG, gaspi_segment_alloc(0, 8, 0));
}

CASE(an_id_in_use_is_refused_without_communication, 1, 0) {
    char *data = create(0, 64), other[8];
    fill(data, 64, 1);
    if (me == 0) {
        GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(0, 64, 1));
        GIVES(GASPI_ERR_INV_SEG, gaspi_segment_bind(0, other, 8, 0));
        GIVES(GASPI_ERR_INV_SEG, gaspi_segment_create(0, 64, ALL, BLOCK, 1));
        GIVES(GASPI_ERR_INV_SEG, gaspi_segment_use(0, other, 8, ALL, BLOCK, 0));
    }
    CHECK(pointer_of(0) == data);
    HOLDS(data, 64, 1);
    meet();
    exchange(0, 32);
    create(1, 8);
}

CASE(errors_in_order, 1, 0) {
    void *pointer;
    gaspi_size_t size;
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(BAD_SEGMENT, ULONG_MAX, 0));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_segment_create(BAD_SEGMENT, 8, UNKNOWN_GROUP, BLOCK, 0));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_create(BAD_SEGMENT, 8, ALL, BLOCK, 0));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_segment_create(0, 8, define_group(0, ranks, 1), BLOCK, 0));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_segment_use(0, &size, 8, UNKNOWN_GROUP, BLOCK, 0));
    GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_alloc(0, ULONG_MAX, 0));
    EQUAL(number(gaspi_segment_num), 0);

    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_register(BAD_SEGMENT, ranks, BLOCK));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_delete(BAD_SEGMENT));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_ptr(BAD_SEGMENT, NULL));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_size(BAD_SEGMENT, me, NULL));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_register(UNKNOWN_SEGMENT, ranks, BLOCK));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_delete(UNKNOWN_SEGMENT));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_ptr(UNKNOWN_SEGMENT, &pointer));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(UNKNOWN_SEGMENT, next, &size));

    OK(gaspi_segment_alloc(0, 8, 0));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_alloc(0, ULONG_MAX, 0));
    FAILS(gaspi_segment_size(0, ranks, &size));
    OK(gaspi_segment_delete(0));
    GIVES(GASPI_ERR_INV_RANK, gaspi_segment_register(0, ranks, BLOCK));
    GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_register(0, next, BLOCK));
    GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_delete(0));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_ptr(0, NULL));
    GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_ptr(0, &pointer));
    GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(0, me, NULL));
    GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_size(0, me, &size));
}

CASE(register_is_one_sided_and_for_one_rank, 2, DOWN) {
    gaspi_size_t size;
    gaspi_atomic_value_t old;
    void *pointer;
    start();
    OK(gaspi_segment_alloc(me == 0 ? 5 : 6, 64, GASPI_MEM_INITIALIZED));
    meet();
    if (me != 0) GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(5, 0, &size));
    if (me != 0) GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_size(6, 0, &size));
    if (me != 0) GIVES(GASPI_ERR_INV_REM_OFF, gaspi_write(6, 0, 0, 6, 0, 8, 0, BLOCK));
    if (me != 0) GIVES(GASPI_ERR_INV_REM_OFF, gaspi_atomic_fetch_add(6, 0, 0, 1, &old, TEST));
    meet();
    if (me == 0) POLL(gaspi_segment_register(5, last, TEST));
    meet();
    if (me == last) {
        EQUAL(size_on(5, 0), 64);
        EQUAL(number(gaspi_segment_num), 1);
        GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_ptr(5, &pointer));
        GIVES(GASPI_ERR_INV_LOC_OFF, gaspi_write(5, 0, 0, 5, 0, 8, 0, BLOCK));
        fill(pointer_of(6), 64, 1);
        OK(gaspi_write_notify(6, 0, 0, 5, 0, 64, 0, 1, 0, BLOCK));
    } else if (me == 0) {
        take(5, 0);
        HOLDS(pointer_of(5), 64, 1);
        GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_size(5, last, &size));
    } else {
        GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(5, 0, &size));
    }
}

CASE(own_rank_needs_no_registration, 1, 0) {
    OK(gaspi_segment_alloc(77, 64, GASPI_MEM_INITIALIZED));
    char *data = pointer_of(77);
    fill(data, 32, 1);
    OK(gaspi_write_notify(77, 0, me, 77, 32, 32, 0, 1, 0, BLOCK));
    take(77, 0);
    HOLDS(data + 32, 32, 1);
    OK(gaspi_segment_register(77, me, BLOCK));
}

CASE(a_view_changes_only_by_a_new_registration, 2, 0) {
    fill(create(1, 64), 64, me);
    create(0, 32);
    OK(gaspi_segment_delete(0));
    OK(gaspi_segment_alloc(0, 64, GASPI_MEM_INITIALIZED));
    meet();
    EQUAL(size_on(0, next), 32);
    OK(gaspi_write_notify(1, 0, next, 0, 0, 32, 0, 1, 0, BLOCK));
    settle();
    ALL_ARE(0, pointer_of(0), 64);
    check_no_notification(0);
    for (int i = 0; i < 2; i++) OK(gaspi_segment_register(0, previous, BLOCK));
    meet();
    EQUAL(size_on(0, next), 64);
    OK(gaspi_write_notify(1, 0, next, 0, 0, 64, 0, 2, 0, BLOCK));
    EQUAL(take(0, 0), 2);
    HOLDS(pointer_of(0), 64, previous);
}

CASE(create_involves_only_members, 3, DOWN) {
    gaspi_size_t size;
    start();
    if (me != 0) {
        OK(gaspi_segment_create(0, 8, commit_group(1, ranks, 1), BLOCK, 0));
        for (int peer = 1; peer < ranks; peer++) OK(gaspi_notify(0, peer, me, 1, 0, BLOCK));
        for (int peer = 1; peer < ranks; peer++) take(0, peer);
        GIVES(GASPI_ERR_INV_SEGSIZE, gaspi_segment_size(0, 0, &size));
    }
    meet();
    if (me == 0) GIVES(GASPI_ERR_NULLPTR, gaspi_segment_size(0, 1, &size));
}

CASE(create_and_use_resume_after_a_timeout, 2, 0) {
    static char bound[64];
    for (int i = 0; me != last && i < 3; i++)
        TIMES_OUT(gaspi_segment_create(0, 64, ALL, i * BRIEF, GASPI_MEM_INITIALIZED));
    meet();
    POLL(gaspi_segment_create(0, 64, ALL, me % 2 ? BLOCK : TEST, GASPI_MEM_INITIALIZED));
    GIVES(GASPI_ERR_INV_SEG, gaspi_segment_create(0, 64, ALL, TEST, GASPI_MEM_INITIALIZED));
    exchange(0, 32);
    for (int i = 0; me != 0 && i < 2; i++)
        TIMES_OUT(gaspi_segment_use(1, bound, 64, ALL, i * BRIEF, 0));
    meet();
    POLL(gaspi_segment_use(1, bound, 64, ALL, TEST, 0));
    exchange(1, 32);
    EQUAL(number(gaspi_segment_num), 2);
}

/* Another thread of a member may hear of the new segment before that member's call has returned. */
CASE(create_returns_only_once_every_member_knows_the_segment, 2, 0) {
    for (gaspi_size_t size = 64; size <= 128; size += 64) {
        bool returned = false;
        if (me == last) TIMES_OUT(gaspi_segment_create(0, size, ALL, TEST, 0));
        meet();
        if (me != last) returned = gaspi_segment_create(0, size, ALL, BRIEF, 0) == GASPI_SUCCESS;
        if (me == 0) *shared_word = returned;
        meet();
        if (me == last && *shared_word) EQUAL(size_on(0, 0), size);
        if (!returned) create(0, size);
        exchange(0, size / 2);
        OK(gaspi_segment_delete(0));
    }
}

CASE(create_succeeds_when_a_member_has_contributed_and_left, 2, DOWN) {
    start();
    if (me == last) TIMES_OUT(gaspi_segment_create(0, 64, ALL, TEST, 0));
    if (me == last) OK(gaspi_proc_term(BLOCK));
    meet();
    if (me != last) create(0, 64);
    if (me != last) EQUAL(size_on(0, last), 64);
}

CASE(delete_keeps_the_view_of_the_peers, 2, 0) {
    char *data = create(0, 8 * ranks);
    fill(create(1, 8), 8, me);
    if (me != 0) {
        OK(gaspi_segment_delete(0));
        EQUAL(size_on(0, 0), 8 * ranks);
        OK(gaspi_write(1, 0, 0, 0, 8 * me, 8, 0, BLOCK));
        OK(gaspi_notify(0, 0, me, 1, 0, BLOCK));
    }
    for (int peer = 1; me == 0 && peer < ranks; peer++) {
        take(0, peer);
        HOLDS(data + 8 * peer, 8, peer);
    }
}

CASE(delete_finishes_unwaited_requests, 1, 0) {
    char *data = create(0, 4 * MIB);
    fill(data, 2 * MIB, me);
    meet();
    for (int id = 1; id <= 2; id++) OK(gaspi_segment_alloc(id, 2 * MIB, 0));
    fill(pointer_of(1), 2 * MIB, me + 100);
    OK(gaspi_write_notify(1, 0, next, 0, 2 * MIB, 2 * MIB, 0, 1, 0, BLOCK));
    OK(gaspi_segment_delete(1));
    OK(gaspi_read(2, 0, next, 0, 0, 2 * MIB, 1, BLOCK));
    OK(gaspi_segment_delete(2));
    take(0, 0);
    HOLDS(data + 2 * MIB, 2 * MIB, previous + 100);
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_wait(1, BLOCK));
}

CASE(late_requests_to_a_deleted_segment, 2, 0) {
    gaspi_atomic_value_t old;
    create(0, MIB);
    create(1, MIB);
    /* One segment has been used before its deletion, the other has not. */
    exchange(0, 8);
    for (int id = 0; me == 0 && id < 2; id++) OK(gaspi_segment_delete(id));
    meet();
    for (int id = 0; me != 0 && id < 2; id++) {
        OK(gaspi_write(id, 0, 0, id, 0, MIB, 0, BLOCK));
        OK(gaspi_write_notify(id, 0, 0, id, 0, 8, 0, 1, 0, BLOCK));
        OK(gaspi_notify(id, 0, 0, 1, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        for (gaspi_size_t size = 8; size <= MIB; size *= MIB / 8) {
            OK(gaspi_read(id, 0, 0, id, 0, size, 0, BLOCK));
            GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
        }
        FAILS(gaspi_atomic_fetch_add(id, 0, 0, 1, &old, BLOCK));
    }
    create(2, 2 * MIB);
    exchange(2, MIB);
}

CASE(an_id_is_reused_without_a_barrier, 1, 0) {
    gaspi_group_t other = commit_group(0, ranks, 1);
    for (int cycle = 0, cycles = scaled(400); cycle < cycles; cycle++) {
        gaspi_size_t size = 1 + cycle * 7919 % 20000;
        gaspi_notification_t stale;
        OK(gaspi_segment_create(0, 2 * size, cycle % 3 ? ALL : other, BLOCK, 1));
        char *data = pointer_of(0);
        ALL_ARE(0, data, size);
        OK(gaspi_notify_reset(0, 1 + (cycle + 1) % 2, &stale));
        EQUAL(stale, 0);
        fill(data, size, cycle + me);
        OK(gaspi_write_notify(0, 0, next, 0, size, size, 0, cycle + 1, 0, BLOCK));
        OK(gaspi_notify(0, next, 1 + cycle % 2, 1, 0, BLOCK));
        EQUAL(take(0, 0), cycle + 1);
        HOLDS(data + size, size, cycle + previous);
        if (cycle % 2) OK(gaspi_wait(0, BLOCK));
        OK(gaspi_segment_delete(0));
    }
}

CASE(a_new_registration_survives_the_delete_of_the_old_segment, 2, 0) {
    create(0, 16);
    if (me == 0) {
        OK(gaspi_segment_delete(0));
        TIMES_OUT(gaspi_segment_create(0, 4000, ALL, BRIEF, 1));
    }
    meet();
    if (me != 0) OK(gaspi_segment_delete(0));
    create(0, 4000);
    exchange(0, 2000);
}

CASE(offsets_pass_four_gibibytes, 1, LARGE) {
    const gaspi_offset_t far = 4 * GIB + 4096;
    gaspi_atomic_value_t old;
    char *data = create(0, 5 * GIB);
    EQUAL(size_on(0, next), 5 * GIB);
    fill(data + far, MIB, me);
    OK(gaspi_write(0, far, next, 0, 4 * GIB - 50, 100, 0, BLOCK));
    OK(gaspi_write(0, far, next, 0, 5 * GIB - MIB, MIB, 0, BLOCK));
    OK(gaspi_atomic_fetch_add(0, far - 8, next, 7, &old, BLOCK));
    settle();
    HOLDS(data + 4 * GIB - 50, 100, previous);
    HOLDS(data + 5 * GIB - MIB, MIB, previous);
    EQUAL(*(long *)(data + far - 8), 7);
    OK(gaspi_read(0, far + MIB, next, 0, far, MIB, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    HOLDS(data + far + MIB, MIB, next);
    ALL_ARE(0, data, 3 * MIB);
}

CASE(members_may_give_different_ids_and_mix_create_with_use, 2, 0) {
    static char bound[8];
    gaspi_segment_id_t mine = 100 + me % 2, theirs = 100 + next % 2;
    if (me % 2) OK(gaspi_segment_use(mine, bound, 8, ALL, BLOCK, 0));
    else OK(gaspi_segment_create(mine, 8, ALL, BLOCK, 0));
    EQUAL(size_on(theirs, next), 8);
    OK(gaspi_notify(theirs, next, 0, 1, 0, BLOCK));
    take(mine, 0);
}

CASE(a_timed_out_create_may_be_abandoned_with_its_group, 2, 0) {
    gaspi_group_t group = commit_group(0, ranks, 1);
    if (me != last) TIMES_OUT(gaspi_segment_create(0, 8, group, BRIEF, 0));
    if (me != last) OK(gaspi_segment_delete(0));
    OK(gaspi_group_delete(group));
    OK(gaspi_segment_create(0, 64, commit_group(0, ranks, 1), BLOCK, 0));
    exchange(0, 32);
}

/* As programs must with GPI-2, where the same call cannot be repeated. The others call only once. */
CASE(a_timed_out_create_may_be_replaced_by_another, 2, 0) {
    for (int way = 0; way < 6; way++) {
        bool gives_up = way < 3 ? me == 0 : me != last, deletes = way % 3 != 0;
        gaspi_segment_id_t id = way % 3 == 2;
        for (int attempt = 1; gives_up && attempt <= 2; attempt++) {
            TIMES_OUT(gaspi_segment_create(0, attempt, ALL, BRIEF, 0));
            if (deletes) OK(gaspi_segment_delete(0));
        }
        meet();
        create(id, 64);
        for (gaspi_rank_t rank = 0; rank < ranks; rank++) EQUAL(size_on(id, rank), 64);
        exchange(id, 32);
        OK(gaspi_segment_delete(id));
        meet();
    }
}

/* Rank 0 has played its whole part when it gives up, so the others may get through without it. */
CASE(a_create_may_be_replaced_at_its_last_step, 2, 0) {
    if (me != 0) TIMES_OUT(gaspi_segment_create(0, 64, ALL, BRIEF, 0));
    meet();
    if (me == 0) TIMES_OUT(gaspi_segment_create(0, 8, ALL, 10 * BRIEF, 0));
    if (me == 0) OK(gaspi_segment_delete(0));
    meet();
    create(0, 64);
    UNTIL(size_on(0, 0) == 64);
    exchange(0, 32);
}
