/* Prints the microseconds of half a round trip of 8 bytes between ranks 0 and 1, while all other
 * ranks wait for a message. Both have talked to every rank before, so all are connected. */
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { BATCHES = 21, TRIPS = 5000 };

int main(int argc, char **argv) {
    int rank, size;
    long word = 0;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);

    if (rank >= 2) {
        for (int peer = 0; peer < 2; peer++) MPI_Send(&word, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD);
        for (int i = 0; i < 3; i++) /* two greetings, then the word to stop */
            MPI_Recv(&word, 1, MPI_LONG, MPI_ANY_SOURCE, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        return MPI_Finalize();
    }
    for (int peer = 2; peer < size; peer++)
        MPI_Sendrecv_replace(&word, 1, MPI_LONG, peer, 0, peer, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    usleep(100000); /* the others fall asleep */

    double best = 1e9;
    for (int batch = 0; batch < BATCHES; batch++) {
        double start = MPI_Wtime();
        for (int trip = 0; trip < TRIPS; trip++) {
            if (rank == 0) MPI_Send(&word, 1, MPI_LONG, 1, 0, MPI_COMM_WORLD);
            MPI_Recv(&word, 1, MPI_LONG, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
            word++;
            if (rank == 1) MPI_Send(&word, 1, MPI_LONG, 0, 0, MPI_COMM_WORLD);
        }
        double each = (MPI_Wtime() - start) / (2 * TRIPS);
        if (each < best) best = each;
    }
    if (rank == 0) {
        if (word != 2L * BATCHES * TRIPS) MPI_Abort(MPI_COMM_WORLD, 3);
        printf("%.4f\n", best * 1e6);
        for (int peer = 2; peer < size; peer++) MPI_Send(&word, 1, MPI_LONG, peer, 0, MPI_COMM_WORLD);
    }
    return MPI_Finalize();
}
