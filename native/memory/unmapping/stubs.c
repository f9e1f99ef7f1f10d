#include "memory/unmapping/stubs.h"

#ifdef __x86_64__
#include <string.h>

#include "memory/raw.h"

enum { PAGE = 4096, STUB_BYTES = PAGE / VW_MOST_STUBS, REACH = INT32_MAX - (1 << 26) };

#pragma GCC visibility push(hidden)
extern uint8_t vw_stub_page[PAGE];
void vw_stub_entry(void);
// By system call number. vw_stub_entry reads both.
bool vw_stub_diverts[512];
vw_call_handler *vw_stub_handler;
#pragma GCC visibility pop

// Stands in for `syscall`, so it keeps every register but rax, rcx and r11. It returns with the zero flag set if it has
// made no call: the others run where they always did, since they may block, be cancelled or change stacks.
// clang-format off
__asm__(".pushsection .text\n"
        ".p2align 12\n"
        ".globl vw_stub_page\n.hidden vw_stub_page\nvw_stub_page:\n"
        "  .fill 4096, 1, 0xcc\n"
        ".globl vw_stub_entry\n.hidden vw_stub_entry\n.type vw_stub_entry, @function\nvw_stub_entry:\n"
        "  endbr64\n"
        "  mov %eax, %ecx\n"
        "  cmp $512, %ecx\n"
        "  jae 1f\n"
        "  lea vw_stub_diverts(%rip), %r11\n"
        "  cmpb $0, (%r11,%rcx)\n"
        "  jne 2f\n"
        "1:xor %ecx, %ecx\n"
        "  ret\n"
        "2:push %rbp\n"
        "  mov %rsp, %rbp\n"
        "  push %r9\n  push %r8\n  push %r10\n  push %rdx\n  push %rsi\n  push %rdi\n  push %rcx\n" // A vw_system_call.
        "  mov %rsp, %rdi\n"
        "  sub $512, %rsp\n"
        "  and $-16, %rsp\n"
        "  fxsave (%rsp)\n"
        "  call *vw_stub_handler(%rip)\n"
        "  fxrstor (%rsp)\n"
        "  lea -48(%rbp), %rsp\n"
        "  pop %rdi\n  pop %rsi\n  pop %rdx\n  pop %r10\n  pop %r8\n  pop %r9\n"
        "  pop %rbp\n"
        "  test %rsp, %rsp\n"
        "  ret\n"
        ".size vw_stub_entry, . - vw_stub_entry\n"
        ".popsection\n");
// clang-format on

static uint8_t *pages[VW_MOST_STUBS]; // Of each stub.
static unsigned stub_count;

void vw_stubs_set_handler(vw_call_handler *handler) {
    vw_stub_handler = handler;
    for (size_t number = 0; number < sizeof vw_stub_diverts; number++) {
        vw_stub_diverts[number] = vw_changes_mappings((long)number);
    }
}

int vw_set_code_writable(struct vw_addresses code, bool writable) {
    return (int)-VW_RAW(SYS_mprotect, code.start, code.end - code.start,
                        PROT_READ | PROT_EXEC | (writable ? PROT_WRITE : 0), 0);
}

static bool reaches(uintptr_t from, uintptr_t to) {
    return (from < to ? to - from : from - to) < REACH;
}

// Stub number N takes place N of whichever page is in reach. The library's own is not, if gigabytes were mapped before
// it was loaded.
static uint8_t *page_near(uintptr_t code) {
    if (reaches(code, (uintptr_t)vw_stub_page)) {
        return vw_stub_page;
    }
    for (unsigned i = 0; i < stub_count; i++) {
        if (reaches(code, (uintptr_t)pages[i])) {
            return pages[i];
        }
    }
    for (uintptr_t distance = 1 << 20; distance < REACH; distance += distance / 2) {
        const uintptr_t hints[] = {code - distance, code + distance};
        for (size_t i = 0; i < 2; i++) {
            const uintptr_t found =
                vw_raw_map(hints[i] & -(uintptr_t)PAGE, PAGE, PROT_READ, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
            if (found != 0 && reaches(code, found)) {
                return (uint8_t *)found;
            }
            if (found != 0) {
                vw_raw_unmap(found, PAGE);
            }
        }
    }
    return NULL;
}

static uint8_t *put(uint8_t *at, const void *bytes, size_t length) {
    return (uint8_t *)memcpy(at, bytes, length) + length;
}

#define PUT(at, text) put(at, text, sizeof(text) - 1)

// The operand of a jump that ends at `end`.
static uint8_t *put_distance(uint8_t *at, const uint8_t *end, const uint8_t *target) {
    const int32_t distance = (int32_t)((uintptr_t)target - (uintptr_t)end);
    return put(at, &distance, sizeof distance);
}

static void write_stub(uint8_t *at, struct vw_site site) {
    const uint8_t *syscall = site.start + site.length;
    void (*const entry)(void) = vw_stub_entry;
    at = put(at, site.start, site.length);
    at = put(PUT(at, "\x49\xbb"), (const void *)&entry, sizeof entry); // mov $entry, %r11
    at = PUT(at, "\x48\x8d\x64\x24\x80");                              // lea -128(%rsp), %rsp: past the red zone
    at = PUT(at, "\x41\xff\xd3");                                      // call *%r11
    at = PUT(at, "\x48\x8d\xa4\x24\x80\x00\x00\x00");                  // lea 128(%rsp), %rsp
    at = PUT(at, "\x0f\x84");                                          // jz
    at = put_distance(at, at + sizeof(int32_t), syscall);
    at = PUT(at, "\xe9"); // jmp
    put_distance(at, at + sizeof(int32_t), syscall + VW_SYSCALL_BYTES);
}

int vw_stub_make(struct vw_site site, uint8_t jump[VW_JUMP_BYTES]) {
    uint8_t *page = stub_count < VW_MOST_STUBS ? page_near((uintptr_t)site.start) : NULL;
    if (page == NULL) {
        return ENOMEM;
    }
    const struct vw_addresses code = {(uintptr_t)page, (uintptr_t)page + PAGE};
    const int error = vw_set_code_writable(code, true);
    if (error != 0) {
        return error;
    }
    uint8_t *stub = page + STUB_BYTES * stub_count;
    pages[stub_count++] = page;
    write_stub(stub, site);
    put_distance(PUT(jump, "\xe9"), site.start + VW_JUMP_BYTES, stub);
    return vw_set_code_writable(code, false);
}
#endif
