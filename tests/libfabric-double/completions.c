/* Reporting that a request or a receive has ended, and giving its context back. */
#include "double.h"

enum { BORROWED = 0xa5 };

static size_t context_size(const struct endpoint *endpoint) {
    return endpoint->domain->offer->mode & FI_CONTEXT2 ? sizeof(struct fi_context2) : 0;
}

void borrow_context(struct endpoint *endpoint, void *context) {
    if (context_size(endpoint) == 0) return;
    REQUIRE(context, "a request has no context, although the mode has FI_CONTEXT2");
    memset(context, BORROWED, context_size(endpoint));
}

void return_context(struct endpoint *endpoint, void *context) {
    unsigned char *bytes = context;
    for (size_t i = 0; i < context_size(endpoint); i++) {
        REQUIRE(bytes[i] == BORROWED, "a context was changed or shared before its completion");
        bytes[i] = 0;
    }
}

void wake_reader(struct completion_queue *queue) {
    queue->armed = false;
    REQUIRE(write(queue->pipe[1], "", 1) == 1 || errno == EAGAIN, "waking a reader: %m");
}

void complete(struct completion_queue *queue, struct fi_cq_err_entry entry, fi_addr_t source) {
    struct completion *completion = allocate(sizeof *completion);
    completion->entry = entry;
    completion->source = source;
    STAILQ_INSERT_TAIL(&queue->completions, completion, link);
    if (queue->armed) wake_reader(queue);
}
