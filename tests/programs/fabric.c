/* What RDMA and fabrics that match get wrong most easily, between neighbours in a ring.
 *
 * usage: fabric [remap|constant|windows|datatypes|collectives|flood]...
 *        fabric stopped   (three or more ranks on one host)
 *
 * With no argument it runs those of the first line. Rank 0 prints "fabric ok".
 */
#include <signal.h>
#include <sys/mman.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

enum { LARGE = 300000 };
static int next, previous;

static void pass_on(const void *out, void *in, int count, MPI_Datatype type) {
    MPI_Sendrecv(out, count, type, next, 0, in, count, type, previous, 0, WORLD, MPI_STATUS_IGNORE);
}

static unsigned char *map_at(void *address) {
    int flags = MAP_PRIVATE | MAP_ANONYMOUS | (address ? MAP_FIXED : 0);
    void *bytes = mmap(address, LARGE, PROT_READ | PROT_WRITE, flags, -1, 0);
    CHECK(bytes != MAP_FAILED, "no memory");
    return bytes;
}

/* New pages at an old address: a cached registration would move the old pages' bytes. */
static void remap(void) {
    unsigned char *out = NULL, *in = NULL;
    for (int round = 0; round < 3; round++) {
        out = map_at(out), in = map_at(in);
        fill(out, LARGE, round * size + rank);
        pass_on(out, in, LARGE, MPI_BYTE);
        verify(in, LARGE, round * size + previous);
    }
}

/* Pages that cannot be pinned for writing. */
static void constant(void) {
    unsigned char *out = map_at(NULL), *in = map_at(NULL);
    fill(out, LARGE, rank);
    mprotect(out, LARGE, PROT_READ);
    pass_on(out, in, LARGE, MPI_BYTE);
    verify(in, LARGE, previous);
}

static void windows(void) {
    unsigned char *exposed = map_at(NULL), *bytes = map_at(NULL);
    MPI_Win window;
    MPI_Win_create(exposed, LARGE, 1, MPI_INFO_NULL, WORLD, &window);
    for (int length = 3; length <= LARGE; length *= 10) {
        fill(bytes, length, length + rank);
        MPI_Win_fence(0, window);
        MPI_Put(bytes, length, MPI_BYTE, next, 0, length, MPI_BYTE, window);
        MPI_Win_fence(MPI_MODE_NOSUCCEED, window);
        verify(exposed, length, length + previous);

        memset(bytes, 0, length);
        MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
        MPI_Get(bytes, length, MPI_BYTE, next, 0, length, MPI_BYTE, window);
        MPI_Win_unlock(next, window);
        verify(bytes, length, length + rank);
        MPI_Barrier(WORLD);
    }
    MPI_Win_free(&window);
}

static void datatypes(void) {
    for (int count = 2; count <= 20000; count *= 100) {
        int *out = malloc(2 * count * sizeof *out), *in = calloc(2 * count, sizeof *in);
        MPI_Datatype every_other;
        MPI_Type_vector(count, 1, 2, MPI_INT, &every_other);
        MPI_Type_commit(&every_other);
        for (int at = 0; at < 2 * count; at++) out[at] = at + rank + 1;
        pass_on(out, in, 1, every_other);
        for (int at = 0; at < 2 * count; at++)
            CHECK(in[at] == (at % 2 ? 0 : at + previous + 1), "element %d of %d is wrong", at, count);
        MPI_Type_free(&every_other);
        free(out), free(in);
    }
}

static void collectives(void) {
    for (int count = 1; count <= 40000; count *= 200) {
        int *values = malloc(count * sizeof *values);
        for (int at = 0; at < count; at++) values[at] = at + rank;
        MPI_Allreduce(MPI_IN_PLACE, values, count, MPI_INT, MPI_SUM, WORLD);
        for (int at = 0; at < count; at++)
            CHECK(values[at] == at * size + size * (size - 1) / 2, "sum %d of %d is wrong", at, count);
        free(values);
    }
}

/* More small messages than any queue holds, to a rank that starts to receive late. */
static void flood(void) {
    enum { COUNT = 3000 };
    static int numbers[COUNT];
    static MPI_Request requests[COUNT];
    for (int index = 0; index < COUNT; index++) {
        numbers[index] = index;
        MPI_Isend(&numbers[index], 1, MPI_INT, next, index % 7, WORLD, &requests[index]);
    }
    nap(0.1);
    for (int index = 0, number; index < COUNT; index++) {
        MPI_Recv(&number, 1, MPI_INT, previous, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        CHECK(number == index, "message %d came in place of %d", number, index);
    }
    MPI_Waitall(COUNT, requests, MPI_STATUSES_IGNORE);
}

/* The first receive of all is a wildcard, for a message that comes behind another. */
static void stranger(void) {
    for (int tag = 0; rank == 0 && tag < 2; tag++) MPI_Send(&tag, 1, MPI_INT, next, tag, WORLD);
    for (int tag = 1, number; previous == 0 && tag >= 0; tag--) {
        MPI_Recv(&number, 1, MPI_INT, MPI_ANY_SOURCE, tag, WORLD, MPI_STATUS_IGNORE);
        EXPECT(number == tag);
    }
}

/* A synchronous send ends once it is received, and an earlier one that is only claimed does not. */
static void claimed(void) {
    int numbers[2] = {1, 2}, first, second, is_done;
    MPI_Request requests[2];
    MPI_Message message;
    for (int index = 0; index < 2; index++)
        MPI_Issend(&numbers[index], 1, MPI_INT, next, 3, WORLD, &requests[index]);
    MPI_Mprobe(previous, 3, WORLD, &message, MPI_STATUS_IGNORE);
    MPI_Recv(&second, 1, MPI_INT, previous, 3, WORLD, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[1], MPI_STATUS_IGNORE);
    MPI_Test(&requests[0], &is_done, MPI_STATUS_IGNORE);
    EXPECT(!is_done);
    MPI_Barrier(WORLD);
    MPI_Mrecv(&first, 1, MPI_INT, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&requests[0], MPI_STATUS_IGNORE);
    EXPECT(first == 1 && second == 2);
}

/* Sends to ranks that take nothing, as under a debugger, do not hold up a send to the last rank. */
static void stopped(void) {
    enum { COUNT = 16 };
    static char bytes[LARGE];
    int last = size - 1, own = getpid(), sleepers[size], started = 0;
    MPI_Request requests[size * COUNT];
    if (rank == 0) {
        for (int to = 1; to < last; to++) {
            MPI_Recv(&sleepers[to], 1, MPI_INT, to, 0, WORLD, MPI_STATUS_IGNORE);
            EXPECT(kill(sleepers[to], SIGSTOP) == 0);
            for (int index = 1; index <= COUNT; index++)
                MPI_Isend(bytes, LARGE / COUNT * index, MPI_BYTE, to, 0, WORLD, &requests[started++]);
        }
        MPI_Ssend(sleepers, size, MPI_INT, last, 0, WORLD);
        MPI_Waitall(started, requests, MPI_STATUSES_IGNORE);
    } else if (rank < last) {
        MPI_Send(&own, 1, MPI_INT, 0, 0, WORLD);
        for (int index = 0; index < COUNT; index++)
            MPI_Recv(bytes, LARGE, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
    } else {
        MPI_Recv(sleepers, size, MPI_INT, 0, 0, WORLD, MPI_STATUS_IGNORE);
        for (int sleeper = 1; sleeper < last; sleeper++) EXPECT(kill(sleepers[sleeper], SIGCONT) == 0);
    }
}

int main(int argc, char **argv) {
    static const struct { const char *name; void (*run)(void); } CASES[] = {
        {"stranger", stranger},   {"claimed", claimed},
        {"remap", remap},         {"constant", constant},       {"windows", windows},
        {"datatypes", datatypes}, {"collectives", collectives}, {"flood", flood},
    };
    int ran = 0;
    start(&argc, &argv);
    next = (rank + 1) % size, previous = (rank + size - 1) % size;
    for (size_t index = 0; index < sizeof CASES / sizeof *CASES; index++) {
        int wanted = argc == 1;
        for (int arg = 1; arg < argc; arg++) wanted |= !strcmp(argv[arg], CASES[index].name);
        if (wanted) CASES[index].run(), ran++;
    }
    if (argc == 2 && !strcmp(argv[1], "stopped")) stopped(), ran++;
    CHECK(ran >= argc - 1, "no such case");
    MPI_Finalize();
    if (rank == 0) puts("fabric ok");
}
