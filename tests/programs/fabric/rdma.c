/* What RDMA networks promise. The test that starts a case also counts what the cards did.
 *
 * rdma CASE [NUMBER] */
#include "common.h"

#include <pthread.h>

enum { HALF = 2 * MiB, BULK = 1 * MiB };

static unsigned char *memory;
static long number;

/* Connects rank 0 to rank 1 on every rail. */
static void connect_pair(void) {
    if (me == 0) OK(gaspi_read(0, HALF, 1, 0, 0, BULK, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    barrier();
}

/* Reads and writes complete with no help from the target, even on a segment and a queue that
 * have never been used. */
static void stopped_target(void) {
    connect_pair();
    unsigned char *fresh = create(1, 2 * HALF);
    memset(fresh, 10 + me, HALF);
    pid_t target = pid_of(1);
    if (me == 0) {
        stop_process(target);
        for (size_t size = 8; size <= HALF; size *= 8) {
            memset(fresh + HALF, 0, size);
            OK(gaspi_read(1, HALF, 1, 1, 0, size, 3, GASPI_BLOCK));
            OK(gaspi_write_notify(1, 0, 1, 1, HALF, size, 0, size, 3, GASPI_BLOCK));
            gaspi_return_t result = gaspi_wait(3, 20000);
            if (result != GASPI_SUCCESS) kill(target, SIGCONT);
            REQUIRE(result == GASPI_SUCCESS, "%zu bytes waited for the target", size);
            require_filled(fresh + HALF, size, 11);
        }
        kill(target, SIGCONT);
    }
    barrier();
    if (me == 1) {
        gaspi_notification_t last;
        OK(gaspi_notify_reset(1, 0, &last));
        REQUIRE(last == HALF, "the barrier came before the last notification: %u", last);
        require_filled(fresh + HALF, HALF, 10);
    }
}

/* A notified write has arrived when the wait returns, so a third rank reads the new bytes. */
static void third_party(void) {
    for (int round = 1; round <= number; round++) {
        size_t size = round % 3 == 0 ? BULK : round % 3 == 1 ? 8 : 4 * KiB;
        if (me == 0) {
            memory[size - 1] = round;
            OK(gaspi_write_notify(0, 0, 1, 0, 0, size, 0, 1, 0, GASPI_BLOCK));
            OK(gaspi_wait(0, GASPI_BLOCK));
            OK(gaspi_notify(0, 2, 0, 1, 0, GASPI_BLOCK));
        } else if (me == 2) {
            await(0, 0);
            OK(gaspi_read(0, 0, 1, 0, size - 1, 1, 0, GASPI_BLOCK));
            OK(gaspi_wait(0, GASPI_BLOCK));
            require_filled(memory, 1, round % 256);
        }
        barrier();
    }
}

/* Ranks 0 and 1 each send the other NUMBER small writes with notifications. */
static void ping_pong(void) {
    for (int round = 1; round <= number; round++) {
        if (me == 1) await(0, 0);
        memory[0] = round;
        OK(gaspi_write_notify(0, 0, !me, 0, 8, 8, 0, round, 0, GASPI_BLOCK));
        OK(gaspi_wait(0, GASPI_BLOCK));
        if (me == 0) await(0, 0);
        if (me == 0) require_filled(memory + 8, 1, round % 256);
    }
}

/* Rank 0 posts NUMBER large writes at once, each with a notification behind all its pieces. */
static void stream(void) {
    enum { SIZE = 256 * KiB };
    unsigned char *data = create(1, number * SIZE);
    connect_pair();
    for (int i = 0; i < number && me == 0; i++) memset(data + i * SIZE, 1 + i, SIZE);
    for (int i = 0; i < number && me == 0; i++)
        OK(gaspi_write_notify(1, i * SIZE, 1, 1, i * SIZE, SIZE, i, 1, 0, GASPI_BLOCK));
    for (int i = 0; i < number && me == 1; i++) {
        await(1, i);
        require_filled(data + (i + 1) * SIZE - 1, 1, 1 + i);
        require_filled(data + i * SIZE, SIZE, 1 + i);
    }
    barrier();
}

enum { THREADS = 3 };
static pthread_barrier_t all_started;

static void *exchange_on_own_queue(void *argument) {
    gaspi_queue_id_t queue = (intptr_t)argument;
    size_t out = 64 * queue, in = HALF + 64 * queue;
    pthread_barrier_wait(&all_started);
    for (int round = 1; round <= 20; round++) {
        if (me == 1) await(0, queue);
        memory[out] = round;
        OK(gaspi_write_notify(0, out, !me, 0, in, 1, queue, 1, queue, GASPI_BLOCK));
        OK(gaspi_wait(queue, GASPI_BLOCK));
        if (me == 0) await(0, queue);
        if (me == 0) require_filled(memory + in, 1, round);
    }
    pthread_barrier_wait(&all_started);
    return NULL;
}

static void threads(void) {
    pthread_t ids[THREADS];
    pthread_barrier_init(&all_started, NULL, THREADS);
    for (intptr_t i = 0; i < THREADS; i++)
        pthread_create(&ids[i], NULL, exchange_on_own_queue, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(ids[i], NULL);
    barrier();
}

/* The delete of bound memory fails while a peer that may write to it does not answer. */
static void unanswered_delete(void) {
    OK(gaspi_segment_use(1, malloc(KiB), KiB, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    connect_pair();
    pid_t writer = pid_of(0);
    barrier();
    if (me == 1) {
        stop_process(writer);
        gaspi_return_t bound = gaspi_segment_delete(1), allocated = gaspi_segment_delete(0);
        kill(writer, SIGCONT);
        REQUIRE(bound == GASPI_ERROR && allocated == GASPI_SUCCESS, "%d, %d", bound, allocated);
    }
    barrier();
}

int main(int count, char **arguments) {
    REQUIRE(count >= 2, "usage: rdma CASE [NUMBER]");
    number = count > 2 ? atol(arguments[2]) : 0;
    if (getenv("NETDEV_ID")) {
        gaspi_config_t config;
        OK(gaspi_config_get(&config));
        config.dev_config.params.ib.netdev_id = atoi(getenv("NETDEV_ID"));
        OK(gaspi_config_set(config));
    }
    start();
    memory = create(0, 2 * HALF);
    if (!strcmp(arguments[1], "stopped_target")) stopped_target();
    else if (!strcmp(arguments[1], "third_party")) third_party();
    else if (!strcmp(arguments[1], "ping_pong")) ping_pong();
    else if (!strcmp(arguments[1], "stream")) stream();
    else if (!strcmp(arguments[1], "threads")) threads();
    else if (!strcmp(arguments[1], "unanswered_delete")) unanswered_delete();
    else REQUIRE(false, "no case %s", arguments[1]);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
