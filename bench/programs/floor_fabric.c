/* The floor over TCP: two processes that play ping-pong with raw libfabric messages on loopback. */
#include "transfers.h"

#include <rdma/fabric.h>
#include <rdma/fi_cm.h>
#include <rdma/fi_domain.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

static struct fid_ep *endpoint;
static struct fid_cq *completions;
static fi_addr_t peer_address;
static size_t inject_size;
static int side_channel, has_received;

static void ok(long result) {
    if (result < 0) fail(fi_strerror(-result));
}

static void progress(void) {
    struct fi_cq_msg_entry entry;
    long count = fi_cq_read(completions, &entry, 1);
    if (count == -FI_EAGAIN) return;
    ok(count);
    has_received |= (entry.flags & FI_RECV) != 0;
}

void synchronise(void) {
    char token = 0;
    require(write(side_channel, &token, 1) == 1, "the other process has gone");
    while (recv(side_channel, &token, 1, MSG_DONTWAIT) != 1) progress();
}

static void ping(size_t size, uint64_t) {
    long result;
    while ((result = size <= inject_size ? fi_inject(endpoint, mailbox, size, peer_address)
                                         : fi_send(endpoint, mailbox, size, NULL, peer_address, NULL)) == -FI_EAGAIN)
        progress();
    ok(result);
}

static void post_receive(void) {
    ok(fi_recv(endpoint, mailbox + HALF, HALF, NULL, FI_ADDR_UNSPEC, NULL));
}

static void await_ping(size_t, uint64_t) {
    while (!has_received) progress();
    has_received = 0;
    post_receive();
}
KERNEL(notify, ping_pong, ping, await_ping)

static const struct kernel kernels[] = {MUTUAL(notify), {0}};

static void connect_endpoints(void) {
    struct fi_info *hints = fi_allocinfo(), *info;
    hints->caps = FI_MSG;
    hints->ep_attr->type = FI_EP_RDM;
    hints->domain_attr->threading = FI_THREAD_DOMAIN;
    hints->domain_attr->data_progress = FI_PROGRESS_MANUAL;
    /* The provider that needs no layer on top was called net before 1.18. */
    hints->fabric_attr->prov_name = strdup(fi_version() < FI_VERSION(1, 18) ? "net" : "tcp");
    ok(fi_getinfo(FI_VERSION(1, 17), "127.0.0.1", NULL, FI_SOURCE, hints, &info));
    while (info->next != NULL && strchr(info->fabric_attr->prov_name, ';') != NULL) info = info->next;
    inject_size = info->tx_attr->inject_size;

    struct fid_fabric *fabric;
    struct fid_domain *domain;
    struct fid_av *addresses;
    ok(fi_fabric(info->fabric_attr, &fabric, NULL));
    ok(fi_domain(fabric, info, &domain, NULL));
    ok(fi_av_open(domain, &(struct fi_av_attr){.type = FI_AV_TABLE}, &addresses, NULL));
    ok(fi_cq_open(domain, &(struct fi_cq_attr){.format = FI_CQ_FORMAT_MSG}, &completions, NULL));
    ok(fi_endpoint(domain, info, &endpoint, NULL));
    ok(fi_ep_bind(endpoint, &addresses->fid, 0));
    ok(fi_ep_bind(endpoint, &completions->fid, FI_SEND | FI_RECV));
    ok(fi_enable(endpoint));

    char name[128] = {0};
    size_t length = sizeof name;
    ok(fi_getname(&endpoint->fid, name, &length));
    require(write(side_channel, name, sizeof name) == sizeof name &&
                recv(side_channel, name, sizeof name, MSG_WAITALL) == sizeof name,
            "the other process has gone");
    require(fi_av_insert(addresses, name, 1, &peer_address, 0, NULL) == 1, "fi_av_insert failed");
}

int main(int argc, char **argv) {
    struct options options = prepare(argc, argv);
    int pair[2];
    require(socketpair(AF_UNIX, SOCK_STREAM, 0, pair) == 0, "socketpair failed");
    pid_t child = fork();
    require(child >= 0, "fork failed");
    rank = child == 0, ranks = 2;
    side_channel = pair[rank];
    close(pair[1 - rank]);

    mailbox = allocate();
    connect_endpoints();
    post_receive();
    serve(options, kernels);
    wait(NULL);
}
