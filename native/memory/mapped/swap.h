// Replaces pages with others of the same content. Every function here needs vw_run_alone.
#ifndef VERBWAY_MEMORY_MAPPED_SWAP_H
#define VERBWAY_MEMORY_MAPPED_SWAP_H

#include "memory/mapped/arena.h"

// Addresses and the arena pages that are, or are about to be, behind them.
struct vw_run {
    uintptr_t address;
    struct vw_arena *arena;
    uint32_t first_page;
    uint32_t page_count;
    int protection;
};

// The part of `arena` that a mapping of it, or of its snapshot, shows.
struct vw_run vw_run_of(const struct vw_mapping *mapping, struct vw_arena *arena);

// Copies private memory into the run's pages and maps those over it. Returns 0 or an errno.
int vw_swap_in(struct vw_run run);

// Maps private memory with the same content over the run, and empties its arena pages.
int vw_swap_out(struct vw_run run);

// Maps the run's pages as they are, over whatever is at its address.
int vw_map_run(struct vw_run run);

// A second, writable mapping of the run's pages in `file`; 0 on failure. vw_close_view removes it.
uintptr_t vw_open_view(struct vw_run run, const struct vw_page_file *file);
void vw_close_view(struct vw_run run, uintptr_t view);

// Gives the memory of the run's arena pages back to the kernel.
void vw_empty_run(struct vw_run run);

#endif
