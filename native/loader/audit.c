// An LD_AUDIT module (rtld-audit(7)) that answers every search for libibverbs or librdmacm with
// the copy beside it. Unlike LD_LIBRARY_PATH it also wins over RPATH and absolute paths, and
// unlike LD_PRELOAD it leaves musl and sanitized programs alone.
#include <link.h>
#include <linux/limits.h>
#include <stdbool.h>

#include "bare.h"
#include "static_tls.h"

#define EXPORT __attribute__((visibility("default")))

static const struct {
    const char *name;
    const char *version;
} libraries[] = {{"libibverbs.so", ".1"}, {"librdmacm.so", ".1"}, {"libverbway-paths.so", ""}};
enum { LIBRARY_COUNT = sizeof libraries / sizeof *libraries };

static char replacements[LIBRARY_COUNT][PATH_MAX];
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
static bool find_replacements(const char *list) {
    const char *entry = list;
    for (; !after("/libverbway-audit.so", list); list++) {
        if (*list == '\0')
            return false;
        if (*list == ':')
            entry = list + 1;
    }
    if (list - entry > PATH_MAX - NAME_MAX)
        return false;
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        const char *end = replacements[i] + PATH_MAX;
        char *file = append(replacements[i], replacements[i] + (list - entry) + 2, entry);
        append(append(file, end, libraries[i].name), end, libraries[i].version);
    }
    return true;
}

EXPORT unsigned la_version(unsigned version) {
    if (!environment || !find_replacements(value_in(environment, "LD_AUDIT=")))
        return 0;
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
    (void)cookie;
    const char *file = name;
    for (const char *at = name; *at; at++) {
        if (*at == '/')
            file = at + 1;
    }
    for (int i = 0; i < LIBRARY_COUNT && flag == LA_SER_ORIG; i++) {
        const char *rest = after(libraries[i].name, file);
        if (rest && (*rest == '\0' || *rest == '.'))
            return replacements[i];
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
