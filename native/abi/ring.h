/* A single-producer, single-consumer ring of variable-size records in shared memory.
 *
 * Each side keeps the ring's size and its own position in private memory, and takes nothing from
 * the other side but a cursor and record headers, which it checks. Positions count bytes and never
 * wrap. A record is contiguous: a pad record fills the end of the ring when the next does not fit. */
#ifndef VERBWAY_ABI_RING_H
#define VERBWAY_ABI_RING_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define VW_RECORD_ALIGN 8U
#define VW_RECORD_PAD 0U
#define VW_PREFETCH_BYTES 512U

struct vw_record {
    uint32_t size; /* with this header; a multiple of VW_RECORD_ALIGN */
    uint16_t type;
    uint16_t flags;
};

/* Two cache lines each, because processors prefetch lines in pairs. */
struct vw_cursor {
    uint64_t position;
    uint8_t padding[120];
};

struct vw_ring_cursors {
    struct vw_cursor produced;
    struct vw_cursor consumed;
};

/* One side's private view of a ring. */
struct vw_ring {
    uint8_t *bytes;
    struct vw_ring_cursors *cursors;
    uint64_t position; /* ours, published or not */
    uint64_t peer;     /* the other side's, when last read */
    uint32_t size;     /* a power of two */
};

static inline void vw_prefetch_for_write(const void *address) {
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address)); /* the builtin gives this only with -mprfchw */
#else
    __builtin_prefetch(address, 1);
#endif
}

static inline uint32_t vw_record_size(size_t bytes) {
    return (uint32_t)((bytes + VW_RECORD_ALIGN - 1) & ~(size_t)(VW_RECORD_ALIGN - 1));
}

static inline void vw_ring_init(struct vw_ring *ring, void *bytes, uint32_t size, struct vw_ring_cursors *cursors) {
    ring->bytes = (uint8_t *)bytes;
    ring->cursors = cursors;
    ring->position = 0;
    ring->peer = 0;
    ring->size = size;
}

static inline struct vw_record *vw_ring_at(const struct vw_ring *ring, uint64_t position) {
    return (struct vw_record *)(ring->bytes + (position & (ring->size - 1)));
}

static inline uint32_t vw_ring_until_end(const struct vw_ring *ring, uint64_t position) {
    return ring->size - (uint32_t)(position & (ring->size - 1));
}

/* Producer: reads the consumer's cursor. False if it is impossible. */
static inline bool vw_ring_refresh_consumed(struct vw_ring *ring) {
    /* Acquire: the consumer has finished with the bytes before its cursor. */
    uint64_t consumed = __atomic_load_n(&ring->cursors->consumed.position, __ATOMIC_ACQUIRE);
    if (consumed < ring->peer || consumed > ring->position) {
        return false;
    }
    ring->peer = consumed;
    return true;
}

/* Producer: room for a record of `size` bytes (from vw_record_size; at most half the ring), or
 * NULL when the ring is full. Nothing changes until vw_ring_commit, but for padding. */
static inline void *vw_ring_reserve(struct vw_ring *ring, uint32_t size) {
    uint32_t until_end = vw_ring_until_end(ring, ring->position);
    uint32_t padding = until_end < size ? until_end : 0;
    uint64_t end = ring->position + padding + size;
    if (end - ring->peer > ring->size && (!vw_ring_refresh_consumed(ring) || end - ring->peer > ring->size)) {
        return NULL;
    }
    if (padding != 0) {
        struct vw_record pad = {padding, VW_RECORD_PAD, 0};
        *vw_ring_at(ring, ring->position) = pad;
        ring->position += padding;
    }
    return vw_ring_at(ring, ring->position);
}

/* Producer: writes the header of the reserved record. `size` may be less than was reserved. */
static inline void vw_ring_commit(struct vw_ring *ring, uint16_t type, uint16_t flags, uint32_t size) {
    struct vw_record header = {size, type, flags};
    *vw_ring_at(ring, ring->position) = header;
    ring->position += size;
    /* The consumer read those lines last, and a store that misses holds up the next fence. */
    vw_prefetch_for_write(vw_ring_at(ring, ring->position + VW_PREFETCH_BYTES));
    vw_prefetch_for_write(vw_ring_at(ring, ring->position + VW_PREFETCH_BYTES + 64));
}

/* Producer: shows the committed records to the consumer. */
static inline void vw_ring_publish(struct vw_ring *ring) {
    /* Release: the records' bytes come before the cursor. */
    __atomic_store_n(&ring->cursors->produced.position, ring->position, __ATOMIC_RELEASE);
}

/* Consumer: whether anything is published and not yet released. Any thread may ask. */
static inline bool vw_ring_pending(const struct vw_ring *ring) {
    return __atomic_load_n(&ring->cursors->produced.position, __ATOMIC_RELAXED) !=
           __atomic_load_n(&ring->cursors->consumed.position, __ATOMIC_RELAXED);
}

/* Consumer: reads the producer's cursor, which starts a batch. False if it is impossible. */
static inline bool vw_ring_refresh_produced(struct vw_ring *ring) {
    /* Acquire: pairs with vw_ring_publish. */
    uint64_t produced = __atomic_load_n(&ring->cursors->produced.position, __ATOMIC_ACQUIRE);
    if (produced - ring->position > ring->size || produced % VW_RECORD_ALIGN != 0) {
        return false;
    }
    ring->peer = produced;
    return true;
}

enum vw_peek { VW_PEEK_EMPTY, VW_PEEK_RECORD, VW_PEEK_CORRUPT };

/* Consumer: copies out and checks the header of the batch's next record, skipping padding. The
 * record is at vw_ring_at(ring, ring->position); only the copy of its header can be trusted. */
static inline enum vw_peek vw_ring_peek(struct vw_ring *ring, struct vw_record *header) {
    while (ring->position != ring->peer) {
        const uint64_t *shared = (const uint64_t *)vw_ring_at(ring, ring->position);
        uint64_t word = __atomic_load_n(shared, __ATOMIC_RELAXED);
        __builtin_memcpy(header, &word, sizeof(word));
        if (header->size < sizeof(*header) || header->size % VW_RECORD_ALIGN != 0 ||
            header->size > ring->peer - ring->position || header->size > vw_ring_until_end(ring, ring->position)) {
            return VW_PEEK_CORRUPT;
        }
        if (header->type != VW_RECORD_PAD) {
            return VW_PEEK_RECORD;
        }
        ring->position += header->size;
    }
    return VW_PEEK_EMPTY;
}

/* Consumer: steps over the record that vw_ring_peek returned. */
static inline void vw_ring_consume(struct vw_ring *ring, const struct vw_record *header) {
    ring->position += header->size;
}

/* Consumer: gives the consumed records' space back to the producer. */
static inline void vw_ring_release(struct vw_ring *ring) {
    /* Release: our reads of the records, and what we did for them, come before the cursor. */
    __atomic_store_n(&ring->cursors->consumed.position, ring->position, __ATOMIC_RELEASE);
}

#endif
