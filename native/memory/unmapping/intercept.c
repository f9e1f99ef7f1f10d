#include "memory/unmapping/intercept.h"

#include "memory/raw.h"

#ifdef __x86_64__
#include <gnu/libc-version.h>
#include <link.h>
#include <signal.h>
#include <string.h>
#include <sys/auxv.h>

#include "memory/unmapping/stubs.h"

enum form { ORIGINAL, DIVERTED };
enum { PAGE = 4096 };

static struct patch {
    uint8_t *start;
    size_t length; // Through the `syscall`.
    uint8_t forms[2][VW_LONGEST_SITE + VW_SYSCALL_BYTES];
} patches[VW_MOST_STUBS];
static size_t patch_count;

static int add_patch(struct vw_site site) {
    struct patch patch = {.start = site.start, .length = site.length + VW_SYSCALL_BYTES};
    for (size_t i = 0; i < patch_count; i++) {
        if (patches[i].start == site.start && memcmp(patches[i].forms[ORIGINAL], site.start, patch.length) == 0) {
            return 0;
        }
    }
    memcpy(patch.forms[ORIGINAL], site.start, patch.length);
    memcpy(patch.forms[DIVERTED], site.start, patch.length);
    const int error = vw_stub_make(site, patch.forms[DIVERTED]);
    if (error == 0) {
        patches[patch_count++] = patch;
    }
    return error;
}

static int add_patches(struct vw_addresses segment) {
    int error = 0;
    for (struct vw_site site = {(uint8_t *)segment.start, 1};
         error == 0 && (site = vw_next_site(site.start + site.length, (uint8_t *)segment.end)).length != 0;) {
        error = add_patch(site);
    }
    return error;
}

static void store_two(uint8_t *to, const void *from) {
    uint16_t bytes;
    memcpy(&bytes, from, sizeof bytes);
    __asm__ volatile("movw %1, (%0)" : : "r"(to), "r"(bytes) : "memory");
}

// Other threads run this code meanwhile. They spin on a jump to itself while the bytes behind it change, and taking
// write access away after each step interrupts their processors, which drop what they have fetched.
// QEMU keeps a jump that it was translating as the jump was replaced, until those bytes are written once more.
static int rewrite(struct vw_addresses segment, enum form form) {
    enum { HOLD, WRITE_REST, LET_GO, LET_GO_AGAIN };
    struct patch *chosen[VW_MOST_STUBS];
    size_t count = 0;
    for (struct patch *patch = patches; patch != patches + patch_count; patch++) {
        // Code that another monitor has overwritten is its own.
        if (segment.start <= (uintptr_t)patch->start && (uintptr_t)patch->start < segment.end &&
            memcmp(patch->start, patch->forms[!form], patch->length) == 0) {
            chosen[count++] = patch;
        }
    }
    for (int step = HOLD; step <= LET_GO_AGAIN && count != 0; step++) {
        const int error = vw_set_code_writable(segment, true);
        if (error != 0) {
            return error;
        }
        for (size_t i = 0; i < count; i++) {
            const uint8_t *bytes = chosen[i]->forms[form];
            if (step == WRITE_REST) {
                memcpy(chosen[i]->start + 2, bytes + 2, VW_JUMP_BYTES - 2);
            } else {
                store_two(chosen[i]->start, step == HOLD ? (const uint8_t *)"\xeb\xfe" : bytes);
            }
        }
        (void)vw_set_code_writable(segment, false);
    }
    return 0;
}

// UCX's libucm has a brk of its own. Protection changes for a whole segment, which therefore stays one mapping.
static int convert_object(struct dl_phdr_info *object, size_t size, void *argument) {
    (void)size;
    const enum form form = *(enum form *)argument;
    const uintptr_t in_libc = (uintptr_t)gnu_get_libc_version;
    const bool is_wanted = (object->dlpi_addr != 0 && object->dlpi_addr == getauxval(AT_BASE)) ||
                           strstr(object->dlpi_name, "/libucm.so") != NULL;
    int error = 0;
    for (size_t i = 0; i < object->dlpi_phnum && error == 0; i++) {
        const ElfW(Phdr) *header = &object->dlpi_phdr[i];
        const uintptr_t start = object->dlpi_addr + header->p_vaddr;
        const struct vw_addresses segment = {start & -(uintptr_t)PAGE, start + header->p_memsz};
        if (header->p_type == PT_LOAD && header->p_flags == (PF_R | PF_X) &&
            (is_wanted || (segment.start <= in_libc && in_libc < segment.end))) {
            error = form == DIVERTED ? add_patches(segment) : 0;
            error = error != 0 ? error : rewrite(segment, form);
        }
    }
    return error;
}

// Signals are blocked, since a handler on this thread would spin for ever.
static int convert_all(enum form form) {
    const uint64_t all = UINT64_MAX;
    uint64_t saved = 0;
    VW_RAW(SYS_rt_sigprocmask, SIG_SETMASK, &all, &saved, sizeof all);
    const int error = dl_iterate_phdr(convert_object, &form);
    VW_RAW(SYS_rt_sigprocmask, SIG_SETMASK, &saved, 0, sizeof saved);
    return error;
}

int vw_intercept_start(vw_call_handler *handler) {
    vw_stubs_set_handler(handler);
    const int error = convert_all(DIVERTED);
    return error == 0 && patch_count == 0 ? ENOEXEC : error;
}

void vw_intercept_stop(void) {
    if (patch_count != 0) {
        (void)convert_all(ORIGINAL);
    }
}
#else
int vw_intercept_start(vw_call_handler *handler) {
    (void)handler;
    return ENOSYS;
}

void vw_intercept_stop(void) {}
#endif
