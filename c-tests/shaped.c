/* Put, get, strided transfers and peer pointers. */
#include "support/suite.h"

#include <GASPI_Rs.h>
#include <sys/mman.h>

#define SIZES(...) ((const gaspi_size_t[]){__VA_ARGS__})

enum { SIZE = 3 * MIB, HALF = SIZE / 2 };

/* Runs a check on a segment of the library's memory, and then on one of the program's. */
static void on_both_kinds(void (*body)(char *)) {
    body(create(0, SIZE));
    meet();
    OK(gaspi_segment_delete(0));
    char *memory = calloc(SIZE, 1);
    OK(gaspi_segment_use(0, memory, SIZE, ALL, BLOCK, 0));
    body(memory);
    meet();
    OK(gaspi_segment_delete(0));
    free(memory);
}

static void put_and_get(char *segment) {
    const size_t sizes[] = {1, 8, 1000, 70000, SIZE - 4};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        size_t size = sizes[i];
        char *buffer = malloc(size + 1);
        fill(buffer, size, me + i);
        OK(gaspi_rs_put(buffer, next, 0, 3, size, 5, 7, 0, TEST));
        EQUAL(slots_taken(0), 1);
        OK(gaspi_wait(0, BLOCK));
        memset(buffer, 1, size + 1);
        EQUAL(take(0, 5), 7);
        HOLDS(segment + 3, size, previous + i);
        CHECK(segment[2] == 0 && segment[3 + size] == 0);
        OK(gaspi_rs_get(buffer, next, 0, 3, size, 0, TEST));
        OK(gaspi_wait(0, BLOCK));
        HOLDS(buffer, size, me + i);
        EQUAL(buffer[size], 1);
        free(buffer);
        meet();
    }
}

CASE(put_and_get_take_any_memory, 1, 0) {
    on_both_kinds(put_and_get);
}

static void in_queue_order(char *segment) {
    static const long constant = 42;
    long *words = (long *)segment;
    fill(segment + HALF, HALF, 1);
    meet();
    OK(gaspi_write(0, HALF, next, 0, 0, HALF, 0, TEST));
    OK(gaspi_rs_put(&constant, next, 0, 0, 8, 9, 0, 0, TEST));
    OK(gaspi_rs_write_strided(0, HALF, SIZES(0), next, 0, 16, SIZES(16), 8, SIZES(2), 1, 9, 0, 0,
                              TEST));
    OK(gaspi_rs_put(&constant, next, 0, 16, 8, 9, 0, 0, TEST));
    OK(gaspi_write(0, HALF + 8, next, 0, 0, 8, 0, TEST));
    OK(gaspi_notify(0, next, 1, 1, 0, TEST));
    take(0, 1);
    CHECK(words[0] == words[HALF / 8 + 1] && words[2] == 42 && words[4] == words[HALF / 8]);
    gaspi_notification_id_t id;
    TIMES_OUT(gaspi_notify_waitsome(0, 9, 1, &id, TEST));
    OK(gaspi_wait(0, BLOCK));
}

CASE(they_keep_their_place_in_the_queue, 1, 0) {
    on_both_kinds(in_queue_order);
}

struct grid {
    gaspi_size_t block;
    gaspi_number_t levels;
    gaspi_size_t counts[8], local[8], remote[8];
};

/* The faces of a 3-D array of 40 x 30 x 20 doubles come first. */
static const struct grid grids[] = {
    {8, 2, {30, 20}, {320, 9600}, {320, 9600}},
    {8, 2, {30, 20}, {8, 240}, {320, 9600}},
    {320, 1, {20}, {9600}, {320}},
    {8, 2, {40, 30}, {8, 320}, {8, 320}},
    {4, 2, {300, 100}, {12, 4000}, {8, 2404}},
    {3, 8, {2, 2, 2, 1, 2, 2, 2, 3}, {4, 9, 20, 0, 41, 83, 170, 350},
     {3, 7, 15, -1ul, 31, 63, 127, 255}},
    {16, 1, {7}, {0}, {17}},
    {4095, 1, {40}, {4100}, {5000}},
    {70000, 2, {2, 3}, {70001, 150000}, {80000, 200000}},
    {100, 0, {0}, {0}, {0}},
    {8, 2, {5, 0}, {-1ul, 8}, {8, -1ul}},
    {0, 1, {5}, {8}, {8}},
};

static void copy_grid(char *to, const gaspi_size_t *to_strides, const char *from,
                      const gaspi_size_t *from_strides, const struct grid *grid, int levels) {
    if (levels == 0) memcpy(to, from, grid->block);
    for (size_t i = 0; levels > 0 && i < grid->counts[levels - 1]; i++)
        copy_grid(to + i * to_strides[levels - 1], to_strides, from + i * from_strides[levels - 1],
                  from_strides, grid, levels - 1);
}

static void write_and_read_grids(char *segment) {
    enum { USED = 600 * KIB };
    static char source[USED], expected[USED];
    for (const struct grid *grid = grids; grid < grids + COUNT(grids); grid++) {
        fill(segment, USED, me);
        memset(segment + HALF, 0, USED);
        meet();
        OK(gaspi_rs_write_strided(0, 1, grid->local, next, 0, HALF + 2, grid->remote, grid->block,
                                  grid->counts, grid->levels, 3, 4, 0, TEST));
        EQUAL(slots_taken(0), 1);
        fill(source, USED, previous);
        memset(expected, 0, USED);
        copy_grid(expected + 2, grid->remote, source + 1, grid->local, grid, grid->levels);
        EQUAL(take(0, 3), 4);
        CHECK(memcmp(segment + HALF, expected, USED) == 0);
        OK(gaspi_wait(0, BLOCK));

        /* The sides change places, so that no two blocks land on each other. */
        memset(segment + HALF, 0, USED);
        OK(gaspi_rs_read_strided(0, HALF + 2, grid->remote, previous, 0, 1, grid->local,
                                 grid->block, grid->counts, grid->levels, 0, TEST));
        OK(gaspi_wait(0, BLOCK));
        CHECK(memcmp(segment + HALF, expected, USED) == 0);
        meet();
    }
}

CASE(strided_transfers_move_their_blocks_and_nothing_else, 1, 0) {
    on_both_kinds(write_and_read_grids);
}

/* Each block is a request to the owner's memory, and a stopped owner takes none of them. */
CASE(blocks_that_have_to_wait_take_no_memory, 2, OWN_JOB) {
    enum { BLOCKS = 250000 };
    static char memory[4 * BLOCKS];
    setenv("GASPI_RS_PROCESS_VM", "0", 1);
    start();
    if (me == 0) fill(memory, sizeof memory, 1);
    OK(gaspi_segment_use(0, memory, sizeof memory, ALL, BLOCK, 0));
    gaspi_pointer_t neighbour;
    create(1, 8);
    OK(gaspi_rs_segment_peer_ptr(1, 1, &neighbour));
    meet();
    if (me == 0) {
        long before = proc_value("/proc/self/status", "RssAnon:");
        kill(pid_of(1), SIGSTOP);
        OK(gaspi_rs_write_strided(0, 0, SIZES(2), 1, 0, 0, SIZES(4), 2, SIZES(BLOCKS), 1, 0, 1, 0,
                                  TEST));
        long after = proc_value("/proc/self/status", "RssAnon:");
        kill(pid_of(1), SIGCONT);
        /* Across the network the provider's own buffers grow, by an amount that varies. */
        if (neighbour) AT_MOST(after - before, 8 * KIB);
        OK(gaspi_wait(0, BLOCK));
    } else if (me == 1) {
        take(0, 0);
        for (int i = 0; i < BLOCKS; i++) memmove(memory + 2 * i, memory + 4 * i, 2);
        HOLDS(memory, 2 * BLOCKS, 1);
    }
    meet();
}

static gaspi_return_t write_words(gaspi_size_t local, gaspi_size_t remote, gaspi_size_t count) {
    return gaspi_rs_write_strided(0, 0, &local, next, 0, 2048, &remote, 8, &count, 1, 0, 1, 0,
                                  TEST);
}

CASE(a_refused_transfer_moves_nothing, 1, 0) {
    char *segment = create(0, 4096), word[8];
    const char *message;
    const gaspi_size_t *twos = SIZES(2, 2, 2, 2, 2, 2, 2, 2, 2);
    memset(segment, 1, 2048);
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(8, 1021, 3));
    OK(gaspi_rs_last_error(&message));
    CHECK(strstr(message, "counts [3] and the strides [1021]"));
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(2045, 8, 3));
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(8, -8ul, 2));
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(1ul << 63, 8, 3));
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(0, 0, GIB));
    GIVES(GASPI_ERR_INV_COMMSIZE, write_words(0, 0, 1ul << 61));
    GIVES(GASPI_ERR_INV_COMMSIZE,
          gaspi_rs_read_strided(0, 2048, twos, next, 0, 0, SIZES(4089), 8, twos, 1, 0, TEST));
    GIVES(GASPI_ERR_INV_NUM, gaspi_rs_read_strided(0, 0, twos, next, 0, 0, twos, 1, twos, 9, 0, 0));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_read_strided(0, 0, twos, next, 0, 0, NULL, 1, twos, 1, 0, 0));
    GIVES(GASPI_ERR_INV_LOC_OFF,
          gaspi_rs_read_strided(0, 4096, NULL, next, 0, 0, NULL, 1, NULL, 0, 0, TEST));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_put(NULL, next, 0, 2048, 8, 0, 1, 0, TEST));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_get(NULL, next, 0, 0, 8, 0, TEST));
    GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_rs_put(segment, next, 0, 4089, 8, 0, 1, 0, TEST));
    GIVES(GASPI_ERR_INV_REM_OFF, gaspi_rs_get(word, next, 0, 4096, 8, 0, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_put(segment, ranks, 0, 2048, 8, 0, 1, 0, TEST));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_rs_put(segment, next, 0, 2048, 8, 0, 1, UNKNOWN_QUEUE, TEST));
    OK(gaspi_rs_put(NULL, next, 0, 0, 0, 0, 0, 0, TEST));
    EQUAL(slots_taken(0), 0);
    settle();
    ALL_ARE(0, segment + 2048, 2048);
    gaspi_notification_id_t id;
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 1, &id, TEST));
    meet();
    OK(write_words(2044, 1020, 3));
    take(0, 0);
    ALL_ARE(1, segment + 2048 + 1020, 4);
    OK(gaspi_rs_put(NULL, next, 0, 0, 0, 1, 6, 0, TEST));
    EQUAL(take(0, 1), 6);
    settle();
}

CASE(limits_of_the_configuration_hold, 1, DOWN) {
    gaspi_config_t config = current_config();
    config.queue_size_max = 2, config.notification_num = ABI_1_6 ? 4 : 65536;
    start_with(config);
    char *segment = create(0, 4096);
    if (ABI_1_6) GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_rs_put(segment, next, 0, 8, 8, 4, 1, 0, TEST));
    OK(gaspi_rs_put(segment, next, 0, 8, 8, 4, 0, 0, TEST));
    OK(write_words(16, 16, 100));
    GIVES(GASPI_QUEUE_FULL, gaspi_rs_put(segment, next, 0, 8, 8, 0, 0, 0, TEST));
    GIVES(GASPI_QUEUE_FULL, write_words(16, 16, 100));
    settle();
}

CASE(reads_of_a_deleted_segment_fail_at_the_wait, 2, 0) {
    char word[8];
    create(0, 4096);
    if (me == 1) OK(gaspi_segment_delete(0));
    OK(gaspi_barrier(ALL, BLOCK));
    if (me != 0) return;
    OK(gaspi_rs_get(word, 1, 0, 0, 8, 0, TEST));
    GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
    OK(gaspi_rs_read_strided(0, 0, SIZES(16), 1, 0, 0, SIZES(8), 8, SIZES(9), 1, 0, TEST));
    GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
    OK(gaspi_rs_put(word, 1, 0, 0, 8, 0, 1, 0, TEST));
    OK(gaspi_wait(0, BLOCK));
}

/* A request that touched the memory after it is unmapped would crash the rank. */
CASE(purge_and_delete_give_the_memory_back, 2, 0) {
    enum { LONG = 8 * MIB };
    char *segment = create(0, LONG);
    for (int purges = 0; purges < 2; purges++) {
        gaspi_queue_id_t queue;
        OK(gaspi_queue_create(&queue, BLOCK));
        char *memory = mmap(NULL, LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        fill(memory, LONG, me);
        OK(gaspi_rs_put(memory, next, 0, 0, LONG, purges, 1, queue, TEST));
        OK(gaspi_rs_get(memory, next, 0, 0, LONG, queue, TEST));
        OK(purges ? gaspi_queue_purge(queue, BLOCK) : gaspi_queue_delete(queue));
        munmap(memory, LONG);
        if (purges) {
            OK(gaspi_rs_put("later", next, 0, 0, 6, 2, 1, queue, TEST));
            OK(gaspi_wait(queue, BLOCK));
            take(0, 2);
            CHECK(strcmp(segment, "later") == 0);
        } else {
            take(0, 0);
            HOLDS(segment, LONG, previous);
        }
        meet();
    }
}

CASE(a_peer_pointer_outlives_the_peers_segment, 1, 0) {
    static char bound[64];
    gaspi_pointer_t pointer, again;
    long *own = create(0, 4096);
    OK(gaspi_rs_segment_peer_ptr(0, me, &pointer));
    CHECK(pointer == own);
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_segment_peer_ptr(0, ranks, &pointer));
    GIVES(GASPI_ERR_INV_SEG, gaspi_rs_segment_peer_ptr(BAD_SEGMENT, me, &pointer));
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_segment_peer_ptr(0, me, NULL));
    OK(gaspi_segment_use(1, bound, sizeof bound, ALL, BLOCK, 0));
    OK(gaspi_rs_segment_peer_ptr(1, next, &pointer));
    CHECK(pointer == NULL);

    gaspi_rank_t neighbours;
    const char *transport = getenv("GASPI_RS_TRANSPORT");
    OK(gaspi_proc_local_num(&neighbours));
    bool shares = next == me || (neighbours > 1 && !(transport && !strcmp(transport, "fabric")));
    OK(gaspi_rs_segment_peer_ptr(0, next, &pointer));
    OK(gaspi_rs_segment_peer_ptr(0, next, &again));
    CHECK(pointer == again);
    if (!shares || neighbours == ranks) EQUAL(pointer != NULL, shares);
    long value = 100 + me;
    if (pointer) *(long *)pointer = value;
    else OK(gaspi_rs_put(&value, next, 0, 0, 8, 0, 0, 0, TEST));
    settle();
    EQUAL(*own, 100 + previous);

    if (me == 1) {
        OK(gaspi_segment_delete(0));
        OK(gaspi_segment_alloc(0, 4096, 0));
        *(long *)pointer_of(0) = 7;
        OK(gaspi_segment_register(0, 0, BLOCK));
    }
    meet();
    if (me == 0 && ranks > 1 && pointer) {
        OK(gaspi_rs_segment_peer_ptr(0, 1, &again));
        *(volatile long *)pointer = 1;
        EQUAL(*(long *)again, 7);
    }
    meet();
}
