/* Scaled and vectored accumulate. */
#include "support/suite.h"

#include <GASPI_Rs.h>

#define SUM GASPI_OP_SUM
#define LONGS GASPI_TYPE_LONG

/* Each rank combines into its neighbour, for every operation, with and without a scale. */
#define CHECK_TYPE(type, code)                                                                     \
    for (int run = 0; run < 6; run++) {                                                            \
        enum { N = 75 };                                                                           \
        type *data = pointer_of(0), scale = run % 2 ? (type) - 3 : 1;                              \
        for (int i = 0; i < N; i++) data[i] = (type)(i * 7 % 23 - 9 + me), data[N + i] = 5;        \
        data[2 * N] = 77;                                                                          \
        meet();                                                                                    \
        OK(gaspi_rs_accumulate(0, 0, next, 0, N * sizeof(type), N, run / 2, code,                  \
                               run % 2 ? &scale : NULL, 0, TEST));                                 \
        settle();                                                                                  \
        for (int i = 0; i < N; i++) {                                                              \
            type sent = scale * (type)(i * 7 % 23 - 9 + previous);                                 \
            type results[] = {sent < 5 ? sent : 5, sent > 5 ? sent : 5, 5 + sent};                 \
            CHECK(data[N + i] == results[run / 2]);                                                \
        }                                                                                          \
        CHECK(data[2 * N] == 77);                                                                  \
    }

CASE(every_operation_and_type, 1, 0) {
    create(0, 4096);
    CHECK_TYPE(int, GASPI_TYPE_INT)
    CHECK_TYPE(unsigned, GASPI_TYPE_UINT)
    CHECK_TYPE(float, GASPI_TYPE_FLOAT)
    CHECK_TYPE(double, GASPI_TYPE_DOUBLE)
    CHECK_TYPE(long, LONGS)
    CHECK_TYPE(unsigned long, GASPI_TYPE_ULONG)
}

enum { ELEMENTS = 20000, ROUNDS = 10, THREADS = 2 };

/* The threads cut the array differently, so their requests overlap partly. */
static void add_to_rank_zero(int thread) {
    gaspi_size_t piece = thread ? ELEMENTS : 1000;
    for (int round = 0; round < ROUNDS; round++)
        for (gaspi_size_t at = 0; at < ELEMENTS; at += piece)
            POST(thread,
                 gaspi_rs_accumulate(0, 0, 0, 1, 8 * at, piece, SUM, LONGS, NULL, thread, BLOCK));
    OK(gaspi_wait(thread, BLOCK));
}

/* Segment 1 is the target, on the library's memory if `memory` is NULL. */
static void check_no_update_is_lost(char *memory) {
    long *ones = create(0, 8 * ELEMENTS), total;
    for (int i = 0; i < ELEMENTS; i++) ones[i] = 1;
    OK(gaspi_segment_use(1, memory, 8 * ELEMENTS, ALL, BLOCK, 0));
    in_threads(THREADS, add_to_rank_zero);
    OK(gaspi_barrier(ALL, BLOCK));
    for (int i = 0; me == 0 && i < ELEMENTS; i++) {
        memcpy(&total, (char *)pointer_of(1) + 8 * i, 8);
        EQUAL(total, ranks * THREADS * ROUNDS);
    }
    OK(gaspi_segment_delete(1));
}

CASE(concurrent_accumulates_lose_no_update, 1, 0) {
    check_no_update_is_lost(NULL);
}

CASE(nor_on_odd_aligned_heap_memory, 1, 0) {
    char *heap = calloc(8 * ELEMENTS + 3, 1);
    check_no_update_is_lost(heap + 3);
    free(heap);
}

CASE(nor_inside_another_segment, 1, 0) {
    check_no_update_is_lost((char *)create(2, 8 * ELEMENTS + 4) + 4);
}

CASE(it_counts_as_a_write, 1, 0) {
    long *words = create(0, 64);
    words[0] = 10, words[1] = 3;
    meet();
    OK(gaspi_write(0, 0, next, 0, 16, 8, 0, TEST));
    OK(gaspi_rs_accumulate(0, 8, next, 0, 16, 1, SUM, LONGS, NULL, 0, TEST));
    OK(gaspi_rs_accumulate(0, 8, next, 0, 64, 0, SUM, LONGS, NULL, 0, TEST));
    EQUAL(slots_taken(0), 2);
    OK(gaspi_notify(0, next, 0, 1, 0, TEST));
    take(0, 0);
    EQUAL(words[2], 13);
    settle();
}

CASE(a_list_takes_a_slot_for_each_element_that_is_not_empty, 1, 0) {
    double *data = create(0, 256), half = 0.5;
    for (int i = 0; i < 8; i++) data[i] = i;
    gaspi_segment_id_t ids[3] = {0};
    gaspi_offset_t from[] = {16, 0, 32}, to[] = {128, 256, 136};
    gaspi_size_t counts[] = {2, 0, 3};
    meet();
    OK(gaspi_rs_accumulate_list(3, ids, from, next, ids, to, counts, SUM, GASPI_TYPE_DOUBLE, &half,
                                0, TEST));
    EQUAL(slots_taken(0), 2);
    settle();
    CHECK(data[16] == 1 && data[17] == 3.5 && data[18] == 2.5 && data[19] == 3 && data[20] == 0);
}

CASE(a_large_one, 2, LARGE) {
    const gaspi_size_t size = 256 * MIB;
    long *data = create(0, size);
    for (size_t i = 0; me < 2 && i < size / 8; i++) data[i] = i + me;
    meet();
    if (me == 1) OK(gaspi_rs_accumulate(0, 0, 0, 0, 0, size / 8, SUM, LONGS, NULL, 0, BLOCK));
    settle();
    size_t right = 0;
    while (me == 0 && right < size / 8 && data[right] == (long)(2 * right + 1)) right++;
    if (me == 0) EQUAL(right, size / 8);
}

CASE(refusals, 1, 0) {
    create(0, 64);
    GIVES(GASPI_ERR_UNALIGN_OFF,
          gaspi_rs_accumulate(0, 4, next, 0, 0, 1, SUM, LONGS, NULL, 0, TEST));
    GIVES(GASPI_ERR_UNALIGN_OFF,
          gaspi_rs_accumulate(0, 0, next, 0, 2, 1, SUM, GASPI_TYPE_INT, NULL, 0, TEST));
    GIVES(GASPI_ERR_INV_COMMSIZE,
          gaspi_rs_accumulate(0, 0, next, 0, 8, 8, SUM, LONGS, NULL, 0, TEST));
    GIVES(GASPI_ERR_INV_COMMSIZE,
          gaspi_rs_accumulate(0, 0, next, 0, 0, 1ul << 61, SUM, LONGS, NULL, 0, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_accumulate(0, 0, ranks, 0, 0, 1, SUM, LONGS, NULL, 0, TEST));
    GIVES(GASPI_ERR_INV_QUEUE,
          gaspi_rs_accumulate(0, 0, next, 0, 0, 1, SUM, LONGS, NULL, UNKNOWN_QUEUE, TEST));
    GIVES(GASPI_ERROR, gaspi_rs_accumulate(0, 0, next, 0, 0, 1, 3, LONGS, NULL, 0, TEST));
    GIVES(GASPI_ERROR, gaspi_rs_accumulate(0, 0, next, 0, 0, 1, SUM, 6, NULL, 0, TEST));
    EQUAL(slots_taken(0), 0);
}

static void accumulate_for_ever(int unused) {
    (void)unused;
    for (;; ++*shared_word)
        POST(0, gaspi_rs_accumulate(0, 0, 0, 0, MIB, MIB / 8, SUM, LONGS, NULL, 0, BLOCK));
}

/* The victim spends nearly all of its time holding a lock of rank 0. */
CASE(a_rank_that_dies_accumulating_holds_nobody_up, 2, DEATHS) {
    start();
    long *words = create(0, 2 * MIB);
    if (me == last) {
        spawn(accumulate_for_ever, 0);
        UNTIL(*shared_word > 3);
        pass_and_leave();
        raise(SIGKILL);
    }
    await_exit(last);
    for (size_t i = 0; i < MIB / 8; i++) words[i] = 1;
    OK(gaspi_rs_accumulate(0, 0, 0, 0, MIB, MIB / 8, SUM, LONGS, NULL, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_rs_accumulate(0, 0, last, 0, 0, 1, SUM, LONGS, NULL, 0, BLOCK));
    GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
    meet();
    if (me == 0) EQUAL(words[2 * MIB / 8 - 1], last);
}
