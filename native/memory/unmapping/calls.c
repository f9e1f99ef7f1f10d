#include "memory/unmapping/calls.h"

#include <sys/shm.h>
#include <unistd.h>

#include "memory/mappings.h"
#include "memory/raw.h"

enum { DONTNEED_LOCKED = 24 }; // MADV_DONTNEED_LOCKED, of Linux 5.18.

bool vw_changes_mappings(long number) {
    switch (number) {
    case SYS_brk:
    case SYS_madvise:
    case SYS_mmap:
    case SYS_mprotect:
    case SYS_mremap:
    case SYS_munmap:
    case SYS_pkey_mprotect:
    case SYS_remap_file_pages:
    case SYS_shmat:
    case SYS_shmdt:
        return true;
    default:
        return false;
    }
}

long vw_make_call(const struct vw_system_call *call) {
    const uintptr_t *with = call->arguments;
    return vw_raw6(call->number, (long)with[0], (long)with[1], (long)with[2], (long)with[3], (long)with[4],
                   (long)with[5]);
}

static uintptr_t page_floor(uintptr_t address) {
    return address & -(uintptr_t)getpagesize();
}

static uintptr_t page_ceiling(uintptr_t address) {
    return page_floor(address + (uintptr_t)getpagesize() - 1);
}

static struct vw_addresses pages_at(uintptr_t start, size_t length) {
    return (struct vw_addresses){start, page_ceiling(start + length)};
}

struct segment {
    struct vw_addresses addresses;
    struct vw_file_identity file;
    bool is_known;
};

// As the kernel does, this knows a segment's pieces by their offsets, since mprotect and munmap may have cut it up.
static int extend_segment(const struct vw_mapping *mapping, void *argument) {
    struct segment *segment = argument;
    if (mapping->shared && mapping->offset == mapping->start - segment->addresses.start &&
        (!segment->is_known || vw_same_file(mapping->file, segment->file))) {
        *segment = (struct segment){{segment->addresses.start, mapping->end}, mapping->file, true};
    }
    return 0;
}

static struct vw_addresses attached_at(uintptr_t address) {
    struct segment segment = {.addresses = pages_at(address, 1)};
    (void)vw_visit_mappings(address, UINTPTR_MAX, extend_segment, &segment);
    return segment.addresses;
}

static size_t segment_bytes(uintptr_t id) {
    struct shmid_ds status = {0};
    VW_RAW(SYS_shmctl, id, IPC_STAT, &status, 0);
    return status.shm_segsz;
}

static bool discards_pages(int advice) {
    return advice == MADV_DONTNEED || advice == DONTNEED_LOCKED || advice == MADV_REMOVE;
}

struct vw_threat vw_threat_of(const struct vw_system_call *call) {
    const uintptr_t *with = call->arguments;
    const struct vw_addresses named = pages_at(with[0], with[1]);
    const struct vw_addresses none = {0, 0};
    switch (call->number) {
    case SYS_munmap:
    case SYS_remap_file_pages:
        return (struct vw_threat){named, none};
    case SYS_madvise:
        return (struct vw_threat){discards_pages((int)with[2]) ? named : none, none};
    case SYS_mmap:
        return (struct vw_threat){none, with[3] & MAP_FIXED ? named : none};
    case SYS_mremap:
        return (struct vw_threat){named, with[3] & MREMAP_FIXED ? pages_at(with[4], with[2]) : none};
    case SYS_shmat:
        return (struct vw_threat){none,
                                  with[2] & SHM_REMAP ? pages_at(page_floor(with[1]), segment_bytes(with[0])) : none};
    case SYS_shmdt:
        return (struct vw_threat){attached_at(with[0]), none};
    case SYS_brk:
        return (struct vw_threat){
            {page_ceiling(with[0]), with[0] != 0 ? page_ceiling((uintptr_t)VW_RAW(SYS_brk, 0, 0, 0, 0)) : 0}, none};
    default:
        return (struct vw_threat){none, none};
    }
}

// A shared mapping finds the same pages again.
static int lose_if_private(const struct vw_mapping *mapping, void *argument) {
    void (**lose)(struct vw_addresses) = argument;
    if (!mapping->shared) {
        (*lose)((struct vw_addresses){mapping->start, mapping->end});
    }
    return 0;
}

void vw_report_losses(const struct vw_system_call *call, struct vw_threat threat, long result,
                      void (*lose)(struct vw_addresses)) {
    const uintptr_t *with = call->arguments;
    // Both do part of their work before they fail so: mmap unmaps, and madvise skips a gap.
    const bool had_effect =
        result >= 0 || (result == -ENOMEM && (call->number == SYS_mmap || call->number == SYS_madvise));
    if (!had_effect || (call->number == SYS_brk && (uintptr_t)result != with[0])) {
        return;
    }
    if (call->number == SYS_madvise && (int)with[2] != MADV_REMOVE) {
        (void)vw_visit_mappings(threat.removed.start, threat.removed.end, lose_if_private, (void *)&lose);
        return;
    }
    if (call->number == SYS_mremap && (uintptr_t)result == with[0]) {
        threat.removed.start = page_ceiling(with[0] + with[2]);
    }
    lose(threat.removed);
    lose(threat.replaced);
}
