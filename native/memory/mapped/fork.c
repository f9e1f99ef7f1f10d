// fork() with registered memory. For the length of the call, each arena mapping gives way to a
// private mapping of a snapshot, which the child inherits. The device goes on writing to the arena,
// so the parent then writes back only the bytes that it changed itself.
#include <linux/memfd.h>
#include <linux/mman.h>

#include "client/client.h"
#include "memory/mapped/machine.h"
#include "memory/mapped/mapped.h"
#include "memory/mapped/park.h"
#include "memory/mapped/swap.h"

static size_t length_of(struct vw_run run) {
    return run.page_count * VW_MAPPED_PAGE;
}

static struct vw_arena *snapshot_owner(const struct vw_mapping *mapping) {
    for (size_t index = 0; index < vw_arena_count; index++) {
        struct vw_arena *arena = &vw_arenas[index];
        if (arena->snapshot.fd >= 0 && vw_same_file(mapping->file, arena->snapshot.identity)) {
            return arena;
        }
    }
    return NULL;
}

// Goes from high addresses to low, and on past a failure.
static int for_each_run(struct vw_arena *(*owner)(const struct vw_mapping *), int (*action)(struct vw_run)) {
    struct vw_mappings mappings;
    int error = vw_read_mappings(0, UINTPTR_MAX, &mappings);
    if (error)
        return error;
    for (size_t index = mappings.count; index-- > 0;) {
        struct vw_arena *arena = owner(&mappings.items[index]);
        if (!arena)
            continue;
        struct vw_run run = vw_run_of(&mappings.items[index], arena);
        int result = run.page_count ? action(run) : 0;
        if (result)
            error = result;
    }
    return error;
}

// A message's last byte lands last, so a snapshot taken backwards never shows it without the rest.
static void copy_backwards(uintptr_t to, uintptr_t from, size_t length) {
    for (size_t word = length / sizeof(uint64_t); word-- > 0;) {
        ((volatile uint64_t *)to)[word] = ((const volatile uint64_t *)from)[word];
    }
}

static void write_changes(uintptr_t to, uintptr_t now, uintptr_t before, size_t length) {
    for (size_t word = 0; word < length / sizeof(uint64_t); word++) {
        if (((const uint64_t *)now)[word] == ((const uint64_t *)before)[word])
            continue;
        for (size_t byte = word * sizeof(uint64_t); byte < (word + 1) * sizeof(uint64_t); byte++) {
            uint8_t value = ((const uint8_t *)now)[byte];
            if (value != ((const uint8_t *)before)[byte])
                ((volatile uint8_t *)to)[byte] = value;
        }
    }
}

static void make_readable(struct vw_run run) {
    if (run.protection & PROT_READ)
        return;
    VW_RAW(SYS_mprotect, run.address, length_of(run), PROT_READ, 0);
}

static int detach(struct vw_run run) {
    uintptr_t live = vw_open_view(run, &run.arena->file);
    uintptr_t snapshot = vw_open_view(run, &run.arena->snapshot);
    bool detached = false;
    if (live && snapshot) {
        copy_backwards(snapshot, live, length_of(run));
        detached = vw_raw_map(run.address, length_of(run), run.protection, MAP_PRIVATE | MAP_FIXED,
                              run.arena->snapshot.fd, run.first_page * VW_MAPPED_PAGE) != 0;
    }
    if (detached)
        vw_fence_pages(run.arena, run.first_page, run.address, length_of(run));
    vw_close_view(run, live);
    vw_close_view(run, snapshot);
    return detached ? 0 : ENOMEM;
}

static int reattach(struct vw_run run) {
    uintptr_t live = vw_open_view(run, &run.arena->file);
    uintptr_t snapshot = vw_open_view(run, &run.arena->snapshot);
    int error = ENOMEM;
    if (live && snapshot) {
        make_readable(run);
        write_changes(live, run.address, snapshot, length_of(run));
        error = vw_map_run(run);
    }
    vw_close_view(run, live);
    vw_close_view(run, snapshot);
    return error;
}

// Allocators count on anonymous memory: it reads as zeros after MADV_DONTNEED, and it can grow.
static int make_anonymous(struct vw_run run) {
    const size_t length = length_of(run);
    uintptr_t copy = (uintptr_t)vw_raw_allocate(length);
    if (!copy)
        return ENOMEM;
    make_readable(run);
    vw_raw_copy(copy, run.address, length);
    VW_RAW(SYS_mprotect, copy, length, run.protection, 0);
    long moved = vw_raw6(SYS_mremap, (long)copy, (long)length, (long)length, MREMAP_MAYMOVE | MREMAP_FIXED,
                         (long)run.address, 0);
    if (moved < 0)
        vw_raw_unmap(copy, length);
    return moved < 0 ? ENOMEM : 0;
}

static int detach_all(void *unused) {
    (void)unused;
    return for_each_run(vw_arena_of, detach);
}

static int reattach_all(void *unused) {
    (void)unused;
    return for_each_run(snapshot_owner, reattach);
}

static int make_all_anonymous(void *unused) {
    (void)unused;
    return for_each_run(snapshot_owner, make_anonymous);
}

static int open_snapshots(void) {
    for (struct vw_arena *arena = vw_arenas; arena < vw_arenas + vw_arena_count; arena++) {
        long fd = VW_RAW(SYS_memfd_create, "verbway-fork", MFD_CLOEXEC, 0, 0);
        if (fd < 0)
            return (int)-fd;
        int error = (int)-VW_RAW(SYS_ftruncate, fd, arena->page_count * VW_MAPPED_PAGE, 0, 0);
        if (!error)
            error = vw_identify_file((int)fd, &arena->snapshot);
        if (error) {
            VW_RAW(SYS_close, fd, 0, 0, 0);
            return error;
        }
    }
    return 0;
}

static void close_snapshots(void) {
    for (struct vw_arena *arena = vw_arenas; arena < vw_arenas + vw_arena_count; arena++) {
        if (arena->snapshot.fd >= 0)
            VW_RAW(SYS_close, arena->snapshot.fd, 0, 0, 0);
        arena->snapshot.fd = -1;
    }
}

static bool detached;

void vw_mapped_fork_lock(void) {
    pthread_mutex_lock(&vw_arena_lock);
}

// Other threads run on between the handlers: fork() needs locks that they may hold.
void vw_mapped_fork_prepare(void) {
    detached = false;
    if (vw_arena_count == 0)
        return;
    int error = open_snapshots();
    if (!error) {
        error = vw_run_alone(detach_all, NULL);
        detached = error == 0 || error == ENOMEM;
    }
    if (error) {
        vw_explain("fork: registered `mapped` memory could not be copied (errno %d); the child will "
                   "fault if it touches those pages",
                   error);
    }
}

void vw_mapped_fork_parent(void) {
    if (detached && vw_run_alone(reattach_all, NULL) != 0) {
        // Going on would lose every transfer without a sign.
        vw_explain("fork: registered `mapped` memory could not be given back to the device");
        __builtin_abort();
    }
    close_snapshots();
    pthread_mutex_unlock(&vw_arena_lock);
}

void vw_mapped_fork_child(void) {
    vw_park_fork_child();
    // If this fails the child keeps the snapshot's mappings, which are private too.
    if (detached)
        vw_run_alone(make_all_anonymous, NULL);
    close_snapshots();
    vw_arenas_forget();
    vw_park_release();
    vw_release_mappings();
    pthread_mutex_unlock(&vw_arena_lock);
}
