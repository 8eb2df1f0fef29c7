/* The kernels on gaspi-rs. */
#include "applications.h"
#include "collectives.h"
#include "transfers.h"

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <GASPI_Rs.h>
#include <pthread.h>
#include <unistd.h>

enum { SEGMENT = 0, QUEUE = 0 };

static inline void ok(gaspi_return_t result) {
    if (__builtin_expect(result != GASPI_SUCCESS, 0)) fail(gaspi_error_str(result));
}

static void flush(void) {
    ok(gaspi_wait(QUEUE, GASPI_BLOCK));
}

static void barrier(void) {
    ok(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
}

static void put(size_t local, size_t remote, size_t size) {
    ok(gaspi_write(SEGMENT, local, peer, SEGMENT, remote, size, QUEUE, GASPI_BLOCK));
}

static void spin_on_stamp(const char *data, uint64_t number) {
    while (*(const volatile uint64_t *)data != number) {}
}

/* While this is set, rank 1 stays out of the library until rank 0 has come to the same barrier. */
static int target_computes;

void synchronise(void) {
    static uint64_t barriers;
    size_t last_word = 2 * HALF - 8;
    flush();
    if (target_computes && rank == 0) stamp(exposed + last_word, ++barriers), put(last_word, last_word, 8), flush();
    if (target_computes && rank == 1) spin_on_stamp(exposed + last_word, ++barriers);
    barrier();
}

/* Defines busy_NAME_kernel, which is NAME_kernel with a target that computes. */
#define WITH_BUSY_TARGET(name)                                          \
    static struct timing busy_##name##_kernel(struct request request) { \
        target_computes = 1;                                            \
        struct timing timing = name##_kernel(request);                  \
        target_computes = 0;                                            \
        return timing;                                                  \
    }

KERNEL(write, write, exposed, put, flush)
WITH_BUSY_TARGET(write)

static void get(size_t local, size_t remote, size_t size) {
    ok(gaspi_read(SEGMENT, local, peer, SEGMENT, remote, size, QUEUE, GASPI_BLOCK));
}
KERNEL(read, read, exposed, get, flush)
WITH_BUSY_TARGET(read)

static uint64_t add_one(void) {
    gaspi_atomic_value_t old;
    ok(gaspi_atomic_fetch_add(SEGMENT, 0, peer, 1, &old, GASPI_BLOCK));
    return old;
}
KERNEL(fetch_add, fetch_add, add_one)

static inline void put_notify(int id, size_t local, size_t remote, size_t size) {
    gaspi_return_t result;
    while ((result = gaspi_write_notify(SEGMENT, local, peer, SEGMENT, remote, size, id, 1, QUEUE,
                                        GASPI_BLOCK)) == GASPI_QUEUE_FULL)
        flush();
    ok(result);
}

static inline int take_notification(int first, int count) {
    gaspi_notification_id_t id;
    gaspi_notification_t value;
    ok(gaspi_notify_waitsome(SEGMENT, first, count, &id, GASPI_BLOCK));
    ok(gaspi_notify_reset(SEGMENT, id, &value));
    return id;
}

static void ping(size_t size, uint64_t) {
    put_notify(0, 0, HALF, size);
}

static void await_ping(size_t, uint64_t) {
    take_notification(0, 1);
}
KERNEL(notify, ping_pong, ping, await_ping)

static void poll_for_ping(size_t, uint64_t) {
    for (gaspi_notification_t value = 0; value == 0;) ok(gaspi_notify_reset(SEGMENT, 0, &value));
}
KERNEL(poll, ping_pong, ping, poll_for_ping)

static void ping_without_notification(size_t size, uint64_t) {
    put(0, HALF, size);
    flush();
}

static void spin_for_ping(size_t, uint64_t number) {
    spin_on_stamp(mailbox + HALF, number);
}
KERNEL(spin, ping_pong, ping_without_notification, spin_for_ping)

static gaspi_segment_id_t list_segments[PIECES];
static gaspi_offset_t list_sources[PIECES], list_targets[PIECES];
static gaspi_size_t list_sizes[PIECES];

static void put_list(void) {
    ok(gaspi_write_list(PIECES, list_segments, list_sources, peer, list_segments, list_targets,
                        list_sizes, QUEUE, GASPI_BLOCK));
}

static struct timing list_kernel(struct request request) {
    for (size_t i = 0; i < PIECES; i++)
        list_sources[i] = i * STRIDE, list_targets[i] = HALF + i * STRIDE, list_sizes[i] = PIECE_SIZE;
    return time_list(request, put_list, flush);
}

/* Sets the last id, and finds and resets it among the last `size` ids. */
static struct timing waitsome_kernel(struct request request) {
    enum { IDS = 65536 };
    double seconds = REPEAT(request, rank == 0, number, {
        ok(gaspi_notify(SEGMENT, rank, IDS - 1, 1, QUEUE, GASPI_BLOCK));
        require(take_notification(IDS - request.size, request.size) == IDS - 1, "wrong id");
        if (number % 256 == 0) flush();
    });
    return (struct timing){seconds, 1};
}

struct poster {
    struct request request;
    int index;
    pthread_t thread;
    double start, end;
};

enum { POSTS = 256, POSTER_SPACE = 1 << 16 };
static _Atomic size_t posters_not_ready;

static void *post_writes(void *argument) {
    struct poster *poster = argument;
    const struct request request = poster->request;
    /* A queue that a second thread has used stays slower, which must not carry over to other rows. */
    const gaspi_queue_id_t queue = QUEUE + 1 + poster->index;
    size_t start = poster->index * POSTER_SPACE;
    pin_thread(poster->index);
    for (uint64_t number = request.first; number <= request.last; number++) {
        if (number == request.timed) {
            for (posters_not_ready--; posters_not_ready > 0;) {}
            poster->start = now();
        }
        stamp(exposed + start, number);
        for (size_t at = start; at < start + 8 * POSTS; at += 8)
            ok(gaspi_write(SEGMENT, at, peer, SEGMENT, HALF + at, 8, queue, GASPI_BLOCK));
        ok(gaspi_wait(queue, GASPI_BLOCK));
    }
    poster->end = now();
    return NULL;
}

/* `size` threads of rank 0 post 8-byte writes, each on its own core and queue. */
static struct timing threads_kernel(struct request request) {
    struct poster posters[2];
    size_t threads = posters_not_ready = request.size;
    require(threads <= 2, "there are cores for two threads");
    for (size_t i = 0; i < threads; i++) fill(exposed + i * POSTER_SPACE, 8 * POSTS, request, i);
    synchronise();
    /* Rank 1 shares its core with a thread, and needs a moment to fall asleep in the barrier. */
    if (rank == 0) usleep(3000);
    for (size_t i = threads; i-- > 0 && rank == 0;) {
        posters[i] = (struct poster){.request = request, .index = i};
        require(pthread_create(&posters[i].thread, NULL, post_writes, &posters[i]) == 0, "no thread");
    }
    for (size_t i = 0; i < threads && rank == 0; i++) pthread_join(posters[i].thread, NULL);
    struct poster *first = posters, *last = posters + threads - 1;
    double seconds = rank == 0 ? fmax(first->end, last->end) - fmin(first->start, last->start) : 0;
    synchronise();
    for (size_t i = 0; i < threads && rank == 1; i++) check(exposed + HALF + i * POSTER_SPACE, 8 * POSTS, request, i);
    return (struct timing){seconds, threads * POSTS};
}

KERNEL(barrier, barrier, barrier)

static void sum(double *terms, double *sums, size_t count) {
    ok(gaspi_allreduce(terms, sums, count, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(allreduce, allreduce, sum)

static void expect_nothing(int, size_t, size_t) {}
#define MESSAGES (struct messages){expect_nothing, put_notify, take_notification, flush}
KERNEL(halo, halo, MESSAGES)
KERNEL(transpose, transpose, MESSAGES)

static void add(size_t local, size_t remote, size_t size) {
    ok(gaspi_rs_accumulate(SEGMENT, local, peer, SEGMENT, remote, size / sizeof(double), GASPI_OP_SUM,
                           GASPI_TYPE_DOUBLE, NULL, QUEUE, GASPI_BLOCK));
}
KERNEL(accumulate, accumulate, add, flush)

static void broadcast(char *data, size_t size, int root) {
    ok(gaspi_rs_broadcast(data, size, root, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(broadcast, broadcast, broadcast)

static void allgather(char *send, char *receive, size_t size) {
    ok(gaspi_rs_allgather(send, receive, size, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(allgather, exchange, 1, allgather)

static void alltoall(char *send, char *receive, size_t size) {
    ok(gaspi_rs_alltoall(send, receive, size, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(alltoall, exchange, 2, alltoall)

static void sum_any_size(double *terms, double *sums, size_t count) {
    ok(gaspi_rs_allreduce(terms, sums, count, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(unbounded_allreduce, allreduce, sum_any_size)

static void reduce(double *terms, double *sums, size_t count, int root) {
    ok(gaspi_rs_reduce(terms, sums, count, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, root, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(reduce, reduce, reduce)

static void scan(double *terms, double *sums, size_t count) {
    ok(gaspi_rs_scan(terms, sums, count, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(scan, scan, scan, barrier)

static void allgatherv(char *send, char *receive, const size_t sizes[2]) {
    ok(gaspi_rs_allgatherv(send, receive, sizes, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(allgatherv, allgatherv, allgatherv)

static void alltoallv(char *send, const size_t send_sizes[2], char *receive, const size_t receive_sizes[2]) {
    ok(gaspi_rs_alltoallv(send, send_sizes, receive, receive_sizes, GASPI_GROUP_ALL, GASPI_BLOCK));
}
KERNEL(alltoallv, alltoallv, alltoallv)

static void plain_put(size_t local, size_t remote, size_t size) {
    ok(gaspi_rs_put(plain + local, peer, SEGMENT, remote, size, 0, 0, QUEUE, GASPI_BLOCK));
}
KERNEL(plain_put, write, plain, plain_put, flush)

static void plain_get(size_t local, size_t remote, size_t size) {
    ok(gaspi_rs_get(plain + local, peer, SEGMENT, remote, size, QUEUE, GASPI_BLOCK));
}
KERNEL(plain_get, read, plain, plain_get, flush)

static void put_face(size_t block) {
    static const gaspi_size_t strides[] = {LINE_BYTES, PLANE_BYTES}, counts[] = {EDGE, EDGE};
    int skipped = block != 8;
    ok(gaspi_rs_write_strided(SEGMENT, 0, strides + skipped, peer, SEGMENT, HALF, strides + skipped, block, counts,
                              2 - skipped, 0, 0, QUEUE, GASPI_BLOCK));
}
KERNEL(face, face, put_face, flush)

static void send_tagged(size_t size, uint64_t) {
    ok(gaspi_rs_send(SEGMENT, 0, size, peer, 0, GASPI_BLOCK));
}

static void receive_tagged(size_t size, uint64_t) {
    ok(gaspi_rs_receive(SEGMENT, HALF, size, peer, 0, 0, NULL, GASPI_BLOCK));
}
KERNEL(tagged, ping_pong, send_tagged, receive_tagged)

static const struct kernel kernels[] = {
    ONE_SIDED(write), ONE_SIDED(read), ONE_SIDED(fetch_add), ONE_SIDED(notify), ONE_SIDED(list),
    ONE_SIDED(busy_write), ONE_SIDED(busy_read), ONE_SIDED(poll), ONE_SIDED(spin),
    ONE_SIDED(waitsome), ONE_SIDED(threads), ONE_SIDED(halo), ONE_SIDED(transpose),
    ONE_SIDED(accumulate), ONE_SIDED(tagged), MUTUAL(barrier), MUTUAL(allreduce),
    MUTUAL(broadcast), MUTUAL(allgather), MUTUAL(alltoall), MUTUAL(unbounded_allreduce),
    ONE_SIDED(plain_put), ONE_SIDED(plain_get), ONE_SIDED(face),
    MUTUAL(reduce), MUTUAL(scan), MUTUAL(allgatherv), MUTUAL(alltoallv),
    {0},
};

int main(int argc, char **argv) {
    struct options options = prepare(argc, argv);
    gaspi_rank_t own, count;
    ok(gaspi_proc_init(GASPI_BLOCK));
    ok(gaspi_proc_rank(&own));
    ok(gaspi_proc_num(&count));
    rank = own, ranks = count;

    gaspi_pointer_t memory = NULL;
    if (options.memory == LIBRARY_MEMORY)
        ok(gaspi_segment_create(SEGMENT, 2 * HALF, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_ALLOC_DEFAULT));
    if (options.memory == USER_MEMORY)
        ok(gaspi_segment_use(SEGMENT, allocate(), 2 * HALF, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    if (options.memory != NO_MEMORY) ok(gaspi_segment_ptr(SEGMENT, &memory));
    exposed = mailbox = memory;

    serve(options, kernels);
    ok(gaspi_proc_term(GASPI_BLOCK));
}
