// A client's `mapped` regions: those that the engine reaches itself, and those that only a device does.
#pragma once

#include <infiniband/verbs.h> // it includes C++ headers, so it must come before the block below

#include <memory>
#include <optional>
#include <span>
#include <unordered_map>

extern "C" {
#include "transport/keys.h"
}

namespace verbway {

struct RegionSpec {
    uint32_t key = 0;
    uint32_t pd = 0;
    uint64_t length = 0;
    uint64_t iova = 0;
    uint32_t access = 0;
    std::shared_ptr<uint8_t> bytes;          // in this process,
    std::optional<uint32_t> device_key = {}; // or else on a device
};

// A list that a library has written, copied out and checked.
struct References {
    uint32_t count = 0;
    uint32_t length = 0;
    std::array<vw_sge, VW_MAX_SGE> list;
    std::array<uint8_t *, VW_MAX_SGE> bytes;

    // Its bytes in one piece: where they are, or in `scratch`.
    const uint8_t *gather(uint8_t *scratch) const;
    void scatter(const uint8_t *from) const;
};

// Programs poll a message's last byte. Source and target may overlap, within one region.
void copy_last_byte_last(uint8_t *target, const uint8_t *source, uint32_t length);

class Regions {
public:
    Regions() {
        vw_table_init(&keys_.table);
        vw_table_init(&device_keys_.table);
    }
    Regions(const Regions &) = delete;
    Regions &operator=(const Regions &) = delete;
    ~Regions() {
        vw_table_release(&keys_.table);
        vw_table_release(&device_keys_.table);
    }

    void add(RegionSpec spec);
    // These two return the old mapping, so that the caller chooses where it is unmapped.
    std::shared_ptr<uint8_t> replace(uint32_t old_key, RegionSpec spec);
    std::shared_ptr<uint8_t> remove(uint32_t key);

    [[nodiscard]] bool empty() const { return regions_.empty(); }
    [[nodiscard]] const vw_keys &keys() const { return keys_; }
    // False unless each entry lies in a region of `pd` with `access`, and all hold at most `most_bytes`.
    bool resolve(std::span<const uint8_t> written, uint32_t pd, uint32_t access, uint32_t most_bytes,
                 References &references) const;
    // The same among a device's regions. It gives the entries the device's keys, and no `bytes`.
    bool resolve_for_device(std::span<const uint8_t> written, uint32_t pd, uint32_t access, uint32_t most_bytes,
                            References &references) const;
    // For one entry.
    bool translate(vw_sge &sge, uint32_t pd, uint32_t access) const;

private:
    struct Region {
        vw_key key;
        std::shared_ptr<uint8_t> mapping;
        std::optional<uint32_t> device_key;
    };
    vw_keys keys_{};
    vw_keys device_keys_{};                        // apart, since their `bytes` lead nowhere
    std::unordered_map<uint32_t, Region> regions_; // by the upper 24 bits
};

} // namespace verbway
