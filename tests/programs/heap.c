/* Prints how many pages fault in, in the end, for each message that gets new buffers, as mpi4py's objects do. */
#include <malloc.h>
#include <sys/prctl.h>
#include <sys/resource.h>

#include "check.h"

enum { LONG = 1 << 20, ROUNDS = 40 };

static long faults(void) {
    struct rusage usage;
    return getrusage(RUSAGE_SELF, &usage), usage.ru_minflt;
}

static void pass(unsigned char *sent, unsigned char *got, int round) {
    MPI_Request request;
    MPI_Message message;
    fill(sent, LONG, round);
    MPI_Isend(sent, LONG, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    MPI_Mprobe(0, 0, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(got, LONG, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
}

/* Buffers that stay leave malloc as it is: a larger block still gets a mapping of its own. */
static void with_lasting_buffers(void) {
    static unsigned char sent[LONG], got[LONG], *volatile larger;
    for (int round = 0; round < ROUNDS; round++) pass(sent, got, round);
    size_t mappings = mallinfo2().hblks;
    larger = malloc(3 * LONG);
    EXPECT(larger && mallinfo2().hblks == mappings + 1);
}

int main(int argc, char **argv) {
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    start(&argc, &argv);
    with_lasting_buffers();
    long before = 0;
    for (int round = -ROUNDS; round < ROUNDS; round++) {
        if (round == 0) before = faults();
        unsigned char *sent = malloc(LONG), *got = malloc(LONG), *object = malloc(LONG);
        pass(sent, got, round);
        verify(memcpy(object, got, LONG), LONG, round);
        free(sent), free(got), free(object);
    }
    printf("%ld\n", (faults() - before) / ROUNDS);
    return MPI_Finalize();
}
