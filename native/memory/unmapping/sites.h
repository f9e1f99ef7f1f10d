// Finds the places in x86-64 code where a call that changes mappings is made.
#ifndef VERBWAY_MEMORY_UNMAPPING_SITES_H
#define VERBWAY_MEMORY_UNMAPPING_SITES_H

#include <stddef.h>
#include <stdint.h>

enum { VW_JUMP_BYTES = 5, VW_SYSCALL_BYTES = 2, VW_LONGEST_SITE = 16 };

// The instructions that lead up to a `syscall`, which run anywhere. The first is as long as a jump, so replacing it
// strands no thread in the middle of an instruction.
struct vw_site {
    uint8_t *start;
    size_t length;
};

// The first site from `from` on, or one of no length. The byte before `from` must be readable.
struct vw_site vw_next_site(uint8_t *from, const uint8_t *end);

#endif
