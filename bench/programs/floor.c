/* The floor on one node: two processes, shared memory, no library and no checks. */
#include "collectives.h"
#include "transfers.h"

#include <stdatomic.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* Each has a cache line to itself, and one writer. As in GASPI, a flag lies outside the data. */
static struct {
    _Alignas(128) _Atomic uint64_t signal;
    _Alignas(128) _Atomic uint64_t barriers;
} *flags;
static char *peer_memory;

/* The release and the acquire pair up, so that all that came before the barrier is visible. */
void synchronise(void) {
    static uint64_t barriers;
    atomic_store_explicit(&flags[peer].barriers, ++barriers, memory_order_release);
    while (atomic_load_explicit(&flags[rank].barriers, memory_order_acquire) < barriers) {}
}
KERNEL(barrier, barrier, synchronise)

static inline void copy(char *to, const char *from, size_t size) {
    if (size == 8)
        memcpy(to, from, 8);
    else
        memcpy(to, from, size);
}

/* Keeps the compiler from merging the repetitions. */
static void flush(void) {
    atomic_signal_fence(memory_order_seq_cst);
}

static void put(size_t local, size_t remote, size_t size) {
    copy(peer_memory + remote, exposed + local, size);
}
KERNEL(write, write, exposed, put, flush)

static void get(size_t local, size_t remote, size_t size) {
    copy(exposed + local, peer_memory + remote, size);
}
KERNEL(read, read, exposed, get, flush)

static uint64_t add_one(void) {
    return atomic_fetch_add((_Atomic uint64_t *)peer_memory, 1);
}
KERNEL(fetch_add, fetch_add, add_one)

/* The release publishes the data to the acquire in await_ping. */
static void ping(size_t size, uint64_t number) {
    put(0, HALF, size);
    atomic_store_explicit(&flags[peer].signal, number, memory_order_release);
}

static void await_ping(size_t, uint64_t number) {
    while (atomic_load_explicit(&flags[rank].signal, memory_order_acquire) != number) {}
}
KERNEL(notify, ping_pong, ping, await_ping)

static const struct kernel kernels[] = {
    ONE_SIDED(write), ONE_SIDED(read), ONE_SIDED(fetch_add), ONE_SIDED(notify), MUTUAL(barrier), {0},
};

static void *share(size_t size) {
    void *memory = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    require(memory != MAP_FAILED, "out of memory");
    return memory;
}

int main(int argc, char **argv) {
    struct options options = prepare(argc, argv);
    char *memories[2] = {share(2 * HALF), share(2 * HALF)};
    flags = share(2 * sizeof *flags);
    pid_t child = fork();
    require(child >= 0, "fork failed");
    rank = child == 0, ranks = 2;
    exposed = mailbox = memories[rank];
    peer_memory = memories[1 - rank];
    serve(options, kernels);
    wait(NULL);
}
