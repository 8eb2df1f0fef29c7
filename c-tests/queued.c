/* Requests that their target helps with: those for its own memory, and large writes. */
#include "support/suite.h"

#include <GASPI_Lowlevel.h>
#include <GASPI_Rs.h>
#include <sched.h>
#include <sys/mman.h>
#include <sys/syscall.h>

enum { LIBRARY = 0, USER = 1, SIZE = 4 * MIB, DONE = 99 };

/* Makes both segments, each of two halves. The first halves hold this rank's pattern. */
static char *create_both(void) {
    static _Alignas(64) char memory[2 * SIZE];
    memset(memory + SIZE, 0, SIZE);
    fill(memory, SIZE, me);
    fill(create(LIBRARY, 2 * SIZE), SIZE, me);
    OK(gaspi_segment_use(USER, memory, 2 * SIZE, ALL, BLOCK, 0));
    return memory;
}

static void stop(gaspi_rank_t rank) {
    char path[64], state = 0;
    snprintf(path, sizeof path, "/proc/%d/stat", pid_of(rank));
    kill(pid_of(rank), SIGSTOP);
    while (state != 'T') {
        FILE *file = fopen(path, "r");
        CHECK(file && fscanf(file, "%*d %*s %c", &state) == 1 && fclose(file) == 0);
    }
}

CASE(a_burst_arrives_in_order_with_no_further_call_on_either_side, 2, 0) {
    enum { WRITES = 900 };
    volatile long *words = (long *)create_both();
    for (long i = 0; i < WRITES; i++) words[i] = i + 1;
    meet();
    for (long i = 0; i < WRITES && me == 0; i++)
        OK(gaspi_write(USER, 8 * i, 1, USER, SIZE + 8 * (i % 2), 8, 0, TEST));
    if (me == 1) {
        UNTIL(words[SIZE / 8 + 1] == WRITES);
        EQUAL(words[SIZE / 8], WRITES - 1);
    }
    meet();
    settle();
}

CASE(a_burst_of_mixed_sizes_comes_before_its_notification, 2, 0) {
    char *memory = create_both();
    for (size_t writes = 1; writes < 200; writes += 7) {
        size_t end = 0;
        if (me == 0) fill(memory, 300 * writes, writes);
        for (size_t i = 0; i < writes; i++) {
            size_t size = 1 + (i * i + writes) % (i % 16 ? 40 : 300);
            if (me == 0) OK(gaspi_write(USER, end, 1, USER, SIZE + end, size, 0, BLOCK));
            end += size;
        }
        if (me == 0) OK(gaspi_notify(USER, 1, 0, 1, 0, BLOCK));
        if (me < 2) {
            if (me == 1) take(USER, 0);
            if (me == 1) HOLDS(memory + SIZE, end, writes);
            if (me == 1) OK(gaspi_notify(USER, 0, 0, 1, 0, BLOCK));
            if (me == 0) take(USER, 0);
            OK(gaspi_wait(0, BLOCK));
        }
    }
    settle();
}

CASE(a_write_in_a_burst_is_checked_like_any_other, 2, 0) {
    create_both();
    gaspi_number_t slots = number(gaspi_queue_size_max), ids = number(gaspi_notification_num);
    for (gaspi_number_t i = 0; i < slots && me == 0; i++) {
        if (i % 64 == 63) {
            GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write(USER, 0, 1, USER, 2 * SIZE - 7, 8, 0, BLOCK));
            GIVES(GASPI_ERR_INV_COMMSIZE, gaspi_write(USER, 2 * SIZE - 7, 1, USER, SIZE, 8, 0, BLOCK));
            GIVES(GASPI_ERR_INV_REM_OFF, gaspi_write(USER, 0, 1, USER, -4ul, 8, 0, BLOCK));
            GIVES(GASPI_ERR_INV_NOTIF_VAL, gaspi_write_notify(USER, 0, 1, USER, SIZE, 8, 0, 0, 0, BLOCK));
            GIVES(GASPI_ERR_INV_QUEUE, gaspi_write(USER, 0, 1, USER, SIZE, 8, 16, BLOCK));
            if (ids == (gaspi_notification_id_t)ids)
                GIVES(GASPI_ERR_INV_NOTIF_ID, gaspi_write_notify(USER, 0, 1, USER, SIZE, 8, ids, 1, 0, BLOCK));
        }
        OK(gaspi_write(USER, 0, 1, USER, SIZE, 8, 0, BLOCK));
    }
    if (me == 0) GIVES(GASPI_QUEUE_FULL, gaspi_write(USER, 0, 1, USER, SIZE, 8, 0, BLOCK));
    settle();
}

CASE(a_write_to_a_library_segment_does_not_overtake, 2, 0) {
    volatile long *user = (long *)create_both(), *library = pointer_of(LIBRARY);
    long rounds = scaled(300);
    for (long round = 1; round <= rounds && me < 2; round++) {
        user[0] = round;
        OK(gaspi_write(USER, 0, 1 - me, USER, SIZE, 8, 0, BLOCK));
        OK(gaspi_write_notify(USER, 0, 1 - me, LIBRARY, SIZE, 8, round % 2, 1, 0, BLOCK));
        take(LIBRARY, round % 2);
        CHECK(user[SIZE / 8] >= round && library[SIZE / 8] >= round);
        OK(gaspi_wait(0, BLOCK));
    }
    settle();
}

CASE(transfers_of_odd_sizes_to_a_waiting_target, 2, 0) {
    create_both();
    for (int id = LIBRARY; id <= USER; id++) {
        char *memory = pointer_of(id);
        for (size_t size = 5; size < SIZE; size = 3 * size + 2) {
            if (me == 0) {
                fill(memory, size, size);
                for (int i = 0; i < 2; i++) OK(gaspi_write(id, 0, 1, id, SIZE, size, 0, BLOCK));
                OK(gaspi_write_notify(id, 0, 1, id, SIZE + 1, size, 0, 1, 0, BLOCK));
                OK(gaspi_wait(0, BLOCK));
                OK(gaspi_read_notify(id, SIZE, 1, id, SIZE + 1, size, 0, 0, BLOCK));
            }
            if (me < 2) take(id, 0);
            if (me < 2) HOLDS(memory + SIZE + me, size, size);
            settle();
        }
    }
}

CASE(no_post_waits_for_a_stopped_target, 2, 0) {
    char *memory = create_both();
    meet();
    if (me == 0) {
        stop(1);
        for (int i = 0; i < 3; i++) OK(gaspi_write(USER, 0, 1, USER, SIZE, MIB, 0, BLOCK));
        OK(gaspi_rs_accumulate(USER, 0, 1, USER, SIZE + MIB, MIB / 8, GASPI_OP_SUM, GASPI_TYPE_LONG,
                               NULL, 0, BLOCK));
        OK(gaspi_read(USER, SIZE, 1, USER, 0, MIB, 0, BLOCK));
        OK(gaspi_notify(LIBRARY, 1, 0, 1, 0, BLOCK));
        /* Only the owner can accumulate into its own memory. */
        TIMES_OUT(gaspi_wait(0, BRIEF));
        kill(pid_of(1), SIGCONT);
        /* The requests that use a segment are finished before it goes. */
        OK(gaspi_segment_delete(USER));
        OK(gaspi_wait(0, BLOCK));
        HOLDS(memory + SIZE, MIB, 1);
    }
    if (me == 1) {
        take(LIBRARY, 0);
        HOLDS(memory + SIZE, MIB, 0);
        HOLDS(memory + SIZE + MIB, MIB, 0);
    }
    settle();
}

CASE(a_notification_is_dropped_with_a_write_that_a_delete_gives_up, 2, OWN_JOB) {
    setenv("GASPI_RS_LINK_TIMEOUT", "1", 1);
    start();
    gaspi_pointer_t neighbour;
    create_both();
    OK(gaspi_rs_segment_peer_ptr(LIBRARY, 1, &neighbour));
    meet();
    if (me == 0 && neighbour) {
        stop(1);
        OK(gaspi_rs_accumulate(LIBRARY, 0, 1, USER, SIZE, MIB / 8, GASPI_OP_SUM, GASPI_TYPE_LONG,
                               NULL, 0, BLOCK));
        OK(gaspi_notify(USER, 1, 0, 1, 0, BLOCK));
        GIVES(GASPI_ERROR, gaspi_segment_delete(LIBRARY));
        kill(pid_of(1), SIGCONT);
        GIVES(GASPI_ERROR, gaspi_wait(0, BLOCK));
    }
    meet();
    TIMES_OUT(gaspi_notify_waitsome(USER, 0, 1, &(gaspi_notification_id_t){0}, BRIEF));
}

/* Stops or kills rank 1 at some point of a stream of writes, in which it takes part. */
static int interruption;
static void interrupt_soon(int microseconds) {
    usleep(microseconds);
    kill(pid_of(1), interruption);
    *shared_word = 1;
}

static gaspi_return_t write_until_interrupted(int id, int signal, int microseconds) {
    gaspi_return_t result = GASPI_SUCCESS;
    interruption = signal, *shared_word = 0;
    pthread_t thread = spawn(interrupt_soon, microseconds);
    while (result == GASPI_SUCCESS && (signal == SIGKILL || !*shared_word)) {
        OK(gaspi_write(id, 0, 1, id, SIZE, SIZE, 0, BLOCK));
        result = gaspi_wait(0, signal == SIGKILL ? BLOCK : BRIEF);
        /* Valgrind switches threads by instructions, and a copy in the kernel counts as one. */
        sched_yield();
    }
    join(thread);
    return result;
}

CASE(a_target_is_stopped_in_the_middle, 2, 0) {
    create_both();
    for (int round = 0; round < 8; round++) {
        int id = round % 2;
        char *memory = pointer_of(id);
        if (me == 0) {
            gaspi_return_t result = write_until_interrupted(id, SIGSTOP, 1000 + 130 * round);
            CHECK(result == GASPI_SUCCESS || result == GASPI_TIMEOUT);
            fill(memory + SIZE, SIZE, round);
            OK(gaspi_write_notify(id, SIZE, 1, id, SIZE, SIZE, DONE, 1, 0, BLOCK));
            kill(pid_of(1), SIGCONT);
        }
        if (me == 1) take(id, DONE);
        if (me == 1) HOLDS(memory + SIZE, SIZE, round);
        settle();
    }
}

static void kill_in_the_middle(int id) {
    start();
    create_both();
    /* The others meet only once rank 1 has left, so it is not killed before that. */
    if (me == 1) pass_and_leave(), take(id, DONE);
    meet();
    if (me != 0) return;
    GIVES(GASPI_ERROR, write_until_interrupted(id, SIGKILL, 3000));
    EQUAL(state_of(1), GASPI_STATE_CORRUPT);
    OK(gaspi_wait(0, BLOCK));
    OK(gaspi_segment_delete(id));
}

CASE(a_target_is_killed_in_the_middle_of_a_shared_copy, 2, DEATHS) {
    kill_in_the_middle(LIBRARY);
}

CASE(a_target_is_killed_in_the_middle_of_a_write_to_its_own_memory, 2, DEATHS) {
    kill_in_the_middle(USER);
}

CASE(request_wait_blames_the_posts_that_failed, 2, DEATHS) {
    start();
    create(0, 64);
    meet();
    if (me == last) pass_and_leave(), raise(SIGKILL);
    await_exit(last);
    UNTIL(gaspi_proc_ping(last, BLOCK) != GASPI_SUCCESS);
    /* Each bit of a pattern says whether a post goes to the dead rank, or whether it has a tag. */
    for (unsigned pattern = 0; pattern < 64; pattern++) {
        gaspi_tag_t tags[3];
        gaspi_status_t statuses[3];
        gaspi_number_t completed, plain = 0;
        unsigned dead = pattern % 8, tagged = pattern / 8;
        for (int i = 0; i < 3; i++) {
            gaspi_rank_t to = dead >> i & 1 ? last : 0;
            OK(tagged >> i & 1
                   ? gaspi_operation_submit(GASPI_OP_WRITE, i + 1, 0, 0, to, 0, 8, 8, 0, 0, 0, BLOCK)
                   : gaspi_write(0, 0, to, 0, 8, 8, 0, BLOCK));
        }
        OK(gaspi_request_wait(0, 3, &completed, tags, statuses, BLOCK));
        EQUAL(completed, 3);
        for (int i = 0; i < 3; i++) {
            while (tagged >> plain & 1) plain++;
            unsigned post = tags[i] ? tags[i] - 1 : plain++;
            EQUAL(statuses[i].error != GASPI_SUCCESS, dead >> post & 1);
        }
        OK(gaspi_wait(0, BLOCK));
    }
    meet();
}

CASE(memory_that_the_cpu_cannot_write_is_refused_untouched, 1, 0) {
    size_t page = sysconf(_SC_PAGESIZE);
    unsigned char resident[3];
    char *memory = mmap(NULL, 3 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int flaw = 0; flaw < 3; flaw++) {
        const char *text;
        if (flaw < 2) CHECK(mprotect(memory + page, page, flaw ? PROT_READ : PROT_NONE) == 0);
        if (flaw == 2) CHECK(munmap(memory + page, page) == 0);
        GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_bind(0, memory + 1, page, 0));
        OK(gaspi_rs_last_error(&text));
        CHECK(strstr(text, (const char *[]){"GPU", "read-only", "not mapped"}[flaw]));
        GIVES(GASPI_ERR_MEMALLOC, gaspi_segment_use(0, memory, 3 * page, ALL, BLOCK, 0));
        EQUAL(number(gaspi_segment_num), 0);
        CHECK(mincore(memory, page, resident) == 0 && !(resident[0] & 1));
    }
    OK(gaspi_segment_bind(0, memory, page, 0));
    OK(gaspi_segment_delete(0));
    CHECK(munmap(memory, page) == 0 && munmap(memory + 2 * page, page) == 0);
}

CASE(a_large_segment_is_aligned_and_prefers_its_owners_numa_node, 1, 0) {
    enum { PREFERRED = 1, OF_ADDRESS = 2 };
    cpu_set_t before, one;
    unsigned cpu, node;
    unsigned long nodes[16];
    int mode;
    CHECK(sched_getaffinity(0, sizeof before, &before) == 0 && getcpu(&cpu, &node) == 0);
    CPU_ZERO(&one);
    CPU_SET(cpu, &one);
    CHECK(sched_setaffinity(0, sizeof one, &one) == 0);
    char *memory = create(0, 2 * MIB + 1);
    CHECK(sched_setaffinity(0, sizeof before, &before) == 0);
    EQUAL((uintptr_t)memory % (2 * MIB), 0);
    exchange(0, MIB);
    /* A kernel may lack NUMA, and a container may forbid the call. */
    if (syscall(SYS_get_mempolicy, &mode, nodes, 1024ul, memory, (long)OF_ADDRESS) != 0) return;
    EQUAL(mode, PREFERRED);
    EQUAL(nodes[node / 64], 1ul << node % 64);
}

/* Each rank writes to the other, waits, and looks at its own memory. They cannot both miss. */
CASE(loads_do_not_pass_a_wait, 2, ON_REQUEST) {
    enum { ROUNDS = 100000, LINE = 8 };
    volatile long *words = create(0, 8 * LINE * (ROUNDS + 1));
    static bool has_seen[ROUNDS + 1];
    words[0] = 1;
    for (long round = 1; round <= ROUNDS; round++) words[LINE * round] = 0;
    meet();
    for (long round = 1; round <= ROUNDS && me < 2; round++) {
        OK(gaspi_write(0, 0, 1 - me, 0, 8 * LINE * round, 8, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        has_seen[round] = words[LINE * round];
        for (int spins = 0; !words[LINE * round]; spins++)
            if (spins > 1000) sched_yield();
    }
    meet();
    for (long round = 1; round <= ROUNDS; round++) words[LINE * round + 1] = has_seen[round];
    meet();
    for (long round = 1; round <= ROUNDS && me == 0; round++) {
        OK(gaspi_read(0, 8, 1, 0, 8 * (LINE * round + 1), 8, 0, BLOCK));
        OK(gaspi_wait(0, BLOCK));
        CHECK(has_seen[round] || words[1]);
    }
    meet();
}
