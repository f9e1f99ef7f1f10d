// The shared file, its lock and its rings; and named pipes, which carry events between processes.
#include "fabric.h"

#include <err.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

struct fabric *fabric;
const char *fabric_folder;
pid_t own_pid;

void attach_fabric(const char *folder, bool create) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/fabric", folder);
    const int fd = open(path, O_RDWR | O_CLOEXEC | (create ? O_CREAT | O_EXCL : 0), 0600);
    if (fd < 0 || (create && ftruncate(fd, sizeof *fabric) != 0))
        err(1, "%s", path);
    fabric = mmap(NULL, sizeof *fabric, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, fd, 0);
    if (fabric == MAP_FAILED)
        err(1, "%s", path);
    close(fd);
    madvise(fabric, sizeof *fabric, MADV_DONTDUMP);
    fabric_folder = folder;
    own_pid = getpid();
    // Other routers reach this one's regions with process_vm_writev.
    prctl(PR_SET_PTRACER, PR_SET_PTRACER_ANY);
    if (create) {
        pthread_mutexattr_t kind;
        pthread_mutexattr_init(&kind);
        pthread_mutexattr_setpshared(&kind, PTHREAD_PROCESS_SHARED);
        pthread_mutexattr_setrobust(&kind, PTHREAD_MUTEX_ROBUST);
        pthread_mutex_init(&fabric->lock, &kind);
    }
}

int lock_fabric(void) {
    return pthread_mutex_lock(&fabric->lock) == EOWNERDEAD ? pthread_mutex_consistent(&fabric->lock) : 0;
}

void unlock_fabric(const int *unused) {
    (void)unused;
    pthread_mutex_unlock(&fabric->lock);
}

struct device *device_named(const char *name) {
    for (struct device *device = fabric->devices; device != fabric->devices + MAX_DEVICES; device++) {
        if (strcmp(device->name, name) == 0)
            return device;
    }
    return NULL;
}

static const char *mailbox_path(uint32_t id) {
    static _Thread_local char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/mailbox-%u", fabric_folder, id);
    return path;
}

int open_mailbox(uint32_t *id) {
    *id = ++fabric->last_id;
    return mkfifo(mailbox_path(*id), 0600) == 0 ? open(mailbox_path(*id), O_RDWR | O_CLOEXEC) : -1;
}

void close_mailbox(uint32_t id, int fd) {
    unlink(mailbox_path(id));
    close(fd);
}

void post_mail(uint32_t id, const void *mail, size_t bytes) {
    const int fd = open(mailbox_path(id), O_RDWR | O_NONBLOCK | O_CLOEXEC);
    if (fd >= 0) {
        if (write(fd, mail, bytes) < 0)
            warn("an event is lost");
        close(fd);
    }
}

void raise_event(const struct owner *owner, enum ibv_event_type type) {
    struct ibv_async_event event = {.element.qp = owner->object, .event_type = type};
    if (owner->object == NULL)
        event.element.port_num = 1;
    post_mail(owner->events, &event, sizeof event);
}

bool open_ring(struct ring *ring, uint32_t capacity, size_t entry_bytes) {
    uint32_t size = 1;
    while (size < capacity)
        size *= 2;
    const uint32_t stride = (entry_bytes + 15) & ~15U;
    const bool *slot = memchr(fabric->slots, false, RING_SLOTS);
    if (slot == NULL || (uint64_t)size * stride > RING_BYTES)
        return false;
    *ring = (struct ring){.slot = slot - fabric->slots, .stride = stride, .mask = size - 1, .capacity = capacity};
    return fabric->slots[ring->slot] = true;
}

void close_ring(const struct ring *ring) {
    fabric->slots[ring->slot] = false;
}
