/* What the eight transfer calls and notify refuse, and which fault they name first. */
#include "support/suite.h"

#include <sys/mman.h>

enum { SIZE = 100 };
enum call {
    WRITE,
    READ,
    WRITE_NOTIFY,
    READ_NOTIFY,
    WRITE_LIST,
    READ_LIST,
    WRITE_LIST_NOTIFY,
    READ_LIST_NOTIFY,
    CALLS
};

struct request {
    gaspi_segment_id_t local, remote, notified;
    gaspi_offset_t local_offset, remote_offset;
    gaspi_size_t size;
    gaspi_rank_t rank;
    gaspi_queue_id_t queue;
    gaspi_notification_id_t id;
    gaspi_notification_t value;
};

/* A list has a valid element first, which must not move when the second is refused. */
static gaspi_return_t post(enum call call, struct request it) {
    gaspi_segment_id_t local[] = {0, it.local}, remote[] = {1, it.remote};
    gaspi_offset_t from[] = {0, it.local_offset}, to[] = {0, it.remote_offset};
    gaspi_size_t size[] = {8, it.size};
#define ONE it.local, it.local_offset, it.rank, it.remote, it.remote_offset, it.size
#define TWO 2, local, from, it.rank, remote, to, size
    switch (call) {
    case WRITE: return gaspi_write(ONE, it.queue, TEST);
    case READ: return gaspi_read(ONE, it.queue, TEST);
    case WRITE_NOTIFY: return gaspi_write_notify(ONE, it.id, it.value, it.queue, TEST);
    case READ_NOTIFY: return gaspi_read_notify(ONE, it.id, it.queue, TEST);
    case WRITE_LIST: return gaspi_write_list(TWO, it.queue, TEST);
    case READ_LIST: return gaspi_read_list(TWO, it.queue, TEST);
    case WRITE_LIST_NOTIFY:
        return gaspi_write_list_notify(TWO, it.notified, it.id, it.value, it.queue, TEST);
    default: return gaspi_read_list_notify(TWO, it.notified, it.id, it.queue, TEST);
    }
}

#define REFUSED(code, ...)                                                                         \
    do {                                                                                           \
        struct request it = {.remote = 1, .size = 8, .rank = next, .value = 1};                    \
        __VA_ARGS__;                                                                               \
        char text[32];                                                                             \
        snprintf(text, sizeof text, "call %d", call);                                              \
        check_code(HERE, text, post(call, it), code);                                              \
    } while (0)

static void refuse_each_fault(enum call call) {
    bool list = call >= WRITE_LIST;
    REFUSED(GASPI_ERR_INV_SEG, it.local = BAD_SEGMENT);
    REFUSED(GASPI_ERR_NULLPTR, it.local = UNKNOWN_SEGMENT, it.remote = BAD_SEGMENT);
    REFUSED(GASPI_ERR_INV_LOC_OFF, it.local_offset = SIZE, it.remote = BAD_SEGMENT);
    REFUSED(GASPI_ERR_INV_LOC_OFF, it.local_offset = SIZE + 1, it.size = 0);
    REFUSED(GASPI_ERR_INV_LOC_OFF, it.local_offset = ULONG_MAX - 3);
    REFUSED(GASPI_ERR_INV_LOC_OFF, it.local_offset = 4 * GIB);
    REFUSED(GASPI_ERR_INV_COMMSIZE, it.local_offset = SIZE - 7, it.remote = BAD_SEGMENT);
    REFUSED(GASPI_ERR_INV_COMMSIZE, it.size = ULONG_MAX, it.local_offset = it.remote_offset = 2);
    REFUSED(GASPI_ERR_INV_COMMSIZE, it.size = 4 * GIB + 8);

    REFUSED(GASPI_ERR_INV_SEG, it.remote = BAD_SEGMENT, it.rank = list ? next : ranks);
    REFUSED(GASPI_ERR_NULLPTR, it.remote = UNKNOWN_SEGMENT, it.rank = list ? next : ranks);
    REFUSED(GASPI_ERR_INV_RANK, it.rank = ranks, it.remote_offset = SIZE);
    REFUSED(GASPI_ERR_INV_RANK, it.rank = USHRT_MAX, it.size = 0);
    REFUSED(GASPI_ERR_INV_REM_OFF, it.remote_offset = SIZE);
    REFUSED(GASPI_ERR_INV_REM_OFF, it.remote_offset = SIZE + 1, it.size = 0);
    REFUSED(GASPI_ERR_INV_REM_OFF, it.remote_offset = ULONG_MAX - 3);
    REFUSED(GASPI_ERR_INV_COMMSIZE, it.remote_offset = SIZE - 7);

    REFUSED(GASPI_ERR_INV_QUEUE, it.queue = 8);
    REFUSED(GASPI_ERR_INV_QUEUE, it.queue = 16);
    REFUSED(GASPI_ERR_INV_QUEUE, it.queue = 255, it.size = 0);
    REFUSED(list ? GASPI_ERR_INV_QUEUE : GASPI_ERR_INV_REM_OFF, it.queue = 8,
            it.remote_offset = SIZE);

    if (call == WRITE_NOTIFY || call == WRITE_LIST_NOTIFY) {
        REFUSED(GASPI_ERR_INV_NOTIF_VAL, it.value = 0);
        REFUSED(list ? GASPI_ERR_INV_NOTIF_VAL : GASPI_ERR_INV_QUEUE, it.value = 0, it.queue = 8);
    }
    if (call >= WRITE_LIST_NOTIFY) {
        REFUSED(GASPI_ERR_INV_SEG, it.notified = BAD_SEGMENT);
        REFUSED(GASPI_ERR_NULLPTR, it.notified = UNKNOWN_SEGMENT);
    }
#if ABI_1_6
    if (call % 4 >= WRITE_NOTIFY) {
        REFUSED(GASPI_ERR_INV_NOTIF_ID, it.id = 65536);
        REFUSED(GASPI_ERR_INV_NOTIF_ID, it.id = UINT_MAX);
    }
#endif
}

static void refuse_each_fault_of_notify(void) {
    GIVES(GASPI_ERR_INV_SEG, gaspi_notify(BAD_SEGMENT, ranks, 0, 0, 8, TEST));
    GIVES(GASPI_ERR_NULLPTR, gaspi_notify(UNKNOWN_SEGMENT, ranks, 0, 0, 8, TEST));
    GIVES(GASPI_ERR_INV_RANK, gaspi_notify(1, ranks, 0, 0, 8, TEST));
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_notify(1, next, 0, 0, 8, TEST));
    GIVES(GASPI_ERR_INV_NOTIF_VAL, gaspi_notify(1, next, (gaspi_notification_id_t)-1, 0, 0, TEST));
#if ABI_1_6
    GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify(1, next, 65536, 1, 0, TEST));
#endif
}

static void refuse_all_without_effect(gaspi_number_t slots) {
    char *local = create(0, SIZE), *remote = create(1, SIZE);
    gaspi_notification_id_t found;
    create(2, 8);
    fill(local, SIZE, 1);
    fill(remote, SIZE, 2);
    for (gaspi_number_t i = 0; i < slots; i++) OK(gaspi_write(0, 0, next, 2, 0, 8, 0, BLOCK));
    meet();
    for (enum call call = 0; call < CALLS; call++) refuse_each_fault(call);
    refuse_each_fault_of_notify();
    if (slots == 1024) {
        for (enum call call = 0; call < CALLS; call++) REFUSED(GASPI_QUEUE_FULL, it.queue = 0);
        GIVES(GASPI_QUEUE_FULL, gaspi_notify(1, next, 0, 1, 0, BLOCK));
    }
    EQUAL(slots_taken(0), slots);
    settle();
    HOLDS(local, SIZE, 1);
    HOLDS(remote, SIZE, 2);
    for (int id = 0; id < 2; id++) TIMES_OUT(gaspi_notify_waitsome(id, 0, 65536, &found, TEST));
}

CASE(refusals_come_in_order_and_have_no_effect, 1, 0) {
    refuse_all_without_effect(0);
}

CASE(bad_arguments_win_over_a_full_queue, 1, 0) {
    refuse_all_without_effect(1024);
}

CASE(refusals_are_the_same_after_valid_requests, 1, 0) {
    create(0, SIZE);
    create(1, SIZE);
    for (enum call call = 0; call < CALLS; call++) {
        OK(post(call, (struct request){.remote = 1, .size = 8, .rank = next, .value = 1}));
        refuse_each_fault(call);
    }
    refuse_each_fault_of_notify();
}

CASE(a_long_list_is_refused_before_any_array_is_read, 1, 0) {
    void *trap = mmap(NULL, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    create(0, SIZE);
    const gaspi_number_t counts[] = {256, 65536, UINT_MAX};
    for (size_t i = 0; i < 2 * COUNT(counts); i++) {
        gaspi_queue_id_t queue = i % 2 ? UNKNOWN_QUEUE : 0;
        gaspi_return_t code = i % 2 ? GASPI_ERR_INV_QUEUE : GASPI_ERR_INV_NUM;
#define TRAPS counts[i / 2], trap, trap, next, trap, trap, trap
        GIVES(code, gaspi_write_list(TRAPS, queue, BLOCK));
        GIVES(code, gaspi_read_list(TRAPS, queue, BLOCK));
        GIVES(code, gaspi_write_list_notify(TRAPS, 0, 0, 1, queue, BLOCK));
        GIVES(code, gaspi_read_list_notify(TRAPS, 0, 0, queue, BLOCK));
        GIVES(GASPI_ERR_INV_NOTIF_VAL, gaspi_write_list_notify(TRAPS, 0, 0, 0, queue, BLOCK));
    }
    CHECK(munmap(trap, 4096) == 0);
}

CASE(an_empty_list_is_still_checked, 1, 0) {
    create(0, SIZE);
#define EMPTY(rank) 0, NULL, NULL, rank, NULL, NULL, NULL
    OK(gaspi_write_list_notify(EMPTY(next), 0, 0, 1, 0, BLOCK));
    take(0, 0);
    GIVES(GASPI_ERR_INV_QUEUE, gaspi_write_list(EMPTY(next), UNKNOWN_QUEUE, BLOCK));
    GIVES(GASPI_ERR_INV_RANK, gaspi_write_list_notify(EMPTY(ranks), 0, 0, 1, 0, BLOCK));
    GIVES(GASPI_ERR_INV_RANK, gaspi_read_list_notify(EMPTY(ranks), 0, 0, 0, BLOCK));
}

CASE(a_deleted_local_segment_is_refused, 1, 0) {
    create(0, SIZE);
    create(1, SIZE);
    create(2, SIZE);
    OK(gaspi_write(2, 0, next, 1, 0, 8, 0, BLOCK));
    OK(gaspi_segment_delete(2));
    for (enum call call = 0; call < CALLS; call++) REFUSED(GASPI_ERR_INV_LOC_OFF, it.local = 2);
}

/* Offset plus size passes 2^63, where a signed comparison would turn round. */
CASE(a_list_refuses_offsets_near_half_the_range, 1, 0) {
    gaspi_segment_id_t large = 0, small = 1;
    gaspi_offset_t zero = 0, far = INT64_MAX;
    gaspi_size_t size = KIB, one = 1;
    create(large, size);
    create(small, 16);
    OK(gaspi_write_list(1, &small, &zero, next, &large, &zero, &one, 0, BLOCK));
    OK(gaspi_write_list(1, &large, &zero, next, &small, &zero, &one, 0, BLOCK));
    GIVES(GASPI_ERR_INV_REM_OFF,
          gaspi_write_list(1, &large, &zero, next, &small, &far, &size, 0, BLOCK));
    GIVES(GASPI_ERR_INV_LOC_OFF,
          gaspi_write_list(1, &small, &far, next, &large, &zero, &size, 0, BLOCK));
    settle();
}
