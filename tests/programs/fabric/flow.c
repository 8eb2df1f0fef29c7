/* Two ranks: requests get where they are going, however the ranks behave meanwhile.
 *
 * flow CASE */
#include "common.h"

#include <sys/mman.h>

/* Large enough for RMA on every provider. */
enum { LARGE = 256 * KiB };

static void spin_until(volatile uint64_t *word, uint64_t value) {
    while (*word != value) usleep(50);
}

/* A burst is packed. Neither rank calls the library again until it has arrived. */
static void unattended(void) {
    enum { BURST = 200, ROUNDS = 100 };
    volatile uint64_t *words = create(0, 2 * BURST * 8);
    for (uint64_t round = 1; round <= ROUNDS; round++) {
        for (int i = 0; i < BURST; i++) words[i] = round;
        if (me == 1) spin_until(&words[2 * BURST - 1], round);
        for (int i = 0; i < BURST; i++)
            OK(gaspi_write(0, 8 * i, !me, 0, 8 * (BURST + i), 8, 0, GASPI_BLOCK));
        if (me == 0) spin_until(&words[2 * BURST - 1], round);
        OK(gaspi_wait(0, GASPI_BLOCK));
        barrier();
    }
}

/* Rank 0 posts 250 MB of small writes to a stopped rank. It must keep none of that data. */
static void stopped(void) {
    enum { QUEUES = 8, SLOTS = 1000, PIECE = 32000, SIZE = QUEUES * SLOTS * PIECE };
    unsigned char *memory = create(0, me == 0 ? SLOTS + PIECE : SIZE);
    pid_t receiver = pid_of(1);
    if (me == 0) {
        for (int i = 0; i < SLOTS + PIECE; i++) memory[i] = i % 251;
        long before = status("RssAnon: %ld");
        stop_process(receiver);
        for (int q = 0; q < QUEUES; q++) {
            for (long slot = 0; slot < SLOTS; slot++)
                OK(gaspi_write(0, slot, 1, 0, (q * SLOTS + slot) * PIECE, PIECE, q, GASPI_TEST));
            OK(gaspi_notify(0, 1, q, 1, q, GASPI_TEST));
        }
        REQUIRE(gaspi_wait(QUEUES - 1, 300) == GASPI_TIMEOUT, "a stopped rank took everything");
        long growth = status("RssAnon: %ld") - before;
        kill(receiver, SIGCONT);
        REQUIRE(growth < 8 * MiB, "the sender grew by %ld bytes", growth);
    } else {
        unsigned char pattern[SLOTS + PIECE];
        for (int i = 0; i < SLOTS + PIECE; i++) pattern[i] = i % 251;
        for (int q = 0; q < QUEUES; q++) {
            await(0, q);
            for (long slot = 0; slot < SLOTS; slot++)
                REQUIRE(!memcmp(memory + (q * SLOTS + slot) * PIECE, pattern + slot, PIECE),
                        "piece %ld of queue %d is wrong", slot, q);
        }
    }
    barrier();
}

/* A notification on one queue passes 64 GB of writes on another. Rank 1 then leaves. */
static void overtake(void) {
    enum { SIZE = 64 * MiB };
    create(0, SIZE);
    if (me == 1) {
        await(0, 0);
        gaspi_notification_t behind;
        OK(gaspi_notify_reset(0, 1, &behind));
        REQUIRE(behind == 0, "the busy queue went first");
        return;
    }
    for (int i = 0; i < 1000; i++) OK(gaspi_write(0, 0, 1, 0, 0, SIZE, 1, GASPI_TEST));
    OK(gaspi_notify(0, 1, 1, 1, 1, GASPI_TEST));
    usleep(20000);
    OK(gaspi_notify(0, 1, 0, 1, 0, GASPI_TEST));
    OK(gaspi_wait(1, GASPI_BLOCK));
}

/* A barrier's own messages overtake the writes of a deleted queue, unless it waits for them. */
static void purged(void) {
    enum { SIZE = 32 * MiB };
    unsigned char *memory = create(0, SIZE);
    if (me == 0) {
        memory[SIZE - 1] = 1;
        OK(gaspi_write(0, 0, 1, 0, 0, SIZE, 1, GASPI_BLOCK));
        OK(gaspi_queue_delete(1));
    }
    barrier();
    REQUIRE(memory[SIZE - 1] == 1, "the barrier came before the write");
}

/* Rank 1 deletes and unmaps a segment while rank 0 writes to it and reads from it. */
static void withdrawn(void) {
    enum { STEADY, DOOMED, STARTED = 0, DELETED, CHECK, SIZE = 4 * LARGE };
    unsigned char *steady = create(STEADY, SIZE);
    for (int round = 1; round <= 12; round++) {
        void *doomed = mmap(NULL, SIZE, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        if (round % 3 == 0) create(DOOMED, SIZE);
        else OK(gaspi_segment_use(DOOMED, doomed, SIZE, GASPI_GROUP_ALL, GASPI_BLOCK, 0));

        if (me == 1) {
            await(STEADY, STARTED);
            OK(gaspi_segment_delete(DOOMED));
            mprotect(doomed, SIZE, PROT_NONE);
            POST(0, gaspi_notify(STEADY, 0, DELETED, 1, 0, GASPI_BLOCK));
            await(STEADY, CHECK);
            for (int i = 0; i < SIZE; i++) REQUIRE(steady[i] == round, "byte %d was lost", i);
        } else {
            /* In every fourth round the first RMA comes after the deletion. */
            gaspi_notification_t deleted = 0;
            for (int turn = 0; !deleted; turn++) {
                size_t size = turn % 2 || round % 4 == 0 ? 8 : SIZE;
                OK(gaspi_write(STEADY, 0, 1, DOOMED, 0, size, 0, GASPI_BLOCK));
                OK(gaspi_read(DOOMED, 0, 1, DOOMED, 0, size, 1, GASPI_BLOCK));
                if (turn == 3) OK(gaspi_notify(STEADY, 1, STARTED, 1, 2, GASPI_BLOCK));
                OK(gaspi_wait(0, GASPI_BLOCK));
                while (gaspi_wait(1, GASPI_BLOCK) != GASPI_SUCCESS) REQUIRE(turn >= 3, "too early");
                OK(gaspi_notify_reset(STEADY, DELETED, &deleted));
            }
            for (size_t size = 8; size <= SIZE; size *= SIZE / 8) {
                OK(gaspi_read_notify(DOOMED, 0, 1, DOOMED, 0, size, 0, 1, GASPI_BLOCK));
                REQUIRE(gaspi_wait(1, GASPI_BLOCK) == GASPI_ERROR, "a late read succeeded");
                OK(gaspi_notify_reset(DOOMED, 0, &deleted));
                REQUIRE(!deleted, "a failed read set its notification");
                OK(gaspi_write_notify(STEADY, 0, 1, DOOMED, 0, size, 0, 1, 0, GASPI_BLOCK));
            }
            memset(steady, round, SIZE);
            OK(gaspi_write_notify(STEADY, 0, 1, STEADY, 0, SIZE, CHECK, 1, 0, GASPI_BLOCK));
            OK(gaspi_wait(0, GASPI_BLOCK));
            OK(gaspi_segment_delete(DOOMED));
        }
        barrier();
        munmap(doomed, SIZE);
    }
}

/* Rank 1 posts far more than its credits allow, and ends at once. */
static void ending(bool terminate) {
    enum { PIECES = 500, PIECE = 20 * KiB, SIZE = PIECES * PIECE + 8 * LARGE };
    unsigned char *memory = create(0, SIZE);
    if (me == 0) {
        await(0, 0);
        for (int i = 0; i < SIZE; i++) REQUIRE(memory[i] == i % 251, "byte %d was lost", i);
        return;
    }
    for (int i = 0; i < SIZE; i++) memory[i] = i % 251;
    size_t at = 0;
    for (; at < PIECES * PIECE; at += PIECE) OK(gaspi_write(0, at, 0, 0, at, PIECE, 0, GASPI_TEST));
    OK(gaspi_write_notify(0, at, 0, 0, at, SIZE - at, 0, 1, 0, GASPI_TEST));
    if (!terminate) exit(0);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2, "usage: flow CASE");
    start();
    if (!strcmp(arguments[1], "unattended")) unattended();
    else if (!strcmp(arguments[1], "stopped")) stopped();
    else if (!strcmp(arguments[1], "overtake")) overtake();
    else if (!strcmp(arguments[1], "purged")) purged();
    else if (!strcmp(arguments[1], "withdrawn")) withdrawn();
    else if (!strcmp(arguments[1], "term")) ending(true);
    else if (!strcmp(arguments[1], "exit")) ending(false);
    else REQUIRE(false, "no case %s", arguments[1]);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
