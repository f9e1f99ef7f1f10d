#include "memory/unmapping/sites.h"

#include <string.h>

#include "memory/unmapping/calls.h"

enum { MOV_IMMEDIATE = 0xb8, REX_B = 0x41 };

// The length of a mov or xor between two registers, or 0.
static size_t move_length(const uint8_t *code) {
    const size_t prefix = (code[0] & 0xf0) == 0x40;
    const uint8_t opcode = code[prefix];
    const bool moves = opcode == 0x89 || opcode == 0x8b || opcode == 0x63 || opcode == 0x31;
    return moves && code[prefix + 1] >= 0xc0 ? prefix + 2 : 0;
}

// `mov $NUMBER, %reg`, or the `mov 8(%rsp), %r9` with which syscall(2) fetches its last argument.
static bool starts_site(const uint8_t *code) {
    if ((code[0] & 0xf8) == MOV_IMMEDIATE && code[-1] != REX_B) {
        return code[3] == 0 && code[4] == 0 && vw_changes_mappings(code[1] | code[2] << 8);
    }
    return code[0] == 0x4c && memcmp(code, "\x4c\x8b\x4c\x24\x08", VW_JUMP_BYTES) == 0;
}

static bool leads_to(const uint8_t *code, const uint8_t *syscall) {
    for (size_t length = 1; code < syscall && length != 0; code += length) {
        length = move_length(code);
    }
    return code == syscall;
}

struct vw_site vw_next_site(uint8_t *from, const uint8_t *end) {
    // A `syscall` is 0f 05, and the second byte is the rarer.
    for (uint8_t *last = from + VW_JUMP_BYTES + 1; last < end && (last = memchr(last, 0x05, end - last)) != NULL;
         last++) {
        uint8_t *syscall = last - 1;
        for (ptrdiff_t length = VW_JUMP_BYTES;
             *syscall == 0x0f && length <= VW_LONGEST_SITE && length <= syscall - from; length++) {
            if (starts_site(syscall - length) && leads_to(syscall - length + VW_JUMP_BYTES, syscall)) {
                return (struct vw_site){syscall - length, (size_t)length};
            }
        }
    }
    return (struct vw_site){NULL, 0};
}
