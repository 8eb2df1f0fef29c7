/* Stops one rank again and again in the middle of the workload. Each time the others must get
 * through work that does not involve it, while their other threads wait for it.
 *
 * Usage: stopped SEED RANK STOPS LAST_STOP_MS */
#include "workload.h"

static atomic_bool finishing;

/* Runs collectives on all ranks until all have had enough. */
static void *run_collectives(void *unused) {
    uint64_t random = 1;
    do {
        /* The main thread makes the segments and groups. */
        enum kind kind = BARRIER + next_random(&random) % (COMMIT - BARRIER);
        REQUIRE(collective_step(kind, GASPI_GROUP_ALL, everyone(), &random), "kind %d failed",
                kind);
    } while (sum_over(GASPI_GROUP_ALL, finishing) < ranks);
    return unused;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 5, "see the usage");
    uint64_t random = strtoull(argv[1], NULL, 10);
    int sleeper = atoi(argv[2]), stops = atoi(argv[3]);
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    REQUIRE(create_segments(), "no segments");
    SAY("working %d %ld", me, now());
    pid_t pid = sum_over(GASPI_GROUP_ALL, me == sleeper ? getpid() : 0);
    rank_set awake = everyone() & ~only(sleeper);
    bool sends_signals = me == (sleeper + 1) % ranks;

    struct lane with_all = {.kind = MIXED, .random = random + me, .peers = everyone()};
    struct lane without_it = {.index = 1, .kind = MIXED, .random = ~random + me, .peers = awake};
    start_receiver();
    start_traffic(&with_all);
    pthread_t collectives = start_thread(run_collectives, NULL);

    if (me != sleeper) {
        gaspi_group_t group = commit_group(awake);
        for (int stop = 1; stop <= stops; stop++) {
            usleep(next_random(&random) % 5000);
            if (sends_signals) kill(pid, SIGSTOP);
            OK(gaspi_barrier(group, GASPI_BLOCK));
            for (int step = 0; step < 30; step++) traffic_step(&without_it);
            for (enum kind kind = BARRIER; kind < MIXED; kind++)
                REQUIRE(collective_step(kind, group, awake, &random), "kind %d failed", kind);
            if (stop == stops) usleep(1000 * atoi(argv[4]));
            /* A ping to another node needs an answer. */
            gaspi_return_t ping = gaspi_proc_ping(sleeper, 1);
            REQUIRE(ping == GASPI_SUCCESS || ping == GASPI_TIMEOUT, "a ping gave %d", ping);
            /* Past the link timeout, the host's answers do. */
            if (stop == stops && atoi(argv[4]) > 1000 * atoi(getenv("GASPI_RS_LINK_TIMEOUT")))
                OK(gaspi_proc_ping(sleeper, GASPI_BLOCK));
            OK(gaspi_barrier(group, GASPI_BLOCK));
            if (sends_signals) kill(pid, SIGCONT);
        }
    }

    finishing = true;
    pthread_join(collectives, NULL);
    stop_traffic(&with_all);
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    stop_receiver();
    REQUIRE(dead_ranks() == 0, "ranks %#x are marked", dead_ranks());
    terminate_cleanly();
    SAY("finished %d %ld", me, now());
    return 0;
}
