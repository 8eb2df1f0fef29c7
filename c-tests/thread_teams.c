/* The threads extension, and NUMA. */
#include "support/suite.h"

#include <GASPI_Threads.h>
#include <sched.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

enum { TEAM = 3, ROUNDS = 20 };
static atomic_int ids_seen, arrivals, finished;
static void (*team_body)(void);

static int cores_in_mask(void) {
    cpu_set_t mask;
    CHECK(sched_getaffinity(0, sizeof mask, &mask) == 0);
    return CPU_COUNT(&mask);
}

static void *team_member(void *argument) {
    gaspi_int id, again, total;
    CHECK(argument == &team_body);
    OK(gaspi_threads_register(&id));
    OK(gaspi_threads_get_tid(&again));
    OK(gaspi_threads_get_total(&total));
    CHECK(id == again && total == TEAM);
    ids_seen |= 1 << id;
    team_body();
    finished++;
    return NULL;
}

static void run_team(void (*body)(void)) {
    ids_seen = arrivals = finished = 0;
    team_body = body;
    OK(gaspi_threads_init_user(TEAM));
    for (int i = 1; i < TEAM; i++) OK(gaspi_threads_run(team_member, &team_body));
    /* The others must wait for a thread that has not registered yet. */
    pause_ms(BRIEF);
    team_member(&team_body);
    UNTIL(finished == TEAM);
    EQUAL(ids_seen, (1 << TEAM) - 1);
    OK(gaspi_threads_term());
}

CASE(a_team_is_made_once_and_forgotten_by_term, 1, OWN_JOB) {
    gaspi_int value;
    GIVES(GASPI_ERROR, gaspi_threads_get_tid(&value));
    GIVES(GASPI_ERROR, gaspi_threads_get_total(&value));
    GIVES(GASPI_ERROR, gaspi_threads_run(team_member, NULL));
    GIVES(GASPI_ERROR, gaspi_threads_init_user(0));
    OK(gaspi_threads_get_num_cores(&value));
    EQUAL(value, cores_in_mask());

    OK(gaspi_threads_init(&value));
    EQUAL(value, cores_in_mask());
    GIVES(GASPI_ERROR, gaspi_threads_init(&value));
    GIVES(GASPI_ERROR, gaspi_threads_init_user(2));
    OK(gaspi_threads_get_tid(&value));
    EQUAL(value, -1);
    OK(gaspi_threads_register(&value));
    EQUAL(value, 0);
    OK(gaspi_threads_term());

    OK(gaspi_threads_init_user(5000));
    OK(gaspi_threads_register(&value));
    EQUAL(value, 0);
    OK(gaspi_threads_get_total(&value));
    EQUAL(value, 1024);
}

static void sync_rounds(void) {
    for (int round = 1; round <= ROUNDS; round++) {
        arrivals++;
        gaspi_threads_sync();
        CHECK(arrivals >= round * TEAM);
    }
}

CASE(sync_is_a_reusable_barrier, 1, DOWN) {
    run_team(sync_rounds);
    run_team(sync_rounds);
}

static void sync_all_rounds(void) {
    for (unsigned long round = 1; round <= ROUNDS; round++) {
        if (me == round % ranks) pause_ms(1);
        ++*shared_word;
        OK(gaspi_threads_sync_all(ALL, BLOCK));
        CHECK(*shared_word >= round * TEAM * ranks);
        if (round % 3 == 0) gaspi_threads_sync();
    }
}

CASE(sync_all_spans_the_ranks_every_time, 1, 0) {
    run_team(sync_all_rounds);
}

static void sync_on_a_bad_group(void) {
    arrivals += gaspi_threads_sync_all(UNKNOWN_GROUP, BLOCK) != GASPI_SUCCESS;
    OK(gaspi_threads_sync_all(ALL, BLOCK));
}

CASE(a_failed_sync_all_strands_no_thread, 1, 0) {
    run_team(sync_on_a_bad_group);
    EQUAL(arrivals, TEAM);
}

CASE(numa_without_pinning, 1, 0) {
    gaspi_uchar socket;
#if ABI_1_6
    GIVES(GASPI_ERR_ENV, gaspi_numa_socket(&socket));
#else
    gaspi_rank_t local_rank;
    OK(gaspi_proc_local_rank(&local_rank));
    OK(gaspi_numa_socket(&socket));
    EQUAL(socket, local_rank);
#endif
    GIVES(GASPI_ERROR, gaspi_set_socket_affinity(16));
    GIVES(GASPI_ERROR, gaspi_set_socket_affinity(255));
}

static bool node_exists(int node, const char *entry) {
    char path[128];
    snprintf(path, sizeof path, "/sys/devices/system/node/node%d/%s", node, entry);
    return access(path, F_OK) == 0;
}

static void pin_to_each_node(int unused) {
    (void)unused;
    for (int node = 0; node < 16; node++) {
        char cpu[32];
        if (!node_exists(node, "") && node > 0) GIVES(GASPI_ERROR, gaspi_set_socket_affinity(node));
        if (!node_exists(node, "") || gaspi_set_socket_affinity(node) != GASPI_SUCCESS) continue;
        snprintf(cpu, sizeof cpu, "cpu%d", sched_getcpu());
        CHECK(node_exists(node, cpu));
        arrivals++;
    }
}

CASE(init_pins_to_the_node_of_the_local_rank, 1, OWN_JOB) {
    gaspi_uchar socket;
    char cpu[32];
    unsigned long local_rank = parameter("GASPI_SOCKET", 0);
    setenv("GASPI_SET_NUMA_SOCKET", "1", 1);
    gaspi_return_t code = gaspi_proc_init(BLOCK);
    *shared_word += !node_exists(local_rank, "");
    meet();
    if (!node_exists(local_rank, "")) GIVES(GASPI_ERR_ENV, code);
    if (*shared_word > 0) return;
    OK(code);
    OK(gaspi_numa_socket(&socket));
    EQUAL(socket, local_rank);
    snprintf(cpu, sizeof cpu, "cpu%d", sched_getcpu());
    CHECK(node_exists(local_rank, cpu));
}

CASE(a_thread_is_pinned_to_a_node, 1, DOWN) {
    int cores = cores_in_mask();
    arrivals = 0;
    in_threads(1, pin_to_each_node);
    CHECK(arrivals > 0 || !node_exists(0, ""));
    EQUAL(cores_in_mask(), cores);
}
