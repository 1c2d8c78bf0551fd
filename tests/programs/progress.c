/* Measures what Mica promises about progress, memory and idleness. Prints "NAME VALUE" a line.
 *
 * usage: progress delivery SAMPLES PAUSE_SECONDS | flood | reverse | idle | crowd
 */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int ascending(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

/* How late the last of a burst of small sends arrives, when the sender then computes. */
static void delivery(int samples, double pause) {
    double *delays = malloc(samples * sizeof *delays), sent = 0;
    MPI_Barrier(WORLD);
    for (int sample = 0; sample < samples; sample++) {
        int burst = 1 << sample % 5;
        while (burst--) {
            if (rank == 0) {
                sent = now();
                MPI_Send(&sent, 1, MPI_DOUBLE, 1, 0, WORLD);
            } else {
                MPI_Recv(&sent, 1, MPI_DOUBLE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            }
        }
        delays[sample] = now() - sent;
        while (rank == 0 && now() < sent + pause) continue;
    }
    qsort(delays, samples, sizeof *delays, ascending);
    if (rank == 1)
        printf("median_ms %.3f\np99_ms %.3f\nworst_ms %.3f\n", delays[samples / 2] * 1e3,
               delays[(samples - 1) * 99 / 100] * 1e3, delays[samples - 1] * 1e3);
    free(delays);
}

/* Takes in whatever the sender pushes, matching none of it, until memory stops growing. */
static void linger(void) {
    for (long before = -1; peak_memory_kib() != before;) {
        before = peak_memory_kib();
        int found;
        for (double until = now() + 0.4; now() < until;) MPI_Iprobe(0, 1, WORLD, &found, MPI_STATUS_IGNORE);
    }
}

/* A million blocking sends, 128 MB in all, to a rank that is not yet receiving. */
static void flood(void) {
    unsigned char bytes[128];
    MPI_Barrier(WORLD);
    long before = peak_memory_kib();
    if (rank == 1) linger();
    for (int i = 0; i < 1000000; i++) {
        if (rank == 0) {
            fill(bytes, sizeof bytes, i);
            MPI_Send(bytes, sizeof bytes, MPI_BYTE, 1, 0, WORLD);
        } else {
            MPI_Recv(bytes, sizeof bytes, MPI_BYTE, 0, 0, WORLD, MPI_STATUS_IGNORE);
            verify(bytes, sizeof bytes, i);
        }
    }
    printf("%s_extra_mib %.1f\n", rank ? "receiver" : "sender", (peak_memory_kib() - before) / 1024.0);
}

/* The processor time that a message costs, when `count` are sent and then received backwards. */
static double backwards(int count) {
    enum { LENGTH = 256 }; /* in all, more than the budget for unexpected payload */
    unsigned char *bytes = malloc((size_t)count * LENGTH);
    MPI_Request *requests = malloc(count * sizeof *requests);
    MPI_Barrier(WORLD);
    double started = cpu_seconds();
    if (rank == 0) {
        for (int tag = 0; tag < count; tag++) {
            fill(bytes + (size_t)tag * LENGTH, LENGTH, tag);
            MPI_Isend(bytes + (size_t)tag * LENGTH, LENGTH, MPI_BYTE, 1, tag, WORLD, &requests[tag]);
        }
        MPI_Waitall(count, requests, MPI_STATUSES_IGNORE);
    } else {
        MPI_Recv(bytes, LENGTH, MPI_BYTE, 0, count - 1, WORLD, MPI_STATUS_IGNORE);
        for (int tag = count - 2; tag >= 0; tag--)
            MPI_Irecv(bytes + (size_t)(tag + 1) * LENGTH, LENGTH, MPI_BYTE, 0, tag, WORLD, &requests[tag]);
        MPI_Waitall(count - 1, requests, MPI_STATUSES_IGNORE);
        for (int tag = 0; tag < count; tag++) verify(bytes + (size_t)((tag + 1) % count) * LENGTH, LENGTH, tag);
    }
    double mine = cpu_seconds() - started, both;
    MPI_Allreduce(&mine, &both, 1, MPI_DOUBLE, MPI_SUM, WORLD);
    free(bytes);
    free(requests);
    return both / count;
}

static void reverse(void) {
    double few = backwards(2000), many = backwards(200000);
    if (rank == 0) printf("few_us %.3f\nmany_us %.3f\n", few * 1e6, many * 1e6);
}

/* Rank 0 sleeps while the others wait: to receive, to send, and in a barrier. */
static void idle(void) {
    int word = 0;
    CHECK(size == 4, "this needs four ranks");
    MPI_Barrier(WORLD);
    double started = now(), cpu = cpu_seconds();
    if (rank == 0) {
        nap(2);
        MPI_Send(&word, 1, MPI_INT, 1, 0, WORLD);
        MPI_Recv(&word, 1, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    }
    if (rank == 1) MPI_Recv(&word, 1, MPI_INT, MPI_ANY_SOURCE, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 2) MPI_Ssend(&word, 1, MPI_INT, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    double share = (cpu_seconds() - cpu) / (now() - started), most;
    MPI_Reduce(&share, &most, 1, MPI_DOUBLE, MPI_MAX, 0, WORLD);
    if (rank == 0) printf("core_percent %.3f\n", most * 100);
}

/* The processor time that a rank spends on one hop of a token round the ring, waiting included. */
static void crowd(void) {
    enum { LAPS = 200 };
    int token = 0, next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Barrier(WORLD);
    double started = cpu_seconds();
    for (int lap = 0; lap < LAPS; lap++) {
        if (rank != 0) MPI_Recv(&token, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
        token++;
        MPI_Send(&token, 1, MPI_INT, next, 0, WORLD);
        if (rank == 0) MPI_Recv(&token, 1, MPI_INT, previous, 0, WORLD, MPI_STATUS_IGNORE);
    }
    CHECK(rank != 0 || token == LAPS * size, "the token made %d hops", token);
    if (rank == 0) printf("hop_cpu_us %.1f\n", (cpu_seconds() - started) / LAPS * 1e6);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    const char *name = argc > 1 ? argv[1] : "";
    if (!strcmp(name, "delivery") && argc == 4) delivery(atoi(argv[2]), atof(argv[3]));
    else if (!strcmp(name, "flood")) flood();
    else if (!strcmp(name, "reverse")) reverse();
    else if (!strcmp(name, "idle")) idle();
    else if (!strcmp(name, "crowd")) crowd();
    else CHECK(0, "no such case: %s", name);
    return MPI_Finalize();
}
