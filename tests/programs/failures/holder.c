/* Four ranks on two hosts. One stops while it holds a lock for accumulates to its neighbour, and
 * the other host's accumulates run into that lock. Only their own queues may wait, in order.
 *
 * Usage: holder continue|kill|sender-ends|sender-dies */
#include "common.h"

#include <GASPI_Rs.h>
#include <sys/mman.h>

enum { TARGET, HOLDER };
enum { HELD_UP, FREE };
/* In words. A range spans several locks, and is large enough for RMA. */
enum { RANGE = 16384, LOCKED = RANGE / 2, NOTE = 100, FLOOD = 40 };

static struct memory {
    long sums[RANGE], ones[RANGE], back[RANGE], scratch[MAX_RANKS][RANGE], note, counter;
} *memory;
#define AT(member) ((gaspi_offset_t)((char *)&memory->member - (char *)memory))

static void add_ones(size_t first, size_t count) {
    OK(gaspi_rs_accumulate(0, AT(ones), TARGET, 0, AT(sums[first]), count, GASPI_OP_SUM,
                           GASPI_TYPE_LONG, NULL, HELD_UP, GASPI_BLOCK));
}

static void stop_here(int signal) {
    (void)signal;
    raise(SIGSTOP);
    mprotect(memory->ones, sizeof memory->ones, PROT_READ);
}

/* The accumulate faults on its source, which it reads under the lock. */
static void stop_under_the_lock(void) {
    signal(SIGSEGV, stop_here);
    REQUIRE(mprotect(memory->ones, sizeof memory->ones, PROT_NONE) == 0, "no protection");
    add_ones(LOCKED, 1);
}

/* Rank 2 posts more than the target may have to keep. Rank 3 posts one word, and what follows it. */
static void post_behind_the_lock(void) {
    if (me == 2) {
        add_ones(1, LOCKED + 1);
        OK(gaspi_write(0, AT(note), TARGET, 0, AT(sums[LOCKED + 1]), 8, HELD_UP, GASPI_BLOCK));
        for (int i = 0; i < FLOOD; i++) add_ones(3, RANGE - 3);
    } else {
        add_ones(LOCKED + 2, 1);
    }
    OK(gaspi_notify(0, TARGET, me, 1, HELD_UP, GASPI_BLOCK));
    if (me == 3)
        OK(gaspi_read_notify(0, AT(back), TARGET, 0, AT(sums[LOCKED + 2]), 8, me, HELD_UP,
                             GASPI_BLOCK));
}

static void use_the_target(void) {
    for (long round = 0; round < 50; round++) {
        size_t words = round % 2 ? RANGE : 1;
        long *out = memory->scratch[me], *in = memory->scratch[TARGET];
        out[words - 1] = round + 1;
        OK(gaspi_write(0, AT(scratch[me]), TARGET, 0, AT(scratch[me]), 8 * words, FREE,
                       GASPI_BLOCK));
        OK(gaspi_read(0, AT(scratch[TARGET]), TARGET, 0, AT(scratch[me]), 8 * words, FREE,
                      GASPI_BLOCK));
        OK(gaspi_wait(FREE, GASPI_BLOCK));
        REQUIRE(in[words - 1] == round + 1, "read %ld in round %ld", in[words - 1], round);
        gaspi_atomic_value_t old;
        OK(gaspi_atomic_fetch_add(0, AT(counter), TARGET, 1, &old, GASPI_BLOCK));
    }
}

static void check_sums(bool holder_finished) {
    for (int i = 0; i < RANGE; i++) {
        long expected = i == LOCKED + 1 ? NOTE : i >= 1 && i <= LOCKED;
        expected += (i >= 3) * FLOOD + (i == LOCKED + 2) + (i == LOCKED && holder_finished);
        REQUIRE(memory->sums[i] == expected, "sum %d is %ld, not %ld", i, memory->sums[i], expected);
    }
}

/* Rank 2 goes while its requests are held. Term must return and report the loss, and a dead rank
 * must change nothing more. */
static void lose_the_sender(pid_t holder, bool dies) {
    gaspi_atomic_value_t old;
    if (me == 2) {
        await_stop(holder);
        add_ones(LOCKED + 2, 1);
        OK(gaspi_write(0, AT(ones), TARGET, 0, AT(back), dies ? 8 : sizeof memory->ones, HELD_UP,
                       GASPI_BLOCK));
        OK(gaspi_atomic_fetch_add(0, AT(counter), TARGET, 1, &old, GASPI_BLOCK));
        if (dies) raise(SIGKILL);
    } else if (me == TARGET) {
        EXPECT(GASPI_ERROR, gaspi_passive_send(0, AT(note), 2, 8, GASPI_BLOCK));
        EXPECT(dies ? GASPI_ERROR : GASPI_SUCCESS, gaspi_proc_ping(2, GASPI_BLOCK));
        kill(holder, SIGCONT);
    } else if (me == HOLDER) {
        stop_under_the_lock();
    }
    if (me == 2) return;
    commit_group(everyone() & ~only(2));
    usleep(100000);
    REQUIRE(!dies || memory->back[0] == 0, "a dead rank's write has landed");
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2, "see the usage");
    bool continues = strcmp(argv[1], "continue") == 0;
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    OK(gaspi_segment_create(0, sizeof *memory, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&memory));
    for (int i = 0; i < RANGE; i++) memory->ones[i] = 1;
    memory->note = NOTE;
    pid_t holder = sum_over(GASPI_GROUP_ALL, me == HOLDER ? getpid() : 0);
    gaspi_notification_id_t id;

    bool sender_goes = strncmp(argv[1], "sender-", 7) == 0;
    if (sender_goes) {
        lose_the_sender(holder, strcmp(argv[1], "sender-dies") == 0);
    } else if (me == HOLDER) {
        stop_under_the_lock();
    } else if (me == TARGET) {
        gaspi_rank_t from;
        for (int i = 0; i < 2; i++) OK(gaspi_passive_receive(0, AT(back), &from, 8, GASPI_BLOCK));
        EXPECT(GASPI_TIMEOUT, gaspi_notify_waitsome(0, 2, 2, &id, GASPI_TEST));
        REQUIRE(memory->sums[LOCKED + 1] == 0, "a write overtook an accumulate");
        kill(holder, continues ? SIGCONT : SIGKILL);
        /* It makes no call until the rest has arrived. */
        while (((volatile long *)memory->sums)[RANGE - 1] < FLOOD) usleep(1000);
        for (int rank = 2; rank < 4; rank++) OK(gaspi_notify_waitsome(0, rank, 1, &id, GASPI_BLOCK));
        check_sums(continues);
        if (!continues) EXPECT(GASPI_ERROR, gaspi_proc_ping(HOLDER, GASPI_BLOCK));
    } else {
        await_stop(holder);
        post_behind_the_lock();
        use_the_target();
        EXPECT(GASPI_TIMEOUT, gaspi_wait(HELD_UP, 20));
        EXPECT(GASPI_TIMEOUT, gaspi_notify_waitsome(0, me, 1, &id, GASPI_TEST));
        OK(gaspi_passive_send(0, AT(note), TARGET, 8, GASPI_BLOCK));
        OK(gaspi_wait(HELD_UP, GASPI_BLOCK));
        REQUIRE(me == 2 || memory->back[0] > 0, "a read overtook an accumulate");
    }
    if (!sender_goes && me != HOLDER) commit_group(everyone() & ~only(HOLDER));
    if (sender_goes && me == 2) EXPECT(GASPI_ERROR, gaspi_proc_term(GASPI_BLOCK));
    else terminate_cleanly();
    SAY("finished %d %ld", me, now());
    return 0;
}
