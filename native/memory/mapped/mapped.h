// `mapped` memory, as the rest of the library sees it.
#ifndef VERBWAY_MEMORY_MAPPED_MAPPED_H
#define VERBWAY_MEMORY_MAPPED_MAPPED_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// The arena pages behind one region.
struct vw_mapped_range;

// Moves a range into arena pages and tells the router their extents, which `*backing` names in the registration
// command. Returns 0 or a positive errno. May run in several threads at once. With `takes_files`, see files.h.
int vw_mapped_acquire(void *address, size_t length, bool writable, bool takes_files, struct vw_mapped_range **range,
                      uint32_t *backing);

// Where the library reaches the byte that was at `address`, whatever the program maps there later. Without a range,
// that is `address`.
void *vw_mapped_bytes(const struct vw_mapped_range *range, void *address);

// Undoes vw_mapped_acquire, once the router has deregistered the region or refused to register it. Takes NULL.
void vw_mapped_release(struct vw_mapped_range *range);

// Gives back descriptors, mappings and the signal, once every range has been released.
void vw_mapped_close(void);

// Called from the library's fork handlers. `lock` waits for registrations, so it comes while commands can still be
// answered. From `prepare` to `parent` no thread may post or take completions.
void vw_mapped_fork_lock(void);
void vw_mapped_fork_prepare(void);
void vw_mapped_fork_parent(void);
void vw_mapped_fork_child(void);

#endif
