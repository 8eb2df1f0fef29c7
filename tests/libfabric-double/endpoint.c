/* Opening, binding, enabling and closing endpoints. */
#include "double.h"

/* How many this process has open on each card, in all its domains. */
static atomic_uint open_endpoints[MAX_CARDS];

static int bind_endpoint(struct fid *handle, struct fid *target, uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    LOCK(endpoint->domain);
    REQUIRE(!endpoint->enabled, "fi_ep_bind comes after fi_enable");
    if (target->fclass == FI_CLASS_AV) {
        endpoint->vector = (struct address_vector *)target;
        REQUIRE(endpoint->vector->domain == endpoint->domain, "the vector is of another domain");
        endpoint->vector->users++;
        return 0;
    }
    if (target->fclass != FI_CLASS_CQ) return -FI_ENOSYS;
    struct completion_queue *queue = (struct completion_queue *)target;
    REQUIRE(queue->domain == endpoint->domain, "the completion queue is of another domain");
    if (flags & FI_TRANSMIT) {
        endpoint->transmit_queue = queue;
        endpoint->selective = flags & FI_SELECTIVE_COMPLETION;
        queue->users++;
    }
    if (flags & FI_RECV) {
        endpoint->receive_queue = queue;
        queue->users++;
    }
    return 0;
}

static int control_endpoint(struct fid *handle, int command, void *argument UNUSED) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    LOCK(endpoint->domain);
    if (command != FI_ENABLE) return -FI_ENOSYS;
    if (endpoint->enabled) return 0;
    struct completion_queue *queue = endpoint->receive_queue;
    if (!endpoint->vector) return -FI_ENOAV;
    if (!endpoint->transmit_queue && !queue) return -FI_ENOCQ;
    if (queue && queue->pipe[1] >= 0) endpoint->inbox->wake = share_file(queue->pipe[1]);
    endpoint->inbox->armed = queue && queue->armed;
    endpoint->address.generation = ++endpoint->inbox->generation;
    endpoint->enabled = true;
    return 0;
}

static int get_name(struct fid *handle, void *name, size_t *size) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    size_t room = *size;
    if (!endpoint->enabled) return -FI_EOPBADSTATE;
    *size = sizeof endpoint->address;
    if (room < *size) return -FI_ETOOSMALL;
    memcpy(name, &endpoint->address, *size);
    return 0;
}

static int get_option(struct fid *handle, int level, int name, void *value, size_t *size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    *(size_t *)value = ((struct endpoint *)handle)->min_multi_receive;
    *size = sizeof(size_t);
    return 0;
}

static int set_option(struct fid *handle, int level, int name, const void *value, size_t size) {
    if (level != FI_OPT_ENDPOINT || name != FI_OPT_MIN_MULTI_RECV) return -FI_ENOPROTOOPT;
    if (size != sizeof(size_t)) return -FI_EINVAL;
    ((struct endpoint *)handle)->min_multi_receive = *(const size_t *)value;
    return 0;
}

static bool has_bound_regions(const struct endpoint *endpoint) {
    for (int i = 0; i < MAX_REGIONS; i++) {
        const struct region *region = endpoint->domain->regions[i];
        if (region && region->shared->endpoint == (int)endpoint->address.endpoint) return true;
    }
    return false;
}

static int close_endpoint(struct fid *handle) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    struct domain *domain = endpoint->domain;
    LOCK(domain);
    REQUIRE(!has_bound_regions(endpoint), "an endpoint is closed before the regions bound to it");
    card_flush(endpoint);
    for (struct receive *receive; (receive = TAILQ_FIRST(&endpoint->receives)); free(receive))
        TAILQ_REMOVE(&endpoint->receives, receive, link);
    if (endpoint->enabled) endpoint->inbox->generation++;
    if (endpoint->vector) endpoint->vector->users--;
    if (endpoint->transmit_queue) endpoint->transmit_queue->users--;
    if (endpoint->receive_queue) endpoint->receive_queue->users--;
    domain->endpoints[endpoint->address.endpoint] = NULL;
    domain->children--;
    open_endpoints[domain->card]--;
    fi_freeinfo(endpoint->info);
    free(endpoint);
    return 0;
}

int open_endpoint(struct fid_domain *handle, struct fi_info *info, struct fid_ep **opened,
                  void *context) {
    static struct fi_ops base_calls = {
        .size = sizeof base_calls,
        .close = close_endpoint,
        .bind = bind_endpoint,
        .control = control_endpoint,
    };
    static struct fi_ops_ep calls = {
        .size = sizeof calls, .cancel = cancel_receive, .getopt = get_option, .setopt = set_option};
    static struct fi_ops_cm name_calls = {.size = sizeof name_calls, .getname = get_name};
    struct domain *domain = (struct domain *)handle;
    LOCK(domain);
    unsigned card, index = 0;
    REQUIRE(identify(info, &card) == domain->offer && card == domain->card,
            "fi_endpoint: the fi_info is of another domain");
    REQUIRE(!(info->tx_attr->msg_order & ~domain->offer->order),
            "fi_endpoint: msg_order has a bit that %s does not offer", domain->offer->provider);
    REQUIRE(!(info->caps & FI_FENCE & ~domain->offer->extra_caps),
            "fi_endpoint: %s has no FI_FENCE", domain->offer->provider);
    if (settings()->cards[card] == CARD_DOWN) return -FI_ENETDOWN;
    while (index < MAX_ENDPOINTS && domain->endpoints[index]) index++;
    if (index == MAX_ENDPOINTS) return -FI_ENOSPC;
    if (++open_endpoints[card] > settings()->endpoints && settings()->endpoints > 0) {
        open_endpoints[card]--;
        return -FI_EBUSY;
    }

    struct endpoint *endpoint = domain->endpoints[index] = allocate(sizeof *endpoint);
    endpoint->handle = (struct fid_ep){
        .fid = {FI_CLASS_EP, context, &base_calls},
        .ops = &calls,
        .cm = &name_calls,
        .msg = &message_calls,
        .rma = &rma_calls,
    };
    endpoint->domain = domain;
    endpoint->info = fi_dupinfo(info);
    endpoint->address = (struct address){.domain = domain->file, .endpoint = index};
    endpoint->inbox = &domain->shared->inboxes[index];
    endpoint->min_multi_receive = 64;
    TAILQ_INIT(&endpoint->requests);
    TAILQ_INIT(&endpoint->receives);
    domain->children++;
    domain->counters.endpoints++;
    *opened = &endpoint->handle;
    return 0;
}
