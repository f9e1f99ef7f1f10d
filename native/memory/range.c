#include "memory/range.h"

#include "memory/guard.h"

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <unistd.h>

// Touching pages is quicker than reading the process's map, but commits them to memory.
enum { MOST_BYTES_TOUCHED = 1 << 20 };

static bool touch_pages(uintptr_t start, uintptr_t end, bool writable) {
    const uintptr_t page_size = (uintptr_t)getpagesize();
    sigset_t faults;
    sigset_t saved;
    sigemptyset(&faults);
    sigaddset(&faults, SIGSEGV);
    sigaddset(&faults, SIGBUS);
    pthread_sigmask(SIG_UNBLOCK, &faults, &saved);
    bool accessible = true;
    for (uintptr_t at = start; accessible && at < end; at = (at | (page_size - 1)) + 1) {
        char byte;
        accessible = writable ? vw_guarded_touch((void *)at) : vw_guarded_copy(&byte, (void *)at, 1);
    }
    pthread_sigmask(SIG_SETMASK, &saved, NULL);
    return accessible;
}

// Reads lines of the form "START-END rwxp ...", a character at a time.
struct map_line {
    enum { START, END, READ_FLAG, WRITE_FLAG, REST } field;
    uintptr_t bounds[2];
    bool readable;
    bool writable;
};

static void take_character(struct map_line *line, char character) {
    if (line->field == READ_FLAG) {
        line->readable = character == 'r';
        line->field++;
    } else if (line->field == WRITE_FLAG) {
        line->writable = character == 'w';
        line->field++;
    } else if (line->field != REST && (character == '-' || character == ' ')) {
        line->field++;
    } else if (line->field != REST) {
        const int digit = character <= '9' ? character - '0' : character - 'a' + 10;
        line->bounds[line->field] = line->bounds[line->field] * 16 + (uintptr_t)digit;
    }
}

// Returns how far from `start` the map shows unbroken permission, stopping once past `end`.
static uintptr_t permitted_until(uintptr_t start, uintptr_t end, bool writable) {
    const int fd = open("/proc/self/maps", O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return start;
    }
    struct map_line line = {0};
    char text[4096];
    ssize_t length;
    while (start < end && (length = read(fd, text, sizeof text)) > 0) {
        for (ssize_t i = 0; i < length; i++) {
            if (text[i] != '\n') {
                take_character(&line, text[i]);
                continue;
            }
            if (line.bounds[START] <= start && start < line.bounds[END] && (writable ? line.writable : line.readable)) {
                start = line.bounds[END];
            }
            line = (struct map_line){0};
        }
    }
    close(fd);
    return start;
}

bool vw_range_accessible(void *address, size_t length, bool writable) {
    uintptr_t start = (uintptr_t)address;
    const uintptr_t end = start + length;
    if (end < start) {
        return false;
    }
    if (length > MOST_BYTES_TOUCHED) {
        // The map may be missing, or change while it is read, so only a touch says "no".
        start = permitted_until(start, end, writable);
    }
    return start >= end || touch_pages(start, end, writable);
}
