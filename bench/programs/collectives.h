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
