/* A solver that loses a rank and still reaches the right answer.
 *
 *     cc recovery.c -lgaspi_rs -o recovery
 *     gaspi_run -n 5 ./recovery 2 450     # rank 2 is killed at step 450
 *
 * All ranks but the last diffuse heat round a ring, each on one strip. Every so often each copies
 * its strip into the memory of the next. The last rank is a spare: when a worker dies, it takes
 * over that strip from the copy, and all go back to the step of that checkpoint. */
#include <GASPI.h>
#include <signal.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { CELLS = 64, STEPS = 1000, CHECKPOINT_EVERY = 100, NOBODY = -1 };
enum { POLL_MS = 20, PATIENCE_MS = 15000 };
enum { LEFT, RIGHT };
enum { QUEUE = 0, CHECKPOINT_SEGMENT = 0, DISMISSAL = 0 };

/* Two of each, so that a death during one checkpoint leaves the one before intact. */
struct checkpoints {
    double own[2][CELLS], neighbours[2][CELLS];
};

/* By the parity of the step, since a neighbour may be one step ahead, and then by side. */
struct halos {
    double out[2][2], in[2][2];
};

static gaspi_rank_t me, spare;
/* There are as many strips as workers. Strip i belongs to rank i, until that rank is lost. */
static int strips, strip, lost = NOBODY;
static gaspi_group_t workers;
static gaspi_segment_id_t halo_segment;
static struct halos *halos;
static struct checkpoints *checkpoints;
static double cells[CELLS];
static int checkpoint_step;

#define CHECK(call) check(call, #call)
static void check(gaspi_return_t result, const char *call) {
    if (result == GASPI_SUCCESS) return;
    fprintf(stderr, "rank %d: %s gave %d\n", me, call, result);
    exit(1);
}

static double initial(int cell) { return cell % 37; }
static double diffused(double left, double here, double right) {
    return (left + 2 * here + right) / 4;
}

static gaspi_rank_t owner(int some_strip) {
    some_strip = (some_strip + strips) % strips;
    return some_strip == lost ? spare : some_strip;
}

/* The state vector shows a death on every rank, whether or not it was talking to the dead one. */
static int dead_worker(void) {
    gaspi_state_t states[strips + 1];
    CHECK(gaspi_state_vec_get(states));
    for (int i = 0; i < strips; i++)
        if (states[owner(i)] == GASPI_STATE_CORRUPT) return i;
    return NOBODY;
}

/* Nothing says who should send a notification, so a wait for one has to look for deaths itself. */
static bool await(gaspi_segment_id_t segment, gaspi_notification_id_t id) {
    gaspi_return_t result;
    gaspi_notification_id_t found;
    while ((result = gaspi_notify_waitsome(segment, id, 1, &found, POLL_MS)) == GASPI_TIMEOUT)
        if (dead_worker() != NOBODY) return false;
    CHECK(result);
    CHECK(gaspi_notify_reset(segment, id, NULL));
    return true;
}

/* Each team has its own halo segment, where no late message of the team before can land. */
static void form_team(void) {
    CHECK(gaspi_group_create(&workers));
    for (int i = 0; i < strips; i++) CHECK(gaspi_group_add(workers, owner(i)));
    CHECK(gaspi_group_commit(workers, GASPI_BLOCK));
    halo_segment = lost == NOBODY ? 1 : 2;
    CHECK(gaspi_segment_create(halo_segment, sizeof *halos, workers, GASPI_BLOCK,
                               GASPI_MEM_INITIALIZED));
    CHECK(gaspi_segment_ptr(halo_segment, (gaspi_pointer_t *)&halos));
}

static bool advance(int step) {
    int parity = step % 2;
    for (int side = LEFT; side <= RIGHT; side++) {
        halos->out[parity][side] = cells[side == LEFT ? 0 : CELLS - 1];
        CHECK(gaspi_write_notify(halo_segment, offsetof(struct halos, out[parity][side]),
                                 owner(side == LEFT ? strip - 1 : strip + 1), halo_segment,
                                 offsetof(struct halos, in[parity][!side]), sizeof(double),
                                 2 * parity + !side, 1, QUEUE, GASPI_BLOCK));
    }
    if (gaspi_wait(QUEUE, GASPI_BLOCK) != GASPI_SUCCESS) return false;
    if (!await(halo_segment, 2 * parity + LEFT) || !await(halo_segment, 2 * parity + RIGHT))
        return false;

    double left = halos->in[parity][LEFT];
    for (int i = 0; i < CELLS; i++) {
        double here = cells[i];
        cells[i] = diffused(left, here, i + 1 < CELLS ? cells[i + 1] : halos->in[parity][RIGHT]);
        left = here;
    }
    return true;
}

static bool save(int step) {
    int slot = step / CHECKPOINT_EVERY % 2;
    memcpy(checkpoints->own[slot], cells, sizeof cells);
    CHECK(gaspi_write(CHECKPOINT_SEGMENT, offsetof(struct checkpoints, own[slot]), owner(strip + 1),
                      CHECKPOINT_SEGMENT, offsetof(struct checkpoints, neighbours[slot]),
                      sizeof cells, QUEUE, GASPI_BLOCK));
    if (gaspi_wait(QUEUE, GASPI_BLOCK) != GASPI_SUCCESS) return false;
    if (gaspi_barrier(workers, GASPI_BLOCK) != GASPI_SUCCESS) return false;
    checkpoint_step = step;
    return true;
}

/* Goes on from the last checkpoint. False if a worker has died. */
static bool solve(int victim, int fatal_step) {
    for (int step = checkpoint_step; step < STEPS; step++) {
        if (me == victim && step == fatal_step) raise(SIGKILL);
        if (step > checkpoint_step && step % CHECKPOINT_EVERY == 0 && !save(step)) return false;
        if (!advance(step)) return false;
    }
    return gaspi_barrier(workers, GASPI_BLOCK) == GASPI_SUCCESS;
}

static void start_afresh(void) {
    for (int i = 0; i < CELLS; i++) cells[i] = initial(strip * CELLS + i);
}

/* A survivor that deletes the group can end our barrier before we hear of the death. */
static int await_death(void) {
    for (int waited = 0; waited < PATIENCE_MS; waited += POLL_MS) {
        int dead = dead_worker();
        if (dead != NOBODY) return dead;
        usleep(1000 * POLL_MS);
    }
    fprintf(stderr, "rank %d: a call has failed, although no worker has died\n", me);
    exit(1);
}

static void recover(void) {
    lost = await_death();
    if (me == spare)
        strip = lost;
    else
        CHECK(gaspi_group_delete(workers));
    CHECK(gaspi_queue_purge(QUEUE, GASPI_BLOCK));
    form_team();

    /* If any rank got through a checkpoint's barrier, all had saved their strips. */
    CHECK(gaspi_allreduce(&checkpoint_step, &checkpoint_step, 1, GASPI_OP_MAX, GASPI_TYPE_INT,
                          workers, GASPI_BLOCK));
    int slot = checkpoint_step / CHECKPOINT_EVERY % 2;
    if (me == spare) {
        printf("rank %d replaces rank %d from step %d\n", me, lost, checkpoint_step);
        CHECK(gaspi_read(CHECKPOINT_SEGMENT, offsetof(struct checkpoints, own[slot]),
                         owner(strip + 1), CHECKPOINT_SEGMENT,
                         offsetof(struct checkpoints, neighbours[slot]), sizeof cells, QUEUE,
                         GASPI_BLOCK));
        CHECK(gaspi_wait(QUEUE, GASPI_BLOCK));
    }
    if (checkpoint_step == 0)
        start_afresh();
    else
        memcpy(cells, checkpoints->own[slot], sizeof cells);
}

/* Solves the whole problem alone, and counts the cells of this strip that differ. */
static int wrong_cells(void) {
    int count = strips * CELLS, wrong = 0;
    double now[count], next[count];
    for (int i = 0; i < count; i++) now[i] = initial(i);
    for (int step = 0; step < STEPS; step++) {
        for (int i = 0; i < count; i++)
            next[i] = diffused(now[(i + count - 1) % count], now[i], now[(i + 1) % count]);
        memcpy(now, next, sizeof now);
    }
    for (int i = 0; i < CELLS; i++) wrong += cells[i] != now[strip * CELLS + i];
    return wrong;
}

static int report(void) {
    int wrong = wrong_cells();
    CHECK(gaspi_allreduce(&wrong, &wrong, 1, GASPI_OP_SUM, GASPI_TYPE_INT, workers, GASPI_BLOCK));
    if (strip == 0) {
        printf("%d of %d cells differ from the serial result\n", wrong, strips * CELLS);
        CHECK(gaspi_notify(CHECKPOINT_SEGMENT, spare, DISMISSAL, 1, QUEUE, GASPI_BLOCK));
        CHECK(gaspi_wait(QUEUE, GASPI_BLOCK));
    }
    return wrong;
}

int main(int argc, char **argv) {
    int victim = argc > 1 ? atoi(argv[1]) : NOBODY,
        fatal_step = argc > 2 ? atoi(argv[2]) : STEPS / 2;
    gaspi_rank_t ranks;
    CHECK(gaspi_proc_init(GASPI_BLOCK));
    CHECK(gaspi_proc_rank(&me));
    CHECK(gaspi_proc_num(&ranks));
    if (ranks < 3) {
        fprintf(stderr, "recovery needs at least 3 ranks: two workers and a spare\n");
        return 1;
    }
    strips = spare = ranks - 1;
    CHECK(gaspi_segment_create(CHECKPOINT_SEGMENT, sizeof *checkpoints, GASPI_GROUP_ALL,
                               GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    CHECK(gaspi_segment_ptr(CHECKPOINT_SEGMENT, (gaspi_pointer_t *)&checkpoints));

    bool solved;
    if (me == spare) {
        solved = await(CHECKPOINT_SEGMENT, DISMISSAL);
    } else {
        strip = me;
        start_afresh();
        form_team();
        solved = solve(victim, fatal_step);
    }
    if (!solved) {
        recover();
        if (!solve(NOBODY, 0)) {
            fprintf(stderr, "rank %d: a second worker has died, and there is no spare left\n", me);
            return 1;
        }
    }
    int wrong = me != spare || lost != NOBODY ? report() : 0;
    CHECK(gaspi_proc_term(GASPI_BLOCK));
    return wrong != 0;
}
