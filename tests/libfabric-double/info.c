/* fi_getinfo and its relatives: the offers, narrowed by the caller's hints. */
#include "double.h"

#define TRANSFERS (FI_MSG | FI_RMA)
#define DIRECTIONS (FI_SEND | FI_RECV | FI_READ | FI_WRITE | FI_REMOTE_READ | FI_REMOTE_WRITE)
#define REACH (FI_LOCAL_COMM | FI_REMOTE_COMM)

uint32_t fi_version(void) {
    return FI_VERSION(2, 6);
}

const char *fi_strerror(int error) {
    return error < FI_ERRNO_OFFSET ? strerror(error) : "libfabric error";
}

static char *copy_text(const char *text) {
    return text ? duplicate(text, strlen(text) + 1) : NULL;
}

/* A card's description is never freed, so every fi_info can point to the same one. */
static struct card {
    struct fid_nic nic;
    struct fi_device_attr device;
    struct fi_bus_attr bus;
    struct fi_link_attr link;
    char name[32], domain[40];
} cards[MAX_CARDS];

static void describe_cards(void) {
    const struct offer *offer = settings()->offers;
    for (unsigned i = 0; i < settings()->card_count; i++) {
        struct card *card = &cards[i];
        snprintf(card->name, sizeof card->name, "%s%u", offer->card_prefix, i);
        snprintf(card->domain, sizeof card->domain, "%s%u%s", offer->card_prefix, i,
                 offer->domain_suffix ? offer->domain_suffix : "");
        card->device.name = card->name;
        /* No machine has this PCI domain, so no card is nearer than another. */
        card->bus = (struct fi_bus_attr){FI_BUS_PCI, {{.domain_id = 0xfffe, .bus_id = i}}};
        card->link = (struct fi_link_attr){.mtu = 4096, .speed = 100000000000, .state = FI_LINK_UP};
        if (settings()->cards[i] == CARD_DOWN) card->link.state = FI_LINK_DOWN;
        card->nic = (struct fid_nic){
            {.fclass = FI_CLASS_NIC}, &card->device, &card->bus, &card->link, NULL};
    }
}

static void *copy_or_zeros(const void *part, size_t size) {
    return part ? duplicate(part, size) : allocate(size);
}

struct fi_info *fi_dupinfo(const struct fi_info *original) {
    struct fi_info *info = copy_or_zeros(original, sizeof *info);
    info->next = NULL;
    info->src_addr = duplicate(info->src_addr, info->src_addrlen);
    info->dest_addr = duplicate(info->dest_addr, info->dest_addrlen);
    info->tx_attr = copy_or_zeros(info->tx_attr, sizeof *info->tx_attr);
    info->rx_attr = copy_or_zeros(info->rx_attr, sizeof *info->rx_attr);
    info->ep_attr = copy_or_zeros(info->ep_attr, sizeof *info->ep_attr);
    info->domain_attr = copy_or_zeros(info->domain_attr, sizeof *info->domain_attr);
    info->fabric_attr = copy_or_zeros(info->fabric_attr, sizeof *info->fabric_attr);
    info->domain_attr->name = copy_text(info->domain_attr->name);
    info->fabric_attr->name = copy_text(info->fabric_attr->name);
    info->fabric_attr->prov_name = copy_text(info->fabric_attr->prov_name);
    return info;
}

void fi_freeinfo(struct fi_info *info) {
    for (struct fi_info *next; info; info = next) {
        next = info->next;
        void *parts[] = {info->domain_attr->name,
                         info->fabric_attr->name,
                         info->fabric_attr->prov_name,
                         info->src_addr,
                         info->dest_addr,
                         info->tx_attr,
                         info->rx_attr,
                         info->ep_attr,
                         info->domain_attr,
                         info->fabric_attr,
                         info};
        for (size_t i = 0; i < COUNT(parts); i++) free(parts[i]);
    }
}

static bool includes(uint64_t set, uint64_t subset) {
    return (subset & ~set) == 0;
}

static bool is_unset_or(const char *wanted, const char *name) {
    return !wanted || strcmp(wanted, name) == 0;
}

/* "verbs" also names "verbs;ofi_rxm". */
static bool names_provider(const char *wanted, const char *provider) {
    size_t core = strcspn(provider, ";");
    return is_unset_or(wanted, provider) ||
           (strlen(wanted) == core && !strncmp(wanted, provider, core));
}

static uint64_t caps_of(const struct offer *offer) {
    return TRANSFERS | DIRECTIONS | REACH | FI_MULTI_RECV | FI_SOURCE | offer->extra_caps;
}

static bool satisfies(const struct offer *offer, const struct card *card,
                      const struct fi_info *hints) {
    const struct fi_domain_attr *domain = hints->domain_attr;
    return names_provider(hints->fabric_attr->prov_name, offer->provider) &&
           is_unset_or(hints->fabric_attr->name, offer->fabric) &&
           is_unset_or(domain->name, card->domain) &&
           (hints->ep_attr->type == FI_EP_UNSPEC || hints->ep_attr->type == FI_EP_RDM) &&
           includes(caps_of(offer), hints->caps | hints->tx_attr->caps | hints->rx_attr->caps) &&
           includes(hints->mode, offer->mode) && includes(domain->mr_mode, offer->mr_mode) &&
           includes(offer->order, hints->tx_attr->msg_order | hints->rx_attr->msg_order) &&
           hints->tx_attr->inject_size <= offer->inject_size &&
           domain->cq_data_size <= offer->cq_data_size;
}

static uint64_t granted_caps(const struct offer *offer, uint64_t asked) {
    if (!asked) return caps_of(offer);
    return asked | FI_MULTI_RECV | (asked & DIRECTIONS ? 0 : DIRECTIONS) |
           (asked & REACH ? 0 : REACH);
}

static struct fi_info *grant(const struct offer *offer, struct card *card, uint32_t version,
                             const struct fi_info *hints) {
    uint64_t caps = granted_caps(offer, hints->caps), order = offer->order;
    if (offer->orders_only_if_asked) order &= hints->tx_attr->msg_order;
    enum fi_threading threading = hints->domain_attr->threading;
    if (!threading)
        threading = offer->default_threading ? offer->default_threading : FI_THREAD_SAFE;
    unsigned endpoints = settings()->endpoints ? settings()->endpoints : MAX_ENDPOINTS;

    struct fi_tx_attr transmit = {
        .caps = caps,
        .mode = offer->mode,
        .op_flags = hints->tx_attr->op_flags,
        .msg_order = order,
        .inject_size = offer->inject_size,
        .size = hints->tx_attr->size ? hints->tx_attr->size : offer->queue_size,
        .iov_limit = MAX_IOVS,
        .rma_iov_limit = offer->rma_iov_limit,
    };
    struct fi_rx_attr receive = {
        .caps = caps,
        .mode = offer->mode,
        .op_flags = hints->rx_attr->op_flags,
        .msg_order = order,
        .size = hints->rx_attr->size ? hints->rx_attr->size : offer->queue_size,
        .iov_limit = 1,
    };
    struct fi_ep_attr endpoint = {
        .type = FI_EP_RDM,
        .max_msg_size = 1 << 30,
        .max_order_raw_size = offer->order & FI_ORDER_RMA_RAW ? offer->ordered_size : 0,
        .max_order_war_size = offer->order & FI_ORDER_RMA_WAR ? offer->ordered_size : 0,
        .max_order_waw_size = offer->order & FI_ORDER_RMA_WAW ? offer->ordered_size : 0,
        .tx_ctx_cnt = 1,
        .rx_ctx_cnt = 1,
    };
    struct fi_domain_attr domain = {
        .name = card->domain,
        .threading = threading,
        .control_progress = FI_PROGRESS_MANUAL,
        .data_progress = FI_PROGRESS_MANUAL,
        .resource_mgmt = FI_RM_ENABLED,
        .av_type = hints->domain_attr->av_type ? hints->domain_attr->av_type : FI_AV_TABLE,
        .mr_mode = offer->mr_mode | (offer->optional_mr_mode & hints->domain_attr->mr_mode),
        .mr_key_size = offer->key_size,
        .cq_data_size = offer->cq_data_size,
        .cq_cnt = 2 * MAX_ENDPOINTS,
        .ep_cnt = endpoints,
        .tx_ctx_cnt = endpoints,
        .rx_ctx_cnt = endpoints,
        .max_ep_tx_ctx = 1,
        .max_ep_rx_ctx = 1,
        .mr_iov_limit = 1,
        .caps = caps & REACH,
        .mr_cnt = MAX_REGIONS,
    };
    struct fi_fabric_attr fabric = {
        .name = (char *)offer->fabric,
        .prov_name = (char *)offer->provider,
        .prov_version = fi_version(),
        .api_version = version,
    };
    return fi_dupinfo(&(struct fi_info){
        .caps = caps,
        .mode = offer->mode,
        .tx_attr = &transmit,
        .rx_attr = &receive,
        .ep_attr = &endpoint,
        .domain_attr = &domain,
        .fabric_attr = &fabric,
        .nic = &card->nic,
    });
}

int fi_getinfo(uint32_t version, const char *node UNUSED, const char *service UNUSED,
               uint64_t flags UNUSED, const struct fi_info *given, struct fi_info **list) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, describe_cards);
    *list = NULL;
    if (version > fi_version()) return -FI_ENOSYS;

    struct fi_info *hints = fi_dupinfo(given), **end = list;
    if (!given) hints->mode = hints->domain_attr->mr_mode = -1;
    for (size_t i = 0; i < settings()->offer_count; i++) {
        const struct offer *offer = &settings()->offers[i];
        for (struct card *card = cards; card < cards + settings()->card_count; card++) {
            if (!satisfies(offer, card, hints)) continue;
            *end = grant(offer, card, version, hints);
            end = &(*end)->next;
        }
    }
    fi_freeinfo(hints);
    return *list ? 0 : -FI_ENODATA;
}

const struct offer *identify(const struct fi_info *info, unsigned *card) {
    for (*card = 0; strcmp(cards[*card].domain, info->domain_attr->name) != 0; ++*card)
        REQUIRE(*card + 1 < settings()->card_count, "there is no domain %s",
                info->domain_attr->name);
    for (size_t i = 0; i < settings()->offer_count; i++) {
        const struct offer *offer = &settings()->offers[i];
        if (strcmp(offer->fabric, info->fabric_attr->name) == 0 &&
            offer->cq_data_size == info->domain_attr->cq_data_size)
            return offer;
    }
    misuse("the fi_info is not one that fi_getinfo gave");
}
