/* windows CASE FLAVOR [NUMBER]: one-sided communication, on a window that is made by
   allocate, shared, create or dynamic. */
#define _GNU_SOURCE
#include <dirent.h>
#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <sys/prctl.h>
#include <sys/uio.h>
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static const char *flavor;
static MPI_Win win;
static unsigned char *memory;
/* The displacement of each rank's first byte, and each rank's process. */
static MPI_Aint at[64];
static int pids[64];

static int is(const char *name) { return !strcmp(flavor, name); }

static void make(MPI_Aint bytes) {
    MPI_Aint first = 0;
    if (is("allocate")) MPI_Win_allocate(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    else if (is("shared")) MPI_Win_allocate_shared(bytes, 1, MPI_INFO_NULL, WORLD, &memory, &win);
    else if (is("create")) MPI_Win_create(memory = calloc(bytes, 1), bytes, 1, MPI_INFO_NULL, WORLD, &win);
    else {
        MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &win);
        MPI_Win_attach(win, memory = calloc(bytes, 1), bytes);
        MPI_Get_address(memory, &first);
    }
    MPI_Allgather(&first, 1, MPI_AINT, at, 1, MPI_AINT, WORLD);
}

static MPI_Group group_of(int member) {
    MPI_Group all, one;
    MPI_Comm_group(WORLD, &all);
    member < 0 ? (void)(one = all) : (void)MPI_Group_incl(all, 1, &member, &one);
    return one;
}

static void await_stop(int of) {
    char path[64], state = 0;
    for (sprintf(path, "/proc/%d/stat", pids[of]); state != 'T'; nap(0.002)) {
        FILE *stat = fopen(path, "r");
        EXPECT(fscanf(stat, "%*d %*s %c", &state) == 1);
        fclose(stat);
    }
}

static int may_reach_rank_1(void) {
    int64_t word;
    struct iovec own = {&word, 8}, theirs = {(void *)at[1], 8};
    MPI_Bcast(rank == 1 ? (void *)&memory : &theirs.iov_base, sizeof memory, MPI_BYTE, 1, WORLD);
    int may = rank == 1 || is("allocate") || is("shared") || process_vm_readv(pids[1], &own, 1, &theirs, 1, 0) == 8;
    MPI_Bcast(&may, 1, MPI_INT, 0, WORLD);
    if (!may) puts("skipped: the kernel refuses cross-memory attach");
    return may;
}

/* Rank 1 is stopped, threads and all, while rank 0 does everything to its memory. */
static void stopped(long unused) {
    enum { LONG = 200000 };
    static unsigned char bytes[LONG];
    static int64_t ones[LONG / 8];
    make(2 * LONG + 64);
    int64_t old = 0, five = 5, nine = 9, column[4] = {1, 2, 3, 4};
    if (!may_reach_rank_1()) return;
    if (rank == 1) {
        MPI_Win_post(group_of(0), 0, win);
        MPI_Barrier(WORLD);
        raise(SIGSTOP);
        MPI_Win_wait(win);
        int64_t *words = (int64_t *)memory;
        EXPECT(words[0] == 9 && words[1] == 2 && words[2] == 5000 && words[3] == 4 && words[7] == 8 && words[8 + LONG / 8 - 1] == 2);
        verify(memory + 64 + LONG, LONG, 7);
    } else {
        MPI_Datatype odd;
        MPI_Request request;
        MPI_Type_vector(4, 1, 2, MPI_INT64_T, &odd), MPI_Type_commit(&odd);
        MPI_Barrier(WORLD);
        await_stop(1);
        MPI_Win_start(group_of(1), 0, win);
        MPI_Get(memset(ones, 1, LONG), LONG / 80, MPI_INT64_T, 1, at[1] + 64, LONG / 80, MPI_INT64_T, win);
        MPI_Put(column, 4, MPI_INT64_T, 1, at[1] + 8, 1, odd, win);
        MPI_Win_complete(win);
        EXPECT(ones[0] == 0 && ones[LONG / 80 - 1] == 0);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 1, 0, win);
        MPI_Accumulate(column, 4, MPI_INT64_T, 1, at[1] + 8, 1, odd, MPI_SUM, win);
        fill(bytes, LONG, 7);
        MPI_Put(bytes, LONG, MPI_BYTE, 1, at[1] + 64 + LONG, LONG, MPI_BYTE, win);
        MPI_Win_unlock(1, win);
        MPI_Win_lock_all(0, win);
        for (int i = 0; i < LONG / 8; i++) ones[i] = 1;
        for (int i = 0; i < 2; i++) MPI_Accumulate(ones, LONG / 8, MPI_INT64_T, 1, at[1] + 64, LONG / 8, MPI_INT64_T, MPI_SUM, win);
        for (int i = 0; i < 5000; i++) MPI_Accumulate(ones, 1, MPI_INT64_T, 1, at[1] + 16, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Fetch_and_op(&five, &old, MPI_INT64_T, 1, at[1], MPI_SUM, win), MPI_Win_flush(1, win);
        EXPECT(old == 0);
        MPI_Compare_and_swap(&nine, &five, &old, MPI_INT64_T, 1, at[1], win), MPI_Win_flush(1, win);
        EXPECT(old == 5);
        MPI_Rget(&old, 1, MPI_INT64_T, 1, at[1], 1, MPI_INT64_T, win, &request), MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(old == 9);
        MPI_Get(memset(bytes, 0, LONG), LONG, MPI_BYTE, 1, at[1] + 64 + LONG, LONG, MPI_BYTE, win);
        MPI_Win_unlock_all(win);
        verify(bytes, LONG, 7);
        kill(pids[1], SIGCONT);
    }
}

/* Rank 1 takes part in a get, sees a put, and then stops with its own messages to rank 0 backed up. */
static void stopped_after_claims(long unused) {
    enum { LONG = 100000, SENDS = 60 };
    static unsigned char sent[LONG], got[LONG], backlog[SENDS][LONG];
    MPI_Request requests[SENDS];
    int64_t one = 1;
    make(2 * LONG + 8);
    if (!may_reach_rank_1()) return;
    fill(memory, LONG, 3);
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        for (int i = 0; i < SENDS; i++) MPI_Isend(backlog[i], LONG, MPI_BYTE, 0, 0, WORLD, &requests[i]);
        while (!((volatile unsigned char *)memory)[2 * LONG - 1]) MPI_Win_sync(win);
        raise(SIGSTOP);
        MPI_Waitall(SENDS, requests, MPI_STATUSES_IGNORE);
        EXPECT(memory[LONG] == 1 && *(int64_t *)(memory + 2 * LONG) == 1);
    } else {
        nap(0.001);
        MPI_Get(got, LONG, MPI_BYTE, 1, at[1], LONG, MPI_BYTE, win);
        MPI_Put(memset(sent, 1, LONG), LONG, MPI_BYTE, 1, at[1] + LONG, LONG, MPI_BYTE, win);
        await_stop(1);
        MPI_Accumulate(&one, 1, MPI_INT64_T, 1, at[1] + 2 * LONG, 1, MPI_INT64_T, MPI_SUM, win);
        MPI_Win_flush(1, win);
        verify(got, LONG, 3);
        kill(pids[1], SIGCONT);
        for (int i = 0; i < SENDS; i++) MPI_Recv(got, LONG, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock_all(win);
}

static atomic_long operations;
static atomic_int has_ended_stops;

/* Stops rank 1 again and again, each time until rank 0 has got on by itself. */
static void *stop_often(void *stops) {
    for (long stop = 0; stop < *(long *)stops; stop++) {
        nap(0.003);
        kill(pids[1], SIGSTOP);
        await_stop(1);
        long before = operations;
        for (int naps = 0; operations < before + 2; nap(0.001)) EXPECT(naps++ < 20000);
        kill(pids[1], SIGCONT);
    }
    has_ended_stops = 1;
    return NULL;
}

/* Rank 1 waits inside MPI, and is stopped at any point of rank 0's long puts and gets. */
static void stopped_midway(long stops) {
    enum { LONG = 300000 };
    static unsigned char sent[LONG], got[LONG];
    pthread_t stopper;
    make(LONG);
    if (!may_reach_rank_1()) return;
    MPI_Win_lock_all(0, win);
    if (rank == 0) {
        pthread_create(&stopper, NULL, stop_often, &stops);
        for (; !has_ended_stops; operations++) {
            memset(sent, operations, LONG);
            MPI_Put(sent, LONG, MPI_BYTE, 1, at[1], LONG, MPI_BYTE, win), MPI_Win_flush(1, win);
            for (int i = 0; i < 8; i++) MPI_Get(got, LONG, MPI_BYTE, 1, at[1], LONG, MPI_BYTE, win), MPI_Win_flush(1, win);
            EXPECT(!memcmp(got, sent, LONG));
        }
        pthread_join(stopper, NULL);
    }
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
}

/* Rank 1 comes and goes, so that either side may win each put and get. None is done twice, or out of turn. */
static void contested(long rounds) {
    enum { MOST = 400000 };
    static unsigned char sent[MOST], got[2][MOST], zeros[MOST];
    uint64_t own = rank + 1;
    MPI_Request end;
    make(MOST);
    MPI_Win_lock_all(0, win);
    for (int round = 0; rank == 0 && round < rounds; round++) {
        int length = 1 + draw(&own) % MOST;
        fill(sent, length, round);
        MPI_Put(sent, length, MPI_BYTE, 1, at[1], length, MPI_BYTE, win), MPI_Win_flush(1, win);
        MPI_Get(got[round % 2], length, MPI_BYTE, 1, at[1], length, MPI_BYTE, win), MPI_Win_flush_local(1, win);
        EXPECT(!memcmp(got[round % 2], sent, length) && !memcmp(got[1 - round % 2], zeros, MOST));
        memset(got[round % 2], 0, length);
    }
    MPI_Ibarrier(WORLD, &end);
    for (int is_over = 0; !is_over; MPI_Test(&end, &is_over, MPI_STATUS_IGNORE))
        for (double until = MPI_Wtime() + draw(&own) % 8 * 1e-6; MPI_Wtime() < until;) {}
    MPI_Win_unlock_all(win);
}

/* Rank 1 stops in the middle of long operations on rank 0, which still serves rank 2. */
static void slow_origin(long unused) {
    enum { LONG = 32 << 20 };
    make(2 * LONG + 8);
    int64_t one = 1, old;
    MPI_Win_lock_all(0, win);
    MPI_Barrier(WORLD);
    if (rank == 1) {
        void *data = memset(malloc(LONG), 1, LONG);
        MPI_Put(data, LONG, MPI_BYTE, 0, at[0] + 8, LONG, MPI_BYTE, win);
        MPI_Accumulate(data, LONG, MPI_BYTE, 0, at[0] + 8 + LONG, LONG, MPI_BYTE, MPI_BOR, win);
        raise(SIGSTOP);
    } else if (rank == 2) {
        await_stop(1);
        for (int i = 0; i < 100; i++) {
            MPI_Fetch_and_op(&one, &old, MPI_INT64_T, 0, at[0], MPI_SUM, win), MPI_Win_flush(0, win);
            EXPECT(old == i);
        }
        kill(pids[1], SIGCONT);
    }
    MPI_Win_unlock_all(win);
    MPI_Barrier(WORLD);
    EXPECT(rank != 0 || (memory[7 + LONG] == 1 && memory[7 + 2 * LONG] == 1));
}

/* Long accumulates and single atomics of every rank meet on rank 0's elements, aligned or not. */
#define MIXED(name, T, type, skew)                                                                   \
    static void name(int rounds, MPI_Aint start) {                                                   \
        enum { COUNT = 96 };                                                                         \
        T ones[COUNT], old[COUNT];                                                                   \
        int singles[COUNT] = {0};                                                                    \
        uint64_t own = rank;                                                                         \
        start += at[0] + skew;                                                                       \
        for (int i = 0; i < COUNT; i++) ones[i] = 1;                                                 \
        for (int round = 0; round < rounds; round++) {                                               \
            int i = draw(&own) % (round < rounds / 2 ? 4 : COUNT);                                   \
            singles[i] += 2;                                                                         \
            MPI_Fetch_and_op(ones, old, type, 0, start + i * sizeof(T), MPI_SUM, win);               \
            MPI_Accumulate(ones, 1, type, 0, start + i * sizeof(T), 1, type, MPI_SUM, win);          \
            MPI_Win_flush_local(0, win);                                                             \
            round % 2 ? MPI_Accumulate(ones, COUNT, type, 0, start, COUNT, type, MPI_SUM, win)       \
                      : MPI_Get_accumulate(ones, COUNT, type, old, COUNT, type, 0, start, COUNT, type, MPI_SUM, win); \
            MPI_Win_flush(0, win);                                                                   \
        }                                                                                            \
        MPI_Allreduce(MPI_IN_PLACE, singles, COUNT, MPI_INT, MPI_SUM, WORLD);                        \
        MPI_Get(old, COUNT, type, 0, start, COUNT, type, win), MPI_Win_flush(0, win);                \
        for (int i = 0; i < COUNT; i++) CHECK(old[i] == (T)(singles[i] + rounds * size), #name " lost an update"); \
    }
MIXED(longs, int64_t, MPI_INT64_T, 0)
MIXED(doubles, double, MPI_DOUBLE, 0)
MIXED(shorts, uint16_t, MPI_UINT16_T, 0)
MIXED(skewed, int32_t, MPI_INT32_T, 1)
MIXED(wide, long double, MPI_LONG_DOUBLE, 0)

static void atomics(long rounds) {
    void (*const each[])(int, MPI_Aint) = {longs, doubles, shorts, skewed, wide};
    for (int i = 0; i < 5; i++) {
        if (i) MPI_Win_free(&win);
        make(2048);
        MPI_Win_lock_all(0, win);
        each[i](rounds, 0);
        MPI_Win_unlock_all(win);
    }
}

/* Seeded operations of every kind in epochs of every kind, against a model. Each origin has a part
   of every target to itself, and each operation of an epoch a slot in that. */
enum { SLOTS = 6, SLOT = 6000, PART = SLOTS * SLOT };
static int32_t (*model)[PART], data[SLOTS][2 * SLOT], fetched[SLOTS][2 * SLOT], expected[SLOTS][2 * SLOT];

static MPI_Datatype strided(int count, int stride) {
    MPI_Datatype type;
    MPI_Type_vector(count, 1, stride, MPI_INT32_T, &type), MPI_Type_commit(&type);
    return type;
}

static void operate(uint64_t *own, int target, int slot, int is_passive) {
    int kind = draw(own) % 7, count = kind > 4 ? 1 : 1 + draw(own) % (int[]){1, 8, 300, SLOT / 2}[draw(own) % 4];
    int here = 1 + (draw(own) % 4 == 0), there = 1 + (draw(own) % 4 == 0);
    int32_t *words = model[target] + slot * SLOT, *from = data[slot], *to = fetched[slot], compare = words[0] + draw(own) % 2;
    MPI_Aint start = at[target] + 4 * (rank * PART + slot * SLOT);
    MPI_Op op = (MPI_Op[]){MPI_SUM, MPI_MAX, MPI_BXOR, MPI_REPLACE, MPI_NO_OP}[draw(own) % (kind == 2 ? 4 : 5)];
    for (int i = 0; i < count; i++) {
        int32_t *word = words + i * there, operand = from[i * here] = draw(own) % 1000;
        if (kind != 0 && kind != 2) expected[slot][i * here] = *word;
        if (kind == 0 || (kind == 6 ? *word == compare : kind != 1 && op == MPI_REPLACE)) *word = operand;
        else if (kind != 1 && kind != 6 && op != MPI_NO_OP)
            *word = op == MPI_SUM ? *word + operand : op == MPI_BXOR ? *word ^ operand : *word > operand ? *word : operand;
    }
    MPI_Datatype ours = here > 1 ? strided(count, 2) : MPI_INT32_T, theirs = there > 1 ? strided(count, 2) : MPI_INT32_T;
    int n = here > 1 ? 1 : count, m = there > 1 ? 1 : count, has_request = is_passive && draw(own) % 3 == 0;
    MPI_Request request = MPI_REQUEST_NULL;
    switch (kind) {
    case 0:
        has_request ? MPI_Rput(from, n, ours, target, start, m, theirs, win, &request) : MPI_Put(from, n, ours, target, start, m, theirs, win);
        break;
    case 1:
        has_request ? MPI_Rget(to, n, ours, target, start, m, theirs, win, &request) : MPI_Get(to, n, ours, target, start, m, theirs, win);
        break;
    case 2: MPI_Accumulate(from, n, ours, target, start, m, theirs, op, win); break;
    case 5: MPI_Fetch_and_op(from, to, MPI_INT32_T, target, start, op, win); break;
    case 6: from[1] = compare, MPI_Compare_and_swap(from, from + 1, to, MPI_INT32_T, target, start, win); break;
    default:
        has_request ? MPI_Rget_accumulate(from, n, ours, to, n, ours, target, start, m, theirs, op, win, &request)
                    : MPI_Get_accumulate(from, n, ours, to, n, ours, target, start, m, theirs, op, win);
    }
    if (here > 1) MPI_Type_free(&ours);
    if (there > 1) MPI_Type_free(&theirs);
    if (request != MPI_REQUEST_NULL) {
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        EXPECT(!memcmp(to, expected[slot], sizeof expected[slot]));
    }
}

static void seeded(long seed) {
    uint64_t common = seed, own = seed * 100 + rank;
    model = calloc(size, sizeof *model);
    make(4 * size * PART);
    for (int epoch = 0; epoch < 60; epoch++) {
        int kind = draw(&common) % 4, target = draw(&own) % size, slots = draw(&own) % (SLOTS + 1);
        if (kind == 0) MPI_Win_fence(0, win);
        if (kind == 1) MPI_Win_post(group_of(-1), 0, win), MPI_Win_start(group_of(-1), 0, win);
        if (kind == 2) MPI_Win_lock(draw(&own) % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, target, 0, win);
        if (kind == 3) MPI_Win_lock_all(0, win);
        for (int slot = 0; slot < slots; slot++) {
            operate(&own, kind == 2 ? target : draw(&own) % size, slot, kind > 1);
            if (kind > 1 && draw(&own) % 4 == 0) draw(&own) % 2 ? MPI_Win_flush_all(win) : MPI_Win_flush_local(target, win);
            if (draw(&own) % 32 == 0) nap(0.001);
        }
        if (kind == 0) MPI_Win_fence(MPI_MODE_NOSUCCEED, win);
        if (kind == 1) MPI_Win_complete(win), MPI_Win_wait(win), MPI_Barrier(WORLD);
        if (kind == 2) MPI_Win_unlock(target, win);
        if (kind == 3) MPI_Win_unlock_all(win);
        CHECK(!memcmp(fetched, expected, sizeof fetched), "wrong data was fetched in epoch %d, of kind %d", epoch, kind);
    }
    int32_t *parts = malloc(size * sizeof *model);
    MPI_Alltoall(model, PART, MPI_INT32_T, parts, PART, MPI_INT32_T, WORLD);
    MPI_Win_fence(0, win);
    EXPECT(!memcmp(parts, memory, size * sizeof *model));
}

/* Each value is written in one fence epoch by one rank, and read in the next by another. */
static void fences(long rounds) {
    make(8);
    MPI_Win_fence(0, win);
    for (int round = 1, seen; round <= rounds; round++) {
        if (rank == round % size) MPI_Put(&round, 1, MPI_INT, (rank + 1) % size, at[(rank + 1) % size], 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        MPI_Get(&seen, 1, MPI_INT, (round + 1) % size, at[(round + 1) % size], 1, MPI_INT, win);
        MPI_Win_fence(0, win);
        EXPECT(seen == round);
    }
}

/* A put that no flush follows arrives, while its origin waits for the target. */
static void unflushed(long unused) {
    int values[3] = {1, 2, 3};
    make(12);
    MPI_Win_lock_all(0, win);
    for (int i = 0; rank == 0 && i < 3; i++) MPI_Put(values + i, 1, MPI_INT, 1, at[1] + 4 * i, 1, MPI_INT, win);
    while (rank == 1 && ((volatile int *)memory)[2] != 3) MPI_Win_sync(win);
    MPI_Barrier(WORLD);
    MPI_Win_unlock_all(win);
}

/* Locks on two windows are acquired in the order asked for, whichever is used first. */
static void lock_order(long rounds) {
    make(4);
    MPI_Win both[2] = {win};
    MPI_Aint starts[2] = {at[0]};
    make(4);
    both[1] = win, starts[1] = at[0];
    for (int round = 0, value; round < rounds; round++) {
        for (int i = 0; i < 2; i++) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, both[i]);
        for (int step = 0, i = rank % 2; step < 2; step++, i = !i)
            MPI_Get(&value, 1, MPI_INT, 0, starts[i], 1, MPI_INT, both[i]), MPI_Win_flush(0, both[i]);
        for (int i = 0; i < 2; i++) MPI_Win_unlock(0, both[i]);
    }
    MPI_Win_free(both);
}

/* Readers always overlap, and yet a writer's turn comes. */
static void starved_writer(long all) {
    int value = 0;
    make(4);
    if (rank == 0) {
        nap(0.05);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win), *(int *)memory = 1, MPI_Win_unlock(0, win);
    }
    while (rank != 0 && !value) {
        all ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Get(&value, 1, MPI_INT, 0, at[0], 1, MPI_INT, win), MPI_Win_flush(0, win);
        nap(0.003 + 0.001 * rank);
        all ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win);
    }
}

/* Rank 1 waits long for a lock, whose holder needs it to take a long message meanwhile. */
static void waiter(long unused) {
    static char message[1 << 20];
    MPI_Request request;
    make(4);
    rank == 0 ? MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win) : MPI_Irecv(message, sizeof message, MPI_BYTE, 0, 0, WORLD, &request);
    MPI_Barrier(WORLD);
    if (rank == 0) {
        nap(1);
        MPI_Ssend(message, sizeof message, MPI_BYTE, 1, 0, WORLD);
        nap(1);
    } else {
        double before = cpu_seconds();
        MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win), MPI_Win_flush(0, win);
        CHECK(cpu_seconds() - before < 0.5, "waiting took %.2f s of CPU", cpu_seconds() - before);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
    }
    MPI_Win_unlock(0, win);
}

static int lines_in(const char *path) {
    int lines = 0;
    FILE *file = fopen(path, "r");
    for (int c; (c = getc(file)) != EOF;) lines += c == '\n';
    return fclose(file), lines;
}

static int descriptors(void) {
    int count = 0;
    DIR *folder = opendir("/proc/self/fd");
    while (readdir(folder)) count++;
    return closedir(folder), count;
}

/* Many windows take few descriptors and mappings, and little memory. */
static void many(long count) {
    MPI_Win *all = malloc(count * sizeof *all);
    long before[] = {descriptors(), lines_in("/proc/self/maps"), peak_memory_kib()};
    for (int i = 0; i < count; i++) make(4), all[i] = win;
    CHECK(descriptors() < before[0] + 50, "%d descriptors", descriptors());
    CHECK(lines_in("/proc/self/maps") < before[1] + 200, "%d mappings", lines_in("/proc/self/maps"));
    CHECK(peak_memory_kib() < before[2] + 12 * count + 8192, "%ld KiB", peak_memory_kib());
    for (int i = 0; i < count - 1; i++) MPI_Win_free(all + i);
}

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[1], #name)) name(argc > 3 ? atol(argv[3]) : 0); else
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    start(&argc, &argv);
    flavor = argv[2];
    MPI_Allgather(&(int){getpid()}, 1, MPI_INT, pids, 1, MPI_INT, WORLD);
    CASE(stopped) CASE(slow_origin) CASE(atomics) CASE(seeded) CASE(fences) CASE(unflushed) CASE(lock_order)
    CASE(starved_writer) CASE(waiter) CASE(many) CASE(stopped_after_claims) CASE(stopped_midway) CASE(contested)
    CHECK(0, "no such case");
    MPI_Win_free(&win);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
