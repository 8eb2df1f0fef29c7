/* Passive messages. */
#include "support/suite.h"

static gaspi_rank_t receive(gaspi_offset_t offset, gaspi_size_t size) {
    gaspi_rank_t sender;
    OK(gaspi_passive_receive(0, offset, &sender, size, BLOCK));
    return sender;
}

static void check_nothing_waits(void) {
    gaspi_rank_t sender;
    TIMES_OUT(gaspi_passive_receive(0, 0, &sender, 8, BRIEF));
}

CASE(only_the_bytes_of_a_message_are_stored, 2, 0) {
    const gaspi_size_t sizes[] = {1, 2, 63, 4096, 4097, 30001, 65535};
    gaspi_segment_id_t id = me == 0 ? 0 : 79;
    OK(gaspi_segment_alloc(id, 70000, GASPI_MEM_INITIALIZED));
    char *data = pointer_of(id);
    for (size_t i = 0; i < COUNT(sizes); i++) {
        if (me == last) {
            fill(data + 1, sizes[i], i);
            OK(gaspi_passive_send(id, 1, 0, sizes[i], BLOCK));
            memset(data, 0, 70000);
        } else if (me == 0) {
            memset(data, 0xa5, 70000);
            EQUAL(receive(3, i % 2 ? sizes[i] : 65535), last);
            ALL_ARE(0xa5, data, 3);
            HOLDS(data + 3, sizes[i], i);
            ALL_ARE(0xa5, data + 3 + sizes[i], 70000 - 3 - sizes[i]);
        }
    }
}

CASE(each_senders_messages_arrive_once_and_in_order, 2, 0) {
    enum { MESSAGES = 100 };
    long *words = create(0, 16), seen[MAX_RANKS] = {0};
    for (int i = 0; me != 0 && i < MESSAGES; i++) {
        words[0] = me, words[1] = i;
        POLL(gaspi_passive_send(0, 0, 0, 16, i % 2 ? BLOCK : TEST));
    }
    for (int i = 0; me == 0 && i < MESSAGES * last; i++) {
        gaspi_rank_t sender = receive(0, 16);
        EQUAL(words[0], sender);
        EQUAL(words[1], seen[sender]++);
    }
    meet();
    check_nothing_waits();
}

/* Each sender goes on until all have been heard, so one that is starved hangs the case. */
CASE(no_sender_is_starved, 3, 0) {
    char *stop = create(0, 8);
    int heard[MAX_RANKS] = {0};
    while (me != 0 && !*stop) {
        *stop = *shared_word == last;
        OK(gaspi_passive_send(0, 0, 0, 1, BLOCK));
    }
    for (int stopped = 0; me == 0 && stopped < last; stopped += *stop) {
        pause_ms(1);
        if (++heard[receive(0, 1)] == 5) ++*shared_word;
    }
}

CASE(a_send_succeeds_only_once_it_is_received, 1, 0) {
    char *data = create(0, 16);
    fill(data, 8, me);
    TIMES_OUT(gaspi_passive_send(0, 0, next, 8, TEST));
    TIMES_OUT(gaspi_passive_send(0, 0, next, 8, BRIEF));
    meet();
    EQUAL(receive(8, 8), previous);
    HOLDS(data + 8, 8, previous);
    POLL(gaspi_passive_send(0, 0, next, 8, TEST));
    meet();
    check_nothing_waits();
}

CASE(sends_to_several_ranks_are_pending_at_once, 2, 0) {
    char *data = create(0, 8 * ranks);
    for (int peer = 1; me == 0 && peer < ranks; peer++) {
        fill(data + 8 * peer, 8, peer);
        TIMES_OUT(gaspi_passive_send(0, 8 * peer, peer, 8, TEST));
    }
    meet();
    if (me != 0) EQUAL(receive(0, 8), 0);
    if (me != 0) HOLDS(data, 8, me);
    for (int peer = last; me == 0 && peer > 0; peer--)
        OK(gaspi_passive_send(0, 8 * peer, peer, 8, BLOCK));
}

CASE(both_sides_may_poll_rarely, 2, 0) {
    gaspi_rank_t sender;
    gaspi_return_t code = GASPI_SUCCESS;
    create(0, 8);
    for (int i = 0; i < 3; i++) {
        while (me == 0 && (code = gaspi_passive_receive(0, 0, &sender, 8, TEST)) == GASPI_TIMEOUT)
            pause_ms(3);
        while (me == last && (code = gaspi_passive_send(0, 0, 0, 8, TEST)) == GASPI_TIMEOUT)
            pause_ms(2);
        OK(code);
    }
    meet();
    check_nothing_waits();
}

CASE(a_timed_out_receive_leaves_nothing_behind, 2, 0) {
    char *data = create(0, 16);
    gaspi_rank_t sender = 77;
    TIMES_OUT(gaspi_passive_receive(0, 0, &sender, 8, TEST));
    TIMES_OUT(gaspi_passive_receive(0, 0, &sender, 8, BRIEF));
    meet();
    if (me == last) fill(data, 8, 1);
    if (me == last) TIMES_OUT(gaspi_passive_send(0, 0, 0, 8, BRIEF));
    meet();
    if (me == last) OK(gaspi_passive_send(0, 0, 0, 8, BLOCK));
    if (me != 0) return;
    EQUAL(receive(8, 8), last);
    HOLDS(data + 8, 8, 1);
    ALL_ARE(0, data, 8);
    EQUAL(sender, 77);
}

CASE(an_unreceived_message_holds_up_nothing, 1, 0) {
    gaspi_atomic_value_t old;
    create(0, 65536);
    create(1, 2 * MIB);
    TIMES_OUT(gaspi_passive_send(0, 0, next, 65535, TEST));
    exchange(1, MIB);
    OK(gaspi_atomic_fetch_add(1, 0, next, 1, &old, BLOCK));
    EQUAL(sum(1, commit_group(0, ranks, 1)), ranks);
    EQUAL(receive(0, 65535), previous);
    OK(gaspi_passive_send(0, 0, next, 65535, BLOCK));
}

CASE(a_message_that_is_too_long_is_refused, 1, DOWN) {
    gaspi_rank_t sender;
    start();
    char *data = create(0, 200);
    fill(data, 100, 1);
    TIMES_OUT(gaspi_passive_send(0, 0, next, 100, TEST));
    meet();
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_receive(0, 100, &sender, 10, BLOCK));
    ALL_ARE(0, data + 110, 90);
}

static void serve(int unused) {
    (void)unused;
    long *words = pointer_of(0);
    for (long expected = 1; receive(8, 8), words[1] != 0; expected++) EQUAL(words[1], expected);
}

CASE(a_parked_receiver_is_woken_by_its_own_rank, 1, 0) {
    long *words = create(0, 16);
    pthread_t server = spawn(serve, 0);
    create(1, 64);
    exchange(1, 32);
    OK(gaspi_segment_delete(1));
    for (words[0] = 1; words[0] <= 10; words[0]++) OK(gaspi_passive_send(0, 0, next, 8, BLOCK));
    OK(gaspi_barrier(ALL, BLOCK));
    words[0] = 0;
    OK(gaspi_passive_send(0, 0, me, 8, BLOCK));
    join(server);
}

static atomic_long received_total;

static void send_or_receive(int thread) {
    long *words = pointer_of(0);
    for (int i = 1; i <= 50; i++) {
        if (thread < 3) {
            words[thread] = 1000 * thread + i;
            OK(gaspi_passive_send(0, 8 * thread, next, 8, BLOCK));
        } else {
            EQUAL(receive(8 * thread, 8), previous);
            received_total += words[thread];
        }
    }
}

CASE(threads_send_to_one_rank_and_receive_at_once, 1, 0) {
    create(0, 48);
    received_total = 0;
    in_threads(6, send_or_receive);
    EQUAL(received_total, 50 * 3000 + 3 * (50 * 51 / 2));
}

CASE(purge_drops_a_pending_send, 1, 0) {
    gaspi_rank_t sender;
    long *words = create(0, 16);
    OK(gaspi_passive_queue_purge(BLOCK));
    words[0] = 1;
    TIMES_OUT(gaspi_passive_send(0, 0, next, 8, TEST));
    OK(gaspi_passive_queue_purge(BLOCK));
    /* It returns only once the target knows of the purge. */
    OK(gaspi_segment_register(0, next, BLOCK));
    meet();
    TIMES_OUT(gaspi_passive_receive(0, 8, &sender, 8, BRIEF));
    meet();
    words[0] = 2;
    TIMES_OUT(gaspi_passive_send(0, 0, next, 8, TEST));
    meet();
    EQUAL(receive(8, 8), previous);
    EQUAL(words[1], 2);
    OK(gaspi_passive_send(0, 0, next, 8, BLOCK));
}

#define BOTH_GIVE(code, segment, offset, size)                                                     \
    do {                                                                                           \
        GIVES(code, gaspi_passive_send(segment, offset, ranks, size, BLOCK));                      \
        GIVES(code, gaspi_passive_receive(segment, offset, &sender, size, BLOCK));                 \
    } while (0)

CASE(errors_in_order, 1, 0) {
    gaspi_rank_t sender;
    create(0, 70000);
    BOTH_GIVE(GASPI_ERR_INV_SEG, BAD_SEGMENT, 70000, 65536);
    BOTH_GIVE(GASPI_ERR_NULLPTR, UNKNOWN_SEGMENT, 70000, 65536);
    BOTH_GIVE(GASPI_ERR_INV_LOC_OFF, 0, 70000, 65536);
    BOTH_GIVE(GASPI_ERR_INV_COMMSIZE, 0, 69999, 2);
    BOTH_GIVE(GASPI_ERR_INV_COMMSIZE, 0, 2, ULONG_MAX);
    BOTH_GIVE(GASPI_ERR_INV_COMMSIZE, 0, 0, 65536);
    GIVES(GASPI_ERR_INV_RANK, gaspi_passive_send(0, 0, ranks, 8, BLOCK));
    GIVES(GASPI_ERR_NULLPTR, gaspi_passive_receive(0, 0, NULL, 8, BLOCK));
    meet();
    check_nothing_waits();
}

CASE(size_zero_depends_on_the_abi, 1, 0) {
    create(0, 8);
#if ABI_1_6
    TIMES_OUT(gaspi_passive_send(0, 0, next, 0, TEST));
    meet();
    EQUAL(receive(0, 0), previous);
    OK(gaspi_passive_send(0, 0, next, 0, BLOCK));
#else
    gaspi_rank_t sender;
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_send(0, 0, next, 0, BLOCK));
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_receive(0, 0, &sender, 0, BLOCK));
#endif
}

static _Atomic double server_failed_at;

static void serve_until_an_error(int delay_ms) {
    gaspi_rank_t sender;
    if (delay_ms) UNTIL(!is_up());
    pause_ms(delay_ms);
    GIVES(GASPI_ERR_NOINIT, gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    if (server_failed_at == 0) server_failed_at = now_ms();
}

/* One server is blocked when term begins, and the other calls just after. */
CASE(a_server_fails_only_two_seconds_after_term, 1, DOWN) {
    gaspi_rank_t sender;
    start();
    create(0, 8);
    server_failed_at = 0;
    pthread_t blocked = spawn(serve_until_an_error, 0), late = spawn(serve_until_an_error, 1);
    pause_ms(BRIEF);
    double term_began = now_ms();
    OK(gaspi_proc_term(BLOCK));
    double term_ended = now_ms();
    GIVES(GASPI_ERR_NOINIT, gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    CHECK(server_failed_at == 0);
    join(blocked), join(late);
    AT_MOST(term_began + 1990, server_failed_at);
    AT_MOST(now_ms() - term_ended, 4000);
}

CASE(unreceived_messages_take_a_few_mebibytes, 1, 0) {
    enum { SENDS = 1000, SIZE = 65535 };
    char *data = create(0, SENDS + 2 * SIZE);
    fill(data, SENDS + SIZE, 1);
    long before = footprint().memory_kib;
    for (int i = 0; me == last && i < SENDS; i++) TIMES_OUT(gaspi_passive_send(0, i, 0, SIZE, TEST));
    meet();
    gaspi_rank_t sender;
    GIVES(me ? GASPI_TIMEOUT : GASPI_SUCCESS,
          gaspi_passive_receive(0, SENDS + SIZE, &sender, SIZE, me ? TEST : BLOCK));
    AT_MOST(footprint().memory_kib - before, 32 * 1024);
    if (last == 0) OK(gaspi_passive_queue_purge(BLOCK));
    if (last == 0) return;
    for (int i = 0; me == last && i < 100; i++) OK(gaspi_passive_send(0, i, 0, SIZE, BLOCK));
    for (int i = 1; me == 0 && i < 100; i++) {
        EQUAL(receive(SENDS + SIZE, SIZE), last);
        CHECK(memcmp(data + SENDS + SIZE, data + i, SIZE) == 0);
    }
    meet();
    check_nothing_waits();
}
