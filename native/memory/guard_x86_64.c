// Guarded accesses as leaf routines that leave the stack alone, so that recovery from a fault
// between the two labels is a jump to "return false" and the common case costs nothing.
#include "memory/guard.h"

#include <cpuid.h>
#include <ucontext.h>

#pragma GCC visibility push(hidden)
extern const char vw_guarded_begin[], vw_guarded_fault[];
__attribute__((used)) bool vw_has_fast_strings;
#pragma GCC visibility pop

// A CPU without ERMS, an emulated one above all, may take `rep movsb` a byte at a time.
__attribute__((constructor)) static void ask_cpu(void) {
    const unsigned erms = 1U << 9;
    unsigned unused = 0;
    unsigned features = 0;
    vw_has_fast_strings = __get_cpuid_count(7, 0, &unused, &features, &unused, &unused) && (features & erms) != 0;
}

#define LABEL(name) ".globl " #name "\n.hidden " #name "\n" #name ":\n"
#define ROUTINE(name) ".p2align 4\n.type " #name ", @function\n" LABEL(name)
#define END(name) ".size " #name ", . - " #name "\n"
#define RETURN_TRUE "  mov $1, %eax\n  ret\n"

// clang-format off
__asm__(
    ".pushsection .text\n"
    ".cfi_startproc\n"
    LABEL(vw_guarded_begin)

    // rdi: to, rsi: from, rdx: length. Every path ends with the one store that holds the last byte.
    ROUTINE(vw_guarded_copy)
    "  cmp $16, %rdx\n"
    "  jbe 3f\n"
    "  lea -16(%rsi,%rdx), %r8\n"
    "  lea -16(%rdi,%rdx), %r9\n"
    "  cmp $1024, %rdx\n"
    "  jb 1f\n"
    "  cmpb $0, vw_has_fast_strings(%rip)\n"
    "  je 9f\n"
    "  lea -16(%rdx), %rcx\n"
    "  rep movsb\n" // Its stores have no order among themselves, but precede later ones.
    "  jmp 2f\n"
    "9:lea -64(%r9), %rcx\n"
    "0:movups (%rsi), %xmm0\n"
    "  movups 16(%rsi), %xmm1\n"
    "  movups 32(%rsi), %xmm2\n"
    "  movups 48(%rsi), %xmm3\n"
    "  movups %xmm0, (%rdi)\n"
    "  movups %xmm1, 16(%rdi)\n"
    "  movups %xmm2, 32(%rdi)\n"
    "  movups %xmm3, 48(%rdi)\n"
    "  add $64, %rsi\n"
    "  add $64, %rdi\n"
    "  cmp %rcx, %rdi\n"
    "  jb 0b\n"
    "1:movups (%rsi), %xmm0\n"
    "  movups %xmm0, (%rdi)\n"
    "  add $16, %rsi\n"
    "  add $16, %rdi\n"
    "  cmp %r9, %rdi\n"
    "  jb 1b\n"
    "2:movups (%r8), %xmm0\n"
    "  movups %xmm0, (%r9)\n"
    RETURN_TRUE
    "3:cmp $8, %edx\n"
    "  jb 5f\n"
    "  je 4f\n"
    "  mov (%rsi), %rax\n"
    "  mov %rax, (%rdi)\n"
    "4:mov -8(%rsi,%rdx), %rax\n"
    "  mov %rax, -8(%rdi,%rdx)\n"
    RETURN_TRUE
    "5:cmp $4, %edx\n"
    "  jb 8f\n"
    "  je 6f\n"
    "  mov (%rsi), %eax\n"
    "  mov %eax, (%rdi)\n"
    "6:mov -4(%rsi,%rdx), %eax\n"
    "  mov %eax, -4(%rdi,%rdx)\n"
    RETURN_TRUE
    "7:movzbl (%rsi), %eax\n"
    "  mov %al, (%rdi)\n"
    "  inc %rsi\n"
    "  inc %rdi\n"
    "8:sub $1, %edx\n"
    "  jnc 7b\n"
    RETURN_TRUE
    END(vw_guarded_copy)

    ROUTINE(vw_guarded_fetch_add)
    "  lock xadd %rsi, (%rdi)\n"
    "  mov %rsi, (%rdx)\n"
    RETURN_TRUE
    END(vw_guarded_fetch_add)

    ROUTINE(vw_guarded_compare_swap)
    "  mov %rsi, %rax\n"
    "  lock cmpxchg %rdx, (%rdi)\n"
    "  mov %rax, (%rcx)\n"
    RETURN_TRUE
    END(vw_guarded_compare_swap)

    ROUTINE(vw_guarded_touch)
    "  lock orb $0, (%rdi)\n"
    RETURN_TRUE
    END(vw_guarded_touch)

    LABEL(vw_guarded_fault)
    "  xor %eax, %eax\n"
    "  ret\n"
    ".cfi_endproc\n"
    ".popsection\n");
// clang-format on

bool vw_guard_recover(void *signal_context) {
    greg_t *instruction = &((ucontext_t *)signal_context)->uc_mcontext.gregs[REG_RIP];
    if (*instruction < (greg_t)vw_guarded_begin || *instruction >= (greg_t)vw_guarded_fault) {
        return false;
    }
    *instruction = (greg_t)vw_guarded_fault;
    return true;
}
