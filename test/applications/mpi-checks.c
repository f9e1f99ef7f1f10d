// Point-to-point, collective and one-sided operations of several sizes, with every element checked.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

// Large enough for rendezvous protocols, which register the caller's own buffers.
enum { MOST_ELEMENTS = 1 << 17, ADDITIONS = 10 };

static int rank;
static int ranks;
static int next;
static int previous;

static void fill(long *elements, int count, long factor) {
    for (long i = 0; i < count; i++)
        elements[i] = (i + count) * factor;
}

static void expect(const char *what, const long *elements, int count, long factor) {
    for (long i = 0; i < count; i++) {
        if (elements[i] != (i + count) * factor) {
            fprintf(stderr, "rank %d, %s: element %ld of %d is %ld\n", rank, what, i, count, elements[i]);
            MPI_Abort(MPI_COMM_WORLD, 1);
        }
    }
}

static void pass_and_reduce(long *out, long *in, int count) {
    fill(out, count, rank + 1);
    fill(in, count, -1);
    MPI_Sendrecv(out, count, MPI_LONG, next, 0, in, count, MPI_LONG, previous, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    expect("send", in, count, previous + 1);
    MPI_Allreduce(out, in, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    expect("all-reduce", in, count, ranks * (ranks + 1) / 2);
}

static void exercise(long *buffer) {
    static const int counts[] = {1, 1000, MOST_ELEMENTS};
    for (size_t round = 0; round < sizeof counts / sizeof *counts; round++)
        pass_and_reduce(buffer + 1, buffer + 1 + MOST_ELEMENTS, counts[round]); // Off the allocation's alignment.
}

static void use_window(long *out, long *exposed, int count) {
    MPI_Win window;
    fill(out, count, rank + 1);
    fill(exposed, count, -1);
    MPI_Win_create(exposed, count * (MPI_Aint)sizeof(long), sizeof(long), MPI_INFO_NULL, MPI_COMM_WORLD, &window);
    MPI_Win_fence(0, window);
    MPI_Put(out, count, MPI_LONG, next, 0, count, MPI_LONG, window);
    MPI_Win_fence(0, window);
    expect("put", exposed, count, previous + 1);
    MPI_Win_fence(0, window);
    MPI_Accumulate(out, count, MPI_LONG, next, 0, count, MPI_LONG, MPI_SUM, window);
    MPI_Win_fence(MPI_MODE_NOSUCCEED, window);

    MPI_Win_lock(MPI_LOCK_SHARED, next, 0, window);
    MPI_Get(out, count, MPI_LONG, next, 0, count, MPI_LONG, window);
    MPI_Win_unlock(next, window);
    expect("accumulate and get", out, count, 2L * (rank + 1));
    MPI_Barrier(MPI_COMM_WORLD);

    // The first element of rank 0 is 2 * ranks * count by now. Each addition must find a value of its own.
    long one = 1, found, sum = 0;
    for (int addition = 0; addition < ADDITIONS; addition++) {
        MPI_Win_lock(addition % 2 ? MPI_LOCK_SHARED : MPI_LOCK_EXCLUSIVE, 0, 0, window);
        MPI_Fetch_and_op(&one, &found, MPI_LONG, 0, 0, MPI_SUM, window);
        MPI_Win_unlock(0, window);
        sum += found - 2L * ranks * count;
    }
    MPI_Allreduce(MPI_IN_PLACE, &sum, 1, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
    expect("fetch-and-add", &sum, 1, (long)ADDITIONS * ranks * (ADDITIONS * ranks - 1) / 2);
    MPI_Win_free(&window);
}

int main(int argc, char **argv) {
    enum { BUFFER_ELEMENTS = 2 * MOST_ELEMENTS + 1 };
    static long in_static[BUFFER_ELEMENTS];
    long on_stack[BUFFER_ELEMENTS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    next = (rank + 1) % ranks;
    previous = (rank + ranks - 1) % ranks;
    // Twice, so that a cached registration meets memory that was freed and allocated again.
    for (int pass = 0; pass < 2; pass++) {
        long *on_heap = malloc(sizeof on_stack);
        exercise(on_heap);
        use_window(on_heap, on_heap + MOST_ELEMENTS, pass == 0 ? 100 : MOST_ELEMENTS);
        free(on_heap);
    }
    exercise(on_stack);
    exercise(in_static);
    printf("rank %d of %d is right\n", rank, ranks);
    return MPI_Finalize();
}
