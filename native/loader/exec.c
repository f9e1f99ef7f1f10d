// Without mounts there is no ld.so.preload, so a program that starts another with a cleared environment gives it our
// variables all the same. These calls may come after vfork, so they allocate nothing and look nothing up.
#include <limits.h>
#include <stdarg.h>
#include <unistd.h>

#include "bare.h"
#include "next.h"
#include "preloading.h"

enum { AUDIT, PRELOAD, SOCKET, ATTACHMENT, SANITIZER, VARIABLES };

static const char *const names[VARIABLES] = {
    "LD_AUDIT=", "LD_PRELOAD=", "VERBWAY_SOCKET=", "VERBWAY_ATTACHMENT=", "ASAN_OPTIONS="};
static char ours[VARIABLES][PATH_MAX];

typedef int exec_call(const char *, char *const *, char *const *);
typedef int spawn_call(pid_t *, const char *, const void *, const void *, char *const *, char *const *);
static void *next_execve, *next_execvpe, *next_spawn, *next_spawnp;

// Of a list, only the entry that has `part`: the user's own were meant to be cleared.
static void keep(int variable, const char *part) {
    const char *value = value_in(environ, names[variable]);
    const char *end = ours[variable] + PATH_MAX;
    const char *found = part ? find_in(value, part) : NULL;
    char *at = append(ours[variable], end, names[variable]);
    if (found) {
        const char *entry = entry_around(value, found);
        const char *limit = at + (after(part, found) - entry) + 1;
        append(at, limit < end ? limit : end, entry);
    } else if (!part) {
        append(at, end, value);
    }
}

// Another library's constructor may start a program before this has run, so the calls see to it too.
__attribute__((constructor)) static void prepare(void) {
    if (next_execve)
        return;
    keep(AUDIT, AUDIT_LIBRARY);
    keep(PRELOAD, "libverbway-paths.so");
    keep(SOCKET, NULL);
    keep(ATTACHMENT, NULL);
    keep(SANITIZER, "verify_asan_link_order=0");
    next_spawn = dlsym(RTLD_NEXT, "posix_spawn");
    next_spawnp = dlsym(RTLD_NEXT, "posix_spawnp");
    next_execvpe = dlsym(RTLD_NEXT, "execvpe");
    next_execve = dlsym(RTLD_NEXT, "execve");
}

static size_t room_for(char *const *environment) {
    size_t count = 0;
    while (environment && environment[count])
        count++;
    return count + VARIABLES + 1;
}

static char *const *with_ours(char *const *environment, char **room) {
    size_t count = 0;
    for (; environment && environment[count]; count++)
        room[count] = environment[count];
    room[count] = NULL;
    if (*value_in(room, names[AUDIT]) || !*after(names[AUDIT], ours[AUDIT]) || !*after(names[SOCKET], ours[SOCKET]))
        return environment;
    for (int i = 0; i < VARIABLES; i++) {
        if (!*value_in(room, names[i])) {
            room[count++] = ours[i];
            room[count] = NULL;
        }
    }
    return room;
}

static int exec_with(void **next, const char *program, char *const *arguments, char *const *environment) {
    prepare();
    char *room[room_for(environment)];
    return (__extension__(exec_call *) * next)(program, arguments, with_ours(environment, room));
}

// The arguments end in NULL. If `environment` is NULL, it comes after them.
static int exec_list(void **next, const char *program, const char *first, va_list rest, char *const *environment) {
    va_list again;
    va_copy(again, rest);
    size_t count = 1;
    for (const char *argument = first; argument; argument = va_arg(again, const char *))
        count++;
    va_end(again);
    char *arguments[count];
    arguments[0] = (char *)first;
    for (size_t i = 1; i < count; i++)
        arguments[i] = va_arg(rest, char *);
    return exec_with(next, program, arguments, environment ? environment : va_arg(rest, char *const *));
}

static char *const *own_environment(void) {
    static char *const empty[] = {NULL};
    return environ ? environ : empty;
}

// Each has a C name of its own, as in paths.c.
// NOLINTBEGIN(bugprone-macro-parentheses)
#define DEFINE(name, parameters)                                                                                       \
    __attribute__((visibility("default"))) int wrap_##name parameters __asm__(#name);                                  \
    int wrap_##name parameters
#define DEFINE_LIST(name, next, environment)                                                                           \
    DEFINE(name, (const char *program, const char *first, ...)) {                                                      \
        va_list rest;                                                                                                  \
        va_start(rest, first);                                                                                         \
        int result = exec_list(&next, program, first, rest, environment);                                              \
        va_end(rest);                                                                                                  \
        return result;                                                                                                 \
    }
#define DEFINE_SPAWN(name, next)                                                                                       \
    DEFINE(name, (pid_t * pid, const char *program, const void *actions, const void *attributes,                       \
                  char *const *arguments, char *const *environment)) {                                                 \
        prepare();                                                                                                     \
        char *room[room_for(environment)];                                                                             \
        return (__extension__(spawn_call *) next)(pid, program, actions, attributes, arguments,                        \
                                                  with_ours(environment, room));                                       \
    }
// NOLINTEND(bugprone-macro-parentheses)

DEFINE(execve, (const char *program, char *const *arguments, char *const *environment)) {
    return exec_with(&next_execve, program, arguments, environment);
}

DEFINE(execvpe, (const char *program, char *const *arguments, char *const *environment)) {
    return exec_with(&next_execvpe, program, arguments, environment);
}

DEFINE(execv, (const char *program, char *const *arguments)) {
    return exec_with(&next_execve, program, arguments, environ);
}

DEFINE(execvp, (const char *program, char *const *arguments)) {
    return exec_with(&next_execvpe, program, arguments, environ);
}

DEFINE_LIST(execl, next_execve, own_environment())
DEFINE_LIST(execlp, next_execvpe, own_environment())
DEFINE_LIST(execle, next_execve, NULL)
DEFINE_SPAWN(posix_spawn, next_spawn)
DEFINE_SPAWN(posix_spawnp, next_spawnp)
