/* A tracer: it replaces some gaspi_ functions, and calls their pgaspi_ names. */

#include <PGASPI.h>
#include <stdio.h>

gaspi_return_t gaspi_barrier(const gaspi_group_t group, const gaspi_timeout_t timeout_ms)
{
    puts("barrier");
    return pgaspi_barrier(group, timeout_ms);
}

gaspi_return_t gaspi_segment_alloc(gaspi_segment_id_t id, gaspi_size_t size, gaspi_alloc_t policy)
{
    puts("segment_alloc");
    return pgaspi_segment_alloc(id, size, policy);
}

gaspi_return_t gaspi_write(gaspi_segment_id_t local, gaspi_offset_t from, gaspi_rank_t rank,
                           gaspi_segment_id_t remote, gaspi_offset_t to, gaspi_size_t size,
                           gaspi_queue_id_t queue, gaspi_timeout_t timeout_ms)
{
    printf("write %lu\n", size);
    return pgaspi_write(local, from, rank, remote, to, size, queue, timeout_ms);
}

gaspi_return_t gaspi_pcontrol(gaspi_pointer_t const argument)
{
    puts(argument);
    return pgaspi_pcontrol(argument);
}
