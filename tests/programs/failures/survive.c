/* Loses ranks in the middle of the workload. The others regroup and carry on.
 *
 * Usage: survive SEED KIND LOST FATE DELAY
 *
 * LOST is a set of ranks. With the FATE `init` or `work` they die DELAY microseconds into that
 * phase. With `cut` the test cuts them off, and each side survives the other. */
#include "workload.h"

static rank_set lost;

/* Says when the last of the lost ranks showed in the state vector. */
static void *watch(void *unused) {
    while ((dead_ranks() & lost) != lost) usleep(1000);
    SAY("learnt %d %ld", me, now());
    return unused;
}

int main(int argc, char **argv) {
    REQUIRE(argc == 6, "see the usage");
    uint64_t shared_random = strtoull(argv[1], NULL, 10);
    enum kind kind = kind_named(argv[2]);
    lost = atoi(argv[3]);
    const char *fate = argv[4];
    me = atoi(getenv("GASPI_RANK"));
    bool doomed = has(lost, me);

    long start = now();
    if (doomed && strcmp(fate, "init") == 0) die_after(atol(argv[5]));
    gaspi_return_t result = gaspi_proc_init(GASPI_BLOCK);
    if (result != GASPI_SUCCESS) {
        REQUIRE(result != GASPI_TIMEOUT, "a blocking init timed out");
        SAY("refused %d %ld", me, now());
        return 0;
    }
    SAY("began %d %ld", me, start);
    SAY("up %d %ld", me, now());
    identify();
    if (doomed && strcmp(fate, "cut") == 0) lost = everyone() & ~lost;
    pthread_t watcher = start_thread(watch, NULL);

    struct lane lane = {
        .kind = kind, .random = shared_random + me + 1, .peers = everyone(), .mortal = lost};
    bool has_segments = create_segments();
    if (has_segments) start_receiver();
    /* After this barrier every peer has its segments. */
    bool working = has_segments && gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK) == GASPI_SUCCESS;
    bool has_traffic = working && (kind <= PASSIVE || kind == MIXED);
    if (has_traffic) start_traffic(&lane);
    if (working) SAY("working %d %ld", me, now());
    if (doomed && strcmp(fate, "work") == 0) die_after(atol(argv[5]));
    if (working && kind > PASSIVE) {
        while (collective_step(kind, GASPI_GROUP_ALL, everyone(), &shared_random)) {}
        REQUIRE(dead_ranks() & lost, "a collective failed, but no rank is marked");
    }
    pthread_join(watcher, NULL);

    rank_set survivors = everyone() & ~lost;
    gaspi_group_t group = define_group(survivors);
    if (gaspi_group_commit(group, GASPI_BLOCK) != GASPI_SUCCESS) {
        /* Right only if the init of another survivor failed. */
        SAY("deserted %d %ld", me, now());
        return 0;
    }
    shared_random = survivors;
    for (enum kind next = BARRIER; next < MIXED; next++)
        REQUIRE(collective_step(next, group, survivors, &shared_random), "kind %d failed", next);
    if (has_traffic) stop_traffic(&lane);
    lane.kind = MIXED;
    for (int step = 0; working && step < 50; step++) traffic_step(&lane);

    OK(gaspi_barrier(group, GASPI_BLOCK));
    if (has_segments) stop_receiver();
    REQUIRE(dead_ranks() == lost, "the dead are %#x, not %#x", dead_ranks(), lost);
    terminate_cleanly();
    SAY("recovered %d %ld", me, now());
    return 0;
}
