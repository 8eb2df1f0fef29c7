/* Two whole applications on two ranks. Both announce their receives early, send as soon as data
 * are ready, compute while those travel, and take arrivals in any order. */
#include "serve.h"

#include <math.h>
#include <string.h>

enum { SLOTS = 64 };

/* Messages between the mailboxes. A slot names a message on both sides. */
struct messages {
    /* MPI posts its receive here; a one-sided library has nothing to do. */
    void (*expect)(int slot, size_t offset, size_t size);
    void (*send)(int slot, size_t local, size_t remote, size_t size);
    /* Waits for one of the slots and gives it. */
    int (*arrival)(int first_slot, int count);
    /* After this, what was sent may be overwritten. */
    void (*finish_sends)(void);
};

static inline size_t offset_in_mailbox(const double *data) {
    return (const char *)data - mailbox;
}

/* Jacobi steps on a ring of rows with cold edges. Each rank has BAND rows and two halo rows. */
enum { BAND = 32, WIDTH = 512, STEPS = 100 };
typedef double band_t[BAND + 2][WIDTH];

static void relax(band_t old, band_t next, int first_row, int last_row) {
    for (int i = first_row; i <= last_row; i++)
        for (int j = 1; j < WIDTH - 1; j++)
            next[i][j] = 0.25 * (old[i - 1][j] + old[i + 1][j] + old[i][j - 1] + old[i][j + 1]);
}

LOOP time_halo(struct request request, struct messages messages) {
    /* This start keeps its shape and shrinks by a known factor in each step. */
    static band_t initial;
    double row_angle = M_PI / BAND, column_angle = M_PI / (WIDTH - 1);
    double shrinkage = pow((cos(row_angle) + cos(column_angle)) / 2, STEPS);
    for (int i = 1; i <= BAND; i++)
        for (int j = 1; j < WIDTH - 1; j++)
            initial[i][j] = cos((rank * BAND + i) * row_angle) * sin(j * column_angle);

    band_t *bands = (band_t *)mailbox;
    size_t row = sizeof bands[0][0];
    memset(bands, 0, 2 * sizeof(band_t));
    double seconds = REPEAT(request, 1, number, {
        memcpy(bands[0][1], initial[1], BAND * row);
        for (int step = 0; step < STEPS; step++) {
            double(*old)[WIDTH] = bands[step % 2], (*next)[WIDTH] = bands[1 - step % 2];
            int slot = 2 * (step % 2);
            messages.expect(slot, offset_in_mailbox(old[0]), row);
            messages.expect(slot + 1, offset_in_mailbox(old[BAND + 1]), row);
            messages.send(slot, offset_in_mailbox(old[BAND]), offset_in_mailbox(old[0]), row);
            messages.send(slot + 1, offset_in_mailbox(old[1]), offset_in_mailbox(old[BAND + 1]), row);
            relax(old, next, 2, BAND - 1);
            for (int halos = 0; halos < 2; halos++) {
                int edge = messages.arrival(slot, 2) == slot ? 1 : BAND;
                relax(old, next, edge, edge);
            }
            messages.finish_sends();
        }
    });
    for (int i = 1; i <= BAND; i++)
        for (int j = 0; j < WIDTH; j++)
            require(fabs(bands[STEPS % 2][i][j] - shrinkage * initial[i][j]) < 1e-12, "wrong temperature");
    return (struct timing){seconds, STEPS};
}

/* Each rank has SIDE rows of a square matrix, and sends its off-diagonal block in strips. Rows are
 * padded, or a column would fall into one cache set. */
enum { SIDE = 512, PITCH = 2 * SIDE + 8, STRIP = 32, STRIPS = SIDE / STRIP };
typedef double rows_t[SIDE][PITCH];
typedef double strip_t[SIDE][STRIP];

static void transpose_strip(const double *restrict from, double *restrict to, size_t to_pitch) {
    for (int j = 0; j < SIDE; j++)
        for (int i = 0; i < STRIP; i++) to[j * to_pitch + i] = from[i * PITCH + j];
}

LOOP time_transpose(struct request request, struct messages messages) {
    double(*matrix)[PITCH] = *(rows_t *)plain, (*result)[PITCH] = *(rows_t *)(plain + HALF);
    strip_t *outgoing = (strip_t *)mailbox, *incoming = (strip_t *)(mailbox + HALF);
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < 2 * SIDE; j++) matrix[i][j] = request.first + (rank * SIDE + i) * 2 * SIDE + j;

    double seconds = REPEAT(request, 1, number, {
        /* Two sets of slots, since the peer may start the next transpose before this one ends. */
        int first_slot = number % 2 * STRIPS;
        matrix[0][peer * SIDE] = number;
        for (int slot = first_slot; slot < first_slot + STRIPS; slot++)
            messages.expect(slot, offset_in_mailbox(*incoming[slot]), sizeof(strip_t));
        for (int strip = 0; strip < STRIPS; strip++) {
            transpose_strip(&matrix[strip * STRIP][peer * SIDE], *outgoing[strip], STRIP);
            messages.send(first_slot + strip, offset_in_mailbox(*outgoing[strip]),
                          offset_in_mailbox(*incoming[first_slot + strip]), sizeof(strip_t));
        }
        for (int strip = 0; strip < STRIPS; strip++) {
            transpose_strip(&matrix[strip * STRIP][rank * SIDE], &result[0][rank * SIDE + strip * STRIP], PITCH);
            int slot = messages.arrival(first_slot, STRIPS);
            for (int i = 0; i < SIDE; i++)
                memcpy(&result[i][peer * SIDE + (slot - first_slot) * STRIP], incoming[slot][i], sizeof incoming[0][0]);
        }
        messages.finish_sends();
        require(result[0][peer * SIDE] == number, "wrong payload: a stale strip");
    });
    for (int i = 0; i < SIDE; i++)
        for (int j = 0; j < 2 * SIDE; j++)
            require((i == 0 && j == peer * SIDE) || result[i][j] == request.first + j * 2 * SIDE + rank * SIDE + i,
                    "wrong element");
    return (struct timing){seconds, 1};
}
