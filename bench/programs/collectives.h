/* Timing loops for collectives. The barrier runs on any number of ranks, and the others on two. */
#include "serve.h"

LOOP time_barrier(struct request request, void barrier(void)) {
    return (struct timing){REPEAT(request, 1, number, barrier()), 1};
}

LOOP time_allreduce(struct request request, void sum(double *terms, double *sums, size_t count)) {
    size_t count = request.size / sizeof(double);
    double *terms = (double *)plain, *sums = (double *)(plain + HALF);
    for (size_t i = 0; i < count; i++) terms[i] = i + rank, sums[i] = 0;
    double seconds = REPEAT(request, 1, number, {
        terms[0] = number + rank;
        sum(terms, sums, count);
        require(sums[0] == 2.0 * number + 1, "wrong sum");
    });
    for (size_t i = 1; i < count; i++) require(sums[i] == 2.0 * i + 1, "wrong sum");
    return (struct timing){seconds, 1};
}

/* The root alternates, or it could run ahead and the time would be that of buffering. */
LOOP time_broadcast(struct request request, void broadcast(char *data, size_t size, int root)) {
    fill(plain + rank * HALF, request.size, request, rank);
    double seconds = REPEAT(request, 1, number, {
        for (int root = 0; root < 2; root++) {
            if (rank == root) stamp(plain + root * HALF, number);
            broadcast(plain + root * HALF, request.size, root);
            check_stamp(plain + root * HALF, number);
        }
    });
    check(plain + peer * HALF, request.size, request, peer);
    return (struct timing){seconds, 2};
}

/* For allgather, which sends one block, and all-to-all, which sends two. */
LOOP time_exchange(struct request request, int blocks, void exchange(char *send, char *receive, size_t size)) {
    size_t size = request.size;
    for (int block = 0; block < blocks; block++) fill(plain + block * size, size, request, 2 * block + rank);
    double seconds = REPEAT(request, 1, number, {
        for (int block = 0; block < blocks; block++) stamp(plain + block * size, number);
        exchange(plain, plain + HALF, size);
        check_stamp(plain + HALF + peer * size, number);
    });
    for (int sender = 0; sender < 2; sender++)
        check(plain + HALF + sender * size, size, request, 2 * (rank % blocks) + sender);
    return (struct timing){seconds, 1};
}

/* As in the broadcast, the root alternates. */
LOOP time_reduce(struct request request, void reduce(double *terms, double *sums, size_t count, int root)) {
    size_t count = request.size / sizeof(double);
    double *terms = (double *)plain, *sums = (double *)(plain + HALF);
    for (size_t i = 0; i < count; i++) terms[i] = i + rank, sums[i] = 0;
    double seconds = REPEAT(request, 1, number, {
        terms[0] = number + rank;
        for (int root = 0; root < 2; root++) reduce(terms, sums, count, root);
        require(sums[0] == 2.0 * number + 1, "wrong sum");
    });
    for (size_t i = 1; i < count; i++) require(sums[i] == 2.0 * i + 1, "wrong sum");
    return (struct timing){seconds, 2};
}

/* Rank 0 needs nothing from rank 1, so a barrier keeps it from running ahead. */
LOOP time_scan(struct request request, void scan(double *terms, double *sums, size_t count), void barrier(void)) {
    size_t count = request.size / sizeof(double);
    double *terms = (double *)plain, *sums = (double *)(plain + HALF);
    for (size_t i = 0; i < count; i++) terms[i] = i + rank, sums[i] = 0;
    double seconds = REPEAT(request, 1, number, {
        terms[0] = number + rank;
        scan(terms, sums, count);
        require(sums[0] == (rank + 1.0) * number + rank, "wrong sum");
        barrier();
    });
    for (size_t i = 1; i < count; i++) require(sums[i] == (rank + 1.0) * i + rank, "wrong sum");
    return (struct timing){seconds, 1};
}

/* Rank 0 gives `size` bytes, and rank 1 twice as many. */
LOOP time_allgatherv(struct request request, void gather(char *send, char *receive, const size_t sizes[2])) {
    const size_t sizes[] = {request.size, 2 * request.size};
    fill(plain, sizes[rank], request, rank);
    double seconds = REPEAT(request, 1, number, {
        stamp(plain, number);
        gather(plain, plain + HALF, sizes);
        check_stamp(plain + HALF + peer * sizes[0], number);
    });
    for (int sender = 0; sender < 2; sender++) check(plain + HALF + sender * sizes[0], sizes[sender], request, sender);
    return (struct timing){seconds, 1};
}

/* Each rank keeps `size` bytes. Rank 0 sends twice as many, and rank 1 three times. */
LOOP time_alltoallv(struct request request,
                    void exchange(char *send, const size_t send_sizes[2], char *receive, const size_t receive_sizes[2])) {
    size_t size = request.size;
    const size_t sizes[2][2] = {{size, 2 * size}, {3 * size, size}};
    const size_t *sent = sizes[rank], received[] = {sizes[0][rank], sizes[1][rank]};
    for (int to = 0; to < 2; to++) fill(plain + to * sent[0], sent[to], request, 2 * to + rank);
    double seconds = REPEAT(request, 1, number, {
        for (int to = 0; to < 2; to++) stamp(plain + to * sent[0], number);
        exchange(plain, sent, plain + HALF, received);
        check_stamp(plain + HALF + peer * received[0], number);
    });
    for (int from = 0; from < 2; from++) check(plain + HALF + from * received[0], received[from], request, 2 * rank + from);
    return (struct timing){seconds, 1};
}
