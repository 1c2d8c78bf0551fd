// Each kind of callback throws. The exception reaches the caller of MPI, and MPI stays usable.
#include <exception>
#include <mpi.h>
#include <stdexcept>
#include <stdio.h>
#include <string>
#include <vector>

static bool armed = true;
static int rank, size;

static int raise_if_armed(const char *what) {
    if (armed) throw std::runtime_error(what);
    return MPI_SUCCESS;
}

static void expect(bool holds, const char *what) {
    if (holds) return;
    fprintf(stderr, "rank %d: %s\n", rank, what);
    MPI_Abort(MPI_COMM_WORLD, 3);
}

// Runs `call`, and says whether it threw. No other exception may be left in flight.
template <class Call> static bool throws(const char *what, Call call) {
    bool caught = false;
    try {
        call();
    } catch (const std::runtime_error &error) {
        expect(error.what() == std::string(what), error.what());
        caught = true;
    }
    expect(std::uncaught_exceptions() == 0, "an exception is still in flight");
    return caught;
}

static void on_error(MPI_Comm *, int *, ...) { raise_if_armed("handler"); }
static int on_copy(MPI_Comm, int, void *, void *, void *, int *) { return raise_if_armed("copy"); }
static int on_delete(MPI_Comm, int, void *, void *) { return raise_if_armed("delete"); }
static int on_query(void *, MPI_Status *) { return raise_if_armed("query"); }
static int on_free(void *) { return raise_if_armed("free"); }
static int on_cancel(void *, int) { return raise_if_armed("cancel"); }

static void add(void *in, void *inout, int *count, MPI_Datatype *datatype) {
    int bytes;
    MPI_Type_size(*datatype, &bytes); // This call must not throw what an earlier `add` threw.
    raise_if_armed("operation");
    for (int i = 0; i < *count; i++) ((int *)inout)[i] += ((int *)in)[i];
}

static void error_handlers(bool is_caught) {
    MPI_Comm comm;
    MPI_Errhandler handler;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_errhandler(on_error, &handler);
    MPI_Comm_set_errhandler(comm, handler);
    MPI_Errhandler_free(&handler);
    auto send = [&] { MPI_Send(&rank, 1, MPI_INT, 999, 0, comm); };
    if (!is_caught) send();
    for (int round = 0; round < 3; round++) expect(throws("handler", send), "handler");
    MPI_Comm_free(&comm);
}

static void operations() {
    MPI_Op op;
    MPI_Request request;
    MPI_Op_create(add, 1, &op);
    for (int count : {1, 300000}) {
        std::vector<int> in(count, 1), out(count);
        auto blocking = [&] { MPI_Allreduce(in.data(), out.data(), count, MPI_INT, op, MPI_COMM_WORLD); };
        auto start = [&] {
            MPI_Iallreduce(in.data(), out.data(), count, MPI_INT, op, MPI_COMM_WORLD, &request);
        };
        auto wait = [&] { MPI_Wait(&request, MPI_STATUS_IGNORE); };
        // Which ranks apply the operation is the algorithm's choice.
        int threw[2] = {throws("operation", blocking), throws("operation", start)};
        threw[1] |= throws("operation", wait);
        MPI_Allreduce(MPI_IN_PLACE, threw, 2, MPI_INT, MPI_LOR, MPI_COMM_WORLD);
        expect(threw[0] && threw[1] && request == MPI_REQUEST_NULL, "operation");
        armed = false;
        blocking();
        expect(out[count - 1] == size, "the sum after an exception");
        armed = true;
    }
    MPI_Op_free(&op);
}

static void attributes() {
    int key;
    MPI_Comm comm, copy;
    MPI_Comm_dup(MPI_COMM_WORLD, &comm);
    MPI_Comm_create_keyval(on_copy, on_delete, &key, NULL);
    MPI_Comm_set_attr(comm, key, &key);
    expect(throws("copy", [&] { MPI_Comm_dup(comm, &copy); }), "copy");
    expect(throws("delete", [&] { MPI_Comm_free(&comm); }), "delete");
    armed = false;
    MPI_Barrier(comm);
    MPI_Comm_free(&comm);
    armed = true;
}

static void generalized_requests() {
    MPI_Request request;
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    expect(throws("cancel", [&] { MPI_Cancel(&request); }), "cancel");
    MPI_Grequest_complete(request);
    expect(throws("query", [&] { MPI_Wait(&request, MPI_STATUS_IGNORE); }), "query");
    MPI_Grequest_start(on_query, on_free, on_cancel, NULL, &request);
    MPI_Grequest_complete(request);
    expect(throws("free", [&] { MPI_Request_free(&request); }), "free");
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    error_handlers(argc == 1);
    operations();
    attributes();
    generalized_requests();
    MPI_Barrier(MPI_COMM_WORLD);
    MPI_Finalize();
    puts("ok");
}
