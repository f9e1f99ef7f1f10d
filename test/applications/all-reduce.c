// Sums vectors across the ranks, in heap, stack and static buffers, and checks every element.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

// Large enough for rendezvous protocols, which register the caller's own buffers.
enum { MOST_ELEMENTS = 1 << 17 };

static int rank;
static int ranks;

static void reduce_in(const char *place, long *buffer) {
    static const int counts[] = {1, 1000, MOST_ELEMENTS};
    long *terms = buffer + 1; // Off the alignment of the allocation.
    long *sums = terms + MOST_ELEMENTS;
    for (size_t round = 0; round < sizeof counts / sizeof *counts; round++) {
        for (long i = 0; i < counts[round]; i++) {
            terms[i] = (i + place[1]) * (rank + 1);
            sums[i] = -1;
        }
        MPI_Allreduce(terms, sums, counts[round], MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        for (long i = 0; i < counts[round]; i++) {
            if (sums[i] != (i + place[1]) * ranks * (ranks + 1) / 2) {
                fprintf(stderr, "rank %d, %s: element %ld of %d is %ld\n", rank, place, i, counts[round], sums[i]);
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
    }
}

int main(int argc, char **argv) {
    enum { BUFFER_ELEMENTS = 2 * MOST_ELEMENTS + 1 };
    static long in_static[BUFFER_ELEMENTS];
    long on_stack[BUFFER_ELEMENTS];
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    // Twice, so that a cached registration meets memory that was freed and allocated again.
    for (int pass = 0; pass < 2; pass++) {
        long *on_heap = malloc(sizeof on_stack);
        reduce_in("heap", on_heap);
        free(on_heap);
    }
    reduce_in("stack", on_stack);
    reduce_in("static", in_static);
    printf("rank %d of %d is right\n", rank, ranks);
    return MPI_Finalize();
}
