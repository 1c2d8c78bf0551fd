/* MPI_THREAD_MULTIPLE: threads make and free handles, exchange messages and run collectives at once. */
#include <pthread.h>

#include "check.h"

enum { THREADS = 4, ROUNDS = 60, BURST = 40 };

static MPI_Comm own_comm[THREADS];

static void *work(void *argument) {
    int thread = (int)(long)argument, is_main;
    int next = (rank + 1) % size, previous = (rank + size - 1) % size;
    MPI_Is_thread_main(&is_main);
    EXPECT(!is_main);
    for (int round = 0; round < ROUNDS; round++) {
        MPI_Request requests[2 * BURST];
        MPI_Datatype one;
        MPI_Comm copy;
        int sent[BURST], received[BURST], sum = round;
        MPI_Type_contiguous(1, MPI_INT, &one);
        MPI_Type_commit(&one);
        for (int i = 0; i < BURST; i++) {
            sent[i] = (round * BURST + i) * THREADS + thread;
            MPI_Irecv(&received[i], 1, one, previous, thread, MPI_COMM_WORLD, &requests[2 * i]);
            MPI_Issend(&sent[i], 1, MPI_INT, next, thread, MPI_COMM_WORLD, &requests[2 * i + 1]);
        }
        MPI_Type_free(&one);
        MPI_Waitall(2 * BURST, requests, MPI_STATUSES_IGNORE);
        for (int i = 0; i < BURST; i++) EXPECT(received[i] == sent[i]);
        MPI_Comm_dup(own_comm[thread], &copy);
        MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_INT, MPI_SUM, copy);
        EXPECT(sum == round * size);
        MPI_Comm_free(&copy);
    }
    return NULL;
}

static int query(void *state, MPI_Status *status) { return MPI_Status_set_elements(status, MPI_INT, 3); }
static int release(void *state) { return ++*(int *)state, MPI_SUCCESS; }
static int cancel(void *state, int complete) { return MPI_SUCCESS; }
static void *complete(void *request) { return MPI_Grequest_complete(*(MPI_Request *)request), NULL; }

/* One thread waits for a request that another completes. */
static void generalized_request(void) {
    MPI_Request request, copy;
    MPI_Status status;
    pthread_t thread;
    int released = 0, count;
    MPI_Grequest_start(query, release, cancel, &released, &request);
    copy = request;
    pthread_create(&thread, NULL, complete, &copy);
    MPI_Wait(&request, &status);
    pthread_join(thread, NULL);
    MPI_Get_count(&status, MPI_INT, &count);
    EXPECT(count == 3 && released == 1);
}

int main(int argc, char **argv) {
    pthread_t threads[THREADS];
    int provided, queried;
    MPI_Init_thread(&argc, &argv, MPI_THREAD_MULTIPLE, &provided);
    MPI_Query_thread(&queried);
    EXPECT(provided == MPI_THREAD_MULTIPLE && queried == provided);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &size);
    for (int i = 0; i < THREADS; i++) MPI_Comm_dup(MPI_COMM_WORLD, &own_comm[i]);
    for (long i = 0; i < THREADS; i++) pthread_create(&threads[i], NULL, work, (void *)i);
    for (int i = 0; i < THREADS; i++) pthread_join(threads[i], NULL);
    generalized_request();
    MPI_Finalize();
    puts("ok");
    return 0;
}
