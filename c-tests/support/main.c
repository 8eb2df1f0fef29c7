/* Lists the cases, or runs the named ones as one rank of a job. */
#include "suite.h"

gaspi_rank_t me, ranks, next, previous, last;
const char *case_name = "(start)";

static struct test_case cases[512];
static size_t case_count;
static const char *folder;
static gaspi_config_t default_config;

void add_case(struct test_case added) {
    const char *slash = strrchr(added.file, '/'), *chapter = slash ? slash + 1 : added.file;
    static char names[COUNT(cases)][128];
    if (case_count == COUNT(cases)) abort();
    snprintf(names[case_count], sizeof *names, "%.*s.%s", (int)strcspn(chapter, "."), chapter,
             added.name);
    added.name = names[case_count];
    if (added.traits & DEATHS) added.traits |= OWN_JOB;
    if (added.traits & OWN_JOB) added.traits |= DOWN;
    cases[case_count++] = added;
}

unsigned long parameter(const char *name, unsigned long otherwise) {
    const char *text = getenv(name);
    return text && *text ? strtoul(text, NULL, 0) : otherwise;
}

unsigned long scaled(unsigned long usual) {
    return (usual * parameter("C_TESTS_SCALE", 100) + 99) / 100;
}

const char *scratch_file(const char *name) {
    static char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    return path;
}

static void pass(void) {
    printf("passed %s\n", case_name);
    fflush(stdout);
}

void pass_and_leave(void) {
    pass();
    side_leave();
}

static void delete_leftovers(void) {
    gaspi_segment_id_t ids[255];
    gaspi_number_t count = number(gaspi_segment_num), size;
    OK(gaspi_segment_list(count, ids));
    while (count > 0) OK(gaspi_segment_delete(ids[--count]));
    for (int group = 1; number(gaspi_group_num) > 1; group++)
        if (gaspi_group_size(group, &size) == GASPI_SUCCESS) OK(gaspi_group_delete(group));
    for (int queue = number(gaspi_queue_num); queue > 8;) OK(gaspi_queue_delete(--queue));
}

static void run(const struct test_case *it) {
    case_name = it->name;
    side_keep_alive();
    if (ranks < it->min_ranks) fail(HERE, "it needs %d ranks", it->min_ranks);
    if (it->traits & DOWN) {
        if (is_up()) OK(gaspi_proc_term(BLOCK));
    } else if (!is_up()) {
        start();
    }
    if (me == 0) *shared_word = 0;
    meet();

    it->body();

    if (it->traits & DOWN) {
        meet();
        if (is_up()) OK(gaspi_proc_term(BLOCK));
        OK(gaspi_config_set(default_config));
    } else {
        for (int queue = 0; queue < 8; queue++) OK(gaspi_wait(queue, BLOCK));
        meet();
        check_all_healthy();
        delete_leftovers();
    }
    meet();
    pass();
}

static const struct test_case *find(const char *name) {
    for (size_t i = 0; i < case_count; i++)
        if (strcmp(cases[i].name, name) == 0) return &cases[i];
    fail(HERE, "there is no case %s; --list shows them", name);
}

int main(int argc, char **argv) {
    if (argc == 2 && strcmp(argv[1], "--list") == 0) {
        for (size_t i = 0; i < case_count; i++)
            printf("%s %d %d\n", cases[i].name, cases[i].min_ranks, cases[i].traits);
        return 0;
    }
    if (argc < 3) {
        fprintf(stderr, "usage: %s --list\n       gaspi_run -n N %s EMPTY-FOLDER CASE...\n", *argv,
                *argv);
        return 2;
    }
    folder = argv[1];
    me = parameter("GASPI_RANK", 0);
    ranks = parameter("GASPI_NRANKS", 1);
    last = ranks - 1;
    next = (me + 1) % ranks;
    previous = (me + last) % ranks;
    side_open();
    default_config = current_config();
    for (int i = 2; i < argc; i++) run(find(argv[i]));
    if (is_up()) OK(gaspi_proc_term(BLOCK));
    return 0;
}
