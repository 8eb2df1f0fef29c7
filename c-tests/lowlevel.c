/* Completion of single requests. */
#include "support/suite.h"

#include <GASPI_Lowlevel.h>

enum { MOST = 32 };
static gaspi_tag_t tags[MOST];
static gaspi_status_t statuses[MOST];

static gaspi_number_t harvest(gaspi_number_t most) {
    gaspi_number_t completed;
    OK(gaspi_request_wait(0, most, &completed, tags, statuses, BLOCK));
    return completed;
}

static gaspi_return_t submit_write(gaspi_tag_t tag, gaspi_rank_t rank, gaspi_timeout_t timeout) {
    return gaspi_operation_submit(GASPI_OP_WRITE, tag, 0, 0, rank, 0, 8, 8, 0, 0, 0, timeout);
}

/* Operation k moves the words from 8k to 8k + 1 between the halves, and has notification k. */
CASE(each_operation_is_its_plain_call_and_completes_once, 1, 0) {
    long *words = create(0, 2048);
    for (int i = 0; i < 128; i++) words[i] = 1000 * me + i + 1;
    meet();
    for (int k = GASPI_OP_WRITE; k <= GASPI_OP_READ_LIST_NOTIFY; k++) {
        bool reads = k == GASPI_OP_READ || k == GASPI_OP_READ_NOTIFY || k == GASPI_OP_READ_LIST ||
                     k == GASPI_OP_READ_LIST_NOTIFY;
        gaspi_segment_id_t ids[2] = {0};
        gaspi_offset_t from[] = {64 * k, 64 * k + 8}, to[] = {1024 + 64 * k, 1032 + 64 * k};
        gaspi_offset_t *local = reads ? to : from, *remote = reads ? from : to;
        gaspi_size_t sizes[] = {8, 8};
        gaspi_rank_t peer = reads ? previous : next;
        gaspi_number_t requests;
        OK(gaspi_operation_get_num_requests(k, 2, &requests));
        EQUAL(requests, 1);
        if (k < GASPI_OP_WRITE_LIST)
            OK(gaspi_operation_submit(k, 1ull << (40 + k), 0, *local, peer, 0, *remote, 16, k, 9, 0,
                                      TEST));
        else
            OK(gaspi_operation_list_submit(k, 1ull << (40 + k), 2, ids, local, peer, ids, remote,
                                           sizes, 0, k, 9, 0, TEST));
        EQUAL(slots_taken(0), k + 1);
    }
    EQUAL(harvest(MOST), 9);
    gaspi_tag_t seen = 0;
    for (int i = 0; i < 9; i++) {
        seen |= tags[i];
        OK(statuses[i].error);
    }
    EQUAL(seen, 0x1ffull << 40);
    EQUAL(slots_taken(0), 0);
    OK(gaspi_barrier(ALL, BLOCK));
    const gaspi_notification_t values[] = {0, 0, 9, 9, 1, 0, 0, 9, 1};
    for (int k = 0; k < 9; k++) {
        gaspi_notification_t value;
        OK(gaspi_notify_reset(0, k, &value));
        EQUAL(value, values[k]);
        EQUAL(words[129 + 8 * k], k == GASPI_OP_NOTIFY ? 0 : 1000 * previous + 8 * k + 2);
    }
}

CASE(a_wait_keeps_tagged_completions, 1, 0) {
    create(0, 16);
    OK(gaspi_write(0, 0, next, 0, 8, 8, 0, TEST));
    OK(submit_write(5, next, TEST));
    OK(gaspi_operation_submit(GASPI_OP_READ, 6, 0, 0, next, 0, 0, 0, 0, 0, 0, TEST));
    OK(gaspi_wait(0, BLOCK));
    EQUAL(slots_taken(0), 2);
    EQUAL(harvest(1), 1);
    EQUAL(tags[0], 5);
    EQUAL(harvest(MOST), 1);
    EQUAL(tags[0], 6);
    EQUAL(harvest(MOST), 0);
    settle();
}

CASE(plain_posts_complete_with_the_null_tag, 1, 0) {
    create(0, 16);
    OK(gaspi_write(0, 0, next, 0, 8, 8, 0, TEST));
    OK(gaspi_notify(0, next, 0, 1, 0, TEST));
    OK(submit_write(GASPI_TAG_NULL, next, TEST));
    gaspi_number_t total = 0, completed;
    while (total < 3) {
        gaspi_return_t code = gaspi_request_wait(0, 2, &completed, tags, statuses, TEST);
        CHECK(code == GASPI_SUCCESS || (code == GASPI_TIMEOUT && completed < 2));
        for (gaspi_number_t i = 0; i < completed; i++) EQUAL(tags[i], GASPI_TAG_NULL);
        total += completed;
    }
    EQUAL(total, 3);
    EQUAL(slots_taken(0), 0);
    settle();
}

CASE(a_plain_read_is_in_place_when_it_is_handed_out, 1, DOWN) {
    start();
    char *data = create(0, 4 * MIB);
    fill(data, 2 * MIB, me);
    meet();
    /* Nothing that was known of these two may count for the read. */
    for (int i = 0; i < 2; i++) OK(gaspi_notify(0, next, 0, 1, 0, TEST));
    EQUAL(harvest(1), 1);
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_read(0, 2 * MIB, next, 0, 0, 2 * MIB, 0, TEST));
    EQUAL(harvest(1), 1);
    HOLDS(data + 2 * MIB, 2 * MIB, next);
    settle();
}

enum { SUBMITS = 3000 };

static void submit_or_harvest(int thread) {
    for (int i = 1; thread == 0 && i <= SUBMITS; i++) OK(submit_write(i, next, BLOCK));
    unsigned long total = 0;
    for (gaspi_number_t got = 0, count; thread == 1 && got < SUBMITS; got += count) {
        count = harvest(MOST);
        for (gaspi_number_t i = 0; i < count; i++) total += tags[i];
        if (count == 0) usleep(100);
    }
    if (thread == 1) EQUAL(total, SUBMITS * (SUBMITS + 1ul) / 2);
}

CASE(a_blocking_submit_waits_for_a_slot, 1, 0) {
    create(0, 16);
    gaspi_number_t slots = number(gaspi_queue_size_max);
    for (gaspi_number_t i = 0; i < slots; i++) OK(submit_write(1, next, TEST));
    GIVES(GASPI_QUEUE_FULL, submit_write(1, next, BRIEF));
    GIVES(GASPI_QUEUE_FULL, gaspi_write(0, 0, next, 0, 8, 8, 0, BLOCK));
    while (harvest(MOST) > 0) {}
    in_threads(2, submit_or_harvest);
    settle();
}

CASE(a_missing_queue_is_refused_silently, 1, 0) {
    gaspi_number_t completed = 7;
    create(0, 16);
    capture_stderr();
    GIVES(GASPI_ERR_INV_QUEUE,
          gaspi_request_wait(UNKNOWN_QUEUE, 1, &completed, tags, statuses, TEST));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_operation_submit(GASPI_OP_WRITE, 1, 0, 0, next, 0, 8, 8, 0, 0,
                                                      UNKNOWN_QUEUE, TEST));
    EQUAL(strlen(captured_stderr()), 0);
    EQUAL(completed, 0);
    GIVES(GASPI_ERROR,
          gaspi_operation_submit(GASPI_OP_WRITE_LIST, 1, 0, 0, next, 0, 8, 8, 0, 0, 0, TEST));
}

CASE(only_the_request_to_a_dead_rank_fails, 2, DEATHS) {
    start();
    create(0, 16);
    if (me == last) {
        pass_and_leave();
        exit(0);
    }
    await_exit(last);
    OK(submit_write(1, last, TEST));
    OK(submit_write(2, 0, TEST));
    EQUAL(harvest(MOST), 2);
    for (int i = 0; i < 2; i++)
        GIVES(tags[i] == 1 ? GASPI_ERROR : GASPI_SUCCESS, statuses[i].error);
    OK(gaspi_wait(0, BLOCK));
    meet();
}
