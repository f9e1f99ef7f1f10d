// An LD_AUDIT module (rtld-audit(7)) that answers every search for libibverbs or librdmacm with
// the copy beside it. Unlike preloading it also wins over absolute paths, and loads them only into
// programs that ask.
#include <fcntl.h>
#include <link.h>
#include <linux/limits.h>
#include <stdbool.h>

#include "bare.h"
#include "preloading.h"
#include "static_tls.h"
#include "valgrind.h"

#define EXPORT __attribute__((visibility("default")))

static const struct {
    const char *name;
    const char *version;
} libraries[] = {{"libibverbs.so", ".1"}, {"librdmacm.so", ".1"}, {"libverbway-paths.so", ""}};
enum { LIBRARY_COUNT = sizeof libraries / sizeof *libraries };

static char directory[PATH_MAX - 2 * NAME_MAX];
// The loader asks under its lock, and copies the answer.
static char answer[PATH_MAX];
static char **arguments;
static char **environment;
static bool program_started;

// glibc passes main's arguments to constructors.
__attribute__((constructor)) static void remember_command(int count, char **argv, char **envp) {
    (void)count;
    arguments = argv;
    environment = envp;
}

// Our own entry in the list gives the directory.
static bool find_directory(const char *list) {
    const char *end = find_in(list, AUDIT_LIBRARY);
    const char *entry = end ? entry_around(list, end) : NULL;
    if (!entry || (size_t)(end - entry) >= sizeof directory)
        return false;
    append(directory, directory + (end - entry) + 1, entry);
    return true;
}

EXPORT unsigned la_version(unsigned version) {
    if (!environment || !find_directory(value_in(environment, "LD_AUDIT=")))
        return 0;
    if (arguments[0])
        valgrind_step_aside(arguments[0], environment, directory);
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

// An upgrade moves the link `current`. A process stays with the release of its first library, as the other must match.
static char *replacement(int library) {
    static char release[NAME_MAX + 1];
    const char *end = answer + sizeof answer;
    char *below = append(append(answer, end, directory), end, "/");
    if (!release[0]) {
        append(below, end, "current");
        if (bare_syscall(SYS_readlinkat, AT_FDCWD, (long)answer, (long)release, NAME_MAX) <= 0)
            release[0] = '.';
    }
    char *file = append(append(below, end, release), end, "/");
    append(append(file, end, libraries[library].name), end, libraries[library].version);
    return answer;
}

// Every entry of our ld.so.preload becomes its first. Scripts look for ASan in what ldd prints, so ldd gets no link.
static char *in_place_of_preloaded(const char *name, const char *link) {
    const char *kept = *value_in(environment, "LD_TRACE_LOADED_OBJECTS=") ? link : after(PRELOAD_LINK, link);
    if (kept - name > PATH_MAX - NAME_MAX)
        return (char *)name;
    append(append(answer, answer + (kept - name) + 1, name), answer + sizeof answer, DEFAULTS_LIBRARY);
    return answer;
}

// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
    (void)cookie;
    if (flag != LA_SER_ORIG)
        return (char *)name;
    const char *link = find_in(name, PRELOAD_LINK "/");
    if (link)
        return in_place_of_preloaded(name, link);
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        const char *rest = after(libraries[i].name, file_name_of(name));
        if (rest && (*rest == '\0' || *rest == '.'))
            return replacement(i);
    }
    return (char *)name;
}

// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    (void)cookie;
    if (!program_started && space == LM_ID_BASE && object->l_name[0])
        static_tls_account(object, arguments, environment);
    return 0;
}

// The first consistent state comes before any constructor of the program or its libraries.
// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT void la_activity(uintptr_t *cookie, unsigned flag) {
    const struct link_map *head = (const struct link_map *)*cookie; // NOLINT(performance-no-int-to-ptr)
    if (flag == LA_ACT_CONSISTENT && !head->l_name[0])
        program_started = true;
}
