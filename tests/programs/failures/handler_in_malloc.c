/* A signal lands while a call of rank 0 holds the allocator's lock, and its handler calls term.
 * With `before_init`, the program itself holds that lock.
 *
 * handler_in_malloc refusal|segment|first_call|term|before_init */
#include "../fabric/common.h"

#include <pthread.h>

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void __libc_free(void *);

/* One lock for all threads, as when they share an arena of the C library. */
static pthread_mutex_t allocator = PTHREAD_ERRORCHECK_MUTEX_INITIALIZER_NP;
/* This thread's uses of the allocator, and the one in which the signal lands. */
static _Thread_local volatile long uses, interrupted_use;

static void leave(const char *message, int status) {
    _exit(write(STDOUT_FILENO, message, strlen(message)) < 0 ? 1 : status);
}

static void enter(void) {
    if (pthread_mutex_lock(&allocator) != 0) leave("the handler used the allocator\n", 3);
    if (++uses == interrupted_use) raise(SIGUSR1);
}

static void *unlock(void *block) {
    pthread_mutex_unlock(&allocator);
    return block;
}

void *malloc(size_t size) { return enter(), unlock(__libc_malloc(size)); }
void *calloc(size_t count, size_t size) { return enter(), unlock(__libc_calloc(count, size)); }
void *realloc(void *block, size_t size) { return enter(), unlock(__libc_realloc(block, size)); }
void free(void *block) { enter(), __libc_free(block), unlock(NULL); }

static volatile gaspi_return_t expected = GASPI_SUCCESS;

static void terminate(int number) {
    (void)number;
    if (gaspi_proc_term(GASPI_BLOCK) != expected) leave("term failed\n", 3);
    leave("terminated\n", 0);
}

static void interrupt_an_allocation_of_a_segment(void) {
    interrupted_use = uses + 1;
    gaspi_segment_alloc(0, KiB, GASPI_MEM_UNINITIALIZED);
}

static void interrupt_the_first_call_of_a_thread(void);

/* A thread's first call allocates the record that says whether it is inside a call, unless a thread
 * that has ended left one. So new threads start until none is left. */
static void *make_a_first_call(void *unused) {
    gaspi_number_t segments;
    interrupted_use = uses + 1;
    OK(gaspi_segment_num(&segments));
    interrupted_use = 0;
    interrupt_the_first_call_of_a_thread();
    return unused;
}

static void interrupt_the_first_call_of_a_thread(void) {
    pthread_t thread;
    REQUIRE(!pthread_create(&thread, NULL, make_a_first_call, NULL), "no thread");
    pthread_join(thread, NULL);
}

static void interrupt_term(void) {
    expected = GASPI_ERR_NOINIT;
    interrupted_use = uses + 1;
    gaspi_proc_term(GASPI_BLOCK);
}

static void interrupt_the_program(void) {
    expected = GASPI_ERR_NOINIT;
    interrupted_use = uses + 1;
    void *volatile block = malloc(1);
    free(block);
    leave("no signal came\n", 3);
}

/* The first refusal also prints, so the second shows how many uses the third has. */
static void interrupt_the_end_of_a_refusal(void) {
    gaspi_segment_delete(9);
    long before = uses;
    gaspi_segment_delete(9);
    interrupted_use = 2 * uses - before;
    gaspi_segment_delete(9);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2, "usage: handler_in_malloc refusal|segment|first_call|term|before_init");
    signal(SIGUSR1, terminate);
    if (!strcmp(arguments[1], "before_init")) interrupt_the_program();
    start();
    barrier();
    if (me == 0) {
        /* The barrier's last message must have left, since this rank will deliver nothing more. */
        OK(gaspi_proc_ping(1, GASPI_BLOCK));
        if (!strcmp(arguments[1], "refusal")) interrupt_the_end_of_a_refusal();
        else if (!strcmp(arguments[1], "first_call")) interrupt_the_first_call_of_a_thread();
        else if (!strcmp(arguments[1], "term")) interrupt_term();
        else interrupt_an_allocation_of_a_segment();
        leave("no signal came\n", 3);
    }
    REQUIRE(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK) == GASPI_ERROR, "rank 0 took part");
    OK(gaspi_proc_term(GASPI_BLOCK));
    puts("survived");
    return 0;
}
