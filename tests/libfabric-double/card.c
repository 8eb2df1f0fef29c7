/* When requests take effect. Each passes two stages, each after a random delay: it is transmitted,
 * which frees its source and by default completes it, and then it is delivered. In both stages it
 * overtakes earlier requests, unless the endpoint's order or a fence forbids that.
 *
 * A thread does this whether or not the program calls libfabric, as a card would. */
#include "double.h"

#include <signal.h>

enum {
    /* A larger request completes on delivery, which saves a copy of it. */
    MAX_EARLY_COMPLETION = 4 << 20,
    FULL_INBOX_RETRY_NS = 1000000,
};

/* The bits that order a request of the first kind after one of the second. */
static const uint64_t order_bits[KINDS][KINDS] = {
    [READ] = {FI_ORDER_RAR | FI_ORDER_RMA_RAR, FI_ORDER_RAW | FI_ORDER_RMA_RAW, FI_ORDER_RAS},
    [WRITE] = {FI_ORDER_WAR | FI_ORDER_RMA_WAR, FI_ORDER_WAW | FI_ORDER_RMA_WAW, FI_ORDER_WAS},
    [SEND] = {FI_ORDER_SAR, FI_ORDER_SAW, FI_ORDER_SAS},
};

static bool lies_about(enum lie lie) {
    return settings()->lies & lie;
}

static bool is_small(const struct endpoint *endpoint, const struct request *request) {
    return request->size <= endpoint->domain->offer->ordered_size;
}

/* A provider without the capability ignores the flag. */
static bool is_fenced(const struct endpoint *endpoint, const struct request *request) {
    return request->flags & endpoint->info->caps & FI_FENCE && !lies_about(LIE_FENCE);
}

static bool must_wait(const struct endpoint *endpoint, const struct request *request,
                      struct predecessors earlier) {
    if (earlier.fenced || (earlier.all && is_fenced(endpoint, request))) return true;
    for (enum kind kind = 0; kind < KINDS; kind++) {
        if (!(endpoint->info->tx_attr->msg_order & order_bits[request->kind][kind])) continue;
        /* Messages stay in order even then, or a runtime would fail before it moved any data. */
        if (lies_about(LIE_ORDER) && (kind != SEND || request->kind != SEND)) continue;
        bool any_size = kind == SEND || request->kind == SEND;
        unsigned ordered = any_size ? earlier.all : is_small(endpoint, request) ? earlier.small : 0;
        if (ordered & 1u << kind) return true;
    }
    return false;
}

static void add_predecessor(struct predecessors *earlier, const struct endpoint *endpoint,
                            const struct request *request) {
    /* A fence holds later requests back only while it waits itself. */
    earlier->fenced |= earlier->all && is_fenced(endpoint, request);
    earlier->all |= 1u << request->kind;
    if (is_small(endpoint, request)) earlier->small |= 1u << request->kind;
}

static void copy_source(struct request *request) {
    if (request->copy) return;
    char *end = request->copy = allocate(request->size);
    for (size_t i = 0; i < request->local_count; i++)
        end = mempcpy(end, request->local[i].iov_base, request->local[i].iov_len);
    request->local[0] = (struct iovec){request->copy, request->size};
    request->local_count = 1;
}

static void complete_request(struct endpoint *endpoint, struct request *request, int error) {
    static const uint64_t flags[KINDS] = {FI_RMA | FI_READ, FI_RMA | FI_WRITE, FI_MSG | FI_SEND};
    if (request->completed) return;
    request->completed = true;
    if (request->flags & FI_COMPLETION) return_context(endpoint, request->context);
    else if (!error) return;
    struct fi_cq_err_entry entry = {
        .op_context = request->context, .flags = flags[request->kind], .err = error};
    complete(endpoint->transmit_queue, entry, FI_ADDR_NOTAVAIL);
}

static void discard(struct endpoint *endpoint, struct request *request) {
    TAILQ_REMOVE(&endpoint->requests, request, link);
    endpoint->request_count--;
    endpoint->domain->counters.in_flight[request->kind]--;
    free(request->copy);
    free(request);
}

static void fail(struct endpoint *endpoint, struct request *request, int error) {
    endpoint->domain->counters.failed++;
    complete_request(endpoint, request, error);
    if (!endpoint->domain->offer->connected) return;
    for (struct request *later = request; (later = TAILQ_NEXT(later, link));)
        if (later->peer == request->peer) later->error = FI_ECANCELED;
}

static int transmit(struct endpoint *endpoint, struct request *request) {
    int error = wire_check(request);
    if (error) return error;
    request->transmitted = true;
    bool awaits_delivery = request->flags & FI_DELIVERY_COMPLETE && !lies_about(LIE_DELIVERY);
    if (request->kind != READ && !awaits_delivery && request->size <= MAX_EARLY_COMPLETION) {
        copy_source(request);
        complete_request(endpoint, request, 0);
    }
    return 0;
}

/* Takes a request as far as it may go. Gives FI_EAGAIN unless it is delivered or has failed. */
static int advance(struct endpoint *endpoint, struct request *request, uint64_t now) {
    struct peer *peer = request->peer;
    if (request->error) return request->error;
    if (!request->transmitted) {
        if (now < request->transmit_at || must_wait(endpoint, request, peer->untransmitted))
            return FI_EAGAIN;
        int error = transmit(endpoint, request);
        if (error) return error;
    }
    if (now < request->deliver_at || must_wait(endpoint, request, peer->undelivered))
        return FI_EAGAIN;
    int error = wire_deliver(endpoint, request);
    if (error == FI_EAGAIN) request->deliver_at = now + FULL_INBOX_RETRY_NS;
    if (!error && peer->undelivered.all) endpoint->domain->counters.overtaking++;
    return error;
}

/* Goes through the requests in the order of posting, and brings the domain's `next_due` forward. */
static void advance_all(struct endpoint *endpoint, uint64_t now) {
    struct request *request, *next;
    TAILQ_FOREACH(request, &endpoint->requests, link)
        request->peer->untransmitted = request->peer->undelivered = (struct predecessors){0};

    for (request = TAILQ_FIRST(&endpoint->requests); request; request = next) {
        next = TAILQ_NEXT(request, link);
        int status = advance(endpoint, request, now);
        if (status != FI_EAGAIN) {
            if (status == 0) complete_request(endpoint, request, 0);
            else fail(endpoint, request, status);
            discard(endpoint, request);
            continue;
        }
        add_predecessor(&request->peer->undelivered, endpoint, request);
        if (!request->transmitted)
            add_predecessor(&request->peer->untransmitted, endpoint, request);
        /* A request that is overdue waits for an earlier one, whose time counts instead. */
        uint64_t due = request->transmitted ? request->deliver_at : request->transmit_at;
        if (due > now && due < endpoint->domain->next_due) endpoint->domain->next_due = due;
    }
}

void card_progress(struct domain *domain) {
    uint64_t now = now_ns();
    if (now < domain->next_due) return;
    domain->next_due = UINT64_MAX;
    FOR_EACH_ENDPOINT(endpoint, domain) advance_all(endpoint, now);
}

/* Most stages take no time, so that tests stay fast and a delayed request is overtaken at once. */
static uint64_t random_delay(struct domain *domain, uint64_t longest) {
    return random_next(&domain->random) % 4 ? 0 : random_next(&domain->random) % (longest + 1);
}

static void count(struct counters *counters, const struct request *request) {
    enum kind kind = request->kind;
    counters->requests[kind]++;
    counters->bytes[kind] += request->size;
    if (++counters->in_flight[kind] > counters->most_in_flight[kind])
        counters->most_in_flight[kind] = counters->in_flight[kind];
    counters->injected += !!(request->flags & FI_INJECT);
    counters->fenced += !!(request->flags & FI_FENCE);
    counters->delivery_complete += !!(request->flags & FI_DELIVERY_COMPLETE);
    counters->with_data += !!(request->flags & FI_REMOTE_CQ_DATA);
}

void card_submit(struct endpoint *endpoint, struct request *request) {
    struct domain *domain = endpoint->domain;
    if (request->flags & FI_INJECT) copy_source(request);
    /* Messages are quicker, since the fault to provoke is a message that overtakes data. */
    uint64_t longest = settings()->delay_ns / (request->kind == SEND ? 10 : 1);
    request->transmit_at = now_ns() + random_delay(domain, longest / 4);
    request->deliver_at = request->transmit_at + random_delay(domain, longest);
    TAILQ_INSERT_TAIL(&endpoint->requests, request, link);
    endpoint->request_count++;
    count(&domain->counters, request);

    uint64_t due_before = domain->next_due;
    domain->next_due = 0;
    card_progress(domain);
    if (domain->next_due < due_before) pthread_cond_signal(&domain->rescheduled);
}

void card_flush(struct endpoint *endpoint) {
    for (struct request *request; (request = TAILQ_FIRST(&endpoint->requests));) {
        if (request->transmitted && request->copy && !request->error)
            wire_deliver(endpoint, request);
        discard(endpoint, request);
    }
}

static void *run_card(void *argument) {
    struct domain *domain = argument;
    pthread_mutex_lock(&domain->lock);
    while (!domain->stopping) {
        card_progress(domain);
        struct timespec due = {domain->next_due / 1000000000, domain->next_due % 1000000000};
        pthread_cond_clockwait(&domain->rescheduled, &domain->lock, CLOCK_MONOTONIC, &due);
    }
    pthread_mutex_unlock(&domain->lock);
    return NULL;
}

void card_start(struct domain *domain) {
    pthread_cond_init(&domain->rescheduled, NULL);
    /* The thread must not take the program's signals. */
    sigset_t every, before;
    sigfillset(&every);
    pthread_sigmask(SIG_SETMASK, &every, &before);
    REQUIRE(pthread_create(&domain->thread, NULL, run_card, domain) == 0, "cannot start a thread");
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(domain->thread, "card");
}

void card_stop(struct domain *domain) {
    pthread_mutex_lock(&domain->lock);
    domain->stopping = true;
    pthread_cond_signal(&domain->rescheduled);
    pthread_mutex_unlock(&domain->lock);
    pthread_join(domain->thread, NULL);
}
