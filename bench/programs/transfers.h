/* Timing loops for transfers between ranks 0 and 1. Offsets count from the start of the memory. */
#include "serve.h"

typedef void transfer_call(size_t local, size_t remote, size_t size);
typedef void plain_call(void);

/* Small transfers go in batches before each flush: 256 of them, or as many as make 1 MiB. */
static inline size_t batch_of(size_t size) {
    size_t batch = ((size_t)1 << 20) / size;
    return batch > 256 ? 256 : batch < 1 ? 1 : batch;
}

/* Local offsets count from `source`. */
LOOP time_write(struct request request, char *source, transfer_call put, plain_call flush) {
    size_t size = request.size, batch = batch_of(size);
    if (rank == 0) fill(source, batch * size, request, 0);
    double seconds = REPEAT(request, rank == 0, number, {
        stamp(source, number);
        for (size_t i = 0; i < batch; i++) put(i * size, HALF + i * size, size);
        flush();
    });
    if (rank == 1) check(exposed + HALF, batch * size, request, 0);
    return (struct timing){seconds, batch};
}

/* Local offsets count from `local`. */
LOOP time_read(struct request request, char *local, transfer_call get, plain_call flush) {
    fill(exposed, request.size, request, rank);
    stamp(exposed, request.last);
    double seconds = REPEAT(request, rank == 0, number, {
        stamp(local + HALF, 0);
        get(HALF, 0, request.size);
        flush();
        check_stamp(local + HALF, request.last);
    });
    if (rank == 0) check(local + HALF, request.size, request, 1);
    return (struct timing){seconds, 1};
}

/* `add_one` adds 1 to the peer's first word and gives its old value. */
LOOP time_fetch_add(struct request request, uint64_t add_one(void)) {
    stamp(exposed, request.first);
    double seconds = REPEAT(request, rank == 0, number, require(add_one() == number, "wrong old value"));
    if (rank == 1) check_stamp(exposed, request.last + 1);
    return (struct timing){seconds, 1};
}

/* `send` moves the start of the mailbox to the peer's second half, and `receive` waits for that. */
LOOP time_ping_pong(struct request request, void send(size_t size, uint64_t number),
                    void receive(size_t size, uint64_t number)) {
    fill(mailbox, request.size, request, rank);
    double seconds = REPEAT(request, 1, number, {
        if (rank == 0) stamp(mailbox, number), send(request.size, number);
        receive(request.size, number);
        check_stamp(mailbox + HALF, number);
        if (rank == 1) stamp(mailbox, number), send(request.size, number);
    });
    check(mailbox + HALF, request.size, request, peer);
    return (struct timing){seconds, 2};
}

/* `add` sums doubles into the peer's memory. */
LOOP time_accumulate(struct request request, transfer_call add, plain_call flush) {
    size_t size = request.size, batch = batch_of(size), count = batch * size / sizeof(double);
    double *terms = (double *)exposed, *sums = (double *)(exposed + HALF), times = request.last - request.first + 1;
    for (size_t i = 0; i < count; i++) terms[i] = i % 64 + 1, sums[i] = 0;
    double seconds = REPEAT(request, rank == 0, number, {
        for (size_t i = 0; i < batch; i++) add(i * size, HALF + i * size, size);
        flush();
    });
    for (size_t i = 0; i < count && rank == 1; i++) require(sums[i] == times * terms[i], "wrong sum");
    return (struct timing){seconds, batch};
}

/* `put_list` writes PIECES pieces, which lie STRIDE bytes apart on both sides. */
enum { PIECES = 255, PIECE_SIZE = 16, STRIDE = 64 };

LOOP time_list(struct request request, plain_call put_list, plain_call flush) {
    for (size_t i = 0; i < PIECES; i++) {
        fill(exposed + i * STRIDE, PIECE_SIZE, request, i);
        stamp(exposed + i * STRIDE, request.last);
    }
    double seconds = REPEAT(request, rank == 0, number, {
        stamp(exposed, number);
        put_list();
        flush();
    });
    for (size_t i = 0; i < PIECES && rank == 1; i++) check(exposed + HALF + i * STRIDE, PIECE_SIZE, request, i);
    return (struct timing){seconds, 1};
}

/* A face of a cube of EDGE^3 doubles, which lies in an array with a layer of ghost cells. The face
 * is EDGE rows that are a plane apart. With blocks of 8 bytes each row runs across the array's
 * lines, and else along one. */
enum { EDGE = 64, LINE_BYTES = 8 * (EDGE + 2), PLANE_BYTES = LINE_BYTES * (EDGE + 2) };

LOOP time_face(struct request request, void put_face(size_t block), plain_call flush) {
    size_t step = request.size == 8 ? LINE_BYTES : 8;
    /* Rank 1 fills its own first half alike, to have something to compare with. */
    fill(exposed, EDGE * PLANE_BYTES, request, 0);
    stamp(exposed, request.last);
    double seconds = REPEAT(request, rank == 0, number, {
        stamp(exposed, number);
        put_face(request.size);
        flush();
    });
    for (size_t i = 0; i < EDGE * EDGE && rank == 1; i++) {
        size_t at = i / EDGE * PLANE_BYTES + i % EDGE * step;
        require(*(uint64_t *)(exposed + HALF + at) == *(uint64_t *)(exposed + at), "wrong payload");
    }
    return (struct timing){seconds, 1};
}
