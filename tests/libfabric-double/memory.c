/* Memory registration, in each of the modes. A descriptor is the address of its region. */
#include "double.h"

#include <sys/mman.h>

static bool has_mode(const struct domain *domain, int mode) {
    return domain->info->domain_attr->mr_mode & mode;
}

static bool is_region_of(const struct domain *domain, const void *descriptor) {
    for (int i = 0; i < MAX_REGIONS; i++)
        if (domain->regions[i] == descriptor) return true;
    return false;
}

void check_descriptor(struct domain *domain, struct iovec buffer, void *descriptor,
                      uint64_t access) {
    if (buffer.iov_len == 0 || (!descriptor && !has_mode(domain, FI_MR_LOCAL))) return;
    REQUIRE(descriptor, "a buffer has no descriptor, although mr_mode has FI_MR_LOCAL");
    REQUIRE(is_region_of(domain, descriptor), "a descriptor is closed, or of another domain");
    const struct shared_region *region = ((struct region *)descriptor)->shared;
    uintptr_t start = (uintptr_t)buffer.iov_base;
    REQUIRE(start >= region->start && start + buffer.iov_len <= region->start + region->size,
            "a buffer lies outside the region of its descriptor");
    REQUIRE(region->state == REGION_ENABLED, "a descriptor's region lacks fi_mr_enable");
    REQUIRE(region->access & access, "a descriptor's region was not registered for this access");
}

static int bind_region(struct fid *handle, struct fid *target, uint64_t flags UNUSED) {
    struct region *region = (struct region *)handle;
    struct endpoint *endpoint = (struct endpoint *)target;
    LOCK(region->domain);
    if (!has_mode(region->domain, FI_MR_ENDPOINT)) return -FI_ENOSYS;
    REQUIRE(target->fclass == FI_CLASS_EP && endpoint->domain == region->domain,
            "fi_mr_bind needs an endpoint of the region's domain");
    REQUIRE(endpoint->enabled, "fi_mr_bind comes before the endpoint's fi_enable");
    REQUIRE(region->shared->endpoint < 0, "a region can be bound to only one endpoint");
    region->shared->endpoint = endpoint->address.endpoint;
    return 0;
}

static void enable(struct region *region) {
    region->handle.key = region->shared->key;
    region->shared->state = REGION_ENABLED;
}

static int control_region(struct fid *handle, int command, void *argument UNUSED) {
    struct region *region = (struct region *)handle;
    LOCK(region->domain);
    if (command != FI_ENABLE || !has_mode(region->domain, FI_MR_ENDPOINT)) return -FI_ENOSYS;
    REQUIRE(region->shared->endpoint >= 0, "fi_mr_enable comes before fi_mr_bind");
    enable(region);
    return 0;
}

static void fail_requests_that_use(struct endpoint *endpoint, const struct region *region) {
    struct request *request;
    TAILQ_FOREACH(request, &endpoint->requests, link)
        for (size_t i = 0; i < request->local_count; i++)
            if (!request->copy && request->descriptors[i] == region) request->error = FI_EACCES;
}

/* As on a card, no access begins or goes on once this has returned. */
static int close_region(struct fid *handle) {
    struct region *region = (struct region *)handle;
    struct domain *domain = region->domain;
    LOCK(domain);
    /* A peer counts itself in and then reads the state, so one of us sees the other. The time
     * limit is for a peer that was killed while it copied. */
    region->shared->state = REGION_CLOSED;
    for (uint64_t end = now_ns() + 1000000000; region->shared->users > 0 && now_ns() < end;)
        usleep(100);
    FOR_EACH_ENDPOINT(endpoint, domain) fail_requests_that_use(endpoint, region);
    domain->regions[region->index] = NULL;
    domain->children--;
    free(region);
    return 0;
}

static bool is_mapped(const void *start, size_t size) {
    size_t before = (uintptr_t)start % getpagesize();
    return msync((char *)start - before, before + size, MS_ASYNC) == 0;
}

static bool key_is_taken(const struct domain *domain, uint64_t key) {
    for (int i = 0; i < MAX_REGIONS; i++)
        if (domain->regions[i] && domain->regions[i]->shared->key == key) return true;
    return false;
}

/* Takes the entries in turn, so that a closed region's key stays known for as long as possible. */
static int free_entry(struct domain *domain) {
    for (int tried = 0; tried < MAX_REGIONS; tried++) {
        int index = domain->next_region++ % MAX_REGIONS;
        if (!domain->regions[index]) return index;
    }
    return -1;
}

static int register_buffer(struct fid *handle, const void *start, size_t size, uint64_t access,
                           uint64_t offset, uint64_t key, uint64_t flags UNUSED,
                           struct fid_mr **registered, void *context) {
    static struct fi_ops calls = {.size = sizeof calls,
                                  .close = close_region,
                                  .bind = bind_region,
                                  .control = control_region};
    struct domain *domain = (struct domain *)handle;
    LOCK(domain);
    REQUIRE(offset == 0, "fi_mr_reg: the offset is reserved, and must be 0");
    if (has_mode(domain, FI_MR_ALLOCATED) && size == 0) return -FI_EINVAL;
    if (has_mode(domain, FI_MR_ALLOCATED) && !is_mapped(start, size)) return -FI_EFAULT;
    uint64_t key_mask = UINT64_MAX >> (64 - 8 * domain->offer->key_size);
    if (has_mode(domain, FI_MR_PROV_KEY)) {
        do key = random_next(&domain->random) & key_mask;
        while (key_is_taken(domain, key));
    } else if (access & (FI_REMOTE_READ | FI_REMOTE_WRITE)) {
        if (key > key_mask) return -FI_EKEYREJECTED;
        if (key_is_taken(domain, key)) return -FI_ENOKEY;
    } else {
        key = FI_KEY_NOTAVAIL;
    }
    int index = free_entry(domain);
    if (index < 0) return -FI_ENOMEM;

    struct shared_region *shared = &domain->shared->regions[index];
    if (shared->state == REGION_CLOSED) domain->shared->keys_forgotten = true;
    shared->key = key;
    shared->access = access;
    shared->start = (uintptr_t)start;
    shared->size = size;
    shared->origin = has_mode(domain, FI_MR_VIRT_ADDR) ? shared->start : 0;
    shared->endpoint = -1;
    shared->state = REGION_DISABLED;

    struct region *region = domain->regions[index] = allocate(sizeof *region);
    *region = (struct region){{{FI_CLASS_MR, context, &calls}, region, key}, domain, index, shared};
    if (!has_mode(domain, FI_MR_ENDPOINT)) enable(region);
    else if (has_mode(domain, FI_MR_PROV_KEY)) region->handle.key = FI_KEY_NOTAVAIL;
    domain->children++;
    *registered = &region->handle;
    return 0;
}

static int register_vector(struct fid *handle, const struct iovec *buffers, size_t count,
                           uint64_t access, uint64_t offset, uint64_t key, uint64_t flags,
                           struct fid_mr **registered, void *context) {
    REQUIRE(count == 1, "a registration has %zu buffers, and mr_iov_limit is 1", count);
    return register_buffer(handle, buffers->iov_base, buffers->iov_len, access, offset, key, flags,
                           registered, context);
}

static int register_attr(struct fid *handle, const struct fi_mr_attr *attr, uint64_t flags,
                         struct fid_mr **registered) {
    return register_vector(handle, attr->mr_iov, attr->iov_count, attr->access, attr->offset,
                           attr->requested_key, flags, registered, attr->context);
}

struct fi_ops_mr memory_calls = {sizeof memory_calls, register_buffer, register_vector,
                                 register_attr};
