/* Seeded random traffic, every byte checked, for as long as a test wants to disturb the network.
 *
 * usage: traffic STOP_FILE [SEED]
 *
 * Rank 0 prints "flowing" once every pair of ranks has talked. The job ends some rounds after
 * STOP_FILE appears, and prints "traffic ok". Each second, rank 0 also prints the largest resident
 * size and descriptor count of any rank: "round N KiB N descriptors N".
 */
#include <dirent.h>
#include <unistd.h>

#include "check.h"

enum { MESSAGES = 6, LARGEST = 2 << 20, LAST_ROUNDS = 8 };
static unsigned char *out[MESSAGES], *in[MESSAGES];
static uint64_t seed = 1;

static uint64_t key_of(long round, int source, int index) {
    return seed << 48 ^ (uint64_t)round << 16 ^ source << 4 ^ index;
}

/* Every magnitude is as likely. */
static int length_of(uint64_t key) {
    int limit = LARGEST >> draw(&key) % 20;
    return draw(&key) % (limit + 1);
}

/* All messages have one tag, so any that is lost, repeated or out of order fails the check. */
static void play_round(long round) {
    int distance = 1 + round % (size - 1);
    int to = (rank + distance) % size, from = (rank + size - distance) % size;
    MPI_Request requests[2 * MESSAGES];
    MPI_Status statuses[2 * MESSAGES];
    for (int i = 0; i < MESSAGES; i++) {
        uint64_t key = key_of(round, rank, i);
        fill(out[i], length_of(key), key);
        MPI_Irecv(in[i], LARGEST, MPI_BYTE, from, 0, MPI_COMM_WORLD, &requests[i]);
        MPI_Isend(out[i], length_of(key), MPI_BYTE, to, 0, MPI_COMM_WORLD, &requests[MESSAGES + i]);
    }
    MPI_Waitall(2 * MESSAGES, requests, statuses);
    for (int i = 0; i < MESSAGES; i++) {
        uint64_t key = key_of(round, from, i);
        CHECK(bytes_in(&statuses[i]) == length_of(key), "round %ld: message %d is out of order", round, i);
        verify(in[i], length_of(key), key);
    }
}

static void report_use(long round) {
    long mine[2] = {0, 0}, most[2];
    FILE *pages = fopen("/proc/self/statm", "r");
    CHECK(fscanf(pages, "%*d %ld", &mine[0]) == 1, "no resident size");
    fclose(pages);
    DIR *descriptors = opendir("/proc/self/fd");
    while (readdir(descriptors)) mine[1]++;
    closedir(descriptors);
    MPI_Reduce(mine, most, 2, MPI_LONG, MPI_MAX, 0, MPI_COMM_WORLD);
    if (rank == 0) printf("round %ld KiB %ld descriptors %ld\n", round, most[0] * getpagesize() / 1024, most[1]);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    CHECK(argc > 1 && size > 1, "usage: traffic STOP_FILE [SEED], with two ranks or more");
    if (argc > 2) seed = atol(argv[2]);
    for (int i = 0; i < MESSAGES; i++) out[i] = guarded(LARGEST), in[i] = guarded(LARGEST);

    double reported = now();
    for (long round = 0, left = LAST_ROUNDS; left > 0; round++) {
        play_round(round);
        int orders[2] = {!access(argv[1], F_OK), now() - reported > 1}, agreed[2];
        MPI_Allreduce(orders, agreed, 2, MPI_INT, MPI_MAX, MPI_COMM_WORLD);
        left -= agreed[0];
        if (agreed[1]) report_use(round), reported = now();
        if (rank == 0 && round == size) printf("flowing\n");
    }
    if (rank == 0) printf("traffic ok\n");
    return MPI_Finalize();
}
