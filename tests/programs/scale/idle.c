/* Does nothing until the ranks FIRST to LAST and the others count each other as dead. Then prints
 * "learnt MICROSECONDS", by a clock that all the test's hosts share.
 *
 * Usage: idle FIRST LAST */
#include <GASPI.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

static int first, last;
static bool is_inside(int rank) { return first <= rank && rank <= last; }

int main(int argc, char **argv) {
    gaspi_rank_t me, ranks;
    if (argc != 3 || gaspi_proc_init(GASPI_BLOCK) || gaspi_proc_rank(&me) || gaspi_proc_num(&ranks))
        return 1;
    first = atoi(argv[1]), last = atoi(argv[2]);
    dprintf(STDOUT_FILENO, "up %d %d\n", me, getpid());

    gaspi_state_t states[ranks];
    for (bool waiting = true; waiting; usleep(20000)) {
        if (gaspi_state_vec_get(states)) return 1;
        waiting = false;
        for (int rank = 0; rank < ranks; rank++) {
            bool lost = is_inside(rank) != is_inside(me),
                 dead = states[rank] != GASPI_STATE_HEALTHY;
            if (dead && !lost) return fprintf(stderr, "rank %d marked live rank %d\n", me, rank), 1;
            waiting |= lost && !dead;
        }
    }
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    dprintf(STDOUT_FILENO, "learnt %ld\n", now.tv_sec * 1000000 + now.tv_nsec / 1000);
    return gaspi_proc_term(GASPI_BLOCK);
}
