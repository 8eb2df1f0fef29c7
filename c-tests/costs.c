/* Memory and CPU time: at rest, and as the work grows. CPU time does not depend on the load. */
#include "support/suite.h"

#define MEASURED (OWN_JOB | ON_REQUEST)

static long proportional_kib(void) {
    return proc_value("/proc/self/smaps_rollup", "Pss:");
}

/* The runner compares what jobs of different sizes print. */
CASE(a_barrier_a_segment_and_a_ring, 1, MEASURED) {
    start();
    OK(gaspi_barrier(ALL, BLOCK));
    double before_measuring = cpu_ms();
    meet();
    long at_rest = proportional_kib();
    AT_MOST(at_rest, 5000000 / 1024);
    meet();
    double measuring = cpu_ms() - before_measuring;
    create(0, 4096);
    exchange(0, 2048);
    EQUAL(sum(me, ALL), ranks * last / 2);
    printf("cost %ld %ld\n", at_rest, (long)(1000 * (cpu_ms() - measuring)));
}

CASE(an_untouched_segment_costs_nothing, 1, MEASURED | LARGE) {
    start();
    create(1, 16);
    exchange(1, 8);
    long before = footprint().memory_kib;
    meet();
    create(0, 8 * GIB);
    OK(gaspi_write_notify(0, 0, next, 0, 8 * GIB - 8, 8, 0, 1, 0, BLOCK));
    take(0, 0);
    settle();
    AT_MOST(footprint().memory_kib - before, 1024);
}

CASE(a_deleted_segment_gives_its_memory_back, 1, MEASURED) {
    start();
    create(1, 2 * MIB);
    exchange(1, MIB);
    long before = footprint().memory_kib + proportional_kib();
    meet();
    create(0, 64 * MIB);
    exchange(0, 32 * MIB);
    OK(gaspi_segment_delete(0));
    meet();
    /* Peers on other nodes must first give up their access, which they do unasked. */
    UNTIL(footprint().memory_kib + proportional_kib() - before < 8 * 1024);
}

static void wait_in(int call) {
    gaspi_rank_t sender;
    if (call == 0) take(0, 1);
    if (call == 1) OK(gaspi_barrier(ALL, BLOCK));
    if (call == 2) EQUAL(sum(1, 1), ranks);
    if (call == 3) OK(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    if (call == 4) OK(gaspi_passive_send(0, 8, 0, 8, BLOCK));
}

/* Rank 0 makes no call, while five threads of each other rank wait for it. */
CASE(waiting_takes_under_a_hundredth_of_a_core, 2, MEASURED) {
    pthread_t threads[5];
    gaspi_rank_t sender;
    start();
    create(0, 16);
    commit_group(0, ranks, 1);
    exchange(0, 8);
    for (int call = 0; me != 0 && call < 5; call++) threads[call] = spawn(wait_in, call);
    meet();
    pause_ms(300);
    double wall = now_ms(), cpu = cpu_ms();
    pause_ms(1000 * parameter("C_TESTS_SECONDS", 2));
    AT_MOST(cpu_ms() - cpu, (now_ms() - wall) / 100);
    meet();
    for (int peer = 1; me == 0 && peer < ranks; peer++) {
        OK(gaspi_notify(0, peer, 1, 1, 0, BLOCK));
        OK(gaspi_passive_send(0, 0, peer, 8, BLOCK));
        OK(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    }
    for (int call = 1; me == 0 && call <= 2; call++) wait_in(call);
    for (int call = 0; me != 0 && call < 5; call++) join(threads[call]);
}

/* Ten runs of one size and one run of ten times that size are the same work. Quadratic cost would
 * make the second ten times as dear. The best of several tries is compared. */
static void check_linear(void (*work)(int), int size) {
    double best[2] = {1e99, 1e99};
    for (int attempt = 0; me == 0 && attempt < 2 * 7; attempt++) {
        int large = attempt % 2;
        double before = cpu_ms();
        for (int run = 0; run < (large ? 1 : 10); run++) work(large ? 10 * size : size);
        double spent = cpu_ms() - before;
        if (spent < best[large]) best[large] = spent;
    }
    AT_MOST(best[1], 3 * best[0]);
}

static void hold_segments(int count) {
    for (int id = 0; id < count; id++) {
        OK(gaspi_segment_alloc(id, 16, 0));
        OK(gaspi_segment_register(id, last, BLOCK));
        OK(gaspi_write_notify(id, 0, me, id, 8, 8, 0, 1, 0, BLOCK));
    }
    OK(gaspi_wait(0, BLOCK));
    for (int id = 0; id < count; id++) OK(gaspi_segment_delete(id));
}

CASE(time_is_linear_in_the_segments, 2, MEASURED) {
    start();
    check_linear(hold_segments, 25);
}

CASE(memory_is_linear_in_the_segments, 2, MEASURED) {
    long grown[2], before;
    start();
    create(254, 16);
    exchange(254, 8);
    before = footprint().memory_kib;
    for (int step = 0, id = 0; step < 2; step++) {
        for (meet(); id < (step ? 250 : 25); id++) {
            create(id, 16);
            exchange(id, 8);
        }
        grown[step] = footprint().memory_kib - before;
    }
    AT_MOST(grown[1], 12 * grown[0] + 256);
    AT_MOST(grown[1], 250 * 64);
}

static void post_lists(int length) {
    static gaspi_segment_id_t ids[255];
    static gaspi_offset_t offsets[255];
    static gaspi_size_t sizes[255];
    for (int i = 0; i < length; i++) offsets[i] = 16 * i, sizes[i] = 8;
    for (int i = 0; i < 20; i++) {
        OK(gaspi_write_list(length, ids, offsets, last, ids, offsets, sizes, 0, BLOCK));
        OK(gaspi_read_list(length, ids, offsets, last, ids, offsets, sizes, 1, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        OK(gaspi_wait(1, BLOCK));
    }
}

CASE(time_is_linear_in_the_length_of_a_list, 2, MEASURED) {
    start();
    create(0, 4096);
    check_linear(post_lists, 25);
}
