/* The collectives of GASPI_Rs.h, which take any size, and the fence. */
#include "support/suite.h"

#include <GASPI_Rs.h>

/* A group of the ranks first, first + step, ..., and this rank's place in it. */
struct team {
    gaspi_group_t group;
    int first, step, size, place;
};

static struct team everyone(void) {
    return (struct team){ALL, 0, 1, ranks, me};
}

enum { GUARD = 0x5a };

/* Odd-aligned, with a guard byte on either side. */
static char *guarded(size_t size) {
    char *memory = malloc(size + 2);
    CHECK(memory);
    memset(memory, GUARD, size + 2);
    return memory + 1;
}

static void release(char *memory, size_t size) {
    CHECK(memory[-1] == GUARD && memory[size] == GUARD);
    free(memory - 1);
}

static void broadcast(struct team team, size_t size, gaspi_timeout_t timeout) {
    char *buffer = guarded(size);
    int root = (size + (timeout == TEST)) % team.size;
    if (team.place == root) fill(buffer, size, size);
    POLL(gaspi_rs_broadcast(buffer, size, team.first + root * team.step, team.group, timeout));
    HOLDS(buffer, size, size);
    release(buffer, size);
}

/* The polled form is also the one in place. */
static void allgather(struct team team, size_t size, gaspi_timeout_t timeout) {
    char *own = guarded(size), *all = guarded(team.size * size);
    char *send = timeout == TEST ? all + team.place * size : own;
    fill(send, size, team.place);
    POLL(gaspi_rs_allgather(send, all, size, team.group, timeout));
    for (int member = 0; member < team.size; member++) HOLDS(all + member * size, size, member);
    release(own, size);
    release(all, team.size * size);
}

static void alltoall(struct team team, size_t size, gaspi_timeout_t timeout) {
    char *send = guarded(team.size * size), *receive = guarded(team.size * size);
    for (int member = 0; member < team.size; member++)
        fill(send + member * size, size, team.place * ranks + member);
    POLL(gaspi_rs_alltoall(send, receive, size, team.group, timeout));
    for (int member = 0; member < team.size; member++)
        HOLDS(receive + member * size, size, member * ranks + team.place);
    release(send, team.size * size);
    release(receive, team.size * size);
}

static void allreduce(struct team team, size_t size, gaspi_timeout_t timeout) {
    size_t count = size / 4, right = 0;
    unsigned *send = malloc(4 * count + 4), *other = malloc(4 * count + 4);
    unsigned *receive = timeout == TEST ? send : other, n = team.size;
    for (size_t i = 0; i < count; i++) send[i] = i * (team.place + 1);
    receive[count] = GUARD;
    POLL(gaspi_rs_allreduce(send, receive, count, GASPI_OP_SUM, GASPI_TYPE_UINT, team.group,
                            timeout));
    while (right < count && receive[right] == (unsigned)right * (n * (n + 1) / 2)) right++;
    EQUAL(right, count);
    EQUAL(receive[count], GUARD);
    free(send);
    free(other);
}

static void reduce(struct team team, size_t size, gaspi_timeout_t timeout) {
    size_t count = size / 4, right = 0;
    unsigned n = team.size, *send = malloc(4 * count + 4), *receive = malloc(4 * count + 4);
    int root = (size + (timeout == TEST)) % team.size;
    for (size_t i = 0; i < count; i++) send[i] = i * (team.place + 1);
    receive[count] = GUARD;
    POLL(gaspi_rs_reduce(send, team.place == root ? receive : NULL, count, GASPI_OP_SUM,
                         GASPI_TYPE_UINT, team.first + root * team.step, team.group, timeout));
    if (team.place == root) {
        while (right < count && receive[right] == (unsigned)right * (n * (n + 1) / 2)) right++;
        EQUAL(right, count);
    }
    EQUAL(receive[count], GUARD);
    free(send);
    free(receive);
}

static void scan(struct team team, size_t size, gaspi_timeout_t timeout) {
    size_t count = size / 4, right = 0;
    unsigned *send = malloc(4 * count + 4), *other = malloc(4 * count + 4);
    unsigned *receive = timeout == TEST ? send : other, n = team.place + 1;
    for (size_t i = 0; i < count; i++) send[i] = i * n;
    receive[count] = GUARD;
    POLL(gaspi_rs_scan(send, receive, count, GASPI_OP_SUM, GASPI_TYPE_UINT, team.group, timeout));
    while (right < count && receive[right] == (unsigned)right * (n * (n + 1) / 2)) right++;
    EQUAL(right, count);
    EQUAL(receive[count], GUARD);
    free(send);
    free(other);
}

/* The size of the block from one member to another: all of `size`, half of it, or nothing. */
static size_t uneven(size_t size, int from, int to) {
    return size * (2 - (from + 2 * to + size) % 3) / 2;
}

static void allgatherv(struct team team, size_t size, gaspi_timeout_t timeout) {
    gaspi_size_t sizes[MAX_RANKS], starts[MAX_RANKS], total = 0;
    for (int member = 0; member < team.size; member++)
        starts[member] = total, total += sizes[member] = uneven(size, member, 0);
    char *own = guarded(size), *all = guarded(total);
    char *send = timeout == TEST ? all + starts[team.place] : own;
    fill(send, sizes[team.place], team.place);
    POLL(gaspi_rs_allgatherv(send, all, sizes, team.group, timeout));
    for (int member = 0; member < team.size; member++)
        HOLDS(all + starts[member], sizes[member], member);
    release(own, size);
    release(all, total);
}

static void alltoallv(struct team team, size_t size, gaspi_timeout_t timeout) {
    gaspi_size_t out[MAX_RANKS], in[MAX_RANKS], sent = 0, received = 0;
    char *send = guarded(team.size * size);
    for (int member = 0; member < team.size; member++) {
        out[member] = uneven(size, team.place, member);
        fill(send + sent, out[member], team.place * ranks + member);
        sent += out[member], received += in[member] = uneven(size, member, team.place);
    }
    char *receive = guarded(received), *block = receive;
    POLL(gaspi_rs_alltoallv(send, out, receive, in, team.group, timeout));
    for (int member = 0; member < team.size; block += in[member++])
        HOLDS(block, in[member], member * ranks + team.place);
    release(send, team.size * size);
    release(receive, received);
}

static void (*const collectives[])(struct team, size_t, gaspi_timeout_t) = {
    broadcast, allgather, alltoall, allreduce, reduce, scan, allgatherv, alltoallv};

/* Around every size at which the method changes. */
static void run_all(struct team team, gaspi_timeout_t timeout) {
    const size_t sizes[] = {0, 1, 8, 40, 41, 112, 113, 4100, 16384, 65537, 300001};
    for (size_t i = 0; i < COUNT(sizes); i++)
        for (size_t kind = 0; kind < COUNT(collectives); kind++)
            collectives[kind](team, sizes[i], timeout);
}

CASE(blocking, 1, 0) {
    run_all(everyone(), BLOCK);
}

CASE(polled, 1, 0) {
    run_all(everyone(), TEST);
}

CASE(more_chunks_than_may_be_under_way, 2, 0) {
    for (size_t kind = 0; kind < COUNT(collectives); kind++)
        collectives[kind](everyone(), MIB + 200 * KIB + 4, me % 2 ? BLOCK : 1ul << 40);
}

CASE(on_two_subgroups_at_once, 3, 0) {
    int first = me % 2;
    struct team team = {commit_group(first, ranks, 2), first, 2, (ranks - first + 1) / 2, me / 2};
    run_all(team, first ? TEST : BLOCK);
}

/* The largest buffer of each call has 256 MiB, and the library's memory must not grow with it. */
CASE(large_ones_in_bounded_memory, 1, LARGE) {
    long before = footprint().memory_kib;
    broadcast(everyone(), 256 * MIB, BLOCK);
    allgather(everyone(), 256 * MIB / ranks, TEST);
    alltoall(everyone(), 256 * MIB / ranks, BLOCK);
    allreduce(everyone(), 256 * MIB, TEST);
    AT_MOST(footprint().memory_kib - before, 16 * 1024);
}

/* Floating-point sums depend on the order, so this fails if members combine differently. */
CASE(every_member_gets_the_same_bits, 2, 0) {
    for (size_t count = 3; count < 100000; count *= 30) {
        double *sums = malloc(8 * count), *first = malloc(8 * count);
        uint64_t seed = me;
        for (size_t i = 0; i < count; i++) sums[i] = 1.0 / (1 + random_next(&seed) % 1000);
        OK(gaspi_rs_allreduce(sums, sums, count, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, ALL, BLOCK));
        memcpy(first, sums, 8 * count);
        OK(gaspi_rs_broadcast(first, 8 * count, 0, ALL, BLOCK));
        CHECK(memcmp(first, sums, 8 * count) == 0);
        free(sums);
        free(first);
    }
}

CASE(an_unfinished_one_excludes_only_its_like, 2, 0) {
    long word = me;
    if (me != 0) {
        TIMES_OUT(gaspi_rs_broadcast(&word, 8, 0, ALL, BRIEF));
        GIVES(GASPI_ERR_ACTIVE_COLL,
              gaspi_rs_allreduce(&word, &word, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, TEST));
    }
    EQUAL(sum(1, ALL), ranks);
    OK(gaspi_barrier(ALL, BLOCK));
    OK(gaspi_rs_broadcast(&word, 8, 0, ALL, BLOCK));
    EQUAL(word, 0);
}

CASE(a_fence_completes_every_queue_at_its_target, 1, 0) {
    char *data = create(0, 4 * MIB);
    for (int round = 0; round < 4; round++) {
        fill(data, 2 * MIB, me + round);
        OK(gaspi_write(0, 0, next, 0, 2 * MIB, MIB, 0, TEST));
        OK(gaspi_write_notify(0, MIB, next, 0, 3 * MIB, MIB, 0, 1, 5, TEST));
        POLL(gaspi_rs_fence(ALL, round % 2 ? TEST : BLOCK));
        HOLDS(data + 2 * MIB, 2 * MIB, previous + round);
        EQUAL(slots_taken(0) + slots_taken(5), 0);
        meet();
    }
}

CASE(refusals, 1, 0) {
    static char room[8 * MAX_RANKS];
    GIVES(GASPI_ERR_NULLPTR, gaspi_rs_broadcast(NULL, 1, 0, ALL, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_rs_broadcast(room, 1, ranks, ALL, TEST));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_rs_allgather(room, room, 1, UNKNOWN_GROUP, TEST));
    GIVES(GASPI_ERR_INV_GROUP, gaspi_rs_fence(define_group(0, ranks, 1), TEST));
    GIVES(GASPI_ERR_INV_SIZE, gaspi_rs_allgather(room, room, ULONG_MAX, ALL, TEST));
    GIVES(GASPI_ERR_INV_SIZE,
          gaspi_rs_allreduce(room, room, 1ul << 62, GASPI_OP_SUM, GASPI_TYPE_LONG, ALL, TEST));
    GIVES(GASPI_ERROR, gaspi_rs_alltoall(room, room, 8, ALL, TEST));
    GIVES(GASPI_ERROR,
          gaspi_rs_allreduce(room, room + 4, 2, GASPI_OP_SUM, GASPI_TYPE_INT, ALL, TEST));
    GIVES(GASPI_ERROR, gaspi_rs_allgather(room + 4 * me + 1, room, 4, ALL, TEST));
    OK(gaspi_rs_alltoall(NULL, NULL, 0, ALL, BLOCK));
}

CASE(a_dead_member_fails_small_and_large_ones, 2, DEATHS) {
    static char buffer[4 * MIB];
    start();
    gaspi_group_t groups[] = {commit_group(0, ranks, 1), commit_group(0, ranks, 1),
                              commit_group(0, ranks, 1)};
    meet();
    if (me == last) {
        pass_and_leave();
        pause_ms(3 * BRIEF);
        raise(SIGKILL);
    }
    GIVES(GASPI_ERROR, gaspi_rs_broadcast(buffer, sizeof buffer, 0, groups[0], BLOCK));
    GIVES(GASPI_ERROR,
          gaspi_rs_allreduce(buffer, buffer, 1, GASPI_OP_MAX, GASPI_TYPE_INT, groups[1], BLOCK));
    TIMES_OUT(gaspi_rs_fence(groups[2], BRIEF));
    GIVES(GASPI_ERROR, gaspi_rs_fence(groups[2], BLOCK));
    EQUAL(state_of(last), GASPI_STATE_CORRUPT);
    meet();
}

/* Between nodes, the root has done its part while rank 1 still waits for rank 0's chunks. */
CASE(nobody_waits_behind_a_member_that_saw_the_root_die, 3, DEATHS) {
    static char buffer[100 * KIB];
    start();
    if (me == last) {
        fill(buffer, sizeof buffer, 1);
        TIMES_OUT(gaspi_rs_broadcast(buffer, sizeof buffer, last, ALL, 10 * BRIEF));
        pass_and_leave();
        raise(SIGKILL);
    }
    UNTIL(state_of(last) == GASPI_STATE_CORRUPT);
    /* The order only makes the case bite: every call has to end, whatever it is. */
    if (me == 0) pause_ms(20 * BRIEF);
    gaspi_return_t code = gaspi_rs_broadcast(buffer, sizeof buffer, last, ALL, BLOCK);
    if (code == GASPI_SUCCESS) HOLDS(buffer, sizeof buffer, 1);
    else GIVES(GASPI_ERROR, code);
    meet();
}
