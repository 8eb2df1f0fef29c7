/* What a request does at its target, all of it from the initiator's process: process_vm_writev and
 * process_vm_readv move RMA data, and messages go into a ring in shared memory. */
#include "double.h"

#include <inttypes.h>
#include <signal.h>
#include <sys/mman.h>
#include <sys/uio.h>

static bool is_reachable(struct peer *peer) {
    if (!peer->shared) {
        int file = open_shared_file(peer->address.domain);
        if (file < 0) return false;
        peer->shared =
            mmap(NULL, sizeof *peer->shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
        REQUIRE(peer->shared != MAP_FAILED, "mmap: %m");
        close(file);
    }
    return peer->shared->inboxes[peer->address.endpoint].generation == peer->address.generation &&
           kill(peer->address.domain.pid, 0) == 0;
}

/* Gives the target's region, which stays open until its `users` goes down again, or NULL if it has
 * been closed. A correct program can meet that, but never a key that did not exist. */
static struct shared_region *hold_region(const struct peer *peer, uint64_t key) {
    bool was_closed = false;
    for (int i = 0; i < MAX_REGIONS && peer->shared->regions[i].state != REGION_UNUSED; i++) {
        struct shared_region *region = &peer->shared->regions[i];
        if (region->key != key) continue;
        region->users++;
        REQUIRE(region->state != REGION_DISABLED, "the target's region lacks fi_mr_enable");
        if (region->state == REGION_ENABLED && region->key == key) return region;
        region->users--;
        was_closed = true;
    }
    REQUIRE(was_closed || peer->shared->keys_forgotten,
            "the target's domain never had the key %#" PRIx64, key);
    return NULL;
}

static struct iovec locate(const struct request *request, const struct shared_region *region,
                           const struct fi_rma_iov *remote) {
    uint64_t offset = remote->addr - region->origin;
    REQUIRE(offset <= region->size && remote->len <= region->size - offset,
            "%zu bytes at %#" PRIx64 " are outside the target's %" PRIu64 " at %#" PRIx64,
            remote->len, remote->addr, region->size, region->origin);
    REQUIRE(region->access & (request->kind == READ ? FI_REMOTE_READ : FI_REMOTE_WRITE),
            "the target's region was not registered for this access");
    REQUIRE(region->endpoint < 0 || region->endpoint == (int)request->peer->address.endpoint,
            "the target's region is bound to another endpoint");
    return (struct iovec){(void *)(region->start + offset), remote->len};
}

/* Checks the remote buffers of a request, and if `copy` is set, moves its data. */
static int access_memory(const struct request *request, bool copy) {
    struct shared_region *regions[MAX_IOVS];
    struct iovec remote[MAX_IOVS];
    size_t held = 0;
    if (request->kind == SEND || request->size == 0) return 0;
    for (; held < request->remote_count; held++) {
        regions[held] = hold_region(request->peer, request->remote[held].key);
        if (!regions[held]) break;
        remote[held] = locate(request, regions[held], &request->remote[held]);
    }
    int error = held < request->remote_count ? FI_EACCES : 0;
    if (!error && copy) {
        ssize_t moved = (request->kind == READ ? process_vm_readv : process_vm_writev)(
            request->peer->address.domain.pid, request->local, request->local_count, remote, held,
            0);
        if (moved != (ssize_t)request->size) error = FI_EIO;
    }
    while (held > 0) regions[--held]->users--;
    return error;
}

int wire_check(struct request *request) {
    return is_reachable(request->peer) ? access_memory(request, false) : FI_EHOSTUNREACH;
}

static size_t before_wrap(uint64_t position, size_t size) {
    size_t left = INBOX_SIZE - position % INBOX_SIZE;
    return size < left ? size : left;
}

static uint64_t write_ring(char *ring, uint64_t position, const void *bytes, size_t size) {
    size_t first = before_wrap(position, size);
    memcpy(ring + position % INBOX_SIZE, bytes, first);
    memcpy(ring, (const char *)bytes + first, size - first);
    return position + size;
}

static void read_ring(const char *ring, uint64_t position, void *bytes, size_t size) {
    size_t first = before_wrap(position, size);
    memcpy(bytes, ring + position % INBOX_SIZE, first);
    memcpy((char *)bytes + first, ring, size - first);
}

static size_t size_in_ring(const struct arrival *arrival) {
    return sizeof *arrival + (arrival->flags & FI_MSG ? arrival->size : 0);
}

/* The owner arms the inbox and then looks into it, so it sees the arrival or we see it armed. */
static void wake_owner(struct inbox *inbox) {
    if (!atomic_exchange(&inbox->armed, false)) return;
    int pipe = open_shared_file(inbox->wake);
    if (pipe < 0) return;
    REQUIRE(write(pipe, "", 1) == 1 || errno == EAGAIN, "waking a peer: %m");
    close(pipe);
}

/* Delivers a request that the target hears of: a message, or a write with completion data. */
static int deliver_with_arrival(const struct endpoint *endpoint, const struct request *request) {
    const struct peer *peer = request->peer;
    struct inbox *inbox = &peer->shared->inboxes[peer->address.endpoint];
    char *ring = peer->shared->rings[peer->address.endpoint];
    struct arrival arrival = {
        .source = endpoint->address,
        .generation = peer->address.generation,
        .flags = (request->kind == SEND ? FI_MSG | FI_RECV : FI_RMA | FI_REMOTE_WRITE) |
                 (request->flags & FI_REMOTE_CQ_DATA),
        .size = request->size,
        .data = request->data,
    };
    /* A sender that died with the lock has published all of its arrival or nothing. */
    int status = pthread_mutex_trylock(&inbox->senders);
    if (status == EOWNERDEAD) pthread_mutex_consistent(&inbox->senders);
    else if (status != 0) return FI_EAGAIN;

    bool fits = inbox->written + size_in_ring(&arrival) - inbox->consumed <= INBOX_SIZE;
    int error = fits ? access_memory(request, true) : FI_EAGAIN;
    if (!error) {
        uint64_t end = write_ring(ring, inbox->written, &arrival, sizeof arrival);
        for (size_t i = 0; request->kind == SEND && i < request->local_count; i++)
            end = write_ring(ring, end, request->local[i].iov_base, request->local[i].iov_len);
        inbox->written = end;
    }
    pthread_mutex_unlock(&inbox->senders);
    if (!error) wake_owner(inbox);
    return error;
}

int wire_deliver(struct endpoint *endpoint, struct request *request) {
    if (!is_reachable(request->peer)) return FI_EHOSTUNREACH;
    if (request->kind == SEND || request->flags & FI_REMOTE_CQ_DATA)
        return deliver_with_arrival(endpoint, request);
    return access_memory(request, true);
}

static const char *ring_of(const struct endpoint *endpoint) {
    return endpoint->domain->shared->rings[endpoint->address.endpoint];
}

bool inbox_peek(struct endpoint *endpoint, struct arrival *arrival) {
    struct inbox *inbox = endpoint->inbox;
    while (inbox->consumed != inbox->written) {
        read_ring(ring_of(endpoint), inbox->consumed, arrival, sizeof *arrival);
        if (arrival->generation == endpoint->address.generation) return true;
        inbox->consumed += size_in_ring(arrival);
    }
    return false;
}

void inbox_take(struct endpoint *endpoint, const struct arrival *arrival, void *bytes,
                size_t size) {
    if (size > 0)
        read_ring(ring_of(endpoint), endpoint->inbox->consumed + sizeof *arrival, bytes, size);
    endpoint->inbox->consumed += size_in_ring(arrival);
}
