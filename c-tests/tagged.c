/* Tagged send, receive and probe. */
#include "support/suite.h"

#include <GASPI_Rs.h>

#define ANY GASPI_RS_ANY_RANK
#define ANY_TAG 0, ULONG_MAX

static void check_nothing_waits(void) {
    gaspi_rs_message_t message;
    meet();
    TIMES_OUT(gaspi_rs_probe(ANY, ANY_TAG, &message, BRIEF));
}

/* Neither segment is registered. */
static void send_and_receive(gaspi_segment_id_t id, char *data, gaspi_size_t size,
                             gaspi_timeout_t timeout) {
    gaspi_rs_message_t message;
    if (me == last) {
        fill(data + 1, size, size);
        POLL(gaspi_rs_send(id, 1, size, 0, size, timeout));
        memset(data, 0, size + 1);
    } else if (me == 0) {
        memset(data, 0xa5, size + 4);
        POLL(gaspi_rs_receive(id, 3, size + 1, ANY, ANY_TAG, &message, timeout));
        CHECK(message.source == last && message.tag == size && message.size == size);
        HOLDS(data + 3, size, size);
        CHECK(data[2] == (char)0xa5 && data[3 + size] == (char)0xa5);
    }
}

static void send_every_size(char *memory) {
    const gaspi_size_t sizes[] = {0, 1, 8, 4096, 4097, 65536, MIB + 1};
    gaspi_segment_id_t id = me == 0 ? 0 : 79;
    OK(gaspi_segment_bind(id, memory, 2 * MIB, 0));
    for (size_t i = 0; i < 2 * COUNT(sizes); i++)
        send_and_receive(id, pointer_of(id), sizes[i / 2], i % 2 ? TEST : BLOCK);
    check_nothing_waits();
    OK(gaspi_segment_delete(id));
}

CASE(every_size_blocking_and_polled, 2, 0) {
    send_every_size(NULL);
}

CASE(on_the_programs_own_memory, 2, 0) {
    char *heap = malloc(2 * MIB);
    send_every_size(heap);
    free(heap);
}

CASE(a_large_one, 2, LARGE) {
    OK(gaspi_segment_alloc(0, 257 * MIB, 0));
    send_and_receive(0, pointer_of(0), 256 * MIB, BLOCK);
}

CASE(a_receive_takes_the_oldest_match, 1, 0) {
    const unsigned long tags[] = {0x11, 0x21, 0x12, 0x11, ULONG_MAX};
    long *word = create(0, 16);
    for (*word = 0; *word < 5; ++*word) OK(gaspi_rs_send(0, 0, 8, next, tags[*word], BLOCK));
    const struct {
        unsigned long tag, ignore;
        long sent;
    } receives[] = {
        {ULONG_MAX, 0, 4}, {0x02, 0xf0, 2}, {0x11, 0, 0}, {0x31, 0x30, 1}, {0, ULONG_MAX, 3}};
    for (size_t i = 0; i < COUNT(receives); i++) {
        gaspi_rs_message_t probed;
        OK(gaspi_rs_probe(previous, receives[i].tag, receives[i].ignore, &probed, BLOCK));
        CHECK(probed.source == previous && probed.tag == tags[receives[i].sent] &&
              probed.size == 8);
        OK(gaspi_rs_receive(0, 8, 8, previous, receives[i].tag, receives[i].ignore, NULL, TEST));
        EQUAL(word[1], receives[i].sent);
        TIMES_OUT(gaspi_rs_receive(0, 8, 8, ANY, 0x99, 0, NULL, TEST));
    }
    check_nothing_waits();
}

CASE(a_named_source_passes_over_the_others, 3, 0) {
    long *word = create(0, 8);
    *word = me;
    if (me != 0) OK(gaspi_rs_send(0, 0, 8, 0, 1, BLOCK));
    for (int source = last; me == 0 && source > 0; source--) {
        OK(gaspi_rs_receive(0, 0, 8, source, 1, 0, NULL, BLOCK));
        EQUAL(*word, source);
    }
}

CASE(sixty_four_small_sends_need_no_receive, 1, 0) {
    create(0, 4096);
    for (int round = 0; round < 5; round++) {
        for (int i = 0; i < 64; i++) OK(gaspi_rs_send(0, 0, 4096, next, i, BLOCK));
        meet();
        for (int i = 63; i >= 0; i--) OK(gaspi_rs_receive(0, 0, 4096, previous, i, 0, NULL, BLOCK));
        OK(gaspi_barrier(ALL, BLOCK));
    }
}

CASE(a_message_that_is_too_long_stays_queued, 1, 0) {
    char *data = create(0, 20000);
    for (gaspi_size_t size = 100; size <= 10000; size *= 100) {
        fill(data, size, me);
        gaspi_return_t sent = gaspi_rs_send(0, 0, size, next, 7, TEST);
        GIVES(GASPI_ERR_INV_COMMSIZE,
              gaspi_rs_receive(0, 10000, size - 1, previous, 7, 0, NULL, BLOCK));
        OK(gaspi_rs_receive(0, 10000, size, previous, 7, 0, NULL, BLOCK));
        HOLDS(data + 10000, size, previous);
        if (sent != GASPI_SUCCESS) OK(gaspi_rs_send(0, 0, size, next, 7, BLOCK));
    }
    check_nothing_waits();
}

/* More than may be pending at one rank. Those beyond go out as the first ones are taken. */
CASE(a_thousand_unfinished_sends_each_deliver_once, 2, 0) {
    enum { PENDING = 1024, SENDS = PENDING + 20, SIZE = 4100 };
    create(0, 2 * SIZE);
    for (int tag = 0; me == 0 && tag < SENDS; tag++)
        TIMES_OUT(gaspi_rs_send(0, 0, SIZE, 1, tag, TEST));
    /* They hold up no send to another rank. */
    if (me == 0) {
        TIMES_OUT(gaspi_rs_send(0, 0, SIZE, 0, 0, TEST));
        OK(gaspi_rs_receive(0, SIZE, SIZE, 0, 0, 0, NULL, BLOCK));
        OK(gaspi_rs_send(0, 0, SIZE, 0, 0, BLOCK));
    }
    meet();
    for (int tag = 0; me == 1 && tag < SENDS; tag++)
        OK(gaspi_rs_receive(0, SIZE, SIZE, 0, tag, 0, NULL, BLOCK));
    for (int i = 0; me == 0 && i < SENDS; i++)
        OK(gaspi_rs_send(0, 0, SIZE, 1, (PENDING + i) % SENDS, BLOCK));
    check_nothing_waits();
}

CASE(they_are_separate_from_passive_messages, 1, 0) {
    gaspi_rank_t sender;
    create(0, 8);
    OK(gaspi_rs_send(0, 0, 8, next, 0, BLOCK));
    meet();
    TIMES_OUT(gaspi_passive_receive(0, 0, &sender, 8, BRIEF));
    OK(gaspi_rs_receive(0, 0, 8, previous, 0, 0, NULL, BLOCK));
}

CASE(a_slow_receiver_gets_all_in_order_in_bounded_memory, 2, ON_REQUEST) {
    long *words = create(0, 1024), before = footprint().memory_kib;
    for (long i = 0; me < 2 && i < 100000; i++) {
        if (me == 1) {
            words[0] = words[127] = i;
            OK(gaspi_rs_send(0, 0, 1024, 0, i % 3, BLOCK));
            continue;
        }
        if (i % 20000 == 0) pause_ms(100);
        if (i % 20000 == 0) AT_MOST(footprint().memory_kib - before, 16 * 1024);
        OK(gaspi_rs_receive(0, 0, 1024, 1, ANY_TAG, NULL, BLOCK));
        CHECK(words[0] == i && words[127] == i);
    }
    AT_MOST(footprint().memory_kib - before, 16 * 1024);
    check_nothing_waits();
}

static void talk_on_own_tag(int thread) {
    long *words = (long *)pointer_of(0) + 2 * thread;
    for (words[0] = 0; words[0] < 300; words[0]++) {
        OK(gaspi_rs_send(0, 16 * thread, 8, next, thread, BLOCK));
        OK(gaspi_rs_receive(0, 16 * thread + 8, 8, ANY, thread, 0, NULL, BLOCK));
        EQUAL(words[1], words[0]);
    }
}

CASE(threads_receive_side_by_side, 1, 0) {
    create(0, 64);
    in_threads(3, talk_on_own_tag);
}

CASE(refusals, 1, 0) {
    create(0, 8);
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_send(0, 0, 8, ANY, 0, TEST));
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_rs_send(0, 0, 9, next, 0, TEST));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_send(UNKNOWN_SEGMENT, 0, 1, next, 0, TEST));
    GIVES(GASPI_ERR_INV_LOC_OFF, gaspi_rs_receive(0, 9, 1, ANY, 0, 0, NULL, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_receive(0, 0, 8, ranks, 0, 0, NULL, TEST));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_probe(ANY, 0, 0, NULL, TEST));
    check_nothing_waits();
}

CASE(a_dead_ranks_messages_arrive_and_then_it_fails, 2, DEATHS) {
    gaspi_rs_message_t message;
    start();
    create(0, MIB);
    for (int rank = 0; me == last && rank < last; rank++)
        OK(gaspi_rs_send(0, 0, 8, rank, 1, BLOCK));
    if (me == last) {
        pass_and_leave();
        exit(0);
    }
    GIVES(GASPI_ERROR, gaspi_rs_receive(0, 0, 8, last, 2, 0, NULL, BLOCK));
    OK(gaspi_rs_receive(0, 0, 8, last, 1, 0, NULL, TEST));
    GIVES(GASPI_ERROR, gaspi_rs_probe(last, ANY_TAG, &message, TEST));
    TIMES_OUT(gaspi_rs_probe(ANY, ANY_TAG, &message, BRIEF));
    GIVES(GASPI_ERROR, gaspi_rs_send(0, 0, 8, last, 0, BLOCK));
    GIVES(GASPI_ERROR, gaspi_rs_send(0, 0, MIB, last, 0, BLOCK));
}

/* Each rank sends to itself, since the sender's records are the same on every transport. */
CASE(sends_that_are_never_repeated_take_bounded_memory, 1, OWN_JOB) {
    enum { SIZE = 4100, WARM_UP = 17000, SENDS = 40000 };
    start();
    create(0, 2 * SIZE);
    long before = 0;
    for (long tag = 0; me == 0 && tag < SENDS; tag++) {
        if (tag == WARM_UP) before = footprint().memory_kib;
        TIMES_OUT(gaspi_rs_send(0, 0, SIZE, me, tag, TEST));
        OK(gaspi_rs_receive(0, SIZE, SIZE, me, tag, 0, NULL, BLOCK));
    }
    if (me == 0) AT_MOST(footprint().memory_kib - before, 1024);
    if (me == 0) OK(gaspi_rs_send(0, 0, SIZE, me, SENDS - 10000, TEST));
    check_nothing_waits();
}
