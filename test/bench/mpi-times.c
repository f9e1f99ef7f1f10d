// Times MPI. Prints a line for each case: its name, a colon, and the mean in microseconds.
// The ping-pong is between the first and the last rank, and its time is half a round trip.
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_BYTES = 4 << 20, BATCH = 8 };
static const double seconds_per_case = 0.2;

static int rank;
static int ranks;
static char *given;
static char *result;

static void ping_pong(int bytes) {
    if (rank == 0) {
        MPI_Send(given, bytes, MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD);
        MPI_Recv(result, bytes, MPI_BYTE, ranks - 1, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
    } else if (rank == ranks - 1) {
        MPI_Recv(result, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE);
        MPI_Send(given, bytes, MPI_BYTE, 0, 0, MPI_COMM_WORLD);
    }
}

static void all_reduce(int bytes) {
    MPI_Allreduce(given, result, bytes / (int)sizeof(double), MPI_DOUBLE, MPI_SUM, MPI_COMM_WORLD);
}

// Doubles the repeats until they take long enough, which also warms up.
static void report(const char *name, void (*step)(int), int bytes, int legs) {
    double seconds = 0;
    long repeats = BATCH / 2;
    while (seconds < seconds_per_case) {
        repeats *= 2;
        const double start = MPI_Wtime();
        for (long repeat = 0; repeat < repeats; repeat++)
            step(bytes);
        seconds = MPI_Wtime() - start;
        MPI_Bcast(&seconds, 1, MPI_DOUBLE, 0, MPI_COMM_WORLD);
    }
    if (rank == 0)
        printf("%s %d: %f\n", name, bytes, 1e6 * seconds / (double)repeats / legs);
}

int main(int argc, char **argv) {
    MPI_Init(&argc, &argv);
    MPI_Comm_rank(MPI_COMM_WORLD, &rank);
    MPI_Comm_size(MPI_COMM_WORLD, &ranks);
    given = memset(malloc(MOST_BYTES), 0, MOST_BYTES);
    result = malloc(MOST_BYTES);
    for (int each = 1; each < argc; each++) {
        const int bytes = (int)strtol(argv[each], NULL, 10);
        report("ping-pong", ping_pong, bytes, 2);
        report("all-reduce", all_reduce, bytes, 1);
    }
    return MPI_Finalize();
}
