/* What the programs that test the network transport share. */
#define _GNU_SOURCE
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <glob.h>
#include <signal.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { KiB = 1 << 10, MiB = 1 << 20 };

static gaspi_rank_t me, ranks;

#define REQUIRE(condition, format, ...)                                                            \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "rank %d, %s:%d: " format "\n", me, __func__, __LINE__,                \
                    ##__VA_ARGS__);                                                                \
            _exit(3);                                                                              \
        }                                                                                          \
    } while (0)

#define OK(call)                                                                                   \
    do {                                                                                           \
        gaspi_return_t result_ = (call);                                                           \
        REQUIRE(result_ == GASPI_SUCCESS, "%s gave %d", #call, result_);                           \
    } while (0)

/* Posts, and waits first if the queue is full. */
#define POST(queue, call)                                                                          \
    do {                                                                                           \
        gaspi_return_t posted_;                                                                    \
        while ((posted_ = (call)) == GASPI_QUEUE_FULL) OK(gaspi_wait(queue, GASPI_BLOCK));         \
        REQUIRE(posted_ == GASPI_SUCCESS, "%s gave %d", #call, posted_);                           \
    } while (0)

static inline void start(void) {
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&me));
    OK(gaspi_proc_num(&ranks));
}

static inline void barrier(void) { OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK)); }

static inline void *create(gaspi_segment_id_t id, gaspi_size_t size) {
    gaspi_pointer_t memory;
    OK(gaspi_segment_create(id, size, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_UNINITIALIZED));
    OK(gaspi_segment_ptr(id, &memory));
    return memory;
}

/* Waits for one notification, and gives its value. */
static inline gaspi_notification_t await(gaspi_segment_id_t segment, gaspi_notification_id_t id) {
    gaspi_notification_t value;
    OK(gaspi_notify_waitsome(segment, id, 1, &id, GASPI_BLOCK));
    OK(gaspi_notify_reset(segment, id, &value));
    return value;
}

static inline double seconds(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (double)time.tv_sec + 1e-9 * (double)time.tv_nsec;
}

/* A figure of /proc/self/status, in bytes. */
static inline long status(const char *format) {
    FILE *file = fopen("/proc/self/status", "re");
    char line[256];
    long value = -1;
    while (fgets(line, sizeof line, file)) sscanf(line, format, &value);
    fclose(file);
    REQUIRE(value >= 0, "no line %s", format);
    return value * KiB;
}

/* Collective: the process id of one rank. The test's hosts share process ids. */
static inline pid_t pid_of(gaspi_rank_t rank) {
    int own = me == rank ? getpid() : 0, pid;
    OK(gaspi_allreduce(&own, &pid, 1, GASPI_OP_MAX, GASPI_TYPE_INT, GASPI_GROUP_ALL, GASPI_BLOCK));
    return pid;
}

/* Returns once a signal has stopped every thread of the process. */
static inline void stop_process(pid_t pid) {
    kill(pid, SIGSTOP);
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    for (bool runs = true; runs; usleep(1000)) {
        glob_t threads;
        REQUIRE(glob(pattern, 0, NULL, &threads) == 0, "process %d has gone", pid);
        runs = false;
        for (size_t i = 0; i < threads.gl_pathc; i++) {
            FILE *file = fopen(threads.gl_pathv[i], "re");
            char state = 0;
            runs |= !file || fscanf(file, "%*d (%*[^)]) %c", &state) != 1 || state != 'T';
            if (file) fclose(file);
        }
        globfree(&threads);
    }
}

static inline void require_filled(const volatile unsigned char *bytes, size_t size, int value) {
    for (size_t i = 0; i < size; i++)
        REQUIRE(bytes[i] == value, "byte %zu is %d, not %d", i, bytes[i], value);
}
