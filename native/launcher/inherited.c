// Node marks inherited descriptors close-on-exec as it starts, so they look like its own. Those are few: each event
// loop opens an epoll instance, perhaps io_urings, a non-blocking pipe and an eventfd, in that order, and the first
// loop also opens a pipe that is a lock.
#include "inherited.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { LOCK_TOKEN = 42 };

struct descriptor {
    int number;
    int flags;
    bool marked;
    bool own;
    char target[32];
};

static struct descriptor *all;
static size_t count;

static void list_descriptors(void) {
    struct dirent **entries = NULL;
    int found = scandir("/proc/self/fd", &entries, NULL, versionsort);
    all = found > 0 ? calloc((size_t)found, sizeof *all) : NULL;
    count = 0;
    int directory = open("/proc/self/fd", O_PATH | O_CLOEXEC);
    for (int i = 0; i < found; i++) {
        struct descriptor entry = {.number = (int)strtol(entries[i]->d_name, NULL, 10)};
        if (all && entry.number != directory &&
            readlinkat(directory, entries[i]->d_name, entry.target, sizeof entry.target - 1) > 0) {
            entry.flags = fcntl(entry.number, F_GETFL);
            entry.marked = entry.number > STDERR_FILENO && (fcntl(entry.number, F_GETFD) & FD_CLOEXEC);
            all[count++] = entry;
        }
        free(entries[i]);
    }
    free((void *)entries);
    close(directory);
}

static bool may_be(const struct descriptor *entry, const char *kind) {
    return entry->marked && !entry->own && strncmp(entry->target, kind, strlen(kind)) == 0;
}

// The nearest after `from`, or before it.
static struct descriptor *nearest(size_t from, bool forwards, const char *kind) {
    for (size_t i = from; (forwards ? ++i : --i) < count;) {
        if (may_be(&all[i], kind))
            return &all[i];
    }
    return NULL;
}

static void claim(struct descriptor *entry) {
    if (entry)
        entry->own = true;
}

// Looks without taking, since the pipe may be make's jobserver.
static bool is_lock(int reader) {
    int bytes = 0;
    int copy[2];
    if (ioctl(reader, FIONREAD, &bytes) != 0 || bytes != 1 || pipe2(copy, O_CLOEXEC) != 0)
        return false;
    char token = 0;
    bool copied = tee(reader, copy[1], 1, SPLICE_F_NONBLOCK) == 1 && read(copy[0], &token, 1) == 1;
    close(copy[0]);
    close(copy[1]);
    return copied && token == LOCK_TOKEN;
}

static void claim_pipe(size_t at) {
    struct descriptor *reader = &all[at];
    struct descriptor *writer = nearest(at, true, reader->target);
    if (!writer || (reader->flags & O_ACCMODE) != O_RDONLY || (writer->flags & O_ACCMODE) != O_WRONLY)
        return;
    struct descriptor *epoll = nearest(at, false, "anon_inode:[eventpoll]");
    if (!epoll)
        return;
    if (reader->flags & writer->flags & O_NONBLOCK) {
        claim(epoll);
        claim(nearest((size_t)(writer - all), true, "anon_inode:[eventfd]"));
    } else if (!is_lock(reader->number)) {
        return;
    }
    reader->own = writer->own = true;
}

void inherited_note(void) {
    list_descriptors();
    for (size_t i = 0; i < count; i++) {
        if (may_be(&all[i], "pipe:"))
            claim_pipe(i);
        else if (may_be(&all[i], "anon_inode:[io_uring]"))
            claim(&all[i]);
        if (all[i].number > STDERR_FILENO)
            fcntl(all[i].number, F_SETFD, FD_CLOEXEC);
    }
}

void inherited_restore(void) {
    for (size_t i = 0; i < count; i++) {
        if (!all[i].own)
            fcntl(all[i].number, F_SETFD, 0);
        // Node makes a standard stream non-blocking when it first uses it.
        if (all[i].number <= STDERR_FILENO)
            fcntl(all[i].number, F_SETFL, all[i].flags);
    }
}
