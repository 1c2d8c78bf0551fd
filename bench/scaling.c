/* scaling N: prints "CASE NANOSECONDS" for one operation among N of its kind, on two ranks.
 * scaling:   with no N, for one message round a ring, one barrier, and the peak KiB of a rank. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { REPEATS = 9 };
static int rank, size, n;
static int *values;
static MPI_Request *requests;
static MPI_Comm *comms;

static void expect(int holds) {
    if (!holds) MPI_Abort(MPI_COMM_WORLD, 3);
}

/* N receives are posted, and their messages come in the reverse order. */
static void posted(int source) {
    for (int tag = 0; rank == 1 && tag < n; tag++)
        MPI_Irecv(values + tag, 1, MPI_INT, source, tag, MPI_COMM_WORLD, requests + tag);
    MPI_Barrier(MPI_COMM_WORLD);
    for (int tag = n - 1; rank == 0 && tag >= 0; tag--) MPI_Send(&tag, 1, MPI_INT, 1, tag, MPI_COMM_WORLD);
    if (rank == 1) MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
    for (int tag = 0; rank == 1 && tag < n; tag++) expect(values[tag] == tag);
}

/* N messages wait, and are received in the reverse order. */
static void unexpected(int source) {
    for (int tag = 0; rank == 0 && tag < n; tag++) {
        values[tag] = tag;
        MPI_Isend(values + tag, 1, MPI_INT, 1, tag, MPI_COMM_WORLD, requests + tag);
    }
    MPI_Barrier(MPI_COMM_WORLD);
    for (int tag = n - 1, value; rank == 1 && tag >= 0; tag--) {
        MPI_Recv(&value, 1, MPI_INT, source, tag, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        expect(value == tag);
    }
    if (rank == 0) MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);
}

/* N communicators are made, each carries a message, and all are freed. */
static void communicators(int source) {
    for (int i = 0; i < n; i++) MPI_Comm_dup(MPI_COMM_WORLD, comms + i);
    for (int i = 0, value; i < n; i++) {
        if (rank == 0) MPI_Send(&i, 1, MPI_INT, 1, 0, comms[i]);
        else MPI_Recv(&value, 1, MPI_INT, source, 0, comms[i], MPI_STATUS_IGNORE), expect(value == i);
    }
    for (int i = 0; i < n; i++) MPI_Comm_free(comms + i);
}

/* Every rank sends N messages to the next; the time is for one of them all. */
static void ring(int source) {
    for (int i = 0, value; i < n / size; i++) {
        MPI_Sendrecv(&i, 1, MPI_INT, (rank + 1) % size, 0, &value, 1, MPI_INT, source, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        expect(value == i);
    }
}

/* The time is for one rank's part in one barrier. */
static void barrier(int unused) {
    (void)unused;
    for (int i = 0; i < n / size; i++) MPI_Barrier(MPI_COMM_WORLD);
}

static void report(const char *name, void (*run)(int), int source) {
    double best = 1e9;
    for (int repeat = 0; repeat < REPEATS; repeat++) {
        MPI_Barrier(MPI_COMM_WORLD);
        double start = MPI_Wtime();
        run(source);
        MPI_Barrier(MPI_COMM_WORLD);
        double took = MPI_Wtime() - start;
        if (took < best) best = took;
    }
    if (rank == 0) printf("%s %.0f\n", name, best / n * 1e9);
}

/* N round trips, beside whatever is idle. */
static void round_trips(int unused) {
    (void)unused;
    for (int i = 0, value = 0; i < n; i++) {
        if (rank == 0) MPI_Send(&value, 1, MPI_INT, 1, 0, MPI_COMM_WORLD);
        MPI_Recv(&value, 1, MPI_INT, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (rank == 1) MPI_Send(&value, 1, MPI_INT, 0, 0, MPI_COMM_WORLD);
    }
}

/* A round trip beside nothing, and beside N idle receives, sends, collectives and windows. */
static void idle(void) {
    MPI_Win *windows = calloc(n, sizeof *windows);
    MPI_Comm other;
    void *address;
    MPI_Comm_dup(MPI_COMM_WORLD, &other);
    report("beside,nothing", round_trips, 0);

    for (int i = 0; i < n; i++) MPI_Irecv(values + i, 1, MPI_INT, 1 - rank, 1 + i, MPI_COMM_WORLD, requests + i);
    report("beside,receives", round_trips, 0);
    for (int i = 0; i < n; i++) MPI_Cancel(requests + i);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; rank == 0 && i < n; i++) MPI_Issend(values, 1, MPI_INT, 1, 0, other, requests + i);
    report("beside,sends", round_trips, 0);
    for (int i = 0; rank == 1 && i < n; i++) MPI_Recv(values, 1, MPI_INT, 0, 0, other, MPI_STATUS_IGNORE);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; rank == 0 && i < n; i++) MPI_Ibarrier(other, requests + i);
    report("beside,collectives", round_trips, 0);
    for (int i = 0; rank == 1 && i < n; i++) MPI_Ibarrier(other, requests + i);
    MPI_Waitall(n, requests, MPI_STATUSES_IGNORE);

    for (int i = 0; i < n; i++) MPI_Win_allocate(8, 8, MPI_INFO_NULL, MPI_COMM_WORLD, &address, windows + i);
    report("beside,windows", round_trips, 0);
    for (int i = 0; i < n; i++) MPI_Win_free(windows + i);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    n = argc > 1 ? atoi(argv[1]) : 200 * size;
    if (argc > 1) {
        values = calloc(n, sizeof *values), requests = calloc(n, sizeof *requests), comms = calloc(n, sizeof *comms);
        report("posted", posted, 0);
        report("posted,any-source", posted, MPI_ANY_SOURCE);
        report("unexpected", unexpected, 0);
        report("unexpected,any-source", unexpected, MPI_ANY_SOURCE);
        report("communicators", communicators, 0);
        idle();
    } else {
        struct rusage usage;
        report("ranks,ring", ring, (rank + size - 1) % size);
        report("ranks,barrier", barrier, 0);
        getrusage(RUSAGE_SELF, &usage);
        if (rank == size - 1) printf("ranks,KiB %ld\n", usage.ru_maxrss);
    }
    return MPI_Finalize();
}
