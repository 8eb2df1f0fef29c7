/* Overrides one call, as tracing tools do. */
#include <PGASPI.h>
#include <stdio.h>

gaspi_return_t gaspi_barrier(gaspi_group_t group, gaspi_timeout_t timeout_ms) {
    fputs("traced barrier\n", stderr);
    return pgaspi_barrier(group, timeout_ms);
}
