/* gaspi_printf in each phase. Usage: printf [silent | net_info] */

#define _GNU_SOURCE
#include <GASPI.h>
#include <GASPI_Ext.h>
#include <errno.h>
#include <sched.h>
#include <string.h>

#include "check.h"

int main(int argc, char **argv)
{
    gaspi_config_t config;
    gaspi_rank_t rank;
    cpu_set_t cpus;
    int cpu = sched_getcpu();

    printf("first\n");
    /* More integers and doubles than there are registers for. */
    gaspi_printf_to(54321, "%d %d %d %d %d %d %d %g %g %g %g %g %g %g %g %g %s\n", 1, 2, 3, 4, 5, 6,
                    7, .1, .2, .3, .4, .5, .6, .7, .8, .9, "100%d");
    gaspi_printf(NULL);

    OK(gaspi_config_get(&config));
    config.logger = !(argc > 1 && strcmp(argv[1], "silent") == 0);
    config.net_info = argc > 1 && strcmp(argv[1], "net_info") == 0;
    OK(gaspi_config_set(config));
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    errno = EDOM;
    gaspi_printf("from %d\n", rank);
    CHECK(errno == EDOM);
    if (rank == 0) {
        gaspi_printf_to(999, "to nobody\n");
        gaspi_printf("%2000s", "cut");
    }
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    OK(gaspi_proc_term(GASPI_BLOCK));

    CPU_ZERO(&cpus);
    CPU_SET(cpu, &cpus);
    CHECK(sched_setaffinity(0, sizeof cpus, &cpus) == 0);
    printf("cpu %d\n", cpu);
    gaspi_print_affinity_mask();
    /* Only what has been flushed gets out. */
    _exit(0);
}
