/* The calls that post messages and RMA. They all end in post(), which holds them to the rules. */
#include "double.h"

#include <inttypes.h>

/* Not flags of libfabric: the call has no flags of its own, or it never has a completion. */
#define DEFAULT_FLAGS (1ull << 62)
#define SILENT (1ull << 63)

static uint64_t effective_flags(const struct endpoint *endpoint, uint64_t flags) {
    if (flags & SILENT) return flags | FI_INJECT;
    if (flags & DEFAULT_FLAGS) flags |= endpoint->info->tx_attr->op_flags;
    return endpoint->selective ? flags : flags | FI_COMPLETION;
}

static void check_limits(const struct endpoint *endpoint, const struct request *request) {
    const struct offer *offer = endpoint->domain->offer;
    size_t size = request->size, remote_size = 0;
    for (size_t i = 0; i < request->remote_count; i++) remote_size += request->remote[i].len;
    REQUIRE(request->kind == SEND || remote_size == size,
            "an RMA has %zu bytes here and %zu at the target", size, remote_size);
    REQUIRE(size <= endpoint->info->ep_attr->max_msg_size, "%zu bytes pass max_msg_size", size);
    if (request->kind == SEND) {
        REQUIRE(!offer->send_size || size <= offer->send_size, "%s cannot send %zu bytes",
                offer->fabric, size);
        REQUIRE(size <= MAX_SEND, "messages of over %d bytes are not implemented", MAX_SEND);
    }
    if (request->flags & FI_INJECT)
        REQUIRE(request->kind != READ && size <= offer->inject_size,
                "a read or %zu bytes cannot be injected; inject_size is %zu", size,
                offer->inject_size);
    if (request->flags & FI_REMOTE_CQ_DATA)
        REQUIRE(offer->cq_data_size == 8 ||
                    (offer->cq_data_size > 0 && request->data >> 8 * offer->cq_data_size == 0),
                "the completion data %#" PRIx64 " passes cq_data_size, which is %zu", request->data,
                offer->cq_data_size);
}

static ssize_t post(struct fid_ep *handle, enum kind kind, const struct fi_msg_rma *message,
                    uint64_t flags) {
    static const uint64_t accesses[KINDS] = {FI_READ, FI_WRITE, FI_SEND};
    struct endpoint *endpoint = (struct endpoint *)handle;
    struct domain *domain = endpoint->domain;
    LOCK(domain);
    REQUIRE(endpoint->enabled, "a request comes before fi_enable");
    REQUIRE(endpoint->transmit_queue, "a request on an endpoint without a queue for FI_TRANSMIT");
    REQUIRE(endpoint->info->caps & (kind == SEND ? FI_MSG : FI_RMA) &&
                endpoint->info->caps & accesses[kind],
            "the endpoint lacks the capability for a request");
    REQUIRE(message->addr < endpoint->vector->count &&
                !endpoint->vector->peers[message->addr]->removed,
            "the destination %" PRIu64 " is not in the address vector", message->addr);
    REQUIRE(message->iov_count <= MAX_IOVS &&
                message->rma_iov_count <= domain->offer->rma_iov_limit,
            "a request passes iov_limit or rma_iov_limit");
    if (kind == WRITE && flags & FI_REMOTE_CQ_DATA && domain->offer->refuses_write_data)
        return -FI_ENOSYS;

    struct request request = {
        .kind = kind,
        .peer = endpoint->vector->peers[message->addr],
        .flags = effective_flags(endpoint, flags),
        .data = flags & FI_REMOTE_CQ_DATA ? message->data : 0,
        .context = message->context,
        .local_count = message->iov_count,
        .remote_count = message->rma_iov_count,
    };
    for (size_t i = 0; i < request.local_count; i++) {
        request.local[i] = message->msg_iov[i];
        request.size += request.local[i].iov_len;
        if (request.flags & FI_INJECT) continue;
        request.descriptors[i] = message->desc ? message->desc[i] : NULL;
        check_descriptor(domain, request.local[i], request.descriptors[i], accesses[kind]);
    }
    for (size_t i = 0; i < request.remote_count; i++) request.remote[i] = message->rma_iov[i];
    check_limits(endpoint, &request);

    if (endpoint->request_count >= endpoint->info->tx_attr->size) return -FI_EAGAIN;
    if (request.flags & FI_COMPLETION) borrow_context(endpoint, request.context);
    card_submit(endpoint, duplicate(&request, sizeof request));
    return 0;
}

/* Messages */

static ssize_t send_message(struct fid_ep *endpoint, const struct fi_msg *it, uint64_t flags) {
    struct fi_msg_rma message = {it->msg_iov, it->desc, it->iov_count, it->addr,
                                 NULL,        0,        it->context,   it->data};
    return post(endpoint, SEND, &message, flags);
}

static ssize_t send_one(struct fid_ep *endpoint, const void *buffer, size_t size, void *descriptor,
                        uint64_t data, fi_addr_t peer, void *context, uint64_t flags) {
    struct iovec local = {(void *)buffer, size};
    return send_message(endpoint, &(struct fi_msg){&local, &descriptor, 1, peer, context, data},
                        flags);
}

static ssize_t send_plain(struct fid_ep *endpoint, const void *buffer, size_t size,
                          void *descriptor, fi_addr_t peer, void *context) {
    return send_one(endpoint, buffer, size, descriptor, 0, peer, context, DEFAULT_FLAGS);
}

static ssize_t send_vector(struct fid_ep *endpoint, const struct iovec *buffers, void **descriptors,
                           size_t count, fi_addr_t peer, void *context) {
    struct fi_msg message = {buffers, descriptors, count, peer, context, 0};
    return send_message(endpoint, &message, DEFAULT_FLAGS);
}

static ssize_t send_data(struct fid_ep *endpoint, const void *buffer, size_t size, void *descriptor,
                         uint64_t data, fi_addr_t peer, void *context) {
    return send_one(endpoint, buffer, size, descriptor, data, peer, context,
                    DEFAULT_FLAGS | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_plain(struct fid_ep *endpoint, const void *buffer, size_t size,
                            fi_addr_t peer) {
    return send_one(endpoint, buffer, size, NULL, 0, peer, NULL, SILENT);
}

static ssize_t inject_data(struct fid_ep *endpoint, const void *buffer, size_t size, uint64_t data,
                           fi_addr_t peer) {
    return send_one(endpoint, buffer, size, NULL, data, peer, NULL, SILENT | FI_REMOTE_CQ_DATA);
}

static ssize_t receive_plain(struct fid_ep *endpoint, void *buffer, size_t size, void *descriptor,
                             fi_addr_t peer, void *context) {
    struct fi_msg message = {&(struct iovec){buffer, size}, &descriptor, 1, peer, context, 0};
    return post_receive(endpoint, &message, ((struct endpoint *)endpoint)->info->rx_attr->op_flags);
}

struct fi_ops_msg message_calls = {
    .size = sizeof message_calls,
    .recv = receive_plain,
    .recvmsg = post_receive,
    .send = send_plain,
    .sendv = send_vector,
    .sendmsg = send_message,
    .inject = inject_plain,
    .senddata = send_data,
    .injectdata = inject_data,
};

/* RMA */

static ssize_t rma_one(struct fid_ep *endpoint, enum kind kind, const void *buffer,
                       void *descriptor, fi_addr_t peer, struct fi_rma_iov remote, uint64_t data,
                       void *context, uint64_t flags) {
    struct iovec local = {(void *)buffer, remote.len};
    struct fi_msg_rma message = {&local, &descriptor, 1, peer, &remote, 1, context, data};
    return post(endpoint, kind, &message, flags);
}

static ssize_t read_plain(struct fid_ep *endpoint, void *buffer, size_t size, void *descriptor,
                          fi_addr_t peer, uint64_t address, uint64_t key, void *context) {
    struct fi_rma_iov remote = {address, size, key};
    return rma_one(endpoint, READ, buffer, descriptor, peer, remote, 0, context, DEFAULT_FLAGS);
}

static ssize_t read_message(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                            uint64_t flags) {
    return post(endpoint, READ, message, flags);
}

static ssize_t write_plain(struct fid_ep *endpoint, const void *buffer, size_t size,
                           void *descriptor, fi_addr_t peer, uint64_t address, uint64_t key,
                           void *context) {
    struct fi_rma_iov remote = {address, size, key};
    return rma_one(endpoint, WRITE, buffer, descriptor, peer, remote, 0, context, DEFAULT_FLAGS);
}

static ssize_t write_message(struct fid_ep *endpoint, const struct fi_msg_rma *message,
                             uint64_t flags) {
    return post(endpoint, WRITE, message, flags);
}

static ssize_t write_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                          void *descriptor, uint64_t data, fi_addr_t peer, uint64_t address,
                          uint64_t key, void *context) {
    struct fi_rma_iov remote = {address, size, key};
    return rma_one(endpoint, WRITE, buffer, descriptor, peer, remote, data, context,
                   DEFAULT_FLAGS | FI_REMOTE_CQ_DATA);
}

static ssize_t inject_write(struct fid_ep *endpoint, const void *buffer, size_t size,
                            fi_addr_t peer, uint64_t address, uint64_t key) {
    struct fi_rma_iov remote = {address, size, key};
    return rma_one(endpoint, WRITE, buffer, NULL, peer, remote, 0, NULL, SILENT);
}

static ssize_t inject_write_data(struct fid_ep *endpoint, const void *buffer, size_t size,
                                 uint64_t data, fi_addr_t peer, uint64_t address, uint64_t key) {
    struct fi_rma_iov remote = {address, size, key};
    return rma_one(endpoint, WRITE, buffer, NULL, peer, remote, data, NULL,
                   SILENT | FI_REMOTE_CQ_DATA);
}

struct fi_ops_rma rma_calls = {
    .size = sizeof rma_calls,
    .read = read_plain,
    .readmsg = read_message,
    .write = write_plain,
    .writemsg = write_message,
    .inject = inject_write,
    .writedata = write_data,
    .injectdata = inject_write_data,
};
