/* Address vectors. A peer's fi_addr_t is its place in the table. */
#include "double.h"

#include <sys/mman.h>

static int insert(struct fid_av *handle, const void *addresses, size_t count, fi_addr_t *places,
                  uint64_t flags UNUSED, void *context UNUSED) {
    struct address_vector *vector = (struct address_vector *)handle;
    LOCK(vector->domain);
    vector->peers = reallocarray(vector->peers, vector->count + count + 1, sizeof *vector->peers);
    REQUIRE(vector->peers, "out of memory");
    for (size_t i = 0; i < count; i++) {
        struct peer *peer = allocate(sizeof *peer);
        memcpy(&peer->address, (char *)addresses + i * sizeof peer->address, sizeof peer->address);
        REQUIRE(peer->address.domain.pid > 0 && peer->address.endpoint < MAX_ENDPOINTS &&
                    peer->address.generation % 2 == 1,
                "fi_av_insert: address %zu is not one that fi_getname gave", i);
        if (places) places[i] = vector->count;
        vector->peers[vector->count++] = peer;
    }
    return count;
}

static int remove_peers(struct fid_av *handle, fi_addr_t *places, size_t count,
                        uint64_t flags UNUSED) {
    struct address_vector *vector = (struct address_vector *)handle;
    LOCK(vector->domain);
    for (size_t i = 0; i < count; i++) {
        REQUIRE(places[i] < vector->count, "fi_av_remove: the address is not in the vector");
        vector->peers[places[i]]->removed = true;
    }
    return 0;
}

fi_addr_t find_peer(const struct address_vector *vector, const struct address *address) {
    for (size_t i = 0; i < vector->count; i++) {
        const struct peer *peer = vector->peers[i];
        if (!peer->removed && memcmp(&peer->address, address, sizeof *address) == 0) return i;
    }
    return FI_ADDR_NOTAVAIL;
}

static int close_vector(struct fid *handle) {
    struct address_vector *vector = (struct address_vector *)handle;
    LOCK(vector->domain);
    REQUIRE(vector->users == 0, "an address vector is closed before its endpoint");
    for (size_t i = 0; i < vector->count; i++) {
        if (vector->peers[i]->shared)
            munmap(vector->peers[i]->shared, sizeof(struct shared_domain));
        free(vector->peers[i]);
    }
    vector->domain->children--;
    free(vector->peers);
    free(vector);
    return 0;
}

int open_address_vector(struct fid_domain *domain, struct fi_av_attr *attr UNUSED,
                        struct fid_av **opened, void *context) {
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = close_vector};
    static struct fi_ops_av calls = {
        .size = sizeof calls, .insert = insert, .remove = remove_peers};
    struct address_vector *vector = allocate(sizeof *vector);
    vector->handle = (struct fid_av){{FI_CLASS_AV, context, &base_calls}, &calls};
    vector->domain = (struct domain *)domain;
    LOCK(vector->domain);
    vector->domain->children++;
    *opened = &vector->handle;
    return 0;
}
