/* The objects of the libfabric test double, and what its files offer each other. See README.md. */
#ifndef DOUBLE_H
#define DOUBLE_H

#define _GNU_SOURCE
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/queue.h>
#include <unistd.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

#define COUNT(array) (sizeof(array) / sizeof *(array))
#define UNUSED __attribute__((unused))

enum {
    MAX_CARDS = 8,
    MAX_ENDPOINTS = 64, /* of a domain */
    MAX_REGIONS = 1024, /* of a domain */
    MAX_IOVS = 4,
    INBOX_SIZE = 2 << 20,
    MAX_SEND = INBOX_SIZE / 4,
};

/* What is imitated: providers.c */

enum wait_support {
    WAIT_WORKS,
    WAIT_REFUSED,
    WAIT_NEVER_SIGNALS,
    /* Refused unless the capabilities have FI_REMOTE_COMM and lack FI_LOCAL_COMM. */
    WAIT_IF_REMOTE_ONLY,
};

/* One entry that fi_getinfo lists for each card. */
struct offer {
    const char *provider, *fabric;
    /* A card's name is this and its number. Its domain's name adds the suffix. */
    const char *card_prefix, *domain_suffix;
    uint64_t extra_caps, mode;
    /* The optional modes apply if the hints accept them. */
    int mr_mode, optional_mr_mode;
    size_t key_size;
    uint64_t order;
    bool orders_only_if_asked;
    /* Data of larger reads and writes is placed in any order. */
    size_t ordered_size;
    size_t inject_size, send_size, cq_data_size, rma_iov_limit, queue_size;
    bool refuses_write_data;
    /* A failed request cancels the others to that peer. */
    bool connected;
    /* A call after the library's destructor crashes. */
    bool unloads_at_exit;
    enum wait_support wait;
    enum fi_threading default_threading;
    /* For one process on one card; 0 for no limit. */
    unsigned endpoints;
};

enum card_state { CARD_UP, CARD_DOWN, CARD_BROKEN };
enum lie { LIE_ORDER = 1, LIE_FENCE = 2, LIE_DELIVERY = 4 };

struct settings {
    const struct offer *offers;
    size_t offer_count, card_count;
    enum card_state cards[MAX_CARDS];
    unsigned endpoints, lies;
    uint64_t seed, delay_ns;
    const char *report;
};

const struct settings *settings(void);

/* Helpers: support.c */

/* Ends the process, since the caller has broken a rule of libfabric or of the provider. */
#define REQUIRE(condition, ...) ((condition) ? (void)0 : misuse(__VA_ARGS__))
_Noreturn void misuse(const char *format, ...) __attribute__((format(printf, 1, 2)));
void *allocate(size_t size);
void *duplicate(const void *bytes, size_t size);
uint64_t now_ns(void);
uint64_t random_next(uint64_t *state);

/* A descriptor of some process, which other processes of the user can open. */
struct shared_file {
    int32_t pid, descriptor;
    uint64_t inode;
};
struct shared_file share_file(int descriptor);
/* Gives -1 if its owner has closed it or is gone. */
int open_shared_file(struct shared_file file);

/* What the peers of a domain map. With it they reach the domain without its process's help. */

struct shared_region {
    enum { REGION_UNUSED, REGION_DISABLED, REGION_ENABLED, REGION_CLOSED } _Atomic state;
    /* How many cards are copying to or from it. */
    atomic_uint users;
    /* Peers address the first byte as `origin`. */
    uint64_t key, access, start, size, origin;
    /* The only endpoint through which it may be reached, or -1. */
    int endpoint;
};

/* A ring of arrivals for one endpoint. Senders take the lock; the owner needs none. */
struct inbox {
    /* Odd while the endpoint is enabled. It tells an endpoint from earlier ones in its place. */
    atomic_uint generation;
    pthread_mutex_t senders;
    _Atomic uint64_t written, consumed;
    /* Whether the next arrival must write to `wake`. */
    atomic_bool armed;
    struct shared_file wake;
};

struct shared_domain {
    /* Set once the entry of a closed region has been reused. */
    atomic_bool keys_forgotten;
    struct shared_region regions[MAX_REGIONS];
    struct inbox inboxes[MAX_ENDPOINTS];
    char rings[MAX_ENDPOINTS][INBOX_SIZE];
};

/* What fi_getname gives. */
struct address {
    struct shared_file domain;
    uint32_t endpoint, generation;
};

/* The head of an entry in an inbox. The bytes of a message follow it. */
struct arrival {
    struct address source;
    uint64_t generation, flags, size, data;
};

/* The objects. Each begins with its libfabric handle, and its domain's lock guards it. */

enum kind { READ, WRITE, SEND, KINDS };

struct counters {
    uint64_t requests[KINDS], bytes[KINDS], in_flight[KINDS], most_in_flight[KINDS];
    uint64_t injected, fenced, delivery_complete, with_data, overtaking, failed, endpoints;
};

struct domain {
    struct fid_domain handle;
    LIST_ENTRY(domain) link;
    const struct offer *offer;
    struct fi_info *info;
    unsigned card, api_version, children, next_region;
    pthread_mutex_t lock;
    atomic_uint callers;
    struct shared_file file;
    struct shared_domain *shared;
    struct endpoint *endpoints[MAX_ENDPOINTS];
    struct region *regions[MAX_REGIONS];
    uint64_t random;
    struct counters counters;

    /* The card's thread sleeps until `next_due`. */
    pthread_t thread;
    pthread_cond_t rescheduled;
    uint64_t next_due;
    bool stopping;
};

/* The requests to one peer that have not yet passed some stage, seen from a later request. */
struct predecessors {
    /* Bit sets of kinds: of all requests, and of those small enough to have their data ordered. */
    unsigned all, small;
    bool fenced;
};

struct peer {
    struct address address;
    bool removed;
    /* Mapped on first use. */
    struct shared_domain *shared;
    /* Scratch space of card.c. */
    struct predecessors untransmitted, undelivered;
};

struct address_vector {
    struct fid_av handle;
    struct domain *domain;
    struct peer **peers;
    size_t count, users;
};

struct region {
    struct fid_mr handle;
    struct domain *domain;
    unsigned index;
    struct shared_region *shared;
};

struct completion {
    STAILQ_ENTRY(completion) link;
    struct fi_cq_err_entry entry;
    fi_addr_t source;
};

struct completion_queue {
    struct fid_cq handle;
    struct domain *domain;
    size_t entry_size, users;
    STAILQ_HEAD(, completion) completions;
    /* Both are -1 without a wait object. */
    int pipe[2];
    bool armed;
};

struct receive {
    TAILQ_ENTRY(receive) link;
    char *buffer;
    size_t size;
    void *context;
    bool multiple;
};

struct request {
    TAILQ_ENTRY(request) link;
    enum kind kind;
    struct peer *peer;
    uint64_t flags, data;
    void *context;
    size_t size, local_count, remote_count;
    struct iovec local[MAX_IOVS];
    void *descriptors[MAX_IOVS];
    struct fi_rma_iov remote[MAX_IOVS];
    /* The card's own copy of the source, once the caller may reuse it. */
    void *copy;
    uint64_t transmit_at, deliver_at;
    bool transmitted, completed;
    /* If set, the request fails with this at its next step. */
    int error;
};

struct endpoint {
    struct fid_ep handle;
    struct domain *domain;
    struct fi_info *info;
    struct address address;
    struct inbox *inbox;
    struct address_vector *vector;
    struct completion_queue *transmit_queue, *receive_queue;
    bool selective, enabled;
    size_t min_multi_receive, request_count, receive_count;
    TAILQ_HEAD(, request) requests;
    TAILQ_HEAD(, receive) receives;
};

/* Runs the statement that follows for each open endpoint of a domain. */
#define FOR_EACH_ENDPOINT(it, domain)                                                              \
    for (struct endpoint **place = (domain)->endpoints, *it;                                       \
         place < (domain)->endpoints + MAX_ENDPOINTS; place++)                                     \
        if ((it = *place))

/* support.c: holds the domain's lock until the end of the block, and checks the threading model. */
#define LOCK(it) struct domain *locked UNUSED __attribute__((cleanup(unlock))) = lock(it)
struct domain *lock(struct domain *domain);
void unlock(struct domain **domain);
/* Makes every later call a misuse. */
void forbid_calls(void);

/* info.c: finds the offer and the card that an entry of fi_getinfo stands for. */
const struct offer *identify(const struct fi_info *info, unsigned *card);

/* wire.c: a peer's memory and inbox. Results are 0 or a positive libfabric error. */
int wire_check(struct request *request);
/* FI_EAGAIN if the peer's inbox cannot take it yet. */
int wire_deliver(struct endpoint *endpoint, struct request *request);
bool inbox_peek(struct endpoint *endpoint, struct arrival *arrival);
/* Removes the first arrival, and copies `size` bytes of it. */
void inbox_take(struct endpoint *endpoint, const struct arrival *arrival, void *bytes, size_t size);

/* completions.c */
void complete(struct completion_queue *queue, struct fi_cq_err_entry entry, fi_addr_t source);
void wake_reader(struct completion_queue *queue);
/* With FI_CONTEXT2, a context belongs to the provider between these two calls. */
void borrow_context(struct endpoint *endpoint, void *context);
void return_context(struct endpoint *endpoint, void *context);

/* card.c: when requests take effect. */
void card_start(struct domain *domain);
void card_stop(struct domain *domain);
void card_submit(struct endpoint *endpoint, struct request *request);
void card_progress(struct domain *domain);
/* Delivers the requests that have left the endpoint, and drops the others. */
void card_flush(struct endpoint *endpoint);

/* address_vector.c */
int open_address_vector(struct fid_domain *domain, struct fi_av_attr *attr, struct fid_av **opened,
                        void *context);
fi_addr_t find_peer(const struct address_vector *vector, const struct address *address);

/* memory.c */
extern struct fi_ops_mr memory_calls;
void check_descriptor(struct domain *domain, struct iovec buffer, void *descriptor,
                      uint64_t access);

/* receive.c */
ssize_t post_receive(struct fid_ep *handle, const struct fi_msg *message, uint64_t flags);
ssize_t cancel_receive(struct fid *handle, void *context);
/* Moves arrivals from the inbox to posted buffers and the completion queue. */
void receive_arrivals(struct endpoint *endpoint);

/* post.c */
extern struct fi_ops_msg message_calls;
extern struct fi_ops_rma rma_calls;

/* completion_queue.c */
int open_completion_queue(struct fid_domain *domain, struct fi_cq_attr *attr,
                          struct fid_cq **opened, void *context);
int try_wait(struct fid_fabric *fabric, struct fid **handles, int count);

/* endpoint.c */
int open_endpoint(struct fid_domain *domain, struct fi_info *info, struct fid_ep **opened,
                  void *context);

#endif
