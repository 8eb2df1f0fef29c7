/* A known amount of everything that is counted and traced. Usage: workload MODE */

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "check.h"

static gaspi_rank_t rank, next;

static void barrier(void)
{
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
}

static void write_often(long count, gaspi_size_t size, gaspi_queue_id_t queue)
{
    for (long i = 1; i <= count; i++) {
        OK(gaspi_write(0, 0, next, 0, 1024, size, queue, GASPI_BLOCK));
        if (i % 500 == 0)
            OK(gaspi_wait(queue, GASPI_BLOCK));
    }
}

static void *second_thread(void *unused)
{
    write_often(3, 100, 1);
    return unused;
}

static void work(void)
{
    static char own[2][8];
    gaspi_segment_id_t segments[2] = {0, 0};
    gaspi_offset_t near[2] = {0, 8}, far[2] = {2048, 3000};
    gaspi_size_t sizes[2] = {500, 500};
    gaspi_notification_id_t id;
    pthread_t thread;

    CHECK(pthread_create(&thread, NULL, second_thread, NULL) == 0);
    CHECK(pthread_join(thread, NULL) == 0);
    CHECK(gaspi_write(0, 0, next, 0, 0, 8, 99, GASPI_BLOCK) == GASPI_ERR_INV_QUEUE);
    OK(gaspi_write_notify(0, 0, next, 0, 1024, 20, 7, 1, 0, GASPI_BLOCK));
    OK(gaspi_write_list(2, segments, near, next, segments, far, sizes, 0, GASPI_BLOCK));
    OK(gaspi_read(0, 3600, next, 0, 0, 4, 0, GASPI_BLOCK));
    OK(gaspi_read(0, 3600, next, 0, 0, 4, 0, GASPI_BLOCK));
    OK(gaspi_read_notify(0, 3700, next, 0, 0, 1, 8, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_notify_waitsome(0, 7, 1, &id, GASPI_BLOCK));
    barrier();
    CHECK(gaspi_notify_waitsome(0, 100, 1, &id, 30) == GASPI_TIMEOUT);
    OK(gaspi_segment_alloc(1, 8, GASPI_ALLOC_DEFAULT));
    OK(gaspi_segment_register(1, next, GASPI_BLOCK));
    OK(gaspi_segment_bind(2, own[0], 8, 0));
    OK(gaspi_segment_use(3, own[1], 8, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    OK(gaspi_segment_delete(2));
}

static unsigned long counter(gaspi_statistic_counter_t index)
{
    unsigned long value;
    OK(gaspi_statistic_counter_get(index, 0, &value));
    return value;
}

/* Prints each counter, and checks what holds whether or not they are on. */
static void counters(void)
{
    gaspi_statistic_argument_t argument;
    gaspi_string_t name, description;
    gaspi_number_t count, level;
    float times[18];

    OK(gaspi_statistic_verbosity_level(0));
    barrier();
    OK(gaspi_statistic_verbosity_level(1));
    OK(gaspi_statistic_counter_max(&count));
    CHECK(count == 18);
    for (gaspi_number_t i = 0; i < count; i++) {
        OK(gaspi_statistic_counter_info(i, &argument, &name, &description, &level));
        OK(gaspi_statistic_counter_get_f(i, argument, &times[i]));
        CHECK(argument == GASPI_STATISTIC_ARGUMENT_NONE && level == 1 && *description);
        CHECK(times[i] >= counter(i) && times[i] <= counter(i) + 1);
        if (rank == 0)
            printf("%s %lu\n", name, counter(i));
    }
    float rest = times[17] - times[14] - times[15] - times[16];
    CHECK(rest > -0.1 && rest < 0.1);
    for (gaspi_number_t i = count; i-- > 0;) {
        OK(gaspi_statistic_counter_reset(i));
        CHECK(counter(i) == 0);
    }
    CHECK(gaspi_statistic_counter_reset(18) == GASPI_ERROR);
    CHECK(gaspi_statistic_counter_get(18, 0, &(unsigned long){0}) == GASPI_ERROR);
    CHECK(gaspi_statistic_counter_info(18, &argument, &name, &description, &level) == GASPI_ERROR);
}

static long peak_kib(void)
{
    struct rusage usage;
    CHECK(getrusage(RUSAGE_SELF, &usage) == 0);
    return usage.ru_maxrss;
}

static void poll_often(void)
{
    gaspi_notification_id_t id;
    for (int i = 0; i < 20000; i++) {
        CHECK(gaspi_notify_waitsome(0, 100, 1, &id, GASPI_TEST) == GASPI_TIMEOUT);
        OK(gaspi_notify_reset(0, 100, NULL));
    }
}

static _Atomic int blocked_thread;

static void *wait_for_ever(void *unused)
{
    gaspi_notification_id_t id;
    /* The thread's first call may sleep before it counts as begun. */
    CHECK(gaspi_notify_waitsome(0, 200, 1, &id, GASPI_TEST) == GASPI_TIMEOUT);
    blocked_thread = syscall(SYS_gettid);
    gaspi_notify_waitsome(0, 200, 1, &id, GASPI_BLOCK);
    return unused;
}

/* It sleeps only inside its call. */
static int blocked_thread_sleeps(void)
{
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/self/task/%d/stat", blocked_thread);
    FILE *file = fopen(path, "r");
    if (file != NULL) {
        CHECK(fscanf(file, "%*d %*s %c", &state) == 1);
        fclose(file);
    }
    return state == 'S';
}

int main(int argc, char **argv)
{
    gaspi_rank_t size;
    const char *mode = argc > 1 ? argv[1] : "";
#define MODE(name) (strcmp(mode, name) == 0)

    if (MODE("exit"))
        atexit(barrier);
    gaspi_return_t started = gaspi_proc_init(GASPI_BLOCK);
    if (started != GASPI_SUCCESS)
        return started;
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&size));
    next = (rank + 1) % size;
    OK(gaspi_segment_create(0, 4096, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    work();

    if (MODE("counters"))
        counters();
    if (MODE("poll"))
        poll_often();
    if (MODE("print"))
        gaspi_statistic_print_counters();
    if (MODE("bound")) {
        /* The first write takes the general path, and later ones the fast path. */
        for (int i = 0; i < 4; i++) {
            OK(gaspi_write(0, 0, next, 3, 0, 2, 0, GASPI_BLOCK));
            OK(gaspi_wait(0, GASPI_BLOCK));
        }
        barrier();
    }
    if (MODE("lose")) {
        barrier();
        if (rank == 1)
            raise(SIGKILL);
    }
    if (MODE("blocked")) {
        pthread_t thread;
        CHECK(pthread_create(&thread, NULL, wait_for_ever, NULL) == 0);
        while (!blocked_thread_sleeps())
            usleep(1000);
        return 0;
    }
    if (MODE("fork")) {
        if (fork() == 0)
            exit(0);
        CHECK(wait(NULL) > 0);
    }
    if (MODE("flood")) {
        long before = peak_kib();
        write_often(100000, 8, 2);
        CHECK(peak_kib() - before < 3000);
    }
    if (MODE("limit")) {
        CHECK(setrlimit(RLIMIT_FSIZE, &(struct rlimit){300000, 300000}) == 0);
        write_often(10000, 8, 2);
    }
    if (MODE("kill")) {
        write_often(3000, 8, 2);
        raise(SIGKILL);
    }
    if (MODE("again")) {
        OK(gaspi_proc_term(GASPI_BLOCK));
        OK(gaspi_proc_init(GASPI_BLOCK));
        barrier();
    }
    if (!MODE("exit"))
        OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
