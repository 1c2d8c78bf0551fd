/* The C half of mixed.f90. */
#undef NDEBUG
#include <assert.h>
#include <mpi.h>

static int target = 17;

void c_ignores_(MPI_Fint *one, MPI_Fint *many)
{
    assert(one == MPI_F_STATUS_IGNORE && many == MPI_F_STATUSES_IGNORE);
}

void c_f08_ignores_(MPI_F08_status *one, MPI_F08_status *many)
{
    assert(one == MPI_F08_STATUS_IGNORE && many == MPI_F08_STATUSES_IGNORE);
}

void c_status_(MPI_Fint *words, MPI_Fint *datatype)
{
    MPI_Status status;
    int count;
    MPI_Status_f2c(words, &status);
    assert(MPI_Type_f2c(*datatype) == MPI_INTEGER);
    MPI_Get_count(&status, MPI_INTEGER, &count);
    assert(status.MPI_TAG == 6 && count == 1);
}

void c_set_(MPI_Fint *comm, MPI_Fint *key, MPI_Aint *address, MPI_Fint *own_key)
{
    MPI_Comm_set_attr(MPI_Comm_f2c(*comm), *key, &target);
    MPI_Get_address(&target, address);
    MPI_Comm_create_keyval(MPI_COMM_DUP_FN, MPI_COMM_NULL_DELETE_FN, own_key, 0);
}

void c_get_(MPI_Fint *comm, MPI_Fint keys[3])
{
    void *values[3];
    for (int i = 0, found; i < 3; i++) {
        MPI_Comm_get_attr(MPI_Comm_f2c(*comm), keys[i], &values[i], &found);
        assert(found);
    }
    assert(*(MPI_Aint *)values[0] == (MPI_Aint)1 << 40);
    assert(*(int *)values[1] == -7);
    assert(values[2] == &target);
}
