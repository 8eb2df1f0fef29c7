/* A rank for the launcher's tests. The first argument says what it does. */
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <dirent.h>
#include <poll.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define CHECK(condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "line %d: %s\n", __LINE__, #condition), exit(2)))
#define OK(call) CHECK((call) == GASPI_SUCCESS)

static gaspi_rank_t rank, size;

static void start(void) {
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&size));
}

static void barrier(void) { OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK)); }

static void hello(void) {
    gaspi_rank_t local, local_size;
    start();
    OK(gaspi_proc_local_rank(&local));
    OK(gaspi_proc_local_num(&local_size));
    printf("rank %d of %d, local %d of %d\n", rank, size, local, local_size);
    barrier();
}

/* Stays up until rank 0's input ends. */
static void hold(void) {
    start();
    printf("ready %d\n", (int)getpid());
    while (getchar() != EOF) {}
    barrier();
}

static int entries(const char *path) {
    int count = 0;
    DIR *folder = opendir(path);
    CHECK(folder);
    while (readdir(folder)) count++;
    closedir(folder);
    return count;
}

/* With no barrier, so that some ranks are in the next init while others still run. */
static void cycle(void) {
    int descriptors = 0;
    for (int round = 0; round < 40; round++) {
        start();
        if (round % size == rank) usleep(2000);
        OK(gaspi_proc_term(GASPI_BLOCK));
        if (round == 0) descriptors = entries("/proc/self/fd");
        CHECK(entries("/proc/self/fd") == descriptors);
    }
    start();
}

/* Rank 1 is held back by the test until rank 0 has seen timeouts. */
static void impatient(void) {
    CHECK(gaspi_proc_init(GASPI_TEST) == GASPI_TIMEOUT);
    CHECK(gaspi_proc_init(20) == GASPI_TIMEOUT);
    puts("timed out");
    gaspi_return_t outcome;
    while ((outcome = gaspi_proc_init(1)) == GASPI_TIMEOUT) {}
    OK(outcome);
    barrier();
}

static void await_notification(void) {
    gaspi_notification_id_t id;
    gaspi_notify_waitsome(3, 5, 2, &id, GASPI_BLOCK);
    exit(2);
}

static void start_with_segment(void) {
    start();
    OK(gaspi_segment_create(3, 64, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    printf("ready %d\n", (int)getpid());
}

static void hang(void) {
    start_with_segment();
    if (rank == 0) await_notification();
    if (rank == 1) raise(SIGSTOP);
    barrier();
}

/* Rank 0 polls for a notification until it gets input, and rank 1 for a barrier. */
static void keep_polling(void) {
    gaspi_notification_id_t id;
    struct pollfd input = {.fd = STDIN_FILENO, .events = POLLIN};
    start_with_segment();
    while (rank == 1 && gaspi_barrier(GASPI_GROUP_ALL, 5) == GASPI_TIMEOUT) {}
    while (rank == 0 && poll(&input, 1, 1) == 0) gaspi_notify_waitsome(3, 5, 2, &id, GASPI_TEST);
    pause();
}

static void lose_one(void) {
    start();
    barrier();
    if (rank == 1) exit(7);
}

static void notice_loss(void) {
    lose_one();
    while (gaspi_proc_ping(1, GASPI_BLOCK) == GASPI_SUCCESS) usleep(1000);
}

static void kill_one(void) {
    start();
    barrier();
    if (rank == 1) pause();
    OK(gaspi_proc_kill(1, GASPI_BLOCK));
}

static void log_text(void) {
    start();
    gaspi_printf("logged by %d\n", rank);
    barrier();
}

int main(int argc, char **argv) {
    static const struct {
        const char *name;
        void (*run)(void);
    } modes[] = {
        {"hello", hello},       {"hold", hold},
        {"cycle", cycle},       {"impatient", impatient},
        {"hang", hang},         {"poll", keep_polling},
        {"lose-one", lose_one}, {"notice-loss", notice_loss},
        {"kill-one", kill_one}, {"log", log_text},
    };
    setvbuf(stdout, NULL, _IOLBF, 0);
    CHECK(argc == 2);
    for (size_t mode = 0; mode < sizeof modes / sizeof *modes; mode++) {
        if (strcmp(argv[1], modes[mode].name) == 0) {
            modes[mode].run();
            OK(gaspi_proc_term(GASPI_BLOCK));
            return 0;
        }
    }
    return 2;
}
