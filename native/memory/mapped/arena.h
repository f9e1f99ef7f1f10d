// The sealed files that the router shares with this process, and who uses each of their pages.
#ifndef VERBWAY_MEMORY_MAPPED_ARENA_H
#define VERBWAY_MEMORY_MAPPED_ARENA_H

#include <pthread.h>
#include <stddef.h>
#include <stdint.h>

#include "memory/mapped/maps.h"
#include "memory/mapped/views.h"

// A page's state: the number of regions that cover it, and these. Zero is a free page.
#define VW_PAGE_LEAVING 0x80000000U // Its last region has gone, but it may still be mapped.
#define VW_PAGE_FENCED 0x40000000U  // Kept in a mapping of its own: see vw_fence_pages.
#define VW_PAGE_USERS 0x3fffffffU

struct vw_page_file {
    int fd;
    struct vw_file_identity identity;
    struct vw_file_identity status; // As fstat gives it.
};

struct vw_arena {
    struct vw_page_file file;
    struct vw_page_file snapshot; // Only during a fork; else its fd is -1.
    uint32_t id;
    uint32_t connection; // vw_client_generation(): a restarted router does not know it.
    uint32_t page_count;
    uint32_t first_free; // No page below this is free.
    uint32_t *pages;
    struct vw_view *view; // Of all its pages.
};

// Guards all of mapped/.
extern pthread_mutex_t vw_arena_lock;
extern struct vw_arena vw_arenas[];
extern size_t vw_arena_count;
// Changes in a forked child, whose inherited regions have no pages.
extern uint32_t vw_arena_epoch;

// Finds `count` free pages in a row, asking the router for another arena if there are none.
int vw_arena_find_room(size_t count, struct vw_arena **arena, uint32_t *first_page);

// The arena that `mapping` shows to the program, or NULL.
struct vw_arena *vw_arena_of(const struct vw_mapping *mapping);

// Learns how `fd` appears among the mappings. A sandbox's fstat need not agree with that.
int vw_identify_file(int fd, struct vw_page_file *file);

// False if the program has closed the descriptor, whose number may now name a file of its own.
bool vw_file_is_open(const struct vw_page_file *file);

// mremap() grows a mapping of a file into whatever follows it in the file, and realloc() tries
// that first. It fails, and realloc() copies, if the block spans two mappings; so this gives the
// fenced pages of a freshly mapped run an attribute that keeps them apart from the others.
void vw_fence_pages(const struct vw_arena *arena, uint32_t first_page, uintptr_t address, size_t length);

// Only while there is no range, since the arenas move. One with pages that could not be swapped out stays, for a fork
// must still copy them.
void vw_arenas_close_unused(void);

// Drops the arenas without touching their pages, which are the parent's.
void vw_arenas_forget(void);

#endif
