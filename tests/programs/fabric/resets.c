/* Two ranks whose TCP connection is reset. The provider reconnects without a word, so the library
 * must find out what was lost. Either all data arrives or the ranks count each other as dead.
 *
 * resets CASE [NUMBER] */
#include "common.h"

#include <linux/sockios.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <pthread.h>
#include <stdatomic.h>
#include <sys/ioctl.h>
#include <sys/socket.h>

enum { SIZE = 32 * MiB, PIECE = 128 * KiB, FD_END = 256 };
enum { READY, DATA, ANSWER };

static unsigned char *memory;
static gaspi_rank_t peer;
static pid_t peer_pid;

/* The provider's socket, which has carried far more than those of the failure detector. */
static int data_socket(void) {
    for (int fd = 3; fd < FD_END; fd++) {
        struct tcp_info info;
        if (getsockopt(fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof info}) == 0 &&
            info.tcpi_bytes_acked + info.tcpi_bytes_received >= PIECE)
            return fd;
    }
    return -1;
}

/* Who learns of a reset. A provider that does not goes on using its socket. */
enum seen_by { BOTH_ENDS, THE_PEER, THIS_END };

static void reset(int fd, enum seen_by seen_by) {
    if (fd < 0) return;
    /* In repair mode, which needs root, a socket tells its peer nothing. */
    if (seen_by == THIS_END)
        REQUIRE(!setsockopt(fd, IPPROTO_TCP, TCP_REPAIR, &(int){1}, sizeof(int)), "no repair mode");
    if (connect(fd, &(struct sockaddr){AF_UNSPEC, {0}}, sizeof(struct sockaddr)) != 0) return;
    if (seen_by == THE_PEER) getsockopt(fd, SOL_SOCKET, SO_ERROR, &(int){0}, &(socklen_t){4});
    else shutdown(fd, SHUT_RDWR);
}

static bool peer_is_present(void) { return gaspi_proc_ping(peer, GASPI_BLOCK) == GASPI_SUCCESS; }

/* Unlike a ping, this sends nothing. */
static bool peer_is_known_dead(void) {
    gaspi_state_t states[2];
    OK(gaspi_state_vec_get(states));
    return states[peer] == GASPI_STATE_CORRUPT;
}

/* False if the peer counts as dead and has not set the notification. */
static bool arrives(gaspi_notification_id_t id) {
    for (bool may_come = true; may_come;) {
        may_come = peer_is_present();
        if (gaspi_notify_waitsome(0, id, 1, &(gaspi_notification_id_t){0}, 10) == GASPI_SUCCESS)
            return gaspi_notify_reset(0, id, &(gaspi_notification_t){0}) == GASPI_SUCCESS;
    }
    return false;
}

/* Collective. Afterwards rank 0 knows that rank 1 has left the collective calls. */
static void connect_ranks(void) {
    peer = !me;
    memory = create(0, SIZE);
    peer_pid = pid_of(1);
    if (me == 0) OK(gaspi_write(0, 0, 1, 0, 0, PIECE, 0, GASPI_BLOCK));
    OK(gaspi_wait(0, GASPI_BLOCK));
    barrier();
    /* The kernel could otherwise let the buffer grow until it holds all that has credits. */
    if (me == 1) setsockopt(data_socket(), SOL_SOCKET, SO_RCVBUF, &(int){PIECE}, sizeof(int));
    if (me == 1) OK(gaspi_notify(0, 0, READY, 1, 0, GASPI_BLOCK));
    else await(0, READY);
}

/* A reset loses the end of a write that the provider has reported complete. */
static void lost_write(enum seen_by seen_by) {
    if (me == 0) {
        int fd = data_socket(), unsent = 0;
        stop_process(peer_pid);
        for (size_t at = 0; unsent < 2 * PIECE; at += PIECE) {
            OK(gaspi_write(0, at, 1, 0, at, PIECE, 0, GASPI_BLOCK));
            /* Ends the burst. Unlike a wait, it asks for no acknowledgement. */
            gaspi_notify_waitsome(0, DATA, 1, &(gaspi_notification_id_t){0}, GASPI_TEST);
            REQUIRE(ioctl(fd, SIOCOUTQNSD, &unsent) == 0, "no socket");
        }
        reset(fd, seen_by);
        kill(peer_pid, SIGCONT);
        OK(gaspi_notify(0, 1, DATA, 1, 0, GASPI_BLOCK));
    }
    REQUIRE(!arrives(DATA), "a notification followed lost data");
}

/* A reset loses the packets that took all credits, so no numbered packet can follow them. */
static void lost_credits(void) {
    if (me == 1) {
        if (arrives(DATA)) OK(gaspi_notify(0, 0, ANSWER, 1, 0, GASPI_BLOCK));
        return;
    }
    stop_process(peer_pid);
    /* The pauses give each write a packet of its own. */
    for (int i = 0; i < 100; i++, usleep(1000))
        OK(gaspi_write_notify(0, 0, 1, 0, 0, 8, READY, 1, 0, GASPI_BLOCK));
    OK(gaspi_notify(0, 1, DATA, 1, 0, GASPI_BLOCK));
    reset(data_socket(), BOTH_ENDS);
    kill(peer_pid, SIGCONT);
    arrives(ANSWER);
}

/* Rank 0 gives up on rank 1, which stays stopped for a long time and then only waits. */
static void late_notice(void) {
    if (me == 1) {
        while (!peer_is_known_dead()) usleep(10000);
        return;
    }
    stop_process(peer_pid);
    OK(gaspi_read(0, 0, 1, 0, 0, PIECE, 0, GASPI_BLOCK));
    gaspi_wait(0, 100);
    reset(data_socket(), BOTH_ENDS);
    REQUIRE(gaspi_wait(0, GASPI_BLOCK) == GASPI_ERROR, "the read was not reported as lost");
    sleep(3);
    kill(peer_pid, SIGCONT);
    /* Ending first would tell rank 1 through the failure detector. */
    while (kill(peer_pid, 0) == 0) usleep(10000);
}

/* The other end stays open and sends nothing, as after a reset from a firewall. Its provider may
 * refuse a new connection until it learns of that. Nothing is under way, so nothing is lost. */
static void half_open(gaspi_rank_t sender) {
    if (me == sender) {
        usleep(300000);
        reset(data_socket(), THIS_END);
        usleep(300000);
        OK(gaspi_notify(0, peer, DATA, 1, 0, GASPI_BLOCK));
        arrives(ANSWER);
    } else if (gaspi_notify_waitsome(0, DATA, 1, &(gaspi_notification_id_t){0}, 10000) == 0) {
        OK(gaspi_notify(0, peer, ANSWER, 1, 0, GASPI_BLOCK));
    } else {
        /* On a busy machine the notification can have met the old socket. */
        REQUIRE(peer_is_known_dead(), "the reset went unnoticed");
    }
}

static atomic_bool resets_are_over;

static void *reset_at_random(void *seed) {
    unsigned state = (uintptr_t)seed;
    for (int left = 1 + rand_r(&state) % 3; left > 0; left--) {
        usleep(rand_r(&state) % 30000);
        reset(data_socket(), BOTH_ENDS);
    }
    resets_are_over = true;
    return NULL;
}

/* One round of a kind that both ranks draw alike. False once a call has reported the loss. */
static bool exchange(unsigned *shared_state, int value) {
    const size_t sizes[] = {8, 4 * KiB, PIECE}, size = sizes[rand_r(shared_state) % 3];
    const size_t total = size * (1 + rand_r(shared_state) % 64), inbox = SIZE / 2;
    bool reads = rand_r(shared_state) % 3 == 0;
    memset(memory, value, total);
    if (reads && gaspi_barrier(GASPI_GROUP_ALL, GASPI_BLOCK) != GASPI_SUCCESS) return false;
    for (size_t at = 0; at < total; at += size)
        OK(reads ? gaspi_read(0, inbox + at, peer, 0, at, size, 0, GASPI_BLOCK)
                 : gaspi_write(0, at, peer, 0, inbox + at, size, 0, GASPI_BLOCK));
    if (!reads) OK(gaspi_notify(0, peer, DATA, 1, 0, GASPI_BLOCK));
    if (gaspi_wait(0, GASPI_BLOCK) != GASPI_SUCCESS || (!reads && !arrives(DATA))) return false;
    require_filled(memory + inbox, total, value);
    return true;
}

/* Rank 0 resets the connection a few times, while both ranks write, read and reduce. */
static void random_resets(unsigned seed) {
    pthread_t resetter;
    if (me == 0) pthread_create(&resetter, NULL, reset_at_random, (void *)(uintptr_t)seed);
    for (int round = 0, is_over = false; !is_over && exchange(&seed, round % 255 + 1); round++)
        if (gaspi_allreduce(&(int){resets_are_over}, &is_over, 1, GASPI_OP_MAX, GASPI_TYPE_INT,
                            GASPI_GROUP_ALL, GASPI_BLOCK) != GASPI_SUCCESS)
            break;
    if (me == 0) pthread_join(resetter, NULL);
}

int main(int count, char **arguments) {
    REQUIRE(count >= 2, "usage: resets CASE [NUMBER]");
    unsigned number = count > 2 ? atoi(arguments[2]) : 1;
    start();
    connect_ranks();
    if (!strcmp(arguments[1], "lost_write")) lost_write(BOTH_ENDS);
    else if (!strcmp(arguments[1], "dead_socket")) lost_write(THE_PEER);
    else if (!strcmp(arguments[1], "lost_credits")) lost_credits();
    else if (!strcmp(arguments[1], "late_notice")) late_notice();
    else if (!strcmp(arguments[1], "half_open")) half_open(number % 2);
    else if (!strcmp(arguments[1], "random")) random_resets(number);
    else REQUIRE(false, "no case %s", arguments[1]);
    /* The launcher forgives the status of a rank that counts as dead, so the test reads this. */
    puts("done");
    /* There is no term, since the peer could not tell a rank that has left from a slow one. */
    return 0;
}
