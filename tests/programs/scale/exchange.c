/* A barrier, an allreduce and an all-to-all exchange, all checked. After each stage every rank
 * prints "STAGE CONNECTIONS KIB": its TCP connections, and the memory of its own that it touched.
 */
#include <GASPI.h>
#include <dirent.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/socket.h>
#include <unistd.h>

#define REQUIRE(condition)                                                                         \
    do {                                                                                           \
        if (!(condition)) {                                                                        \
            fprintf(stderr, "line %d: %s does not hold\n", __LINE__, #condition);                  \
            exit(1);                                                                               \
        }                                                                                          \
    } while (0)
#define OK(call) REQUIRE((call) == GASPI_SUCCESS)

enum { WORDS = 128, BLOCK = WORDS * sizeof(long) };
static gaspi_rank_t me, ranks;

static int connections(void) {
    int count = 0;
    DIR *files = opendir("/proc/self/fd");
    for (struct dirent *file; (file = readdir(files));) {
        struct sockaddr_storage peer;
        socklen_t length = sizeof peer;
        count += getpeername(atoi(file->d_name), (struct sockaddr *)&peer, &length) == 0 &&
                 peer.ss_family != AF_UNIX;
    }
    closedir(files);
    return count;
}

/* Leaves out the code of libraries, and counts a share of the pages that several ranks map. */
static long memory(void) {
    long total = 0, kib;
    FILE *sizes = fopen("/proc/self/smaps_rollup", "r");
    for (char line[256]; fgets(line, sizeof line, sizes);)
        if (sscanf(line, "Pss_Anon: %ld", &kib) == 1 || sscanf(line, "Pss_Shmem: %ld", &kib) == 1)
            total += kib;
    fclose(sizes);
    return total;
}

static void report(const char *stage) {
    dprintf(STDOUT_FILENO, "%s %d %ld\n", stage, connections(), memory());
    OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
}

static long word(int from, int to, int index) { return ((long)from * ranks + to) * WORDS + index; }

static void all_to_all(void) {
    long (*out)[WORDS], (*in)[WORDS];
    OK(gaspi_segment_ptr(0, (gaspi_pointer_t *)&out));
    in = out + ranks;
    for (int step = 0; step < ranks; step++) {
        int to = (me + step) % ranks;
        for (int i = 0; i < WORDS; i++) out[to][i] = word(me, to, i);
        OK(gaspi_write_notify(0, to * BLOCK, to, 0, (ranks + me) * BLOCK, BLOCK, me, 1, 0,
                              GASPI_BLOCK));
    }
    for (int step = 0; step < ranks; step++) {
        gaspi_notification_id_t from;
        OK(gaspi_notify_waitsome(0, 0, ranks, &from, GASPI_BLOCK));
        OK(gaspi_notify_reset(0, from, NULL));
        for (int i = 0; i < WORDS; i++) REQUIRE(in[from][i] == word(from, me, i));
    }
    OK(gaspi_wait(0, GASPI_BLOCK));
}

int main(void) {
    OK(gaspi_proc_init(GASPI_BLOCK));
    OK(gaspi_proc_rank(&me));
    OK(gaspi_proc_num(&ranks));
    report("init");

    OK(gaspi_segment_create(0, 2 * ranks * BLOCK, GASPI_GROUP_ALL, GASPI_BLOCK,
                            GASPI_MEM_INITIALIZED));
    for (long round = 1; round <= 10; round++) {
        long mine = me * round, sum;
        OK(gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK));
        OK(gaspi_allreduce(&mine, &sum, 1, GASPI_OP_SUM, GASPI_TYPE_LONG, GASPI_GROUP_ALL,
                           GASPI_BLOCK));
        REQUIRE(sum == round * ranks * (ranks - 1) / 2);
    }
    report("collectives");

    all_to_all();
    report("all-to-all");

    gaspi_state_t states[ranks];
    OK(gaspi_state_vec_get(states));
    for (int rank = 0; rank < ranks; rank++) REQUIRE(states[rank] == GASPI_STATE_HEALTHY);
    OK(gaspi_proc_term(GASPI_BLOCK));
    return 0;
}
