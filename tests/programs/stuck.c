/* A job that never ends. Each rank prints its process ID, then gets stuck in a way of its own. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

int main(int argc, char **argv) {
    int rank, size, found = 0;
    static char bytes[100];
    MPI_Comm halo;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    MPI_Comm_dup(MPI_COMM_WORLD, &halo);
    MPI_Comm_set_name(halo, "halo");
    if (rank == 1) MPI_Send(bytes, 12, MPI_BYTE, 0, 8, MPI_COMM_WORLD);
    for (int turn = 0; turn < size; turn++) {
        if (turn == rank) printf("pid %d\n", getpid());
        fflush(stdout);
        MPI_Barrier(MPI_COMM_WORLD);
    }
    if (rank == 0) puts("ready");
    fflush(stdout);

    switch (rank) {
    case 0: MPI_Recv(bytes, 100, MPI_BYTE, 1, 7, MPI_COMM_WORLD, MPI_STATUS_IGNORE); break;
    case 1: MPI_Ssend(bytes, 100, MPI_BYTE, 2, 9, halo); break;
    case 2: for (;;) sleep(1);
    case 3: MPI_Barrier(MPI_COMM_WORLD); break;
    case 4:
        while (!found) {
            MPI_Iprobe(MPI_ANY_SOURCE, 3, halo, &found, MPI_STATUS_IGNORE);
            usleep(1000);
        }
        break;
    }
    return MPI_Finalize();
}
