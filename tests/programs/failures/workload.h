/* A mix of all kinds of calls that checks every byte it gets. */
#ifndef WORKLOAD_H
#define WORKLOAD_H

#include "common.h"

enum kind {
    TRANSFER,
    LIST,
    NOTIFY,
    ATOMIC,
    PASSIVE,
    BARRIER,
    ALLREDUCE,
    ALLREDUCE_USER,
    COMMIT,
    SEGMENT_CREATE,
    SEGMENT_USE,
    MIXED,
};
enum kind kind_named(const char *name);

/* One thread's traffic. Each lane has its own queue and its own part of the segments. */
enum { LANES = 2 };
struct lane {
    int index;
    enum kind kind;
    uint64_t random;
    rank_set peers;
    /* The peers whose death is no surprise. */
    rank_set mortal;
    /* How many operations there have been with each peer. */
    uint64_t blocks_out[2][MAX_RANKS], blocks_in[2][MAX_RANKS], acknowledged[2][MAX_RANKS];
    uint64_t additions[2][MAX_RANKS], messages[MAX_RANKS];
    atomic_bool stop;
    pthread_t thread;
};

/* Collective on all ranks. False if a rank was missing. */
bool create_segments(void);

/* One operation with one peer. */
void traffic_step(struct lane *lane);
void start_traffic(struct lane *lane);
void stop_traffic(struct lane *lane);

/* A thread that takes and checks passive messages. */
void start_receiver(void);
void stop_receiver(void);

/* One collective, chosen by a `random` state that all members share. False if one was missing. */
bool collective_step(enum kind kind, gaspi_group_t group, rank_set members, uint64_t *random);

#endif
