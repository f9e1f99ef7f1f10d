#include "memory/mapped/views.h"

#include <stdlib.h>

#include "memory/mapped/machine.h"

// At each end, so that the kernel never merges a view with a mapping of the program's.
#define GUARD_BYTES VW_MAPPED_PAGE

static struct vw_view *views;

static uintptr_t map_unforked(uintptr_t address, size_t length, int protection, int fd, size_t offset) {
    const uintptr_t mapped =
        vw_raw_map(address, length, protection,
                   (fd < 0 ? MAP_PRIVATE | MAP_ANONYMOUS : MAP_SHARED) | (address ? MAP_FIXED : 0), fd, offset);
    if (mapped)
        VW_RAW(SYS_madvise, mapped, length, MADV_DONTFORK, 0);
    return mapped;
}

struct vw_view *vw_view_reserve(int fd, size_t length) {
    struct vw_view *view = malloc(sizeof *view);
    const uintptr_t guard = view ? map_unforked(0, length + 2 * GUARD_BYTES, PROT_NONE, fd, 0) : 0;
    if (!guard) {
        free(view);
        return NULL;
    }
    *view = (struct vw_view){views, &views, guard + GUARD_BYTES, length};
    if (views)
        views->link = &view->next;
    views = view;
    return view;
}

bool vw_view_show(const struct vw_view *view, size_t offset, size_t length, int fd, size_t file_offset) {
    return map_unforked(view->start + offset, length, PROT_READ | PROT_WRITE, fd, file_offset) != 0;
}

void vw_view_close(struct vw_view *view) {
    if (!view)
        return;
    vw_raw_unmap(view->start - GUARD_BYTES, view->length + 2 * GUARD_BYTES);
    *view->link = view->next;
    if (view->next)
        view->next->link = view->link;
    free(view);
}

bool vw_is_in_a_view(uintptr_t address) {
    for (const struct vw_view *view = views; view; view = view->next) {
        if (address - (view->start - GUARD_BYTES) < view->length + 2 * GUARD_BYTES)
            return true;
    }
    return false;
}

void vw_views_forget(void) {
    while (views) {
        struct vw_view *view = views;
        views = view->next;
        free(view);
    }
}
