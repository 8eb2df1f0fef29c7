/* The kernels on MPI. One-sided calls run in one passive epoch, and data with a signal is a send
 * and a receive, which MPI does faster than a put, a flush and a flag. MPI's errors are fatal. */
#include "applications.h"
#include "collectives.h"
#include "transfers.h"

#include <mpi.h>

#define WORLD MPI_COMM_WORLD

static MPI_Win window = MPI_WIN_NULL;
static MPI_Datatype pieces, face_across, face_along;

static void barrier(void) {
    MPI_Barrier(WORLD);
}

void synchronise(void) {
    if (window != MPI_WIN_NULL) MPI_Win_sync(window);
    barrier();
    if (window != MPI_WIN_NULL) MPI_Win_sync(window);
}

static void flush(void) {
    MPI_Win_flush(peer, window);
}

static void put(size_t local, size_t remote, size_t size) {
    MPI_Put(exposed + local, size, MPI_BYTE, peer, remote, size, MPI_BYTE, window);
}
KERNEL(write, write, exposed, put, flush)

static void get(size_t local, size_t remote, size_t size) {
    MPI_Get(exposed + local, size, MPI_BYTE, peer, remote, size, MPI_BYTE, window);
}

static void flush_locally(void) {
    MPI_Win_flush_local(peer, window);
}
KERNEL(read, read, exposed, get, flush_locally)

static uint64_t add_one(void) {
    uint64_t one = 1, old;
    MPI_Fetch_and_op(&one, &old, MPI_UINT64_T, peer, 0, MPI_SUM, window);
    flush();
    return old;
}
KERNEL(fetch_add, fetch_add, add_one)

static void add(size_t local, size_t remote, size_t size) {
    int count = size / sizeof(double);
    MPI_Accumulate(exposed + local, count, MPI_DOUBLE, peer, remote, count, MPI_DOUBLE, MPI_SUM, window);
}
KERNEL(accumulate, accumulate, add, flush)

static void put_list(void) {
    MPI_Put(exposed, 1, pieces, peer, HALF, 1, pieces, window);
}
KERNEL(list, list, put_list, flush)

static void ping(size_t size, uint64_t) {
    MPI_Send(mailbox, size, MPI_BYTE, peer, 0, WORLD);
}

static void await_ping(size_t size, uint64_t) {
    MPI_Recv(mailbox + HALF, size, MPI_BYTE, peer, 0, WORLD, MPI_STATUS_IGNORE);
}
KERNEL(notify, ping_pong, ping, await_ping)
KERNEL(tagged, ping_pong, ping, await_ping)

KERNEL(barrier, barrier, barrier)

static void sum(double *terms, double *sums, size_t count) {
    MPI_Allreduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, WORLD);
}
KERNEL(allreduce, allreduce, sum)
KERNEL(unbounded_allreduce, allreduce, sum)

static void broadcast(char *data, size_t size, int root) {
    MPI_Bcast(data, size, MPI_BYTE, root, WORLD);
}
KERNEL(broadcast, broadcast, broadcast)

static void allgather(char *send, char *receive, size_t size) {
    MPI_Allgather(send, size, MPI_BYTE, receive, size, MPI_BYTE, WORLD);
}
KERNEL(allgather, exchange, 1, allgather)

static void alltoall(char *send, char *receive, size_t size) {
    MPI_Alltoall(send, size, MPI_BYTE, receive, size, MPI_BYTE, WORLD);
}
KERNEL(alltoall, exchange, 2, alltoall)

static void reduce(double *terms, double *sums, size_t count, int root) {
    MPI_Reduce(terms, sums, count, MPI_DOUBLE, MPI_SUM, root, WORLD);
}
KERNEL(reduce, reduce, reduce)

static void scan(double *terms, double *sums, size_t count) {
    MPI_Scan(terms, sums, count, MPI_DOUBLE, MPI_SUM, WORLD);
}
KERNEL(scan, scan, scan, barrier)

static void allgatherv(char *send, char *receive, const size_t sizes[2]) {
    const int counts[] = {sizes[0], sizes[1]}, starts[] = {0, sizes[0]};
    MPI_Allgatherv(send, counts[rank], MPI_BYTE, receive, counts, starts, MPI_BYTE, WORLD);
}
KERNEL(allgatherv, allgatherv, allgatherv)

static void alltoallv(char *send, const size_t sent[2], char *receive, const size_t received[2]) {
    const int send_counts[] = {sent[0], sent[1]}, send_starts[] = {0, sent[0]};
    const int counts[] = {received[0], received[1]}, starts[] = {0, received[0]};
    MPI_Alltoallv(send, send_counts, send_starts, MPI_BYTE, receive, counts, starts, MPI_BYTE, WORLD);
}
KERNEL(alltoallv, alltoallv, alltoallv)

static void plain_put(size_t local, size_t remote, size_t size) {
    MPI_Put(plain + local, size, MPI_BYTE, peer, remote, size, MPI_BYTE, window);
}
KERNEL(plain_put, write, plain, plain_put, flush)

static void plain_get(size_t local, size_t remote, size_t size) {
    MPI_Get(plain + local, size, MPI_BYTE, peer, remote, size, MPI_BYTE, window);
}
KERNEL(plain_get, read, plain, plain_get, flush_locally)

static void put_face(size_t block) {
    MPI_Datatype face = block == 8 ? face_across : face_along;
    MPI_Put(exposed, 1, face, peer, HALF, 1, face, window);
}
KERNEL(face, face, put_face, flush)

static MPI_Request receives[SLOTS], sends[SLOTS];
static int sends_under_way;

static void post_receive(int slot, size_t offset, size_t size) {
    MPI_Irecv(mailbox + offset, size, MPI_BYTE, peer, slot, WORLD, &receives[slot]);
}

static void post_send(int slot, size_t local, size_t, size_t size) {
    MPI_Isend(mailbox + local, size, MPI_BYTE, peer, slot, WORLD, &sends[sends_under_way++]);
}

static int arrival(int first_slot, int count) {
    int index;
    MPI_Waitany(count, receives + first_slot, &index, MPI_STATUS_IGNORE);
    return first_slot + index;
}

static void finish_sends(void) {
    while (sends_under_way > 0) MPI_Wait(&sends[--sends_under_way], MPI_STATUS_IGNORE);
}

#define MESSAGES (struct messages){post_receive, post_send, arrival, finish_sends}
KERNEL(halo, halo, MESSAGES)
KERNEL(transpose, transpose, MESSAGES)

static const struct kernel kernels[] = {
    ONE_SIDED(write), ONE_SIDED(read), ONE_SIDED(fetch_add), ONE_SIDED(accumulate), ONE_SIDED(list),
    MUTUAL(notify), MUTUAL(tagged), MUTUAL(barrier), MUTUAL(allreduce), MUTUAL(unbounded_allreduce),
    MUTUAL(broadcast), MUTUAL(allgather), MUTUAL(alltoall), MUTUAL(halo), MUTUAL(transpose),
    ONE_SIDED(plain_put), ONE_SIDED(plain_get), ONE_SIDED(face),
    MUTUAL(reduce), MUTUAL(scan), MUTUAL(allgatherv), MUTUAL(alltoallv),
    {0},
};

static MPI_Datatype commit_face(const int extents[3]) {
    const int array[] = {EDGE + 2, EDGE + 2, EDGE + 2}, corner[3] = {0};
    MPI_Datatype face;
    MPI_Type_create_subarray(3, array, extents, corner, MPI_ORDER_C, MPI_UINT64_T, &face);
    MPI_Type_commit(&face);
    return face;
}

/* The hints promise no more than the kernels keep, and let MPI use its fastest paths. */
static void open_window(enum memory memory) {
    MPI_Info hints;
    MPI_Info_create(&hints);
    MPI_Info_set(hints, "same_size", "true");
    MPI_Info_set(hints, "same_disp_unit", "true");
    MPI_Info_set(hints, "alloc_shared_noncontig", "true");
    MPI_Info_set(hints, "accumulate_ordering", "none");
    MPI_Info_set(hints, "accumulate_ops", "same_op");
    if (memory == LIBRARY_MEMORY)
        MPI_Win_allocate(2 * HALF, 1, hints, WORLD, &exposed, &window);
    else
        MPI_Win_create(exposed = allocate(), 2 * HALF, 1, hints, WORLD, &window);
    MPI_Info_free(&hints);
    MPI_Win_lock_all(MPI_MODE_NOCHECK, window);
    MPI_Type_vector(PIECES, PIECE_SIZE / 8, STRIDE / 8, MPI_UINT64_T, &pieces);
    MPI_Type_commit(&pieces);
    face_across = commit_face((int[]){EDGE, EDGE, 1});
    face_along = commit_face((int[]){EDGE, 1, EDGE});
}

int main(int argc, char **argv) {
    struct options options = prepare(argc, argv);
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(WORLD, &rank);
    MPI_Comm_size(WORLD, &ranks);
    if (options.socket != NULL) mailbox = allocate();
    if (options.memory != NO_MEMORY) open_window(options.memory);

    serve(options, kernels);

    if (window != MPI_WIN_NULL) {
        MPI_Type_free(&pieces);
        MPI_Type_free(&face_across);
        MPI_Type_free(&face_along);
        MPI_Win_unlock_all(window);
        MPI_Win_free(&window);
    }
    MPI_Finalize();
}
