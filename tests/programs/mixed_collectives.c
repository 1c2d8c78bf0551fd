/* A seeded series of collectives of all lengths and forms, in which ranks fall behind by turns.
 * usage: mixed_collectives SEED CALLS */
#include "check.h"
#include <unistd.h>

enum { MOST_WORDS = 3000, MOST_RANKS = 8, EDGES = 3 };
static uint64_t out[MOST_RANKS * MOST_WORDS], in[MOST_RANKS * MOST_WORDS];
static int call, n;

/* A word of the block that `from` has for `to`. */
static uint64_t word(int from, int to, int index) { return ((call * 11ull + from) * 13 + to) * 100003 + index; }

static void expect_block(int block, int from, int to) {
    for (int i = 0; i < n; i++) CHECK(in[block * n + i] == word(from, to, i), "call %d, %d words", call, n);
}

static void expect_sum(int ranks, int to) {
    for (int i = 0; i < n; i++)
        CHECK(in[i] == ranks * word(0, to, i) + (word(1, 0, 0) - word(0, 0, 0)) * ranks * (ranks - 1) / 2, "call %d", call);
}

#define EITHER(blocking, nonblocking, ...)                                     \
    (is_blocking ? blocking(__VA_ARGS__) : (nonblocking(__VA_ARGS__, &request), MPI_Wait(&request, MPI_STATUS_IGNORE)))

int main(int argc, char **argv) {
    start(&argc, &argv);
    uint64_t seed = atoi(argv[1]), own_seed = seed + rank + 1;
    MPI_Comm comm;
    MPI_Request request;
    MPI_Datatype type = MPI_UINT64_T;
    /* Two edges to the next rank, and one to itself. */
    int last = (rank + size - 1) % size, next = (rank + 1) % size;
    int sources[EDGES] = {last, rank, last}, destinations[EDGES] = {next, rank, next}, weights[EDGES] = {0};
    MPI_Dist_graph_create_adjacent(MPI_COMM_WORLD, EDGES, sources, weights, EDGES, destinations, weights, MPI_INFO_NULL, 0, &comm);

    for (call = 0; call < atoi(argv[2]); call++) {
        int root = draw(&seed) % 3 ? call / 20 % size : (int)(draw(&seed) % size), is_blocking = draw(&seed) % 4;
        n = 1 + draw(&seed) % (int[]){1, 8, 100, 700, MOST_WORDS}[draw(&seed) % 5];
        for (int to = 0; to < MOST_RANKS; to++)
            for (int i = 0; i < n; i++) out[to * n + i] = word(rank, to, i);
        if (draw(&own_seed) % 50 == 0) usleep(300);
        /* Runs of one collective let its writers get ahead. */
        switch (draw(&seed) % 3 ? call / 10 % 10 : (int)(draw(&seed) % 10)) {
        case 0:
            EITHER(MPI_Bcast, MPI_Ibcast, rank == root ? out : in, n, type, root, comm);
            if (rank != root) expect_block(0, root, 0);
            break;
        case 1:
            EITHER(MPI_Reduce, MPI_Ireduce, out, in, n, type, MPI_SUM, root, comm);
            if (rank == root) expect_sum(size, 0);
            break;
        case 2:
            EITHER(MPI_Allreduce, MPI_Iallreduce, out, in, n, type, MPI_SUM, comm), expect_sum(size, 0);
            break;
        case 3:
            EITHER(MPI_Scan, MPI_Iscan, out, in, n, type, MPI_SUM, comm), expect_sum(rank + 1, 0);
            break;
        case 4:
            EITHER(MPI_Reduce_scatter_block, MPI_Ireduce_scatter_block, out, in, n, type, MPI_SUM, comm);
            expect_sum(size, rank);
            break;
        case 5:
            EITHER(MPI_Gather, MPI_Igather, out, n, type, in, n, type, root, comm);
            for (int from = 0; rank == root && from < size; from++) expect_block(from, from, 0);
            break;
        case 6:
            EITHER(MPI_Scatter, MPI_Iscatter, out, n, type, in, n, type, root, comm), expect_block(0, root, rank);
            break;
        case 7:
            EITHER(MPI_Allgather, MPI_Iallgather, out, n, type, in, n, type, comm);
            for (int from = 0; from < size; from++) expect_block(from, from, 0);
            break;
        case 8:
            EITHER(MPI_Alltoall, MPI_Ialltoall, out, n, type, in, n, type, comm);
            for (int from = 0; from < size; from++) expect_block(from, from, rank);
            break;
        default:
            EITHER(MPI_Neighbor_alltoall, MPI_Ineighbor_alltoall, out, n, type, in, n, type, comm);
            for (int edge = 0; edge < EDGES; edge++) expect_block(edge, sources[edge], edge);
        }
    }
    return MPI_Finalize();
}
