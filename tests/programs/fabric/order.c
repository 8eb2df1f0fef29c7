/* Random requests of every size to overlapping bytes, against a model in which each takes effect
 * before the next. Every rank drives the next one, on two queues with a half of its segment each.
 *
 * order SEED ROUNDS */
#include "common.h"

#include <GASPI_Rs.h>

enum { LOCAL, TARGET, SIGNALS };
enum { QUEUES = 2, HALF = 3 * MiB, SIZE = QUEUES * HALF, HOT = 96 * KiB };
enum { WRITTEN = 0, READ = QUEUES, CHECKED = 2 * QUEUES };

/* One rank's local segment and its target's, as they must become. */
struct model {
    uint64_t random;
    unsigned char *local, *target;
};

static uint64_t below(struct model *model, uint64_t limit) {
    uint64_t z = model->random += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return (z ^ z >> 31) % limit;
}

static struct model new_model(uint64_t seed, gaspi_rank_t driver) {
    struct model model = {seed * 1000 + driver, malloc(SIZE), malloc(SIZE)};
    for (size_t word = 0; word < SIZE / 8; word++) {
        ((uint64_t *)model.local)[word] = below(&model, UINT64_MAX);
        ((uint64_t *)model.target)[word] = below(&model, UINT64_MAX);
    }
    return model;
}

/* Sizes crowd around the limits of packing, of a packet and of a chunk. */
static size_t random_size(struct model *model) {
    static const size_t edges[] = {8 * KiB, 16 * KiB, 32 * KiB, 33 * KiB, 64 * KiB};
    uint64_t kind = below(model, 100);
    if (kind < 60) return below(model, 100);
    if (kind < 75) return below(model, 5 * KiB);
    if (kind < 98) return edges[below(model, 5)] - 64 + below(model, 128);
    return (1 + below(model, 2)) * MiB - 2 + below(model, 4);
}

/* Applies one request to the model; the driver also posts it. */
static void request(struct model *model, bool post) {
    gaspi_rank_t next = (me + 1) % ranks;
    gaspi_queue_id_t queue = below(model, QUEUES);
    size_t size = random_size(model), count = size / 8;
    size_t here = queue * HALF + below(model, HOT), there = queue * HALF + below(model, HOT);
    uint64_t kind = below(model, 16);
    if (kind < 9) {
        memcpy(model->target + there, model->local + here, size);
        if (post)
            POST(queue, gaspi_write(LOCAL, here, next, TARGET, there, size, queue, GASPI_BLOCK));
    } else if (kind < 14) {
        memcpy(model->local + here, model->target + there, size);
        if (post)
            POST(queue, gaspi_read(LOCAL, here, next, TARGET, there, size, queue, GASPI_BLOCK));
    } else {
        here &= ~7ul, there &= ~7ul;
        for (size_t i = 0; i < count; i++)
            ((uint64_t *)(model->target + there))[i] += ((uint64_t *)(model->local + here))[i];
        if (post)
            POST(queue, gaspi_rs_accumulate(LOCAL, here, next, TARGET, there, count, GASPI_OP_SUM,
                                            GASPI_TYPE_ULONG, NULL, queue, GASPI_BLOCK));
    }
}

static void compare(const unsigned char *actual, const unsigned char *expected, const char *what,
                    int round) {
    if (memcmp(actual, expected, SIZE) == 0) return;
    size_t at = 0;
    while (at < SIZE - 1 && actual[at] == expected[at]) at++;
    REQUIRE(false, "the %s segment differs at %zu in round %d", what, at, round);
}

int main(int count, char **arguments) {
    REQUIRE(count == 3, "usage: order SEED ROUNDS");
    start();
    gaspi_rank_t next = (me + 1) % ranks, previous = (me + ranks - 1) % ranks;
    struct model own = new_model(atol(arguments[1]), me);
    struct model driver = new_model(atol(arguments[1]), previous);

    unsigned char *local = create(LOCAL, SIZE), *target = malloc(SIZE);
    memcpy(local, own.local, SIZE);
    memcpy(target, driver.target, SIZE);
    OK(gaspi_segment_use(TARGET, target, SIZE, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    create(SIGNALS, 8);

    for (int round = 0; round < atoi(arguments[2]); round++) {
        for (uint64_t left = 1 + below(&own, 150); left > 0; left--) request(&own, true);
        for (uint64_t left = 1 + below(&driver, 150); left > 0; left--) request(&driver, false);

        /* Rounds take turns with the two ways to learn that requests are done. */
        for (gaspi_queue_id_t q = 0; q < QUEUES; q++) {
            if (round % 2) {
                OK(gaspi_wait(q, GASPI_BLOCK));
                continue;
            }
            POST(q, gaspi_notify(SIGNALS, next, WRITTEN + q, 1, q, GASPI_BLOCK));
            POST(q, gaspi_read_notify(SIGNALS, 0, next, SIGNALS, 0, 1, READ + q, q, GASPI_BLOCK));
        }
        if (round % 2) barrier();
        for (int id = 0; id < CHECKED && round % 2 == 0; id++) await(SIGNALS, id);
        compare(target, driver.target, "target", round);
        compare(local, own.local, "local", round);
        POST(0, gaspi_notify(SIGNALS, previous, CHECKED, 1, 0, GASPI_BLOCK));
        await(SIGNALS, CHECKED);
    }
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
