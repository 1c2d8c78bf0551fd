/* One buffer passed to send and to receive, which the standard forbids and Open MPI takes. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

static int *all, count;

static int *numbered(void) {
    for (int i = 0; i < size * count; i++) all[i] = 1000 * rank + i / count;
    return all;
}

/* Block `b` must hold `first + b * step`. */
#define BLOCKS(blocks, first, step) \
    for (int i = 0; i < (blocks) * count; i++) EXPECT(all[i] == (first) + i / count * (step))

int main(int argc, char **argv) {
    start(&argc, &argv);
    int sum = 1000 * size * (size - 1) / 2, last = size - 1;
    for (count = 1; count <= 200000; count *= 400) {
        all = malloc(size * count * sizeof *all);
        int *own = all + rank * count, *other = malloc(size * count * sizeof *all);
        MPI_Allgather(own, count, MPI_INT, numbered(), count, MPI_INT, WORLD);
        BLOCKS(size, 0, 1001);
        MPI_Allgather(all, count, MPI_INT, numbered(), count, MPI_INT, WORLD);
        BLOCKS(size, 0, 1000);
        MPI_Gather(own, count, MPI_INT, numbered(), count, MPI_INT, last, WORLD);
        if (rank == last) BLOCKS(size, 0, 1001);
        MPI_Scatter(numbered(), count, MPI_INT, own, count, MPI_INT, last, WORLD);
        EXPECT(own[count - 1] == 1000 * last + rank);
        /* Only some ranks pass one buffer. */
        memcpy(other, numbered(), size * count * sizeof *all);
        MPI_Alltoall(rank % 2 ? other : all, count, MPI_INT, all, count, MPI_INT, WORLD);
        BLOCKS(size, rank, 1000);
        MPI_Allreduce(all, numbered(), count, MPI_INT, MPI_SUM, WORLD);
        BLOCKS(1, sum, 0);
        MPI_Reduce(all, numbered(), count, MPI_INT, MPI_SUM, last, WORLD);
        if (rank == last) BLOCKS(1, sum, 0);
        MPI_Scan(all, numbered(), count, MPI_INT, MPI_SUM, WORLD);
        BLOCKS(1, 500 * rank * (rank + 1), 0);
        MPI_Exscan(all, numbered(), count, MPI_INT, MPI_SUM, WORLD);
        if (rank) BLOCKS(1, 500 * rank * (rank - 1), 0);
        MPI_Reduce_scatter_block(all, numbered(), count, MPI_INT, MPI_SUM, WORLD);
        BLOCKS(1, sum + size * rank, 0);
        MPI_Reduce_local(all, numbered(), count, MPI_INT, MPI_SUM);
        BLOCKS(1, 2000 * rank, 0);
        int previous = (rank + last) % size;
        MPI_Sendrecv(all, count, MPI_INT, (rank + 1) % size, 0, numbered(), count, MPI_INT, previous, 0, WORLD,
                     MPI_STATUS_IGNORE);
        BLOCKS(1, 1000 * previous, 0);
    }
    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
