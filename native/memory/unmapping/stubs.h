// The x86-64 code that a diverted site jumps to. A stub lasts for good: a thread may be preempted in it, and another
// monitor may put back a jump that it saved.
#ifndef VERBWAY_MEMORY_UNMAPPING_STUBS_H
#define VERBWAY_MEMORY_UNMAPPING_STUBS_H

#include "memory/unmapping/calls.h"
#include "memory/unmapping/sites.h"

enum { VW_MOST_STUBS = 64 };

void vw_stubs_set_handler(vw_call_handler *handler);

// Makes a stub for the site, and gives the instruction that jumps there from it. Returns 0 or an errno.
int vw_stub_make(struct vw_site site, uint8_t jump[VW_JUMP_BYTES]);

// Code stays executable while it is written. Returns 0 or an errno.
int vw_set_code_writable(struct vw_addresses code, bool writable);

#endif
