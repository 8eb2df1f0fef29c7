/* A signal lands while a receive of rank 0 holds the lock on its incoming messages, so the library's
 * service thread gets stuck too. The handler ends the rank, and its last write must still arrive.
 *
 * GASPI_RS_PROCESS_VM=0 handler_in_receive term|exit */
#include "../fabric/common.h"

/* The write is larger than the ring that carries it, so its poster has to keep feeding it. */
enum { MESSAGES, DATA, MESSAGE_SIZE = 12345, DATA_SIZE = 8 * MiB, FILL = 0x5a };

void *__libc_malloc(size_t);

static _Thread_local volatile bool is_receiving;
static bool calls_term;

/* The library copies a passive message to the heap while it holds that lock. */
void *malloc(size_t size) {
    if (is_receiving && size == MESSAGE_SIZE) {
        is_receiving = false;
        raise(SIGUSR1);
    }
    return __libc_malloc(size);
}

static void write_and_end(int number) {
    (void)number;
    /* The service thread looks for messages once a second. */
    usleep(1500 * 1000);
    OK(gaspi_write_notify(DATA, 0, 1, DATA, 0, DATA_SIZE, 0, 1, 0, GASPI_BLOCK));
    if (!calls_term) exit(0);
    OK(gaspi_proc_term(GASPI_BLOCK));
    _exit(0);
}

int main(int count, char **arguments) {
    REQUIRE(count == 2, "usage: handler_in_receive term|exit");
    calls_term = !strcmp(arguments[1], "term");
    start();
    create(MESSAGES, MESSAGE_SIZE);
    static char data[DATA_SIZE];
    if (me == 0) memset(data, FILL, sizeof data);
    OK(gaspi_segment_use(DATA, data, sizeof data, GASPI_GROUP_ALL, GASPI_BLOCK, 0));
    if (me == 0) {
        /* The first write to a segment looks it up under the lock, which the handler's must not. */
        OK(gaspi_write(DATA, 0, 1, DATA, 0, 1, 0, GASPI_BLOCK));
        OK(gaspi_wait(0, GASPI_BLOCK));
        signal(SIGUSR1, write_and_end);
        is_receiving = true;
        gaspi_rank_t sender;
        /* The service thread may copy some messages, but not all. */
        for (;;) gaspi_passive_receive(MESSAGES, 0, &sender, MESSAGE_SIZE, GASPI_TEST);
    }
    while (gaspi_passive_send(MESSAGES, 0, 0, MESSAGE_SIZE, GASPI_BLOCK) == GASPI_SUCCESS) {}
    gaspi_notification_id_t id;
    OK(gaspi_notify_waitsome(DATA, 0, 1, &id, 10000));
    for (size_t at = 0; at < sizeof data; at++) REQUIRE(data[at] == FILL, "byte %zu is lost", at);
    OK(gaspi_proc_term(GASPI_BLOCK));
    puts("delivered");
    return 0;
}
