#include "common.h"

#include <dirent.h>
#include <glob.h>

gaspi_rank_t me, ranks;

void identify(void) {
    OK(gaspi_proc_rank(&me));
    OK(gaspi_proc_num(&ranks));
    REQUIRE(ranks <= MAX_RANKS, "%d ranks are too many", ranks);
}

long now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000 + time.tv_nsec / 1000;
}

uint64_t next_random(uint64_t *state) {
    *state = *state * 6364136223846793005u + 1442695040888963407u;
    return *state >> 33;
}

pthread_t start_thread(void *(*body)(void *), void *argument) {
    pthread_t thread;
    REQUIRE(pthread_create(&thread, NULL, body, argument) == 0, "no thread");
    return thread;
}

rank_set dead_ranks(void) {
    gaspi_state_t states[MAX_RANKS];
    OK(gaspi_state_vec_get(states));
    rank_set dead = 0;
    for (int rank = 0; rank < ranks; rank++)
        if (states[rank] != GASPI_STATE_HEALTHY) dead |= only(rank);
    return dead;
}

gaspi_group_t define_group(rank_set members) {
    gaspi_group_t group;
    OK(gaspi_group_create(&group));
    for (int rank = 0; rank < ranks; rank++)
        if (has(members, rank)) OK(gaspi_group_add(group, rank));
    return group;
}

gaspi_group_t commit_group(rank_set members) {
    gaspi_group_t group = define_group(members);
    OK(gaspi_group_commit(group, GASPI_BLOCK));
    return group;
}

long sum_over(gaspi_group_t group, long value) {
    long sum;
    OK(gaspi_allreduce(&value, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, GASPI_BLOCK));
    return sum;
}

gaspi_return_t add_longs(gaspi_pointer_t a, gaspi_pointer_t b, gaspi_pointer_t sum,
                         gaspi_reduce_state_t state, gaspi_number_t count, gaspi_size_t size,
                         gaspi_timeout_t timeout) {
    (void)state, (void)size, (void)timeout;
    for (gaspi_number_t i = 0; i < count; i++) ((long *)sum)[i] = ((long *)a)[i] + ((long *)b)[i];
    return GASPI_SUCCESS;
}

static void exit_at_once(int signal) {
    (void)signal;
    _exit(0);
}

void die_after(long delay) {
    /* gaspi_run ends the job when rank 0 fails, so that rank dies with a status of 0. */
    struct sigevent event = {.sigev_notify = SIGEV_SIGNAL, .sigev_signo = me ? SIGKILL : SIGALRM};
    signal(SIGALRM, exit_at_once);
    timer_t timer;
    REQUIRE(timer_create(CLOCK_MONOTONIC, &event, &timer) == 0, "no timer");
    long moment = now() + delay;
    SAY("dies %d %ld", me, moment);
    struct itimerspec when = {.it_value = {moment / 1000000, moment % 1000000 * 1000}};
    timer_settime(timer, TIMER_ABSTIME, &when, NULL);
}

static bool is_stopped(pid_t pid) {
    char pattern[64];
    snprintf(pattern, sizeof pattern, "/proc/%d/task/*/stat", pid);
    glob_t threads;
    if (glob(pattern, 0, NULL, &threads) != 0) return false;
    char state = 'T';
    for (size_t i = 0; i < threads.gl_pathc && state == 'T'; i++) {
        FILE *file = fopen(threads.gl_pathv[i], "r");
        if (!file || fscanf(file, "%*d (%*[^)]) %c", &state) != 1) state = '?';
        if (file) fclose(file);
    }
    globfree(&threads);
    return state == 'T';
}

void await_stop(pid_t pid) {
    while (!is_stopped(pid)) usleep(1000);
}

static void require_no_mapping_of(const char *name) {
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[4096]; fgets(line, sizeof line, maps);)
        REQUIRE(!strstr(line, name), "mapped: %s", line);
    fclose(maps);
}

static void require_no_descriptor_of(const char *name) {
    DIR *files = opendir("/proc/self/fd");
    for (struct dirent *file; (file = readdir(files));) {
        char target[4096] = "";
        if (readlinkat(dirfd(files), file->d_name, target, sizeof target - 1) > 0)
            REQUIRE(!strstr(target, name), "still open: %s", target);
    }
    closedir(files);
}

void terminate_cleanly(void) {
    require_no_mapping_of(" /dev/shm/");
    require_no_mapping_of(" /SYSV");
    OK(gaspi_proc_term(GASPI_BLOCK));
    require_no_mapping_of("/memfd:");
    require_no_descriptor_of("/memfd:");
}
