/* Fabrics and domains, the report of a domain's counters, and the end of the process. */
#include "double.h"

#include <inttypes.h>
#include <sys/mman.h>
#include <sys/prctl.h>

static LIST_HEAD(, domain) domains;
static pthread_mutex_t domains_lock = PTHREAD_MUTEX_INITIALIZER;
/* The process that opened them. A forked child has copies, but no card. */
static _Atomic pid_t owner;

/* Appends one line. The buffer holds all of it, so lines of different processes do not mix. */
static void report(const struct domain *domain) {
    if (!settings()->report) return;
    FILE *file = fopen(settings()->report, "ae");
    REQUIRE(file, "cannot open %s: %m", settings()->report);
    const struct counters *counted = &domain->counters;
    const char *rank = getenv("GASPI_RANK"), *kinds[KINDS] = {"read", "write", "send"};
    fprintf(file, "rank=%s card=%u fabric=%s api=%u.%u", rank ? rank : "0", domain->card,
            domain->offer->fabric, FI_MAJOR(domain->api_version), FI_MINOR(domain->api_version));
    for (int kind = 0; kind < KINDS; kind++) {
        fprintf(file, " %ss=%" PRIu64, kinds[kind], counted->requests[kind]);
        fprintf(file, " %s_bytes=%" PRIu64, kinds[kind], counted->bytes[kind]);
        fprintf(file, " most_%ss_in_flight=%" PRIu64, kinds[kind], counted->most_in_flight[kind]);
    }
#define PRINT(name) fprintf(file, " " #name "=%" PRIu64, counted->name)
    PRINT(injected), PRINT(fenced), PRINT(delivery_complete), PRINT(with_data);
    PRINT(overtaking), PRINT(failed), PRINT(endpoints);
    fputc('\n', file);
    fclose(file);
}

static int close_domain(struct fid *handle) {
    struct domain *domain = (struct domain *)handle;
    {
        LOCK(domain);
        REQUIRE(domain->children == 0, "a domain is closed before the objects made from it");
    }
    pthread_mutex_lock(&domains_lock);
    LIST_REMOVE(domain, link);
    pthread_mutex_unlock(&domains_lock);
    card_stop(domain);
    report(domain);
    munmap(domain->shared, sizeof *domain->shared);
    close(domain->file.descriptor);
    fi_freeinfo(domain->info);
    free(domain);
    return 0;
}

__attribute__((destructor)) static void unload(void) {
    if (owner != getpid()) return;
    struct domain *domain;
    pthread_mutex_lock(&domains_lock);
    LIST_FOREACH(domain, &domains, link) {
        pthread_mutex_lock(&domain->lock);
        FOR_EACH_ENDPOINT(endpoint, domain) card_flush(endpoint);
        report(domain);
        pthread_mutex_unlock(&domain->lock);
    }
    bool in_use = !LIST_EMPTY(&domains);
    pthread_mutex_unlock(&domains_lock);
    if (in_use && settings()->offers->unloads_at_exit) {
        forbid_calls();
        /* Time for a thread that still polls to show itself. */
        usleep(20000);
    }
}

static int share_memory(struct domain *domain) {
    int file = memfd_create("libfabric-double", MFD_CLOEXEC);
    if (file < 0) return -errno;
    REQUIRE(ftruncate(file, sizeof *domain->shared) == 0, "ftruncate: %m");
    domain->shared =
        mmap(NULL, sizeof *domain->shared, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    REQUIRE(domain->shared != MAP_FAILED, "mmap: %m");
    domain->file = share_file(file);

    pthread_mutexattr_t robust;
    pthread_mutexattr_init(&robust);
    pthread_mutexattr_setpshared(&robust, PTHREAD_PROCESS_SHARED);
    pthread_mutexattr_setrobust(&robust, PTHREAD_MUTEX_ROBUST);
    for (int i = 0; i < MAX_ENDPOINTS; i++)
        pthread_mutex_init(&domain->shared->inboxes[i].senders, &robust);
    /* Under Yama, this lets the other children of the launcher play the card. */
    prctl(PR_SET_PTRACER, getppid());
    return 0;
}

static int open_domain(struct fid_fabric *fabric, struct fi_info *info, struct fid_domain **opened,
                       void *context) {
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = close_domain};
    static struct fi_ops_domain calls = {
        .size = sizeof calls,
        .av_open = open_address_vector,
        .cq_open = open_completion_queue,
        .endpoint = open_endpoint,
    };
    unsigned card;
    const struct offer *offer = identify(info, &card);
    if (settings()->cards[card] == CARD_BROKEN) return -FI_EIO;
    REQUIRE((info->domain_attr->mr_mode & offer->mr_mode) == offer->mr_mode,
            "fi_domain: mr_mode lacks a bit that %s needs", offer->provider);

    struct domain *domain = allocate(sizeof *domain);
    int status = share_memory(domain);
    if (status != 0) {
        free(domain);
        return status;
    }
    domain->handle =
        (struct fid_domain){{FI_CLASS_DOMAIN, context, &base_calls}, &calls, &memory_calls};
    domain->offer = offer;
    domain->info = fi_dupinfo(info);
    domain->card = card;
    domain->api_version = fabric->api_version;
    domain->random = settings()->seed * MAX_CARDS + card;
    pthread_mutex_init(&domain->lock, NULL);
    card_start(domain);

    owner = getpid();
    pthread_mutex_lock(&domains_lock);
    LIST_INSERT_HEAD(&domains, domain, link);
    pthread_mutex_unlock(&domains_lock);
    *opened = &domain->handle;
    return 0;
}

static int close_fabric(struct fid *handle) {
    free(handle);
    return 0;
}

int fi_fabric(struct fi_fabric_attr *attr, struct fid_fabric **opened, void *context) {
    static struct fi_ops base_calls = {.size = sizeof base_calls, .close = close_fabric};
    static struct fi_ops_fabric calls = {
        .size = sizeof calls, .domain = open_domain, .trywait = try_wait};
    struct fid_fabric fabric = {{FI_CLASS_FABRIC, context, &base_calls}, &calls, attr->api_version};
    *opened = duplicate(&fabric, sizeof fabric);
    return 0;
}
