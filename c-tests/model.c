/* Random operations from several threads and ranks, against a plain model of memory.
 *
 * Thread t of every rank forms a team with its own group and target segments. Teams share the
 * queues. In a target segment each rank owns one slice, which only it writes. All that a rank does
 * follows from the seed, so each thread replays its whole team on a model, and posts for real only
 * what its own rank does. C_TESTS_SEED and C_TESTS_CYCLES choose the run. */
#include "support/suite.h"

enum { TEAMS = 3, TARGETS = 2, SLICE = 160 * KIB, MAX_LIST = 6, STEPS = 40 };
/* A team's segments are TEAM_IDS × team + these. The targets come first. */
enum { SOURCE = TARGETS, INBOX, WORDS, ARENA, TEAM_IDS };

struct team {
    int first_id;
    gaspi_group_t group;
    uint64_t state;
    /* The target segments of every rank, and the sources that they are filled from. */
    unsigned char *targets, *sources;
    gaspi_atomic_value_t *words;
    void *heap[TARGETS];
};

struct pieces {
    gaspi_number_t count;
    gaspi_segment_id_t local[MAX_LIST], remote[MAX_LIST];
    gaspi_offset_t from[MAX_LIST], to[MAX_LIST];
    gaspi_size_t size[MAX_LIST];
};
#define FIRST(it, rank) it.local[0], it.from[0], rank, it.remote[0], it.to[0], it.size[0]
#define EVERY(it, rank) it.count, it.local, it.from, rank, it.remote, it.to, it.size

static gaspi_group_t groups[TEAMS];
static unsigned long seed;

static uint64_t below(struct team *team, uint64_t limit) {
    return random_next(&team->state) % limit;
}

/* Spread evenly over the orders of magnitude. */
static gaspi_size_t random_size(struct team *team, gaspi_size_t most) {
    return below(team, (most >> below(team, 16)) + 1);
}

static unsigned char *modelled(struct team *team, int rank, int target) {
    return team->targets + (size_t)(rank * TARGETS + target) * ranks * SLICE;
}

static void compare(const unsigned char *actual, const unsigned char *expected, size_t size,
                    int line) {
    if (memcmp(actual, expected, size) == 0) return;
    size_t at = 0;
    while (at < size - 1 && actual[at] == expected[at]) at++;
    fail(__FILE__, line, "with seed %lu, byte %zu of %zu is %d, not %d", seed, at, size, actual[at],
         expected[at]);
}

/* On each rank the new segment is allocated, on the heap, or inside another segment. */
static void renew_target(struct team *team, int target, bool exists) {
    size_t size = ranks * SLICE;
    char *memory = NULL;
    if (exists) OK(gaspi_segment_delete(team->first_id + target));
    free(team->heap[target]);
    team->heap[target] = NULL;
    for (int rank = 0; rank < ranks; rank++) {
        int kind = below(team, 3), skip = below(team, 64);
        memset(modelled(team, rank, target), 0, size);
        if (rank != me || kind == 0) continue;
        if (kind == 1) memory = team->heap[target] = malloc(size + 64);
        if (kind == 2) memory = (char *)pointer_of(team->first_id + ARENA) + target * (size + 64);
        memset(memory += skip, 0, size);
    }
    OK(gaspi_segment_use(team->first_id + target, memory, size, team->group, BLOCK, 0));
}

static void update_word(struct team *team, int rank, int peer) {
    gaspi_atomic_value_t *word = &team->words[peer * ranks + rank], old;
    gaspi_atomic_value_t value = random_next(&team->state), guess = *word + below(team, 2);
    bool adding = below(team, 2);
    int id = team->first_id + WORDS;
    if (rank == me && adding) POLL(gaspi_atomic_fetch_add(id, 8 * me, peer, value, &old, TEST));
    if (rank == me && !adding)
        OK(gaspi_atomic_compare_swap(id, 8 * me, peer, guess, value, &old, BLOCK));
    if (rank == me) EQUAL(old, *word);
    *word = adding ? *word + value : guess == *word ? value : *word;
}

static void write_pieces(struct team *team, int rank, int peer, gaspi_queue_id_t queue) {
    int form = below(team, 4), words = team->first_id + WORDS;
    struct pieces it = {.count = form < 2 ? 1 : below(team, MAX_LIST + 1)};
    for (gaspi_number_t i = 0; i < it.count; i++) {
        int target = below(team, TARGETS);
        it.local[i] = team->first_id + SOURCE, it.remote[i] = team->first_id + target;
        it.size[i] = random_size(team, SLICE);
        it.from[i] = below(team, SLICE - it.size[i] + 1);
        /* Mostly near the start of the slice, so that writes overlap and their order shows. */
        it.to[i] = rank * SLICE + random_size(team, SLICE - it.size[i]);
        memcpy(modelled(team, peer, target) + it.to[i], team->sources + rank * SLICE + it.from[i],
               it.size[i]);
    }
    if (rank != me) return;
    if (form == 0) POST(queue, gaspi_write(FIRST(it, peer), queue, TEST));
    if (form == 1) POST(queue, gaspi_write_notify(FIRST(it, peer), 0, 1, queue, BLOCK));
    if (form == 2) POST(queue, gaspi_write_list(EVERY(it, peer), queue, BLOCK));
    if (form == 3)
        POST(queue, gaspi_write_list_notify(EVERY(it, peer), words, ranks, 1, queue, TEST));
}

/* A round ends in one of the two ways that make writes visible: notify, or wait and barrier. */
static void write_round(struct team *team, gaspi_notification_t round) {
    bool notifying = below(team, 2);
    int shift = below(team, 8), words = team->first_id + WORDS;
#define QUEUE(peer) (((peer) + shift) % 3)
    for (int rank = 0; rank < ranks; rank++)
        for (int step = below(team, STEPS); step > 0; step--) {
            int peer = below(team, ranks), kind = below(team, 20);
            if (kind == 0 && rank == me) POLL(gaspi_wait(QUEUE(peer), TEST));
            if (kind == 1 || kind == 2) update_word(team, rank, peer);
            if (kind > 2) write_pieces(team, rank, peer, QUEUE(peer));
        }
    for (int peer = 0; notifying && peer < ranks; peer++)
        POST(QUEUE(peer), gaspi_notify(words, peer, me, round, QUEUE(peer), BLOCK));
    for (int queue = 0; !notifying && queue < 3; queue++) OK(gaspi_wait(queue, BLOCK));
    if (!notifying) OK(gaspi_barrier(team->group, BLOCK));
    for (int rank = 0; rank < ranks; rank++) {
        if (notifying) EQUAL(take(words, rank), round);
        for (int target = 0; target < TARGETS; target++)
            compare((unsigned char *)pointer_of(team->first_id + target) + rank * SLICE,
                    modelled(team, me, target) + rank * SLICE, SLICE, __LINE__);
        EQUAL(((gaspi_atomic_value_t *)pointer_of(words))[rank], team->words[me * ranks + rank]);
    }
}

static void read_pieces(struct team *team, int rank) {
    int form = below(team, 4), peer = below(team, ranks), queue = below(team, 3);
    int inbox = team->first_id + INBOX;
    struct pieces it = {.count = form < 2 ? 1 : below(team, MAX_LIST + 1)};
    for (gaspi_number_t i = 0; i < it.count; i++) {
        it.local[i] = inbox, it.remote[i] = team->first_id + below(team, TARGETS);
        it.size[i] = random_size(team, SLICE);
        it.from[i] = i * SLICE + below(team, SLICE - it.size[i] + 1);
        it.to[i] = below(team, ranks) * SLICE;
        it.to[i] += random_size(team, SLICE - it.size[i]);
    }
    if (rank != me) return;
    if (form == 0) POST(queue, gaspi_read(FIRST(it, peer), queue, TEST));
    if (form == 1) POST(queue, gaspi_read_notify(FIRST(it, peer), 0, queue, BLOCK));
    if (form == 2) POST(queue, gaspi_read_list(EVERY(it, peer), queue, BLOCK));
    if (form == 3) POST(queue, gaspi_read_list_notify(EVERY(it, peer), inbox, 0, queue, TEST));
    if (form % 2) EQUAL(take(inbox, 0), 1);
    else OK(gaspi_wait(queue, BLOCK));
    for (gaspi_number_t i = 0; i < it.count; i++)
        compare((unsigned char *)pointer_of(inbox) + it.from[i],
                modelled(team, peer, it.remote[i] - team->first_id) + it.to[i], it.size[i],
                __LINE__);
}

static void play(int index) {
    size_t size = ranks * SLICE;
    struct team team = {
        .first_id = TEAM_IDS * index,
        .group = groups[index],
        .state = seed * TEAMS + index,
        .targets = malloc(ranks * TARGETS * size),
        .sources = malloc(size),
        .words = calloc(ranks * ranks, 8),
    };
    OK(gaspi_segment_alloc(team.first_id + SOURCE, SLICE, 0));
    OK(gaspi_segment_alloc(team.first_id + INBOX, MAX_LIST * SLICE, 0));
    OK(gaspi_segment_alloc(team.first_id + ARENA, TARGETS * (size + 64), 0));
    OK(gaspi_segment_create(team.first_id + WORDS, 8 * ranks, team.group, BLOCK, 1));
    fill(team.sources, size, seed + index);
    memcpy(pointer_of(team.first_id + SOURCE), team.sources + me * SLICE, SLICE);
    for (int target = 0; target < TARGETS; target++) renew_target(&team, target, false);

    for (unsigned round = 1; round <= parameter("C_TESTS_CYCLES", 40); round++) {
        side_keep_alive();
        write_round(&team, round);
        EQUAL(sum(round, team.group), round * ranks);
        for (int rank = 0; rank < ranks; rank++)
            for (int step = below(&team, 6); step > 0; step--) read_pieces(&team, rank);
        POLL(gaspi_barrier(team.group, round % 2 ? BLOCK : 1));
        if (below(&team, 4) == 0) renew_target(&team, below(&team, TARGETS), true);
    }

    for (int target = 0; target < TARGETS; target++) {
        OK(gaspi_segment_delete(team.first_id + target));
        free(team.heap[target]);
    }
    free(team.targets), free(team.sources), free(team.words);
}

CASE(random_operations_match_a_plain_model, 1, DOWN) {
    gaspi_config_t config = current_config();
    seed = parameter("C_TESTS_SEED", 1);
    config.queue_size_max = seed % 2 ? 24 : 1024;
    start_with(config);
    for (int team = 0; team < TEAMS; team++) groups[team] = commit_group(0, ranks, 1);
    in_threads(TEAMS, play);
}
