#include "workload.h"

enum { WORDS = 32768, MESSAGE_WORDS = 4096, ELEMENTS = 255 };
/* Segment 0 is the library's memory, and segment 1 the program's. */
enum { SEGMENTS = 2, PASSING_SEGMENT = 2 };

struct message {
    uint64_t lane, number, words, text[MESSAGE_WORDS];
};

struct memory {
    struct {
        uint64_t out[WORDS], back[WORDS];
        /* Each of these belongs to one peer. */
        uint64_t scratch[MAX_RANKS][WORDS], mailbox[MAX_RANKS][WORDS], counter[MAX_RANKS];
        struct message message;
    } lane[LANES];
    struct message received;
};

static struct memory *memory[SEGMENTS];
#define AT(member) ((gaspi_offset_t)((char *)&memory[0]->member - (char *)memory[0]))

enum kind kind_named(const char *name) {
    static const char *const names[] = {
        "transfer",  "list",           "notify", "atomic",         "passive",     "barrier",
        "allreduce", "allreduce_user", "commit", "segment_create", "segment_use", "mixed"};
    enum kind kind = 0;
    while (strcmp(names[kind], name) != 0) REQUIRE(kind++ < MIXED, "no kind %s", name);
    return kind;
}

static uint64_t word(uint64_t key, size_t index) { return (key + 1) * 0x9e3779b97f4a7c15u + index; }

static void fill(uint64_t *words, size_t count, uint64_t key) {
    for (size_t i = 0; i < count; i++) words[i] = word(key, i);
}

static void verify(const char *what, int peer, const uint64_t *words, size_t count, uint64_t key) {
    for (size_t i = 0; i < count; i++)
        REQUIRE(words[i] == word(key, i), "%s of rank %d: word %zu of %zu is %lx, not %lx", what,
                peer, i, count, words[i], word(key, i));
}

/* From 1 to `most`, with as many small sizes as large ones. */
static size_t random_size(uint64_t *random, size_t most) {
    size_t limit = most >> next_random(random) % 13;
    return 1 + next_random(random) % (limit ? limit : 1);
}

/* False if the call failed, which only a missing rank may cause. */
static bool went_well(gaspi_return_t result) {
    REQUIRE(result == GASPI_SUCCESS || result == GASPI_ERROR, "a blocking call gave %d", result);
    return result == GASPI_SUCCESS;
}

bool create_segments(void) {
    memory[1] = calloc(1, sizeof(struct memory));
    return went_well(gaspi_segment_create(0, sizeof(struct memory), GASPI_GROUP_ALL, GASPI_BLOCK,
                                          GASPI_MEM_INITIALIZED)) &&
           went_well(gaspi_segment_ptr(0, (gaspi_pointer_t *)&memory[0])) &&
           went_well(gaspi_segment_use(1, memory[1], sizeof(struct memory), GASPI_GROUP_ALL,
                                       GASPI_BLOCK, 0));
}

/* One operation: who does it with whom, and where. */
struct step {
    struct lane *lane;
    int index, peer, segment;
    bool was_dead;
};

static bool reached(const struct step *step, gaspi_return_t result) {
    if (went_well(result)) {
        REQUIRE(!step->was_dead, "a call to dead rank %d succeeded", step->peer);
        return true;
    }
    REQUIRE(has(step->lane->mortal, step->peer), "a call to live rank %d failed", step->peer);
    REQUIRE(has(dead_ranks(), step->peer), "a call failed but rank %d is healthy", step->peer);
    return false;
}

static bool completed(const struct step *step) {
    if (reached(step, gaspi_wait(step->index, GASPI_BLOCK))) return true;
    while (!went_well(gaspi_wait(step->index, GASPI_BLOCK))) {}
    return false;
}

/* Writes to the peer and reads the same bytes back, at once or as lists of two pieces. */
static void write_and_read(const struct step *step, bool as_list) {
    int index = step->index, segment = step->segment;
    size_t words = random_size(&step->lane->random, WORDS), first = words / 2 * 8;
    uint64_t key = next_random(&step->lane->random);
    gaspi_offset_t out = AT(lane[index].out), back = AT(lane[index].back);
    gaspi_offset_t there = AT(lane[index].scratch[me]);
    gaspi_segment_id_t segments[] = {segment, segment};
    gaspi_offset_t outs[] = {out, out + first}, backs[] = {back, back + first};
    gaspi_offset_t theres[] = {there, there + first};
    gaspi_size_t sizes[] = {first, words * 8 - first};

    fill(memory[segment]->lane[index].out, words, key);
    if (as_list)
        OK(gaspi_write_list(2, segments, outs, step->peer, segments, theres, sizes, index,
                            GASPI_BLOCK));
    else
        OK(gaspi_write(segment, out, step->peer, segment, there, words * 8, index, GASPI_BLOCK));
    if (!completed(step)) return;
    if (as_list)
        OK(gaspi_read_list(2, segments, backs, step->peer, segments, theres, sizes, index,
                           GASPI_BLOCK));
    else
        OK(gaspi_read(segment, back, step->peer, segment, there, words * 8, index, GASPI_BLOCK));
    if (completed(step))
        verify("a read", step->peer, memory[segment]->lane[index].back, words, key);
}

static gaspi_notification_id_t arrival_id(int lane, int from) {
    return 2 * (lane * MAX_RANKS + from);
}
static gaspi_notification_id_t receipt_id(int lane, int from) { return arrival_id(lane, from) + 1; }

/* Checks the peer's block, if one has come, and sends the next one, if the last was taken. */
static void exchange_blocks(const struct step *step) {
    struct lane *lane = step->lane;
    int index = step->index, peer = step->peer, segment = step->segment;
    gaspi_notification_t words, receipt;

    OK(gaspi_notify_reset(segment, arrival_id(index, peer), &words));
    if (words) {
        uint64_t key = lane->blocks_in[segment][peer]++;
        verify("a block", peer, memory[segment]->lane[index].mailbox[peer], words, key);
        OK(gaspi_notify(segment, peer, receipt_id(index, me), 1, index, GASPI_BLOCK));
        completed(step);
    }

    OK(gaspi_notify_reset(segment, receipt_id(index, peer), &receipt));
    lane->acknowledged[segment][peer] += receipt;
    if (lane->acknowledged[segment][peer] < lane->blocks_out[segment][peer]) return;
    words = random_size(&lane->random, WORDS);
    fill(memory[segment]->lane[index].out, words, lane->blocks_out[segment][peer]++);
    OK(gaspi_write_notify(segment, AT(lane[index].out), peer, segment, AT(lane[index].mailbox[me]),
                          words * 8, arrival_id(index, me), words, index, GASPI_BLOCK));
    completed(step);
}

static void count_up(const struct step *step) {
    gaspi_atomic_value_t old, before = step->lane->additions[step->segment][step->peer]++;
    gaspi_offset_t counter = AT(lane[step->index].counter[me]);
    gaspi_return_t result =
        before % 2
            ? gaspi_atomic_fetch_add(step->segment, counter, step->peer, 1, &old, GASPI_BLOCK)
            : gaspi_atomic_compare_swap(step->segment, counter, step->peer, before, before + 1,
                                        &old, GASPI_BLOCK);
    if (reached(step, result))
        REQUIRE(old == before, "the counter on rank %d is %lu, not %lu", step->peer, old, before);
}

static void send_message(const struct step *step) {
    struct message *message = &memory[step->segment]->lane[step->index].message;
    message->lane = step->index;
    message->number = step->lane->messages[step->peer]++;
    message->words = random_size(&step->lane->random, MESSAGE_WORDS);
    fill(message->text, message->words, message->number);
    gaspi_size_t size = (char *)&message->text[message->words] - (char *)message;
    reached(step, gaspi_passive_send(step->segment, AT(lane[step->index].message), step->peer, size,
                                     GASPI_BLOCK));
}

void traffic_step(struct lane *lane) {
    struct step step = {lane, lane->index, 0, next_random(&lane->random) % SEGMENTS, false};
    do step.peer = next_random(&lane->random) % ranks;
    while (!has(lane->peers, step.peer));
    step.was_dead = has(dead_ranks(), step.peer);
    switch (lane->kind <= PASSIVE ? lane->kind : next_random(&lane->random) % (PASSIVE + 1)) {
    case TRANSFER: write_and_read(&step, false); break;
    case LIST: write_and_read(&step, true); break;
    case NOTIFY: exchange_blocks(&step); break;
    case ATOMIC: count_up(&step); break;
    default: send_message(&step);
    }
}

static void *run_traffic(void *argument) {
    struct lane *lane = argument;
    while (!lane->stop) traffic_step(lane);
    return NULL;
}

void start_traffic(struct lane *lane) { lane->thread = start_thread(run_traffic, lane); }

void stop_traffic(struct lane *lane) {
    lane->stop = true;
    pthread_join(lane->thread, NULL);
}

static pthread_t receiver;
static atomic_bool receiver_stops;

static void *receive_messages(void *unused) {
    uint64_t expected[LANES][MAX_RANKS] = {{0}};
    for (int segment = 0; !receiver_stops; segment ^= 1) {
        struct message *message = &memory[segment]->received;
        gaspi_rank_t from;
        gaspi_return_t result =
            gaspi_passive_receive(segment, AT(received), &from, sizeof *message, 10);
        if (result == GASPI_TIMEOUT) continue;
        OK(result);
        REQUIRE(from < ranks && message->lane < LANES && message->words <= MESSAGE_WORDS &&
                    message->number == expected[message->lane][from]++,
                "message %lu of rank %d is out of turn", message->number, from);
        verify("a message", from, message->text, message->words, message->number);
    }
    return unused;
}

void start_receiver(void) { receiver = start_thread(receive_messages, NULL); }

void stop_receiver(void) {
    receiver_stops = true;
    pthread_join(receiver, NULL);
}

static bool reduce(bool own_function, gaspi_group_t group, rank_set members, uint64_t *random) {
    size_t count = random_size(random, ELEMENTS);
    long key = next_random(random), mine[ELEMENTS], sum[ELEMENTS] = {0};
    for (size_t i = 0; i < count; i++) mine[i] = (key + i) * only(me);
    bool done = went_well(own_function ? gaspi_allreduce_user(mine, sum, count, sizeof(long),
                                                              add_longs, NULL, group, GASPI_BLOCK)
                                       : gaspi_allreduce(mine, sum, count, GASPI_OP_SUM,
                                                         GASPI_TYPE_LONG, group, GASPI_BLOCK));
    for (size_t i = 0; i < count; i++)
        REQUIRE(sum[i] == (done ? (long)(key + i) * members : 0), "element %zu is %ld", i, sum[i]);
    return done;
}

static bool make_group(rank_set members) {
    gaspi_group_t group = define_group(members);
    bool done = went_well(gaspi_group_commit(group, GASPI_BLOCK)) &&
                went_well(gaspi_barrier(group, GASPI_BLOCK));
    OK(gaspi_group_delete(group));
    return done;
}

static bool make_segment(bool own_memory, gaspi_group_t group, rank_set members, uint64_t *random) {
    static char bytes[1 << 16];
    gaspi_size_t size = random_size(random, sizeof bytes), seen;
    if (!went_well(own_memory
                       ? gaspi_segment_use(PASSING_SEGMENT, bytes, size, group, GASPI_BLOCK, 0)
                       : gaspi_segment_create(PASSING_SEGMENT, size, group, GASPI_BLOCK,
                                              GASPI_MEM_INITIALIZED)))
        return false;
    for (int rank = 0; rank < ranks; rank++) {
        if (!has(members, rank)) continue;
        OK(gaspi_segment_size(PASSING_SEGMENT, rank, &seen));
        REQUIRE(seen == size, "the segment of rank %d has %lu bytes, not %lu", rank, seen, size);
    }
    bool done = went_well(gaspi_barrier(group, GASPI_BLOCK));
    OK(gaspi_segment_delete(PASSING_SEGMENT));
    return done;
}

bool collective_step(enum kind kind, gaspi_group_t group, rank_set members, uint64_t *random) {
    if (kind < BARRIER || kind == MIXED) kind = BARRIER + next_random(random) % (MIXED - BARRIER);
    switch (kind) {
    case BARRIER: return went_well(gaspi_barrier(group, GASPI_BLOCK));
    case ALLREDUCE: return reduce(false, group, members, random);
    case ALLREDUCE_USER: return reduce(true, group, members, random);
    case COMMIT: return make_group(members);
    default: return make_segment(kind == SEGMENT_USE, group, members, random);
    }
}
