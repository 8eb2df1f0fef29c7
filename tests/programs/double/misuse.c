/* Writes to its own endpoint through libfabric, with one mistake or with "none".
 *
 * misuse MISTAKE */
#include <assert.h>
#include <stdbool.h>
#include <string.h>
#include <sys/resource.h>

#include <rdma/fi_cm.h>
#include <rdma/fi_endpoint.h>
#include <rdma/fi_errno.h>
#include <rdma/fi_rma.h>

enum { SIZE = 256 };

static const char *mistake;
static struct fi_info *info;
static struct fid_domain *domain;
static struct fid_ep *endpoint;
static struct fid_cq *queue;
static fi_addr_t self;

static bool makes(const char *name) {
    return strcmp(mistake, name) == 0;
}

static void open_endpoint(void) {
    struct fid_fabric *fabric;
    struct fid_av *vector;
    struct fi_info *hints = fi_allocinfo();
    hints->mode = FI_CONTEXT2;
    hints->domain_attr->mr_mode =
        FI_MR_LOCAL | FI_MR_VIRT_ADDR | FI_MR_ALLOCATED | FI_MR_PROV_KEY | FI_MR_ENDPOINT;
    assert(fi_getinfo(FI_VERSION(1, 17), NULL, NULL, 0, hints, &info) == 0);
    assert(fi_fabric(info->fabric_attr, &fabric, NULL) == 0);
    assert(fi_domain(fabric, info, &domain, NULL) == 0);
    assert(fi_av_open(domain, &(struct fi_av_attr){0}, &vector, NULL) == 0);
    assert(fi_cq_open(domain, &(struct fi_cq_attr){0}, &queue, NULL) == 0);
    assert(fi_endpoint(domain, info, &endpoint, NULL) == 0);
    assert(fi_ep_bind(endpoint, &vector->fid, 0) == 0);
    assert(fi_ep_bind(endpoint, &queue->fid, FI_TRANSMIT | FI_RECV) == 0);
    assert(fi_enable(endpoint) == 0);

    char name[64];
    assert(fi_getname(&endpoint->fid, name, &(size_t){sizeof name}) == 0);
    assert(fi_av_insert(vector, name, 1, &self, 0, NULL) == 1);
}

static struct fid_mr *register_memory(char *bytes, uint64_t access, uint64_t key) {
    struct fid_mr *region;
    assert(fi_mr_reg(domain, bytes, SIZE, access, 0, key, 0, &region, NULL) == 0);
    if (info->domain_attr->mr_mode & FI_MR_ENDPOINT) {
        assert(fi_mr_bind(region, &endpoint->fid, 0) == 0);
        assert(makes("enable") || fi_mr_enable(region) == 0);
    }
    return region;
}

int main(int count, char **arguments) {
    assert(count == 2);
    mistake = arguments[1];
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    open_endpoint();

    static char source[SIZE + 1] = "text", target[SIZE];
    void *descriptor = fi_mr_desc(register_memory(source, FI_WRITE, 1));
    uint64_t key = fi_mr_key(register_memory(target, FI_REMOTE_WRITE, 2));
    bool by_address = info->domain_attr->mr_mode & FI_MR_VIRT_ADDR && !makes("address");
    struct fi_context2 context;
    struct fi_msg_rma write = {
        .msg_iov = &(struct iovec){source + makes("bounds"), SIZE},
        .desc = makes("descriptor") ? NULL : &descriptor,
        .iov_count = 1,
        .addr = self,
        .rma_iov =
            &(struct fi_rma_iov){by_address ? (uintptr_t)target : 0, SIZE, key + makes("key")},
        .rma_iov_count = 1,
        .context = makes("context") ? NULL : &context,
    };
    assert(fi_writemsg(endpoint, &write, makes("inject") ? FI_INJECT : FI_DELIVERY_COMPLETE) == 0);

    struct fi_cq_entry entry;
    ssize_t status;
    while ((status = fi_cq_read(queue, &entry, 1)) == -FI_EAGAIN) {}
    assert(status == 1 && entry.op_context == &context && strcmp(target, "text") == 0);
    if (makes("close")) fi_close(&endpoint->fid);
    return 0;
}
