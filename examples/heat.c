/* The heat equation on a plate, with halo exchange, checked against the serial result.
 *
 *     cc heat.c -o heat -lgaspi_rs
 *     gaspi_run -n 4 ./heat [ROWS [COLUMNS [STEPS]]]
 *
 * Each rank owns a band of rows. In every step it writes its first and last row straight into
 * its neighbours' halos, updates the rows that need no halo, and only then waits for its own.
 */
#include <GASPI.h>
#include <GASPI_Ext.h>

#include <stdio.h>
#include <stdlib.h>

#define CHECK(call) check((call), #call)

enum { SEGMENT = 0, QUEUE = 0 };
enum side { ABOVE, BELOW };

static long rows = 512, columns = 512, steps = 200;
static gaspi_rank_t rank, ranks;

static void check(gaspi_return_t result, const char *call) {
    if (result != GASPI_SUCCESS) {
        fprintf(stderr, "heat: rank %d: %s: %s\n", rank, call, gaspi_error_str(result));
        exit(EXIT_FAILURE);
    }
}

/* With more ranks than rows, the last ranks own nothing. */
static long height_of(long owner) {
    return rows / ranks + (owner < rows % ranks);
}

static long first_row_of(long owner) {
    return owner * (rows / ranks) + (owner < rows % ranks ? owner : rows % ranks);
}

/* A band is stored with a border: a halo row above and below, and a cold column on each side. */
static long width(void) {
    return columns + 2;
}

static long cells(long height) {
    return (height + 2) * width();
}

/* A segment holds two copies of its band. Even steps read copy 0, and odd steps copy 1. */
static gaspi_offset_t offset_of(long owner, long copy, long row) {
    return (copy * cells(height_of(owner)) + row * width()) * sizeof(double);
}

/* The plate starts as a chessboard of hot and cold squares. */
static void heat_up(double *band, long first_row, long height) {
    for (long row = 0; row < height; row++)
        for (long column = 0; column < columns; column++)
            band[(row + 1) * width() + column + 1] = ((first_row + row) / 13 + column / 17) % 2 ? 0 : 100;
}

static void update(const double *old, double *next, long from_row, long to_row) {
    for (long row = from_row; row <= to_row; row++)
        for (long i = row * width() + 1; i <= row * width() + columns; i++)
            next[i] = (old[i] + old[i - 1] + old[i + 1] + old[i - width()] + old[i + width()]) / 5;
}

/* Each copy has its own notifications, since a neighbour can be one step ahead. It cannot be
 * two ahead, for it needs this rank's row, so a halo is never overwritten while in use. */
static gaspi_notification_id_t halo_id(long copy, enum side side) {
    return 2 * copy + side;
}

static void send_row(long copy, long row, gaspi_rank_t neighbour, enum side its_side) {
    long halo = its_side == ABOVE ? 0 : height_of(neighbour) + 1;
    CHECK(gaspi_write_notify(SEGMENT, offset_of(rank, copy, row), neighbour, SEGMENT,
                             offset_of(neighbour, copy, halo), width() * sizeof(double),
                             halo_id(copy, its_side), 1, QUEUE, GASPI_BLOCK));
}

static void await_halo(long copy, enum side side) {
    gaspi_notification_id_t id;
    gaspi_notification_t value;
    CHECK(gaspi_notify_waitsome(SEGMENT, halo_id(copy, side), 1, &id, GASPI_BLOCK));
    CHECK(gaspi_notify_reset(SEGMENT, id, &value));
}

static void solve(double *copies[2], long height) {
    int has_above = rank > 0, has_below = first_row_of(rank) + height < rows;
    for (long step = 0; step < steps; step++) {
        long copy = step % 2;
        double *old = copies[copy], *next = copies[1 - copy];

        if (has_above) send_row(copy, 1, rank - 1, BELOW);
        if (has_below) send_row(copy, height, rank + 1, ABOVE);
        update(old, next, 2, height - 1);
        if (has_above) await_halo(copy, ABOVE);
        if (has_below) await_halo(copy, BELOW);
        update(old, next, 1, 1);
        update(old, next, height, height);

        /* The next step overwrites the rows that were just sent. */
        CHECK(gaspi_wait(QUEUE, GASPI_BLOCK));
    }
}

/* Solves the plate again with no communication, and counts the band's cells that differ. Heat
 * moves one row per step, so rows further than that from the band are left out. */
static long differences(const double *band, long first_row, long height) {
    long top = first_row > steps ? first_row - steps : 0;
    long end = rows - (first_row + height) > steps ? first_row + height + steps : rows;
    double *plate = calloc(2 * cells(end - top), sizeof(double));
    if (plate == NULL) check(GASPI_ERR_MEMALLOC, "calloc");
    double *copies[2] = {plate, plate + cells(end - top)};

    heat_up(plate, top, end - top);
    for (long step = 0; step < steps; step++) update(copies[step % 2], copies[1 - step % 2], 1, end - top);

    const double *serial = copies[steps % 2] + (first_row - top) * width();
    long count = 0;
    for (long i = width(); i < (height + 1) * width(); i++) count += band[i] != serial[i];
    free(plate);
    return count;
}

static void read_arguments(int argc, char **argv) {
    long *values[] = {&rows, &columns, &steps};
    for (int i = 1; i < argc; i++) {
        char *end;
        long value = strtol(argv[i], &end, 10);
        if (i > 3 || *end != '\0' || value < 1 || value > 1000000) {
            fprintf(stderr, "usage: heat [ROWS [COLUMNS [STEPS]]], each from 1 to 1000000\n");
            exit(2);
        }
        *values[i - 1] = value;
    }
}

int main(int argc, char **argv) {
    read_arguments(argc, argv);
    CHECK(gaspi_proc_init(GASPI_BLOCK));
    CHECK(gaspi_proc_rank(&rank));
    CHECK(gaspi_proc_num(&ranks));

    long first_row = first_row_of(rank), height = height_of(rank);
    gaspi_pointer_t memory;
    CHECK(gaspi_segment_create(SEGMENT, 2 * cells(height) * sizeof(double), GASPI_GROUP_ALL,
                               GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    CHECK(gaspi_segment_ptr(SEGMENT, &memory));
    double *copies[2] = {memory, (double *)memory + cells(height)};
    heat_up(copies[0], first_row, height);

    gaspi_time_t start, end;
    CHECK(gaspi_time_get(&start));
    if (height > 0) solve(copies, height);
    CHECK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    CHECK(gaspi_time_get(&end));

    long wrong_here = height > 0 ? differences(copies[steps % 2], first_row, height) : 0, wrong;
    CHECK(gaspi_allreduce(&wrong_here, &wrong, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, GASPI_GROUP_ALL,
                          GASPI_BLOCK));
    if (rank == 0) {
        printf("heat: %ld x %ld cells, %ld steps on %d rank%s in %.1f ms\n", rows, columns, steps,
               ranks, ranks == 1 ? "" : "s", end - start);
        if (wrong == 0)
            printf("heat: every cell matches the serial result\n");
        else
            printf("heat: %ld cells differ from the serial result\n", wrong);
    }
    CHECK(gaspi_proc_term(GASPI_BLOCK));
    return wrong == 0 ? EXIT_SUCCESS : EXIT_FAILURE;
}
