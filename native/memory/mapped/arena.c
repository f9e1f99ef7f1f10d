#include "memory/mapped/arena.h"

#include <linux/mempolicy.h>
#include <sys/stat.h>

#include "abi/commands.h"
#include "client/client.h"
#include "memory/mapped/machine.h"

enum { SMALLEST_ARENA_PAGES = 4096 };

pthread_mutex_t vw_arena_lock = PTHREAD_MUTEX_INITIALIZER;
struct vw_arena vw_arenas[VW_MAX_ARENAS];
size_t vw_arena_count;
uint32_t vw_arena_epoch;

// gVisor ignores access-pattern advice, but does keep a NUMA policy for each mapping.
static bool advice_splits_mappings;

static struct vw_file_identity status_of(int fd) {
    struct stat status = {0};
    VW_RAW(SYS_fstat, fd, &status, 0, 0);
    return (struct vw_file_identity){status.st_dev, status.st_ino};
}

bool vw_file_is_open(const struct vw_page_file *file) {
    return vw_same_file(status_of(file->fd), file->status);
}

int vw_identify_file(int fd, struct vw_page_file *file) {
    uintptr_t probe = vw_raw_map(0, 2 * VW_MAPPED_PAGE, PROT_READ, MAP_SHARED, fd, 0);
    if (!probe)
        return ENOMEM;
    VW_RAW(SYS_madvise, probe, VW_MAPPED_PAGE, MADV_RANDOM, 0);
    struct vw_mappings found;
    int error = vw_read_mappings(probe, probe + 2 * VW_MAPPED_PAGE, &found);
    vw_raw_unmap(probe, 2 * VW_MAPPED_PAGE);
    if (error)
        return error;
    if (found.count == 0 || found.items[0].file.inode == 0)
        return EOPNOTSUPP;
    advice_splits_mappings = found.count == 2;
    *file = (struct vw_page_file){fd, found.items[0].file, status_of(fd)};
    return 0;
}

void vw_fence_pages(const struct vw_arena *arena, uint32_t first_page, uintptr_t address, size_t length) {
    for (size_t index = 0; index < length / VW_MAPPED_PAGE; index++) {
        if (!(arena->pages[first_page + index] & VW_PAGE_FENCED))
            continue;
        uintptr_t page = address + index * VW_MAPPED_PAGE;
        if (advice_splits_mappings) {
            VW_RAW(SYS_madvise, page, VW_MAPPED_PAGE, MADV_RANDOM, 0);
        } else {
            VW_RAW(SYS_mbind, page, VW_MAPPED_PAGE, MPOL_LOCAL, 0);
        }
    }
}

static void close_arena(struct vw_arena *arena) {
    if (arena->file.status.inode == 0 || vw_file_is_open(&arena->file))
        VW_RAW(SYS_close, arena->file.fd, 0, 0, 0);
    vw_view_close(arena->view);
    if (arena->pages)
        vw_raw_unmap((uintptr_t)arena->pages, arena->page_count * sizeof *arena->pages);
}

// Each arena adds half to the total, so that a few serve any program.
static int add_arena(size_t least_pages) {
    if (vw_arena_count == VW_MAX_ARENAS || least_pages > VW_MAX_ARENA_PAGES)
        return ENOMEM;
    size_t wanted = SMALLEST_ARENA_PAGES;
    for (size_t index = 0; index < vw_arena_count; index++)
        wanted += vw_arenas[index].connection == vw_client_generation() ? vw_arenas[index].page_count / 2 : 0;
    if (wanted < least_pages)
        wanted = least_pages;
    if (wanted > VW_MAX_ARENA_PAGES)
        wanted = VW_MAX_ARENA_PAGES;

    struct vw_create_arena_request request = {.least_pages = (uint32_t)least_pages, .wanted_pages = (uint32_t)wanted};
    struct vw_create_arena_reply reply;
    struct vw_call call = {
        .command = VW_CMD_CREATE_ARENA,
        .request = &request,
        .request_size = sizeof request,
        .response = &reply,
        .response_size = sizeof reply,
        .verb = "ibv_reg_mr",
    };
    int error = vw_client_call(&call);
    if (error)
        return error;
    if (call.fd_count != 1)
        return EMFILE;

    struct vw_arena arena = {
        .file.fd = call.fds[0],
        .snapshot.fd = -1,
        .id = reply.arena,
        .connection = vw_client_generation(),
        .page_count = reply.pages,
        .pages = vw_raw_allocate(reply.pages * sizeof *arena.pages),
    };
    error = arena.pages ? vw_identify_file(arena.file.fd, &arena.file) : ENOMEM;
    const size_t length = arena.page_count * VW_MAPPED_PAGE;
    if (!error && (!(arena.view = vw_view_reserve(arena.file.fd, length)) ||
                   !vw_view_show(arena.view, 0, length, arena.file.fd, 0))) {
        error = ENOMEM;
    }
    if (error) {
        close_arena(&arena);
        return error;
    }
    vw_arenas[vw_arena_count++] = arena;
    return 0;
}

static bool find_run(struct vw_arena *arena, size_t count, uint32_t *first_page) {
    while (arena->first_free < arena->page_count && arena->pages[arena->first_free]) {
        arena->first_free++;
    }
    uint32_t start = arena->first_free;
    for (uint32_t page = start; start + count <= arena->page_count; page++) {
        if (arena->pages[page]) {
            start = page + 1;
        } else if (page + 1 - start == count) {
            *first_page = start;
            return true;
        }
    }
    return false;
}

int vw_arena_find_room(size_t count, struct vw_arena **arena, uint32_t *first_page) {
    for (size_t index = 0;; index++) {
        if (index == vw_arena_count) {
            int error = add_arena(count);
            if (error)
                return error;
        }
        *arena = &vw_arenas[index];
        if ((*arena)->connection == vw_client_generation() && find_run(*arena, count, first_page))
            return 0;
    }
}

struct vw_arena *vw_arena_of(const struct vw_mapping *mapping) {
    for (size_t index = 0; index < vw_arena_count; index++) {
        struct vw_arena *arena = &vw_arenas[index];
        if (vw_same_file(mapping->file, arena->file.identity))
            return vw_is_in_a_view(mapping->start) ? NULL : arena;
    }
    return NULL;
}

void vw_arenas_forget(void) {
    vw_arena_epoch++;
    vw_views_forget();
    while (vw_arena_count > 0) {
        vw_arenas[--vw_arena_count].view = NULL;
        close_arena(&vw_arenas[vw_arena_count]);
    }
}

static bool has_users(const struct vw_arena *arena) {
    for (uint32_t page = 0; page < arena->page_count; page++) {
        if (arena->pages[page])
            return true;
    }
    return false;
}

void vw_arenas_close_unused(void) {
    size_t kept = 0;
    for (size_t index = 0; index < vw_arena_count; index++) {
        if (has_users(&vw_arenas[index])) {
            vw_arenas[kept++] = vw_arenas[index];
        } else {
            close_arena(&vw_arenas[index]);
        }
    }
    vw_arena_count = kept;
}
