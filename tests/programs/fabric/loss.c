/* Two ranks on TCP: a stopped peer or an outage loses nothing without a word.
 *
 * loss CASE */
#include "common.h"

#include <GASPI_Rs.h>
#include <pthread.h>

enum { SIZE = 32 * MiB };

/* Collective. Rank 0 stops rank 1, and gets its process id. */
static pid_t stop_rank_1(void) {
    pid_t pid = pid_of(1);
    if (me == 0) stop_process(pid);
    return pid;
}

static void require_link_timeout_since(double begin) {
    double took = seconds(CLOCK_MONOTONIC) - begin, limit = atof(getenv("GASPI_RS_LINK_TIMEOUT"));
    REQUIRE(took >= limit && took < 2 * limit + 0.5, "it took %.2f s", took);
}

static void await_departure_of_rank_0(void) {
    while (gaspi_atomic_fetch_add(0, 0, 0, 0, &(gaspi_atomic_value_t){0}, GASPI_BLOCK) == 0)
        usleep(10000);
}

/* Term fails if it has to give up on data for a rank that is alive. */
static void undelivered(void) {
    create(0, SIZE);
    pid_t target = stop_rank_1();
    if (me == 1) return await_departure_of_rank_0();
    OK(gaspi_write(0, 0, 1, 0, 0, SIZE, 0, GASPI_BLOCK));
    double begin = seconds(CLOCK_MONOTONIC);
    gaspi_return_t result = gaspi_proc_term(GASPI_BLOCK);
    kill(target, SIGCONT);
    REQUIRE(result == GASPI_ERROR, "term gave %d", result);
    require_link_timeout_since(begin);
    exit(0);
}

/* Rank 0 posts and ends while its link is down. The test cuts it, and then says so on stdin. */
static void outage(bool terminate) {
    enum { PIECES = 20, PIECE = 4 * KiB };
    unsigned char *memory = create(0, PIECES * PIECE);
    if (me == 1) {
        for (int i = 0; i < PIECES; i++) await(0, i);
        return require_filled(memory, PIECES * PIECE, 7);
    }
    memset(memory, 7, PIECES * PIECE);
    dprintf(STDOUT_FILENO, "ready\n");
    getchar();
    for (int i = 0; i < PIECES; i++)
        OK(gaspi_write_notify(0, i * PIECE, 1, 0, i * PIECE, PIECE, i, 1, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    if (!terminate) exit(0);
}

/* Rank 1 is stopped in the middle of a write to rank 0's bound memory, which rank 0 then deletes. */
static void late_write(void) {
    unsigned char *memory = malloc(SIZE);
    memset(memory, me, SIZE);
    create(1, 8);
    OK(gaspi_segment_use(0, memory, SIZE, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    pid_t writer = pid_of(1);
    for (int i = 0; i < 8 && me == 1; i++) OK(gaspi_write(0, 0, 0, 0, 0, SIZE, 0, GASPI_BLOCK));
    if (me == 0) {
        while (((volatile unsigned char *)memory)[SIZE / 4] == 0) usleep(50);
        stop_process(writer);
        gaspi_return_t result = gaspi_segment_delete(0);
        memset(memory, 7, SIZE);
        kill(writer, SIGCONT);
        REQUIRE(result == GASPI_SUCCESS, "delete gave %d", result);
    }
    OK(gaspi_wait(0, GASPI_BLOCK));
    barrier();
    if (me == 0) require_filled(memory, SIZE, 7);
}

/* Rank 0 deletes the sources of writes to a stopped rank. Only bound memory makes that fail. */
static void deleted_source(void) {
    unsigned char *target = create(0, 2 * SIZE), *own = create(1, SIZE), *bound = malloc(SIZE);
    OK(gaspi_segment_bind(2, bound, SIZE, 0));
    memset(own, 7, SIZE);
    memset(bound, 7, SIZE);
    pid_t receiver = stop_rank_1();
    if (me == 0) {
        OK(gaspi_write(1, 0, 1, 0, 0, SIZE, 0, GASPI_BLOCK));
        OK(gaspi_write_notify(2, 0, 1, 0, SIZE, SIZE, 0, 1, 0, GASPI_BLOCK));
        double begin = seconds(CLOCK_MONOTONIC);
        gaspi_return_t first = gaspi_segment_delete(1), second = gaspi_segment_delete(2);
        kill(receiver, SIGCONT);
        REQUIRE(first == GASPI_SUCCESS && second == GASPI_ERROR, "%d, %d", first, second);
        require_link_timeout_since(begin);
        OK(gaspi_wait(0, GASPI_BLOCK));
    } else {
        await(0, 0);
        require_filled(target, 2 * SIZE, 7);
    }
    barrier();
}

/* A purge frees the slots, but a stopped rank's backlog must not grow for ever. */
static void purges(void) {
    create(0, MiB);
    pid_t target = stop_rank_1();
    if (me == 0) {
        long before = status("RssAnon: %ld");
        for (int round = 0; round < 400; round++) {
            for (int i = 0; i < 1000; i++) OK(gaspi_write(0, 0, 1, 0, 0, 4 * KiB, 0, GASPI_TEST));
            OK(gaspi_queue_purge(0, GASPI_BLOCK));
        }
        long growth = status("RssAnon: %ld") - before;
        kill(target, SIGCONT);
        REQUIRE(growth < 12 * MiB, "the sender grew by %ld bytes", growth);
    }
    barrier();
}

/* Unlike a purge, the delete of a queue drops nothing, however long the backlog is. */
static void deleted_queue(void) {
    const gaspi_size_t block = 4 * KiB, strides[] = {0}, counts[] = {20000};
    unsigned char *memory = create(0, block);
    gaspi_queue_id_t queue;
    OK(gaspi_queue_create(&queue, GASPI_BLOCK));
    memset(memory, 7 * !me, block);
    pid_t target = stop_rank_1();
    if (me == 0) {
        OK(gaspi_rs_write_strided(0, 0, strides, 1, 0, 0, strides, block, counts, 1, 0, 1, queue,
                                  GASPI_BLOCK));
        OK(gaspi_queue_delete(queue));
        kill(target, SIGCONT);
    } else {
        OK(gaspi_notify_waitsome(0, 0, 1, &(gaspi_notification_id_t){0}, 60000));
        require_filled(memory, block, 7);
    }
    barrier();
}

/* A purge cuts a put off, so neither its notification nor a later purged one may arrive. */
static void purged_put(void) {
    create(0, SIZE);
    pid_t target = stop_rank_1();
    if (me == 0) {
        OK(gaspi_rs_put(calloc(SIZE, 1), 1, 0, 0, SIZE, 0, 1, 0, GASPI_BLOCK));
        OK(gaspi_notify(0, 1, 1, 1, 0, GASPI_BLOCK));
        OK(gaspi_queue_purge(0, GASPI_BLOCK));
        OK(gaspi_notify(0, 1, 2, 1, 0, GASPI_BLOCK));
        kill(target, SIGCONT);
    } else {
        gaspi_notification_id_t id;
        await(0, 2);
        REQUIRE(gaspi_notify_waitsome(0, 0, 2, &id, GASPI_TEST) == GASPI_TIMEOUT,
                "notification %d came without its data", id);
    }
    barrier();
}

static void *continue_after_three_seconds(void *pid) {
    sleep(3);
    kill((intptr_t)pid, SIGCONT);
    return NULL;
}

/* Term soon gives up on the confirmation of a notification, but not on the messages behind it. */
static void unconfirmed(void) {
    enum { MESSAGES = 100 };
    create(0, 8);
    pid_t target = pid_of(1);
    if (me == 1) {
        await(0, 0);
        OK(gaspi_notify(0, 0, 0, 1, 0, GASPI_BLOCK));
        for (int tag = 0; tag < MESSAGES; tag++)
            OK(gaspi_rs_receive(0, 0, 8, 0, tag, 0, NULL, GASPI_BLOCK));
        return;
    }
    OK(gaspi_notify(0, 1, 0, 1, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    await(0, 0);
    stop_process(target);
    /* The pauses give each message a packet of its own, so that the credits run out. */
    for (int tag = 0; tag < MESSAGES; tag++, usleep(1000))
        OK(gaspi_rs_send(0, 0, 8, 1, tag, GASPI_BLOCK));
    pthread_create(&(pthread_t){0}, NULL, continue_after_three_seconds, (void *)(intptr_t)target);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2, "usage: loss CASE");
    start();
    if (!strcmp(arguments[1], "undelivered")) undelivered();
    else if (!strcmp(arguments[1], "outage_at_term")) outage(true);
    else if (!strcmp(arguments[1], "outage_at_exit")) outage(false);
    else if (!strcmp(arguments[1], "late_write")) late_write();
    else if (!strcmp(arguments[1], "deleted_source")) deleted_source();
    else if (!strcmp(arguments[1], "purges")) purges();
    else if (!strcmp(arguments[1], "deleted_queue")) deleted_queue();
    else if (!strcmp(arguments[1], "purged_put")) purged_put();
    else if (!strcmp(arguments[1], "unconfirmed")) unconfirmed();
    else REQUIRE(false, "no case %s", arguments[1]);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
