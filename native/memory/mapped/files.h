// On the NIC path, a range of shared tmpfs or hugetlbfs mappings stays as it is, and the router gets its files.
#ifndef VERBWAY_MEMORY_MAPPED_FILES_H
#define VERBWAY_MEMORY_MAPPED_FILES_H

#include <stdint.h>

struct vw_file_range;

// These two need the arena lock. The range is whole pages. Returns 0 or an errno.
int vw_files_acquire(uintptr_t start, uintptr_t end, struct vw_file_range **range, uint32_t *backing);
// Takes NULL.
void vw_files_release(struct vw_file_range *range);

// Where the library reaches the range's first page, whatever the program maps there later.
uintptr_t vw_files_view(const struct vw_file_range *range);

#endif
