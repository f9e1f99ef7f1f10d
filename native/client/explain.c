// The one line on standard error that says why a call failed.
#include "client/client.h"

#include <errno.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { LINES_PER_WINDOW = 10, WINDOW_SECONDS = 10, LONGEST_LINE = 768 };

static bool silenced(void) {
    const char *quiet = getenv("VERBWAY_QUIET");
    return quiet != NULL && quiet[0] != '\0' && strcmp(quiet, "0") != 0;
}

static uint64_t hash_of(const char *text, size_t length) {
    uint64_t hash = 0;
    for (size_t i = 0; i < length; i++) {
        hash = hash * 131 + (unsigned char)text[i];
    }
    return hash;
}

// Programs retry in loops, so a window allows a few lines and never the same one twice running.
static bool admit(uint64_t hash) {
    static _Atomic long current_window = -1;
    static _Atomic unsigned lines;
    static _Atomic uint64_t last_hash;
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    const long window = now.tv_sec / WINDOW_SECONDS;
    const bool repeated = atomic_exchange(&last_hash, hash) == hash;
    if (atomic_exchange(&current_window, window) != window) {
        atomic_store(&lines, 0);
    } else if (repeated) {
        return false;
    }
    return atomic_fetch_add(&lines, 1) < LINES_PER_WINDOW;
}

void vw_explain(const char *format, ...) {
    if (silenced()) {
        return;
    }
    const int saved_errno = errno;
    char line[LONGEST_LINE] = "verbway: ";
    size_t length = strlen(line);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(line + length, sizeof line - length - 1, format, arguments);
    va_end(arguments);
    for (; line[length] != '\0'; length++) {
        if ((unsigned char)line[length] < ' ' || line[length] == '\x7f') {
            line[length] = '?';
        }
    }
    line[length++] = '\n';
    if (admit(hash_of(line, length))) {
        // One write, past stdio, whose lock another thread may have held across a fork.
        const ssize_t ignored = write(STDERR_FILENO, line, length);
        (void)ignored;
    }
    errno = saved_errno;
}
