/* Reading a completion queue, and its wait descriptor. That is a pipe, to which the first event
 * after a successful fi_trywait writes. */
#include "double.h"

#include <fcntl.h>

static void progress(struct completion_queue *queue) {
    card_progress(queue->domain);
    FOR_EACH_ENDPOINT(endpoint, queue->domain)
        if (endpoint->enabled && endpoint->receive_queue == queue) receive_arrivals(endpoint);
}

static void remove_first(struct completion_queue *queue) {
    struct completion *first = STAILQ_FIRST(&queue->completions);
    STAILQ_REMOVE_HEAD(&queue->completions, link);
    free(first);
}

static ssize_t read_from(struct fid_cq *handle, void *entries, size_t room, fi_addr_t *sources) {
    struct completion_queue *queue = (struct completion_queue *)handle;
    LOCK(queue->domain);
    progress(queue);
    size_t count = 0;
    struct completion *first;
    for (; (first = STAILQ_FIRST(&queue->completions)) && !first->entry.err && count < room;
         count++) {
        /* Every format is a prefix of the error entry. */
        memcpy((char *)entries + count * queue->entry_size, &first->entry, queue->entry_size);
        if (sources) sources[count] = first->source;
        remove_first(queue);
    }
    if (count > 0) return count;
    return !first ? -FI_EAGAIN : first->entry.err ? -FI_EAVAIL : 0;
}

static ssize_t read_entries(struct fid_cq *handle, void *entries, size_t room) {
    return read_from(handle, entries, room, NULL);
}

static ssize_t read_error(struct fid_cq *handle, struct fi_cq_err_entry *entry,
                          uint64_t flags UNUSED) {
    struct completion_queue *queue = (struct completion_queue *)handle;
    LOCK(queue->domain);
    struct completion *first = STAILQ_FIRST(&queue->completions);
    if (!first || !first->entry.err) return -FI_EAGAIN;
    *entry = first->entry;
    remove_first(queue);
    return 1;
}

static const char *explain(struct fid_cq *handle UNUSED, int error UNUSED, const void *data UNUSED,
                           char *text, size_t room) {
    static const char explanation[] = "the provider has no details";
    if (text) snprintf(text, room, "%s", explanation);
    return explanation;
}

static int signal_queue(struct fid_cq *handle) {
    struct completion_queue *queue = (struct completion_queue *)handle;
    if (queue->pipe[1] < 0) return -FI_ENOSYS;
    return write(queue->pipe[1], "", 1) == 1 || errno == EAGAIN ? 0 : -errno;
}

static bool arm(struct completion_queue *queue) {
    LOCK(queue->domain);
    REQUIRE(queue->pipe[0] >= 0, "fi_trywait on a queue that has no wait object");
    for (char bytes[64]; read(queue->pipe[0], bytes, sizeof bytes) > 0;) {}
    bool signals = queue->domain->offer->wait != WAIT_NEVER_SIGNALS;
    FOR_EACH_ENDPOINT(endpoint, queue->domain)
        if (endpoint->enabled && endpoint->receive_queue == queue) endpoint->inbox->armed = signals;
    progress(queue);
    bool empty = STAILQ_EMPTY(&queue->completions);
    queue->armed |= empty && signals;
    return empty;
}

int try_wait(struct fid_fabric *fabric UNUSED, struct fid **handles, int count) {
    for (int i = 0; i < count; i++) {
        REQUIRE(handles[i]->fclass == FI_CLASS_CQ, "fi_trywait needs completion queues");
        if (!arm((struct completion_queue *)handles[i])) return -FI_EAGAIN;
    }
    return 0;
}

static int control_queue(struct fid *handle, int command, void *argument) {
    struct completion_queue *queue = (struct completion_queue *)handle;
    if (command == FI_GETWAITOBJ) {
        *(enum fi_wait_obj *)argument = queue->pipe[0] < 0 ? FI_WAIT_NONE : FI_WAIT_FD;
        return 0;
    }
    if (command != FI_GETWAIT) return -FI_ENOSYS;
    *(int *)argument = queue->pipe[0];
    return queue->pipe[0] < 0 ? -FI_ENODATA : 0;
}

static int close_queue(struct fid *handle) {
    struct completion_queue *queue = (struct completion_queue *)handle;
    LOCK(queue->domain);
    REQUIRE(queue->users == 0, "a completion queue is closed before its endpoint");
    while (!STAILQ_EMPTY(&queue->completions)) remove_first(queue);
    if (queue->pipe[0] >= 0) close(queue->pipe[0]), close(queue->pipe[1]);
    queue->domain->children--;
    free(queue);
    return 0;
}

static bool offers_wait(const struct domain *domain, enum fi_wait_obj object) {
    if (object != FI_WAIT_FD && object != FI_WAIT_UNSPEC) return false;
    if (domain->offer->wait == WAIT_IF_REMOTE_ONLY)
        return (domain->info->caps & (FI_LOCAL_COMM | FI_REMOTE_COMM)) == FI_REMOTE_COMM;
    return domain->offer->wait != WAIT_REFUSED;
}

int open_completion_queue(struct fid_domain *handle, struct fi_cq_attr *attr,
                          struct fid_cq **opened, void *context) {
    static const size_t entry_sizes[] = {
        [FI_CQ_FORMAT_UNSPEC] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_CONTEXT] = sizeof(struct fi_cq_entry),
        [FI_CQ_FORMAT_MSG] = sizeof(struct fi_cq_msg_entry),
        [FI_CQ_FORMAT_DATA] = sizeof(struct fi_cq_data_entry),
        [FI_CQ_FORMAT_TAGGED] = sizeof(struct fi_cq_tagged_entry),
    };
    static struct fi_ops base_calls = {
        .size = sizeof base_calls, .close = close_queue, .control = control_queue};
    static struct fi_ops_cq calls = {
        .size = sizeof calls,
        .read = read_entries,
        .readfrom = read_from,
        .readerr = read_error,
        .signal = signal_queue,
        .strerror = explain,
    };
    struct domain *domain = (struct domain *)handle;
    LOCK(domain);
    REQUIRE(attr->format < COUNT(entry_sizes), "fi_cq_open: there is no format %d", attr->format);
    struct completion_queue queue = {
        .handle = {{FI_CLASS_CQ, context, &base_calls}, &calls},
        .domain = domain,
        .entry_size = entry_sizes[attr->format],
        .pipe = {-1, -1},
    };
    if (attr->wait_obj != FI_WAIT_NONE) {
        if (!offers_wait(domain, attr->wait_obj)) return -FI_ENOSYS;
        if (pipe2(queue.pipe, O_NONBLOCK | O_CLOEXEC) != 0) return -errno;
    }
    struct completion_queue *kept = duplicate(&queue, sizeof queue);
    STAILQ_INIT(&kept->completions);
    domain->children++;
    *opened = &kept->handle;
    return 0;
}
