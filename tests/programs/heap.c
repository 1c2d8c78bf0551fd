/* Receives into one kind of buffer after matched probes, and prints whether malloc has changed. */
#include <malloc.h>
#include <sys/mman.h>

#include "check.h"

enum { LONG = 1 << 20, ROUNDS = 40 };

static void pass(unsigned char *got, int round) {
    static unsigned char sent[LONG];
    MPI_Request request;
    MPI_Message message;
    fill(sent, LONG, round);
    MPI_Isend(sent, LONG, MPI_BYTE, 0, 0, MPI_COMM_SELF, &request);
    MPI_Mprobe(0, 0, MPI_COMM_SELF, &message, MPI_STATUS_IGNORE);
    MPI_Mrecv(got, LONG, MPI_BYTE, &message, MPI_STATUS_IGNORE);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    verify(got, LONG, round);
}

/* The buffers do not come from malloc, as whether it trims depends on what else lies in the heap. */
int main(int argc, char **argv) {
    start(&argc, &argv);
    unsigned char *all = mmap(NULL, ROUNDS * LONG, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    madvise(all, ROUNDS * LONG, MADV_NOHUGEPAGE);
    for (int round = 0; round < ROUNDS; round++) {
        unsigned char *fresh = all + round * LONG;
        pass(strcmp(argv[1], "one") ? fresh : all, round);
        if (!strcmp(argv[1], "one")) memset(fresh, 1, LONG);
        if (!strcmp(argv[1], "discarded")) EXPECT(!madvise(fresh, LONG, MADV_DONTNEED));
        if (!strcmp(argv[1], "unmapped")) EXPECT(!munmap(fresh, LONG));
    }
    size_t mappings = mallinfo2().hblks;
    unsigned char *volatile larger = malloc(3 * LONG);
    puts(larger && mallinfo2().hblks > mappings ? "a mapping" : "the heap");
    return MPI_Finalize();
}
