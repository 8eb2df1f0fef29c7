/* Fetch-add and compare-swap. */
#include "support/suite.h"

static gaspi_atomic_value_t add(gaspi_rank_t rank, gaspi_offset_t offset, uint64_t value) {
    gaspi_atomic_value_t old;
    OK(gaspi_atomic_fetch_add(0, offset, rank, value, &old, BLOCK));
    return old;
}

static gaspi_atomic_value_t swap(gaspi_rank_t rank, uint64_t expected, uint64_t value) {
    gaspi_atomic_value_t old;
    OK(gaspi_atomic_compare_swap(0, 8, rank, expected, value, &old, BLOCK));
    return old;
}

CASE(fetch_add_wraps_in_host_byte_order, 1, 0) {
    uint64_t *words = create(0, 24);
    words[1] = 0x0102030405060708;
    meet();
    EQUAL(add(next, 8, 0xf8), 0x0102030405060708);
    meet();
    EQUAL(words[1], 0x0102030405060800);
    meet();
    EQUAL(add(next, 8, -0x0102030405060801ul), 0x0102030405060800);
    EQUAL(add(next, 8, 3), ULONG_MAX);
    meet();
    CHECK(words[0] == 0 && words[1] == 2 && words[2] == 0);
}

CASE(compare_swap_compares_all_64_bits, 1, 0) {
    uint64_t *words = create(0, 16);
    EQUAL(swap(next, 0, ULONG_MAX), 0);
    EQUAL(swap(next, UINT_MAX, 1), ULONG_MAX);
    EQUAL(swap(next, ULONG_MAX, 1ul << 63), ULONG_MAX);
    EQUAL(swap(next, 0, 1), 1ul << 63);
    meet();
    EQUAL(words[1], 1ul << 63);
}

enum { THREADS = 3, DRAWS = 200 };
static atomic_long ticket_total;

static void draw_tickets(int unused) {
    (void)unused;
    for (int i = 0; i < DRAWS; i++) ticket_total += add(last, 0, 1);
}

static void check_tickets_are_unique(void) {
    long count = ranks * THREADS * DRAWS;
    ticket_total = 0;
    in_threads(THREADS, draw_tickets);
    EQUAL(sum(ticket_total, ALL), count * (count - 1) / 2);
    EQUAL(add(last, 0, 0), count);
}

CASE(all_ranks_and_threads_share_one_counter, 1, 0) {
    create(0, 8);
    check_tickets_are_unique();
}

CASE(all_ranks_and_threads_share_one_counter_in_bound_memory, 1, 0) {
    static _Alignas(64) char memory[128];
    for (int skip = 0; skip <= 61; skip += 61) {
        memset(memory, 0, sizeof memory);
        OK(gaspi_segment_use(0, memory + skip, 8, ALL, BLOCK, 0));
        check_tickets_are_unique();
        meet();
        OK(gaspi_segment_delete(0));
    }
}

CASE(compare_swap_makes_a_lock, 1, 0) {
    long *words = create(0, 32);
    for (int i = 0; i < 20; i++) {
        UNTIL(swap(0, 0, me + 1) == 0);
        OK(gaspi_read(0, 24, 0, 0, 16, 8, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        words[3]++;
        OK(gaspi_write(0, 24, 0, 0, 16, 8, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        EQUAL(swap(0, me + 1, 0), me + 1);
    }
    meet();
    if (me == 0) EQUAL(words[2], 20 * ranks);
}

CASE(a_polled_atomic_happens_once, 1, 0) {
    gaspi_atomic_value_t old;
    create(0, 16);
    for (unsigned i = 0; i < 100; i++) {
        POLL(gaspi_atomic_fetch_add(0, 8, next, 1, &old, TEST));
        EQUAL(old, 2 * i);
        POLL(gaspi_atomic_compare_swap(0, 8, next, old + 1, old + 2, &old, TEST));
        EQUAL(old, 2 * i + 1);
    }
}

CASE(a_full_queue_does_not_matter, 1, 0) {
    create(0, 8);
    for (int queue = 0; queue < 8; queue++)
        for (int i = 0; i < 1024; i++) OK(gaspi_notify(0, me, 0, 1, queue, BLOCK));
    EQUAL(add(next, 0, 1), 0);
}

/* The owner spins on a word of its own memory, and goes as soon as rank 1 has changed it. */
static void await_an_atomic(void) {
    static _Atomic uint64_t word;
    word = 0;
    start();
    OK(gaspi_segment_use(0, (void *)&word, sizeof word, ALL, BLOCK, 0));
    meet();
    if (me == 1) EQUAL(add(0, 0, 1), 0);
    while (me == 0 && word == 0) {}
}

CASE(an_atomic_succeeds_if_its_target_terminates_on_seeing_it, 2, DOWN) {
    for (int round = 0; round < 3; round++) {
        await_an_atomic();
        OK(gaspi_proc_term(BLOCK));
    }
}

CASE(an_atomic_succeeds_if_its_target_exits_on_seeing_it, 2, DEATHS) {
    await_an_atomic();
    if (me != 0) return;
    pass_and_leave();
    exit(0);
}

#ifdef __x86_64__
enum { TRAP_FLAG = 0x100, STEPS_MAX = 150, OWNER_LOOKS = 1, FINISHED = 2 };
static int steps;

/* Runs after each instruction, and waits until the owner has looked at its word. */
static void let_the_owner_look(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    unsigned long idle = 0;
    if (atomic_compare_exchange_strong(shared_word, &idle, OWNER_LOOKS))
        while (*shared_word == OWNER_LOOKS) usleep(50);
    if (++steps == STEPS_MAX || *shared_word == FINISHED)
        ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] &= ~TRAP_FLAG;
}

static void begin_stepping(int number, siginfo_t *info, void *context) {
    (void)number, (void)info;
    struct sigaction step = {.sa_sigaction = let_the_owner_look, .sa_flags = SA_SIGINFO};
    sigaction(SIGTRAP, &step, NULL);
    ((ucontext_t *)context)->uc_mcontext.gregs[REG_EFL] |= TRAP_FLAG;
}

/* The caller loses its core straight after the instruction that changes the word. */
CASE(an_atomic_succeeds_if_its_target_deletes_the_segment_on_seeing_it, 2, OWN_JOB) {
    struct sigaction begin = {.sa_sigaction = begin_stepping, .sa_flags = SA_SIGINFO};
    CHECK(sigaction(SIGUSR1, &begin, NULL) == 0);
    start();
    volatile uint64_t *word = create(0, 8);
    if (me == 1) {
        gaspi_atomic_value_t old = add(0, 0, 0);
        raise(SIGUSR1);
        gaspi_return_t code = gaspi_atomic_fetch_add(0, 0, 0, 1, &old, BLOCK);
        OK(code);
        EQUAL(old, 0);
    }
    if (me != 0) return;
    for (bool asked; asked = *shared_word == OWNER_LOOKS, *word == 0; usleep(50))
        if (asked) *shared_word = 0;
    OK(gaspi_segment_delete(0));
    *shared_word = FINISHED;
}
#endif

#define BOTH_GIVE(code, segment, offset, rank, old)                                                \
    do {                                                                                           \
        GIVES(code, gaspi_atomic_fetch_add(segment, offset, rank, 1, old, TEST));                  \
        GIVES(code, gaspi_atomic_compare_swap(segment, offset, rank, 0, 1, old, TEST));            \
    } while (0)

CASE(errors_in_order, 1, 0) {
    gaspi_atomic_value_t old = 77;
    char *data = create(0, 20);
    for (int used = 0; used < 2; used++) {
        BOTH_GIVE(GASPI_ERR_INV_SEG, BAD_SEGMENT, 21, ranks, NULL);
        BOTH_GIVE(GASPI_ERR_NULLPTR, UNKNOWN_SEGMENT, 21, ranks, &old);
        BOTH_GIVE(GASPI_ERR_INV_RANK, 0, 21, ranks, NULL);
        BOTH_GIVE(GASPI_ERR_INV_REM_OFF, 0, 20, next, NULL);
        BOTH_GIVE(GASPI_ERR_INV_REM_OFF, 0, ULONG_MAX - 7, next, &old);
        BOTH_GIVE(GASPI_ERR_INV_COMMSIZE, 0, 13, next, NULL);
        BOTH_GIVE(GASPI_ERR_INV_COMMSIZE, 0, 16, next, &old);
        BOTH_GIVE(GASPI_ERR_NULLPTR, 0, 4, next, NULL);
        BOTH_GIVE(GASPI_ERR_NULLPTR, 0, 0, next, NULL);
        for (int offset = 1; offset < 8; offset++)
            BOTH_GIVE(GASPI_ERR_UNALIGN_OFF, 0, offset, next, &old);
        add(next, 0, 0);
    }
    EQUAL(old, 77);
    meet();
    ALL_ARE(0, data, 20);
}
