// Calls from a signal handler, an atexit handler and a static destructor.

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <GASPI_Threads.h>
#include <csignal>
#include <cstdlib>
#include <sys/time.h>

#include "check.h"

static gaspi_rank_t rank, size;
static volatile std::sig_atomic_t signals;

static void on_signal(int)
{
    gaspi_number_t up;
    gaspi_rank_t own, all;
    OK(gaspi_initialized(&up));
    OK(gaspi_proc_rank(&own));
    OK(gaspi_proc_num(&all));
    CHECK(up == 1 && own == rank && all == size);
    signals = signals + 1;
}

static void exchange()
{
    gaspi_notification_id_t id;
    gaspi_int thread;
    int one = 1, sum;
    OK(gaspi_segment_create(0, 16, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    OK(gaspi_write_notify(0, 0, (rank + 1) % size, 0, 8, 8, 3, 1, 0, GASPI_BLOCK));
    OK(gaspi_notify_waitsome(0, 0, 8, &id, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_allreduce(&one, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_INT, GASPI_GROUP_ALL, GASPI_BLOCK));
    OK(gaspi_threads_register(&thread));
    OK(gaspi_segment_delete(0));
    CHECK(id == 3 && sum == size);
}

static struct Job {
    ~Job()
    {
        exchange();
        CHECK(gaspi_wait(99, GASPI_BLOCK) == GASPI_ERR_INV_QUEUE);
        OK(gaspi_proc_term(GASPI_BLOCK));
        gaspi_printf("left\n");
    }
} job;

int main()
{
    CHECK(std::atexit(exchange) == 0);
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_proc_num(&size));

    itimerval often = {{0, 200}, {0, 200}}, never = {};
    std::signal(SIGALRM, on_signal);
    CHECK(setitimer(ITIMER_REAL, &often, nullptr) == 0);
    while (signals < 200) {
        gaspi_config_t config;
        OK(gaspi_config_get(&config));
        OK(gaspi_segment_alloc(1, 16, GASPI_ALLOC_DEFAULT));
        OK(gaspi_segment_delete(1));
    }
    exchange();
    CHECK(setitimer(ITIMER_REAL, &never, nullptr) == 0);
}
