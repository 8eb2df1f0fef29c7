/* Rank 0 kills the others: while they are stopped, or from a signal handler that interrupts a call
 * which drives the network.
 *
 * Usage: kill stopped|handler */
#include "common.h"

static atomic_int victim, killed;

static void kill_victim(int signal) {
    (void)signal;
    OK(gaspi_proc_kill(victim, GASPI_BLOCK));
    killed = victim;
}

static void kill_from_handler(void) {
    signal(SIGALRM, kill_victim);
    ualarm(5000, 0);
    gaspi_notification_id_t id;
    while (killed != victim) EXPECT(GASPI_TIMEOUT, gaspi_notify_waitsome(0, 0, 1, &id, GASPI_TEST));
    while (!has(dead_ranks(), victim)) usleep(1000);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 2, "see the usage");
    bool stopped = strcmp(argv[1], "stopped") == 0;
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    OK(gaspi_segment_create(0, 8, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    pid_t pids[MAX_RANKS];
    for (int rank = 0; rank < ranks; rank++)
        pids[rank] = sum_over(GASPI_GROUP_ALL, rank == me ? getpid() : 0);
    if (me != 0) {
        OK(gaspi_notify(0, 0, me, 1, 0, GASPI_BLOCK));
        for (;;) pause();
    }

    gaspi_notification_id_t id;
    for (int rank = 1; rank < ranks; rank++)
        OK(gaspi_notify_waitsome(0, rank, 1, &id, GASPI_BLOCK));
    /* All at once, so that no victim has a neighbour that runs. */
    for (int rank = 1; stopped && rank < ranks; rank++) {
        kill(pids[rank], SIGSTOP);
        await_stop(pids[rank]);
    }
    for (victim = 1; victim < ranks; victim++) {
        if (stopped) OK(gaspi_proc_kill(victim, GASPI_BLOCK));
        else kill_from_handler();
        REQUIRE(dead_ranks() == only(victim + 1) - 2, "ranks %#x are marked", dead_ranks());
    }
    terminate_cleanly();
    SAY("finished %d %ld", me, now());
    return 0;
}
