/* Rank 0 makes one slip of each kind against rank 1, or does the same things properly.
 * Usage: slips wrong|correct */

#include <GASPI.h>
#include <GASPI_Rs.h>
#include <string.h>
#include <sys/mman.h>

#include "check.h"

static int correct;

static void take(gaspi_notification_id_t id)
{
    OK(gaspi_notify_waitsome(0, id, 1, &id, GASPI_BLOCK));
    OK(gaspi_notify_reset(0, id, NULL));
}

static void reuse_destinations(void)
{
    /* A read's notification completes it as a wait does. */
    for (int i = 0; i < 2; i++) {
        OK(gaspi_read_notify(0, 0, 1, 0, 0, 64, 1, 0, GASPI_BLOCK));
        take(1);
    }
    OK(gaspi_read(0, 0, 1, 0, 0, 64, 0, GASPI_BLOCK));
    OK(gaspi_read(0, 64, 1, 0, 0, 64, 0, GASPI_BLOCK));
    if (correct)
        OK(gaspi_wait(0, GASPI_BLOCK));
    OK(gaspi_write(0, 56, 1, 0, 512, 8, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
}

static void change_sources(void)
{
    gaspi_size_t stride = 32, packed = 8, count = 4;
    char *segment;
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&segment));
    OK(gaspi_rs_write_strided(0, 2048, &stride, 1, 0, 2048, &packed, 8, &count, 1, 0, 0, 0, GASPI_BLOCK));
    /* The gaps between the blocks stay the program's. */
    OK(gaspi_rs_read_strided(0, 2056, &stride, 1, 0, 3000, &packed, 8, &count, 1, 0, GASPI_BLOCK));
    segment[2048 + 3 * 32 + (correct ? 16 : 7)]++;
    OK(gaspi_wait(0, GASPI_BLOCK));

    /* The read shows that the put has arrived, so unmapping its source crashes nothing. */
    void *page = mmap((void *)0x10000000, 4096, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(page == (void *)0x10000000);
    OK(gaspi_rs_put(page, 1, 0, 3500, 40, 0, 0, 0, GASPI_BLOCK));
    OK(gaspi_read_notify(0, 0, 1, 0, 3500, 8, 1, 0, GASPI_BLOCK));
    take(1);
    if (!correct)
        CHECK(munmap(page, 4096) == 0);
    OK(gaspi_wait(0, GASPI_BLOCK));
}

static void overfill(void)
{
    gaspi_number_t slots;
    OK(gaspi_queue_size_max(&slots));
    while (slots-- > 0)
        OK(gaspi_write(0, 256, 1, 0, 256, 8, 1, GASPI_BLOCK));
    CHECK(gaspi_notify(0, 1, 9, 1, 1, GASPI_BLOCK) == GASPI_QUEUE_FULL);
    if (correct)
        OK(gaspi_notify(0, 1, 9, 1, 2, GASPI_BLOCK));
    OK(gaspi_wait(1, GASPI_BLOCK));
}

static void send_all(void)
{
    OK(gaspi_notify(0, 1, 3, 7, 0, GASPI_BLOCK));
    OK(gaspi_rs_send(0, 1024, 16, 1, 5, GASPI_BLOCK));
    gaspi_return_t sent = gaspi_passive_send(0, 1024, 1, 24, correct ? GASPI_BLOCK : 10);
    CHECK(sent == (correct ? GASPI_SUCCESS : GASPI_TIMEOUT));
}

static void receive_all(void)
{
    gaspi_rank_t sender;
    take(9);
    take(3);
    OK(gaspi_rs_receive(0, 1024, 16, 0, 5, 0, NULL, GASPI_BLOCK));
    OK(gaspi_passive_receive(0, 1024, &sender, 24, GASPI_BLOCK));
}

int main(int argc, char **argv)
{
    gaspi_rank_t rank;
    gaspi_notification_id_t id;
    correct = argc > 1 && strcmp(argv[1], "correct") == 0;
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&rank));
    OK(gaspi_segment_create(0, 4096, GASPI_GROUP_ALL, GASPI_BLOCK, GASPI_MEM_INITIALIZED));
    if (rank == 0) {
        reuse_destinations();
        change_sources();
        overfill();
        send_all();
    } else if (correct) {
        receive_all();
    } else {
        OK(gaspi_notify_waitsome(0, 3, 1, &id, GASPI_BLOCK));
    }
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
