// Access to application memory that reports a fault instead of crashing. These never call memcpy:
// a sanitizer would intercept it and, blind to the ordering that the router provides, report races.
#ifndef VERBWAY_MEMORY_GUARD_H
#define VERBWAY_MEMORY_GUARD_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// Puts our SIGSEGV and SIGBUS handlers in front of the program's, which still get every fault that
// is not ours. Call it again from time to time, since the program may replace them.
void vw_guard_install(void);

// Puts the program's back, once nothing else here is in use. A handler that the program has put in front of ours may
// chain to it, so both then stay.
void vw_guard_uninstall(void);

// Each returns false if it touched memory that is unmapped or forbidden.

// Stores the last byte last, and only once. Aligned copies of 4 or 8 bytes are single stores.
bool vw_guarded_copy(void *to, const void *from, size_t length);
bool vw_guarded_fetch_add(void *target, uint64_t addend, uint64_t *original);
bool vw_guarded_compare_swap(void *target, uint64_t expected, uint64_t desired, uint64_t *original);

// Writes a byte's own value back to it, atomically.
bool vw_guarded_touch(void *byte);

// For guard.c: if the fault is in one of the above, makes it return false and returns true.
bool vw_guard_recover(void *signal_context);

#endif
