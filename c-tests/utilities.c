/* Clocks, error texts, and printing before init. */
#include "support/suite.h"

#include <fcntl.h>

static gaspi_time_t library_time(void) {
    gaspi_time_t time;
    OK(gaspi_time_get(&time));
    return time;
}

static gaspi_cycles_t ticks(void) {
    gaspi_cycles_t count;
    OK(gaspi_time_ticks(&count));
    return count;
}

CASE(time_counts_milliseconds_from_the_start_of_the_process, 1, OWN_JOB) {
    double outer = now_ms();
    gaspi_time_t before = library_time();
    pause_ms(20);
    double inner = library_time() - before;
    AT_MOST(19.9, inner);
    AT_MOST(inner, now_ms() - outer + 0.1);
    /* The watchdog would have ended a process that is older. */
    CHECK(before >= 0 && before < 1000.0 * parameter("C_TESTS_PATIENCE", 90));
    start();
    CHECK(library_time() >= before + inner - 0.1);
}

CASE(ticks_and_frequency_agree, 1, DOWN) {
    gaspi_float megahertz;
    OK(gaspi_cpu_frequency(&megahertz));
    CHECK(megahertz > 0);
    double outer = now_ms();
    gaspi_cycles_t before = ticks();
    pause_ms(30);
    double inner = (ticks() - before) / (megahertz * 1000.0);
    AT_MOST(30 * 0.98, inner);
    AT_MOST(inner, (now_ms() - outer) * 1.02);
}

CASE(every_code_has_a_text, 1, DOWN) {
    CHECK(strcmp(gaspi_error_str(GASPI_SUCCESS), "success") == 0);
    CHECK(strcmp(gaspi_error_str(GASPI_TIMEOUT), "timeout") == 0);
    CHECK(strcmp(gaspi_error_str(GASPI_ERROR), "general error") == 0);
    CHECK(strcmp(gaspi_error_str(INT_MIN), "unknown") == 0);
    CHECK(strcmp(gaspi_error_str(INT_MAX), "unknown") == 0);
    for (int code = -3; code <= 31; code++) {
        char *text = gaspi_error_str(code), *copy, *alias;
        CHECK(text && *text && !strchr(text, '\n') && text == gaspi_error_str(code));
        EQUAL(strcmp(text, "unknown") == 0, code < -1 || code > 28);
        OK(gaspi_print_error(code, &copy));
        OK(gaspi_error_message(code, &alias));
        CHECK(copy != text && strcmp(copy, text) == 0 && strcmp(alias, text) == 0);
        free(copy);
        free(alias);
    }
}

CASE(printf_goes_to_stdout_while_down_and_formats_once, 1, DOWN) {
    char name[32], host[64] = {0}, expected[256], text[4096];
    snprintf(name, sizeof name, "stdout-%d", me);
    int file = open(scratch_file(name), O_RDWR | O_CREAT | O_TRUNC, 0600), real = dup(1);
    CHECK(dup2(file, 1) == 1);
    gaspi_printf("%s %d %.1f", "100%s%n", 7, 2.5);
    gaspi_printf_to(USHRT_MAX, "%2000d", 1);
    CHECK(dup2(real, 1) == 1 && close(real) == 0);

    gethostname(host, sizeof host - 1);
    int length = snprintf(expected, sizeof expected, "[%s:  -1:%ld] 100%%s%%n 7 2.5", host,
                          (long)parameter("GASPI_SOCKET", -1));
    EQUAL(pread(file, text, sizeof text, 0), length + 1023);
    CHECK(memcmp(text, expected, length) == 0 && close(file) == 0);
}
