/* Arguments as callers in other languages pass them, and what differs between the two ABIs. */

#include <GASPI.h>
#include <GASPI_Ext.h>
#include <string.h>

#include "check.h"

typedef unsigned long word;
typedef gaspi_return_t (*wide)(word, word, word, word, word, word, word, word, word, word);

/* Calls a function with whole registers and stack slots, whatever its prototype says. */
#define WIDE(function, ...) wide_call((void (*)(void))function, (word[10]){__VA_ARGS__})
static gaspi_return_t wide_call(void (*volatile function)(void), const word *a)
{
    return ((wide)function)(a[0], a[1], a[2], a[3], a[4], a[5], a[6], a[7], a[8], a[9]);
}

static word above;
#define NARROW(type, value) (above << 8 * sizeof(type) | (value))
#define SEGMENT NARROW(gaspi_segment_id_t, 200)
#define RANK NARROW(gaspi_rank_t, 0)
#define QUEUE NARROW(gaspi_queue_id_t, 1)
#define GROUP NARROW(gaspi_group_t, 0)
#define ID NARROW(gaspi_notification_id_t, 40000)

static void narrow_arguments(word upper_bits)
{
    struct {
        gaspi_notification_id_t id;
        unsigned short guard;
    } first = {0, 0xa5a5};
    gaspi_notification_t value;
    gaspi_number_t slots;
    word *data, old;

    above = upper_bits;
    OK(WIDE(gaspi_segment_create, SEGMENT, 64, GROUP, GASPI_BLOCK, 0));
    OK(WIDE(gaspi_segment_ptr, SEGMENT, (word)&data));
    data[0] = 7;
    OK(WIDE(gaspi_write, SEGMENT, 0, RANK, SEGMENT, 8, 8, QUEUE, GASPI_BLOCK));
    OK(WIDE(gaspi_read, SEGMENT, 16, RANK, SEGMENT, 0, 8, QUEUE, GASPI_BLOCK));
    OK(WIDE(gaspi_write_notify, SEGMENT, 0, RANK, SEGMENT, 24, 8, ID, 5, QUEUE, GASPI_BLOCK));
    OK(WIDE(gaspi_queue_size, QUEUE, (word)&slots));
    OK(WIDE(gaspi_wait, QUEUE, GASPI_BLOCK));
    CHECK(slots == 3 && data[1] == 7 && data[2] == 7 && data[3] == 7);
    OK(WIDE(gaspi_notify_waitsome, SEGMENT, ID, 1, (word)&first.id, GASPI_BLOCK));
    CHECK(first.id == 40000 && first.guard == 0xa5a5);
    OK(WIDE(gaspi_notify, SEGMENT, RANK, ID, 6, QUEUE, GASPI_BLOCK));
    OK(WIDE(gaspi_wait, QUEUE, GASPI_BLOCK));
    OK(WIDE(gaspi_notify_reset, SEGMENT, ID, (word)&value));
    OK(WIDE(gaspi_atomic_fetch_add, SEGMENT, 0, RANK, 1, (word)&old, GASPI_BLOCK));
    OK(WIDE(gaspi_atomic_compare_swap, SEGMENT, 0, RANK, 8, 9, (word)&old, GASPI_BLOCK));
    CHECK(value == 6 && old == 8 && data[0] == 9);
    OK(WIDE(gaspi_barrier, GROUP, GASPI_BLOCK));
    OK(WIDE(gaspi_proc_ping, RANK, GASPI_BLOCK));
    OK(WIDE(gaspi_segment_delete, SEGMENT));
}

static void differences(void)
{
    gaspi_notification_id_t id;
    gaspi_uchar socket = 9;
    OK(gaspi_segment_alloc(0, 8, GASPI_ALLOC_DEFAULT));
    gaspi_return_t too_many = gaspi_notify_waitsome(0, 0, 65537, &id, GASPI_TEST);
    gaspi_return_t empty = gaspi_passive_send(0, 0, 0, 0, GASPI_TEST);
    gaspi_return_t unpinned = gaspi_numa_socket(&socket);
#if MINOR == 5
    gaspi_size_t gaspi_get_system_mem(void), gaspi_get_mem_peak(void), gaspi_get_mem_in_use(void);
    gaspi_size_t in_use = gaspi_get_mem_in_use();
    CHECK(too_many == GASPI_ERR_INV_NUM && empty == GASPI_ERR_INV_COMMSIZE);
    CHECK(unpinned == GASPI_SUCCESS && socket == 0);
    CHECK(gaspi_get_system_mem() == (word)(sysconf(_SC_PHYS_PAGES) * sysconf(_SC_PAGESIZE) / 1024));
    CHECK(in_use > 100000 && gaspi_get_mem_peak() > in_use / 2);
#else
    CHECK(too_many == GASPI_ERR_INV_NOTIF_ID && empty == GASPI_TIMEOUT);
    CHECK(unpinned == GASPI_ERR_ENV && socket == 9);
    CHECK(gaspi_notifications_space_size() == 4 * 65536 + 64);
#endif
}

/* Programs accept several of these codes, but a null pointer must never have an effect. */
static void null_pointers(void)
{
    gaspi_pointer_t data;
    gaspi_number_t count;
    OK(gaspi_segment_alloc(1, 8, GASPI_MEM_INITIALIZED));
    OK(gaspi_segment_ptr(1, &data));
    CHECK(gaspi_atomic_fetch_add(1, 0, 0, 1, NULL, GASPI_BLOCK) == GASPI_ERR_NULLPTR);
    CHECK(gaspi_atomic_fetch_add(1, 0, 9, 1, NULL, GASPI_BLOCK) == GASPI_ERR_INV_RANK);
    CHECK(gaspi_atomic_compare_swap(1, 0, 0, 0, 1, NULL, GASPI_BLOCK) == GASPI_ERR_NULLPTR);
    CHECK(*(word *)data == 0);
    CHECK(gaspi_notify_waitsome(255, 0, 1, NULL, GASPI_BLOCK) == GASPI_ERR_INV_SEG);
    CHECK(gaspi_notify_waitsome(1, 65535, 9, NULL, GASPI_BLOCK) == GASPI_ERR_NULLPTR);
    CHECK(gaspi_write_list(1, NULL, NULL, 0, NULL, NULL, NULL, 99, 0) == GASPI_ERR_INV_QUEUE);
    CHECK(gaspi_write_list(256, NULL, NULL, 0, NULL, NULL, NULL, 0, 0) == GASPI_ERR_INV_NUM);
    CHECK(gaspi_write_list(1, NULL, NULL, 0, NULL, NULL, NULL, 0, 0) == GASPI_ERR_NULLPTR);
    OK(gaspi_write_list(0, NULL, NULL, 0, NULL, NULL, NULL, 0, 0));
    CHECK(gaspi_group_create(NULL) == GASPI_ERR_NULLPTR);
    CHECK(gaspi_group_num(&count) == GASPI_SUCCESS && count == 1);
    CHECK(gaspi_queue_create(NULL, GASPI_BLOCK) == GASPI_ERR_NULLPTR);
    CHECK(gaspi_queue_num(&count) == GASPI_SUCCESS && count == 8);
    OK(gaspi_segment_delete(1));
    CHECK(gaspi_segment_ptr(255, NULL) == GASPI_ERR_INV_SEG);
    CHECK(gaspi_segment_ptr(1, NULL) == GASPI_ERR_NULLPTR);
    CHECK(gaspi_segment_ptr(1, &data) == GASPI_ERR_INV_SEGSIZE);
}

int main(void)
{
    OK(gaspi_proc_init(GASPI_BLOCK));
    narrow_arguments(~0UL);
    narrow_arguments(0x5a5a5a5a5a5a5a5aUL);
    differences();
    null_pointers();
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
