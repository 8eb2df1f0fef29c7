/* A ring exchange in which rank 1 makes the mistake that the first argument names. */
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(2)))
#define OK(call) CHECK((call) == GASPI_SUCCESS)

enum { SEGMENT = 3, HALO = 5, QUEUE = 2 };

static gaspi_rank_t rank, size;
static const char *mistake;

static int is(const char *name) { return strcmp(mistake, name) == 0; }

static void *await_halo(void *unused) {
    gaspi_notification_id_t id;
    gaspi_timeout_t timeout = is("crash-timed") ? 600000 : GASPI_BLOCK;
    OK(gaspi_notify_waitsome(SEGMENT, HALO, 1, &id, timeout));
    return unused;
}

/* One thread waits, and the other goes on making calls that never do. */
static void work_beside_a_wait(void) {
    pthread_t waiter;
    CHECK(pthread_create(&waiter, NULL, await_halo, NULL) == 0);
    for (;;) {
        OK(gaspi_write(SEGMENT, 0, rank, SEGMENT, 8, 8, 0, GASPI_BLOCK));
        OK(gaspi_wait(0, GASPI_BLOCK));
        usleep(200000);
    }
}

static void fill_queue(gaspi_rank_t target) {
    while (gaspi_write(SEGMENT, 0, target, SEGMENT, 8, 8, QUEUE, GASPI_BLOCK) == GASPI_SUCCESS) {}
}

int main(int argc, char **argv) {
    CHECK(argc == 2);
    mistake = argv[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    puts("starting");
    fflush(stdout);
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&size));
    OK(gaspi_segment_create(SEGMENT, 64, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    if (is("crash-pinged") && rank == 0) OK(gaspi_proc_ping(0, GASPI_BLOCK));
    if (is("crash-asked") && rank == 2) OK(gaspi_state_vec_get((gaspi_state_t[8]){0}));
    printf("ready %d %d\n", rank, (int)getpid());
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    puts("exchanging");

    gaspi_rank_t next = (rank + 1) % size;
    if (rank == 1) {
        if (strncmp(mistake, "crash", 5) == 0) raise(SIGSEGV);
        if (is("slow")) pause();
        if (is("wrong-id")) OK(gaspi_notify(SEGMENT, next, HALO + 2, 1, QUEUE, GASPI_BLOCK));
        if (is("full-queue")) fill_queue(next);
    }
    if (is("crash-busy")) work_beside_a_wait();
    if (is("crash-sleeping") || is("crash-joining")) {
        pthread_t waiter;
        CHECK(pthread_create(&waiter, NULL, await_halo, NULL) == 0);
        if (is("crash-sleeping")) sleep(600);
        pthread_join(waiter, NULL);
    }
    if (is("collective")) {
        int in = 1, out;
        if (rank == 1) gaspi_allreduce(&in, &out, 1, GASPI_OP_SUM, GASPI_TYPE_INT, 0, GASPI_BLOCK);
        gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK);
    }
    await_halo(NULL);
    return 2;
}
