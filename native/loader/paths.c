// An LD_PRELOAD library for hosts that allow no mounts: it shows the device's sysfs tree and
// device node at their usual paths to programs that reach them through libc. It calls nothing
// that musl lacks, so musl programs still start.
#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

#include "bare.h"
#include "next.h"

// Other paths cost no libc call: a sanitizer opens files before its interceptors are ready.
static const char *redirect(const char *path, char buffer[PATH_MAX]) {
    if (!path)
        return path;
    if (after("/dev/infiniband/uverbs0", path))
        return "/dev/null";
    if (!after("/sys/class/infiniband", path))
        return path;
    const char *attachment = getenv("VERBWAY_ATTACHMENT");
    if (!attachment)
        return path;
    return snprintf(buffer, PATH_MAX, "%s%s", attachment, path) < PATH_MAX ? buffer : path;
}

// Each wrapper has a C name of its own, because the headers declare some of these differently
// from one glibc to the next, and others not at all. Its arguments name the new path `moved`.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define WRAP_WITH(prologue, type, name, parameters, ...)                                                               \
    __attribute__((visibility("default"))) type wrap_##name parameters __asm__(#name);                                 \
    type wrap_##name parameters {                                                                                      \
        static void *next;                                                                                             \
        void *found = __atomic_load_n(&next, __ATOMIC_RELAXED);                                                        \
        if (!found)                                                                                                    \
            __atomic_store_n(&next, found = dlsym(RTLD_NEXT, #name), __ATOMIC_RELAXED);                                \
        char buffer[PATH_MAX];                                                                                         \
        const char *moved = redirect(path, buffer);                                                                    \
        prologue;                                                                                                      \
        return (__extension__(type(*) parameters) found)(__VA_ARGS__);                                                 \
    }
#define WRAP(...) WRAP_WITH((void)0, __VA_ARGS__)
#define READ_MODE                                                                                                      \
    va_list rest;                                                                                                      \
    va_start(rest, flags);                                                                                             \
    mode_t mode = (flags & O_CREAT) || (flags & O_TMPFILE) == O_TMPFILE ? va_arg(rest, mode_t) : 0;                    \
    va_end(rest)
// NOLINTEND(bugprone-macro-parentheses)

WRAP_WITH(READ_MODE, int, open, (const char *path, int flags, ...), moved, flags, mode)
WRAP_WITH(READ_MODE, int, open64, (const char *path, int flags, ...), moved, flags, mode)
WRAP_WITH(READ_MODE, int, openat, (int at, const char *path, int flags, ...), at, moved, flags, mode)
WRAP_WITH(READ_MODE, int, openat64, (int at, const char *path, int flags, ...), at, moved, flags, mode)
WRAP(int, __open_2, (const char *path, int flags), moved, flags)
WRAP(int, __open64_2, (const char *path, int flags), moved, flags)
WRAP(FILE *, fopen, (const char *path, const char *mode), moved, mode)
WRAP(FILE *, fopen64, (const char *path, const char *mode), moved, mode)
WRAP(DIR *, opendir, (const char *path), moved)
WRAP(int, scandir, (const char *path, void *list, void *keep, void *order), moved, list, keep, order)
WRAP(int, scandir64, (const char *path, void *list, void *keep, void *order), moved, list, keep, order)
WRAP(int, access, (const char *path, int mode), moved, mode)
WRAP(int, stat, (const char *path, void *status), moved, status)
WRAP(int, stat64, (const char *path, void *status), moved, status)
WRAP(int, lstat, (const char *path, void *status), moved, status)
WRAP(int, lstat64, (const char *path, void *status), moved, status)
WRAP(int, __xstat, (int version, const char *path, void *status), version, moved, status)
WRAP(int, __xstat64, (int version, const char *path, void *status), version, moved, status)
WRAP(int, statx, (int at, const char *path, int flags, unsigned mask, void *status), at, moved, flags, mask, status)
WRAP(ssize_t, readlink, (const char *path, char *target, size_t size), moved, target, size)
WRAP(char *, realpath, (const char *path, char *resolved), moved, resolved)
