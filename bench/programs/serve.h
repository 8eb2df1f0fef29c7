/* What every benchmark program shares. A program is started once, as
 *
 *     PROGRAM SOCKET MEMORY CORES
 *
 * and each rank then takes requests from the driver's socket, asleep in between. So the driver can
 * alternate between libraries every few milliseconds. MEMORY says who allocates what one-sided
 * calls reach: library, user or none. CORES is "own" for a core per rank, or "shared" for two
 * cores in all. With no arguments, a program only starts its library and stops it. */
#ifndef SERVE_H
#define SERVE_H

#include <stddef.h>
#include <stdint.h>

/* Data leaves from the first half of a rank's memory and arrives in the second. */
#define HALF ((size_t)64 << 20)

enum memory { LIBRARY_MEMORY, USER_MEMORY, NO_MEMORY };

struct options {
    const char *socket; /* NULL for an empty job */
    enum memory memory;
    int shared_cores;
};

/* Repetitions are numbered first..last, and those from `timed` on count. No number is used twice,
 * so one that is stamped on a message proves that this very message arrived. */
struct request {
    size_t size;
    uint64_t first, timed, last;
};

struct timing {
    double seconds;
    double operations_per_repetition;
};

struct kernel {
    const char *name;
    struct timing (*run)(struct request);
    int is_one_sided;
};

extern int rank, ranks, peer;
/* Memory that one-sided calls reach, memory that messages use, and the process's own. */
extern char *exposed, *mailbox, *plain;

/* From each program: a barrier after which all earlier writes are visible. */
void synchronise(void);

/* Comes before the library starts, which may look at the cores that it has. */
struct options prepare(int argc, char **argv);
/* Answers requests until the driver hangs up. A null name ends the list of kernels. */
void serve(struct options, const struct kernel *);

char *allocate(void);
void pin_thread(int core);
double now(void);
_Noreturn void fail(const char *what);

/* A pattern that depends on the sender and the request. Its first word is left for a stamp. */
void fill(char *data, size_t size, struct request, int sender);
void check(const char *data, size_t size, struct request, int sender);

static inline void require(int condition, const char *what) {
    if (__builtin_expect(!condition, 0)) fail(what);
}

static inline void stamp(char *data, uint64_t number) {
    *(volatile uint64_t *)data = number;
}

static inline void check_stamp(const char *data, uint64_t number) {
    require(*(const volatile uint64_t *)data == number, "wrong payload: a stale stamp");
}

/* Runs the statements for each repetition `number` where `active`, and gives the timed seconds. */
#define REPEAT(request, active, number, ...)                                             \
    ({                                                                                   \
        uint64_t bounds[] = {(request).first, (request).timed, (request).last + 1};      \
        double start = 0;                                                                \
        for (int pass = 0; pass < 2; pass++) {                                           \
            synchronise();                                                               \
            start = now();                                                               \
            if (active)                                                                  \
                for (uint64_t number = bounds[pass]; number < bounds[pass + 1]; number++) { \
                    __VA_ARGS__;                                                         \
                }                                                                        \
        }                                                                                \
        double elapsed = now() - start;                                                  \
        synchronise();                                                                   \
        elapsed;                                                                         \
    })

/* Every library runs the same timing loops, which take its calls as arguments. Inlining turns
 * those into direct calls. */
#define LOOP static inline __attribute__((always_inline, unused)) struct timing

/* Defines NAME_kernel as the loop time_LOOP around the given calls. */
#define KERNEL(name, loop, ...)                                  \
    static struct timing name##_kernel(struct request request) { \
        return time_##loop(request, __VA_ARGS__);                \
    }
#define ONE_SIDED(name) {#name, name##_kernel, 1}
#define MUTUAL(name) {#name, name##_kernel, 0}

#endif
