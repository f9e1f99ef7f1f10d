#include "memory/mapped/swap.h"

#include <linux/falloc.h>

#include "memory/mapped/machine.h"

// Bounds how much memory exists twice during a swap.
enum { STEP_PAGES = 8192 };

static size_t length_of(struct vw_run run) {
    return run.page_count * VW_MAPPED_PAGE;
}
static size_t offset_of(struct vw_run run) {
    return run.first_page * VW_MAPPED_PAGE;
}

struct vw_run vw_run_of(const struct vw_mapping *mapping, struct vw_arena *arena) {
    size_t first = mapping->offset / VW_MAPPED_PAGE;
    size_t end = first + (mapping->end - mapping->start) / VW_MAPPED_PAGE;
    // The program can grow a mapping past the end of the file.
    if (end > arena->page_count)
        end = arena->page_count;
    if (first > end)
        first = end;
    return (struct vw_run){mapping->start, arena, (uint32_t)first, (uint32_t)(end - first), mapping->protection};
}

uintptr_t vw_open_view(struct vw_run run, const struct vw_page_file *file) {
    if (!vw_file_is_open(file))
        return 0;
    return vw_raw_map(0, length_of(run), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_POPULATE, file->fd, offset_of(run));
}

void vw_close_view(struct vw_run run, uintptr_t view) {
    if (view)
        vw_raw_unmap(view, length_of(run));
}

void vw_empty_run(struct vw_run run) {
    if (!vw_file_is_open(&run.arena->file))
        return;
    VW_RAW(SYS_fallocate, run.arena->file.fd, FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, offset_of(run),
           length_of(run));
}

int vw_map_run(struct vw_run run) {
    if (!vw_raw_map(run.address, length_of(run), run.protection, MAP_SHARED | MAP_FIXED | MAP_POPULATE,
                    run.arena->file.fd, offset_of(run))) {
        return ENOMEM;
    }
    // A child made without the fork handlers (_Fork, clone) then faults instead of writing to its
    // parent's memory.
    VW_RAW(SYS_madvise, run.address, length_of(run), MADV_DONTFORK, 0);
    vw_fence_pages(run.arena, run.first_page, run.address, length_of(run));
    return 0;
}

static int step_in(struct vw_run run) {
    uintptr_t view = vw_open_view(run, &run.arena->file);
    if (!view)
        return ENOMEM;
    vw_raw_copy(view, run.address, length_of(run));
    int error = vw_map_run(run);
    vw_close_view(run, view);
    return error;
}

// Mapping in place, rather than moving a filled copy there, lets the kernel merge the new pages
// with their neighbours. The range reads as zeros until the copy ends, so nothing is called.
static int step_out(struct vw_run run) {
    const size_t length = length_of(run);
    const int writable = PROT_READ | PROT_WRITE;
    uintptr_t view = vw_open_view(run, &run.arena->file);
    if (!view)
        return ENOMEM;
    bool replaced =
        vw_raw_map(run.address, length, writable, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED | MAP_POPULATE, -1, 0) != 0;
    if (replaced) {
        vw_raw_copy(run.address, view, length);
        if (run.protection != writable)
            VW_RAW(SYS_mprotect, run.address, length, run.protection, 0);
        vw_empty_run(run);
    }
    vw_close_view(run, view);
    return replaced ? 0 : ENOMEM;
}

static int in_steps(struct vw_run run, int (*step)(struct vw_run)) {
    while (run.page_count > 0) {
        struct vw_run part = run;
        if (part.page_count > STEP_PAGES)
            part.page_count = STEP_PAGES;
        int error = step(part);
        if (error)
            return error;
        run.address += length_of(part);
        run.first_page += part.page_count;
        run.page_count -= part.page_count;
    }
    return 0;
}

int vw_swap_in(struct vw_run run) {
    return in_steps(run, step_in);
}
int vw_swap_out(struct vw_run run) {
    return in_steps(run, step_out);
}
