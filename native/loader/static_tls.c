// With an auditor, glibc sizes static TLS before it has loaded the program's libraries, so those
// that need much of it fail to load. A tunable reserves more, but the reserve comes out of every
// thread's stack and would break programs with small ones. So only a process that needs it gets
// it, by starting again before any of its own code has run.
#include "static_tls.h"

#include <fcntl.h>
#include <linux/limits.h>
#include <stdbool.h>

#include "bare.h"

#define VARIABLE "GLIBC_TUNABLES="
#define TUNABLE "glibc.rtld.optional_static_tls="

enum { DEFAULT_RESERVE_BYTES = 512, HEADROOM_BYTES = 4096, MAX_DIGITS = 20 };

static size_t needed_bytes;

static bool uses_static_tls(const struct link_map *library) {
    for (const ElfW(Dyn) *entry = library->l_ld; entry && entry->d_tag != DT_NULL; entry++) {
        if (entry->d_tag == DT_FLAGS)
            return entry->d_un.d_val & DF_STATIC_TLS;
    }
    return false;
}

static bool read_at(long file, void *to, size_t size, size_t offset) {
    return bare_syscall(SYS_pread64, file, (long)to, (long)size, (long)offset) == (long)size;
}

static size_t tls_bytes(const struct link_map *library) {
    static ElfW(Ehdr) header;
    static ElfW(Phdr) segment;
    long file = bare_syscall(SYS_openat, AT_FDCWD, (long)library->l_name, O_RDONLY | O_CLOEXEC, 0);
    if (file < 0)
        return 0;
    size_t bytes = 0;
    size_t count = read_at(file, &header, sizeof header, 0) ? header.e_phnum : 0;
    for (size_t i = 0; i < count && read_at(file, &segment, sizeof segment, header.e_phoff + i * sizeof segment); i++) {
        if (segment.p_type == PT_TLS)
            bytes = segment.p_memsz + segment.p_align;
    }
    bare_syscall(SYS_close, file, 0, 0, 0);
    return bytes;
}

// The last setting wins.
static size_t reserved_bytes(const char *tunables) {
    size_t bytes = DEFAULT_RESERVE_BYTES;
    for (; *tunables; tunables++) {
        const char *digit = after(TUNABLE, tunables);
        if (!digit)
            continue;
        for (bytes = 0; *digit >= '0' && *digit <= '9'; digit++)
            bytes = bytes * 10 + (size_t)(*digit - '0');
    }
    return bytes;
}

// NULL if the setting would not fit, since starting again with less than is needed would never end.
static char *setting_for(const char *tunables, size_t bytes) {
    static char setting[PATH_MAX];
    static char digits[MAX_DIGITS + 1];
    char *first = digits + MAX_DIGITS;
    for (; bytes > 0; bytes /= 10)
        *--first = (char)('0' + bytes % 10);
    const char *end = setting + sizeof setting;
    char *at = append(append(setting, end, VARIABLE), end, tunables);
    at = append(append(at, end, *tunables ? ":" TUNABLE : TUNABLE), end, first);
    return at + 1 < end ? setting : NULL;
}

static void restart_with(char *setting, char **arguments, char **environment) {
    static char program[PATH_MAX];
    long length = bare_syscall(SYS_readlinkat, AT_FDCWD, (long)"/proc/self/exe", (long)program, sizeof program - 1);
    // A loader that was run as a command has removed its own arguments, so that process cannot start again.
    if (!setting || length <= 0 || find_in(program, "/ld-"))
        return;
    size_t count = 0;
    while (environment[count])
        count++;
    char *changed[count + 2];
    size_t kept = 0;
    for (size_t i = 0; i < count; i++) {
        if (!after(VARIABLE, environment[i]))
            changed[kept++] = environment[i];
    }
    changed[kept++] = setting;
    changed[kept] = NULL;
    bare_syscall(SYS_execve, (long)program, (long)arguments, (long)changed, 0);
}

void static_tls_account(const struct link_map *library, char **arguments, char **environment) {
    if (!uses_static_tls(library))
        return;
    needed_bytes += tls_bytes(library);
    const char *tunables = value_in(environment, VARIABLE);
    if (needed_bytes > reserved_bytes(tunables))
        restart_with(setting_for(tunables, needed_bytes + HEADROOM_BYTES), arguments, environment);
}
