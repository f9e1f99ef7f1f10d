// With an auditor, glibc sizes static TLS before it has loaded the program's libraries, so those
// that need much of it fail to load. A tunable reserves more, but the reserve comes out of every
// thread's stack and would break programs with small ones. So only a process that needs it gets
// it, by starting again before any of its own code has run.
#include "static_tls.h"

#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

#define VARIABLE "GLIBC_TUNABLES="
#define TUNABLE "glibc.rtld.optional_static_tls="

enum { DEFAULT_RESERVE_BYTES = 512, HEADROOM_BYTES = 4096 };

static char **arguments;
static char **environment;
static size_t needed_bytes;

// glibc passes main's arguments to constructors.
__attribute__((constructor)) static void remember_command(int count, char **argv, char **envp) {
    (void)count;
    arguments = argv;
    environment = envp;
}

static bool uses_static_tls(const struct link_map *library) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_FLAGS)
            return entry->d_un.d_val & DF_STATIC_TLS;
    }
    return false;
}

static size_t tls_bytes(const struct link_map *library) {
    FILE *file = fopen(library->l_name, "re");
    if (!file)
        return 0;
    size_t bytes = 0;
    ElfW(Ehdr) header;
    if (fread(&header, sizeof header, 1, file) == 1 && fseek(file, (long)header.e_phoff, SEEK_SET) == 0) {
        ElfW(Phdr) segment;
        for (int i = 0; i < header.e_phnum && fread(&segment, sizeof segment, 1, file) == 1; i++) {
            if (segment.p_type == PT_TLS)
                bytes = segment.p_memsz + segment.p_align;
        }
    }
    (void)fclose(file);
    return bytes;
}

// The last setting wins. No strtoul: newer headers bind it to a symbol that glibc 2.28 lacks.
static size_t reserved_bytes(const char *tunables) {
    size_t bytes = DEFAULT_RESERVE_BYTES;
    for (const char *at = strstr(tunables, TUNABLE); at; at = strstr(at, TUNABLE)) {
        bytes = 0;
        for (at += strlen(TUNABLE); *at >= '0' && *at <= '9'; at++)
            bytes = bytes * 10 + (size_t)(*at - '0');
    }
    return bytes;
}

static void restart_with(const char *tunables, size_t bytes) {
    char program[PATH_MAX] = "";
    // Without a base address the loader was run as a command, and has removed its own arguments.
    if (!getauxval(AT_BASE) || readlink("/proc/self/exe", program, sizeof program - 1) <= 0)
        return;
    size_t count = 0;
    while (environment[count])
        count++;
    char **changed = (char **)calloc(count + 2, sizeof *changed);
    if (changed && asprintf(&changed[0], VARIABLE "%s%s" TUNABLE "%zu", tunables, *tunables ? ":" : "", bytes) > 0) {
        size_t kept = 1;
        for (size_t i = 0; i < count; i++) {
            if (strncmp(environment[i], VARIABLE, strlen(VARIABLE)) != 0)
                changed[kept++] = environment[i];
        }
        execve(program, arguments, changed);
        free(changed[0]);
    }
    free((void *)changed);
}

void static_tls_account(const struct link_map *library) {
    if (!environment || !uses_static_tls(library))
        return;
    needed_bytes += tls_bytes(library);
    const char *tunables = getenv("GLIBC_TUNABLES");
    if (!tunables)
        tunables = "";
    if (needed_bytes > reserved_bytes(tunables))
        restart_with(tunables, needed_bytes + HEADROOM_BYTES);
}
