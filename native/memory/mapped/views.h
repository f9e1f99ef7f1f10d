// Mappings of arena pages for the library's own copies. A region keeps its pages when the program unmaps them, so the
// program's addresses may by then show something else.
#ifndef VERBWAY_MEMORY_MAPPED_VIEWS_H
#define VERBWAY_MEMORY_MAPPED_VIEWS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

struct vw_view {
    struct vw_view *next;
    struct vw_view **link;
    uintptr_t start;
    size_t length;
};

// Sets addresses aside for `length` bytes of pages. `fd` is any arena's, or -1. NULL if there is no room.
struct vw_view *vw_view_reserve(int fd, size_t length);
// Shows `length` bytes of an arena, from `file_offset`, at `offset` in the view.
bool vw_view_show(const struct vw_view *view, size_t offset, size_t length, int fd, size_t file_offset);
// Takes NULL.
void vw_view_close(struct vw_view *view);

bool vw_is_in_a_view(uintptr_t address);
// For a forked child, which inherits none.
void vw_views_forget(void);

#endif
