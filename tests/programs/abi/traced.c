/* A program for tracer.c, with calls that the library could be tempted to build from others. */

#include <GASPI.h>

#include "check.h"

int main(void)
{
    char *data;
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_pcontrol("start"));
    OK(gaspi_segment_create(0, 16, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&data));
    data[0] = 7;
    OK(gaspi_write(0, 0, 0, 0, 8, 3, 0, GASPI_BLOCK));
    OK(gaspi_write_notify(0, 0, 0, 0, 12, 4, 0, 1, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    CHECK(data[8] == 7);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
