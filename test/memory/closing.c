// With no device open, the library holds nothing in the process.
#include "rig.h"
#include <dirent.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

struct holdings {
    int descriptors;
    int threads;
    int shared_mappings;
    size_t mapped_bytes;
    uintptr_t handlers[NSIG];
    uint8_t munmap_code[16];
};

static int entries_in(const char *path) {
    DIR *directory = opendir(path);
    int count = 0;
    CHECK(directory);
    while (readdir(directory))
        count++;
    closedir(directory);
    return count;
}

static struct holdings holdings(void) {
    struct holdings held = {.descriptors = entries_in("/proc/self/fd"), .threads = entries_in("/proc/self/task")};
    FILE *maps = fopen("/proc/self/maps", "r");
    for (char line[512]; fgets(line, sizeof line, maps);) {
        char *rest;
        const uintptr_t start = strtoul(line, &rest, 16);
        const uintptr_t end = strtoul(rest + 1, &rest, 16);
        held.shared_mappings += rest[4] == 's';
        held.mapped_bytes += strstr(line, "[heap]") || strstr(line, "[stack]") ? 0 : end - start;
    }
    fclose(maps);
    // glibc's sigaction hides the signals that it keeps for itself.
    for (int number = 1; number < NSIG; number++) {
        uintptr_t action[4];
        OK(syscall(SYS_rt_sigaction, number, NULL, action, sizeof(uint64_t)));
        held.handlers[number] = action[0];
    }
    memcpy(held.munmap_code, (const void *)munmap, sizeof held.munmap_code);
    return held;
}

// A joined thread is listed for a moment longer.
static void await_threads(int count) {
    for (const double start = seconds_now(); entries_in("/proc/self/task") != count; usleep(100))
        CHECK(seconds_now() < start + PATIENCE_SECONDS);
}

static void check_holds_only(const struct holdings *before) {
    CHECK_EQ(holdings().descriptors, before->descriptors);
    await_threads(before->threads);
    const struct holdings now = holdings();
    CHECK_EQ(now.shared_mappings, before->shared_mappings);
    CHECK_EQ(now.mapped_bytes, before->mapped_bytes);
    for (int number = 1; number < NSIG; number++)
        CHECK_EQ(now.handlers[number], before->handlers[number]);
    OK(memcmp(now.munmap_code, before->munmap_code, sizeof now.munmap_code));
}

// Closes with its objects still there. The bytes outlive the device, and any arena.
static void use_device(void) {
    static _Alignas(PAGE) uint8_t target[REGION];
    struct ibv_context *other = open_first_device();
    open_rig();
    OK(ibv_close_device(other));
    check_alive(registered(target, REGION), target, REGION);
    OK(ibv_close_device(near.context));
    CHECK(is_filled(target, REGION, SENT));
}

static void use_device_and_keep_nothing(void) {
    const struct holdings before = holdings();
    ibv_free_device_list(ibv_get_device_list(NULL));
    check_holds_only(&before);
    use_device();
    check_holds_only(&before);
}

static void reuse_descriptors(void) {
    enum { SOCKETS = 16 };
    int own[SOCKETS];
    for (int fd = 3; fd < 256; fd++)
        close(fd);
    for (int i = 0; i < SOCKETS; i += 2)
        OK(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, own + i));
    use_device_and_keep_nothing();
    for (int i = 0; i < SOCKETS; i++)
        CHECK(read(own[i], &(char){0}, 1) == -1 && errno == EAGAIN);
}

static void reopen_in_child(void) {
    const pid_t child = fork();
    if (child == 0) {
        use_device();
        reuse_descriptors();
        _exit(0);
    }
    int status;
    CHECK(waitpid(child, &status, 0) == child && status == 0);
}

static void *do_nothing(void *unused) {
    return unused;
}

static void on_fault(int number) {
    _exit(number);
}

int main(void) {
    // What glibc itself keeps of a thread: its stack for the next one, its heap and a signal.
    const int threads = entries_in("/proc/self/task");
    pthread_t thread;
    CHECK(mallopt(M_ARENA_MAX, 1));
    OK(pthread_create(&thread, NULL, do_nothing, NULL) || pthread_join(thread, NULL));
    await_threads(threads);

    signal(SIGBUS, on_fault);
    use_device_and_keep_nothing();
    reuse_descriptors();
    reopen_in_child();
    open_rig();
    reopen_in_child();
    uint8_t *pages = fresh_pages(REGION);
    check_alive(registered(pages, REGION), pages, REGION);
    puts("ok");
    return 0;
}
