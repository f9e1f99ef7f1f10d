#include "engine/keys.h"

#include <algorithm>

namespace verbway {

namespace {
constexpr uint32_t kRemoteChange = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC;
constexpr uint32_t kRemoteAccess = kRemoteChange | IBV_ACCESS_REMOTE_READ;
} // namespace

KeyTable::Entry &KeyTable::add(uint32_t key) {
    auto [place, added] = entries_.try_emplace(index_of(key));
    if (!added) {
        throw Refusal(EEXIST, "the key is in use");
    }
    return place->second;
}

KeyTable::Entry &KeyTable::removable(uint32_t key) {
    auto place = entries_.find(index_of(key));
    if (place == entries_.end()) {
        throw Refusal(ENOENT, "no region or window has this key");
    }
    if (place->second.windows != 0) {
        throw Refusal(EBUSY, "a memory window is still bound to the region");
    }
    return place->second;
}

void KeyTable::add_region(RegionSpec spec) {
    Entry &entry = add(spec.key);
    entry.direct = spec.direct.get();
    entry.range = std::move(spec);
}

void KeyTable::add_window(uint32_t key, uint32_t pd, uint32_t type) {
    if (type != IBV_MW_TYPE_1 && type != IBV_MW_TYPE_2) {
        throw Refusal(EINVAL, "a memory window has type 1 or 2");
    }
    Entry &entry = add(key);
    entry.range.key = key;
    entry.range.pd = pd;
    entry.window_type = type;
}

std::shared_ptr<uint8_t> KeyTable::replace_region(uint32_t old_key, RegionSpec spec) {
    Entry &old = removable(old_key);
    if (old.window_type != 0) {
        throw Refusal(EINVAL, "the key belongs to a memory window");
    }
    if (index_of(old_key) != index_of(spec.key)) {
        add_region(std::move(spec));
        return remove(old_key);
    }
    old.direct = spec.direct.get();
    return std::exchange(old.range, std::move(spec)).direct;
}

std::shared_ptr<uint8_t> KeyTable::remove(uint32_t key) {
    Entry &entry = removable(key);
    unbind(entry);
    std::shared_ptr<uint8_t> mapping = std::move(entry.range.direct);
    recent_ = nullptr;
    entries_.erase(index_of(key));
    return mapping;
}

KeyTable::Entry *KeyTable::find(uint32_t key, uint32_t pd) {
    if (recent_ == nullptr || recent_->range.key != key) {
        auto place = entries_.find(index_of(key));
        if (place == entries_.end() || place->second.range.key != key) {
            return nullptr;
        }
        recent_ = &place->second;
    }
    return recent_->range.pd == pd ? recent_ : nullptr;
}

bool KeyTable::covers(const Entry &entry, uint64_t iova, uint64_t length) {
    const RegionSpec &range = entry.range;
    return iova >= range.iova && length <= range.length && iova - range.iova <= range.length - length;
}

Piece KeyTable::piece_of(const Entry &entry, uint64_t iova, uint32_t length) {
    const uint64_t offset = iova - entry.range.iova;
    return {entry.range.address + offset, entry.direct == nullptr ? nullptr : entry.direct + offset, length};
}

bool KeyTable::find_local(std::span<const vw_sge> sges, uint32_t pd, uint32_t access, uint32_t offset, uint32_t length,
                          Pieces &pieces) {
    pieces.count = 0;
    pieces.direct = true;
    for (const vw_sge &sge : sges) {
        if (sge.length == 0) {
            continue;
        }
        const Entry *entry = find(sge.key, pd);
        if (entry == nullptr || entry->window_type != 0 || (entry->range.access & access) != access ||
            !covers(*entry, sge.address, sge.length)) {
            return false;
        }
        if (offset >= sge.length) {
            offset -= sge.length;
        } else if (length != 0) {
            const uint32_t taken = std::min(length, sge.length - offset);
            pieces.items[pieces.count++] = piece_of(*entry, sge.address + offset, taken);
            pieces.direct = pieces.direct && entry->direct != nullptr;
            length -= taken;
            offset = 0;
        }
    }
    return length == 0;
}

bool KeyTable::find_remote(uint32_t key, KeyUser user, uint32_t access, uint64_t iova, uint32_t length, Piece &piece) {
    const Entry *entry = find(key, user.pd);
    if (entry == nullptr || (entry->range.access & access) != access || !covers(*entry, iova, length) ||
        (entry->window_type == IBV_MW_TYPE_2 && entry->qpn != user.qpn)) {
        return false;
    }
    piece = piece_of(*entry, iova, length);
    return true;
}

bool KeyTable::bind(uint32_t window_key, const vw_bind &bind, KeyUser user) {
    auto place = entries_.find(index_of(window_key));
    if (place == entries_.end()) {
        return false;
    }
    Entry &window = place->second;
    const bool zero_based = (bind.access & IBV_ACCESS_ZERO_BASED) != 0;
    if (window.window_type == 0 || window.window_type != bind.window_type || window.range.pd != user.pd) {
        return false;
    }
    // Only type 2 can be zero-based; only type 1 can be bound again, or unbound by an empty bind.
    if (window.window_type == IBV_MW_TYPE_1 ? zero_based : window.region != nullptr || bind.length == 0) {
        return false;
    }
    Entry *region = nullptr;
    if (bind.length != 0) {
        region = find(bind.region_key, user.pd);
        const uint32_t needed = IBV_ACCESS_MW_BIND | ((bind.access & kRemoteChange) != 0 ? IBV_ACCESS_LOCAL_WRITE : 0);
        if (region == nullptr || region->window_type != 0 || (region->range.access & needed) != needed ||
            !covers(*region, bind.address, bind.length)) {
            return false;
        }
    }
    unbind(window);
    window.range.key = (index_of(window_key) << 8) | (bind.new_key & 0xff);
    if (region != nullptr) {
        const Piece start = piece_of(*region, bind.address, 0);
        window.range.address = start.address;
        window.direct = start.direct;
        window.range.length = bind.length;
        window.range.iova = zero_based ? 0 : bind.address;
        window.range.access = bind.access & kRemoteAccess;
        window.region = region;
        window.qpn = user.qpn;
        ++region->windows;
        ++bound_windows_;
    }
    return true;
}

bool KeyTable::invalidate(uint32_t key, KeyUser user) {
    Entry *window = find(key, user.pd);
    if (window == nullptr || window->window_type != IBV_MW_TYPE_2) {
        return false;
    }
    unbind(*window);
    return true;
}

void KeyTable::unbind(Entry &window) {
    if (window.region == nullptr) {
        return;
    }
    --window.region->windows;
    --bound_windows_;
    window.region = nullptr;
    window.direct = nullptr;
    window.range.access = 0;
    window.range.length = 0;
}

void KeyTable::unbind_from(uint32_t qpn) {
    if (bound_windows_ == 0) {
        return;
    }
    for (auto &[index, entry] : entries_) {
        if (entry.window_type == IBV_MW_TYPE_2 && entry.qpn == qpn) {
            unbind(entry);
        }
    }
}

} // namespace verbway
