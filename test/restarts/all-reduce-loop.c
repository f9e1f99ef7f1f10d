// Sums vectors across the ranks and checks every element, until the file STOP exists. Rank 0 keeps the count in ROUNDS.
// usage: all-reduce-loop ROUNDS STOP
#include <fcntl.h>
#include <mpi.h>
#include <stdio.h>
#include <unistd.h>

enum { MOST_ELEMENTS = 1 << 15, REST_US = 2000 };

int main(int argc, char **argv) {
    static const int counts[] = {1, 1000, MOST_ELEMENTS};
    static long terms[MOST_ELEMENTS], sums[MOST_ELEMENTS];
    int rank, ranks;
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    const int progress = rank == 0 ? open(argv[1], O_WRONLY) : -1;
    int must_stop = 0;
    for (long round = 0; !must_stop; round++) {
        const int count = counts[round % 3];
        for (long i = 0; i < count; i++)
            terms[i] = (i + round) * (rank + 1);
        MPI_Allreduce(terms, sums, count, MPI_LONG, MPI_SUM, MPI_COMM_WORLD);
        for (long i = 0; i < count; i++) {
            if (sums[i] != (i + round) * ranks * (ranks + 1) / 2) {
                fprintf(stderr, "rank %d, round %ld: element %ld of %d is %ld\n", rank, round, i, count, sums[i]);
                MPI_Abort(MPI_COMM_WORLD, 1);
            }
        }
        if (rank == 0 && pwrite(progress, &round, sizeof round, 0) != sizeof round)
            MPI_Abort(MPI_COMM_WORLD, 2);
        must_stop = rank == 0 && access(argv[2], F_OK) == 0;
        MPI_Bcast(&must_stop, 1, MPI_INT, 0, MPI_COMM_WORLD);
        usleep(REST_US);
    }
    printf("rank %d of %d is right\n", rank, ranks);
    return MPI_Finalize();
}
