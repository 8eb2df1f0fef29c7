/* The variadic part of gaspi_printf and gaspi_printf_to; print.rs has the rest. */

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>

#pragma GCC visibility push(hidden)

void libgaspi_print(unsigned rank, const char *text, size_t length);

static void format(unsigned rank, const char *fmt, va_list arguments)
{
    char text[1024];
    int program_errno = errno;
    int length = fmt ? vsnprintf(text, sizeof text, fmt, arguments) : -1;
    if (length >= 0)
        libgaspi_print(rank, text, (size_t)length < sizeof text ? (size_t)length : sizeof text - 1);
    errno = program_errno;
}

void libgaspi_printf(const char *fmt, ...)
{
    va_list arguments;
    va_start(arguments, fmt);
    format(0, fmt, arguments);
    va_end(arguments);
}

void libgaspi_printf_to(unsigned rank, const char *fmt, ...)
{
    va_list arguments;
    va_start(arguments, fmt);
    format(rank, fmt, arguments);
    va_end(arguments);
}

/* Through stdio, so that the text keeps its place among the program's own. */
void libgaspi_write_stdout(const char *text, size_t length)
{
    fwrite(text, 1, length, stdout);
    fflush(stdout);
}
