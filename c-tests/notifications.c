/* Setting, finding and resetting notifications. */
#include "support/suite.h"

static gaspi_notification_id_t lowest(gaspi_notification_id_t begin, gaspi_number_t count) {
    gaspi_notification_id_t found;
    OK(gaspi_notify_waitsome(0, begin, count, &found, TEST));
    return found;
}

static gaspi_notification_t reset(gaspi_notification_id_t id) {
    gaspi_notification_t value = 77;
    OK(gaspi_notify_reset(0, id, &value));
    return value;
}

CASE(every_value_arrives_whole, 1, 0) {
    create(0, 8);
    for (int bit = 0; bit <= 32; bit++)
        OK(gaspi_notify(0, next, bit, bit < 32 ? 1u << bit : UINT_MAX, 0, TEST));
    for (int bit = 0; bit <= 32; bit++) EQUAL(take(0, bit), bit < 32 ? 1u << bit : UINT_MAX);
}

CASE(a_new_value_overwrites_the_old, 1, 0) {
    create(0, 8);
    for (int value = 100; value > 2; value--) OK(gaspi_notify(0, next, 5, value, 0, BLOCK));
    OK(gaspi_notify(0, next, 6, 1, 0, BLOCK));
    take(0, 6);
    EQUAL(reset(5), 3);
    EQUAL(reset(5), 0);
}

CASE(waitsome_finds_the_lowest_in_its_range_and_leaves_it_set, 1, 0) {
    const gaspi_notification_id_t set[] = {0, 15, 16, 63, 64, 1000, 4095, 4096, 40000, 65535};
    gaspi_notification_id_t found;
    create(0, 8);
    for (size_t i = COUNT(set); i-- > 0;) OK(gaspi_notify(0, next, set[i], 1, 0, BLOCK));
    settle();
    for (size_t i = 1; i < COUNT(set); i++) {
        gaspi_number_t begin = set[i - 1] + 1, gap = set[i] - begin;
        EQUAL(lowest(begin, 65536 - begin), set[i]);
        EQUAL(lowest(begin, gap + 1), set[i]);
        EQUAL(lowest(set[i], 1), set[i]);
        if (gap > 0) TIMES_OUT(gaspi_notify_waitsome(0, begin, gap, &found, TEST));
    }
    for (size_t i = 0; i < COUNT(set); i++) {
        EQUAL(lowest(0, 65536), set[i]);
        OK(gaspi_notify_reset(0, set[i], NULL));
    }
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 65536, &found, TEST));
}

CASE(waitsome_stores_one_id_and_only_on_success, 1, 0) {
    gaspi_notification_id_t found[3] = {77, 77, 77};
    create(0, 8);
    OK(gaspi_notify_waitsome(0, 0, 0, &found[1], BLOCK));
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 10, &found[1], TEST));
    EQUAL(found[1], 77);
    OK(gaspi_notify(0, me, 3, 1, 0, BLOCK));
    OK(gaspi_notify_waitsome(0, 0, 10, &found[1], BLOCK));
    CHECK(found[0] == 77 && found[1] == 3 && found[2] == 77);
}

CASE(a_whole_segment_is_drained_in_order, 1, 0) {
    create(0, 8);
    int first = 65536 - scaled(65536);
    for (int id = 65535; id >= first; id--) POST(0, gaspi_notify(0, next, id, id + 1, 0, BLOCK));
    settle();
    for (int id = first; id < 65536; id++) {
        EQUAL(lowest(0, 65536), id);
        EQUAL(reset(id), id + 1);
    }
}

CASE(a_sleeping_waiter_is_woken, 2, 0) {
    gaspi_notification_id_t found;
    create(0, 8);
    for (int round = 0; round < 4; round++) {
        if (me == 0) pause_ms(BRIEF);
        for (int peer = 1; me == 0 && peer < ranks; peer++)
            OK(gaspi_notify(0, peer, 20000 * round, 1, 0, BLOCK));
        if (me != 0) OK(gaspi_notify_waitsome(0, 0, 65536, &found, round % 2 ? BLOCK : 600000));
        if (me != 0) EQUAL(reset(20000 * round), 1);
        meet();
    }
}

CASE(a_token_goes_round_by_each_way_of_waiting, 1, 0) {
    gaspi_notification_id_t found;
    create(0, 8);
    for (unsigned lap = 1; lap <= 300; lap++) {
        gaspi_notification_t value = 0;
        if (me == 0) OK(gaspi_notify(0, next, 0, lap, 0, BLOCK));
        if (lap % 3 != 0) POLL(gaspi_notify_waitsome(0, 0, 1, &found, lap % 3 == 1 ? BLOCK : TEST));
        while (value == 0) value = reset(0);
        EQUAL(value, lap);
        if (me != 0) OK(gaspi_notify(0, next, 0, lap, 0, BLOCK));
    }
}

CASE(reset_never_gives_a_value_twice_nor_loses_the_last, 2, 0) {
    gaspi_notification_t highest = scaled(50000);
    create(0, 8);
    for (gaspi_notification_t value = 1; me == last && value <= highest; value++)
        POST(0, gaspi_notify(0, 0, 0, value, 0, BLOCK));
    for (gaspi_notification_t seen = 0, value; me == 0 && seen < highest;) {
        if ((value = reset(0)) == 0) continue;
        CHECK(value > seen);
        seen = value;
    }
    settle();
    EQUAL(reset(0), 0);
}

CASE(a_set_cell_never_times_out, 1, 0) {
    gaspi_notification_id_t found;
    create(0, 8);
    OK(gaspi_notify(0, next, 65535, 1, 0, BLOCK));
    settle();
    for (int i = 0; i < 1000; i++) OK(gaspi_notify_waitsome(0, 0, 65536, &found, i % 2));
}

CASE(errors_in_order, 1, 0) {
    gaspi_notification_id_t found;
    create(0, 8);
    OK(gaspi_notify(0, me, 65535, 1, 0, BLOCK));
    settle();
    GIVES(GASPI_ERR_INV_SEG, gaspi_notify_waitsome(BAD_SEGMENT, 65535, 2, NULL, BLOCK));
    GIVES(GASPI_ERR_NULLPTR, gaspi_notify_waitsome(UNKNOWN_SEGMENT, 65535, 2, &found, BLOCK));
    GIVES(GASPI_ERR_NULLPTR, gaspi_notify_waitsome(0, 65535, 2, NULL, BLOCK));
    GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify_waitsome(0, 65535, 2, &found, BLOCK));
    gaspi_return_t too_many = ABI_1_6 ? GASPI_ERR_INV_NOTIF_ID : GASPI_ERR_INV_NUM;
    GIVES(too_many, gaspi_notify_waitsome(0, 0, 65537, &found, BLOCK));
    GIVES(too_many, gaspi_notify_waitsome(0, 2, UINT_MAX, &found, BLOCK));
    GIVES(GASPI_ERR_INV_SEG, gaspi_notify_reset(BAD_SEGMENT, 0, NULL));
    GIVES(GASPI_ERR_NULLPTR, gaspi_notify_reset(UNKNOWN_SEGMENT, 0, NULL));
#if ABI_1_6
    GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify_waitsome(0, UINT_MAX, 2, &found, BLOCK));
    GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify_reset(0, 65536, NULL));
#endif
    OK(gaspi_segment_delete(0));
    FAILS(gaspi_notify_waitsome(0, 0, 1, &found, BLOCK));
    FAILS(gaspi_notify_reset(0, 0, NULL));
}

#if ABI_1_6
CASE(the_count_is_configurable, 1, DOWN) {
    const gaspi_number_t counts[] = {0, 1, 1001, 3000000};
    gaspi_config_t config = current_config();
    gaspi_notification_id_t found;
    for (size_t i = 0; i < COUNT(counts); i++) {
        gaspi_number_t count = config.notification_num = counts[i];
        start_with(config);
        create(0, 16);
        GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify(0, next, count, 1, 0, BLOCK));
        GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_write_notify(0, 0, next, 0, 8, 8, count, 1, 0, BLOCK));
        GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify_waitsome(0, 0, count + 1, &found, BLOCK));
        GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify_reset(0, count, NULL));
        OK(gaspi_write(0, 0, next, 0, 8, 8, 0, BLOCK));
        if (count > 0) {
            OK(gaspi_write_notify(0, 0, next, 0, 8, 8, count - 1, UINT_MAX, 0, BLOCK));
            OK(gaspi_notify_waitsome(0, 0, count, &found, BLOCK));
            EQUAL(found, count - 1);
            EQUAL(reset(found), UINT_MAX);
        }
        OK(gaspi_proc_term(BLOCK));
    }
}
#else
CASE(the_count_is_fixed, 1, DOWN) {
    gaspi_config_t config = current_config();
    config.notification_num = 10;
    start_with(config);
    EQUAL(number(gaspi_notification_num), 65536);
    create(0, 8);
    OK(gaspi_notify(0, next, 65535, 1, 0, BLOCK));
    take(0, 65535);
}
#endif
