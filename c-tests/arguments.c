/* Every entry point with null, out-of-range and overflowing arguments, in every phase. */
#include "support/suite.h"

#include <GASPI_Lowlevel.h>
#include <GASPI_Rs.h>
#include <GASPI_Threads.h>
#include <fcntl.h>
#include <sys/wait.h>

#pragma GCC diagnostic ignored "-Wdeprecated-declarations"

static uint64_t state;
/* Room for any output. The second is bound as a segment, so peers write to it. */
static _Alignas(16) char room[8192], bound[4096];

/* Half of all values are 0 or 1, so that calls also get past their first checks. */
static uint64_t any(void) {
    const uint64_t edges[] = {2,     3,       7,       8,        15,       16,       31,
                              32,    127,     128,     254,      255,      256,      4088,
                              4095,  4096,    4097,    32768,    65535,    65536,    65537,
                              ranks, GIB,     GIB + 1, INT_MAX,  2 * GIB,  UINT_MAX, 4 * GIB,
                              -8ul,  -4096ul, -1ul,    LONG_MAX, 1ul << 63};
    uint64_t draw = random_next(&state);
    return draw % 2 ? draw / 2 % 2 : edges[draw / 2 % COUNT(edges)];
}

static void *or_null(void *pointer) {
    return random_next(&state) % 8 ? pointer : NULL;
}

/* A size that fits the bound memory, or that fits no memory. */
static gaspi_size_t bound_size(void) {
    uint64_t size = any();
    return size > LONG_MAX ? size : size % (sizeof bound + 1);
}

static gaspi_rank_t no_other_rank(void) {
    gaspi_rank_t rank = any();
    return rank < ranks ? me : rank;
}

static gaspi_segment_id_t list_ids[255];
static gaspi_offset_t list_offsets[255];
static gaspi_size_t list_sizes[255];

#define X any()
#define OUT or_null(room)
#define TRANSFER X, X, X, X, X, X
#define LIST                                                                                       \
    X, or_null(list_ids), or_null(list_offsets), X, or_null(list_ids), or_null(list_offsets),      \
        or_null(list_sizes)
#define CALLBACK (any() ? add_longs : NULL)

static void check_result(const char *file, int line, const char *text, int code, bool needs_init) {
    if (code < GASPI_ERROR || code > GASPI_ERR_MEMALLOC) fail(file, line, "%s gave %d", text, code);
    if ((code == GASPI_ERR_NOINIT) != (needs_init && !is_up()))
        fail(file, line, "%s gave %d (%s)", text, code, gaspi_error_str(code));
}
#define NEEDS_INIT(call) check_result(HERE, #call, (reach(HERE), call), true)
#define ANY_PHASE(call) check_result(HERE, #call, (reach(HERE), call), false)

static void call_communication(void) {
    int element = random_next(&state) % 3;
    list_ids[element] = X, list_offsets[element] = X, list_sizes[element] = X;
    NEEDS_INIT(gaspi_write(TRANSFER, X, TEST));
    NEEDS_INIT(gaspi_read(TRANSFER, X, TEST));
    NEEDS_INIT(gaspi_write_notify(TRANSFER, X, X, X, TEST));
    NEEDS_INIT(gaspi_read_notify(TRANSFER, X, X, TEST));
    NEEDS_INIT(gaspi_write_list(LIST, X, TEST));
    NEEDS_INIT(gaspi_read_list(LIST, X, TEST));
    NEEDS_INIT(gaspi_write_list_notify(LIST, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_read_list_notify(LIST, X, X, X, TEST));
    NEEDS_INIT(gaspi_notify(X, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_notify_waitsome(X, X, X, OUT, TEST));
    NEEDS_INIT(gaspi_notify_reset(X, X, OUT));
    NEEDS_INIT(gaspi_wait(X, TEST));
    NEEDS_INIT(gaspi_atomic_fetch_add(X, X, X, X, OUT, TEST));
    NEEDS_INIT(gaspi_atomic_compare_swap(X, X, X, X, X, OUT, TEST));
    NEEDS_INIT(gaspi_passive_send(X, X, X, X, TEST));
    NEEDS_INIT(gaspi_passive_receive(X, X, OUT, X, TEST));
    NEEDS_INIT(gaspi_barrier(X, TEST));
    NEEDS_INIT(gaspi_allreduce(OUT, OUT, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_allreduce_user(OUT, OUT, X, X, CALLBACK, OUT, X, TEST));
}

static const gaspi_size_t *member_sizes(int which) {
    static gaspi_size_t sizes[2][MAX_RANKS];
    sizes[which][random_next(&state) % ranks] = bound_size();
    return or_null(sizes[which]);
}

/* The buffers of an unfinished bulk collective are the library's, so they serve nothing else. */
static void call_extensions(void) {
    static char sent[8 * sizeof bound * MAX_RANKS], received[sizeof sent];
#define BUFFERS or_null(sent), or_null(received), bound_size()
    NEEDS_INIT(gaspi_rs_accumulate(TRANSFER, X, X, OUT, X, TEST));
    NEEDS_INIT(gaspi_rs_accumulate_list(LIST, X, X, OUT, X, TEST));
#define STRIDED X, X, or_null(list_offsets), X, X, X, or_null(list_offsets), X, or_null(list_sizes), X
    NEEDS_INIT(gaspi_rs_put(or_null(sent), X, X, X, bound_size(), X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_get(or_null(bound), X, X, X, bound_size(), X, TEST));
    NEEDS_INIT(gaspi_rs_write_strided(STRIDED, X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_read_strided(STRIDED, X, TEST));
    NEEDS_INIT(gaspi_rs_segment_peer_ptr(X, X, OUT));
    NEEDS_INIT(gaspi_rs_broadcast(or_null(received), bound_size(), X, X, TEST));
    NEEDS_INIT(gaspi_rs_allgather(BUFFERS, X, TEST));
    NEEDS_INIT(gaspi_rs_alltoall(BUFFERS, X, TEST));
    NEEDS_INIT(gaspi_rs_allreduce(BUFFERS, X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_reduce(BUFFERS, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_scan(BUFFERS, X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_allgatherv(or_null(sent), or_null(received), member_sizes(0), X, TEST));
    NEEDS_INIT(gaspi_rs_alltoallv(or_null(sent), member_sizes(0), or_null(received),
                                  member_sizes(1), X, TEST));
    NEEDS_INIT(gaspi_rs_group_split(X, X, OUT, TEST));
    NEEDS_INIT(gaspi_rs_fence(X, TEST));
    NEEDS_INIT(gaspi_rs_send(X, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_rs_receive(X, X, X, X, X, X, OUT, TEST));
    NEEDS_INIT(gaspi_rs_probe(X, X, X, OUT, TEST));
    ANY_PHASE(gaspi_rs_last_error(OUT));
    NEEDS_INIT(gaspi_operation_submit(X % 11, X, TRANSFER, X, X, X, TEST));
    NEEDS_INIT(gaspi_operation_list_submit(X % 11, X, LIST, X, X, X, X, TEST));
    NEEDS_INIT(gaspi_request_wait(X, X % 1025, OUT, OUT, OUT, TEST));
    ANY_PHASE(gaspi_operation_get_num_requests(X, X, OUT));
}

static void call_management(void) {
    NEEDS_INIT(gaspi_proc_kill(no_other_rank(), TEST));
    NEEDS_INIT(gaspi_proc_ping(X, TEST));
    NEEDS_INIT(gaspi_connect(X, TEST));
    NEEDS_INIT(gaspi_disconnect(X, TEST));
    NEEDS_INIT(gaspi_state_vec_get((void *)room));
    NEEDS_INIT(gaspi_group_delete(X));
    NEEDS_INIT(gaspi_group_create(OUT));
    for (int i = 0; i < 4; i++) NEEDS_INIT(gaspi_group_add(X, X));
    NEEDS_INIT(gaspi_group_commit(X, TEST));
    NEEDS_INIT(gaspi_group_size(X, OUT));
    NEEDS_INIT(gaspi_group_ranks(X, OUT));
    NEEDS_INIT(gaspi_segment_delete(X));
    NEEDS_INIT(gaspi_segment_create(X, X, X, TEST, X));
    NEEDS_INIT(gaspi_segment_use(X, or_null(bound), bound_size(), X, TEST, X));
    NEEDS_INIT(gaspi_segment_alloc(X, X, X));
    NEEDS_INIT(gaspi_segment_bind(X, or_null(bound), bound_size(), X));
    NEEDS_INIT(gaspi_segment_register(X, X, TEST));
    NEEDS_INIT(gaspi_segment_list(X, OUT));
    NEEDS_INIT(gaspi_segment_ptr(X, OUT));
    NEEDS_INIT(gaspi_segment_size(X, X, OUT));
    NEEDS_INIT(gaspi_queue_delete(X));
    NEEDS_INIT(gaspi_queue_create(OUT, TEST));
    NEEDS_INIT(gaspi_queue_size(X, OUT));
    NEEDS_INIT(gaspi_queue_purge(X, TEST));
    NEEDS_INIT(gaspi_passive_queue_purge(TEST));
}

static void call_the_rest(void) {
    gaspi_config_t before = current_config(), wild;
    for (size_t at = 0; at < sizeof wild; at += 4) memcpy((char *)&wild + at, &(uint32_t){X}, 4);
    ANY_PHASE(gaspi_config_set(wild));
    ANY_PHASE(gaspi_config_set(before));
    if (is_up()) GIVES(GASPI_ERR_INITED, gaspi_proc_init(X));
    else GIVES(GASPI_ERR_NOINIT, gaspi_proc_term(X));
    ANY_PHASE(gaspi_pcontrol(OUT));
    ANY_PHASE(gaspi_statistic_verbosity_level(X));
    ANY_PHASE(gaspi_statistic_counter_info(X, OUT, OUT, OUT, OUT));
    ANY_PHASE(gaspi_statistic_counter_get(X, X, OUT));
    ANY_PHASE(gaspi_statistic_counter_get_f(X, X, OUT));
    ANY_PHASE(gaspi_statistic_counter_reset(X));
    ANY_PHASE(gaspi_set_socket_affinity(X | 16));
    ANY_PHASE(gaspi_numa_socket(OUT));
    FAILS(gaspi_threads_sync_all(255, TEST));
    gaspi_threads_sync();
    ANY_PHASE(gaspi_threads_init_user(X));
    ANY_PHASE(gaspi_threads_init(OUT));
    ANY_PHASE(gaspi_threads_register(OUT));
    ANY_PHASE(gaspi_threads_get_tid(OUT));
    ANY_PHASE(gaspi_threads_get_total(OUT));
    FAILS(gaspi_threads_run(NULL, OUT));
    ANY_PHASE(gaspi_threads_term());
    CHECK(gaspi_error_str(X));
}

static void call_printers(void) {
    int real = dup(STDOUT_FILENO), nowhere = open("/dev/null", O_WRONLY);
    CHECK(dup2(nowhere, STDOUT_FILENO) >= 0);
    gaspi_printf(NULL);
    gaspi_printf_to(USHRT_MAX, NULL);
    gaspi_printf_to(ranks, "%s", "");
    gaspi_print_affinity_mask();
    gaspi_statistic_print_counters();
    fflush(stdout);
    CHECK(dup2(real, STDOUT_FILENO) >= 0 && close(real) == 0 && close(nowhere) == 0);
#if ABI_1_6
    gaspi_delay();
    EQUAL(gaspi_notifications_space_size(), 4 * 65536 + 64);
#endif
}

static void call_with_null_outputs(void) {
    gaspi_return_t code = is_up() ? GASPI_ERR_NULLPTR : GASPI_ERR_NOINIT;
    GIVES(code, gaspi_proc_rank(NULL));
    GIVES(code, gaspi_proc_num(NULL));
    GIVES(code, gaspi_proc_local_rank(NULL));
    GIVES(code, gaspi_proc_local_num(NULL));
    GIVES(code, gaspi_group_num(NULL));
    GIVES(code, gaspi_group_max(NULL));
    GIVES(code, gaspi_segment_num(NULL));
    GIVES(code, gaspi_segment_max(NULL));
    GIVES(code, gaspi_segment_list(1, NULL));
    GIVES(code, gaspi_segment_avail_local(NULL));
    GIVES(code, gaspi_queue_num(NULL));
    GIVES(code, gaspi_queue_max(NULL));
    GIVES(code, gaspi_queue_size_max(NULL));
    GIVES(code, gaspi_notification_num(NULL));
    GIVES(code, gaspi_transfer_size_min(NULL));
    GIVES(code, gaspi_transfer_size_max(NULL));
    GIVES(code, gaspi_allreduce_buf_size(NULL));
    GIVES(code, gaspi_allreduce_elem_max(NULL));
    GIVES(code, gaspi_rw_list_elem_max(NULL));
    GIVES(code, gaspi_atomic_max(NULL));
    GIVES(code, gaspi_network_type(NULL));
    GIVES(code, gaspi_build_infrastructure(NULL));
    code = GASPI_ERR_NULLPTR;
    GIVES(code, gaspi_state_vec_get(NULL));
    GIVES(code, gaspi_passive_transfer_size_min(NULL));
    GIVES(code, gaspi_passive_transfer_size_max(NULL));
    GIVES(code, gaspi_config_get(NULL));
    GIVES(code, gaspi_version(NULL));
    GIVES(code, gaspi_initialized(NULL));
    GIVES(code, gaspi_time_get(NULL));
    GIVES(code, gaspi_time_ticks(NULL));
    GIVES(code, gaspi_cpu_frequency(NULL));
    GIVES(code, gaspi_print_error(GASPI_ERROR, NULL));
    GIVES(code, gaspi_error_message(GASPI_ERROR, NULL));
    GIVES(code, gaspi_statistic_counter_max(NULL));
    GIVES(code, gaspi_threads_get_num_cores(NULL));
}

static void call_everything(unsigned long rounds) {
    call_with_null_outputs();
    call_printers();
    for (unsigned long round = 0; round < rounds; round++) {
        side_keep_alive();
        call_management();
        for (int i = 0; i < 20; i++) call_communication();
        for (int i = 0; i < 10; i++) call_extensions();
        call_the_rest();
    }
}

CASE(before_init_and_after_term, 1, OWN_JOB) {
    state = me;
    call_everything(10);
    start();
    create(0, 4096);
    create(1, 4096);
    exchange(0, 8);
    OK(gaspi_proc_term(BLOCK));
    call_everything(10);
}

/* Ranks differ in their arguments, so their collectives do not match either. */
CASE(while_up, 1, OWN_JOB) {
    gaspi_config_t config = current_config();
    config.transfer_size_max = 65536;
    config.logger = 0;
    start_with(config);
    state = parameter("C_TESTS_SEED", 1) * MAX_RANKS + me;
    create(0, 4096);
    OK(gaspi_segment_use(1, bound, sizeof bound, ALL, BLOCK, 0));
    call_everything(parameter("C_TESTS_CYCLES", 200));
    meet();
    check_all_healthy();
    OK(gaspi_proc_term(BLOCK));
    start();
    create(0, 64);
    exchange(0, 32);
}

CASE(null_list_arrays_are_refused, 1, 0) {
    static gaspi_size_t zeros[1];
    create(0, 8);
    for (int missing = 0; missing < 5; missing++) {
        void *arrays[5] = {zeros, zeros, zeros, zeros, zeros};
        arrays[missing] = NULL;
#define ARRAYS 1, arrays[0], arrays[1], next, arrays[2], arrays[3], arrays[4]
        GIVES(GASPI_ERR_NULLPTR, gaspi_write_list(ARRAYS, 0, BLOCK));
        GIVES(GASPI_ERR_NULLPTR, gaspi_read_list(ARRAYS, 0, BLOCK));
        GIVES(GASPI_ERR_NULLPTR, gaspi_write_list_notify(ARRAYS, 0, 0, 1, 0, BLOCK));
        GIVES(GASPI_ERR_NULLPTR, gaspi_read_list_notify(ARRAYS, 0, 0, 0, BLOCK));
    }
}

CASE(sizes_that_would_wrap_are_refused, 1, 0) {
    const gaspi_size_t sizes[] = {ULONG_MAX, -4096ul, -(1ul << 18), 1ul << 63, LONG_MAX, 1ul << 50};
    for (size_t i = 0; i < COUNT(sizes); i++) {
        GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_alloc(0, sizes[i], 0));
        GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_create(0, sizes[i], ALL, BLOCK, 0));
        if (sizes[i] > LONG_MAX) FAILS(gaspi_segment_bind(0, bound, sizes[i], 0));
    }
    create(0, 16);
    exchange(0, 8);
}

/* Fortran's ids are signed, so a caller may leave ones in the upper bits of their registers. */
CASE(only_the_low_bits_of_an_id_count, 1, 0) {
    typedef gaspi_return_t (*wide_call)(long, long, long, long, long, long, long, long);
#define WIDE(function) ((wide_call)(void (*volatile[])(void)){(void (*)(void))function}[0])
    long segment = ~0xffl | 200, rank = ~0xffffl | next, queue = ~0xffl | 3;
    gaspi_notification_t value;
    OK(WIDE(gaspi_segment_create)(segment, 16, ~0xffl, BLOCK, 0, 0, 0, 0));
    OK(WIDE(gaspi_write)(segment, 0, rank, segment, 8, 8, queue, BLOCK));
    OK(WIDE(gaspi_notify)(segment, rank, 1, 5, queue, BLOCK, 0, 0));
    EQUAL(slots_taken(3), 2);
    OK(WIDE(gaspi_wait)(queue, BLOCK, 0, 0, 0, 0, 0, 0));
    OK(WIDE(gaspi_barrier)(~0xffl, BLOCK, 0, 0, 0, 0, 0, 0));
    OK(WIDE(gaspi_notify_reset)(segment, 1, (long)&value, 0, 0, 0, 0, 0));
    EQUAL(value, 5);
}

/* A forked child is in no job, so its abort ends no rank. */
CASE(an_abort_keeps_the_low_bits_of_its_status, 1, FORKS) {
    int status;
    fflush(stdout);
    pid_t child = fork();
    if (child == 0) {
        close(STDERR_FILENO);
        gaspi_rs_abort(-3);
    }
    EQUAL(waitpid(child, &status, 0), child);
    EQUAL(WEXITSTATUS(status), 253);
    OK(gaspi_barrier(ALL, BLOCK));
}
