// Registration and deregistration: which arena pages stand behind a range, counted page by page.
#include <stdlib.h>
#include <string.h>

#include "memory/mapped/extents.h"
#include "memory/mapped/files.h"
#include "memory/mapped/machine.h"
#include "memory/mapped/mapped.h"
#include "memory/mapped/park.h"
#include "memory/mapped/swap.h"

#define USE_STAGED "use `staged` memory (verbway run --memory staged, in a tenant with dataPath: soft)"

enum {
    POPULATE_READ = 22, // MADV_POPULATE_READ, of Linux 5.14.
    // glibc gives a block its own mapping from 32 pages up, so each holds fenced and plain pages.
    FENCE_INTERVAL_PAGES = 16,
};

struct part {
    struct vw_run run;
    bool fresh; // Private memory until this registration.
};

struct vw_mapped_range {
    uintptr_t start;
    uintptr_t end;
    uint32_t epoch;
    size_t count;
    uintptr_t viewed_at;
    struct vw_view *patchwork;   // Unless its pages lie in a row in one arena.
    struct vw_file_range *files; // In place of parts.
    struct part parts[];
};

static uint32_t *states_of(struct vw_run run) {
    // NOLINTNEXTLINE(clang-analyzer-core.NullDereference): `plan` gives every part an arena
    return run.arena->pages + run.first_page;
}

static int check_private(const struct vw_mapping *mapping) {
    if (mapping->shared) {
        vw_explain("ibv_reg_mr: %p is in a shared mapping, which `mapped` memory would cut off from "
                   "its file and from other processes: " USE_STAGED,
                   (void *)mapping->start);
        return EOPNOTSUPP;
    }
    // Reading beyond the end of a mapped file would raise SIGBUS during the copy.
    if (mapping->file.inode != 0 &&
        VW_RAW(SYS_madvise, mapping->start, mapping->end - mapping->start, POPULATE_READ, 0) == -EFAULT) {
        return EFAULT;
    }
    return 0;
}

static bool is_in_use(struct vw_run run, const struct vw_mapping *mapping) {
    if (run.page_count * VW_MAPPED_PAGE != mapping->end - mapping->start)
        return false;
    for (uint32_t index = 0; index < run.page_count; index++) {
        if (!(states_of(run)[index] & VW_PAGE_USERS))
            return false;
    }
    return true;
}

// Gives each mapping in the range a part, and the private ones a place in an arena.
static int plan(struct vw_mapped_range *range, struct vw_mappings mappings, bool writable) {
    const int needed = PROT_READ | (writable ? PROT_WRITE : 0);
    uintptr_t next = range->start;
    size_t fresh_pages = 0;
    for (size_t index = 0; index < mappings.count; index++) {
        const struct vw_mapping *mapping = &mappings.items[index];
        if (mapping->start != next || (mapping->protection & needed) != needed)
            return EFAULT;
        next = mapping->end;
        struct part *part = &range->parts[range->count++];
        struct vw_arena *arena = vw_arena_of(mapping);
        if (arena && arena->connection == vw_client_generation()) {
            *part = (struct part){vw_run_of(mapping, arena), false};
            if (!is_in_use(part->run, mapping))
                return EFAULT;
            continue;
        }
        int error = arena ? 0 : check_private(mapping);
        if (error)
            return error;
        size_t pages = (mapping->end - mapping->start) / VW_MAPPED_PAGE;
        *part = (struct part){{mapping->start, NULL, 0, (uint32_t)pages, mapping->protection}, true};
        fresh_pages += pages;
    }
    if (next != range->end)
        return EFAULT;
    if (fresh_pages == 0)
        return 0;

    struct vw_arena *arena;
    uint32_t page;
    int error = vw_arena_find_room(fresh_pages, &arena, &page);
    for (size_t index = 0; !error && index < range->count; index++) {
        if (!range->parts[index].fresh)
            continue;
        range->parts[index].run.arena = arena;
        range->parts[index].run.first_page = page;
        page += range->parts[index].run.page_count;
    }
    return error;
}

// Returns whether any page is fresh.
static bool count_users(const struct vw_mapped_range *range) {
    bool any_fresh = false;
    for (size_t index = 0; index < range->count; index++) {
        struct vw_run run = range->parts[index].run;
        for (uint32_t page = 0; page < run.page_count; page++)
            states_of(run)[page]++;
        if (!range->parts[index].fresh)
            continue;
        any_fresh = true;
        if (run.page_count > 1 || run.address / VW_MAPPED_PAGE % FENCE_INTERVAL_PAGES == 0) {
            states_of(run)[0] |= VW_PAGE_FENCED;
        }
    }
    return any_fresh;
}

static int swap_in_fresh_parts(void *argument) {
    const struct vw_mapped_range *range = argument;
    for (size_t index = 0; index < range->count; index++) {
        int error = range->parts[index].fresh ? vw_swap_in(range->parts[index].run) : 0;
        if (error)
            return error;
    }
    return 0;
}

// Cuts the next run of leaving pages off the front of `rest`. False when there is none.
static bool take_leaving(struct vw_run *rest, struct vw_run *leaving) {
    const uint32_t *states = states_of(*rest);
    uint32_t first = 0;
    while (first < rest->page_count && !(states[first] & VW_PAGE_LEAVING))
        first++;
    uint32_t end = first;
    while (end < rest->page_count && (states[end] & VW_PAGE_LEAVING))
        end++;
    *leaving = *rest;
    leaving->address += first * VW_MAPPED_PAGE;
    leaving->first_page += first;
    leaving->page_count = end - first;
    rest->address += end * VW_MAPPED_PAGE;
    rest->first_page += end;
    rest->page_count -= end;
    return end > first;
}

struct departure {
    const struct vw_mapped_range *range;
    size_t missing_pages; // Leaving, and not yet found among the mappings.
};

static int swap_out_between(struct departure *departure, uintptr_t start, uintptr_t end) {
    struct vw_mappings mappings;
    int error = vw_read_mappings(start, end, &mappings);
    for (size_t index = 0; !error && index < mappings.count; index++) {
        struct vw_arena *arena = vw_arena_of(&mappings.items[index]);
        if (!arena)
            continue;
        struct vw_run rest = vw_run_of(&mappings.items[index], arena);
        for (struct vw_run leaving; !error && take_leaving(&rest, &leaving);) {
            error = vw_swap_out(leaving);
            departure->missing_pages -= leaving.page_count;
        }
    }
    return error;
}

// Pages that are no longer where they were have been unmapped, or moved by mremap().
static int swap_out_leaving(void *argument) {
    struct departure *departure = argument;
    int error = swap_out_between(departure, departure->range->start, departure->range->end);
    if (error || departure->missing_pages == 0)
        return error;
    return swap_out_between(departure, 0, UINTPTR_MAX);
}

static void drop_users(const struct vw_mapped_range *range) {
    struct departure departure = {range, 0};
    for (size_t index = 0; index < range->count; index++) {
        struct vw_run run = range->parts[index].run;
        for (uint32_t *state = states_of(run); state < states_of(run) + run.page_count; state++) {
            if ((--*state & VW_PAGE_USERS) != 0)
                continue;
            *state |= VW_PAGE_LEAVING;
            departure.missing_pages++;
        }
    }
    if (departure.missing_pages == 0)
        return;

    // Pages that cannot be swapped out keep their content, and a user who never leaves.
    bool stuck = vw_run_alone(swap_out_leaving, &departure) != 0;
    for (size_t index = 0; index < range->count; index++) {
        struct vw_run rest = range->parts[index].run;
        for (struct vw_run run; take_leaving(&rest, &run);) {
            for (uint32_t *state = states_of(run); state < states_of(run) + run.page_count; state++) {
                *state = stuck ? (*state & VW_PAGE_FENCED) + 1 : 0;
            }
            if (!stuck && departure.missing_pages != 0)
                vw_empty_run(run);
            if (run.first_page < run.arena->first_free)
                run.arena->first_free = run.first_page;
        }
    }
}

// The main stack grows from its lowest page, which must therefore stay below any registered one.
__attribute__((noinline)) static void extend_stack(void) {
    volatile char below[VW_MAPPED_PAGE];
    below[0] = 0;
    (void)below[0];
}

static void explain_swap_failure(int error) {
    const char *cause = "its pages could not be replaced (huge pages, or vm.max_map_count reached?)";
    if (error == ETIMEDOUT)
        cause = "another thread did not pause for its pages to be replaced";
    if (error == ESRCH || error == ENOENT)
        cause = "/proc does not show this process";
    vw_explain("ibv_reg_mr: `mapped` memory cannot take the range, because %s: " USE_STAGED, cause);
}

static bool follows(struct vw_run run, struct vw_run before) {
    return run.arena == before.arena && run.first_page == before.first_page + before.page_count;
}

// NOLINTBEGIN(clang-analyzer-core.NullDereference): a planned range has parts, each in an arena
static int open_view(struct vw_mapped_range *range) {
    const struct vw_run first = range->parts[0].run;
    size_t in_a_row = 1;
    while (in_a_row < range->count && follows(range->parts[in_a_row].run, range->parts[in_a_row - 1].run))
        in_a_row++;
    if (in_a_row == range->count) {
        range->viewed_at = first.arena->view->start + first.first_page * VW_MAPPED_PAGE;
        return 0;
    }
    if (!(range->patchwork = vw_view_reserve(first.arena->file.fd, range->end - range->start)))
        return ENOMEM;
    range->viewed_at = range->patchwork->start;
    for (size_t index = 0; index < range->count; index++) {
        const struct vw_run run = range->parts[index].run;
        if (!vw_file_is_open(&run.arena->file) ||
            !vw_view_show(range->patchwork, run.address - range->start, run.page_count * VW_MAPPED_PAGE,
                          run.arena->file.fd, run.first_page * VW_MAPPED_PAGE)) {
            return ENOMEM;
        }
    }
    return 0;
}
// NOLINTEND(clang-analyzer-core.NullDereference)

static int share(uintptr_t start, uintptr_t end, bool writable, struct vw_mapped_range **shared) {
    struct vw_mappings mappings;
    int error = vw_read_mappings(start, end, &mappings);
    if (error) {
        explain_swap_failure(error);
        return error;
    }
    struct vw_mapped_range *range = malloc(sizeof *range + mappings.count * sizeof(struct part));
    if (!range)
        return ENOMEM;
    *range = (struct vw_mapped_range){.start = start, .end = end, .epoch = vw_arena_epoch};
    error = plan(range, mappings, writable);
    if (!error)
        error = open_view(range);
    if (!error && count_users(range)) {
        extend_stack();
        error = vw_run_alone(swap_in_fresh_parts, range);
        if (error) {
            drop_users(range);
            explain_swap_failure(error);
        }
    }
    if (error) {
        vw_view_close(range->patchwork);
        free(range);
        return error;
    }
    *shared = range;
    return 0;
}

static int describe(const struct vw_mapped_range *range, uint32_t *backing) {
    struct vw_add_extents_request request = {0};
    int error = 0;
    for (size_t index = 0; !error && index < range->count; index++) {
        const struct vw_run run = range->parts[index].run;
        error = vw_add_extent(&request, (struct vw_extent){run.arena->id, run.first_page, run.page_count});
    }
    error = error ? error : vw_send_extents(&request);
    *backing = request.backing;
    return error;
}

static bool starts_in_a_file(uintptr_t start) {
    struct vw_mappings first;
    return vw_read_mappings(start, start + 1, &first) == 0 && first.count == 1 && first.items[0].shared &&
           !vw_arena_of(first.items);
}

static int lend_files(uintptr_t start, uintptr_t end, struct vw_mapped_range **lent, uint32_t *backing) {
    struct vw_mapped_range *range = calloc(1, sizeof *range);
    const int error = range ? vw_files_acquire(start, end, &range->files, backing) : ENOMEM;
    if (error) {
        free(range);
        return error;
    }
    range->start = start;
    range->viewed_at = vw_files_view(range->files);
    *lent = range;
    return 0;
}

int vw_mapped_acquire(void *address, size_t length, bool writable, bool takes_files, struct vw_mapped_range **range,
                      uint32_t *backing) {
    *range = NULL;
    *backing = 0;
    if (!VW_MAPPED_SUPPORTED) {
        vw_explain("ibv_reg_mr: `mapped` memory needs an x86-64 processor: " USE_STAGED);
        return EOPNOTSUPP;
    }
    if (length == 0)
        return 0;
    uintptr_t start = (uintptr_t)address & ~(VW_MAPPED_PAGE - 1);
    uintptr_t end = ((uintptr_t)address + length + VW_MAPPED_PAGE - 1) & ~(VW_MAPPED_PAGE - 1);
    if (end <= start || length > end - start)
        return EINVAL;

    pthread_mutex_lock(&vw_arena_lock);
    const bool is_in_files = takes_files && starts_in_a_file(start);
    int error = is_in_files ? lend_files(start, end, range, backing) : share(start, end, writable, range);
    pthread_mutex_unlock(&vw_arena_lock);
    if (!error && !is_in_files)
        error = describe(*range, backing);
    if (error) {
        vw_mapped_release(*range);
        *range = NULL;
    }
    return error;
}

void *vw_mapped_bytes(const struct vw_mapped_range *range, void *address) {
    return range ? (void *)(range->viewed_at + ((uintptr_t)address - range->start)) : address;
}

void vw_mapped_release(struct vw_mapped_range *range) {
    if (!range)
        return;
    pthread_mutex_lock(&vw_arena_lock);
    vw_files_release(range->files);
    if (range->epoch == vw_arena_epoch) {
        vw_view_close(range->patchwork);
        drop_users(range);
    }
    pthread_mutex_unlock(&vw_arena_lock);
    free(range);
}

void vw_mapped_close(void) {
    pthread_mutex_lock(&vw_arena_lock);
    vw_arenas_close_unused();
    vw_park_release();
    vw_release_mappings();
    pthread_mutex_unlock(&vw_arena_lock);
}
