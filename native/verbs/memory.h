// How registration reaches the `mapped` memory mode, implemented in mapped/. Regions of a `staged`
// endpoint never come here: the library copies for them (dma.c).
#ifndef VERBWAY_VERBS_MEMORY_H
#define VERBWAY_VERBS_MEMORY_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The arena pages behind one region.
struct vw_mapped_range;

// Moves a range that is known to be mapped (and writable, if `writable`) into arena pages and tells
// the router their extents. `*backing` names them in the registration command, where 0 means
// staged. Returns 0 or a positive errno. May run in several threads at once.
int vw_mapped_acquire(void *address, size_t length, bool writable, struct vw_mapped_range **range,
                      uint32_t *backing);

// Undoes vw_mapped_acquire, once the router has deregistered the region or refused to register it.
void vw_mapped_release(struct vw_mapped_range *range);

// Called from the library's fork handlers. No copy is in progress between `prepare` and the other
// two, and `prepare` and `parent` may still send commands.
void vw_mapped_fork_prepare(void);
void vw_mapped_fork_parent(void);
void vw_mapped_fork_child(void);

#endif
