/* What the reductions compute, and how the user's callback is called. */
#include "support/suite.h"

static uint64_t bits(int rank, int index) {
    uint64_t state = rank * 1000 + index;
    return random_next(&state);
}

/* Integers take any bits, so sums wrap and signs matter. Floats are small and whole, so sums are
 * exact in any order. */
#define INTEGER(rank, index) bits(rank, index)
#define WHOLE(rank, index) ((int)(bits(rank, index) % 2001) - 1000)

#define CHECK_TYPE(type, sum_type, datatype, input)                                                \
    for (int operation = GASPI_OP_MIN; operation <= GASPI_OP_SUM; operation++) {                   \
        type in[256], out[256], *result = in_place ? in : out;                                     \
        for (int i = 0; i < count; i++) in[i] = input(me, i);                                      \
        result[count] = 77;                                                                        \
        OK(gaspi_allreduce(in, result, count, operation, datatype, ALL, BLOCK));                   \
        CHECK(result[count] == 77);                                                                \
        for (int i = 0; i < count; i++) {                                                          \
            type expected = input(0, i);                                                           \
            for (int rank = 1; rank < ranks; rank++) {                                             \
                type value = input(rank, i);                                                       \
                if (operation == GASPI_OP_SUM) expected = (sum_type)expected + (sum_type)value;    \
                else if ((operation == GASPI_OP_MIN) == (value < expected)) expected = value;      \
            }                                                                                      \
            CHECK(result[i] == expected);                                                          \
            CHECK(in_place || in[i] == (type)input(me, i));                                        \
        }                                                                                          \
    }

CASE(every_operation_on_every_type, 1, 0) {
    const int counts[] = {1, 2, 6, 7, 8, 15, 33, 255};
    for (size_t variant = 0; variant < 2 * COUNT(counts); variant++) {
        int count = counts[variant / 2], in_place = variant % 2;
        CHECK_TYPE(int, unsigned, GASPI_TYPE_INT, INTEGER)
        CHECK_TYPE(unsigned, unsigned, GASPI_TYPE_UINT, INTEGER)
        CHECK_TYPE(long, unsigned long, GASPI_TYPE_LONG, INTEGER)
        CHECK_TYPE(unsigned long, unsigned long, GASPI_TYPE_ULONG, INTEGER)
        CHECK_TYPE(float, float, GASPI_TYPE_FLOAT, WHOLE)
        CHECK_TYPE(double, double, GASPI_TYPE_DOUBLE, WHOLE)
    }
}

CASE(all_members_get_the_same_bits_every_time, 1, 0) {
    double in[255], out[255], first[255];
    long copy[255], highest[255];
    for (int i = 0; i < 255; i++) in[i] = (long)bits(me, i) / (double)(1ul << bits(i, me) % 60);
    /* Operands whose order decides a minimum or maximum. */
    in[0] = me % 2 ? 0.0 : -0.0;
    in[1] = me == last ? __builtin_nan("") : me;
    for (int operation = GASPI_OP_MIN; operation <= GASPI_OP_SUM; operation++) {
        for (int round = 0; round < 10; round++) {
            if (me == round % ranks) pause_ms(1);
            OK(gaspi_allreduce(in, round ? out : first, 255, operation, GASPI_TYPE_DOUBLE, ALL,
                               BLOCK));
            CHECK(round == 0 || memcmp(out, first, sizeof out) == 0);
        }
        memcpy(copy, first, sizeof copy);
        OK(gaspi_allreduce(copy, highest, 255, GASPI_OP_MAX, GASPI_TYPE_LONG, ALL, BLOCK));
        CHECK(memcmp(copy, highest, sizeof copy) == 0);
    }
}

CASE(buffers_are_any_memory_at_any_alignment, 1, 0) {
    char *segment = create(0, 4096), stack[2048];
    long values[255];
    for (int i = 0; i < 255; i++) values[i] = i;
    memcpy(segment + 3, values, sizeof values);
    OK(gaspi_allreduce(segment + 3, stack + 1, 255, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, BLOCK));
    OK(gaspi_allreduce_user(stack + 1, segment + 5, 255, 8, add_longs, NULL, ALL, BLOCK));
    memcpy(values, segment + 5, sizeof values);
    for (int i = 0; i < 255; i++) EQUAL(values[i], i * ranks * ranks);
}

CASE(millions_of_elements, 1, DOWN) {
    const gaspi_number_t counts[] = {70001 + scaled(1930000), 256, 70000};
    gaspi_config_t config = current_config();
    config.allreduce_elem_max = counts[0];
    start_with(config);
    long *values = malloc(8ul * counts[0]);
    for (size_t variant = 0; variant < 2 * COUNT(counts); variant++) {
        gaspi_number_t count = counts[variant / 2];
        for (long i = 0; i < count; i++) values[i] = i + me;
        if (variant % 2)
            OK(gaspi_allreduce_user(values, values, count, 8, add_longs, NULL, ALL, BLOCK));
        else POLL(gaspi_allreduce(values, values, count, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, 1));
        for (long i = 0; i < count; i++)
            if (values[i] != i * ranks + ranks * last / 2) fail(HERE, "element %ld is wrong", i);
    }
    free(values);
}

CASE(a_larger_buffer_size_is_honoured, 1, DOWN) {
    gaspi_config_t config = current_config();
    gaspi_size_t size;
    long values[1001];
    config.allreduce_buf_size = 8000;
    start_with(config);
    OK(gaspi_allreduce_buf_size(&size));
    EQUAL(size, 8000);
    for (int i = 0; i < 1001; i++) values[i] = i;
    GIVES(GASPI_ERR_INV_SIZE,
          gaspi_allreduce_user(values, values, 1, 8008, add_longs, NULL, ALL, BLOCK));
    OK(gaspi_allreduce_user(values, values, 2, 4000, add_longs, NULL, ALL, BLOCK));
    for (int i = 0; i < 1000; i++) EQUAL(values[i], i * ranks);
}

static struct {
    pthread_t thread;
    unsigned char in[2040], out[2040];
    void *state;
    gaspi_number_t count;
    gaspi_size_t size;
    gaspi_timeout_t timeout;
    long calls;
} call;

static bool apart(const void *one, const void *other, size_t size) {
    return (uintptr_t)one + size <= (uintptr_t)other || (uintptr_t)other + size <= (uintptr_t)one;
}

static gaspi_return_t add_bytes(void *left, void *right, void *result, void *state,
                                gaspi_number_t count, gaspi_size_t size, gaspi_timeout_t timeout) {
    unsigned char *arrays[] = {left, right, result};
    call.calls++;
    CHECK(pthread_equal(pthread_self(), call.thread));
    CHECK(state == call.state);
    EQUAL(count, call.count);
    EQUAL(size, call.size);
    EQUAL(timeout, call.timeout);
    for (int i = 0; i < 3; i++) {
        EQUAL((uintptr_t)arrays[i] % 16, 0);
        CHECK(apart(arrays[i], arrays[(i + 1) % 3], count * size));
        CHECK(apart(arrays[i], call.in, count * size) && apart(arrays[i], call.out, count * size));
    }
    for (size_t i = 0; i < count * size; i++) arrays[2][i] = arrays[0][i] + arrays[1][i];
    /* The operands are the callback's to spoil. */
    memset(left, 0xee, count * size);
    memset(right, 0xee, count * size);
    return GASPI_SUCCESS;
}

static void reduce_bytes(int group) {
    const struct {
        gaspi_number_t count;
        gaspi_size_t size;
    } shapes[] = {
        {1, 1}, {255, 1}, {5, 3}, {255, 8}, {1, 2040}, {17, 120}, {3, 679},
    };
    int members = group == ALL ? ranks : 1;
    call.thread = pthread_self();
    call.calls = 0;
    for (size_t shape = 0; shape < COUNT(shapes); shape++) {
        call.count = shapes[shape].count, call.size = shapes[shape].size;
        call.state = shape % 2 ? &call : NULL;
        call.timeout = shape % 3 ? 600000 + shape : BLOCK;
        for (size_t i = 0; i < sizeof call.in; i++) call.in[i] = i, call.out[i] = 0;
        OK(gaspi_allreduce_user(call.in, call.out, call.count, call.size, add_bytes, call.state,
                                group, call.timeout));
        for (size_t i = 0; i < sizeof call.in; i++)
            EQUAL(call.out[i], i < call.count * call.size ? i * members % 256 : 0);
    }
    if (members == 1) EQUAL(call.calls, 0);
}

CASE(the_callback_gets_what_it_is_promised, 1, 0) {
    join(spawn(reduce_bytes, ALL));
}

CASE(a_group_of_one_copies_without_the_callback, 1, 0) {
    reduce_bytes(commit_group(me, me + 1, 1));
}

static gaspi_return_t add_at_every_other_call(void *left, void *right, void *result, void *calls,
                                              gaspi_number_t count, gaspi_size_t size,
                                              gaspi_timeout_t timeout) {
    if (++*(int *)calls % 2 == 0) return add_longs(left, right, result, NULL, count, size, timeout);
    memset(result, 0xee, count * size);
    return GASPI_TIMEOUT;
}

CASE(a_callback_that_times_out_is_retried, 2, 0) {
    long in = me + 1, out = 0;
    int calls = 0, timeouts = 0;
    gaspi_return_t code;
    while ((code = gaspi_allreduce_user(&in, &out, 1, 8, add_at_every_other_call, &calls, ALL,
                                        BLOCK)) == GASPI_TIMEOUT)
        timeouts++;
    OK(code);
    EQUAL(out, ranks * (ranks + 1) / 2);
    EQUAL(timeouts, calls / 2);
    CHECK(sum(timeouts, ALL) > 0);
}

static gaspi_return_t refuse(void *left, void *right, void *result, void *called,
                             gaspi_number_t count, gaspi_size_t size, gaspi_timeout_t timeout) {
    (void)left, (void)right, (void)result, (void)count, (void)size, (void)timeout;
    *(bool *)called = true;
    return GASPI_ERR_INV_NUM;
}

CASE(a_callback_that_fails_gives_an_error_and_strands_nobody, 2, 0) {
    /* First each rank's callback fails in turn, and at last those of all ranks. */
    for (int failing = 0; failing <= ranks; failing++) {
        long in = 1, out = -1;
        bool called = false, fails = failing == me || failing == ranks;
        gaspi_return_t code =
            gaspi_allreduce_user(&in, &out, 1, 8, fails ? refuse : add_longs, &called, ALL, BLOCK);
        if (called || failing == ranks) GIVES(GASPI_ERROR, code);
        EQUAL(out, code == GASPI_SUCCESS ? ranks : -1);
        EQUAL(sum(1, ALL), ranks);
    }
}

static gaspi_return_t add_and_call_the_library(void *left, void *right, void *result, void *state,
                                               gaspi_number_t count, gaspi_size_t size,
                                               gaspi_timeout_t timeout) {
    gaspi_number_t members;
    OK(gaspi_group_size(ALL, &members));
    OK(gaspi_notify(0, next, 0, 1, 0, BLOCK));
    OK(gaspi_wait(0, BLOCK));
    return add_longs(left, right, result, state, count, size, timeout);
}

CASE(the_callback_may_call_the_library, 2, 0) {
    long value = 1;
    create(0, 8);
    OK(gaspi_allreduce_user(&value, &value, 1, 8, add_and_call_the_library, NULL, ALL, BLOCK));
    EQUAL(value, ranks);
}
