/* An info query returns the hints that are in force and their defaults, and nothing else. */
#include "check.h"

static const char *value_of(MPI_Info info, const char *key) {
    static char value[64];
    int has;
    MPI_Info_get(info, key, sizeof value - 1, value, &has);
    return has ? value : "unset";
}

#define HAS(key, value) CHECK(!strcmp(value_of(used, key), value), "%s is %s", key, value_of(used, key))

int main(int argc, char **argv) {
    start(&argc, &argv);
    const char *alignment = "mpi_minimum_memory_alignment";
    MPI_Info given, used;
    MPI_Info_create(&given);
    MPI_Info_set(given, "mpi_memory_alloc_kinds", "cuda:device");
    MPI_Info_set(given, "mpi_assert_memory_alloc_kinds", "cuda:device");
    MPI_Info_set(given, "mpi_assert_no_any_tag", "true");
    MPI_Info_set(given, "mpi_assert_exact_length", "perhaps");
    MPI_Info_set(given, "mpi_unheard_of", "true");
    MPI_Info_set(given, "no_locks", "true");
    MPI_Info_set(given, alignment, "128");

    MPI_Comm comm;
    MPI_Comm_dup_with_info(MPI_COMM_WORLD, given, &comm);
    MPI_Comm_get_info(comm, &used);
    HAS("mpi_memory_alloc_kinds", "mpi,system");
    HAS("mpi_assert_memory_alloc_kinds", "unset");
    HAS("mpi_assert_no_any_tag", "true");
    HAS("mpi_assert_exact_length", "false");
    HAS("mpi_unheard_of", "unset");

    MPI_Win win;
    char *base;
    MPI_Win_allocate_shared(100, 1, given, comm, &base, &win);
    MPI_Win_get_info(win, &used);
    HAS("alloc_shared_noncontig", "false");
    HAS(alignment, rank == 0 ? "128" : "unset");
    HAS("mpi_memory_alloc_kinds", "mpi,system");
    HAS("accumulate_ordering", "rar,raw,war,waw");
    HAS("no_locks", "true");
    HAS("mpi_assert_no_any_tag", "unset");

    MPI_Info_set(given, "alloc_shared_noncontig", "true");
    MPI_Win_allocate_shared(100, 1, given, comm, &base, &win);
    MPI_Win_get_info(win, &used);
    HAS("alloc_shared_noncontig", "true");
    HAS(alignment, "128");
    EXPECT((uintptr_t)base % 128 == 0);

    MPI_Info_set(given, alignment, "16777216");
    MPI_Win_allocate(100, 1, given, comm, &base, &win);
    MPI_Info_set(given, alignment, "2");
    MPI_Win_set_info(win, given);
    MPI_Win_get_info(win, &used);
    HAS(alignment, "16777216");
    EXPECT((uintptr_t)base % 16777216 == 0 && base[99] == 0);

    if (rank == 0) puts("ok");
    return MPI_Finalize();
}
