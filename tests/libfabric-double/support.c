/* Failures, memory, time, random numbers, descriptors of other processes, and the domain's lock. */
#include "double.h"

#include <fcntl.h>
#include <stdarg.h>
#include <sys/stat.h>
#include <time.h>

void misuse(const char *format, ...) {
    char text[300];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    fprintf(stderr, "libfabric double: %s\n", text);
    abort();
}

void *allocate(size_t size) {
    void *bytes = calloc(1, size ? size : 1);
    REQUIRE(bytes, "out of memory");
    return bytes;
}

void *duplicate(const void *bytes, size_t size) {
    return bytes ? memcpy(allocate(size), bytes, size) : NULL;
}

uint64_t now_ns(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec * 1000000000ull + time.tv_nsec;
}

/* SplitMix64. */
uint64_t random_next(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

struct shared_file share_file(int descriptor) {
    struct stat status;
    REQUIRE(fstat(descriptor, &status) == 0, "fstat: %m");
    return (struct shared_file){getpid(), descriptor, status.st_ino};
}

int open_shared_file(struct shared_file file) {
    char path[64];
    struct stat status;
    snprintf(path, sizeof path, "/proc/%d/fd/%d", file.pid, file.descriptor);
    /* With a reader of our own, a write to a pipe never raises SIGPIPE. */
    int descriptor = open(path, O_RDWR | O_NONBLOCK | O_CLOEXEC | O_NOCTTY);
    if (descriptor < 0) return -1;
    if (fstat(descriptor, &status) == 0 && status.st_ino == file.inode) return descriptor;
    close(descriptor);
    return -1;
}

static atomic_bool calls_forbidden;

void forbid_calls(void) {
    calls_forbidden = true;
}

struct domain *lock(struct domain *domain) {
    REQUIRE(!calls_forbidden, "a thread called libfabric after its destructor had run");
    bool alone = domain->callers++ == 0;
    REQUIRE(alone || domain->info->domain_attr->threading != FI_THREAD_DOMAIN,
            "two threads are in a domain that has FI_THREAD_DOMAIN");
    pthread_mutex_lock(&domain->lock);
    return domain;
}

void unlock(struct domain **domain) {
    (*domain)->callers--;
    pthread_mutex_unlock(&(*domain)->lock);
}
