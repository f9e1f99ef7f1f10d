// A client's memory regions and windows, and the checks that turn a key and an address into memory.
#pragma once

#include <span>
#include <unordered_map>

#include "engine/objects.h"

namespace verbway {

// Checked bytes of a client.
struct Piece {
    uint64_t address; // in the client
    uint8_t *direct;  // the same bytes in this process, or null
    uint32_t length;
};

// The part of a scatter/gather list that one packet covers.
struct Pieces {
    uint32_t count;
    bool direct; // all of them are
    Piece items[VW_MAX_SGE];

    [[nodiscard]] std::span<const Piece> span() const { return {items, count}; }
};

// The queue pair on whose behalf a key is used.
struct KeyUser {
    uint32_t pd;
    uint32_t qpn;
};

class KeyTable {
public:
    void add_region(RegionSpec spec);
    // These two return the old mapping, so that the caller chooses where it is unmapped.
    std::shared_ptr<uint8_t> replace_region(uint32_t old_key, RegionSpec spec);
    std::shared_ptr<uint8_t> remove(uint32_t key);
    void add_window(uint32_t key, uint32_t pd, uint32_t type);

    // Checks every SGE, and finds the `length` bytes at `offset`, which the list must hold.
    bool find_local(std::span<const vw_sge> sges, uint32_t pd, uint32_t access, uint32_t offset, uint32_t length,
                    Pieces &pieces);
    // Checks a whole message. The piece is its first byte and its length.
    bool find_remote(uint32_t key, KeyUser user, uint32_t access, uint64_t iova, uint32_t length, Piece &piece);

    bool bind(uint32_t window_key, const vw_bind &bind, KeyUser user);
    bool invalidate(uint32_t key, KeyUser user);
    // Type 2 windows end with the queue pair that bound them.
    void unbind_from(uint32_t qpn);

private:
    struct Entry {
        RegionSpec range; // of a window: no access and no bytes while it is unbound
        uint8_t *direct = nullptr;
        uint32_t window_type = 0; // 0 for a region
        uint32_t windows = 0;     // bound to this region
        Entry *region = nullptr;  // that this window is bound to
        uint32_t qpn = 0;         // that this type 2 window is bound to
    };

    // The low byte of a key is a tag that changes with each bind.
    static uint32_t index_of(uint32_t key) { return key >> 8; }
    static bool covers(const Entry &entry, uint64_t iova, uint64_t length);
    static Piece piece_of(const Entry &entry, uint64_t iova, uint32_t length);
    Entry *find(uint32_t key, uint32_t pd);
    Entry &add(uint32_t key);
    Entry &removable(uint32_t key);
    void unbind(Entry &window);

    std::unordered_map<uint32_t, Entry> entries_;
    Entry *recent_ = nullptr;
    size_t bound_windows_ = 0;
};

} // namespace verbway
