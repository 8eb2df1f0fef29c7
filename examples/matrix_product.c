/* A distributed matrix product, C = alpha A B, built on one-sided accumulate.
 *
 *     cc matrix_product.c -o matrix_product -lgaspi_rs
 *     gaspi_run -n 4 ./matrix_product [N]
 *
 * Each rank holds some columns of A and the same rows of B. Their product is one term of every
 * element of C, whose rows are spread over the ranks too. A rank computes its term for one owner
 * at a time and adds it to that owner's rows, while the owner is busy with its own terms.
 */
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <GASPI_Rs.h>

#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((call), #call)

/* PRODUCT holds this rank's rows of C. TERMS holds two blocks, each sent on its own queue, so
 * that one is computed while the other travels. */
enum { PRODUCT = 0, TERMS = 1 };

static const double alpha = 0.5;
static long n = 300;
static gaspi_rank_t rank, ranks;

static void check(gaspi_return_t result, const char *call) {
    if (result != GASPI_SUCCESS) {
        fprintf(stderr, "matrix_product: rank %d: %s: %s\n", rank, call, gaspi_error_str(result));
        exit(EXIT_FAILURE);
    }
}

/* Small integers, so that the sums are exact in any order. */
static double a_at(long row, long column) {
    return (row * 7 + column * 3) % 11 - 5;
}

static double b_at(long row, long column) {
    return (row * 5 + column * 2) % 13 - 6;
}

static long first_of(long owner) {
    return owner * n / ranks;
}

static long share_of(long owner) {
    return first_of(owner + 1) - first_of(owner);
}

/* Zeroed memory for `count` doubles, which every rank can reach. */
static double *create_segment(gaspi_segment_id_t id, long count) {
    gaspi_pointer_t memory;
    CHECK(gaspi_segment_create(id, count * sizeof(double), GASPI_GROUP_ALL, GASPI_BLOCK,
                               GASPI_MEM_INITIALIZED));
    CHECK(gaspi_segment_ptr(id, &memory));
    return memory;
}

/* term (height x n) = a (height x depth) times b (depth x n) */
static void multiply(double *term, const double *a, const double *b, long height, long depth) {
    for (long row = 0; row < height; row++) {
        for (long column = 0; column < n; column++) term[row * n + column] = 0;
        for (long k = 0; k < depth; k++)
            for (long column = 0; column < n; column++)
                term[row * n + column] += a[row * depth + k] * b[k * n + column];
    }
}

static void add_own_terms(double *terms, long block) {
    long depth = share_of(rank);
    double *a = malloc((2 * n * depth + 1) * sizeof(double));
    if (a == NULL) check(GASPI_ERR_MEMALLOC, "malloc");
    double *b = a + n * depth;
    for (long i = 0; i < n; i++)
        for (long k = 0; k < depth; k++) {
            a[i * depth + k] = a_at(i, first_of(rank) + k);
            b[k * n + i] = b_at(first_of(rank) + k, i);
        }

    for (long turn = 0; turn < ranks; turn++) {
        /* Every rank starts with another owner, so that they do not crowd one target. */
        gaspi_rank_t owner = (rank + turn) % ranks;
        gaspi_queue_id_t half = turn % 2;
        CHECK(gaspi_wait(half, GASPI_BLOCK));
        multiply(terms + half * block, a + first_of(owner) * depth, b, share_of(owner), depth);
        CHECK(gaspi_rs_accumulate(TERMS, half * block * sizeof(double), owner, PRODUCT, 0,
                                  share_of(owner) * n, GASPI_OP_SUM, GASPI_TYPE_DOUBLE, &alpha,
                                  half, GASPI_BLOCK));
    }
    free(a);
}

static long differences(const double *product) {
    long count = 0;
    for (long row = 0; row < share_of(rank); row++)
        for (long column = 0; column < n; column++) {
            double sum = 0;
            for (long k = 0; k < n; k++) sum += a_at(first_of(rank) + row, k) * b_at(k, column);
            count += product[row * n + column] != alpha * sum;
        }
    return count;
}

int main(int argc, char **argv) {
    char *end = "";
    if (argc > 1) n = strtol(argv[1], &end, 10);
    if (argc > 2 || *end != '\0' || n < 1 || n > 10000) {
        fprintf(stderr, "usage: matrix_product [N], from 1 to 10000\n");
        return 2;
    }
    CHECK(gaspi_proc_init(GASPI_BLOCK));
    CHECK(gaspi_proc_rank(&rank));
    CHECK(gaspi_proc_num(&ranks));

    long block = (n + ranks - 1) / ranks * n;
    double *product = create_segment(PRODUCT, block);
    add_own_terms(create_segment(TERMS, 2 * block), block);
    /* After the fence, every rank's accumulates have been applied. */
    CHECK(gaspi_rs_fence(GASPI_GROUP_ALL, GASPI_BLOCK));

    long wrong_here = differences(product), wrong;
    CHECK(gaspi_allreduce(&wrong_here, &wrong, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, GASPI_GROUP_ALL,
                          GASPI_BLOCK));
    if (rank == 0) {
        printf("matrix_product: %ld x %ld on %d rank%s\n", n, n, ranks, ranks == 1 ? "" : "s");
        if (wrong == 0)
            printf("matrix_product: every element matches the serial result\n");
        else
            printf("matrix_product: %ld elements differ from the serial result\n", wrong);
    }
    CHECK(gaspi_proc_term(GASPI_BLOCK));
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
