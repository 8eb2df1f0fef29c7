/* Three ranks: libfabric leaves no mark on the process, and an idle rank is idle. */
#include "common.h"

#include <fcntl.h>
#include <sys/wait.h>

enum { DESCRIPTORS = 256, SIZE = 1024 * MiB };

extern char **environ;

struct marks {
    void (*handlers[32])(int);
    bool inheritable[DESCRIPTORS];
    int variables;
};

static void handler(int signal) { _exit(100 + signal); }

static struct marks take_marks(void) {
    struct marks marks = {0};
    for (int signal = 1; signal < 32; signal++) {
        struct sigaction action = {0};
        sigaction(signal, NULL, &action);
        marks.handlers[signal] = action.sa_handler;
    }
    for (int fd = 0; fd < DESCRIPTORS; fd++) marks.inheritable[fd] = fcntl(fd, F_GETFD) == 0;
    while (environ[marks.variables]) marks.variables++;
    return marks;
}

static void require_no_new_marks(const struct marks *before) {
    struct marks now = take_marks();
    for (int signal = 1; signal < 32; signal++)
        REQUIRE(now.handlers[signal] == before->handlers[signal], "signal %d was taken", signal);
    for (int fd = 0; fd < DESCRIPTORS; fd++)
        REQUIRE(before->inheritable[fd] || !now.inheritable[fd], "exec would keep %d", fd);
    REQUIRE(now.variables == before->variables, "the environment changed");
}

static void exchange(gaspi_rank_t among) {
    for (gaspi_rank_t rank = 0; rank < among; rank++)
        OK(gaspi_write_notify(0, 0, rank, 0, MiB, MiB, me, 1, 0, GASPI_BLOCK));
    for (gaspi_rank_t rank = 0; rank < among; rank++) await(0, rank);
    OK(gaspi_wait(0, GASPI_BLOCK));
}

/* The limit leaves room for a loaded machine; a thread that spins takes far more. */
static void require_idle(const char *when) {
    usleep(100000);
    double before = seconds(CLOCK_PROCESS_CPUTIME_ID);
    usleep(500000);
    double share = (seconds(CLOCK_PROCESS_CPUTIME_ID) - before) / 0.5;
    printf("idle %s: %.2f%%\n", when, 100 * share);
    REQUIRE(share < 0.03, "an idle rank used %.0f%% of a core %s", 100 * share, when);
}

int main(void) {
    signal(SIGSEGV, handler);
    signal(SIGTERM, handler);
    struct marks before = take_marks();
    start();
    create(0, SIZE);
    exchange(ranks);
    barrier();
    require_no_new_marks(&before);
    REQUIRE(status("RssShmem: %ld") < SIZE / 16, "the segment was faulted in");

    /* The child runs the exit hooks, with copies of all the parent's sockets. */
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) exit(0);
    int ending;
    REQUIRE(waitpid(child, &ending, 0) == child && ending == 0, "the child ended with %d", ending);
    exchange(ranks);
    require_idle("at first");
    barrier();

    if (me == 2) {
        await(0, ranks);
        _exit(0);
    }
    gaspi_group_t survivors;
    OK(gaspi_group_create(&survivors));
    OK(gaspi_group_add(survivors, 0));
    OK(gaspi_group_add(survivors, 1));
    OK(gaspi_group_commit(survivors, GASPI_BLOCK));
    if (me == 0) OK(gaspi_notify(0, 2, ranks, 1, 1, GASPI_BLOCK));
    while (gaspi_proc_ping(2, GASPI_BLOCK) == GASPI_SUCCESS) usleep(1000);
    require_idle("after a death");
    exchange(2);

    /* The progress thread alone serves this. */
    OK(gaspi_barrier(survivors, GASPI_BLOCK));
    volatile char *memory;
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&memory));
    if (me == 0) {
        memory[0] = 1;
        OK(gaspi_write(0, 0, 1, 0, 64 * MiB, 32 * MiB, 0, GASPI_BLOCK));
        OK(gaspi_write(0, 0, 1, 0, 0, 1, 0, GASPI_BLOCK));
    }
    while (!memory[0]) usleep(1000);
    OK(gaspi_proc_term(GASPI_BLOCK));
    require_no_new_marks(&before);
    return 0;
}
