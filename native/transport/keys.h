// Memory regions and windows, and the checks that turn a key and an address into memory. The library keeps a table of
// all of a process's; the engine keeps one of its `mapped` regions.
#ifndef VERBWAY_TRANSPORT_KEYS_H
#define VERBWAY_TRANSPORT_KEYS_H

#include <infiniband/verbs.h>

#include "abi/packet.h"
#include "transport/table.h"

// The addresses that a region has lost because they were unmapped. One too many joins the nearest.
enum { VW_MOST_GAPS = 8 };
struct vw_gaps {
    uint32_t count;
    struct vw_gap {
        uintptr_t start;
        uintptr_t end;
    } list[VW_MOST_GAPS];
};

// Among a key's access flags, so that the check of those also tells a whole region from one with gaps.
#define VW_HAS_GAPS 0x80000000U

// A region or a window. Whoever adds it owns its storage.
struct vw_key {
    struct vw_entry entry; // By the upper 24 bits; the low byte changes with each bind.
    uint32_t key;
    uint32_t pd;
    uint32_t access;      // ibv_access_flags. None while a window is unbound.
    uint32_t window_type; // 0 for a region.
    uint64_t iova;
    uint64_t length;
    uint8_t *bytes;
    struct vw_key *region; // That this window is bound to.
    uint32_t qpn;          // That this type 2 window is bound to.
    uint32_t windows;      // Bound to this region.
    struct vw_gaps *gaps;  // NULL for a region that keeps its pages.
};

struct vw_keys {
    struct vw_table table;
    size_t bound_windows;
};

// The queue pair on whose behalf a key is used.
struct vw_key_user {
    uint32_t pd;
    uint32_t qpn;
    uint32_t access; // What it lets its peer do.
};

struct vw_bind {
    uint64_t address;
    uint64_t length;
    uint32_t region_key;
    uint32_t new_key;
    uint32_t access;
    uint32_t window_type;
};

static inline struct vw_key *vw_keys_at(const struct vw_keys *keys, uint32_t key) {
    return (struct vw_key *)vw_table_find(&keys->table, key >> 8);
}

// No other entry may have the key's upper 24 bits.
void vw_keys_add(struct vw_keys *keys, struct vw_key *key);
// No window may be bound to it.
void vw_keys_remove(struct vw_keys *keys, struct vw_key *key);

bool vw_keys_bind(struct vw_keys *keys, uint32_t window_key, const struct vw_bind *bind, struct vw_key_user user);
bool vw_keys_invalidate(struct vw_keys *keys, uint32_t key, struct vw_key_user user);
// Type 2 windows end with the queue pair that bound them.
void vw_keys_unbind_from(struct vw_keys *keys, uint32_t qpn);

// Gives a new region the record of its gaps, which may have some already.
void vw_keys_track_gaps(struct vw_key *region, struct vw_gaps *gaps);
// Closes addresses to the region and its windows. It allocates nothing.
void vw_keys_cut(struct vw_keys *keys, struct vw_key *region, struct vw_gap gap);
// Whether the key has gaps, and gives `access` to a range that lies between them.
bool vw_keys_allow_between_gaps(const struct vw_key *key, const struct vw_sge *range, uint32_t access);

// The entry, if it lets this PD have `access` to the whole range.
static inline struct vw_key *vw_keys_find(const struct vw_keys *keys, const struct vw_sge *range, uint32_t pd,
                                          uint32_t access) {
    struct vw_key *found = vw_keys_at(keys, range->key);
    const bool holds = found != NULL && found->key == range->key && found->pd == pd && range->address >= found->iova &&
                       range->length <= found->length && range->address - found->iova <= found->length - range->length;
    const bool allows = holds && (__builtin_expect((found->access & (access | VW_HAS_GAPS)) == access, 1) ||
                                  vw_keys_allow_between_gaps(found, range, access));
    return allows ? found : NULL;
}

// The bytes of a range that is not empty, or NULL.
static inline uint8_t *vw_keys_local(const struct vw_keys *keys, const struct vw_sge *range, uint32_t pd,
                                     uint32_t access) {
    const struct vw_key *region = vw_keys_find(keys, range, pd, access);
    return region != NULL && region->window_type == 0 ? region->bytes + (range->address - region->iova) : NULL;
}

bool vw_keys_allow(const struct vw_keys *keys, const struct vw_sge *list, uint32_t count, uint32_t pd, uint32_t access);

// Checks a peer's WRITE, READ or atomic, and finds the bytes of its chunk. The whole message is checked for each chunk:
// none of a bad one lands, and a key can go midway.
enum vw_failure vw_keys_target(const struct vw_keys *keys, struct vw_key_user user, const struct vw_packet *request,
                               uint8_t **bytes);

// Writes the part of a list that holds `length` bytes from `offset`, without empty entries, and returns their number.
uint32_t vw_slice(const struct vw_sge *list, uint32_t count, uint32_t offset, uint32_t length, struct vw_sge *part);

static inline uint64_t vw_total_bytes(const struct vw_sge *list, uint32_t count) {
    uint64_t bytes = 0;
    for (uint32_t i = 0; i < count; i++) {
        bytes += list[i].length;
    }
    return bytes;
}

#endif
