#ifndef VERBWAY_MEMORY_RANGE_H
#define VERBWAY_MEMORY_RANGE_H

#include <stdbool.h>
#include <stddef.h>

// Whether the process may read, and if asked write, every byte of the range: what pinning the pages
// would find out. Needs the handlers of vw_guard_install.
bool vw_range_accessible(void *address, size_t length, bool writable);

// Says whether every call that changes mappings is followed by vw_range_note_change, so that answers can be kept.
void vw_range_expect_notes(bool expects);
void vw_range_note_change(void);

#endif
