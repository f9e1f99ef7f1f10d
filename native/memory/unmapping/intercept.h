// Diverts glibc's calls that change mappings, its allocator's and its loader's included.
//
// UCX, libfabric and Open MPI overwrite the first bytes of mmap, munmap and the rest, or their GOT entries, and then
// make the call through syscall(2). This acts one level down, at the system call instructions of those functions and of
// syscall(2), so each sees every call whoever came first.
#ifndef VERBWAY_MEMORY_UNMAPPING_INTERCEPT_H
#define VERBWAY_MEMORY_UNMAPPING_INTERCEPT_H

#include "memory/unmapping/calls.h"

// One thread at a time, and none may fork meanwhile. Starting again takes in code that another monitor has restored.
// Returns 0 or an errno, which is ENOSYS on a processor other than x86-64.
int vw_intercept_start(vw_call_handler *handler);
// Calls that are under way may still reach the handler.
void vw_intercept_stop(void);

#endif
