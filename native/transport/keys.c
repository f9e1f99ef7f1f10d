#include "transport/keys.h"

enum {
    REMOTE_CHANGE = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC,
    REMOTE_ACCESS = REMOTE_CHANGE | IBV_ACCESS_REMOTE_READ,
};

static void unbind(struct vw_keys *keys, struct vw_key *window) {
    if (window->region != NULL) {
        window->region->windows--;
        keys->bound_windows--;
        window->region = NULL;
        window->access = 0;
        window->length = 0;
    }
}

void vw_keys_add(struct vw_keys *keys, struct vw_key *key) {
    vw_table_insert(&keys->table, &key->entry, key->key >> 8);
}

void vw_keys_remove(struct vw_keys *keys, struct vw_key *key) {
    unbind(keys, key);
    vw_table_remove(&keys->table, &key->entry);
}

static struct vw_key *bindable_region(const struct vw_keys *keys, const struct vw_bind *bind, uint32_t pd) {
    const uint32_t needed = IBV_ACCESS_MW_BIND | (bind->access & REMOTE_CHANGE ? IBV_ACCESS_LOCAL_WRITE : 0);
    struct vw_key *region = vw_keys_find(keys, &(struct vw_sge){bind->address, 0, bind->region_key}, pd, needed);
    const bool holds =
        region != NULL && region->window_type == 0 && bind->length <= region->length - (bind->address - region->iova);
    return holds ? region : NULL;
}

bool vw_keys_bind(struct vw_keys *keys, uint32_t window_key, const struct vw_bind *bind, struct vw_key_user user) {
    struct vw_key *window = vw_keys_at(keys, window_key);
    if (window == NULL || window->window_type == 0 || window->window_type != bind->window_type ||
        window->pd != user.pd) {
        return false;
    }
    // Only type 2 can be zero-based; only type 1 can be bound again, or unbound by an empty bind.
    const bool zero_based = bind->access & IBV_ACCESS_ZERO_BASED;
    if (window->window_type == IBV_MW_TYPE_1 ? zero_based : window->region != NULL || bind->length == 0) {
        return false;
    }
    struct vw_key *region = bind->length != 0 ? bindable_region(keys, bind, user.pd) : NULL;
    if (bind->length != 0 && region == NULL) {
        return false;
    }
    unbind(keys, window);
    window->key = (window_key & ~0xffU) | (bind->new_key & 0xff);
    if (region != NULL) {
        window->bytes = region->bytes + (bind->address - region->iova);
        window->length = bind->length;
        window->iova = zero_based ? 0 : bind->address;
        window->access = (bind->access & REMOTE_ACCESS) | (region->access & VW_HAS_GAPS);
        window->region = region;
        window->qpn = user.qpn;
        region->windows++;
        keys->bound_windows++;
    }
    return true;
}

bool vw_keys_invalidate(struct vw_keys *keys, uint32_t key, struct vw_key_user user) {
    struct vw_key *window = vw_keys_at(keys, key);
    if (window == NULL || window->key != key || window->pd != user.pd || window->window_type != IBV_MW_TYPE_2 ||
        (window->region != NULL && window->qpn != user.qpn)) {
        return false;
    }
    unbind(keys, window);
    return true;
}

void vw_keys_unbind_from(struct vw_keys *keys, uint32_t qpn) {
    for (struct vw_entry *at = NULL; keys->bound_windows != 0 && (at = vw_table_next(&keys->table, at)) != NULL;) {
        struct vw_key *window = (struct vw_key *)at;
        if (window->window_type == IBV_MW_TYPE_2 && window->qpn == qpn) {
            unbind(keys, window);
        }
    }
}

void vw_keys_track_gaps(struct vw_key *region, struct vw_gaps *gaps) {
    region->gaps = gaps;
    region->access |= gaps->count != 0 ? VW_HAS_GAPS : 0;
}

static uintptr_t distance_between(struct vw_gap a, struct vw_gap b) {
    return a.end < b.start ? b.start - a.end : b.end < a.start ? a.start - b.end : 0;
}

static void add_gap(struct vw_gaps *gaps, struct vw_gap gap) {
    while (gaps->count != 0) {
        struct vw_gap *nearest = gaps->list;
        for (struct vw_gap *other = gaps->list; other != gaps->list + gaps->count; other++) {
            nearest = distance_between(gap, *other) < distance_between(gap, *nearest) ? other : nearest;
        }
        if (distance_between(gap, *nearest) != 0 && gaps->count < VW_MOST_GAPS) {
            break;
        }
        gap.start = nearest->start < gap.start ? nearest->start : gap.start;
        gap.end = nearest->end > gap.end ? nearest->end : gap.end;
        *nearest = gaps->list[--gaps->count];
    }
    gaps->list[gaps->count++] = gap;
}

void vw_keys_cut(struct vw_keys *keys, struct vw_key *region, struct vw_gap gap) {
    add_gap(region->gaps, gap);
    const bool flags_windows = region->windows != 0 && !(region->access & VW_HAS_GAPS);
    region->access |= VW_HAS_GAPS;
    for (struct vw_entry *at = NULL; flags_windows && (at = vw_table_next(&keys->table, at)) != NULL;) {
        struct vw_key *window = (struct vw_key *)at;
        window->access |= window->region == region ? VW_HAS_GAPS : 0;
    }
}

bool vw_keys_allow_between_gaps(const struct vw_key *key, const struct vw_sge *range, uint32_t access) {
    if (!(key->access & VW_HAS_GAPS) || (key->access & access) != access) {
        return false;
    }
    const struct vw_gaps *gaps = key->region != NULL ? key->region->gaps : key->gaps;
    const uintptr_t start = (uintptr_t)key->bytes + (range->address - key->iova);
    for (const struct vw_gap *gap = gaps->list; gap != gaps->list + gaps->count; gap++) {
        if (start < gap->end && gap->start < start + range->length) {
            return false;
        }
    }
    return true;
}

bool vw_keys_allow(const struct vw_keys *keys, const struct vw_sge *list, uint32_t count, uint32_t pd,
                   uint32_t access) {
    for (uint32_t i = 0; i < count; i++) {
        if (list[i].length != 0 && vw_keys_local(keys, &list[i], pd, access) == NULL) {
            return false;
        }
    }
    return true;
}

enum vw_failure vw_keys_target(const struct vw_keys *keys, struct vw_key_user user, const struct vw_packet *request,
                               uint8_t **bytes) {
    const bool atomic = vw_is_atomic(request->type);
    const bool one_word = atomic || (request->flags & VW_WHOLE_WORD);
    const uint32_t access = atomic                     ? IBV_ACCESS_REMOTE_ATOMIC
                            : request->type == VW_READ ? IBV_ACCESS_REMOTE_READ
                                                       : IBV_ACCESS_REMOTE_WRITE;
    *bytes = NULL;
    if (!vw_is_chunk(request) || (one_word && request->message_bytes != sizeof(uint64_t))) {
        return VW_FAILURE_MALFORMED;
    }
    if (one_word && request->address % sizeof(uint64_t) != 0) {
        return VW_FAILURE_MISALIGNED;
    }
    if (!(user.access & access)) {
        return VW_FAILURE_ACCESS_FLAGS;
    }
    if (request->message_bytes == 0) {
        return VW_NO_FAILURE; // An empty operation needs no key.
    }
    const struct vw_sge message = {request->address, request->message_bytes, request->key};
    const struct vw_key *key = vw_keys_find(keys, &message, user.pd, access);
    if (key == NULL || (key->window_type == IBV_MW_TYPE_2 && key->qpn != user.qpn)) {
        return VW_FAILURE_REMOTE_KEY;
    }
    *bytes = key->bytes + (request->address - key->iova) + request->offset;
    // An iova need not be aligned like the memory behind it.
    return one_word && (uintptr_t)*bytes % sizeof(uint64_t) != 0 ? VW_FAILURE_MISALIGNED : VW_NO_FAILURE;
}

uint32_t vw_slice(const struct vw_sge *list, uint32_t count, uint32_t offset, uint32_t length, struct vw_sge *part) {
    uint32_t entries = 0;
    for (const struct vw_sge *sge = list; sge != list + count && length != 0; sge++) {
        if (offset >= sge->length) {
            offset -= sge->length;
            continue;
        }
        const uint32_t taken = sge->length - offset < length ? sge->length - offset : length;
        part[entries++] = (struct vw_sge){sge->address + offset, taken, sge->key};
        length -= taken;
        offset = 0;
    }
    return entries;
}
