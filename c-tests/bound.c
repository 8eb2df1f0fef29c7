/* Segments on the program's own memory. */
#include "support/suite.h"

#include <fcntl.h>
#include <sys/mman.h>

enum { SIZE = 256 * KIB, PART = SIZE / 4 };

static void *map(size_t size, int flags, int file) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, flags, file, 0);
    CHECK(memory != MAP_FAILED);
    return memory;
}

/* Every kind of request, with the memory as source and as target, and then its release. */
static void exercise(char *memory) {
    gaspi_atomic_value_t old, word = 5;
    gaspi_rank_t sender;
    memset(memory, 0, SIZE);
    fill(memory, PART, me);
    memcpy(memory + 3 * PART, &word, 8);
    OK(gaspi_segment_use(0, memory, SIZE, ALL, BLOCK, 12345));
    CHECK(pointer_of(0) == memory);
    EQUAL(size_on(0, next), SIZE);
    HOLDS(memory, PART, me);

    OK(gaspi_write(0, 0, next, 0, PART, 3, 0, BLOCK));
    OK(gaspi_write_notify(0, 3, next, 0, PART + 3, PART - 3, 65535, 9, 0, BLOCK));
    EQUAL(take(0, 65535), 9);
    HOLDS(memory + PART, PART, previous);
    OK(gaspi_read_notify(0, 2 * PART, next, 0, 0, PART, 1, 0, BLOCK));
    take(0, 1);
    HOLDS(memory + 2 * PART, PART, next);

    for (int i = 0; i < 20; i++) OK(gaspi_atomic_fetch_add(0, 3 * PART, 0, 1, &old, BLOCK));
    settle();
    OK(gaspi_atomic_compare_swap(0, 3 * PART, 0, 0, 0, &old, BLOCK));
    EQUAL(old, 5 + 20 * ranks);
    if (me == last && me != 0) OK(gaspi_passive_send(0, 0, 0, 999, BLOCK));
    if (me != last && me == 0) {
        OK(gaspi_passive_receive(0, SIZE - 999, &sender, 999, BLOCK));
        HOLDS(memory + SIZE - 999, 999, last);
    }
    settle();

    OK(gaspi_segment_delete(0));
    HOLDS(memory, PART, me);
    HOLDS(memory + PART, PART, previous);
    memset(memory, 1, SIZE);
}

CASE(heap, 1, 0) {
    char *memory = malloc(SIZE);
    exercise(memory);
    free(memory);
}

CASE(heap_at_an_odd_address, 1, 0) {
    char *memory = malloc(SIZE + 128);
    memset(memory, 0xa5, SIZE + 128);
    /* The word that the atomics use straddles two cache lines. */
    size_t skip = 64 - (uintptr_t)memory % 64 + 61;
    exercise(memory + skip);
    ALL_ARE(0xa5, memory, skip);
    ALL_ARE(0xa5, memory + skip + SIZE, 128 - skip);
    free(memory);
}

CASE(stack, 1, 0) {
    char memory[SIZE];
    exercise(memory);
}

CASE(static_storage, 1, 0) {
    static char memory[SIZE];
    exercise(memory);
}

CASE(anonymous_mappings, 1, 0) {
    for (int shared = 0; shared < 2; shared++) {
        char *memory = map(SIZE, MAP_ANONYMOUS | (shared ? MAP_SHARED : MAP_PRIVATE), -1);
        exercise(memory);
        CHECK(munmap(memory, SIZE) == 0);
    }
}

CASE(part_of_another_segment, 1, 0) {
    for (int skip = 4096; skip <= 4099; skip += 3) {
        OK(gaspi_segment_alloc(1, 2 * SIZE, GASPI_MEM_INITIALIZED));
        char *outer = pointer_of(1);
        exercise(outer + skip);
        ALL_ARE(0, outer, skip);
        ALL_ARE(0, outer + skip + SIZE, SIZE - skip);
        OK(gaspi_segment_delete(1));
    }
}

CASE(a_file_that_all_ranks_map, 1, 0) {
    int file = open(scratch_file("mapped"), O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, SIZE * ranks) == 0);
    char *all = map(SIZE * ranks, MAP_SHARED, file), copy[100];
    exercise(all + SIZE * me);

    OK(gaspi_segment_use(0, all + SIZE * me, SIZE, ALL, BLOCK, 0));
    fill(all + SIZE * me, 100, me);
    OK(gaspi_write(0, 0, next, 0, 100, 100, 0, BLOCK));
    settle();
    for (int peer = 0; peer < ranks; peer++)
        HOLDS(all + SIZE * ((peer + 1) % ranks) + 100, 100, peer);
    EQUAL(pread(file, copy, 100, SIZE * me + 100), 100);
    HOLDS(copy, 100, previous);
    OK(gaspi_segment_delete(0));
    CHECK(munmap(all, SIZE * ranks) == 0 && close(file) == 0);
}

CASE(a_null_pointer_allocates, 1, 0) {
    OK(gaspi_segment_use(0, NULL, 64, ALL, BLOCK, 0));
    exchange(0, 32);
    OK(gaspi_segment_bind(1, NULL, 64, 0));
    memset(pointer_of(1), 1, 64);
}

static void share_bytes_but_not_notifications(char *memory) {
    gaspi_notification_t value;
    gaspi_atomic_value_t old;
    OK(gaspi_segment_use(1, memory, 64, ALL, BLOCK, 0));
    fill(memory, 16, me);
    OK(gaspi_write_notify(0, 0, next, 1, 16, 16, 7, 1, 0, BLOCK));
    for (int i = 0; i < 200; i++) OK(gaspi_atomic_fetch_add(i % 2, 56, 0, 1, &old, BLOCK));
    settle();
    OK(gaspi_notify_reset(0, 7, &value));
    EQUAL(value, 0);
    take(1, 7);
    OK(gaspi_read(1, 32, next, 0, 16, 16, 0, BLOCK));
    settle();
    HOLDS(memory + 32, 16, me);
    if (me == 0) EQUAL(*(long *)(memory + 56), 200 * ranks);
    OK(gaspi_segment_delete(1));
    exchange(0, 16);
}

CASE(one_buffer_under_two_ids, 1, 0) {
    static long memory[8];
    memset(memory, 0, sizeof memory);
    OK(gaspi_segment_use(0, memory, 64, ALL, BLOCK, 0));
    share_bytes_but_not_notifications((char *)memory);
}

CASE(a_segment_under_a_second_id, 1, 0) {
    share_bytes_but_not_notifications(create(0, 64));
}

CASE(a_segment_within_a_segment_within_a_segment, 1, 0) {
    char *outer = create(2, 3 * SIZE);
    OK(gaspi_segment_use(1, outer + 8, 2 * SIZE, ALL, BLOCK, 0));
    exercise(outer + 5000);
}

CASE(bind_then_register, 1, 0) {
    static char memory[64];
    OK(gaspi_segment_bind(0, memory, 64, 0));
    OK(gaspi_segment_register(0, previous, BLOCK));
    meet();
    exchange(0, 32);
}

CASE(kinds_differ_between_ranks, 2, 0) {
    static char memory[SIZE];
    OK(gaspi_segment_use(0, me % 2 ? memory : NULL, SIZE, ALL, BLOCK, 0));
    exchange(0, SIZE / 2);
}

CASE(large_transfers_and_lists, 1, 0) {
    enum { PIECES = 255, PIECE = 1001 };
    char *memory = calloc(2, 3 * MIB);
    gaspi_segment_id_t ids[PIECES] = {0};
    gaspi_offset_t low[PIECES], high[PIECES];
    gaspi_size_t sizes[PIECES];
    for (int i = 0; i < PIECES; i++) sizes[i] = PIECE, low[i] = i * PIECE, high[i] = MIB + low[i];
    OK(gaspi_segment_use(0, memory, 6 * MIB, ALL, BLOCK, 0));
    exchange(0, 3 * MIB);
    OK(gaspi_read(0, 3 * MIB, next, 0, 0, 3 * MIB, 0, BLOCK));
    settle();
    HOLDS(memory + 3 * MIB, 3 * MIB, next);
    OK(gaspi_write_list_notify(PIECES, ids, low, next, ids, high, sizes, 0, 0, 1, 0, BLOCK));
    take(0, 0);
    HOLDS(memory + MIB, PIECES * PIECE, previous);
    settle();
    OK(gaspi_read_list(PIECES, ids, high, next, ids, low, sizes, 0, BLOCK));
    settle();
    HOLDS(memory + MIB, PIECES * PIECE, next);
    OK(gaspi_segment_delete(0));
    free(memory);
}

CASE(a_notification_in_another_segment_follows_the_data, 1, 0) {
    static char memory[2 * SIZE];
    create(1, 8);
    OK(gaspi_segment_use(0, memory, 2 * SIZE, ALL, BLOCK, 0));
    for (int round = 0; round < 30; round++) {
        fill(memory, SIZE, round + me);
        OK(gaspi_write(0, 0, next, 0, SIZE, SIZE, 0, BLOCK));
        OK(gaspi_notify(1, next, 0, 1, 0, BLOCK));
        take(1, 0);
        HOLDS(memory + SIZE, SIZE, round + previous);
        settle();
    }
}

CASE(late_writes_leave_released_memory_alone, 2, DOWN) {
    static char memory[SIZE];
    start();
    fill(create(1, SIZE), SIZE, 1);
    for (int by_term = 0; by_term < 2; by_term++) {
        OK(gaspi_segment_use(0, memory, SIZE, ALL, BLOCK, 0));
        exchange(0, 8);
        memset(memory, 7, SIZE);
        if (me == 0) OK(by_term ? gaspi_proc_term(BLOCK) : gaspi_segment_delete(0));
        meet();
        if (me != 0) {
            OK(gaspi_write(1, 0, 0, 0, 0, 8, 0, BLOCK));
            OK(gaspi_write(1, 0, 0, 0, 0, SIZE, 0, BLOCK));
            OK(gaspi_wait(0, BLOCK));
            OK(gaspi_segment_delete(0));
        }
        meet();
        ALL_ARE(7, memory, SIZE);
    }
}

CASE(memory_is_the_programs_again_once_delete_returns, 2, 0) {
    static char memory[4 * MIB];
    fill(create(1, sizeof memory), sizeof memory, 1);
    for (unsigned long round = 1; round <= 5; round++) {
        OK(gaspi_segment_use(0, memory, sizeof memory, ALL, BLOCK, 0));
        if (me == 0) {
            take(0, 0);
            OK(gaspi_segment_delete(0));
            memset(memory, 0, sizeof memory);
            *shared_word = round;
        }
        while (me == last && *shared_word < round) {
            OK(gaspi_write_notify(1, 0, 0, 0, 0, sizeof memory, 0, 1, 0, BLOCK));
            OK(gaspi_wait(0, BLOCK));
        }
        settle();
        if (me == 0) ALL_ARE(0, memory, sizeof memory);
        if (me != 0) OK(gaspi_segment_delete(0));
    }
}
