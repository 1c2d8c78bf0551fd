/* Says which signals each rank gets. Rank 1 has no handler for SIGUSR1, and dies of SIGTERM. The
 * others then take three seconds to save their state. */
#include <signal.h>
#include <unistd.h>

#include "check.h"

static volatile sig_atomic_t heard[NSIG];
static void note(int number) { heard[number]++; }

int main(int argc, char **argv) {
    const struct { int number; const char *name; } all[] = {
        {SIGUSR2, "USR2"}, {SIGALRM, "ALRM"}, {SIGUSR1, "USR1"}, {SIGTERM, "TERM"}};
    int told[4] = {0};
    start(&argc, &argv);
    for (int i = 0; i < (rank == 1 ? 2 : 4); i++) signal(all[i].number, note);
    MPI_Barrier(MPI_COMM_WORLD);
    if (rank == 0) puts("ready");
    while (!heard[SIGTERM]) {
        usleep(10000);
        for (int i = 0; i < 3; i++)
            for (; told[i] < heard[all[i].number]; told[i]++) printf("rank %d got %s\n", rank, all[i].name);
    }
    sleep(3);
    printf("rank %d saved\n", rank);
    for (;;) pause();
}
