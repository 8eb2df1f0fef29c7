/* The side channel, by which cases fix the order of events without sleeping, and the watchdog. */
#include "suite.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/futex.h>
#include <sys/mman.h>
#include <sys/syscall.h>

static struct side {
    atomic_uint failed, meetings_ended;
    atomic_ulong shared_word;
    /* How often each rank has come to meet; UINT_MAX once it has left. */
    atomic_uint arrivals[MAX_RANKS];
    atomic_int pids[MAX_RANKS];
} *side;

atomic_ulong *shared_word;
static atomic_uint idle_seconds;

static void sleep_while(atomic_uint *word, unsigned value) {
    syscall(SYS_futex, word, FUTEX_WAIT, value, &(struct timespec){.tv_sec = 1}, NULL, 0);
}

static void advance(atomic_uint *word) {
    ++*word;
    syscall(SYS_futex, word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

static void *watch(void *limit) {
    while (!side->failed && idle_seconds++ < (uintptr_t)limit) sleep_while(&side->failed, 0);
    report_position(side->failed ? "ended in" : "FAILED by hanging in");
    side_end_job();
}

void side_open(void) {
    CHECK(ranks <= MAX_RANKS);
    int file = open(scratch_file("side-channel"), O_RDWR | O_CREAT, 0600);
    CHECK(file >= 0 && ftruncate(file, sizeof *side) == 0);
    void *mapped = mmap(NULL, sizeof *side, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    CHECK(mapped != MAP_FAILED && close(file) == 0);
    side = mapped;
    shared_word = &side->shared_word;
    if (atomic_exchange(&side->pids[me], getpid())) fail(HERE, "another job has used the folder");

    /* The watchdog must not take the signals that cases send to the process. */
    sigset_t every, before;
    pthread_t thread;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    CHECK(pthread_create(&thread, NULL, watch, (void *)parameter("C_TESTS_PATIENCE", 90)) == 0);
    /* Under this name the library does not count it as a thread that may make calls. */
    CHECK(pthread_setname_np(thread, "gaspi-watchdog") == 0);
    pthread_detach(thread);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
}

void side_keep_alive(void) {
    idle_seconds = 0;
}

void side_end_job(void) {
    if (side) advance(&side->failed);
    _exit(1);
}

void side_leave(void) {
    side->arrivals[me] = UINT_MAX;
    advance(&side->meetings_ended);
}

static bool all_arrived(unsigned meeting) {
    for (int rank = 0; rank < ranks; rank++)
        if (side->arrivals[rank] < meeting) return false;
    return true;
}

/* Every access is sequentially consistent, so the last rank to arrive sees all the others. */
void meet(void) {
    unsigned meeting = ++side->arrivals[me], ended = side->meetings_ended;
    if (all_arrived(meeting)) advance(&side->meetings_ended);
    for (; !all_arrived(meeting); ended = side->meetings_ended)
        sleep_while(&side->meetings_ended, ended);
}

pid_t pid_of(gaspi_rank_t rank) {
    return side->pids[rank];
}

void await_exit(gaspi_rank_t rank) {
    UNTIL(kill(pid_of(rank), 0) != 0 && errno == ESRCH);
}
