/* What the programs that test failures share. A set of ranks is a bit mask. */
#ifndef COMMON_H
#define COMMON_H

#define _GNU_SOURCE
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { MAX_RANKS = 8 };
typedef unsigned rank_set;

extern gaspi_rank_t me, ranks;

/* Prints one line with one write. */
#define SAY(format, ...) dprintf(STDOUT_FILENO, format "\n", ##__VA_ARGS__)

#define REQUIRE(condition, format, ...)                                                            \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            SAY("WRONG on rank %d at %s:%d: " format, me, __func__, __LINE__, ##__VA_ARGS__);      \
            _exit(3);                                                                              \
        }                                                                                          \
    } while (0)

#define EXPECT(expected, call)                                                                     \
    do {                                                                                           \
        gaspi_return_t result_ = (call);                                                           \
        REQUIRE(result_ == (expected), "%s gave %d, not %s", #call, result_, #expected);           \
    } while (0)

#define OK(call) EXPECT(GASPI_SUCCESS, call)

static inline rank_set only(int rank) { return 1u << rank; }
static inline rank_set everyone(void) { return only(ranks) - 1; }
static inline bool has(rank_set set, int rank) { return set & only(rank); }

/* Sets `me` and `ranks`, after init. */
void identify(void);
/* Microseconds on a clock that all the test's hosts share. */
long now(void);
uint64_t next_random(uint64_t *state);
pthread_t start_thread(void *(*body)(void *), void *argument);

rank_set dead_ranks(void);
gaspi_group_t define_group(rank_set members);
gaspi_group_t commit_group(rank_set members);
/* Collective: the sum of every member's `value`. */
long sum_over(gaspi_group_t group, long value);
/* A reduction of longs for gaspi_allreduce_user. */
gaspi_return_t add_longs(gaspi_pointer_t a, gaspi_pointer_t b, gaspi_pointer_t sum,
                         gaspi_reduce_state_t state, gaspi_number_t count, gaspi_size_t size,
                         gaspi_timeout_t timeout);

/* Ends this process after `delay` microseconds, at whatever instruction it has reached. */
void die_after(long delay);
/* Returns once a signal has stopped every thread of a process. */
void await_stop(pid_t pid);
/* Terminates, and checks that the library used no memory with a name and keeps none. */
void terminate_cleanly(void);

#endif
