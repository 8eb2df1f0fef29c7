/* Hard conditions. Each works, or gives the right code and a message that names the cause. */
#include "support/suite.h"

#include <fcntl.h>
#include <sys/resource.h>

#define SPECIAL (OWN_JOB | ON_REQUEST)

static void set_limit(int resource, rlim_t value) {
    CHECK(setrlimit(resource, &(struct rlimit){value, value}) == 0);
}

static void check_mentions(const char *text, const char *cause, const char *synonym) {
    if (!strcasestr(text, cause) && !strcasestr(text, synonym))
        fail(HERE, "the message names neither \"%s\" nor \"%s\": %s", cause, synonym, text);
}

/* The runner sets the surroundings: a small /dev/shm, a strange host name, another user. */
CASE(a_job_with_much_data, 1, SPECIAL) {
    start();
    char *data = create(0, 80 * MIB);
    memset(data, 1, 80 * MIB);
    meet();
    exchange(0, MIB);
    EQUAL(sum(1, ALL), ranks);
}

/* Stays up, and in touch, until the runner makes the file "go". */
CASE(a_job_that_lingers, 1, SPECIAL) {
    start();
    create(0, 64);
    printf("lingering\n");
    fflush(stdout);
    UNTIL(access(scratch_file("go"), F_OK) == 0);
    exchange(0, 32);
    EQUAL(sum(getuid(), ALL), getuid() * ranks);
}

/* A small job that may fail at any step. Every rank then gives up, by way of term. */
static gaspi_return_t attempt_a_job(void) {
    static char bound[16];
    gaspi_notification_id_t found;
    gaspi_return_t code;
#define STEP(call)                                                                                 \
    while ((reach(HERE), code = (call)) == GASPI_TIMEOUT && *shared_word == 0) {}                  \
    if (code != GASPI_SUCCESS) return code
    STEP(gaspi_proc_init(BLOCK));
    STEP(gaspi_segment_create(0, 16, ALL, BRIEF, 0));
    STEP(gaspi_segment_use(1, bound, 16, ALL, BRIEF, 0));
    for (int id = 0; id < 2; id++) {
        STEP(gaspi_write_notify(id, 0, next, id, 8, 8, 0, 1, 0, BRIEF));
        STEP(gaspi_wait(0, BRIEF));
        STEP(gaspi_notify_waitsome(id, 0, 1, &found, BRIEF));
    }
    STEP(gaspi_barrier(ALL, BRIEF));
    return GASPI_SUCCESS;
}

/* The runner reads the outcomes, and the messages on stderr. */
static void report_attempt(void) {
    gaspi_return_t code = attempt_a_job();
    if (code != GASPI_SUCCESS) *shared_word = 1;
    printf("outcome %d\n", code);
}

static bool is_limited(void) {
    return parameter("C_TESTS_LIMITED_RANK", me) == me;
}

CASE(few_descriptors, 1, SPECIAL) {
    int spare = parameter("C_TESTS_SPARE", 0), limit = 0;
    while (spare > 0) spare -= fcntl(limit++, F_GETFD) < 0;
    if (is_limited()) set_limit(RLIMIT_NOFILE, limit);
    report_attempt();
    /* With no descriptor at all, only its exit can tell the others that this rank has given up. */
    if (is_limited() && limit == 0) {
        pass_and_leave();
        exit(0);
    }
}

static void limit_address_space(rlim_t spare) {
    set_limit(RLIMIT_AS, proc_value("/proc/self/status", "VmSize:") * KIB + spare);
}

CASE(little_address_space, 1, SPECIAL) {
    if (is_limited()) limit_address_space(parameter("C_TESTS_SPARE", 0) * MIB);
    report_attempt();
}

CASE(small_files, 1, SPECIAL) {
    if (is_limited()) set_limit(RLIMIT_FSIZE, parameter("C_TESTS_SPARE", 0) * MIB);
    report_attempt();
}

CASE(a_segment_beyond_the_address_space_limit, 2, SPECIAL) {
    if (me == 0) limit_address_space(512 * MIB);
    start();
    if (me == 0) {
        capture_stderr();
        GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_alloc(0, GIB, 0));
        check_mentions(captured_stderr(), "address space", "ulimit -v");
    }
    create(0, 16 * MIB);
    exchange(0, MIB);

    /* A peer's segment that this rank cannot map is reached all the same, or refused. */
    create(1, me == 0 ? 8 : GIB);
    if (me == 0) {
        capture_stderr();
        gaspi_return_t code = gaspi_write_notify(0, 0, last, 1, GIB - 8, 8, 0, 1, 0, BLOCK);
        if (code == GASPI_SUCCESS) OK(gaspi_wait(0, BLOCK));
        const char *text = captured_stderr();
        if (code != GASPI_SUCCESS) GIVES(GASPI_ERR_MEMALLOC, code);
        if (code != GASPI_SUCCESS) check_mentions(text, "address space", "ulimit -v");
        *shared_word = code == GASPI_SUCCESS;
    }
    meet();
    if (me == last && *shared_word) take(1, 0);
    exchange(0, MIB);
    check_all_healthy();
}

static bool allocates_or_names_the_file_size(gaspi_size_t size) {
    capture_stderr();
    gaspi_return_t code = gaspi_segment_alloc(1, size, 0);
    const char *text = captured_stderr();
    if (code == GASPI_SUCCESS) return gaspi_segment_delete(1) == GASPI_SUCCESS;
    GIVES(GASPI_ERR_MEMALLOC, code);
    check_mentions(text, "file size", "ulimit -f");
    return false;
}

CASE(a_segment_beyond_the_file_size_limit, 1, SPECIAL) {
    set_limit(RLIMIT_FSIZE, 256 * MIB);
    start();
    allocates_or_names_the_file_size(GIB);
    create(0, 100 * MIB);
    exchange(0, 64);
}

/* Places in shared memory are not used twice, so deleted segments may count. */
CASE(segments_that_add_up_to_the_file_size_limit, 1, SPECIAL) {
    set_limit(RLIMIT_FSIZE, 256 * MIB);
    start();
    create(0, 128);
    for (int i = 0; i < 100 && allocates_or_names_the_file_size(16 * MIB); i++) {}
    exchange(0, 64);
}

static void refuse_then_accept(gaspi_size_t too_large, gaspi_size_t fitting, const char *cause) {
    start();
    capture_stderr();
    GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_create(0, too_large, ALL, BLOCK, 1));
    check_mentions(captured_stderr(), cause, cause);
    GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_alloc(0, too_large, 0));
    EQUAL(number(gaspi_segment_num), 0);
    /* Only a single segment is held to the limit. */
    for (int id = 0; id < 3; id++) create(id, fitting);
    exchange(2, 64);
    AT_MOST(footprint().memory_kib, 16 * 1024);
}

static gaspi_size_t swap_size(void) {
    return proc_value("/proc/meminfo", "SwapTotal:") * KIB;
}

CASE(a_segment_larger_than_memory_and_swap, 1, SPECIAL) {
    gaspi_size_t memory = proc_value("/proc/meminfo", "MemTotal:") * KIB;
    refuse_then_accept(memory + swap_size() + MIB, 64 * MIB, "memory");
}

/* The runner shows the job a control group of 256 MiB and no swap. */
CASE(a_segment_larger_than_the_control_group, 1, SPECIAL) {
    refuse_then_accept(257 * MIB, 255 * MIB, "cgroup");
}

/* Either every rank's init refuses, and names the field, or the job works. */
static bool start_unlike_the_others(gaspi_config_t unlike, const char *field) {
    if (me == last) OK(gaspi_config_set(unlike));
    capture_stderr();
    gaspi_return_t code = gaspi_proc_init(BLOCK);
    const char *text = captured_stderr();
    if (code != GASPI_SUCCESS) GIVES(GASPI_ERR_CONFIG, code);
    if (code != GASPI_SUCCESS) check_mentions(text, field, field);
    *shared_word += code == GASPI_SUCCESS;
    meet();
    EQUAL(*shared_word, code == GASPI_SUCCESS ? ranks : 0);
    if (code != GASPI_SUCCESS) return false;
    create(0, 2 * 65536);
    exchange(0, 32);
    EQUAL(sum(1, commit_group(0, ranks, 1)), ranks);
    return true;
}

CASE(different_queues_and_groups, 2, SPECIAL) {
    gaspi_config_t unlike = current_config();
    unlike.queue_num = 1, unlike.queue_size_max = 7, unlike.group_max = 2;
    if (!start_unlike_the_others(unlike, "_")) return;
    if (me == 0) OK(gaspi_notify(0, last, 1, 1, 7, BLOCK));
    if (me == last) take(0, 1);
}

CASE(different_segment_limits, 2, SPECIAL) {
    gaspi_config_t unlike = current_config();
    unlike.segment_max = 1;
    if (!start_unlike_the_others(unlike, "segment_max")) return;
    if (me == 0) OK(gaspi_segment_alloc(200, 8, 0));
    if (me == 0) CHECK(gaspi_segment_register(200, last, BLOCK) != GASPI_TIMEOUT);
    meet();
    exchange(0, 32);
}

CASE(different_notification_counts, 2, SPECIAL) {
    gaspi_config_t unlike = current_config();
    unlike.notification_num = 8;
    if (!start_unlike_the_others(unlike, "notification_num")) return;
    memset(pointer_of(0), 0, 64);
    meet();
    for (int id = 8; me == 0 && id < 65536; id += 1021)
        GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_notify(0, last, id, 1, 0, BLOCK));
    settle();
    ALL_ARE(0, pointer_of(0), 2 * 65536);
}

CASE(different_message_and_reduction_limits, 2, SPECIAL) {
    gaspi_config_t unlike = current_config();
    gaspi_rank_t sender;
    unlike.passive_transfer_size_max = 8, unlike.allreduce_elem_max = 1;
    if (!start_unlike_the_others(unlike, "_max")) return;
    if (me == 0) CHECK(gaspi_passive_send(0, 0, last, 65535, TEST) != GASPI_SUCCESS);
    if (me == last) GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_passive_receive(0, 0, &sender, 8, BLOCK));
    meet();
    exchange(0, 32);
}

/* The runner gives rank 0 the program of the other ABI. */
CASE(different_abis, 2, SPECIAL) {
    start();
    EQUAL(sum(ABI_1_6, ALL), last);
    create(0, 64);
    exchange(0, 32);
    OK(gaspi_notify(0, next, 65535, 7, 0, BLOCK));
    EQUAL(take(0, 65535), 7);
}
