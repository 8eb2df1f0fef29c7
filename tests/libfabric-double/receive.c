/* Posted receives. A message waits in the inbox, with all behind it, until there is one. */
#include "double.h"

ssize_t post_receive(struct fid_ep *handle, const struct fi_msg *message, uint64_t flags) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    LOCK(endpoint->domain);
    REQUIRE(endpoint->enabled, "a receive comes before fi_enable");
    REQUIRE(endpoint->receive_queue, "a receive on an endpoint without a queue for FI_RECV");
    REQUIRE(message->iov_count == 1, "a receive has %zu buffers, not 1", message->iov_count);
    struct iovec buffer = message->msg_iov[0];
    check_descriptor(endpoint->domain, buffer, message->desc ? message->desc[0] : NULL, FI_RECV);
    if (endpoint->receive_count == endpoint->info->rx_attr->size) return -FI_EAGAIN;

    struct receive *receive = allocate(sizeof *receive);
    receive->buffer = buffer.iov_base;
    receive->size = buffer.iov_len;
    receive->context = message->context;
    receive->multiple = flags & FI_MULTI_RECV;
    borrow_context(endpoint, receive->context);
    TAILQ_INSERT_TAIL(&endpoint->receives, receive, link);
    /* A message may have been waiting for this, and no further one need come to wake the reader. */
    if (endpoint->receive_count++ == 0) receive_arrivals(endpoint);
    return 0;
}

static void release(struct endpoint *endpoint, struct receive *receive) {
    return_context(endpoint, receive->context);
    TAILQ_REMOVE(&endpoint->receives, receive, link);
    endpoint->receive_count--;
    free(receive);
}

ssize_t cancel_receive(struct fid *handle, void *context) {
    struct endpoint *endpoint = (struct endpoint *)handle;
    LOCK(endpoint->domain);
    struct receive *receive;
    TAILQ_FOREACH(receive, &endpoint->receives, link) {
        if (receive->context != context) continue;
        release(endpoint, receive);
        struct fi_cq_err_entry entry = {
            .op_context = context, .flags = FI_MSG | FI_RECV, .err = FI_ECANCELED};
        complete(endpoint->receive_queue, entry, FI_ADDR_NOTAVAIL);
        return 0;
    }
    return -FI_ENOENT;
}

/* Notes in the entry which part of the receive's buffer the message takes. */
static void place_message(struct endpoint *endpoint, struct receive *receive,
                          struct fi_cq_err_entry *entry) {
    entry->op_context = receive->context;
    entry->buf = receive->buffer;
    if (entry->len > receive->size) {
        entry->err = FI_ETRUNC;
        entry->olen = entry->len - receive->size;
        entry->len = receive->size;
    }
    receive->buffer += entry->len;
    receive->size -= entry->len;
    if (receive->multiple && receive->size > 0 && receive->size >= endpoint->min_multi_receive)
        return;
    if (receive->multiple) entry->flags |= FI_MULTI_RECV;
    release(endpoint, receive);
}

void receive_arrivals(struct endpoint *endpoint) {
    for (struct arrival arrival; inbox_peek(endpoint, &arrival);) {
        struct fi_cq_err_entry entry = {
            .flags = arrival.flags, .len = arrival.size, .data = arrival.data};
        if (arrival.flags & FI_MSG) {
            if (TAILQ_EMPTY(&endpoint->receives)) return;
            place_message(endpoint, TAILQ_FIRST(&endpoint->receives), &entry);
        }
        inbox_take(endpoint, &arrival, entry.buf, arrival.flags & FI_MSG ? entry.len : 0);
        bool names_source = endpoint->info->caps & FI_SOURCE;
        complete(endpoint->receive_queue, entry,
                 names_source ? find_peer(endpoint->vector, &arrival.source) : FI_ADDR_NOTAVAIL);
    }
}
