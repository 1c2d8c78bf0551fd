/* Operations outlive the objects that the program frees under them. For two ranks. */
#include "check.h"

#define WORLD MPI_COMM_WORLD

/* More communicators than there are contexts. */
enum { MANY = 23000 };

static void a_receive_keeps_its_context_and_its_error_handler(void) {
    MPI_Comm comm;
    MPI_Request pending;
    int pair[2] = {1, 2}, room = 0, done, class;
    MPI_Comm_dup(WORLD, &comm);
    MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
    if (rank == 0) {
        MPI_Irecv(&room, 1, MPI_INT, MPI_ANY_SOURCE, 0, comm, &pending);
        MPI_Comm_free(&comm);
        for (int index = 0, echo; index < MANY; index++) {
            MPI_Comm_dup(MPI_COMM_SELF, &comm);
            MPI_Send(&index, 1, MPI_INT, 0, 0, comm);
            MPI_Test(&pending, &done, MPI_STATUS_IGNORE);
            CHECK(!done, "it took the message of communicator %d", index);
            MPI_Recv(&echo, 1, MPI_INT, 0, 0, comm, MPI_STATUS_IGNORE);
            MPI_Comm_free(&comm);
        }
    }
    MPI_Barrier(WORLD);
    if (rank == 0) {
        MPI_Error_class(MPI_Wait(&pending, MPI_STATUS_IGNORE), &class);
        EXPECT(class == MPI_ERR_TRUNCATE && room == 1);
    } else {
        MPI_Send(pair, 2, MPI_INT, 0, 0, comm);
        MPI_Comm_free(&comm);
    }
}

static void add_pairs(void *in, void *inout, int *count, MPI_Datatype *type) {
    int bytes;
    MPI_Type_size(*type, &bytes);
    EXPECT(bytes == 2 * sizeof(int));
    for (int index = 0; index < 2 * *count; index++) ((int *)inout)[index] += ((int *)in)[index];
}

static void a_reduction_keeps_its_datatype(void) {
    MPI_Datatype type;
    MPI_Op op;
    MPI_Request request;
    int pair[2] = {1, rank};
    MPI_Op_create(add_pairs, 1, &op);
    MPI_Type_contiguous(2, MPI_INT, &type);
    MPI_Type_commit(&type);
    MPI_Allreduce_init(MPI_IN_PLACE, pair, 1, type, op, WORLD, MPI_INFO_NULL, &request);
    MPI_Op_free(&op);
    MPI_Type_free(&type);
    MPI_Type_contiguous(100, MPI_INT, &type);
    MPI_Start(&request);
    MPI_Wait(&request, MPI_STATUS_IGNORE);
    EXPECT(pair[0] == 2 && pair[1] == 1);
    MPI_Request_free(&request);
    MPI_Type_free(&type);
}

static void a_send_receive_can_be_cancelled(void) {
    MPI_Request request;
    MPI_Status status;
    int room, cancelled;
    MPI_Isendrecv(&rank, 1, MPI_INT, MPI_PROC_NULL, 0, &room, 1, MPI_INT, 1 - rank, 9, WORLD, &request);
    MPI_Cancel(&request);
    MPI_Wait(&request, &status);
    MPI_Test_cancelled(&status, &cancelled);
    EXPECT(cancelled);
}

int main(int argc, char **argv) {
    start(&argc, &argv);
    a_receive_keeps_its_context_and_its_error_handler();
    a_reduction_keeps_its_datatype();
    a_send_receive_can_be_cancelled();
    MPI_Finalize();
    puts("ok");
}
