/* A ring of packets in shared memory, with one side that writes and one that reads.
 *
 * A packet's first word says that it is there, so a small one crosses in a single cache line. The writer clears the
 * first word of the next place before it shows a packet: an old payload is never taken for a header. Each side keeps
 * the ring's size and its own position in private memory. Positions count bytes and never wrap. */
#ifndef VERBWAY_ABI_RING_H
#define VERBWAY_ABI_RING_H

#include <stddef.h>

#include "abi/packet.h"

#define VW_LINE_BYTES 64U
#define VW_PREFETCH_BYTES 512U
/* Packets with a payload leave this much free, so that acknowledgements pass them. */
#define VW_RING_HEADROOM 16384U

/* Two cache lines, because processors prefetch lines in pairs. */
struct vw_cursor {
    uint64_t consumed;
    uint8_t padding[120];
};

/* One side's private view of a ring. */
struct vw_ring {
    uint8_t *bytes;
    struct vw_cursor *cursor;
    uint64_t position;
    uint64_t consumed; /* the cursor, as last read or written */
    uint32_t size;     /* a power of two */
};

static inline void vw_ring_init(struct vw_ring *ring, void *bytes, uint32_t size, struct vw_cursor *cursor) {
    const struct vw_ring fresh = {(uint8_t *)bytes, cursor, 0, 0, size};
    *ring = fresh;
}

/* A small payload shares the header's line; a large one copies faster from the start of a line. */
static inline uint32_t vw_payload_offset(uint32_t payload_bytes) {
    return payload_bytes > 256 ? VW_LINE_BYTES : (uint32_t)sizeof(struct vw_packet);
}

static inline uint32_t vw_packet_span(uint32_t payload_bytes) {
    return (vw_payload_offset(payload_bytes) + payload_bytes + VW_LINE_BYTES - 1) & ~(VW_LINE_BYTES - 1);
}

static inline uint8_t *vw_ring_at(const struct vw_ring *ring, uint64_t position) {
    return ring->bytes + (position & (ring->size - 1));
}

static inline uint32_t vw_ring_until_end(const struct vw_ring *ring) {
    return ring->size - (uint32_t)(ring->position & (ring->size - 1));
}

static inline void vw_prefetch_for_write(const void *address) {
#if defined(__x86_64__)
    __asm__("prefetchw (%0)" : : "r"(address)); /* the builtin gives this only with -mprfchw */
#else
    __builtin_prefetch(address, 1);
#endif
}

/* ---- The writer ---- */

/* Reads the reader's cursor, and gives the bytes that are unread. An impossible cursor frees nothing. */
static inline uint32_t vw_ring_unread(struct vw_ring *ring) {
    /* Acquire: the reader has finished with the bytes before its cursor. */
    const uint64_t consumed = __atomic_load_n(&ring->cursor->consumed, __ATOMIC_ACQUIRE);
    if (consumed > ring->consumed && consumed <= ring->position) {
        ring->consumed = consumed;
    }
    return (uint32_t)(ring->position - ring->consumed);
}

/* Whether `span` bytes fit now, with `spare` left over. The cursor is read only when the answer would be no. */
static inline bool vw_ring_fits(struct vw_ring *ring, uint32_t span, uint32_t spare) {
    const uint32_t until_end = vw_ring_until_end(ring);
    const uint32_t needed = (until_end < span ? until_end : 0) + span + VW_LINE_BYTES + spare;
    return ring->position - ring->consumed + needed <= ring->size || vw_ring_unread(ring) + needed <= ring->size;
}

static inline bool vw_ring_has_room(struct vw_ring *ring, const struct vw_packet *packet) {
    const bool passes = packet->payload_bytes == 0 && !vw_is_request(packet->type);
    return vw_ring_fits(ring, vw_packet_span(packet->payload_bytes), passes ? 0 : VW_RING_HEADROOM);
}

static inline void vw_ring_mark(uint8_t *place, uint64_t word) {
    /* Release: the rest of the packet, and the cleared word behind it. */
    __atomic_store_n((uint64_t *)place, word, __ATOMIC_RELEASE);
}

/* Takes the place for a packet that has room, and gives that of its payload. Several may be open at once, and be
 * shown in any order; the reader stops at the first that is not. */
static inline uint8_t *vw_ring_reserve(struct vw_ring *ring, uint32_t payload_bytes) {
    const uint32_t span = vw_packet_span(payload_bytes);
    uint8_t *place = vw_ring_at(ring, ring->position);
    if (__builtin_expect(vw_ring_until_end(ring) < span, 0)) {
        ring->position += vw_ring_until_end(ring);
        vw_ring_mark(ring->bytes, 0);
        vw_ring_mark(place, (uint64_t)VW_WRAP << 32);
        place = ring->bytes;
    }
    ring->position += span;
    vw_ring_mark(vw_ring_at(ring, ring->position), 0);
    /* The reader had those lines last, and a store that misses holds up the next fence. After a large packet they are
     * where another like it would end: a long copy takes the lines in between without reading them. */
    const uint8_t *ahead =
        vw_ring_at(ring, ring->position + (span > VW_PREFETCH_BYTES ? span - VW_LINE_BYTES : VW_PREFETCH_BYTES));
    vw_prefetch_for_write(ahead);
    vw_prefetch_for_write(ahead + VW_LINE_BYTES);
    return place + vw_payload_offset(payload_bytes);
}

/* Shows the packet whose payload is at `payload`. Field by field: its header was just written that way, and a wider
 * load would wait for those stores. */
static inline void vw_ring_show(uint8_t *payload, const struct vw_packet *packet) {
    volatile struct vw_packet *place = (struct vw_packet *)(payload - vw_payload_offset(packet->payload_bytes));
    place->source_qpn = packet->source_qpn;
    place->destination_qpn = packet->destination_qpn;
    place->psn = packet->psn;
    place->message_bytes = packet->message_bytes;
    place->offset = packet->offset;
    place->key = packet->key;
    place->address = packet->address;
    place->immediate = packet->immediate;
    place->served = packet->served;
    uint64_t low = packet->payload_bytes;
    uint64_t type = packet->type;
    uint64_t flags = packet->flags;
    uint64_t epoch = packet->epoch;
    __asm__("" : "+r"(low), "+r"(type), "+r"(flags), "+r"(epoch)); /* or the compiler makes these one load */
    vw_ring_mark((uint8_t *)place, low | type << 32 | flags << 40 | (uint64_t)packet->code << 48 | epoch << 56);
}

/* ---- The reader ---- */

/* Any thread may ask, and gets a hint. */
static inline bool vw_ring_pending(const struct vw_ring *ring) {
    const uint64_t position = __atomic_load_n(&ring->position, __ATOMIC_RELAXED);
    return __atomic_load_n((const uint64_t *)vw_ring_at(ring, position), __ATOMIC_RELAXED) != 0;
}

enum vw_peek { VW_PEEK_EMPTY, VW_PEEK_PACKET, VW_PEEK_CORRUPT };

/* Copies out the next header. Its payload then lies within the ring, where the writer can still change it. */
static inline enum vw_peek vw_ring_peek(struct vw_ring *ring, struct vw_packet *packet) {
    for (;;) {
        const uint8_t *place = vw_ring_at(ring, ring->position);
        /* Acquire: pairs with vw_ring_mark. */
        const uint64_t word = __atomic_load_n((const uint64_t *)place, __ATOMIC_ACQUIRE);
        if (word == 0) {
            return VW_PEEK_EMPTY;
        }
        if (__builtin_expect((uint8_t)(word >> 32) == VW_WRAP && place != ring->bytes, 0)) {
            __atomic_store_n(&ring->position, ring->position + vw_ring_until_end(ring), __ATOMIC_RELAXED);
            continue;
        }
        __builtin_memcpy(packet, &word, sizeof(word));
        __builtin_memcpy((uint8_t *)packet + sizeof(word), place + sizeof(word), sizeof(*packet) - sizeof(word));
        __asm__ volatile("" : "+m"(*packet)); /* the compiler must use the copy, not read the ring again */
        const bool whole = packet->type > VW_WRAP && packet->payload_bytes <= VW_CHUNK_BYTES &&
                           vw_packet_span(packet->payload_bytes) <= vw_ring_until_end(ring);
        return whole ? VW_PEEK_PACKET : VW_PEEK_CORRUPT;
    }
}

static inline const uint8_t *vw_ring_payload(const struct vw_ring *ring, const struct vw_packet *packet) {
    return vw_ring_at(ring, ring->position) + vw_payload_offset(packet->payload_bytes);
}

static inline void vw_ring_consume(struct vw_ring *ring, const struct vw_packet *packet) {
    __atomic_store_n(&ring->position, ring->position + vw_packet_span(packet->payload_bytes), __ATOMIC_RELAXED);
}

/* Gives the consumed packets' space back to the writer, and says whether there was any. */
static inline bool vw_ring_release(struct vw_ring *ring) {
    if (ring->consumed == ring->position) {
        return false;
    }
    ring->consumed = ring->position;
    /* Release: our reads of the packets come before the cursor. */
    __atomic_store_n(&ring->cursor->consumed, ring->position, __ATOMIC_RELEASE);
    return true;
}

#endif
