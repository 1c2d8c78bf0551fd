/* device DRIVER CASE...: MPI on device memory, checked against the same calls on host memory.
 *
 * DRIVER is libcuda.so.1 or the mock accelerator. It is loaded only after MPI_Init, as Python does. */
#include "check.h"
#include <dlfcn.h>

#define WORLD MPI_COMM_WORLD
#define DRIVER(type, name, ...) ((type(*)())dlsym(driver, name))(__VA_ARGS__)
#define CUDA(name, ...) do { int s = DRIVER(int, name, __VA_ARGS__); CHECK(!s, name " gave %d", s); } while (0)
#define COUNT(array) (int)(sizeof array / sizeof *array)

/* POOLED is device memory that no other process can map. */
typedef enum { HOST, DEVICE, POOLED, KINDS } Kind;
enum { STAGED, REDUCED, PINNED, IMPORTED };
typedef unsigned char Byte;

int MPIX_Query_cuda_support(void);

static void *driver;
static int is_mock;
/* The same at every rank. */
static uint64_t seed = 1;
static int pick(int choices) { return draw(&seed) % choices; }

static Byte *allocate_at(Kind kind, size_t length, void *wish) {
    void *start;
    if (kind == HOST) return malloc(length + 1);
    if (is_mock) return DRIVER(void *, "mock_allocate", length + 1, wish, kind == DEVICE);
    if (kind == DEVICE) CUDA("cuMemAlloc_v2", &start, length + 1);
    else CUDA("cuMemAllocAsync", &start, length + 1, NULL);
    return start;
}

static void release(Kind kind, void *start) {
    if (kind == HOST) free(start);
    else if (is_mock) DRIVER(size_t, "mock_free", start);
    else CUDA("cuMemFree_v2", start);
}

static void store(Kind kind, void *to, const void *from, size_t length) {
    if (kind == HOST || is_mock) return (void)memcpy(kind ? DRIVER(void *, "mock_reveal", to) : to, from, length);
    CUDA("cuMemcpyHtoD_v2", to, from, length);
    CUDA("cuStreamSynchronize", NULL);
}

/* Memory of a kind, and its twin on the host. Both start with the bytes of a key. */
typedef struct { Kind kind; size_t length; Byte *own, *twin; } Pair;

static Pair pair(Kind kind, size_t length, uint64_t key) {
    Pair it = {kind, length, allocate_at(kind, length, NULL), malloc(length + 1)};
    fill(it.twin, length, key);
    store(kind, it.own, it.twin, length);
    return it;
}

/* Checks that the two are alike, gaps included, and frees them. */
static void settle(Pair it, const char *what) {
    Byte *found = malloc(it.length + 1);
    if (it.kind == HOST || is_mock) memcpy(found, it.kind ? DRIVER(void *, "mock_reveal", it.own) : it.own, it.length);
    else CUDA("cuMemcpyDtoH_v2", found, it.own, it.length);
    size_t at = memcmp(found, it.twin, it.length) ? 0 : it.length;
    while (at < it.length && found[at] == it.twin[at]) at++;
    CHECK(at == it.length, "%s: byte %zu of %zu in memory of kind %d is wrong", what, at, it.length, it.kind);
    release(it.kind, it.own), free(it.twin), free(found);
}

static long counted(int which) { return DRIVER(long, "mock_count", (size_t)which); }

/* A kind for each rank, which in half the rounds is DEVICE for all. */
static Kind any_kind(void) {
    uint64_t own = draw(&seed) + rank;
    return pick(2) ? DEVICE : draw(&own) % KINDS;
}

/* One item that is `count` of `unit`, within `count * 3 + 3` of them. */
static MPI_Datatype any_layout(int count, MPI_Datatype unit) {
    uint64_t own = draw(&seed) + rank;
    int *lengths = malloc(sizeof(int) * (count + 1)), *starts = malloc(sizeof(int) * (count + 1)), blocks = 0;
    int shape = draw(&own) % 6, width = count % 5 ? 1 : 5;
    MPI_Datatype type;
    if (shape == 0) MPI_Type_vector(count / width, width, width + 2, unit, &type);
    else if (shape == 1) { /* Falling addresses, and a lower bound. */
        for (; blocks < count / width; blocks++) starts[blocks] = (count - blocks * width) * 2;
        MPI_Type_create_indexed_block(blocks, width, starts, unit, &type);
    } else if (shape == 2) {
        for (int left = count, at = 1; left; left -= lengths[blocks], at += lengths[blocks++] + draw(&own) % 2) {
            int most = 1 + draw(&own) % (blocks % 50 ? 9 : 40000);
            starts[blocks] = at, lengths[blocks] = most < left ? most : left;
        }
        MPI_Type_indexed(blocks, lengths, starts, unit, &type);
    } else MPI_Type_contiguous(count, unit, &type);
    MPI_Type_commit(&type);
    return free(lengths), free(starts), type;
}

static int any_count(void) {
    static const int counts[] = {0, 1, 25, 1000, 17000, 70000, 300005, 1400000};
    return counts[pick(COUNT(counts))] + pick(2) * pick(64);
}

static void pass_on(int way, void *out, MPI_Datatype sent, void *in, MPI_Datatype received, int distance) {
    int to = (rank + distance) % size, from = (rank + size - distance) % size;
    MPI_Request both[2] = {MPI_REQUEST_NULL, MPI_REQUEST_NULL};
    MPI_Message message;
    switch (way) {
    case 0: MPI_Sendrecv(out, 1, sent, to, 0, in, 1, received, from, 0, WORLD, MPI_STATUS_IGNORE); break;
    case 1:
        MPI_Irecv(in, 1, received, from, 0, WORLD, &both[0]);
        MPI_Ssend(out, 1, sent, to, 0, WORLD);
        break;
    case 2:
        MPI_Isend(out, 1, sent, to, 0, WORLD, &both[0]);
        MPI_Mprobe(from, 0, WORLD, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(in, 1, received, &message, MPI_STATUS_IGNORE);
        break;
    case 3:
        MPI_Bsend(out, 1, sent, to, 0, WORLD);
        MPI_Recv(in, 1, received, from, MPI_ANY_TAG, WORLD, MPI_STATUS_IGNORE);
        break;
    case 4: MPI_Sendrecv_replace(in, 1, received, to, 0, from, 0, WORLD, MPI_STATUS_IGNORE); break;
    case 5:
        MPI_Send_init(out, 1, sent, to, 0, WORLD, &both[0]);
        MPI_Recv_init(in, 1, received, from, 0, WORLD, &both[1]);
        for (int again = 0; again < 2; again++) MPI_Startall(2, both), MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
        MPI_Request_free(&both[0]), MPI_Request_free(&both[1]);
    }
    MPI_Waitall(2, both, MPI_STATUSES_IGNORE);
}

static void messages(int rounds) {
    MPI_Buffer_attach(MPI_BUFFER_AUTOMATIC, 0);
    for (int round = 0; round < rounds; round++) {
        int count = any_count(), way = pick(6), distance = pick(5) ? 1 % size : 0, is_wide = count < 1e6 && pick(2);
        MPI_Datatype unit = is_wide ? MPI_INT : MPI_BYTE, sent = any_layout(count, unit), received = any_layout(count, unit);
        size_t length = (count * 3 + 12) * (is_wide ? 4 : 1);
        Pair out = pair(any_kind(), length, round * 99 + rank), in = pair(any_kind(), length, ~round * 99 + rank);
        pass_on(way, out.twin, sent, in.twin, received, distance);
        pass_on(way, out.own, sent, in.own, received, distance);
        settle(out, "a send buffer"), settle(in, "a receive buffer");
        MPI_Type_free(&sent), MPI_Type_free(&received);
    }
    MPI_Buffer_detach(&(void *){0}, &(int){0});
}

/* Messages that are shorter and longer than their receives, a cancelled one, and many at once. */
static void edges(int unused) {
    enum { MANY = 24, EACH = 300000 };
    int to = (rank + 1) % size, from = (rank + size - 1) % size, class, is_cancelled;
    MPI_Request requests[2 * MANY];
    MPI_Status status;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int length = 5; length < 9e6; length *= 33) {
        for (int room = length - 2; room <= length + 2; room += 4) {
            Pair out = pair(DEVICE, length, rank), in = pair(DEVICE, length + 2, 77);
            MPI_Error_class(MPI_Sendrecv(out.own, length, MPI_BYTE, to, 0, in.own, room, MPI_BYTE, from, 0, WORLD, &status), &class);
            EXPECT(room < length ? class == MPI_ERR_TRUNCATE : !class && bytes_in(&status) == length);
            fill(in.twin, room < length ? room : length, from);
            settle(out, "a send buffer"), settle(in, "a receive of another length");
        }
    }
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
    Pair out = pair(DEVICE, MANY * EACH, rank), in = pair(DEVICE, MANY * EACH, 77);
    MPI_Irecv(in.own, EACH, MPI_BYTE, from, 99, WORLD, requests);
    MPI_Cancel(requests), MPI_Wait(requests, &status), MPI_Test_cancelled(&status, &is_cancelled);
    EXPECT(is_cancelled);
    for (int i = 0; i < MANY; i++) {
        MPI_Irecv(in.own + i * EACH, EACH, MPI_BYTE, from, 1, WORLD, &requests[i]);
        MPI_Isend(out.own + i * EACH, EACH, MPI_BYTE, to, 1, WORLD, &requests[MANY + i]);
    }
    MPI_Waitall(2 * MANY, requests, MPI_STATUSES_IGNORE);
    fill(in.twin, in.length, from);
    settle(out, "a send buffer"), settle(in, "many receives");
    CHECK(!is_mock || counted(PINNED) <= 17 << 20, "%ld bytes are pinned", counted(PINNED));
}

/* Both sides free their buffers and allocate others at the same addresses. */
static void reuse(int rounds) {
    enum { LENGTH = 3 << 20 };
    int to = (rank + 1) % size, from = (rank + size - 1) % size, repeats = 0;
    Byte *before[2] = {0}, *host = malloc(LENGTH);
    for (int round = 0; round < rounds; round++) {
        Byte *out = allocate_at(DEVICE, LENGTH, before[0]);
        Pair in = {DEVICE, LENGTH, allocate_at(DEVICE, LENGTH, before[1]), malloc(LENGTH)};
        repeats += out == before[0] && in.own == before[1];
        before[0] = out, before[1] = in.own;
        fill(host, LENGTH, round * 99 + rank), store(DEVICE, out, host, LENGTH), fill(in.twin, LENGTH, round * 99 + from);
        MPI_Sendrecv(out, LENGTH, MPI_BYTE, to, 0, in.own, LENGTH, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
        settle(in, "memory that was allocated again"), release(DEVICE, out);
    }
    MPI_Allreduce(MPI_IN_PLACE, &repeats, 1, MPI_INT, MPI_SUM, WORLD);
    CHECK(repeats, "no address came twice, so nothing was tested");
    free(host);
}

/* It does not commute, and would fault on device memory. */
static void subtract(void *left, void *right, int *count, MPI_Datatype *type) {
    MPI_Aint lower, extent;
    MPI_Type_get_extent(*type, &lower, &extent);
    for (long i = 0; i < *count * extent / 4; i += extent / 4) ((unsigned *)right)[i] = ((unsigned *)left)[i] * 3 - ((unsigned *)right)[i];
}

#define EITHER(blocking, immediate, ...) \
    (is_immediate ? MPI_##immediate(__VA_ARGS__, &request) : MPI_##blocking(__VA_ARGS__))

static void collective(int which, int is_immediate, int is_in_place, void *out, void *in, int n, MPI_Datatype type, MPI_Op op,
                       int root, MPI_Comm ring) {
    int counts[size], starts[size];
    for (int i = 0; i < size; i++) counts[i] = n - n / 2 * (i % 2), starts[i] = (size - 1 - i) * n;
    void *input = is_in_place ? MPI_IN_PLACE : out, *roots = rank == root ? input : out;
    MPI_Request request = MPI_REQUEST_NULL;
    switch (which) {
    case 0: EITHER(Bcast, Ibcast, in, n, type, root, WORLD); break;
    case 1: EITHER(Reduce, Ireduce, roots, in, n, type, op, root, WORLD); break;
    case 2: EITHER(Allreduce, Iallreduce, input, in, n, type, op, WORLD); break;
    case 3: EITHER(Scan, Iscan, input, in, n, type, op, WORLD); break;
    case 4: EITHER(Exscan, Iexscan, input, in, n, type, op, WORLD); break;
    case 5: EITHER(Reduce_scatter, Ireduce_scatter, out, in, counts, type, op, WORLD); break;
    case 6: EITHER(Reduce_scatter_block, Ireduce_scatter_block, input, in, n, type, op, WORLD); break;
    case 7: EITHER(Gather, Igather, roots, n, type, in, n, type, root, WORLD); break;
    case 8: EITHER(Gatherv, Igatherv, out, counts[rank], type, in, counts, starts, type, root, WORLD); break;
    case 9: EITHER(Scatter, Iscatter, out, n, type, in, n, type, root, WORLD); break;
    case 10: EITHER(Scatterv, Iscatterv, out, counts, starts, type, in, counts[rank], type, root, WORLD); break;
    case 11: EITHER(Allgather, Iallgather, input, n, type, in, n, type, WORLD); break;
    case 12: EITHER(Allgatherv, Iallgatherv, input, counts[rank], type, in, counts, starts, type, WORLD); break;
    case 13: EITHER(Alltoall, Ialltoall, input, n, type, in, n, type, WORLD); break;
    case 14:
        for (int i = 0; i < size; i++) counts[i] = n - n / 2 * ((i + rank) % 2);
        EITHER(Alltoallv, Ialltoallv, input, counts, starts, type, in, counts, starts, type, WORLD);
        break;
    case 15: EITHER(Neighbor_allgather, Ineighbor_allgather, out, n, type, in, n, type, ring); break;
    case 16: EITHER(Neighbor_alltoall, Ineighbor_alltoall, out, n, type, in, n, type, ring); break;
    }
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

static void collectives(int rounds) {
    MPI_Op ops[] = {MPI_SUM, MPI_SUM, MPI_MAX, MPI_OP_NULL};
    MPI_Datatype types[] = {MPI_INT, MPI_INT, MPI_DATATYPE_NULL};
    MPI_Comm ring;
    MPI_Op_create(subtract, 0, &ops[3]);
    MPI_Type_create_resized(MPI_INT, 0, 8, &types[2]), MPI_Type_commit(&types[2]);
    MPI_Cart_create(WORLD, 1, &size, &(int){1}, 0, &ring);
    for (int round = 0; round < rounds; round++) {
        int which = round % 17, n = any_count() / 4, is_immediate = pick(2), is_in_place = !pick(3), root = pick(size);
        MPI_Datatype type = types[pick(3)];
        MPI_Op op = ops[pick(4)];
        size_t length = (size_t)n * (type == MPI_INT ? 4 : 8) * (which < 5 ? 1 : size < 2 ? 2 : size);
        Pair out = pair(any_kind(), length, round * 99 + rank), in = pair(any_kind(), length, ~round * 99 + rank);
        /* Its own operation does not associate, so the two must bracket alike. */
        collective(which, is_immediate, is_in_place, out.twin, in.twin, n, type, op, root, ring);
        collective(which, is_immediate, is_in_place, out.own, in.own, n, type, op, root, ring);
        /* In place, what follows the result is undefined. */
        if (which == 6 && is_in_place) in.length = (size_t)n * (type == MPI_INT ? 4 : 8);
        char what[64];
        sprintf(what, "collective %d of %d items in round %d", which, n, round);
        settle(out, what), settle(in, what);
    }
}

/* Every operation on every type, at every alignment, gives the host's bits. */
static void operations(int unused) {
    MPI_Datatype half, wide;
    MPI_Type_match_size(MPI_TYPECLASS_REAL, 2, &half), MPI_Type_match_size(MPI_TYPECLASS_INTEGER, 16, &wide);
    /* The size of its floats, whose exponents are kept low: NaNs may differ in their bits. */
    struct { MPI_Datatype type; int floats; } types[] = {
        {MPI_INT8_T}, {MPI_UINT8_T}, {MPI_INT16_T}, {MPI_UINT16_T}, {MPI_INT}, {MPI_UNSIGNED}, {MPI_LONG},
        {MPI_UNSIGNED_LONG}, {wide}, {MPI_BYTE}, {MPI_C_BOOL}, {half, 2}, {MPI_FLOAT, 4}, {MPI_DOUBLE, 8},
        {MPI_C_FLOAT_COMPLEX, 4}, {MPI_C_DOUBLE_COMPLEX, 8}, {MPI_2INT}, {MPI_SHORT_INT}, {MPI_LONG_INT},
        {MPI_FLOAT_INT, 4}, {MPI_DOUBLE_INT, 8}, {MPI_2REAL, 4}, {MPI_2DOUBLE_PRECISION, 8}};
    MPI_Op ops[] = {MPI_SUM, MPI_PROD, MPI_MIN, MPI_MAX, MPI_LAND, MPI_LOR, MPI_LXOR, MPI_BAND, MPI_BOR, MPI_BXOR, MPI_MINLOC, MPI_MAXLOC};
    enum { ITEMS = 3001, LENGTH = ITEMS * 16 + 16 };
    int tried = 0;
    MPI_Comm_set_errhandler(MPI_COMM_SELF, MPI_ERRORS_RETURN), MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int t = 0; t < COUNT(types); t++) {
        for (int o = 0; o < COUNT(ops) * 2; o++) {
            int skew = o % 2 ? 1 << pick(3) : 0, floats = types[t].floats;
            Pair both[] = {pair(DEVICE, LENGTH, draw(&seed)), pair(DEVICE, LENGTH, draw(&seed))};
            for (Pair *it = both; it < both + 2; it++) {
                Byte *bytes = it->twin + skew;
                /* Zeros, ties, and numbers that are close enough to round. */
                for (int at = 0; at < ITEMS * 16; at += 8) {
                    if (!pick(3)) memset(bytes + at, pick(2), 4 << pick(2));
                    if (floats > 2 && pick(2)) bytes[at + 3] = bytes[at + 7] = 0x3f;
                }
                for (int at = floats - 1; floats && at < ITEMS * 16; at += floats) bytes[at] &= 0xbf;
                store(DEVICE, it->own, it->twin, LENGTH);
            }
            int outcome = MPI_Reduce_local(both[0].twin + skew, both[1].twin + skew, ITEMS, types[t].type, ops[o / 2]);
            EXPECT(!outcome == !MPI_Reduce_local(both[0].own + skew, both[1].own + skew, ITEMS, types[t].type, ops[o / 2]));
            tried += !outcome;
            char what[64];
            sprintf(what, "operation %d on type %d, %d bytes off", o / 2, t, skew);
            settle(both[0], what), settle(both[1], what);
        }
    }
    CHECK(tried > 200, "only %d were defined", tried);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* Calls beside messages: each takes device memory, or says that it does not. */
static void others(int unused) {
    enum { LENGTH = 2500000 };
    int position = 0, class, found, to = (rank + 1) % size, from = (rank + size - 1) % size;
    char text[MPI_MAX_ERROR_STRING], path[32];
    MPI_Info info;
    MPI_Comm_get_info(WORLD, &info);
    MPI_Info_get_string(info, "mpi_memory_alloc_kinds", &(int){sizeof text}, text, &found);
    CHECK(found && !strcmp(text, is_mock ? "mpi,system,mock" : "mpi,system,cuda"), "the kinds are %s", text);
    EXPECT(MPIX_Query_cuda_support() == !is_mock);

    MPI_Datatype gaps = any_layout(LENGTH / 4, MPI_BYTE), joined;
    for (Kind kind = HOST; kind <= DEVICE; kind++) {
        Pair data = pair(DEVICE, LENGTH, 1), packed = pair(kind, LENGTH, 2), back = pair(DEVICE, LENGTH, 3);
        position = 5, MPI_Pack(data.own, 1, gaps, packed.own, LENGTH, &position, WORLD);
        position = 5, MPI_Pack(data.twin, 1, gaps, packed.twin, LENGTH, &position, WORLD);
        position = 5, MPI_Unpack(packed.own, LENGTH, &position, back.own, 1, gaps, WORLD);
        position = 5, MPI_Unpack(packed.twin, LENGTH, &position, back.twin, 1, gaps, WORLD);
        settle(data, "MPI_Pack"), settle(packed, "MPI_Pack"), settle(back, "MPI_Unpack");
    }

    Pair parts[] = {pair(HOST, 40, rank), pair(DEVICE, LENGTH, rank + 50), pair(HOST, 40, rank + 99)};
    MPI_Aint addresses[] = {(MPI_Aint)parts[0].own, (MPI_Aint)parts[1].own, (MPI_Aint)parts[2].own};
    MPI_Type_create_hindexed(3, (int[]){40, LENGTH, 40}, addresses, MPI_BYTE, &joined), MPI_Type_commit(&joined);
    MPI_Request request;
    Byte *flat = malloc(LENGTH + 80);
    MPI_Sendrecv(MPI_BOTTOM, 1, joined, to, 0, flat, LENGTH + 80, MPI_BYTE, from, 0, WORLD, MPI_STATUS_IGNORE);
    MPI_Isend(flat, LENGTH + 80, MPI_BYTE, rank, 1, WORLD, &request);
    MPI_Recv(MPI_BOTTOM, 1, joined, rank, 1, WORLD, MPI_STATUS_IGNORE), MPI_Wait(&request, MPI_STATUS_IGNORE);
    for (int i = 0; i < 3; i++) fill(parts[i].twin, parts[i].length, from + (int[]){0, 50, 99}[i]), settle(parts[i], "MPI_BOTTOM");

    MPI_File file;
    sprintf(path, "device-%d.tmp", size);
    MPI_File_open(WORLD, path, MPI_MODE_CREATE | MPI_MODE_RDWR | MPI_MODE_DELETE_ON_CLOSE, MPI_INFO_NULL, &file);
    MPI_File_set_errhandler(file, MPI_ERRORS_ARE_FATAL);
    for (int way = 0; way < 3; way++) {
        Pair out = pair(DEVICE, LENGTH, rank + way), in = pair(DEVICE, LENGTH, 77);
        MPI_Datatype cells;
        MPI_Type_create_resized(MPI_INT, 0, 4 * size, &cells), MPI_Type_commit(&cells);
        MPI_File_set_view(file, way ? 4 * rank : LENGTH * rank, MPI_INT, way ? cells : MPI_INT, way == 2 ? "external32" : "native", MPI_INFO_NULL);
        (way ? MPI_File_write_at_all : MPI_File_write_at)(file, 0, out.own, LENGTH / 4, MPI_INT, MPI_STATUS_IGNORE);
        (way ? MPI_File_iread_at_all : MPI_File_iread_at)(file, 0, in.own, LENGTH / 4, MPI_INT, &request);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        fill(in.twin, LENGTH, rank + way);
        settle(out, "a write"), settle(in, "a read");
    }
    MPI_File_close(&file);

    Pair memory = pair(DEVICE, 64, 1);
    MPI_Win window;
    void *base;
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
#define REFUSED(call) \
    do { int code = call; MPI_Error_class(code, &class), MPI_Error_string(code, text, &found); \
         CHECK(class == MPI_ERR_BUFFER && strstr(text, "device memory"), #call " gave: %s", text); } while (0)
    REFUSED(MPI_Win_create(rank ? memory.twin : memory.own, 64, 1, MPI_INFO_NULL, WORLD, &window));
    REFUSED(MPI_Pack_external("external32", memory.twin, 2, MPI_INT, memory.own, 64, &(MPI_Aint){0}));
    MPI_Win_create_dynamic(MPI_INFO_NULL, WORLD, &window), MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    REFUSED(MPI_Win_attach(window, memory.own, 64));
    MPI_Win_free(&window);
    MPI_Win_allocate(64, 1, MPI_INFO_NULL, WORLD, &base, &window), MPI_Win_set_errhandler(window, MPI_ERRORS_RETURN);
    MPI_Win_lock_all(0, window);
    REFUSED(MPI_Put(memory.own, 8, MPI_BYTE, to, 0, 8, MPI_BYTE, window));
    REFUSED(MPI_Get(memory.own, 8, MPI_BYTE, to, 0, 8, MPI_BYTE, window));
    REFUSED(MPI_Accumulate(memory.own, 4, MPI_INT, to, 0, 4, MPI_INT, MPI_SUM, window));
    REFUSED(MPI_Fetch_and_op(memory.twin, memory.own, MPI_INT, to, 0, MPI_SUM, window));
    REFUSED(MPI_Compare_and_swap(memory.twin, memory.own, &found, MPI_INT, to, 0, window));
    MPI_Win_unlock_all(window), MPI_Win_free(&window);
    settle(memory, "a refused buffer");
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_ARE_FATAL);
}

/* With the mock: prints what a ping-pong and some allreduces of 4 MiB have cost each rank. */
static void costs(int unused) {
    enum { LENGTH = 4 << 20 };
    Pair data = pair(DEVICE, LENGTH, 1);
    for (int sender = 0; sender < 2; sender++)
        if (rank == sender) MPI_Send(data.own, LENGTH, MPI_BYTE, !rank, 0, WORLD);
        else if (rank < 2) MPI_Recv(data.own, LENGTH, MPI_BYTE, sender, 0, WORLD, MPI_STATUS_IGNORE);
    int maps = counted(IMPORTED) > 0;
    for (int i = 0; i < 3; i++) MPI_Allreduce(MPI_IN_PLACE, data.own, LENGTH / 4, MPI_INT, MPI_SUM, WORLD);
    printf("maps %d, staged %ld MiB, reduced %s\n", maps, counted(STAGED) >> 20, counted(REDUCED) ? "there" : "nothing");
}

/* With the mock: once the device has failed, no call on it succeeds, and others still do. */
static void broken(int unused) {
    Pair data = pair(DEVICE, 3 << 20, 1);
    char text[MPI_MAX_ERROR_STRING];
    int length, one = 1, sum;
    for (int i = 0; i < 300; i++) MPI_Barrier(WORLD);
    DRIVER(int, "mock_break", 0);
    MPI_Comm_set_errhandler(WORLD, MPI_ERRORS_RETURN);
    for (int count = 1; count < 3 << 18; count *= 700) {
        int other = size - 1 - rank, codes[] = {
            MPI_Sendrecv(data.own, count, MPI_INT, other, 0, data.twin, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE),
            MPI_Sendrecv(data.twin, count, MPI_INT, other, 0, data.own, count, MPI_INT, other, 0, WORLD, MPI_STATUS_IGNORE),
            MPI_Pack(data.own, count, MPI_INT, data.twin, 3 << 20, &(int){0}, WORLD),
            MPI_Allreduce(MPI_IN_PLACE, data.own, 1, MPI_INT, MPI_SUM, WORLD)};
        for (int i = 0; i < COUNT(codes); i++) {
            MPI_Error_string(codes[i], text, &length);
            CHECK(strstr(text, "the mock device is broken"), "call %d on %d items gave: %s", i, count, text);
        }
    }
    EXPECT(!MPI_Allreduce(&one, &sum, 1, MPI_INT, MPI_SUM, WORLD) && sum == size);
}

static int has_accelerator_mapped(void) {
    char line[1024];
    int has = 0;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps)) has |= strstr(line, "mca_accelerator") || strstr(line, "libcuda");
    return fclose(maps), has;
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    MPI_Info info;
    EXPECT(dlopen("libresolv.so.2", RTLD_NOW));
    MPI_Allreduce(MPI_IN_PLACE, &(int){1}, 1, MPI_INT, MPI_SUM, WORLD), MPI_Comm_get_info(WORLD, &info);
    EXPECT(!has_accelerator_mapped());

    CHECK((driver = dlopen(argv[1], RTLD_NOW)), "%s", dlerror());
    if (!(is_mock = !!dlsym(driver, "mock_allocate"))) {
        void *context;
        int gpus;
        CUDA("cuInit", 0);
        CUDA("cuDeviceGetCount", &gpus);
        CUDA("cuDevicePrimaryCtxRetain", &context, rank % gpus);
        CUDA("cuCtxSetCurrent", context);
    }
    struct { const char *name; void (*run)(int); } cases[] = {
        {"messages", messages}, {"edges", edges}, {"reuse", reuse}, {"collectives", collectives},
        {"operations", operations}, {"others", others}, {"costs", costs}, {"broken", broken}};
    for (int a = 2; a < argc; a++) {
        char name[32];
        int rounds = 1, c = 0;
        sscanf(argv[a], "%31[^:]:%d:%lu", name, &rounds, &seed);
        while (c < COUNT(cases) && strcmp(cases[c].name, name)) c++;
        CHECK(c < COUNT(cases), "no case %s", name);
        cases[c].run(rounds);
    }
    MPI_Barrier(WORLD);
    /* Programs often end so. */
    if (!is_mock) DRIVER(int, "cuDevicePrimaryCtxReset_v2", 0);
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
