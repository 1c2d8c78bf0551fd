/* Correct programs that go past the limits of a fabric's library. Rank 0 sends to rank 1.
 *
 * usage: fabric_limits receives|sends|buried|claims COUNT
 *        fabric_limits room|long MEBIBYTES
 *        fabric_limits paused SECONDS
 *
 * Several cases may be given in a row. Rank 0 prints "limits ok".
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

/* The last of many receives is needed first, and a probe works meanwhile. */
static void receives(int count) {
    int *numbers = calloc(count, sizeof *numbers), number = -1, last = count - 1;
    MPI_Request *requests = calloc(count, sizeof *requests);
    for (int at = 0; rank == 1 && at < count; at++)
        MPI_Irecv(&numbers[at], 1, MPI_INT, 0, at == last, WORLD, &requests[at]);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Ssend(&last, 1, MPI_INT, 1, 1, WORLD);
        MPI_Ssend(&last, 1, MPI_INT, 1, 1, WORLD);
        for (int at = 0; at < last; at++) MPI_Send(&at, 1, MPI_INT, 1, 0, WORLD);
    } else if (rank == 1) {
        MPI_Probe(0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        MPI_Recv(&number, 1, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
        EXPECT(number == last);
        for (int at = 0; at < count; at++) CHECK(numbers[at] == at, "%d is at %d", numbers[at], at);
    }
}

/* Starts `count` sends. The one with tag 1 is the last, and rank 1 needs it first. */
static void last_first(int count, int length, int is_claimed) {
    unsigned char *bytes = malloc(length + count);
    MPI_Request *requests = calloc(count, sizeof *requests);
    MPI_Message *messages = calloc(count, sizeof *messages);
    MPI_Status status;
    fill(bytes, length + count, 1);
    for (int at = 0; rank == 0 && at < count; at++)
        (at % 5 ? MPI_Isend : MPI_Issend)(bytes + at, length, MPI_BYTE, 1, at == count - 1, WORLD,
                                          &requests[at]);
    if (rank == 0) MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    for (int at = 0; rank == 1 && is_claimed && at < count; at++) {
        MPI_Mprobe(0, MPI_ANY_TAG, WORLD, &messages[at], &status);
        EXPECT(bytes_in(&status) == length);
    }
    unsigned char *into = malloc(length);
    for (int step = 0; rank == 1 && step < count; step++) {
        int at = (step + count - 1) % count;
        if (is_claimed) MPI_Mrecv(into, length, MPI_BYTE, &messages[at], &status);
        else MPI_Recv(into, length, MPI_BYTE, 0, step == 0, WORLD, &status);
        CHECK(bytes_in(&status) == length && !memcmp(into, bytes + at, length), "message %d", at);
    }
    free(bytes), free(into), free(requests), free(messages);
}

static void sends(int count) { last_first(count, 140000, 0); }

static void buried(int count) { last_first(count, 4, 0), last_first(count, 5000, 0); }

static void claims(int count) { last_first(count, 4, 1), last_first(count, 140000, 1); }

/* Pages that take memory only once they are written. */
static uint64_t *sparse(size_t mebibytes) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
    void *words = mmap(NULL, mebibytes << 20, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(words != MAP_FAILED, "no addresses");
    return words;
}

enum { WORDS_PER_MEBIBYTE = 1 << 17 };

/* Sends `count` words to a receive of `mebibytes`. */
static void transfer(int count, int mebibytes) {
    enum { STEP = 99991 };
    uint64_t *words = sparse(mebibytes);
    MPI_Status status;
    int found;
    for (int at = count - 1; rank == 0 && at >= 0; at -= STEP) words[at] = at + 1;
    if (rank == 0) MPI_Send(words, count, MPI_UINT64_T, 1, 0, WORLD);
    if (rank != 1) return;
    MPI_Probe(0, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &found);
    CHECK(found == count, "a probe finds %d words", found);
    MPI_Recv(words, mebibytes * WORDS_PER_MEBIBYTE, MPI_UINT64_T, 0, 0, WORLD, &status);
    MPI_Get_count(&status, MPI_UINT64_T, &found);
    CHECK(found == count, "%d words have come", found);
    for (int at = count - 1; at >= 0; at -= STEP) CHECK(words[at] == at + 1u, "word %d", at);
}

static void room(int mebibytes) { transfer(10, mebibytes); }

static void long_message(int mebibytes) { transfer(mebibytes * WORDS_PER_MEBIBYTE, mebibytes); }

/* Rank 1 is stopped, as by a debugger, before anything has been sent to it. */
static void paused(int seconds) {
    static unsigned char bytes[32 << 10];
    char command[80];
    snprintf(command, sizeof command, "(sleep %d; kill -CONT %d) &", seconds, getpid());
    if (rank == 0) nap(0.5);
    if (rank == 1) EXPECT(system(command) == 0 && raise(SIGSTOP) == 0);
    for (int index = 0; index < 300; index++) {
        if (rank == 0) {
            fill(bytes, sizeof bytes, index);
            MPI_Send(bytes, sizeof bytes, MPI_BYTE, 1, 0, WORLD);
        } else if (rank == 1) {
            MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            verify(bytes, sizeof bytes, index);
        }
    }
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(int); } CASES[] = {
        {"receives", receives}, {"sends", sends},       {"buried", buried}, {"claims", claims},
        {"room", room},         {"long", long_message}, {"paused", paused},
    };
    int ran = 0;
    start(&argc, &argv);
    for (int arg = 1; arg + 1 < argc; arg += 2)
        for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++)
            if (!strcmp(argv[arg], CASES[index].name))
                CASES[index].run(atoi(argv[arg + 1])), ran++, MPI_Barrier(WORLD);
    CHECK(ran > 0 && 2 * ran == argc - 1, "no such case");
    MPI_Finalize();
    if (rank == 0) puts("limits ok");
}
