/* Steps that many cases take, and that must succeed. */
#include "suite.h"

gaspi_config_t current_config(void) {
    gaspi_config_t config;
    OK(gaspi_config_get(&config));
    return config;
}

void start(void) {
    OK(gaspi_proc_init(BLOCK));
}

void start_with(gaspi_config_t config) {
    OK(gaspi_config_set(config));
    start();
}

bool is_up(void) {
    gaspi_number_t up = number(gaspi_initialized);
    CHECK(up <= 1);
    return up;
}

void *create(gaspi_segment_id_t id, gaspi_size_t size) {
    OK(gaspi_segment_create(id, size, ALL, BLOCK, GASPI_MEM_INITIALIZED));
    return pointer_of(id);
}

void *pointer_of(gaspi_segment_id_t id) {
    void *pointer;
    OK(gaspi_segment_ptr(id, &pointer));
    return pointer;
}

gaspi_size_t size_on(gaspi_segment_id_t id, gaspi_rank_t rank) {
    gaspi_size_t size;
    OK(gaspi_segment_size(id, rank, &size));
    return size;
}

gaspi_notification_t take(gaspi_segment_id_t id, gaspi_notification_id_t notification) {
    gaspi_notification_id_t found;
    gaspi_notification_t value;
    OK(gaspi_notify_waitsome(id, notification, 1, &found, BLOCK));
    EQUAL(found, notification);
    OK(gaspi_notify_reset(id, notification, &value));
    return value;
}

void settle(void) {
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_barrier(ALL, BLOCK));
}

gaspi_group_t define_group(int first, int end, int step) {
    gaspi_group_t group;
    OK(gaspi_group_create(&group));
    for (int rank = first; rank < end; rank += step) OK(gaspi_group_add(group, rank));
    return group;
}

gaspi_group_t commit_group(int first, int end, int step) {
    gaspi_group_t group = define_group(first, end, step);
    OK(gaspi_group_commit(group, BLOCK));
    return group;
}

long sum(long value, gaspi_group_t group) {
    long total;
    OK(gaspi_allreduce(&value, &total, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, group, BLOCK));
    return total;
}

void exchange(gaspi_segment_id_t id, gaspi_size_t size) {
    char *data = pointer_of(id);
    fill(data, size, me + id);
    OK(gaspi_write_notify(id, 0, next, id, size, size, 0, me + 1, 0, BLOCK));
    EQUAL(take(id, 0), previous + 1);
    HOLDS(data + size, size, previous + id);
    memset(data + size, 0, size);
    settle();
}

gaspi_number_t number(gaspi_return_t (*getter)(gaspi_number_t *)) {
    gaspi_number_t value = 0xdeadbeef;
    OK(getter(&value));
    return value;
}

gaspi_number_t slots_taken(gaspi_queue_id_t queue) {
    gaspi_number_t slots;
    OK(gaspi_queue_size(queue, &slots));
    return slots;
}

gaspi_state_t state_of(gaspi_rank_t rank) {
    gaspi_state_t states[MAX_RANKS];
    OK(gaspi_state_vec_get(states));
    return states[rank];
}

void check_all_healthy(void) {
    gaspi_state_t states[MAX_RANKS];
    OK(gaspi_state_vec_get(states));
    for (int rank = 0; rank < ranks; rank++) EQUAL(states[rank], GASPI_STATE_HEALTHY);
}

gaspi_return_t add_longs(void *left, void *right, void *result, void *state, gaspi_number_t count,
                         gaspi_size_t size, gaspi_timeout_t timeout) {
    (void)state, (void)timeout;
    for (size_t i = 0; i < count * size / sizeof(long); i++)
        ((long *)result)[i] = ((long *)left)[i] + ((long *)right)[i];
    return GASPI_SUCCESS;
}
