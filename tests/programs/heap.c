/* Prints how many pages fault in for each message that gets new buffers, as mpi4py's objects do. */
#include <sys/prctl.h>
#include <sys/resource.h>

#include "check.h"

enum { LONG = 1 << 20, ROUNDS = 100 };

static long faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_minflt;
}

int main(int argc, char **argv) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    start(&argc, &argv);
    long before = faults();
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request request;
        MPI_Message message;
        unsigned char *sent = malloc(LONG), *got = malloc(LONG), *object = malloc(LONG);
        fill(sent, LONG, round);
        MPI_Isend(sent, LONG, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
        MPI_Mprobe(0, 0, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
        MPI_Mrecv(got, LONG, MPI_BYTE, &message, MPI_STATUS_IGNORE);
        MPI_Wait(&request, MPI_STATUS_IGNORE);
        verify(memcpy(object, got, LONG), LONG, round);
        free(sent), free(got), free(object);
    }
    printf("%ld\n", (faults() - before) / ROUNDS);
    return MPI_Finalize();
}
