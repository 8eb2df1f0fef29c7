/* What the library tells the user: errors, hints and printed text. */
#include "support/suite.h"

#include <GASPI_Rs.h>
#include <fcntl.h>

static bool last_error_has(const char *part) {
    const char *text;
    return gaspi_rs_last_error(&text) == GASPI_SUCCESS && strstr(text, part);
}

static void fail_on_another_thread(int unused) {
    (void)unused;
    CHECK(!last_error_has("gaspi_"));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_wait(UNKNOWN_QUEUE, TEST));
    CHECK(last_error_has("gaspi_wait: "));
}

CASE(each_thread_keeps_the_message_of_its_last_failure, 1, 0) {
    gaspi_notification_id_t id;
    create(0, 8);
    GIVES(GASPI_ERR_INV_RANK, gaspi_notify(0, 5000, 0, 1, 0, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_notify(0, 6000, 0, 1, 0, TEST));
    OK(gaspi_wait(0, BLOCK));
    join(spawn(fail_on_another_thread, 0));
    CHECK(last_error_has("gaspi_notify: rank 6000 ") && last_error_has("GASPI_ERR_INV_RANK"));
    TIMES_OUT(gaspi_notify_waitsome(0, 0, 1, &id, 1));
    CHECK(last_error_has("gaspi_notify_waitsome: timeout"));
}

static void fail_at_exit(void) {
    if (!last_error_has("gaspi_barrier: ")) _exit(1);
    gaspi_version(NULL);
    _exit(last_error_has("version is NULL") ? 7 : 2);
}

CASE(a_call_before_init_says_so_and_an_exit_handler_can_read_it, 1, OWN_JOB) {
    gaspi_group_t group;
    gaspi_number_t count;
    capture_stderr();
    GIVES(GASPI_ERR_NOINIT, gaspi_group_create(&group));
    GIVES(GASPI_ERR_NOINIT, gaspi_queue_num(&count));
    GIVES(GASPI_ERR_NOINIT, gaspi_proc_term(BLOCK));
    GIVES(GASPI_ERR_NOINIT, gaspi_barrier(ALL, BLOCK));
    const char *printed = captured_stderr();
    CHECK(strstr(printed, "gaspi_group_create: called before gaspi_proc_init"));
    CHECK(strstr(printed, "gaspi_barrier: called before gaspi_proc_init"));
    CHECK(strstr(printed, "gaspi_proc_term: called before gaspi_proc_init"));
    CHECK(!strstr(printed, "gaspi_queue_num"));
    continue_in_child(7);
    start();
    atexit(fail_at_exit);
    exit(0);
}

CASE(a_misspelt_setting_gets_one_line, 1, OWN_JOB) {
    setenv("GASPI_RS_LINK_TIMOUT", "5", 1);
    capture_stderr();
    start();
    const char *printed = captured_stderr();
    EQUAL(strstr(printed, "did you mean GASPI_RS_LINK_TIMEOUT?") != NULL, me == 0);
    CHECK(!strstr(printed, "GASPI_RS_TICKET"));
}

CASE(text_for_a_stopped_rank_takes_bounded_memory, 2, OWN_JOB) {
    start();
    int saved_stderr = dup(STDERR_FILENO);
    dup2(open("/dev/null", O_WRONLY), STDERR_FILENO);
    OK(gaspi_proc_ping(next, BLOCK));
    meet();
    long grown_kib = 0;
    if (me == 0) {
        long before = footprint().memory_kib;
        kill(pid_of(last), SIGSTOP);
        for (int line = 0; line < 12000; line++) gaspi_printf_to(last, "%1000d\n", line);
        grown_kib = footprint().memory_kib - before;
        kill(pid_of(last), SIGCONT);
        OK(gaspi_proc_ping(last, BLOCK));
    }
    meet();
    dup2(saved_stderr, STDERR_FILENO);
    AT_MOST(grown_kib, 6 * 1024);
}
