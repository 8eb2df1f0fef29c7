/* A program of blocking calls that follows the manual's recipe for recovery. Each step writes to all
 * ranks, waits, and enters a collective. So some survivors fail in the wait and leave to regroup,
 * while others are already inside the collective.
 *
 * Usage: regroup SEED VICTIM DELAY, where the victim dies DELAY microseconds into the work. */
#include "workload.h"

#include <GASPI_Rs.h>

enum { SEGMENT = 100, QUEUE = 0 };

static uint64_t own_random, shared_random;

/* Makes the ranks arrive at different times. */
static void dawdle(long microseconds_max) {
    if (next_random(&own_random) % 2) usleep(next_random(&own_random) % microseconds_max);
}

static bool write_to_all(rank_set members) {
    for (int rank = 0; rank < ranks; rank++)
        if (has(members, rank))
            OK(gaspi_write(SEGMENT, 0, rank, SEGMENT, 8 + 8 * me, 8, QUEUE, GASPI_BLOCK));
    return gaspi_wait(QUEUE, GASPI_BLOCK) == GASPI_SUCCESS;
}

static bool large_collective(gaspi_group_t group, rank_set members) {
    static long mine[20000], sum[20000];
    size_t count = 1 + next_random(&shared_random) % 20000;
    for (size_t i = 0; i < count; i++) mine[i] = i * only(me);
    if (gaspi_rs_allreduce(mine, sum, count, GASPI_OP_SUM, GASPI_TYPE_LONG, group, GASPI_BLOCK))
        return false;
    for (size_t i = 0; i < count; i++) REQUIRE(sum[i] == (long)i * members, "element %zu", i);
    return true;
}

static bool step(gaspi_group_t group, rank_set members) {
    dawdle(2000);
    if (!write_to_all(members)) return false;
    dawdle(2000);
    if (next_random(&shared_random) % 6 == 0) return large_collective(group, members);
    return collective_step(MIXED, group, members, &shared_random);
}

int main(int argc, char **argv) {
    REQUIRE(argc == 4, "see the usage");
    OK(gaspi_proc_init(GASPI_BLOCK));
    identify();
    shared_random = strtoull(argv[1], NULL, 10);
    own_random = shared_random * MAX_RANKS + me + 1;
    int victim = atoi(argv[2]);
    OK(gaspi_segment_create(SEGMENT, 4096, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    gaspi_group_t group = commit_group(everyone());
    /* Once the victim is past this barrier, every rank has finished setting up. */
    bool working = gaspi_barrier(group, GASPI_BLOCK) == GASPI_SUCCESS;
    if (me == victim) die_after(atol(argv[3]));
    while (working) working = step(group, everyone());

    dawdle(50000);
    while (!dead_ranks()) usleep(1000);
    REQUIRE(dead_ranks() == only(victim), "the dead are %#x", dead_ranks());
    OK(gaspi_queue_purge(QUEUE, GASPI_BLOCK));
    /* The recipe deletes the old group, but a program that keeps it must not hang either. */
    if (next_random(&own_random) % 2) OK(gaspi_group_delete(group));
    rank_set survivors = everyone() & ~only(victim);
    group = commit_group(survivors);
    shared_random = survivors;
    for (int count = 0; count < 4; count++) REQUIRE(step(group, survivors), "a step failed");
    OK(gaspi_barrier(group, GASPI_BLOCK));
    terminate_cleanly();
    SAY("recovered %d %ld", me, now());
    return 0;
}
