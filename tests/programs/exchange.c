/* A byte-checked exchange between all ranks, repeatable from a seed.
 *
 * usage: exchange [--seed N] [--rounds N] [--max BYTES]
 *
 * First, messages of the sizes around each power of two up to --max travel round the ring. Then,
 * in each round, every rank sends every rank a few messages of random sizes, tags and modes, which
 * are received in a random order, with and without wildcards. Rank 0 prints "exchange ok".
 */
#include "check.h"

enum { MOST_PER_PAIR = 6, TAGS = 3 };
static uint64_t seed = 1;
static long rounds = 12, largest = 1 << 20;

/* One message. Both of its ends work out the same description from the seed. */
struct message {
    int length, tag, synchronous;
    uint64_t key;
};

/* What one rank sends another in a round, in the order of sending. */
struct stream {
    int count, taken[MOST_PER_PAIR];
    struct message messages[MOST_PER_PAIR];
};

struct receive {
    int source, tag, room;
    unsigned char *buffer;
    MPI_Status status;
};

/* A round keeps to one style of wildcard, so that no receive can starve another. */
enum style { NAMED_SOURCE, ANY_SOURCE, ANY_SOURCE_AND_TAG, STYLES };
enum timing { POSTED_EARLY, POSTED_LATE, BLOCKING, PROBED, TIMINGS };

static void pass_round_the_ring(int length) {
    int next = (rank + 1) % size, previous = (rank + size - 1) % size, skew = length % 7;
    unsigned char *out = malloc(length + skew + 1), *in = guarded(length + skew);
    MPI_Request request;
    MPI_Status status;
    fill(out + skew, length, seed + length + rank);
    MPI_Irecv(in + skew, length, MPI_BYTE, previous, 0, MPI_COMM_WORLD, &request);
    if (rank != 0) MPI_Wait(&request, &status);
    MPI_Send(out + skew, length, MPI_BYTE, next, 0, MPI_COMM_WORLD);
    memset(out + skew, 0, length); /* the buffer is the sender's again */
    if (rank == 0) MPI_Wait(&request, &status);
    CHECK(bytes_in(&status) == length, "%d bytes came for %d", bytes_in(&status), length);
    verify(in + skew, length, seed + length + previous);
    verify_untouched(in + skew + length, GUARD);
    free(out);
    free(in);
}

/* Limits lie at powers of two, or a header's length below one. */
static void sweep_sizes(void) {
    static const int offsets[] = {-64, -33, -32, -17, -16, -1, 0, 1};
    for (long power = 1; power <= largest; power *= 2)
        for (size_t i = 0; i < sizeof offsets / sizeof *offsets; i++)
            if (power + offsets[i] >= power / 2) pass_round_the_ring(power + offsets[i]);
    MPI_Barrier(MPI_COMM_WORLD);
}

static struct stream plan_stream(int round, int source, int destination) {
    uint64_t state = seed << 40 ^ (uint64_t)round << 24 ^ source << 12 ^ destination;
    struct stream stream = {.count = draw(&state) % (MOST_PER_PAIR + 1)};
    for (int i = 0; i < stream.count; i++) {
        struct message *message = &stream.messages[i];
        long limit = largest >> draw(&state) % 20; /* every magnitude is as likely */
        message->length = draw(&state) % (limit + 1);
        message->tag = draw(&state) % TAGS;
        message->synchronous = draw(&state) % 4 == 0;
        message->key = draw(&state);
    }
    return stream;
}

/* MPI's order: a receive gets the earliest message of the stream that it matches. */
static const struct message *take(struct stream *stream, int tag) {
    for (int i = 0; i < stream->count; i++)
        if (!stream->taken[i] && (tag == MPI_ANY_TAG || tag == stream->messages[i].tag)) {
            stream->taken[i] = 1;
            return &stream->messages[i];
        }
    return NULL;
}

/* Lists receives that together take all of a round's messages, and returns how many. */
static int plan_receives(int round, enum style style, uint64_t *state, struct receive *receives) {
    struct stream *streams = malloc(size * sizeof *streams);
    int total = 0, longest = 0;
    for (int source = 0; source < size; source++) {
        streams[source] = plan_stream(round, source, rank);
        total += streams[source].count;
        for (int i = 0; i < streams[source].count; i++)
            if (streams[source].messages[i].length > longest) longest = streams[source].messages[i].length;
    }
    for (int planned = 0; planned < total;) {
        int source = draw(state) % size, tag = draw(state) % TAGS;
        if (style == ANY_SOURCE_AND_TAG || (style == NAMED_SOURCE && draw(state) % 3 == 0)) tag = MPI_ANY_TAG;
        const struct message *message = take(&streams[source], tag);
        if (!message) continue;
        int room = style == NAMED_SOURCE ? message->length : longest;
        if (style != NAMED_SOURCE) source = MPI_ANY_SOURCE;
        receives[planned++] = (struct receive){.source = source, .tag = tag, .room = room, .buffer = guarded(room)};
    }
    free(streams);
    return total;
}

/* Starts a round's sends, peer after peer from a random one, and returns how many. */
static int start_sends(int round, uint64_t *state, unsigned char **buffers, MPI_Request *requests) {
    int count = 0, first = draw(state) % size;
    for (int step = 0; step < size; step++) {
        int peer = (first + step) % size;
        struct stream stream = plan_stream(round, rank, peer);
        for (const struct message *m = stream.messages; m < stream.messages + stream.count; m++, count++) {
            fill(buffers[count] = malloc(m->length + 1), m->length, m->key);
            (m->synchronous ? MPI_Issend : MPI_Isend)(buffers[count], m->length, MPI_BYTE, peer, m->tag,
                                                      MPI_COMM_WORLD, &requests[count]);
        }
    }
    return count;
}

static void post(struct receive *receives, int count, MPI_Request *requests) {
    for (struct receive *r = receives; r < receives + count; r++)
        MPI_Irecv(r->buffer, r->room, MPI_BYTE, r->source, r->tag, MPI_COMM_WORLD, requests++);
}

static void finish(struct receive *r, enum timing timing, MPI_Request *request) {
    MPI_Status probed;
    if (timing == BLOCKING) {
        MPI_Recv(r->buffer, r->room, MPI_BYTE, r->source, r->tag, MPI_COMM_WORLD, &r->status);
    } else if (timing == PROBED) {
        MPI_Probe(r->source, r->tag, MPI_COMM_WORLD, &probed);
        MPI_Recv(r->buffer, bytes_in(&probed), MPI_BYTE, probed.MPI_SOURCE, probed.MPI_TAG, MPI_COMM_WORLD,
                 &r->status);
    } else {
        MPI_Wait(request, &r->status);
    }
}

static void verify_receives(int round, struct receive *receives, int count) {
    struct stream *streams = malloc(size * sizeof *streams);
    for (int source = 0; source < size; source++) streams[source] = plan_stream(round, source, rank);
    for (struct receive *r = receives; r < receives + count; r++) {
        int source = r->status.MPI_SOURCE, length = bytes_in(&r->status);
        CHECK(source >= 0 && source < size && (r->source == source || r->source == MPI_ANY_SOURCE),
              "round %d: a receive from %d got a message from %d", round, r->source, source);
        const struct message *due = take(&streams[source], r->tag);
        CHECK(due && due->tag == r->status.MPI_TAG && due->length == length,
              "round %d: %d bytes with tag %d from %d are out of order", round, length, r->status.MPI_TAG, source);
        verify(r->buffer, length, due->key);
        verify_untouched(r->buffer + length, GUARD);
        free(r->buffer);
    }
    free(streams);
}

static void play_round(int round) {
    enum style style = round % STYLES;
    enum timing timing = round % TIMINGS;
    uint64_t state = ~(seed << 40 ^ (uint64_t)round << 12 ^ rank);
    int most = size * MOST_PER_PAIR;
    struct receive *receives = malloc(most * sizeof *receives);
    unsigned char **buffers = malloc(most * sizeof *buffers);
    MPI_Request *sending = malloc(2 * most * sizeof *sending), *receiving = sending + most;

    int count = plan_receives(round, style, &state, receives);
    if (timing == POSTED_EARLY) post(receives, count, receiving);
    MPI_Barrier(MPI_COMM_WORLD); /* also keeps the last round's wildcards off this round's messages */
    int sent = start_sends(round, &state, buffers, sending);
    if (timing == POSTED_LATE) {
        MPI_Barrier(MPI_COMM_WORLD);
        post(receives, count, receiving);
    }
    for (int i = 0; i < count; i++) finish(&receives[i], timing, &receiving[i]);
    MPI_Waitall(sent, sending, MPI_STATUSES_IGNORE);
    verify_receives(round, receives, count);

    while (sent) free(buffers[--sent]);
    free(receives);
    free(buffers);
    free(sending);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    for (int i = 1; i < argc; i += 2) {
        CHECK(i + 1 < argc, "%s needs a number", argv[i]);
        if (!strcmp(argv[i], "--seed")) seed = atol(argv[i + 1]);
        else if (!strcmp(argv[i], "--rounds")) rounds = atol(argv[i + 1]);
        else if (!strcmp(argv[i], "--max")) largest = atol(argv[i + 1]);
        else CHECK(0, "usage: exchange [--seed N] [--rounds N] [--max BYTES]");
    }
    sweep_sizes();
    for (int round = 0; round < rounds; round++) play_round(round);
    MPI_Barrier(MPI_COMM_WORLD);

    char library[MPI_MAX_LIBRARY_VERSION_STRING];
    int length;
    MPI_Get_library_version(library, &length);
    if (rank == 0) printf("exchange ok: %d ranks on %.*s\n", size, (int)strcspn(library, "\n"), library);
    return MPI_Finalize();
}
