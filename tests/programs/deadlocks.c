/* deadlocks CASE [NUMBER]: programs that must end, whatever the library makes wait for what. */
#include <unistd.h>

#include "check.h"

#define WORLD MPI_COMM_WORLD

static MPI_Win one_int(int **cell) {
    MPI_Win win;
    MPI_Win_allocate(sizeof(int), sizeof(int), MPI_INFO_NULL, WORLD, cell, &win);
    **cell = 0;
    MPI_Barrier(WORLD);
    return win;
}

/* Ranks 0 and 1 read each other while 2 and 3 queue to write to them. With `all` they lock all ranks;
   without, each takes its own shared lock and later the other's. */
static void readers_and_writers(long all) {
    int *cell, value = 1;
    MPI_Win win = one_int(&cell);
    if (rank < 2) {
        all ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, rank, 0, win);
        MPI_Barrier(WORLD);
        usleep(200000);
        if (!all) MPI_Win_lock(MPI_LOCK_SHARED, 1 - rank, 0, win), MPI_Win_unlock(rank, win);
        MPI_Get(&value, 1, MPI_INT, 1 - rank, 0, 1, MPI_INT, win);
        all ? MPI_Win_unlock_all(win) : MPI_Win_unlock(1 - rank, win);
    } else {
        MPI_Barrier(WORLD);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, rank - 2, 0, win);
        MPI_Put(&value, 1, MPI_INT, rank - 2, 0, 1, MPI_INT, win);
        MPI_Win_unlock(rank - 2, win);
    }
    MPI_Win_free(&win);
}

/* Two readers meet inside their epochs, while a writer queues between them. */
static void readers_meet(long all) {
    int *cell;
    MPI_Win win = one_int(&cell);
    if (rank == 0) MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
    MPI_Barrier(WORLD);
    if (rank == 0) MPI_Recv(NULL, 0, MPI_INT, 2, 0, WORLD, MPI_STATUS_IGNORE);
    if (rank == 1) MPI_Win_lock(MPI_LOCK_EXCLUSIVE, 0, 0, win);
    if (rank == 2) {
        usleep(300000);
        all ? MPI_Win_lock_all(0, win) : MPI_Win_lock(MPI_LOCK_SHARED, 0, 0, win);
        MPI_Send(NULL, 0, MPI_INT, 0, 0, WORLD);
    }
    rank == 2 && all ? MPI_Win_unlock_all(win) : MPI_Win_unlock(0, win);
    MPI_Win_free(&win);
}

static int get(int from, MPI_Win win) {
    int value;
    MPI_Get(&value, 1, MPI_INT, from, 0, 1, MPI_INT, win);
    MPI_Win_flush(from, win);
    return value;
}

static void add(int amount, int to, MPI_Win win) {
    int value = get(to, win) + amount;
    MPI_Put(&value, 1, MPI_INT, to, 0, 1, MPI_INT, win);
    MPI_Win_flush(to, win);
}

/* Writers move units between two ranks under both locks, so every reader of all must see a sum of 0. */
static void one_locked_epoch(uint64_t *own, MPI_Win win) {
    int low = draw(own) % (size - 1), high = low + 1 + draw(own) % (size - 1 - low), sum = 0;
    switch (draw(own) % 3) {
    case 0:
        MPI_Win_lock_all(0, win);
        for (int i = 0; i < size; i++) sum += get((high + i) % size, win);
        MPI_Win_unlock_all(win);
        CHECK(sum == 0, "a writer was at work under MPI_Win_lock_all");
        return;
    case 1:
        MPI_Win_lock(MPI_LOCK_SHARED, low, 0, win);
        sum = get(low, win);
        MPI_Win_lock(draw(own) % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, high, 0, win);
        CHECK(sum == get(low, win), "a writer was at work under a shared lock");
        break;
    default:
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, low, 0, win);
        add(1, low, win);
        MPI_Win_lock(MPI_LOCK_EXCLUSIVE, high, 0, win);
        add(-1, high, win);
    }
    MPI_Win_unlock(low, win);
    MPI_Win_unlock(high, win);
}

/* Every kind of epoch, and collectives, while no rank has room for an eager message from any other. */
static void epochs(long seed) {
    enum { FLOOD = 160 };
    static char data[1000];
    uint64_t common = seed, own = seed * 1000 + rank + 1;
    MPI_Request *sends = malloc(size * FLOOD * sizeof *sends);
    for (int i = 0; i < size * FLOOD; i++)
        MPI_Isend(data, i < size * FLOOD / 2 ? sizeof data : 0, MPI_BYTE, i % size, 0, WORLD, sends + i);
    int *cell, *mailbox, sum;
    MPI_Win locked = one_int(&cell), posted = one_int(&mailbox);
    MPI_Group all, origin, target;
    MPI_Comm_group(WORLD, &all);
    for (int round = 0; round < 12; round++) {
        int shift = 1 + draw(&common) % (size - 1), to = (rank + shift) % size, from = (rank + size - shift) % size;
        MPI_Group_incl(all, 1, &from, &origin);
        MPI_Group_incl(all, 1, &to, &target);
        MPI_Win_post(origin, 0, posted);
        for (int i = draw(&own) % 4; i > 0; i--) one_locked_epoch(&own, locked);
        /* Rank 0 ends its access before its origin has begun any. */
        if (to == 0) MPI_Recv(NULL, 0, MPI_INT, 0, 1, WORLD, MPI_STATUS_IGNORE);
        MPI_Win_start(target, 0, posted);
        MPI_Put(&round, 1, MPI_INT, to, 0, 1, MPI_INT, posted);
        MPI_Win_complete(posted);
        if (rank == 0) MPI_Send(NULL, 0, MPI_INT, from, 1, WORLD);
        one_locked_epoch(&own, locked);
        MPI_Win_wait(posted);
        EXPECT(*mailbox == round);
    }
    MPI_Win_fence(0, locked);
    MPI_Allreduce(cell, &sum, 1, MPI_INT, MPI_SUM, WORLD);
    EXPECT(sum == 0);
    MPI_Win_free(&locked);
    MPI_Win_free(&posted);
    static char room[sizeof data];
    for (int i = 0; i < size * FLOOD; i++) MPI_Recv(room, sizeof room, MPI_BYTE, i % size, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Waitall(size * FLOOD, sends, MPI_STATUSES_IGNORE);
}

/* Rank 1 sends `count` messages before rank 0 receives any. */
static void send_first(long count) {
    static char data[1000];
    for (int i = 0; rank == 1 && i < count; i++) MPI_Send(data, sizeof data, MPI_BYTE, 0, 0, WORLD);
    MPI_Barrier(WORLD);
    for (int i = 0; rank == 0 && i < count; i++) MPI_Recv(data, sizeof data, MPI_BYTE, 1, 0, WORLD, MPI_STATUS_IGNORE);
}

/* Rank 1 makes no call until rank 0 has cancelled a send and filled any queue between them. */
static void receiver_away(long unused) {
    MPI_Barrier(WORLD);
    int number = 0, cancelled;
    if (rank == 0) {
        MPI_Request request;
        MPI_Status status;
        usleep(100000);
        MPI_Issend(&number, 1, MPI_INT, 1, 1, WORLD, &request);
        MPI_Cancel(&request);
        MPI_Wait(&request, &status);
        MPI_Test_cancelled(&status, &cancelled);
        EXPECT(cancelled);
        for (int i = 0; i < 5000; i++) MPI_Send(&i, 1, MPI_INT, 1, 0, WORLD);
        fclose(fopen("sent", "w"));
    } else {
        while (access("sent", F_OK)) usleep(10000);
        for (int i = 0; i < 5000; i++) {
            MPI_Recv(&number, 1, MPI_INT, 0, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
            EXPECT(number == i);
        }
    }
}

/* Request `failing` of two is truncated, and the other's message never comes. */
static void fail_one(int failing, int tests, MPI_Status statuses[2], int *code) {
    static int room[2], pair[2];
    MPI_Request requests[2];
    MPI_Irecv(room, 1, MPI_INT, rank, 0, WORLD, requests + failing);
    MPI_Irecv(room + 1, 1, MPI_INT, rank, 1, WORLD, requests + !failing);
    MPI_Send(pair, 2, MPI_INT, rank, 0, WORLD);
    for (int flag = *code = 0; !*code;)
        *code = tests ? MPI_Testall(2, requests, &flag, statuses) : MPI_Waitall(2, requests, statuses);
    MPI_Cancel(requests + !failing);
    MPI_Wait(requests + !failing, MPI_STATUS_IGNORE);
}

static void wait_all(long returns) {
    if (returns) MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int i = 0, code; i < 4; i++) {
        MPI_Status statuses[2];
        fail_one(i % 2, i / 2, statuses, &code);
        EXPECT(code == MPI_ERR_IN_STATUS);
        EXPECT(statuses[i % 2].MPI_ERROR == MPI_ERR_TRUNCATE && statuses[!(i % 2)].MPI_ERROR == MPI_ERR_PENDING);
    }
}

/* A put whose target type is nested `depth` deep, to a rank that is outside MPI. */
static void deep_put(long depth) {
    MPI_Datatype type;
    MPI_Type_dup(MPI_INT, &type);
    for (int i = 1; i < depth; i++) {
        MPI_Datatype parts[2] = {type, MPI_INT};
        MPI_Type_create_struct(2, (int[]){1, 1}, (MPI_Aint[]){0, 8L * i}, parts, &type);
        MPI_Type_free(parts);
    }
    MPI_Type_commit(&type);
    int *spread = calloc(2 * depth, sizeof(int)), *dense = calloc(depth, sizeof(int));
    for (int i = 0; i < depth; i++) dense[i] = i;
    MPI_Win win;
    MPI_Win_create(spread, 8 * depth, sizeof(int), MPI_INFO_NULL, WORLD, &win);
    MPI_Win_fence(0, win);
    rank == 0 ? MPI_Put(dense, depth, MPI_INT, 1, 0, 1, type, win) : usleep(200000);
    MPI_Win_fence(0, win);
    for (int i = 0; rank == 1 && i < depth; i++) EXPECT(spread[2 * i] == i);
    MPI_Win_free(&win);
    MPI_Type_free(&type);
}

/* A receive outlives its communicator, while more are made than there are contexts. */
static void freed_receive(long unused) {
    MPI_Comm comm;
    MPI_Request stale, send;
    int never = -1, number;
    MPI_Comm_dup(MPI_COMM_SELF, &comm);
    MPI_Irecv(&never, 1, MPI_INT, 0, 0, comm, &stale);
    MPI_Comm_free(&comm);
    for (int i = 0; i < 22000; i++) {
        MPI_Comm_dup(MPI_COMM_SELF, &comm);
        MPI_Isend(&i, 1, MPI_INT, 0, 0, comm, &send);
        for (int has_come = 0; !has_come;) {
            MPI_Iprobe(0, 0, comm, &has_come, MPI_STATUS_IGNORE);
            CHECK(never == -1, "a message went to the receive of a communicator that was freed");
        }
        MPI_Recv(&number, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
        MPI_Wait(&send, MPI_STATUS_IGNORE);
        MPI_Comm_free(&comm);
    }
    MPI_Cancel(&stale);
    MPI_Wait(&stale, MPI_STATUS_IGNORE);
}

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[1], #name)) name(argc > 2 ? atol(argv[2]) : 0); else
    start(&argc, &argv);
    CASE(readers_and_writers) CASE(epochs) CASE(send_first) CASE(receiver_away) CASE(wait_all) CASE(deep_put)
    CASE(freed_receive) CASE(readers_meet)
    CHECK(0, "no such case");
    MPI_Barrier(WORLD);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
