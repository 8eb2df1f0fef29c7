/* One rank goes while threads are blocked in every kind of call: those of the others, waiting for
 * it, and its own, waiting for them. Then every call that names it must give the right answer.
 *
 * Usage: blocked RANK kill|exit|proc_kill|fork|term */
#include "common.h"

enum call { BARRIER, ALLREDUCE, ALLREDUCE_USER, SEGMENT_CREATE, COMMIT, PASSIVE_SEND, CALLS };
enum { SIZE = 4096, MARK = 0x5a };

static int victim;
static char *bytes;

struct blocked {
    enum call call;
    gaspi_group_t group;
    gaspi_segment_id_t segment;
    gaspi_rank_t peer;
    gaspi_return_t result;
    pthread_t thread;
};

static gaspi_return_t make_call(const struct blocked *it, gaspi_timeout_t timeout) {
    long one = 1, sum = ranks;
    gaspi_return_t result;
    switch (it->call) {
    case BARRIER: return gaspi_barrier(it->group, timeout);
    case SEGMENT_CREATE: return gaspi_segment_create(it->segment, SIZE, it->group, timeout, 0);
    case COMMIT: return gaspi_group_commit(it->group, timeout);
    case PASSIVE_SEND: return gaspi_passive_send(0, 0, it->peer, SIZE, timeout);
    case ALLREDUCE:
        result = gaspi_allreduce(&one, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, it->group, timeout);
        break;
    default:
        result =
            gaspi_allreduce_user(&one, &sum, 1, sizeof one, add_longs, NULL, it->group, timeout);
    }
    REQUIRE(sum == ranks, "the sum is %ld", sum);
    return result;
}

static void *block(void *argument) {
    struct blocked *it = argument;
    it->result = make_call(it, GASPI_BLOCK);
    return NULL;
}

/* Gives each call a group of its own. The groups to commit differ in their members. */
static void prepare(struct blocked *calls, gaspi_segment_id_t segment, int peer,
                    rank_set to_commit) {
    for (enum call call = 0; call < CALLS; call++) {
        gaspi_group_t group = call == COMMIT ? define_group(to_commit) : commit_group(everyone());
        calls[call] =
            (struct blocked){.call = call, .group = group, .segment = segment, .peer = peer};
    }
}

static void start(struct blocked *calls) {
    for (enum call call = 0; call < CALLS; call++)
        calls[call].thread = start_thread(block, &calls[call]);
}

static void go(const char *how, struct blocked *calls) {
    /* Terminating under other threads' calls would be the program's fault. */
    if (strcmp(how, "term") != 0) start(calls);
    usleep(200000);
    if (strcmp(how, "term") == 0) terminate_cleanly();
    if (strcmp(how, "term") == 0 || strcmp(how, "exit") == 0) exit(0);
    if (strcmp(how, "fork") == 0) {
        pid_t child = fork();
        if (child == 0) {
            /* It stays, with what it inherited, until the test ends it. */
            for (int file = 0; file < 3; file++) close(file);
            for (;;) pause();
        }
    }
    if (strcmp(how, "proc_kill") != 0) raise(SIGKILL);
    for (;;) pause();
}

static void check_requests_to_the_dead(int neighbour) {
    for (int round = 0; round < 3; round++) {
        OK(gaspi_write(0, 0, victim, 0, 0, 8, 0, GASPI_BLOCK));
        OK(gaspi_notify(0, neighbour, round, 1, 0, GASPI_BLOCK));
        OK(gaspi_read_notify(0, SIZE, victim, 0, 0, 8, 9, 0, GASPI_BLOCK));
        if (round == 1)
            OK(gaspi_queue_purge(0, GASPI_BLOCK));
        else
            EXPECT(GASPI_ERROR, gaspi_wait(0, GASPI_BLOCK));
        while (gaspi_wait(0, GASPI_BLOCK) != GASPI_SUCCESS) REQUIRE(round != 1, "purged in vain");
    }
    gaspi_notification_id_t id;
    OK(gaspi_notify_waitsome(0, 0, 1, &id, GASPI_BLOCK));
    OK(gaspi_notify_waitsome(0, 2, 1, &id, GASPI_BLOCK));
    EXPECT(GASPI_TIMEOUT, gaspi_notify_waitsome(0, 9, 1, &id, GASPI_TEST));
    EXPECT(GASPI_ERROR, gaspi_proc_ping(victim, GASPI_BLOCK));
}

static void check_requests_to_the_departed(void) {
    OK(gaspi_write_notify(0, 0, victim, 0, 0, 8, 0, 1, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_segment_register(0, victim, GASPI_BLOCK));
    OK(gaspi_proc_ping(victim, GASPI_BLOCK));
}

/* Passes a message round the survivors, past whatever the victim left half sent. */
static void check_passive_messages(int neighbour) {
    struct blocked send = {.call = PASSIVE_SEND, .peer = neighbour};
    pthread_t sender = start_thread(block, &send);
    for (gaspi_rank_t from = victim; from == victim;) {
        memset(bytes + SIZE, 0, SIZE);
        OK(gaspi_passive_receive(0, SIZE, &from, SIZE, GASPI_BLOCK));
        REQUIRE(memcmp(bytes, bytes + SIZE, SIZE) == 0, "rank %d's message is damaged", from);
    }
    pthread_join(sender, NULL);
    OK(send.result);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3, "see the usage");
    victim = atoi(argv[1]);
    const char *how = argv[2];
    bool dies = strcmp(how, "term") != 0;
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    OK(gaspi_segment_create(0, 2 * SIZE, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&bytes));
    memset(bytes, MARK, SIZE);
    int after_victim = (victim + 1) % ranks, neighbour = (me + 1) % ranks;
    if (neighbour == victim) neighbour = after_victim;

    struct blocked ours[CALLS], its[CALLS];
    prepare(ours, 1, victim, everyone());
    prepare(its, 2, after_victim, only(victim) | only(after_victim));
    if (me == victim) go(how, its);

    start(ours);
    if (strcmp(how, "proc_kill") == 0 && me == after_victim) {
        usleep(200000);
        OK(gaspi_proc_kill(victim, GASPI_BLOCK));
    }
    for (enum call call = 0; call < CALLS; call++) {
        pthread_join(ours[call].thread, NULL);
        REQUIRE(ours[call].result == GASPI_ERROR, "call %d gave %d", call, ours[call].result);
        REQUIRE(dead_ranks() == (dies ? only(victim) : 0), "ranks %#x are marked", dead_ranks());
    }
    for (enum call call = 0; call < PASSIVE_SEND; call++) {
        EXPECT(GASPI_TIMEOUT, make_call(&ours[call], 1));
        /* The victim may have got its part of these out. */
        if (call == COMMIT && me != after_victim) continue;
        gaspi_return_t result = make_call(&its[call], GASPI_BLOCK);
        REQUIRE(result == GASPI_ERROR || (dies && result == GASPI_SUCCESS), "call %d gave %d", call,
                result);
    }

    gaspi_atomic_value_t old;
    if (dies) {
        check_requests_to_the_dead(neighbour);
        EXPECT(GASPI_ERROR, gaspi_atomic_fetch_add(0, 0, victim, 1, &old, GASPI_BLOCK));
        EXPECT(GASPI_ERROR, gaspi_atomic_compare_swap(0, 0, victim, 0, 1, &old, GASPI_BLOCK));
        OK(gaspi_proc_kill(victim, GASPI_BLOCK));
    } else {
        check_requests_to_the_departed();
    }
    EXPECT(GASPI_ERROR, gaspi_passive_send(0, 0, victim, 8, GASPI_BLOCK));
    check_passive_messages(neighbour);

    OK(gaspi_group_delete(ours[BARRIER].group));
    gaspi_group_t group = commit_group(everyone() & ~only(victim));
    REQUIRE(group == ours[BARRIER].group, "the new group is %d", group);
    REQUIRE(sum_over(group, only(me)) == (everyone() & ~only(victim)), "a wrong sum");
    REQUIRE(dead_ranks() == (dies ? only(victim) : 0), "ranks %#x are marked", dead_ranks());
    terminate_cleanly();
    SAY("finished %d %ld", me, now());
    return 0;
}
