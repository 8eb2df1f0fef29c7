/* Holds both names of every function to the type that GPI-2 gives it, and prints the names. */

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <GASPI_Threads.h>
#include <PGASPI.h>
#include <stdio.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

typedef unsigned char grp, seg, q;
typedef unsigned short rank;
typedef unsigned num, nval;
typedef unsigned long tmo, size, off, aval;
#if MINOR == 5
typedef unsigned short nid;
#else
typedef unsigned nid;
#endif
typedef gaspi_return_t (*reduction)(void *, void *, void *, void *, num, size, tmo);

#define XFER seg, off, rank, seg, off, size
#define LIST num, seg *, off *, rank, seg *, off *, size *

#define RETURNS(result, name, ...)                                                                 \
    do {                                                                                           \
        result (*volatile plain)(__VA_ARGS__) = gaspi_##name;                                      \
        result (*volatile profiling)(__VA_ARGS__) = pgaspi_##name;                                 \
        puts(plain && profiling ? "gaspi_" #name "\npgaspi_" #name : "missing");                   \
    } while (0)
#define FUNCTION(name, ...) RETURNS(gaspi_return_t, name, __VA_ARGS__)

int main(void)
{
    FUNCTION(config_get, gaspi_config_t *);
    FUNCTION(config_set, gaspi_config_t);
    FUNCTION(version, float *);
    FUNCTION(proc_init, tmo);
    FUNCTION(proc_term, tmo);
    FUNCTION(passive_queue_purge, tmo);
    FUNCTION(proc_rank, rank *);
    FUNCTION(proc_num, rank *);
    FUNCTION(proc_local_rank, rank *);
    FUNCTION(proc_local_num, rank *);
    FUNCTION(proc_kill, rank, tmo);
    FUNCTION(connect, rank, tmo);
    FUNCTION(disconnect, rank, tmo);
    FUNCTION(proc_ping, rank, tmo);
    FUNCTION(state_vec_get, gaspi_state_t *);
    FUNCTION(group_create, grp *);
    FUNCTION(group_delete, grp);
    FUNCTION(group_add, grp, rank);
    FUNCTION(group_commit, grp, tmo);
    FUNCTION(barrier, grp, tmo);
    FUNCTION(threads_sync_all, grp, tmo);
    FUNCTION(group_size, grp, num *);
    FUNCTION(group_ranks, grp, rank *);
    FUNCTION(segment_alloc, seg, size, gaspi_alloc_t);
    FUNCTION(segment_register, seg, rank, tmo);
    FUNCTION(segment_create, seg, size, grp, tmo, gaspi_alloc_t);
    FUNCTION(segment_bind, seg, void *, size, int);
    FUNCTION(segment_use, seg, void *, size, grp, tmo, int);
    FUNCTION(segment_delete, seg);
    FUNCTION(segment_list, num, seg *);
    FUNCTION(segment_ptr, seg, void **);
    FUNCTION(segment_avail_local, seg *);
    FUNCTION(segment_size, seg, rank, size *);
    FUNCTION(write, XFER, q, tmo);
    FUNCTION(read, XFER, q, tmo);
    FUNCTION(write_notify, XFER, nid, nval, q, tmo);
    FUNCTION(read_notify, XFER, nid, q, tmo);
    FUNCTION(write_list, LIST, q, tmo);
    FUNCTION(read_list, LIST, q, tmo);
    FUNCTION(write_list_notify, LIST, seg, nid, nval, q, tmo);
    FUNCTION(read_list_notify, LIST, seg, nid, q, tmo);
    FUNCTION(notify, seg, rank, nid, nval, q, tmo);
    FUNCTION(notify_waitsome, seg, nid, num, nid *, tmo);
    FUNCTION(notify_reset, seg, nid, nval *);
    FUNCTION(wait, q, tmo);
    FUNCTION(queue_purge, q, tmo);
    FUNCTION(queue_create, q *, tmo);
    FUNCTION(queue_delete, q);
    FUNCTION(queue_size, q, num *);
    FUNCTION(atomic_fetch_add, seg, off, rank, aval, aval *, tmo);
    FUNCTION(atomic_compare_swap, seg, off, rank, aval, aval, aval *, tmo);
    FUNCTION(passive_send, seg, off, rank, size, tmo);
    FUNCTION(passive_receive, seg, off, rank *, size, tmo);
    FUNCTION(allreduce, void *, void *, num, gaspi_operation_t, gaspi_datatype_t, grp, tmo);
    FUNCTION(allreduce_user, void *, void *, num, size, reduction, void *, grp, tmo);
    FUNCTION(group_num, num *);
    FUNCTION(group_max, num *);
    FUNCTION(segment_num, num *);
    FUNCTION(segment_max, num *);
    FUNCTION(queue_num, num *);
    FUNCTION(queue_max, num *);
    FUNCTION(queue_size_max, num *);
    FUNCTION(notification_num, num *);
    FUNCTION(allreduce_elem_max, num *);
    FUNCTION(build_infrastructure, num *);
    FUNCTION(statistic_counter_max, num *);
    FUNCTION(initialized, num *);
    FUNCTION(rw_list_elem_max, num *);
    FUNCTION(transfer_size_min, size *);
    FUNCTION(transfer_size_max, size *);
    FUNCTION(passive_transfer_size_min, size *);
    FUNCTION(passive_transfer_size_max, size *);
    FUNCTION(allreduce_buf_size, size *);
    FUNCTION(atomic_max, aval *);
    FUNCTION(network_type, gaspi_network_t *);
    FUNCTION(time_ticks, unsigned long *);
    FUNCTION(time_get, float *);
    FUNCTION(cpu_frequency, float *);
    FUNCTION(print_error, gaspi_return_t, char **);
    FUNCTION(error_message, gaspi_return_t, char **);
    FUNCTION(statistic_verbosity_level, num);
    FUNCTION(statistic_counter_reset, num);
    FUNCTION(statistic_counter_info, num, gaspi_statistic_argument_t *, char **, char **, num *);
    FUNCTION(statistic_counter_get, num, num, unsigned long *);
    FUNCTION(statistic_counter_get_f, num, gaspi_statistic_argument_t, float *);
    FUNCTION(pcontrol, void *);
    FUNCTION(numa_socket, unsigned char *);
    FUNCTION(set_socket_affinity, unsigned char);
    FUNCTION(threads_init, int *);
    FUNCTION(threads_register, int *);
    FUNCTION(threads_get_tid, int *);
    FUNCTION(threads_get_total, int *);
    FUNCTION(threads_get_num_cores, int *);
    FUNCTION(threads_init_user, unsigned);
    FUNCTION(threads_term, void);
    FUNCTION(threads_run, void *(*)(void *), void *);
    RETURNS(char *, error_str, gaspi_return_t);
    RETURNS(void, printf, const char *, ...);
    RETURNS(void, printf_to, rank, const char *, ...);
    RETURNS(void, print_affinity_mask, void);
    RETURNS(void, statistic_print_counters, void);
    RETURNS(void, threads_sync, void);
#if MINOR == 6
    RETURNS(void, delay, void);
    RETURNS(num, notifications_space_size, void);
#endif
    return 0;
}
