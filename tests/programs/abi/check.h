/* Assertions for the programs that test the C API itself. */

#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <unistd.h>

/* _exit, because some checks run inside exit and inside signal handlers. */
#define CHECK(condition)                                                                           \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "%s:%d: failed: %s\n", __FILE__, __LINE__, #condition);                \
            _exit(1);                                                                              \
        }                                                                                          \
    } while (0)

#define OK(call) CHECK((call) == GASPI_SUCCESS)

#endif
