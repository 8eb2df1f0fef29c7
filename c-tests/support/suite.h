/* What every chapter uses: cases, checks, and a way for ranks to meet without the library. */
#ifndef SUITE_H
#define SUITE_H

#define _GNU_SOURCE
#include <limits.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <GPI2_VERSION.h>

#define ABI_1_6 (GASPI_MINOR_VERSION >= 6)
#define ALL GASPI_GROUP_ALL
#define BLOCK GASPI_BLOCK
#define TEST GASPI_TEST
#define KIB 1024ul
#define MIB (1024 * KIB)
#define GIB (1024 * MIB)
#define COUNT(array) (sizeof(array) / sizeof *(array))

enum {
    /* Milliseconds to wait for something that cannot happen yet. */
    BRIEF = 10,
    MAX_RANKS = 1024,
    /* Ids that no case uses while it shares an init with others. */
    UNKNOWN_SEGMENT = 254,
    UNKNOWN_GROUP = 31,
    UNKNOWN_QUEUE = 15,
    /* Not below the largest segment_max. */
    BAD_SEGMENT = 255,
};

/* Cases: main.c */

/* Without a trait, a case starts and ends in a job that is up with the default configuration.
 * Its segments, groups and queues are deleted for it. */
enum trait {
    /* It starts with the library down, and may end either way. */
    DOWN = 1,
    /* It needs processes that have done nothing yet, or it spoils them. Implies DOWN. */
    OWN_JOB = 2,
    /* Ranks die, so the launcher's status says nothing. Implies OWN_JOB. */
    DEATHS = 4,
    /* It needs gigabytes of memory. */
    LARGE = 8,
    /* It runs only when named, because it takes long or needs special surroundings. */
    ON_REQUEST = 16,
    /* It forks while the library's threads run. */
    FORKS = 32,
};

struct test_case {
    const char *file, *name;
    void (*body)(void);
    int min_ranks, traits;
};

void add_case(struct test_case added);

/* CASE(name, least number of ranks, traits) { what every rank does } */
#define CASE(name, min_ranks, traits)                                                              \
    static void name(void);                                                                        \
    __attribute__((constructor(1000 + __LINE__))) static void add_##name(void) {                   \
        add_case((struct test_case){__FILE__, #name, name, min_ranks, traits});                    \
    }                                                                                              \
    static void name(void)

/* Valid before init too. `next` and `previous` are the neighbours in a ring. */
extern gaspi_rank_t me, ranks, next, previous, last;
extern const char *case_name;

/* A number from the environment. */
unsigned long parameter(const char *name, unsigned long otherwise);
/* A count or size that a slow transport may reduce: C_TESTS_SCALE per cent of it, rounded up. */
unsigned long scaled(unsigned long usual);
/* A path in the job's scratch folder, valid until the next call. */
const char *scratch_file(const char *name);
/* Reports success early, for a rank that will not return from its case. Nobody meets it again. */
void pass_and_leave(void);

/* Checks: check.c. A failure names the case, rank and line, and ends every rank. */

#define HERE __FILE__, __LINE__
#define CHECK(condition) check(HERE, #condition, condition)
#define EQUAL(actual, expected) check_equal(HERE, #actual, actual, expected)
#define AT_MOST(actual, limit) check_at_most(HERE, #actual, actual, limit)
#define GIVES(code, call) check_code(HERE, #call, (reach(HERE), call), code)
#define OK(call) GIVES(GASPI_SUCCESS, call)
#define TIMES_OUT(call) GIVES(GASPI_TIMEOUT, call)
/* For refusals whose code is not fixed. */
#define FAILS(call) check_refused(HERE, #call, (reach(HERE), call))
/* The bytes are those that fill() writes for this seed. */
#define HOLDS(bytes, size, seed) check_pattern(HERE, bytes, size, seed)
#define ALL_ARE(value, bytes, size) check_constant(HERE, bytes, size, value)

/* Repeats a call until it succeeds. */
#define POLL(call)                                                                                 \
    do {                                                                                           \
        gaspi_return_t polled;                                                                     \
        for (reach(HERE); (polled = (call)) == GASPI_TIMEOUT;) {}                                  \
        check_code(HERE, #call, polled, GASPI_SUCCESS);                                            \
    } while (0)

/* Posts a request, waiting whenever the queue is full. */
#define POST(queue, call)                                                                          \
    do {                                                                                           \
        gaspi_return_t posted;                                                                     \
        for (reach(HERE); (posted = (call)) == GASPI_QUEUE_FULL;) OK(gaspi_wait(queue, BLOCK));    \
        check_code(HERE, #call, posted, GASPI_SUCCESS);                                            \
    } while (0)

/* Sleeps until a condition holds. The watchdog ends a wait that never does. */
#define UNTIL(condition)                                                                           \
    do {                                                                                           \
        for (reach(HERE); !(condition);) usleep(200);                                              \
    } while (0)

void reach(const char *file, int line);
_Noreturn void fail(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4)));
void check(const char *file, int line, const char *text, bool holds);
void check_equal(const char *file, int line, const char *text, uint64_t actual, uint64_t expected);
void check_at_most(const char *file, int line, const char *text, double actual, double limit);
void check_code(const char *file, int line, const char *text, int actual, int expected);
void check_refused(const char *file, int line, const char *text, int actual);
void check_pattern(const char *file, int line, const void *bytes, size_t size, uint64_t seed);
void check_constant(const char *file, int line, const void *bytes, size_t size, int value);
void fill(void *bytes, size_t size, uint64_t seed);
/* Prints where this rank last was. */
void report_position(const char *why);

/* The side channel: side.c. It is a file that all ranks map, so they must share a kernel. */

void side_open(void);
/* Gives the current case a fresh time limit. */
void side_keep_alive(void);
void side_leave(void);
_Noreturn void side_end_job(void);
/* A barrier among the ranks that have not left, which makes no GASPI call. */
void meet(void);
/* A word that all ranks share. It is 0 at the start of each case. */
extern atomic_ulong *shared_word;
pid_t pid_of(gaspi_rank_t rank);
void await_exit(gaspi_rank_t rank);

/* Common steps: steps.c */

gaspi_config_t current_config(void);
void start(void);
void start_with(gaspi_config_t config);
bool is_up(void);
/* Creates a zeroed segment on all ranks. */
void *create(gaspi_segment_id_t id, gaspi_size_t size);
void *pointer_of(gaspi_segment_id_t id);
gaspi_size_t size_on(gaspi_segment_id_t id, gaspi_rank_t rank);
/* Waits for one notification and resets it. */
gaspi_notification_t take(gaspi_segment_id_t id, gaspi_notification_id_t notification);
/* Waits on queue 0, then runs a barrier. */
void settle(void);
/* An uncommitted group of the ranks first, first + step, ... below end. */
gaspi_group_t define_group(int first, int end, int step);
gaspi_group_t commit_group(int first, int end, int step);
/* A sum over the group. */
long sum(long value, gaspi_group_t group);
/* Sends `size` bytes round the ring through the first 2 × `size` bytes of a segment. */
void exchange(gaspi_segment_id_t id, gaspi_size_t size);
/* What a getter of a gaspi_number_t stores. */
gaspi_number_t number(gaspi_return_t (*getter)(gaspi_number_t *));
gaspi_number_t slots_taken(gaspi_queue_id_t queue);
gaspi_state_t state_of(gaspi_rank_t rank);
void check_all_healthy(void);
/* A reduction callback that adds longs. */
gaspi_return_t add_longs(void *left, void *right, void *result, void *state, gaspi_number_t count,
                         gaspi_size_t size, gaspi_timeout_t timeout);

/* The process: process.c */

double now_ms(void);
double cpu_ms(void);
void pause_ms(unsigned milliseconds);
uint64_t random_next(uint64_t *state);
pthread_t spawn(void (*body)(int), int index);
void join(pthread_t thread);
/* Runs body(0) to body(count - 1) at once, and waits for them. */
void in_threads(int count, void (*body)(int));
/* Goes on in a child, so that this process can check that it exits with `status`. */
void continue_in_child(int status);
/* Collects what is written to stderr, until captured_stderr() hands it over. */
void capture_stderr(void);
const char *captured_stderr(void);
/* The number after `label` in a file such as /proc/self/status. */
long proc_value(const char *file, const char *label);

struct footprint {
    long descriptors, mappings, threads, virtual_kib;
    /* Private memory, and the pages of the files in memory that this process holds open. */
    long memory_kib;
};
struct footprint footprint(void);

#endif
