#include "memory/mapped/machine.h"

#ifdef __x86_64__
#define FUNCTION(name) ".globl " name "\n.hidden " name "\n.type " name ", @function\n" name ":\n"

// System calls: 202 is futex (128 waits, 129 wakes, both private) and 15 is rt_sigreturn.
// clang-format off
__asm__(".pushsection .text\n"
        FUNCTION("vw_call_on_stack")
        "  .cfi_startproc\n"
        "  push %rbp\n"
        "  .cfi_def_cfa_offset 16\n"
        "  .cfi_offset %rbp, -16\n"
        "  mov %rsp, %rbp\n"
        "  .cfi_def_cfa_register %rbp\n"
        "  mov %rdx, %rsp\n"
        "  call *%rsi\n"
        "  leave\n"
        "  .cfi_def_cfa %rsp, 8\n"
        "  ret\n"
        "  .cfi_endproc\n"

        FUNCTION("vw_park_here")
        "  .cfi_startproc\n"
        "  mov %rsi, %r8\n"
        "  mov %edx, %r9d\n"
        "  mov %edx, (%rdi)\n"
        "  mov $129, %esi\n"
        "  mov $1, %edx\n"
        "  mov $202, %eax\n"
        "  syscall\n"
        "1:\n"
        "  mov %r8, %rdi\n"
        "  mov $128, %esi\n"
        "  mov %r9d, %edx\n"
        "  xor %r10d, %r10d\n"
        "  mov $202, %eax\n"
        "  syscall\n"
        "  cmp (%r8), %r9d\n"
        "  je 1b\n"
        "  ret\n"
        "  .cfi_endproc\n"

        // Unwinders know a signal frame by these exact bytes, and look one byte before them.
        "  nop\n"
        FUNCTION("vw_signal_return")
        "  movq $15, %rax\n"
        "  syscall\n"
        ".popsection\n");
// clang-format on
#endif
