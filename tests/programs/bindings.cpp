// MPI-2's C++ bindings, as MPICH and Open MPI 4 ship them, with each kind of callback in C++.
#include <mpi.h>
#include <stdio.h>

static int heard, deleted;

#define EXPECT(holds) \
    if (!(holds)) fprintf(stderr, "not true: %s\n", #holds), MPI::COMM_WORLD.Abort(3)

static void add(const void *in, void *inout, int count, const MPI::Datatype &datatype) {
    EXPECT(datatype == MPI::INT);
    for (int i = 0; i < count; i++) ((int *)inout)[i] += ((const int *)in)[i];
}

static void on_error(MPI::Comm &comm, int *code, ...) {
    heard = comm.Get_size() * (MPI::Get_error_class(*code) == MPI::ERR_RANK);
}

static int on_copy(const MPI::Comm &comm, int, void *state, void *in, void *out, bool &flag) {
    EXPECT(state == &heard && comm.Get_size() == MPI::COMM_WORLD.Get_size());
    *(char **)out = (char *)in + 1;
    flag = true;
    return MPI::SUCCESS;
}

static int on_delete(MPI::Comm &, int, void *, void *state) {
    deleted += state == &heard;
    return MPI::SUCCESS;
}

int main(int argc, char **argv) {
    MPI::Init(argc, argv);
    MPI::Intracomm comm = MPI::COMM_WORLD.Dup();
    int size = comm.Get_size(), one = 1, sum = 0;

    MPI::Op op;
    op.Init(add, true);
    comm.Allreduce(&one, &sum, 1, MPI::INT, op);
    EXPECT(sum == size);
    op.Free();

    MPI::Errhandler handler = MPI::Comm::Create_errhandler(on_error);
    comm.Set_errhandler(handler);
    handler.Free();
    comm.Call_errhandler(MPI::ERR_RANK);
    EXPECT(heard == size);

    comm.Set_errhandler(MPI::ERRORS_THROW_EXCEPTIONS);
    int thrown = MPI::SUCCESS;
    try {
        comm.Send(&one, 1, MPI::INT, 999, 0);
    } catch (MPI::Exception &error) {
        thrown = error.Get_error_class();
    }
#ifdef OPEN_MPI // Debian builds its bindings to note the error, and not to throw.
    if (!thrown) thrown = MPI::mpi_errno;
#endif
    EXPECT(thrown == MPI::ERR_RANK);

    char text[] = "ab", *found = NULL;
    int key = MPI::Comm::Create_keyval(on_copy, on_delete, &heard);
    comm.Set_attr(key, text);
    MPI::Intracomm copy = comm.Dup();
    EXPECT(copy.Get_attr(key, &found) && found == text + 1);
    copy.Free();
    comm.Free();
    EXPECT(deleted == 2);

    char version[MPI_MAX_LIBRARY_VERSION_STRING];
    MPI_Get_library_version(version, &one);
    MPI::Finalize();
    printf("ok on %s\n", version);
}
