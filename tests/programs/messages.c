/* The rules for single messages, between ranks 0 and 1.
 *
 * usage: messages huge|truncate|cancel|probe|synchronous
 */
#include <sys/mman.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

/* One for each protocol: inline, eager, in fragments, by rendezvous. */
static const int LENGTHS[] = {1, 100, 3000, 40000, 3 << 20};
enum { LENGTH_COUNT = sizeof LENGTHS / sizeof *LENGTHS };

static void send_filled(int length, int tag) {
    unsigned char *bytes = malloc(length + 1);
    fill(bytes, length, tag);
    MPI_Send(bytes, length, MPI_BYTE, 1, tag, WORLD);
    free(bytes);
}

static void receive_filled(int length, int tag) {
    unsigned char *bytes = guarded(length);
    MPI_Recv(bytes, length, MPI_BYTE, 0, tag, WORLD, MPI_STATUS_IGNORE);
    verify(bytes, length, tag);
    free(bytes);
}

static void huge(void) {
    const int words = (1 << 29) + 12345;
    const size_t length = (size_t)words * 8;
    unsigned char *bytes = mmap(NULL, length, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    CHECK(bytes != MAP_FAILED, "no memory for %zu bytes", length);
    madvise(bytes, length, MADV_HUGEPAGE); /* page faults would take most of the time */
    if (rank == 0) {
        fill(bytes, length, 4);
        MPI_Send(bytes, words, MPI_UINT64_T, 1, 0, WORLD);
    } else {
        MPI_Status status;
        int count;
        MPI_Recv(bytes, words, MPI_UINT64_T, 0, 0, WORLD, &status);
        MPI_Get_count(&status, MPI_UINT64_T, &count);
        CHECK(count == words, "%d words came for %d", count, words);
        verify(bytes, length, 4);
    }
}

static void truncate_one(int length, int room, int posted_first) {
    if (rank == 0) {
        if (posted_first) MPI_Barrier(WORLD);
        send_filled(length, 1);
        send_filled(length, 2);
        return;
    }
    unsigned char *bytes = guarded(length);
    MPI_Request request;
    int class;
    if (!posted_first) MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
    MPI_Irecv(bytes, room, MPI_BYTE, 0, 1, WORLD, &request);
    if (posted_first) MPI_Barrier(WORLD);
    MPI_Error_class(MPI_Wait(&request, MPI_STATUS_IGNORE), &class);
    CHECK(class == MPI_ERR_TRUNCATE, "%d bytes into %d gave error class %d", length, room, class);
    receive_filled(length, 2); /* the rest of the long message must not spoil the next */
    verify_untouched(bytes + room, length + GUARD - room);
    free(bytes);
}

static void truncation(void) {
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0; i < LENGTH_COUNT; i++)
        for (int posted_first = 0; posted_first < 2; posted_first++) {
            truncate_one(LENGTHS[i], 0, posted_first);
            truncate_one(LENGTHS[i], LENGTHS[i] / 3, posted_first);
            truncate_one(LENGTHS[i], LENGTHS[i] - 1, posted_first);
        }
}

static int cancelled(MPI_Request *request) {
    MPI_Status status;
    int flag;
    MPI_Cancel(request);
    MPI_Wait(request, &status);
    MPI_Test_cancelled(&status, &flag);
    return flag;
}

static void cancel(void) {
    for (int i = 0; i < LENGTH_COUNT; i++) {
        int length = LENGTHS[i];
        if (rank == 0) {
            MPI_Barrier(WORLD);
            send_filled(length, 1);
            send_filled(length, 2);
            continue;
        }
        unsigned char *bytes = guarded(length);
        MPI_Request request;
        MPI_Irecv(bytes, length, MPI_BYTE, i % 2 ? MPI_ANY_SOURCE : 0, 1, WORLD, &request);
        CHECK(cancelled(&request), "a receive that nothing matched was not cancelled");
        MPI_Barrier(WORLD);
        receive_filled(length, 1);
        verify_untouched(bytes, length);

        /* A cancel that may come too late: either the receive or the cancel succeeds, whole. */
        MPI_Probe(0, 2, WORLD, MPI_STATUS_IGNORE);
        MPI_Irecv(bytes, length, MPI_BYTE, 0, 2, WORLD, &request);
        if (cancelled(&request)) receive_filled(length, 2);
        else verify(bytes, length, 2);
        free(bytes);
    }
}

static void probe(void) {
    MPI_Status status;
    int found;
    MPI_Iprobe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &found, &status);
    CHECK(!found, "a probe found a message before any was sent");
    MPI_Barrier(WORLD);
    for (int tag = 0; tag < LENGTH_COUNT; tag++) {
        if (rank == 0) {
            send_filled(LENGTHS[tag], tag);
            continue;
        }
        do MPI_Iprobe(0, tag, WORLD, &found, &status);
        while (!found);
        CHECK(bytes_in(&status) == LENGTHS[tag], "a probe gave %d bytes", bytes_in(&status));
        MPI_Probe(MPI_ANY_SOURCE, MPI_ANY_TAG, WORLD, &status);
        CHECK(status.MPI_SOURCE == 0 && status.MPI_TAG == tag, "a second probe found another message");
        receive_filled(LENGTHS[tag], tag);
    }
}

static void synchronous(void) {
    for (int length = 0; length <= 100; length += 100) {
        unsigned char bytes[100];
        if (rank == 0) {
            MPI_Request request;
            int done;
            fill(bytes, length, 1);
            MPI_Issend(bytes, length, MPI_BYTE, 1, 1, WORLD, &request);
            MPI_Barrier(WORLD); /* rank 1 has seen the message */
            MPI_Test(&request, &done, MPI_STATUS_IGNORE);
            CHECK(!done, "a synchronous send ended before its receive began");
            MPI_Barrier(WORLD);
            MPI_Wait(&request, MPI_STATUS_IGNORE);
        } else {
            MPI_Probe(0, 1, WORLD, MPI_STATUS_IGNORE);
            MPI_Barrier(WORLD);
            MPI_Barrier(WORLD);
            receive_filled(length, 1);
        }
    }
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    CHECK(argc == 2 && size == 2, "this needs two ranks and one argument");
    if (!strcmp(argv[1], "huge")) huge();
    else if (!strcmp(argv[1], "truncate")) truncation();
    else if (!strcmp(argv[1], "cancel")) cancel();
    else if (!strcmp(argv[1], "probe")) probe();
    else if (!strcmp(argv[1], "synchronous")) synchronous();
    else CHECK(0, "no such case: %s", argv[1]);
    if (rank == 1) puts("ok");
    return MPI_Finalize();
}
