/* The kernels on OpenSHMEM. Data with a signal is a put, a fence and a flag. */
#include "collectives.h"
#include "transfers.h"

#include <shmem.h>

/* Symmetric. Static data would be too, but only the heap is in shared memory. */
static struct {
    _Alignas(128) long flag;
    /* Reductions take turns on two sets, which saves a barrier between them. */
    _Alignas(128) long sync[2][SHMEM_REDUCE_SYNC_SIZE];
    double work[2][256 + SHMEM_REDUCE_MIN_WRKDATA_SIZE];
} *shared;

void synchronise(void) {
    shmem_barrier_all();
}

static void put(size_t local, size_t remote, size_t size) {
    shmem_putmem_nbi(exposed + remote, exposed + local, size, peer);
}
KERNEL(write, write, exposed, put, shmem_quiet)

static void get(size_t local, size_t remote, size_t size) {
    shmem_getmem(exposed + local, exposed + remote, size, peer);
}

static void nothing(void) {}
KERNEL(read, read, exposed, get, nothing)

static uint64_t add_one(void) {
    return shmem_long_atomic_fetch_add((long *)exposed, 1, peer);
}
KERNEL(fetch_add, fetch_add, add_one)

static void put_list(void) {
    for (size_t i = 0; i < PIECES; i++) put(i * STRIDE, HALF + i * STRIDE, PIECE_SIZE);
}
KERNEL(list, list, put_list, shmem_quiet)

static void ping(size_t size, uint64_t number) {
    put(0, HALF, size);
    shmem_fence();
    shmem_long_p(&shared->flag, number, peer);
}

static void await_ping(size_t, uint64_t number) {
    shmem_long_wait_until(&shared->flag, SHMEM_CMP_EQ, number);
}
KERNEL(notify, ping_pong, ping, await_ping)

KERNEL(barrier, barrier, shmem_sync_all)

static void sum(double *terms, double *sums, size_t count) {
    static int turn;
    turn ^= 1;
    shmem_double_sum_to_all(sums, terms, count, 0, 0, ranks, shared->work[turn], shared->sync[turn]);
}
KERNEL(allreduce, allreduce, sum)

static const struct kernel kernels[] = {
    ONE_SIDED(write), ONE_SIDED(read), ONE_SIDED(fetch_add), ONE_SIDED(list), ONE_SIDED(notify),
    ONE_SIDED(allreduce), MUTUAL(barrier),
    {0},
};

int main(int argc, char **argv) {
    struct options options = prepare(argc, argv);
    shmem_init();
    rank = shmem_my_pe(), ranks = shmem_n_pes();
    if (options.memory != NO_MEMORY) {
        shared = shmem_align(128, sizeof *shared);
        exposed = mailbox = plain = shmem_align(4096, 2 * HALF);
        require(shared != NULL && exposed != NULL, "the symmetric heap is too small");
        shared->flag = 0;
        for (int i = 0; i < SHMEM_REDUCE_SYNC_SIZE; i++) shared->sync[0][i] = shared->sync[1][i] = SHMEM_SYNC_VALUE;
    }
    serve(options, kernels);
    shmem_finalize();
}
