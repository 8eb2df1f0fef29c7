/* The library as a guest in the program's process: signals, exit hooks, descriptors, children. */
#include "support/suite.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/time.h>
#include <sys/wait.h>

static volatile sig_atomic_t handled;

static void count_signal(int number) {
    (void)number;
    handled++;
}

static void handle(int number, void (*handler)(int)) {
    CHECK(sigaction(number, &(struct sigaction){.sa_handler = handler}, NULL) == 0);
}

/* Makes the library start whatever it starts only on first use. */
static void use_everything(void) {
    static char bound[64];
    gaspi_atomic_value_t old;
    create(0, 2 * MIB);
    exchange(0, MIB);
    OK(gaspi_segment_use(1, bound, 64, commit_group(0, ranks, 1), BLOCK, 0));
    exchange(1, 16);
    OK(gaspi_atomic_fetch_add(1, 56, next, 1, &old, BLOCK));
    OK(gaspi_proc_ping(next, BLOCK));
    settle();
}

CASE(signal_dispositions_and_the_mask_are_left_alone, 1, OWN_JOB) {
    const int wanted[] = {SIGINT, SIGTERM, SIGHUP, SIGIO, SIGSEGV, SIGBUS, SIGABRT, SIGFPE};
    struct sigaction before[NSIG] = {0}, after;
    sigset_t mask_before, mask_after;
    for (size_t i = 0; me % 2 == 0 && i < COUNT(wanted); i++) handle(wanted[i], count_signal);
    handle(SIGPIPE, SIG_DFL);
    for (int number = 1; number < NSIG; number++) sigaction(number, NULL, &before[number]);
    pthread_sigmask(SIG_SETMASK, NULL, &mask_before);
    start();
    use_everything();
    for (int phase = 0; phase < 2; phase++) {
        pthread_sigmask(SIG_SETMASK, NULL, &mask_after);
        for (int number = 1; number < NSIG; number++) {
            if (sigaction(number, NULL, &after) != 0) continue;
            if (after.sa_handler != before[number].sa_handler)
                fail(HERE, "signal %d taken", number);
            EQUAL(sigismember(&mask_after, number), sigismember(&mask_before, number));
        }
        if (phase == 0) OK(gaspi_proc_term(BLOCK));
    }
    EQUAL(handled, 0);
}

/* A thread of the library that left one of these unblocked would take it and end the process. */
CASE(library_threads_take_no_signal, 1, OWN_JOB) {
    const int numbers[] = {SIGINT, SIGTERM, SIGHUP, SIGIO, SIGUSR1, SIGUSR2, SIGALRM};
    start();
    use_everything();
    for (size_t i = 0; i < COUNT(numbers); i++) {
        sigset_t one;
        sigemptyset(&one);
        sigaddset(&one, numbers[i]);
        pthread_sigmask(SIG_BLOCK, &one, NULL);
        CHECK(kill(getpid(), numbers[i]) == 0);
        pause_ms(2);
        EQUAL(sigwaitinfo(&one, NULL), numbers[i]);
    }
}

static void ask_who_i_am(int number) {
    gaspi_rank_t rank, count;
    gaspi_number_t up;
    count_signal(number);
    if (gaspi_initialized(&up) != GASPI_SUCCESS || !up) return;
    if (gaspi_proc_rank(&rank) == GASPI_SUCCESS && rank != me) abort();
    if (gaspi_proc_num(&count) == GASPI_SUCCESS && count != ranks) abort();
}

CASE(a_storm_of_signals_disturbs_no_call, 1, OWN_JOB) {
    gaspi_notification_id_t found;
    handle(SIGALRM, ask_who_i_am);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){{0, 500}, {0, 500}}, NULL) == 0);
    start();
    use_everything();
    double before = now_ms();
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 1, &found, 2 * BRIEF));
    CHECK(now_ms() - before >= 2 * BRIEF);
    meet();
    for (int i = 0; i < 100; i++) exchange(i % 2, 16);
    OK(gaspi_proc_term(BLOCK));
    CHECK(handled > 0);
}

static void terminate(int number) {
    (void)number;
    OK(gaspi_proc_term(BLOCK));
    CHECK(!is_up());
    pass_and_leave();
    _exit(0);
}

static void alarm_soon(void (*handler)(int)) {
    handle(SIGALRM, handler);
    CHECK(setitimer(ITIMER_REAL, &(struct itimerval){.it_value = {0, 20000}}, NULL) == 0);
}

CASE(a_handler_terminates_inside_a_call, 1, OWN_JOB) {
    gaspi_rank_t sender;
    start();
    use_everything();
    alarm_soon(terminate);
    if (me % 3 == 0) take(0, 1);
    if (me % 3 == 1) OK(gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    for (;;) POST(0, gaspi_write(0, 0, next, 0, MIB, 64, 0, BLOCK));
}

/* A fault stops the call at a point where it holds locks. */
CASE(a_handler_terminates_after_a_fault_inside_a_call, 2, OWN_JOB) {
    gaspi_rank_t sender;
    char *memory = mmap(NULL, 8, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    start();
    OK(gaspi_segment_bind(0, memory, 8, 0));
    if (me == 1) TIMES_OUT(gaspi_passive_send(0, 0, 0, 8, TEST));
    meet();
    if (me == 0) {
        handle(SIGSEGV, terminate);
        CHECK(mprotect(memory, 8, PROT_READ) == 0);
        gaspi_passive_receive(0, 0, &sender, 8, BLOCK);
        fail(HERE, "the receive did not fault");
    }
    await_exit(0);
    check_all_healthy();
}

static void kill_the_others(int number) {
    for (int peer = 1; peer < ranks; peer++) OK(gaspi_proc_kill(peer, BLOCK));
    for (int peer = 1; peer < ranks; peer++) await_exit(peer);
    terminate(number);
}

CASE(a_handler_kills_the_others_inside_a_barrier, 2, DEATHS) {
    if (me != 0) continue_in_child(255);
    start();
    meet();
    while (me != 0) pause();
    alarm_soon(kill_the_others);
    OK(gaspi_barrier(ALL, BLOCK));
    fail(HERE, "the barrier ended");
}

static void finish_at_exit(void) {
    exchange(0, 8);
    OK(gaspi_segment_delete(0));
    create(0, 16);
    exchange(0, 8);
    EQUAL(sum(1, commit_group(0, ranks, 1)), ranks);
    FAILS(gaspi_wait(UNKNOWN_QUEUE, BLOCK));
    OK(gaspi_proc_term(BLOCK));
    pass_and_leave();
}

/* Registered before init, so it runs after any hook that the library or its providers have. */
CASE(every_call_works_in_an_exit_hook, 1, OWN_JOB) {
    atexit(finish_at_exit);
    start();
    use_everything();
    exit(0);
}

static bool finish_in_destructor;

__attribute__((destructor)) static void destructor(void) {
    if (finish_in_destructor) finish_at_exit();
}

CASE(every_call_works_in_a_static_destructor, 1, OWN_JOB) {
    finish_in_destructor = true;
    start();
    use_everything();
    exit(0);
}

static void exchange_at_thread_end(void *unused) {
    (void)unused;
    exchange(0, 8);
}

static void end_with_a_key(int key) {
    exchange(0, 8);
    pthread_setspecific(key, "anything but null");
}

CASE(calls_work_in_a_threads_destructor, 1, 0) {
    pthread_key_t key;
    create(0, 16);
    CHECK(pthread_key_create(&key, exchange_at_thread_end) == 0);
    for (int i = 0; i < 3; i++) join(spawn(end_with_a_key, key));
    pthread_key_delete(key);
}

static pthread_key_t last_key;

/* Setting the key again postpones the work until other destructors, Rust's among them, have run. */
static void finish_at_thread_end(void *value) {
    if (value != &last_key) {
        pthread_setspecific(last_key, &last_key);
        return;
    }
    OK(gaspi_barrier(ALL, BLOCK));
    OK(gaspi_proc_term(BLOCK));
}

static void start_and_end_with_a_key(int unused) {
    (void)unused;
    start();
    CHECK(pthread_key_create(&last_key, finish_at_thread_end) == 0);
    pthread_setspecific(last_key, "anything but null");
}

CASE(term_works_in_a_threads_destructor, 1, OWN_JOB) {
    join(spawn(start_and_end_with_a_key, 0));
    CHECK(!is_up());
}

CASE(every_descriptor_closes_on_exec, 1, OWN_JOB) {
    bool inherited[1024];
    for (int file = 0; file < 1024; file++) inherited[file] = fcntl(file, F_GETFD) == 0;
    start();
    use_everything();
    for (int file = 0; file < 1024; file++) {
        char path[64], target[256] = {0};
        snprintf(path, sizeof path, "/proc/self/fd/%d", file);
        if (!inherited[file] && fcntl(file, F_GETFD) == 0 && readlink(path, target, 255) > 0)
            fail(HERE, "descriptor %d, %s, would survive exec", file, target);
    }
}

CASE(fork_and_system_harm_neither_side, 1, OWN_JOB | FORKS) {
    start();
    use_everything();
    for (int round = 0; round < 3; round++) {
        int status;
        pid_t child = fork();
        if (child == 0 && round == 0) _exit(7);
        /* As an exit hook that the child inherited would. */
        if (child == 0 && round == 1) gaspi_proc_term(BLOCK);
        if (child == 0) exit(7);
        exchange(1, 16);
        EQUAL(waitpid(child, &status, 0), child);
        CHECK(WIFEXITED(status) && WEXITSTATUS(status) == 7);
        EQUAL(WEXITSTATUS(system("exit 3")), 3);
        meet();
        OK(gaspi_proc_ping(next, BLOCK));
        exchange(0, MIB);
        check_all_healthy();
    }
}

CASE(a_living_child_does_not_hide_a_death, 2, DEATHS | FORKS) {
    start();
    use_everything();
    meet();
    if (me == last) {
        pass_and_leave();
        if (fork() != 0) raise(SIGKILL);
        /* The child has no watchdog. */
        alarm(100);
        UNTIL(*shared_word == last);
        _exit(0);
    }
    GIVES(GASPI_ERROR, gaspi_barrier(ALL, BLOCK));
    EQUAL(state_of(last), GASPI_STATE_CORRUPT);
    ++*shared_word;
}

CASE(results_that_programs_poll_for_print_nothing, 2, OWN_JOB) {
    gaspi_notification_id_t found;
    gaspi_number_t value;
    gaspi_size_t size;
    capture_stderr();
    GIVES(GASPI_ERR_NOINIT, gaspi_queue_size_max(&value));
    start();
    create(0, 8);
    OK(gaspi_segment_alloc(1, 8, 0));
    FAILS(gaspi_segment_size(1, next, &size));
    FAILS(gaspi_segment_size(2, next, &size));
    TIMES_OUT(gaspi_notify_waitsome(0, 1, 1, &found, 1));
    while (gaspi_notify(0, next, 0, 1, 0, BLOCK) != GASPI_QUEUE_FULL) {}
    OK(gaspi_proc_term(BLOCK));
    EQUAL(strlen(captured_stderr()), 0);
}

CASE(a_refusal_prints_one_line_once, 1, OWN_JOB) {
    char name[32];
    start();
    create(0, 8);
    capture_stderr();
    for (int i = 0; i < 5; i++) FAILS(gaspi_write(0, 0, next, 0, 12345, 8, 0, BLOCK));
    const char *text = captured_stderr();
    snprintf(name, sizeof name, "rank %d", me);
    CHECK(strstr(text, name) && strstr(text, "gaspi_write") && strstr(text, "12345"));
    CHECK(strchr(text, '\n') == text + strlen(text) - 1);
}

/* The signal comes at whichever instruction the rank is at. */
CASE(a_handler_terminates_a_busy_rank, 1, OWN_JOB) {
    gaspi_notification_id_t found;
    gaspi_atomic_value_t old;
    start();
    use_everything();
    alarm_soon(terminate);
    for (;;) {
        gaspi_write_notify(0, 0, next, 0, MIB, 4096, 0, 1, 0, BLOCK);
        gaspi_notify_waitsome(0, 0, 2, &found, TEST);
        gaspi_atomic_fetch_add(0, 0, next, 1, &old, BLOCK);
        gaspi_wait(0, BLOCK);
        gaspi_barrier(ALL, TEST);
    }
}

CASE(closed_standard_streams_get_no_other_use, 1, OWN_JOB) {
    char byte;
    int error = dup(STDERR_FILENO);
    close(STDIN_FILENO);
    close(STDERR_FILENO);
    start();
    create(0, 64);
    gaspi_printf("into the void\n");
    gaspi_return_t refusal = gaspi_wait(UNKNOWN_QUEUE, BLOCK);
    bool is_closed = write(STDERR_FILENO, "x", 1) < 0 && errno == EBADF;
    dup2(error, STDERR_FILENO);
    EQUAL(refusal, GASPI_ERR_INV_QUEUE);
    CHECK(is_closed);
    CHECK(read(STDIN_FILENO, &byte, 1) < 0 && errno == EBADF);
    create(1, 64);
    exchange(1, 32);
}
