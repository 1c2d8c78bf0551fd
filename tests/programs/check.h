/* What the test programs share: assertions, seeded bytes, clocks and memory figures. */
#ifndef CHECK_H
#define CHECK_H

#include <mpi.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

static int rank, size;

/* Ends the job, with a message in printf's form, unless `holds`. */
#define CHECK(holds, ...)                                                      \
    do {                                                                       \
        if (!(holds)) {                                                        \
            fprintf(stderr, "rank %d, line %d: ", rank, __LINE__);             \
            fprintf(stderr, __VA_ARGS__);                                      \
            fprintf(stderr, "\n");                                             \
            MPI_Abort(MPI_COMM_WORLD, 3);                                      \
        }                                                                      \
    } while (0)

#define EXPECT(holds) CHECK(holds, "not true: %s", #holds)

static inline void start(int *argc, char ***argv) {
    MPI_Init(argc, argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
}

/* The next number of the SplitMix64 sequence. */
static inline uint64_t draw(uint64_t *state) {
    uint64_t z = *state += 0x9e3779b97f4a7c15;
    z = (z ^ z >> 30) * 0xbf58476d1ce4e5b9;
    z = (z ^ z >> 27) * 0x94d049bb133111eb;
    return z ^ z >> 31;
}

/* Writes the bytes that `key` stands for. They have no period, so a misplaced piece shows. */
static inline void fill(unsigned char *bytes, size_t length, uint64_t key) {
    uint64_t state = draw(&key), word;
    size_t at = 0;
    for (; word = draw(&state), at + 8 <= length; at += 8) memcpy(bytes + at, &word, 8);
    memcpy(bytes + at, &word, length - at);
}

static inline void verify(const unsigned char *bytes, size_t length, uint64_t key) {
    uint64_t state = draw(&key), word, found;
    size_t at = 0;
    for (; word = draw(&state), at + 8 <= length; at += 8) {
        memcpy(&found, bytes + at, 8);
        CHECK(found == word, "wrong bytes at %zu of %zu", at, length);
    }
    CHECK(!memcmp(bytes + at, &word, length - at), "wrong bytes at the end of %zu", length);
}

enum { GUARD = 64, UNTOUCHED = 0xa5 };

/* A receive buffer with GUARD more bytes after it, all UNTOUCHED. */
static inline unsigned char *guarded(size_t length) {
    return memset(malloc(length + GUARD), UNTOUCHED, length + GUARD);
}

static inline void verify_untouched(const unsigned char *bytes, size_t length) {
    for (size_t at = 0; at < length; at++)
        CHECK(bytes[at] == UNTOUCHED, "a byte %zu past the message was written", at);
}

static inline int bytes_in(const MPI_Status *status) {
    int count;
    MPI_Get_count(status, MPI_BYTE, &count);
    return count;
}

static inline double seconds_on(clockid_t clock) {
    struct timespec t;
    clock_gettime(clock, &t);
    return t.tv_sec + t.tv_nsec * 1e-9;
}

/* The same clock for all ranks of a host. */
static inline double now(void) { return seconds_on(CLOCK_MONOTONIC); }

/* Of all the process's threads. */
static inline double cpu_seconds(void) { return seconds_on(CLOCK_PROCESS_CPUTIME_ID); }

static inline void nap(double seconds) {
    time_t whole = seconds;
    nanosleep(&(struct timespec){whole, (seconds - whole) * 1e9}, NULL);
}

static inline long peak_memory_kib(void) {
    char line[256];
    long kib = -1;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status)) sscanf(line, "VmHWM: %ld", &kib);
    fclose(status);
    return kib;
}

#endif
