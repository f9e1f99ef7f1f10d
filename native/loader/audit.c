// An LD_AUDIT module (rtld-audit(7)) that answers every search for libibverbs or librdmacm with
// the copy beside it. Unlike LD_LIBRARY_PATH it also wins over RPATH and absolute paths, and
// unlike LD_PRELOAD it leaves musl and sanitized programs alone.
#include <limits.h>
#include <link.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>

#include "static_tls.h"

#define EXPORT __attribute__((visibility("default")))

static struct {
    const char *name;
    const char *version;
    char replacement[PATH_MAX];
} libraries[] = {{"libibverbs.so", ".1", ""}, {"librdmacm.so", ".1", ""}, {"libverbway-paths.so", "", ""}};
enum { LIBRARY_COUNT = sizeof libraries / sizeof *libraries };

static bool program_started;

static int find_own_directory(struct dl_phdr_info *object, size_t size, void *unused) {
    (void)size;
    (void)unused;
    const char *slash = strrchr(object->dlpi_name, '/');
    if (!slash || strcmp(slash, "/libverbway-audit.so") != 0)
        return 0;
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        (void)snprintf(libraries[i].replacement, PATH_MAX, "%.*s/%s%s", (int)(slash - object->dlpi_name),
                       object->dlpi_name, libraries[i].name, libraries[i].version);
    }
    return 1;
}

EXPORT unsigned la_version(unsigned version) {
    if (!dl_iterate_phdr(find_own_directory, NULL))
        return 0;
    return version < LAV_CURRENT ? version : LAV_CURRENT;
}

// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT char *la_objsearch(const char *name, uintptr_t *cookie, unsigned flag) {
    (void)cookie;
    if (flag != LA_SER_ORIG)
        return (char *)name;
    const char *slash = strrchr(name, '/');
    const char *file = slash ? slash + 1 : name;
    for (int i = 0; i < LIBRARY_COUNT; i++) {
        size_t length = strlen(libraries[i].name);
        if (strncmp(file, libraries[i].name, length) == 0 && (file[length] == '\0' || file[length] == '.')) {
            return libraries[i].replacement;
        }
    }
    return (char *)name;
}

// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT unsigned la_objopen(struct link_map *object, Lmid_t space, uintptr_t *cookie) {
    (void)cookie;
    if (!program_started && space == LM_ID_BASE && object->l_name[0])
        static_tls_account(object);
    return 0;
}

// The first consistent state comes before any constructor of the program or its libraries.
// NOLINTNEXTLINE(readability-non-const-parameter): link.h fixes the signature
EXPORT void la_activity(uintptr_t *cookie, unsigned flag) {
    const struct link_map *head = (const struct link_map *)*cookie; // NOLINT(performance-no-int-to-ptr)
    if (flag == LA_ACT_CONSISTENT && !head->l_name[0])
        program_started = true;
}
