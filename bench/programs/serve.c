#define _GNU_SOURCE
#include "serve.h"

#include <inttypes.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/un.h>
#include <time.h>
#include <unistd.h>

int rank, ranks, peer;
char *exposed, *mailbox, *plain;

/* The first two cores that the program may use. */
static int cores[2];

void fail(const char *what) {
    fprintf(stderr, "rank %d: %s\n", rank, what);
    _exit(EXIT_FAILURE);
}

double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + 1e-9 * time.tv_nsec;
}

char *allocate(void) {
    char *memory = aligned_alloc(4096, 2 * HALF);
    require(memory != NULL, "out of memory");
    return memory;
}

static void run_on(int core, int other_core) {
    cpu_set_t set;
    CPU_ZERO(&set);
    CPU_SET(core, &set);
    CPU_SET(other_core, &set);
    require(sched_setaffinity(0, sizeof set, &set) == 0, "sched_setaffinity failed");
}

void pin_thread(int core) {
    run_on(cores[core % 2], cores[core % 2]);
}

struct options prepare(int argc, char **argv) {
    struct options options = {NULL, NO_MEMORY, 0};
    if (argc == 1) return options;
    require(argc == 4, "usage: PROGRAM [SOCKET library|user|none own|shared]");
    options.socket = argv[1];
    if (strcmp(argv[2], "library") == 0) options.memory = LIBRARY_MEMORY;
    if (strcmp(argv[2], "user") == 0) options.memory = USER_MEMORY;
    options.shared_cores = strcmp(argv[3], "shared") == 0;

    cpu_set_t allowed;
    int found = 0;
    require(sched_getaffinity(0, sizeof allowed, &allowed) == 0, "sched_getaffinity failed");
    for (int core = 0; core < CPU_SETSIZE && found < 2; core++)
        if (CPU_ISSET(core, &allowed)) cores[found++] = core;
    if (found == 1) cores[1] = cores[0];
    if (options.shared_cores) run_on(cores[0], cores[1]);
    plain = allocate();
    return options;
}

static uint64_t pattern(size_t index, struct request request, int sender) {
    return (request.first * 2 + sender) * 0x9e3779b97f4a7c15 + index;
}

void fill(char *data, size_t size, struct request request, int sender) {
    uint64_t *words = (uint64_t *)data;
    for (size_t i = 1; i < size / 8; i++) words[i] = pattern(i, request, sender);
}

void check(const char *data, size_t size, struct request request, int sender) {
    const uint64_t *words = (const uint64_t *)data;
    uint64_t wrong = 0;
    for (size_t i = 1; i < size / 8; i++) wrong |= words[i] ^ pattern(i, request, sender);
    require(wrong == 0, "wrong payload");
    check_stamp(data, request.last);
}

static FILE *connect_to_driver(const char *path) {
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    require(strlen(path) < sizeof address.sun_path, "the socket's path is too long");
    strcpy(address.sun_path, path);
    int driver = socket(AF_UNIX, SOCK_STREAM, 0);
    require(connect(driver, (struct sockaddr *)&address, sizeof address) == 0, "cannot reach the driver");
    return fdopen(driver, "r");
}

void serve(struct options options, const struct kernel *kernels) {
    peer = rank ^ 1;
    synchronise();
    if (options.socket == NULL) {
        if (rank == 0) puts("the empty job ran");
        fflush(stdout);
        return;
    }
    /* Only this thread: those that the library has started stay free. */
    if (!options.shared_cores) pin_thread(rank);

    FILE *driver = connect_to_driver(options.socket);
    struct request request = {.last = 0};
    char name[32];
    uint64_t count;
    while (fscanf(driver, "%31s %zu %" SCNu64, name, &request.size, &count) == 3) {
        const struct kernel *kernel = kernels;
        while (kernel->name != NULL && strcmp(kernel->name, name) != 0) kernel++;
        if (kernel->name == NULL || (kernel->is_one_sided && options.memory == NO_MEMORY)) {
            dprintf(fileno(driver), "unsupported\n");
            continue;
        }
        request.first = request.last + 1;
        request.timed = request.first + count / 8 + 1;
        request.last = request.timed + count - 1;
        struct timing timing = kernel->run(request);
        dprintf(fileno(driver), "%.9f %f\n", timing.seconds, timing.operations_per_repetition);
    }
    synchronise();
}
