// Preloaded into stock programs, so that a test need never run one twice. It changes nothing that they ask of verbs.
#include <dlfcn.h>
#include <errno.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/time.h>
#include <time.h>
#include <unistd.h>

#define NEXT(name) ((__typeof__(&(name)))dlsym(RTLD_NEXT, #name))

static int is_perftest(void) {
    return strncmp(program_invocation_short_name, "ib_", 3) == 0;
}

// Servers print their banners before they listen, if at all, so a client that goes by those can be too early.
static int announce(int result) {
    static const char line[] = "now listening\n";
    return result == 0 && write(STDERR_FILENO, line, sizeof line - 1) < 0 ? -1 : result;
}

int listen(int descriptor, int backlog) {
    return announce(NEXT(listen)(descriptor, backlog));
}

int rdma_listen(void *id, int backlog) {
    return announce(NEXT(rdma_listen)(id, backlog));
}

// With -R, perftest's server listens again for the connection under test, and the client does not wait for that.
// Here it waits for a byte of input.
int rdma_connect(void *id, void *parameters) {
    static int calls;
    if (is_perftest() && ++calls == 2 && read(STDIN_FILENO, &(char){0}, 1) < 0)
        return -1;
    return NEXT(rdma_connect)(id, parameters);
}

// perftest fits its cycle counter to gettimeofday for 0.2 s before each result, and gives up if it is preempted
// meanwhile. A clock that moves in equal steps leaves that fit undefined (NaN), and perftest then takes the rate in
// /proc/cpuinfo, where it finds the one measured here.
int gettimeofday(struct timeval *restrict now, void *restrict zone) {
    enum { STEP_MICROSECONDS = 4096 };
    static long microseconds;
    if (!is_perftest())
        return NEXT(gettimeofday)(now, zone);
    microseconds += STEP_MICROSECONDS;
    *now = (struct timeval){microseconds / 1000000, microseconds % 1000000};
    return 0;
}

static uint64_t cycles_now(void) {
#ifdef __aarch64__
    uint64_t cycles;
    __asm__ volatile("isb; mrs %0, cntvct_el0" : "=r"(cycles));
    return cycles;
#else
    return __builtin_ia32_rdtsc();
#endif
}

struct moment {
    uint64_t cycles;
    double microseconds;
};

// Both clocks at once: of many readings, the one that was least disturbed.
static struct moment read_clocks(void) {
    struct moment best = {0};
    uint64_t shortest = UINT64_MAX;
    for (int reading = 0; reading < 32; reading++) {
        struct timespec now;
        const uint64_t before = cycles_now();
        clock_gettime(CLOCK_MONOTONIC, &now);
        const uint64_t taken = cycles_now() - before;
        if (taken < shortest) {
            shortest = taken;
            best = (struct moment){before + taken / 2, (double)now.tv_sec * 1e6 + (double)now.tv_nsec / 1e3};
        }
    }
    return best;
}

FILE *fopen(const char *restrict path, const char *restrict mode) {
    static char text[64];
    if (!is_perftest() || strcmp(path, "/proc/cpuinfo") != 0)
        return NEXT(fopen)(path, mode);
    if (!text[0]) {
        const struct moment start = read_clocks();
        usleep(5000);
        const struct moment end = read_clocks();
        (void)snprintf(text, sizeof text, "cpu MHz : %.3f\n",
                       (double)(end.cycles - start.cycles) / (end.microseconds - start.microseconds));
    }
    return fmemopen(text, strlen(text), mode);
}
