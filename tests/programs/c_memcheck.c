/* Receives into memory that was never written, by every protocol, and then looks at each byte. */
#include "check.h"

int main(int argc, char **argv) {
    start(&argc, &argv);
    int other = 1 - rank;
    for (size_t length = 8; length <= 4 << 20; length *= 4) {
        unsigned char *out = malloc(length), *in[4];
        for (int i = 0; i < 4; i++) in[i] = malloc(length);
        fill(out, length, rank);
        for (int sender = 0; sender < 2; sender++) {
            if (rank == sender) MPI_Send(out, length, MPI_BYTE, other, 0, MPI_COMM_WORLD);
            else MPI_Recv(in[0], length, MPI_BYTE, other, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        }
        MPI_Sendrecv(out, length, MPI_BYTE, other, 0, in[1], length, MPI_BYTE, other, 0, MPI_COMM_WORLD,
                     MPI_STATUS_IGNORE);
        MPI_Win window;
        MPI_Win_create(in[2], length, 1, MPI_INFO_NULL, MPI_COMM_WORLD, &window);
        MPI_Win_fence(0, window);
        MPI_Put(out, length, MPI_BYTE, other, 0, length, MPI_BYTE, window);
        MPI_Win_fence(0, window);
        MPI_Win_free(&window);
        MPI_Bcast(rank ? in[3] : out, length, MPI_BYTE, 0, MPI_COMM_WORLD);
        for (int i = 0; i < 3 + rank; i++) verify(in[i], length, other);
        for (int i = 0; i < 4; i++) free(in[i]);
        free(out);
    }
    MPI_Finalize();
    puts("ok");
}
