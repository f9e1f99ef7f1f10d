// The little that the audit module needs of a C library. It links none: glibc would load a second
// copy of itself into every process, and cannot in an image whose loader is off the search path.
#pragma once

#include <stddef.h>
#include <sys/syscall.h>

static inline long bare_syscall(long number, long first, long second, long third, long fourth) {
#if defined(__x86_64__)
    register long r10 __asm__("r10") = fourth;
    __asm__ volatile("syscall" : "+a"(number) : "D"(first), "S"(second), "d"(third), "r"(r10) : "rcx", "r11", "memory");
    return number;
#elif defined(__aarch64__)
    register long x8 __asm__("x8") = number;
    register long x0 __asm__("x0") = first;
    register long x1 __asm__("x1") = second;
    register long x2 __asm__("x2") = third;
    register long x3 __asm__("x3") = fourth;
    __asm__ volatile("svc 0" : "+r"(x0) : "r"(x8), "r"(x1), "r"(x2), "r"(x3) : "memory");
    return x0;
#else
#error "Verbway supports x86-64 and AArch64"
#endif
}

// What follows `prefix` in `text`, or NULL if it does not start so.
static inline const char *after(const char *prefix, const char *text) {
    while (*prefix) {
        if (*prefix++ != *text++)
            return NULL;
    }
    return text;
}

// Where `part` first starts in `text`, or NULL.
static inline const char *find_in(const char *text, const char *part) {
    for (; *text; text++) {
        if (after(part, text))
            return text;
    }
    return NULL;
}

// Where the entry that `inside` lies in starts, in a list with colons.
static inline const char *entry_around(const char *list, const char *inside) {
    while (inside > list && inside[-1] != ':')
        inside--;
    return inside;
}

static inline const char *file_name_of(const char *path) {
    const char *name = path;
    for (; *path; path++) {
        if (*path == '/')
            name = path + 1;
    }
    return name;
}

// Copies as much of `text` as fits before `end`, with a terminator, and returns where that is.
static inline char *append(char *to, const char *end, const char *text) {
    while (*text && to + 1 < end)
        *to++ = *text++;
    *to = '\0';
    return to;
}

// `assignment` is the variable's name and "=". An unset variable is empty.
static inline const char *value_in(char **environment, const char *assignment) {
    for (; environment && *environment; environment++) {
        const char *value = after(assignment, *environment);
        if (value)
            return value;
    }
    return "";
}
