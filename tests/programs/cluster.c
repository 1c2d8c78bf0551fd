/* Every rank swaps a message with every other (or, given a number, with that many after it), and
 * says where it is. With the argument "abort", the last rank ends the job with code 5 instead. */
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int rank, size, local_size, length, found, *program;
    char host[MPI_MAX_PROCESSOR_NAME], library[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Comm local;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    const char *argument = argc > 1 ? argv[1] : "";
    if (!strcmp(argument, "abort") && rank == size - 1) MPI_Abort(MPI_COMM_WORLD, 5);

    int peers = atoi(argument) ? atoi(argument) : size - 1;
    for (int step = 1; step <= peers; step++) {
        int from = (rank + size - step) % size, got = -1;
        MPI_Sendrecv(&rank, 1, MPI_INT, (rank + step) % size, 0, &got, 1, MPI_INT, from, 0,
                     MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        if (got != from) return 1;
    }
    int sum = rank;
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, MPI_COMM_WORLD);
    if (sum != size * (size - 1) / 2) return 1;

    MPI_Comm_split_type(MPI_COMM_WORLD, MPI_COMM_TYPE_SHARED, 0, MPI_INFO_NULL, &local);
    MPI_Comm_size(local, &local_size);
    MPI_Comm_free(&local);
    MPI_Comm_get_attr(MPI_COMM_WORLD, MPI_APPNUM, &program, &found);
    MPI_Get_processor_name(host, &length);
    MPI_Get_library_version(library, &length);
    printf("%.4s rank %d of %d, program %d, one of %d on %s\n", library, rank, size,
           found ? *program : 0, local_size, host);
    return MPI_Finalize();
}
