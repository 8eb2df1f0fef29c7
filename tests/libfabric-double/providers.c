/* The attributes of each provider, from libfabric's manuals and sources, and the settings. */
#include "double.h"

#define VERBS_MR (FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY)
#define ATOMIC_ORDERS                                                                              \
    (FI_ORDER_ATOMIC_RAR | FI_ORDER_ATOMIC_RAW | FI_ORDER_ATOMIC_WAR | FI_ORDER_ATOMIC_WAW)
#define RMA_ORDERS (FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW | FI_ORDER_RMA_WAR | FI_ORDER_RMA_WAW)

#define EFA                                                                                        \
    .provider = "efa", .card_prefix = "efa_", .domain_suffix = "-rdm", .key_size = 4,              \
    .cq_data_size = 4, .rma_iov_limit = 1, .queue_size = 512, .unloads_at_exit = true,             \
    .wait = WAIT_IF_REMOTE_ONLY

#define PSM3                                                                                       \
    .provider = "psm3", .fabric = "psm3", .card_prefix = "irdma", .key_size = 8,                   \
    .order = FI_ORDER_SAS | RMA_ORDERS | ATOMIC_ORDERS, .ordered_size = 4096, .inject_size = 64,   \
    .rma_iov_limit = 1, .queue_size = 512, .wait = WAIT_NEVER_SIGNALS

/* The offers of one provider are neighbours, in the order in which it lists them. */
static const struct offer offers[] = {
    {
        .provider = "verbs;ofi_rxm",
        .fabric = "IB-0xfe80000000000000",
        .card_prefix = "mlx5_",
        .mr_mode = VERBS_MR,
        .optional_mr_mode = FI_MR_LOCAL,
        .key_size = 4,
        /* Nothing waits for an earlier read, except another read. */
        .order = FI_ORDER_RAR | FI_ORDER_RAW | FI_ORDER_RAS | FI_ORDER_WAW | FI_ORDER_WAS |
                 FI_ORDER_SAW | FI_ORDER_SAS | FI_ORDER_RMA_RAR | FI_ORDER_RMA_RAW |
                 FI_ORDER_RMA_WAW,
        .ordered_size = 1 << 30,
        .inject_size = 192,
        .cq_data_size = 4,
        .rma_iov_limit = 1,
        .queue_size = 128,
        .connected = true,
    },
    {
        EFA,
        .fabric = "efa-direct",
        .mode = FI_CONTEXT2,
        .mr_mode = VERBS_MR | FI_MR_LOCAL,
        .inject_size = 32,
        .send_size = 8928,
    },
    {
        EFA,
        .fabric = "efa",
        .mr_mode = VERBS_MR,
        .optional_mr_mode = FI_MR_LOCAL,
        .order = FI_ORDER_SAS | ATOMIC_ORDERS,
        .orders_only_if_asked = true,
        .inject_size = 4096,
    },
    {
        .provider = "cxi",
        .fabric = "cxi",
        .card_prefix = "cxi",
        .extra_caps = FI_FENCE,
        .mr_mode = FI_MR_ENDPOINT,
        .optional_mr_mode = FI_MR_ALLOCATED | FI_MR_PROV_KEY,
        .key_size = 4,
        .order = FI_ORDER_SAS | FI_ORDER_WAW | FI_ORDER_RMA_WAW | ATOMIC_ORDERS,
        .orders_only_if_asked = true,
        .ordered_size = 1 << 30,
        .inject_size = 192,
        .cq_data_size = 8,
        .refuses_write_data = true,
        .rma_iov_limit = 1,
        .queue_size = 256,
    },
    {PSM3},
    {PSM3, .cq_data_size = 8},
    {
        .provider = "opx",
        .fabric = "OPX-100",
        .card_prefix = "hfi1_",
        .mode = FI_CONTEXT2,
        .key_size = 8,
        .order = ATOMIC_ORDERS,
        .inject_size = 16,
        .cq_data_size = 4,
        .rma_iov_limit = 1,
        .queue_size = 512,
        .wait = WAIT_REFUSED,
        .default_threading = FI_THREAD_DOMAIN,
        .endpoints = 2,
    },
};

static struct settings chosen;

static const char *text_of(const char *variable, const char *otherwise) {
    const char *text = getenv(variable);
    return text ? text : otherwise;
}

static uint64_t number_of(const char *variable, uint64_t otherwise) {
    const char *text = getenv(variable);
    if (!text) return otherwise;
    char *end;
    uint64_t number = strtoull(text, &end, 10);
    REQUIRE(end != text && !*end, "%s is \"%s\", which is not a number", variable, text);
    return number;
}

/* Takes the first word off a list with commas, and gives its place among three choices. */
static unsigned next_choice(const char **list, const char *const choices[3]) {
    size_t length = strcspn(*list, ",");
    for (unsigned i = 0; i < 3; i++) {
        if (strlen(choices[i]) != length || strncmp(*list, choices[i], length) != 0) continue;
        *list += length + ((*list)[length] == ',');
        return i;
    }
    misuse("\"%.*s\" is not %s, %s or %s", (int)length, *list, choices[0], choices[1], choices[2]);
}

static void read_settings(void) {
    const char *provider = text_of("FI_DOUBLE_PROVIDER", "");
    for (const struct offer *offer = offers; offer < offers + COUNT(offers); offer++)
        if (strcmp(offer->provider, provider) == 0 && chosen.offer_count++ == 0)
            chosen.offers = offer;
    REQUIRE(chosen.offers, "FI_DOUBLE_PROVIDER must be verbs;ofi_rxm, efa, cxi, psm3 or opx");

    for (const char *list = text_of("FI_DOUBLE_CARDS", "up"); *list;) {
        REQUIRE(chosen.card_count < MAX_CARDS, "FI_DOUBLE_CARDS has over %d cards", MAX_CARDS);
        chosen.cards[chosen.card_count++] =
            next_choice(&list, (const char *[]){"up", "down", "broken"});
    }
    for (const char *list = text_of("FI_DOUBLE_LIES", ""); *list;)
        chosen.lies |= 1 << next_choice(&list, (const char *[]){"order", "fence", "delivery"});
    chosen.endpoints = number_of("FI_DOUBLE_ENDPOINTS", chosen.offers->endpoints);
    chosen.seed = number_of("FI_DOUBLE_SEED", 1) << 16 | number_of("GASPI_RANK", 0);
    chosen.delay_ns = number_of("FI_DOUBLE_DELAY", 1000) * 1000;
    chosen.report = getenv("FI_DOUBLE_REPORT");
}

const struct settings *settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &chosen;
}
