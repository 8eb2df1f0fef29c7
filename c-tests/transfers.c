/* Writes, reads and their lists: what they move, and in which order. */
#include "support/suite.h"

static const gaspi_size_t sizes[] = {1,    2,    3,    7,     8,     9,     15,    16,     17,
                                     31,   32,   33,   63,    64,    65,    255,   1000,   4095,
                                     4096, 4097, 8193, 16385, 65535, 65536, 65537, MIB + 1};

struct list {
    gaspi_number_t count;
    gaspi_segment_id_t local[255], remote[255];
    gaspi_offset_t local_offset[255], remote_offset[255];
    gaspi_size_t size[255];
};
#define LIST(it, rank)                                                                             \
    it.count, it.local, it.local_offset, rank, it.remote, it.remote_offset, it.size

static void append(struct list *list, int local, gaspi_offset_t local_offset, int remote,
                   gaspi_offset_t remote_offset, gaspi_size_t size) {
    gaspi_number_t i = list->count++;
    list->local[i] = local, list->local_offset[i] = local_offset;
    list->remote[i] = remote, list->remote_offset[i] = remote_offset;
    list->size[i] = size;
}

/* Moves every size between unaligned offsets, and checks the bytes on either side too. */
static void move_every_size(bool reading, bool notifying) {
    char *source = create(0, 2 * MIB), *target = create(1, 2 * MIB);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        gaspi_size_t size = sizes[i], from = i % 5, to = 64 + i % 7;
        fill(source + from, size, i + me);
        memset(target, 0, to + size + 64);
        meet();
        if (!reading && !notifying) OK(gaspi_write(0, from, next, 1, to, size, 0, TEST));
        if (reading && !notifying) OK(gaspi_read(1, to, next, 0, from, size, 0, TEST));
        if (!reading && notifying)
            OK(gaspi_write_notify(0, from, next, 1, to, size, i, 9, 0, TEST));
        if (reading && notifying) OK(gaspi_read_notify(1, to, next, 0, from, size, i, 0, TEST));
        if (notifying) EQUAL(take(1, i), reading ? 1 : 9);
        if (!notifying) OK(gaspi_wait(0, BLOCK));
        if (!notifying && !reading) OK(gaspi_barrier(ALL, BLOCK));
        HOLDS(target + to, size, i + (reading ? next : previous));
        ALL_ARE(0, target, to);
        ALL_ARE(0, target + to + size, 64);
        settle();
    }
    gaspi_notification_id_t found;
    for (int id = 0; id < 2; id++) TIMES_OUT(gaspi_notify_waitsome(id, 0, 65536, &found, TEST));
}

CASE(write_of_every_size, 1, 0) {
    move_every_size(false, false);
}

CASE(read_of_every_size, 1, 0) {
    move_every_size(true, false);
}

CASE(write_notify_of_every_size, 1, 0) {
    move_every_size(false, true);
}

CASE(read_notify_of_every_size, 1, 0) {
    move_every_size(true, true);
}

/* 255 pieces over two pairs of segments, in reverse order, with empty ones first and last. */
static void move_a_list(bool reading, bool notifying) {
    enum { STRIDE = 20000 };
    char *data[4];
    for (int id = 0; id < 4; id++) data[id] = create(id, 255 * STRIDE);
    create(4, 0);
    struct list list = {0}, kept;
    for (int i = 0; i < 255; i++) {
        gaspi_size_t size = i % 127 == 0 ? 0 : i % 50 == 1 ? STRIDE - 1 : i;
        fill(data[i % 2] + i * STRIDE, size, i + me);
        if (reading) append(&list, 2 + i % 2, (254 - i) * STRIDE, i % 2, i * STRIDE, size);
        if (!reading) append(&list, i % 2, i * STRIDE, 2 + i % 2, (254 - i) * STRIDE, size);
    }
    kept = list;
    meet();
    if (!reading && !notifying) OK(gaspi_write_list(LIST(list, next), 0, TEST));
    if (reading && !notifying) OK(gaspi_read_list(LIST(list, next), 0, TEST));
    if (!reading && notifying) OK(gaspi_write_list_notify(LIST(list, next), 4, 5, 9, 0, TEST));
    if (reading && notifying) OK(gaspi_read_list_notify(LIST(list, next), 4, 5, 0, TEST));
    memset(&list, 0xff, sizeof list);
    if (notifying) EQUAL(take(4, 5), reading ? 1 : 9);
    if (!notifying) settle();
    for (int i = 254; i >= 0; i--) {
        char *piece = data[2 + i % 2] + (254 - i) * STRIDE;
        HOLDS(piece, kept.size[i], i + (reading ? next : previous));
        EQUAL(piece[kept.size[i]], 0);
    }
}

CASE(write_list, 1, 0) {
    move_a_list(false, false);
}

CASE(read_list, 1, 0) {
    move_a_list(true, false);
}

CASE(write_list_notify, 1, 0) {
    move_a_list(false, true);
}

CASE(read_list_notify, 1, 0) {
    move_a_list(true, true);
}

static gaspi_return_t post_list(bool reading, struct list *list) {
    return reading ? gaspi_read_list_notify(LIST((*list), next), 1, 5, 0, TEST)
                   : gaspi_write_list_notify(LIST((*list), next), 1, 5, 1, 0, TEST);
}

/* Pieces of one size, or of two in turn, from segment 0 to the very end of segment 1. */
CASE(lists_between_two_segments, 1, 0) {
    enum { STRIDE = 128, PIECES = 37, BYTES = PIECES * STRIDE };
    static const int lengths[][2] = {{1, 1}, {4, 4}, {8, 8}, {16, 16}, {24, 24}, {99, 99}, {8, 4}};
    char *source = create(0, BYTES), *target = create(1, BYTES);
    for (size_t run = 0; run < 2 * COUNT(lengths); run++) {
        bool reading = run % 2;
        struct list list = {0};
        memset(target, 0, BYTES);
        for (int i = 0; i < PIECES; i++) {
            gaspi_size_t size = lengths[run / 2][i % 2], from = i * STRIDE + 1;
            gaspi_offset_t to = BYTES - i * STRIDE - size;
            fill(source + from, size, i + me);
            append(&list, reading, reading ? to : from, !reading, reading ? from : to, size);
        }
        meet();
        OK(post_list(reading, &list));
        EQUAL(take(1, 5), 1);
        for (int i = 0; i < PIECES; i++) {
            char *stretch = target + BYTES - (i + 1) * STRIDE;
            HOLDS(stretch + STRIDE - list.size[i], list.size[i], i + (reading ? next : previous));
            ALL_ARE(0, stretch, STRIDE - list.size[i]);
        }
        settle();

        /* One bad piece anywhere refuses them all. */
        memset(target, 0, BYTES);
        meet();
        for (int i = 0; i < 4 * PIECES; i++) {
            struct list bad = list;
            gaspi_offset_t *offsets = i % 2 ? bad.local_offset : bad.remote_offset;
            offsets[i / 4] = i % 4 < 2 ? BYTES - bad.size[i / 4] + 1 : -bad.size[i / 4];
            FAILS(post_list(reading, &bad));
        }
        EQUAL(slots_taken(0), 0);
        settle();
        ALL_ARE(0, target, BYTES);
        meet();
    }
}

CASE(read_notifications_are_set_at_the_reader, 2, 0) {
    gaspi_notification_id_t found;
    struct list list = {0};
    create(0, 8);
    OK(gaspi_segment_alloc(78, 8, 0));
    append(&list, 78, 0, 0, 0, 8);
    if (me == 0) {
        OK(gaspi_read_notify(78, 0, last, 0, 0, 8, 1, 0, BLOCK));
        OK(gaspi_read_list_notify(LIST(list, last), 78, 2, 0, BLOCK));
        EQUAL(take(78, 1), 1);
        EQUAL(take(78, 2), 1);
    }
    settle();
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 8, &found, TEST));
    TIMES_OUT(gaspi_notify_waitsome(78, 0, 8, &found, TEST));
}

CASE(empty_transfers_still_notify, 1, 0) {
    char *data = create(0, 64);
    struct list list = {0};
    fill(data, 64, me);
    for (int length = 0; length < 3; length++) {
        gaspi_offset_t offset = 32 * length;
        OK(gaspi_write(0, offset, next, 0, offset, 0, 0, BLOCK));
        OK(gaspi_read(0, offset, next, 0, offset, 0, 0, BLOCK));
        OK(gaspi_write_list(LIST(list, next), 0, BLOCK));
        OK(gaspi_read_list(LIST(list, next), 0, BLOCK));
        OK(gaspi_write_notify(0, offset, next, 0, offset, 0, 0, 7, 0, BLOCK));
        OK(gaspi_read_notify(0, offset, next, 0, offset, 0, 1, 0, BLOCK));
        OK(gaspi_write_list_notify(LIST(list, next), 0, 2, 7, 0, BLOCK));
        OK(gaspi_read_list_notify(LIST(list, next), 0, 3, 0, BLOCK));
        for (int id = 0; id < 4; id++) EQUAL(take(0, id), id % 2 ? 1 : 7);
        settle();
        append(&list, 0, 64, 0, 64, 0);
    }
    HOLDS(data, 64, me);
}

CASE(own_rank_with_overlap, 1, 0) {
    char *data = create(0, 2 * MIB);
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (int shift = -3; shift <= 3; shift += 3)
            for (int reading = 0; reading < 2; reading++) {
                fill(data + 8, sizes[i], i);
                if (reading) OK(gaspi_read(0, 8 + shift, me, 0, 8, sizes[i], 0, BLOCK));
                if (!reading) OK(gaspi_write(0, 8, me, 0, 8 + shift, sizes[i], 0, BLOCK));
                OK(gaspi_wait(0, BLOCK));
                HOLDS(data + 8 + shift, sizes[i], i);
            }
}

CASE(all_to_all, 1, 0) {
    enum { PART = 30000 };
    char *out = create(0, PART * ranks), *in = create(1, PART * ranks);
    for (int peer = 0; peer < ranks; peer++) {
        fill(out + PART * peer, PART, me * ranks + peer);
        OK(gaspi_write_notify(0, PART * peer, peer, 1, PART * me, PART, me, 1, peer % 8, BLOCK));
    }
    for (int i = 0; i < ranks; i++) {
        gaspi_notification_id_t peer;
        OK(gaspi_notify_waitsome(1, 0, ranks, &peer, BLOCK));
        take(1, peer);
        HOLDS(in + PART * peer, PART, peer * ranks + me);
    }
}

CASE(a_notification_follows_earlier_writes_to_any_segment, 1, 0) {
    char *out = create(0, MIB), *large = create(1, MIB), *small = create(2, 8);
    struct list list = {0};
    create(3, 8);
    append(&list, 0, 0, 3, 0, 8);
    for (int round = 0; round < 32; round++) {
        gaspi_size_t size = MIB >> (round / 8 * 3);
        gaspi_notification_t value = 0;
        fill(out, size, round + me);
        OK(gaspi_write(0, 0, next, 1, 0, size, 3, BLOCK));
        OK(gaspi_write(0, 0, next, 2, 0, 8, 3, BLOCK));
        if (round % 4 == 3) OK(gaspi_wait(3, BLOCK));
        if (round % 4 == 1) OK(gaspi_write_notify(0, 0, next, 3, 0, 8, 0, 1, 3, BLOCK));
        else if (round % 4 == 2) OK(gaspi_write_list_notify(LIST(list, next), 3, 0, 1, 3, BLOCK));
        else OK(gaspi_notify(3, next, 0, 1, 3, BLOCK));
        if (round / 4 % 2) take(3, 0);
        else
            while (value == 0) OK(gaspi_notify_reset(3, 0, &value));
        HOLDS(large, size, round + previous);
        HOLDS(small, 8, round + previous);
        OK(gaspi_wait(3, BLOCK));
        meet();
    }
}

CASE(a_source_may_be_reused_after_wait, 1, 0) {
    char *out = create(0, 2 * MIB), *in = create(1, 4 * MIB);
    gaspi_offset_t at = 0;
    for (size_t i = 0; i < COUNT(sizes); at += sizes[i++]) {
        fill(out, sizes[i], i + me);
        OK(gaspi_write_notify(0, 0, next, 1, at, sizes[i], i, 1, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        memset(out, 0, sizes[i]);
    }
    for (size_t i = COUNT(sizes); i-- > 0;) {
        take(1, i);
        HOLDS(in + (at -= sizes[i]), sizes[i], i + previous);
    }
}

CASE(plain_writes_have_arrived_after_wait, 1, 0) {
    char *data = create(0, 4 * MIB);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        fill(data, sizes[i], i + me);
        OK(gaspi_write(0, 0, next, 0, 2 * MIB, sizes[i], 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        meet();
        HOLDS(data + 2 * MIB, sizes[i], i + previous);
        meet();
    }
}

CASE(notified_writes_have_arrived_after_wait_and_a_collective, 1, 0) {
    enum { PART = 200000 };
    char *out = create(0, PART), *in = create(1, PART * ranks);
    for (int round = 0; round < 12; round++) {
        gaspi_size_t size = round % 3 ? PART : 8;
        gaspi_notification_t value;
        fill(out, size, round + me);
        for (int peer = 0; peer < ranks; peer++)
            OK(gaspi_write_notify(0, 0, peer, 1, PART * me, size, me, 1, 5, BLOCK));
        OK(gaspi_wait(5, BLOCK));
        if (round % 2) OK(gaspi_barrier(ALL, BLOCK));
        else sum(0, ALL);
        for (int peer = 0; peer < ranks; peer++) {
            OK(gaspi_notify_reset(1, peer, &value));
            EQUAL(value, 1);
            HOLDS(in + PART * peer, size, round + peer);
        }
        meet();
    }
}

CASE(writes_on_one_queue_apply_in_order, 1, 0) {
    char *out = create(0, 2 * MIB), *in = create(1, MIB);
    memset(out, 1, MIB);
    memset(out + MIB, 2, MIB);
    const gaspi_size_t mixed[] = {8, 3000, 70000, MIB};
    for (int pair = 0; pair < 16; pair++) {
        gaspi_size_t first = mixed[pair / 4], second = mixed[pair % 4];
        /* A burst, so that small writes are packed where the transport does that. */
        for (int i = 0; i < 20; i++) OK(gaspi_write(0, 0, next, 1, 0, 8, 0, BLOCK));
        OK(gaspi_write(0, 0, next, 1, 0, first, 0, BLOCK));
        OK(gaspi_write(0, MIB, next, 1, 0, second, 0, BLOCK));
        settle();
        ALL_ARE(2, in, second);
        if (first > second) ALL_ARE(1, in + second, first - second);
        meet();
    }
}

CASE(a_full_queue_of_large_transfers_is_accepted, 1, 0) {
    gaspi_size_t size = ranks > 4 ? 64 * KIB : 64 * KIB + scaled(192 * KIB);
    char *data = create(0, 3 * size);
    fill(data, size, me);
    meet();
    for (int i = 0; i < 1024; i++) {
        OK(gaspi_write(0, 0, next, 0, size, size, 0, TEST));
        OK(gaspi_read(0, 2 * size, next, 0, 0, size, 1, TEST));
    }
    OK(gaspi_wait(1, BLOCK));
    settle();
    HOLDS(data + size, size, previous);
    HOLDS(data + 2 * size, size, next);
}

CASE(exactly_the_largest_transfer, 2, LARGE) {
    char *data = create(0, GIB + 1);
    for (size_t at = 0; me == 0 && at < GIB; at += 16 * MIB) fill(data + at, 4096, at);
    if (me == 0) {
        data[GIB - 1] = 1;
        GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write(0, 0, last, 0, 0, GIB + 1, 0, BLOCK));
        OK(gaspi_write_notify(0, 0, last, 0, 1, GIB, 0, 1, 0, BLOCK));
    }
    if (me == last) {
        take(0, 0);
        EQUAL(data[GIB], 1);
        for (size_t at = 0; at < GIB; at += 16 * MIB) HOLDS(data + at + 1, 4096, at);
    }
    settle();
    if (me == last) {
        OK(gaspi_read(0, 0, 0, 0, 0, GIB, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        EQUAL(data[GIB - 1], 1);
        for (size_t at = 0; at < GIB; at += 16 * MIB) HOLDS(data + at, 4096, at);
    }
}
