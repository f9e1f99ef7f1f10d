#include "memory/mapped/park.h"

#include <fcntl.h>
#include <linux/futex.h>
#include <signal.h>
#include <time.h>

#include "client/peek.h"
#include "client/spinlock.h"
#include "memory/mapped/machine.h"

enum {
    // glibc keeps this signal for setuid(), and lets no program block or catch it.
    PARK_SIGNAL = 33,
    MAX_THREADS = 65536,
    STACK_BYTES = 128 * 1024,
    PARK_TIMEOUT_SECONDS = 10,
    CHECK_INTERVAL_NS = 2 * 1000 * 1000,
    KERNEL_SA_RESTORER = 0x04000000,
    PF_IO_WORKER = 0x10,
};

struct kernel_sigaction {
    void (*handler)(int, siginfo_t *, void *);
    unsigned long flags;
    void (*restorer)(void);
    uint64_t mask;
};

struct directory_entry {
    uint64_t inode;
    int64_t next;
    uint16_t size;
    uint8_t type;
    char name[];
};

struct thread {
    int id;
    uint32_t parked_in; // The last round that it answered.
};

// A mapping of its own, so that no registered range shares a page with it.
static struct workspace {
    _Alignas(16) char stack[STACK_BYTES];
    _Alignas(8) char listing[4096];
    uint32_t round;
    uint32_t thread_count;
    struct thread threads[MAX_THREADS];
} * workspace;

static struct kernel_sigaction chained;
static _Atomic unsigned handlers_running;
static bool signal_may_be_pending;

static void on_signal(int number, siginfo_t *info, void *context) {
    if (info->si_code == SI_QUEUE) {
        handlers_running++;
        uintptr_t value = (uintptr_t)info->si_value.sival_ptr;
        uint32_t round = (uint32_t)((uint64_t)value >> 32);
        if (round == __atomic_load_n(&workspace->round, __ATOMIC_ACQUIRE)) {
            vw_park_here(&workspace->threads[value % MAX_THREADS].parked_in, &workspace->round, round);
        }
        vw_note_own_signal();
        handlers_running--;
    } else if (chained.flags & SA_SIGINFO) {
        chained.handler(number, info, context);
    }
}

// Checked every time, because glibc installs its own handler with the first pthread_create.
static int install_handler(void) {
    struct kernel_sigaction current = {0};
    long result = VW_RAW(SYS_rt_sigaction, PARK_SIGNAL, 0, &current, sizeof current.mask);
    if (result < 0 || current.handler == on_signal)
        return (int)-result;
    chained = current;
    struct kernel_sigaction ours = {
        .handler = on_signal,
        .flags = SA_SIGINFO | SA_RESTART | SA_ONSTACK | KERNEL_SA_RESTORER,
        .restorer = vw_signal_return,
        .mask = UINT64_MAX,
    };
    return (int)-VW_RAW(SYS_rt_sigaction, PARK_SIGNAL, &ours, 0, sizeof ours.mask);
}

static unsigned long parse_decimal(const char *text) {
    unsigned long value = 0;
    for (; *text >= '0' && *text <= '9'; text++)
        value = value * 10 + (unsigned)(*text - '0');
    return value;
}

// False for a thread that has exited, and for io_uring's workers, which take no signals.
static bool runs_user_code(long tasks, int id) {
    char path[24] = "0000000000/stat";
    char *name = path + 10;
    for (; id > 0; id /= 10)
        *--name = (char)('0' + id % 10);
    long fd = VW_RAW(SYS_openat, tasks, name, O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0)
        return fd != -ENOENT && fd != -ESRCH;
    char *text = workspace->listing;
    long length = VW_RAW(SYS_read, fd, text, sizeof workspace->listing - 1, 0);
    VW_RAW(SYS_close, fd, 0, 0, 0);
    if (length <= 0)
        return length != -ESRCH;
    text[length] = '\0';

    // "id (name) state parent group session terminal foreground flags"; the name may hold anything.
    const char *field = text + length;
    while (field > text && *field != ')')
        field--;
    if (field[2] == 'Z' || field[2] == 'X')
        return false;
    for (int spaces = 0; *field && spaces < 7; field++)
        spaces += *field == ' ';
    return (parse_decimal(field) & PF_IO_WORKER) == 0;
}

static int signal_thread(long process, int id) {
    for (uint32_t index = 0; index < workspace->thread_count; index++) {
        if (workspace->threads[index].id == id)
            return 0;
    }
    if (workspace->thread_count == MAX_THREADS)
        return EAGAIN;
    uint32_t slot = workspace->thread_count++;
    workspace->threads[slot].id = id;
    siginfo_t info = {.si_signo = PARK_SIGNAL, .si_code = SI_QUEUE};
    info.si_value.sival_ptr = (void *)(uintptr_t)((uint64_t)workspace->round << 32 | slot);
    long result = VW_RAW(SYS_rt_tgsigqueueinfo, process, id, PARK_SIGNAL, &info);
    return result == -ESRCH ? 0 : (int)-result;
}

static int signal_new_threads(long tasks) {
    long process = VW_RAW(SYS_getpid, 0, 0, 0, 0);
    long self = VW_RAW(SYS_gettid, 0, 0, 0, 0);
    bool listed_self = false;
    VW_RAW(SYS_lseek, tasks, 0, SEEK_SET, 0);
    for (;;) {
        long length = VW_RAW(SYS_getdents64, tasks, workspace->listing, sizeof workspace->listing, 0);
        if (length < 0)
            return (int)-length;
        // A /proc that does not know this thread belongs to another PID namespace.
        if (length == 0)
            return listed_self || runs_user_code(tasks, (int)self) ? 0 : ESRCH;
        for (long offset = 0; offset < length;) {
            const struct directory_entry *entry = (const void *)(workspace->listing + offset);
            offset += entry->size;
            int id = (int)parse_decimal(entry->name);
            listed_self |= id == self;
            int error = id == 0 || id == self ? 0 : signal_thread(process, id);
            if (error)
                return error;
        }
    }
}

static time_t now_seconds(void) {
    struct timespec now = {0};
    VW_RAW(SYS_clock_gettime, CLOCK_MONOTONIC, &now, 0, 0);
    return now.tv_sec;
}

static int await_thread(long tasks, struct thread *thread, time_t deadline) {
    for (;;) {
        uint32_t seen = __atomic_load_n(&thread->parked_in, __ATOMIC_ACQUIRE);
        if (seen == workspace->round)
            return 0;
        struct timespec interval = {.tv_nsec = CHECK_INTERVAL_NS};
        if (VW_RAW(SYS_futex, &thread->parked_in, FUTEX_WAIT_PRIVATE, seen, &interval) != -ETIMEDOUT) {
            continue;
        }
        if (!runs_user_code(tasks, thread->id))
            return 0;
        if (now_seconds() > deadline)
            return ETIMEDOUT;
    }
}

// A thread can start another before it parks, so the list is read until it holds nobody new; and
// then once more, because a thread that is reaped meanwhile cuts a listing short.
static int park_others(void) {
    long tasks = VW_RAW(SYS_openat, AT_FDCWD, "/proc/self/task", O_RDONLY | O_CLOEXEC, 0);
    if (tasks < 0)
        return (int)-tasks;
    time_t deadline = now_seconds() + PARK_TIMEOUT_SECONDS;
    workspace->thread_count = 0;
    int error = 0;
    for (uint32_t parked = 0, quiet_listings = 0; !error && quiet_listings < 2;) {
        error = signal_new_threads(tasks);
        quiet_listings = parked == workspace->thread_count ? quiet_listings + 1 : 0;
        for (; !error && parked < workspace->thread_count; parked++) {
            error = await_thread(tasks, &workspace->threads[parked], deadline);
        }
    }
    VW_RAW(SYS_close, tasks, 0, 0, 0);
    return error;
}

int vw_run_alone(int (*job)(void *), void *argument) {
    if (!workspace) {
        workspace = vw_raw_allocate(sizeof *workspace);
        if (!workspace)
            return ENOMEM;
        workspace->round = 1;
    }
    uint64_t all = UINT64_MAX;
    uint64_t saved = 0;
    VW_RAW(SYS_rt_sigprocmask, SIG_SETMASK, &all, &saved, sizeof all);
    int error = install_handler();
    if (!error)
        error = park_others();
    signal_may_be_pending |= error != 0;
    if (!error)
        error = vw_call_on_stack(argument, job, (uintptr_t)workspace->stack + STACK_BYTES);
    __atomic_add_fetch(&workspace->round, 1, __ATOMIC_RELEASE);
    VW_RAW(SYS_futex, &workspace->round, FUTEX_WAKE_PRIVATE, MAX_THREADS, 0);
    VW_RAW(SYS_rt_sigprocmask, SIG_SETMASK, &saved, 0, sizeof saved);
    return error;
}

void vw_park_release(void) {
    if (!workspace || signal_may_be_pending)
        return;
    for (unsigned attempt = 0; handlers_running != 0; attempt++)
        vw_back_off(attempt);
    struct kernel_sigaction current = {0};
    VW_RAW(SYS_rt_sigaction, PARK_SIGNAL, 0, &current, sizeof current.mask);
    if (current.handler == on_signal)
        VW_RAW(SYS_rt_sigaction, PARK_SIGNAL, &chained, 0, sizeof chained.mask);
    vw_raw_unmap((uintptr_t)workspace, sizeof *workspace);
    workspace = NULL;
}

void vw_park_fork_child(void) {
    handlers_running = 0;
    signal_may_be_pending = false;
}
