/* Clocks, threads, children and the resources that this process holds. */
#include "suite.h"

#include <dirent.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <time.h>

static double read_clock(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return time.tv_sec * 1e3 + time.tv_nsec / 1e6;
}

double now_ms(void) {
    return read_clock(CLOCK_MONOTONIC);
}

double cpu_ms(void) {
    return read_clock(CLOCK_PROCESS_CPUTIME_ID);
}

void pause_ms(unsigned milliseconds) {
    struct timespec time = {milliseconds / 1000, milliseconds % 1000 * 1000000l};
    if (nanosleep(&time, NULL) != 0) fail(HERE, "a signal cut a sleep short");
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state) {
    uint64_t value = *state += 0x9e3779b97f4a7c15;
    value = (value ^ value >> 30) * 0xbf58476d1ce4e5b9;
    value = (value ^ value >> 27) * 0x94d049bb133111eb;
    return value ^ value >> 31;
}

struct task {
    void (*body)(int);
    int index;
};

static void *run_task(void *argument) {
    struct task task = *(struct task *)argument;
    free(argument);
    task.body(task.index);
    return NULL;
}

pthread_t spawn(void (*body)(int), int index) {
    pthread_t thread;
    struct task *task = malloc(sizeof *task);
    *task = (struct task){body, index};
    CHECK(pthread_create(&thread, NULL, run_task, task) == 0);
    return thread;
}

void join(pthread_t thread) {
    CHECK(pthread_join(thread, NULL) == 0);
}

void in_threads(int count, void (*body)(int)) {
    pthread_t threads[count];
    for (int i = 0; i < count; i++) threads[i] = spawn(body, i);
    for (int i = 0; i < count; i++) join(threads[i]);
}

void continue_in_child(int status) {
    pid_t child = fork();
    CHECK(child >= 0);
    if (child == 0) {
        /* The watchdog stays with the parent. */
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        return;
    }
    int outcome;
    EQUAL(waitpid(child, &outcome, 0), child);
    CHECK(WIFEXITED(outcome));
    EQUAL(WEXITSTATUS(outcome), status);
    pass_and_leave();
    _exit(0);
}

static int real_stderr;

void capture_stderr(void) {
    int file = memfd_create("stderr", MFD_CLOEXEC);
    real_stderr = dup(STDERR_FILENO);
    CHECK(dup2(file, STDERR_FILENO) >= 0 && close(file) == 0);
}

const char *captured_stderr(void) {
    static char text[16 * KIB];
    ssize_t size = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    CHECK(size >= 0 && dup2(real_stderr, STDERR_FILENO) >= 0 && close(real_stderr) == 0);
    text[size] = 0;
    fputs(text, stderr);
    return text;
}

long proc_value(const char *file, const char *label) {
    char line[256];
    long value = -1;
    FILE *stream = fopen(file, "re");
    CHECK(stream);
    while (value < 0 && fgets(line, sizeof line, stream))
        if (strncmp(line, label, strlen(label)) == 0) value = atol(line + strlen(label));
    fclose(stream);
    CHECK(value >= 0);
    return value;
}

struct footprint footprint(void) {
    struct footprint it = {
        .threads = proc_value("/proc/self/status", "Threads:"),
        .virtual_kib = proc_value("/proc/self/status", "VmSize:"),
        .memory_kib = proc_value("/proc/self/smaps_rollup", "Anonymous:") +
                      proc_value("/proc/self/status", "VmPTE:"),
    };
    DIR *descriptors = opendir("/proc/self/fd");
    CHECK(descriptors);
    for (struct dirent *entry; (entry = readdir(descriptors));) {
        struct stat file;
        if (entry->d_name[0] == '.' || fstat(atoi(entry->d_name), &file) != 0) continue;
        it.descriptors++;
        if (S_ISREG(file.st_mode) && file.st_nlink == 0) it.memory_kib += file.st_blocks / 2;
    }
    closedir(descriptors);
    FILE *maps = fopen("/proc/self/maps", "re");
    CHECK(maps);
    for (int byte; (byte = getc(maps)) != EOF;) it.mappings += byte == '\n';
    fclose(maps);
    return it;
}
