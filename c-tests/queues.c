/* Slots, waiting, and queues made at run time. */
#include "support/suite.h"

#define TAKES(slots, call)                                                                         \
    do {                                                                                           \
        gaspi_number_t before = slots_taken(0);                                                    \
        OK(call);                                                                                  \
        EQUAL(slots_taken(0) - before, slots);                                                     \
    } while (0)

static gaspi_segment_id_t ids[4];
static gaspi_offset_t low[4], high[4] = {32, 40, 48, 56};
static gaspi_size_t two_of_four[4] = {0, 8, 0, 8};
#define LIST 4, ids, high, next, ids, low, two_of_four

static gaspi_queue_id_t new_queue(void) {
    gaspi_queue_id_t queue;
    POLL(gaspi_queue_create(&queue, TEST));
    return queue;
}

CASE(slots_of_each_call, 1, 0) {
    create(0, 64);
    for (gaspi_size_t size = 0; size <= 8; size += 8) {
        TAKES(size > 0, gaspi_write(0, 0, next, 0, 8, size, 0, BLOCK));
        TAKES(size > 0, gaspi_read(0, 0, next, 0, 8, size, 0, BLOCK));
        TAKES(1, gaspi_write_notify(0, 0, next, 0, 8, size, 0, 1, 0, BLOCK));
        TAKES(1, gaspi_read_notify(0, 0, next, 0, 8, size, 0, 0, BLOCK));
    }
    TAKES(1, gaspi_notify(0, next, 0, 1, 0, BLOCK));
    TAKES(2, gaspi_write_list(LIST, 0, BLOCK));
    TAKES(2, gaspi_read_list(LIST, 0, BLOCK));
    TAKES(3, gaspi_write_list_notify(LIST, 0, 0, 1, 0, BLOCK));
    TAKES(3, gaspi_read_list_notify(LIST, 0, 0, 0, BLOCK));
    for (int queue = 1; queue < 8; queue++) EQUAL(slots_taken(queue), 0);
}

CASE(only_wait_frees_slots, 1, 0) {
    gaspi_atomic_value_t old;
    create(0, 64);
    for (int queue = 0; queue < 2; queue++) {
        OK(gaspi_write_notify(0, 0, next, 0, 8, 8, queue, 1, queue, BLOCK));
        take(0, queue);
    }
    TAKES(0, gaspi_barrier(ALL, BLOCK));
    TAKES(0, gaspi_atomic_fetch_add(0, 16, next, 1, &old, BLOCK));
    sum(1, ALL);
    create(1, 8);
    EQUAL(slots_taken(0), 1);
    OK(gaspi_wait(0, BLOCK));
    EQUAL(slots_taken(0), 0);
    EQUAL(slots_taken(1), 1);
}

CASE(a_request_fits_whole_or_not_at_all, 1, 0) {
    create(0, 64);
    for (int round = 0; round < 3; round++) {
        for (int i = 0; i < 1022; i++) OK(gaspi_write_notify(0, 0, next, 0, 8, 8, 0, 1, 0, TEST));
        GIVES(GASPI_QUEUE_FULL, gaspi_write_list_notify(LIST, 0, 0, 1, 0, BLOCK));
        GIVES(GASPI_QUEUE_FULL, gaspi_read_list_notify(LIST, 0, 0, 0, BLOCK));
        TAKES(1, gaspi_notify(0, next, 0, 1, 0, BLOCK));
        GIVES(GASPI_QUEUE_FULL, gaspi_write_list(LIST, 0, BLOCK));
        TAKES(1, gaspi_write_notify(0, 0, next, 0, 8, 8, 0, 1, 0, BLOCK));
        GIVES(GASPI_QUEUE_FULL, gaspi_write(0, 0, next, 0, 8, 8, 0, BLOCK));
        GIVES(GASPI_QUEUE_FULL, gaspi_write_notify(0, 0, next, 0, 8, 0, 0, 1, 0, BLOCK));
        TAKES(0, gaspi_write(0, 0, next, 0, 8, 0, 0, BLOCK));
        EQUAL(slots_taken(0), 1024);
        check_all_healthy();
        OK(gaspi_notify(0, next, 0, 1, 1, BLOCK));
        OK(gaspi_wait(0, BLOCK));
    }
}

CASE(an_empty_queue_is_waited_for_at_once, 1, 0) {
    for (int queue = 0; queue < 8; queue++) OK(gaspi_wait(queue, TEST));
}

CASE(polling_wait_gets_there, 1, 0) {
    char *data = create(0, 8 * MIB);
    fill(data, 4 * MIB, me);
    meet();
    OK(gaspi_read(0, 4 * MIB, next, 0, 0, 4 * MIB, 0, TEST));
    POLL(gaspi_wait(0, TEST));
    EQUAL(slots_taken(0), 0);
    HOLDS(data + 4 * MIB, 4 * MIB, next);
}

CASE(purge_empties_the_queue, 1, 0) {
    create(0, 2 * MIB);
    create(1, 64);
    OK(gaspi_queue_purge(0, TEST));
    for (int i = 0; i < 10; i++) OK(gaspi_write(0, 0, next, 0, MIB, MIB, 0, BLOCK));
    OK(gaspi_queue_purge(0, BLOCK));
    EQUAL(slots_taken(0), 0);
    OK(gaspi_wait(0, BLOCK));
    exchange(1, 32);
}

CASE(create_is_local_and_stops_at_sixteen, 1, 0) {
    gaspi_queue_id_t queue;
    create(0, 8);
    for (int id = 8; me == 0 && id < 16; id++) {
        EQUAL(new_queue(), id);
        EQUAL(number(gaspi_queue_num), id + 1);
        for (int peer = 0; peer < ranks; peer++) OK(gaspi_notify(0, peer, id, 1, id, TEST));
        EQUAL(slots_taken(id), ranks);
        OK(gaspi_wait(id, BLOCK));
    }
    if (me == 0) GIVES(GASPI_ERR_NULLPTR, gaspi_queue_create(NULL, BLOCK));
    if (me == 0) GIVES(GASPI_ERROR, gaspi_queue_create(&queue, BLOCK));
    meet();
    for (int id = 8; id < 16; id++) take(0, id);
}

CASE(create_takes_the_lowest_free_id, 1, 0) {
    gaspi_number_t size;
    create(0, 64);
    EQUAL(new_queue(), 8);
    OK(gaspi_queue_delete(5));
    OK(gaspi_queue_delete(0));
    EQUAL(number(gaspi_queue_num), 7);
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_queue_delete(5));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_wait(5, BLOCK));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_queue_size(5, &size));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_write(0, 0, next, 0, 8, 8, 5, BLOCK));
    OK(gaspi_wait(8, TEST));
    EQUAL(new_queue(), 0);
    EQUAL(new_queue(), 5);
    EQUAL(new_queue(), 9);
    exchange(0, 32);
}

CASE(delete_loses_no_request, 1, 0) {
    char *data = create(0, 2 * MIB);
    gaspi_queue_id_t queue = new_queue();
    fill(data, MIB, me);
    OK(gaspi_write_notify(0, 0, next, 0, MIB, MIB, 0, 1, queue, BLOCK));
    OK(gaspi_queue_delete(queue));
    EQUAL(new_queue(), queue);
    EQUAL(slots_taken(queue), 0);
    take(0, 0);
    HOLDS(data + MIB, MIB, previous);
}

CASE(errors_in_order, 1, 0) {
    const gaspi_queue_id_t bad[] = {8, 16, 255};
    for (size_t i = 0; i < COUNT(bad); i++) {
        GIVES(GASPI_ERR_INV_QUEUE, gaspi_wait(bad[i], TEST));
        GIVES(GASPI_ERR_INV_QUEUE, gaspi_queue_size(bad[i], NULL));
        GIVES(GASPI_ERR_INV_QUEUE, gaspi_queue_delete(bad[i]));
        GIVES(GASPI_ERR_INV_QUEUE, gaspi_queue_purge(bad[i], TEST));
    }
    GIVES(GASPI_ERR_NULLPTR, gaspi_queue_size(0, NULL));
    GIVES(GASPI_ERR_NULLPTR, gaspi_queue_create(NULL, BLOCK));
    EQUAL(number(gaspi_queue_num), 8);
}

CASE(sixteen_queues_of_the_largest_size, 1, DOWN) {
    gaspi_config_t config = current_config();
    config.queue_num = 16;
    config.queue_size_max = 4096;
    start_with(config);
    char *data = create(0, MIB);
    fill(data, MIB / 2, me);
    for (size_t i = 0; i < 16 * 4096; i++)
        OK(gaspi_write(0, 8 * i, next, 0, MIB / 2 + 8 * i, 8, i % 16, TEST));
    for (int queue = 0; queue < 16; queue++) {
        GIVES(GASPI_QUEUE_FULL, gaspi_notify(0, next, 0, 1, queue, BLOCK));
        OK(gaspi_wait(queue, BLOCK));
    }
    settle();
    HOLDS(data + MIB / 2, MIB / 2, previous);
}

CASE(one_queue_of_one_slot, 1, DOWN) {
    gaspi_config_t config = current_config();
    config.queue_num = config.queue_size_max = 1;
    start_with(config);
    create(0, 64);
    for (int i = 0; i < 3; i++) exchange(0, 32);
    GIVES(GASPI_QUEUE_FULL, gaspi_write_list(LIST, 0, BLOCK));
}
