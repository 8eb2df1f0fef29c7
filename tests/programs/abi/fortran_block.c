/* A barrier that a member has left gives GASPI_ERROR only if its timeout counts as GASPI_BLOCK. */

#include <GASPI.h>

#include "check.h"

int main(void)
{
    gaspi_rank_t rank;
    OK(gaspi_proc_init(0xffffffff));
    OK(gaspi_proc_rank(&rank));
    if (rank == 0)
        CHECK(gaspi_barrier(GASPI_GROUP_ALL, 0xffffffff) == GASPI_ERROR);
    OK(gaspi_proc_term(0xffffffff));
    return 0;
}
