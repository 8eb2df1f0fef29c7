/* Checks, and the report of one that fails. */
#include "suite.h"

#include <stdarg.h>

/* The last line that any thread reached in a chapter. It only labels reports, so it is relaxed. */
static const char *_Atomic last_file = "";
static atomic_int last_line;

static const char *base_name(const char *file) {
    const char *slash = strrchr(file, '/');
    return slash ? slash + 1 : file;
}

void reach(const char *file, int line) {
    if (strstr(file, "support/")) return;
    atomic_store_explicit(&last_file, file, memory_order_relaxed);
    atomic_store_explicit(&last_line, line, memory_order_relaxed);
}

void report_position(const char *why) {
    dprintf(STDOUT_FILENO, "%s %s, rank %d of %d, at or after %s:%d\n", why, case_name, me, ranks,
            base_name(last_file), last_line);
}

void fail(const char *file, int line, const char *format, ...) {
    char text[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(text, sizeof text, format, arguments);
    va_end(arguments);
    dprintf(STDOUT_FILENO, "FAILED %s, rank %d of %d, %s:%d: %s\n", case_name, me, ranks,
            base_name(file), line, text);
    if (strstr(file, "support/")) report_position("called in");
    side_end_job();
}

void check(const char *file, int line, const char *text, bool holds) {
    reach(file, line);
    if (!holds) fail(file, line, "%s is false", text);
}

void check_equal(const char *file, int line, const char *text, uint64_t actual, uint64_t expected) {
    reach(file, line);
    if (actual != expected) fail(file, line, "%s is %ld, not %ld", text, actual, expected);
}

void check_at_most(const char *file, int line, const char *text, double actual, double limit) {
    reach(file, line);
    if (!(actual <= limit)) fail(file, line, "%s is %g, above %g", text, actual, limit);
}

void check_code(const char *file, int line, const char *text, int actual, int expected) {
    if (actual != expected)
        fail(file, line, "%s gave %d (%s), not %d (%s)", text, actual, gaspi_error_str(actual),
             expected, gaspi_error_str(expected));
}

void check_refused(const char *file, int line, const char *text, int actual) {
    if (actual == GASPI_SUCCESS || actual == GASPI_TIMEOUT)
        fail(file, line, "%s gave %s, not an error", text, gaspi_error_str(actual));
}

/* Never 0, and with no short period, so that missing and misplaced bytes both show. */
static unsigned char pattern(size_t index, uint64_t seed) {
    uint64_t mixed = (index + (seed + 1) * 0x632be59bd9b4e019) * 0x9e3779b97f4a7c15;
    unsigned char byte = (mixed >> 56) ^ (mixed >> 29);
    return byte | !byte;
}

void fill(void *bytes, size_t size, uint64_t seed) {
    for (size_t i = 0; i < size; i++) ((unsigned char *)bytes)[i] = pattern(i, seed);
}

/* From the end, where a transfer that is still under way is least likely to have got to. */
void check_pattern(const char *file, int line, const void *bytes, size_t size, uint64_t seed) {
    reach(file, line);
    for (size_t i = size; i-- > 0;) {
        int byte = ((const unsigned char *)bytes)[i];
        if (byte != pattern(i, seed))
            fail(file, line, "byte %zu of %zu is %d, not %d", i, size, byte, pattern(i, seed));
    }
}

void check_constant(const char *file, int line, const void *bytes, size_t size, int value) {
    reach(file, line);
    for (size_t i = size; i-- > 0;) {
        int byte = ((const unsigned char *)bytes)[i];
        if (byte != value) fail(file, line, "byte %zu of %zu is %d, not %d", i, size, byte, value);
    }
}
