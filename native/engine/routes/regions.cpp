#include "engine/routes/regions.h"

#include <algorithm>
#include <atomic>
#include <cstring>

#include "engine/base/types.h"

namespace verbway {

namespace {

// Copies a list, and has `check` pass each entry.
template <typename Check>
bool take_list(std::span<const uint8_t> written, uint32_t most_bytes, References &references, Check check) {
    if (written.size() > sizeof(references.list) || written.size() % sizeof(vw_sge) != 0) {
        return false;
    }
    std::memcpy(references.list.data(), written.data(), written.size());
    __asm__ volatile("" : "+m"(references.list)); // the copy is checked and used, not the client's memory
    references.count = static_cast<uint32_t>(written.size() / sizeof(vw_sge));
    references.length = 0;
    for (uint32_t index = 0; index < references.count; ++index) {
        const uint32_t length = references.list[index].length;
        // Some devices read a length of 0 as 2 GiB.
        if (length == 0 || length > most_bytes - references.length || !check(index)) {
            return false;
        }
        references.length += length;
    }
    return true;
}

} // namespace

void copy_last_byte_last(uint8_t *target, const uint8_t *source, uint32_t length) {
    if (uint64_t word; length == sizeof(word) && reinterpret_cast<uintptr_t>(target) % sizeof(word) == 0) {
        std::memcpy(&word, source, sizeof(word)); // an atomic write lands whole
        std::atomic_ref<uint64_t>(*reinterpret_cast<uint64_t *>(target)).store(word, std::memory_order_release);
    } else if (length != 0) {
        const uint8_t last = source[length - 1];
        std::memmove(target, source, length - 1);
        std::atomic_ref<uint8_t>(target[length - 1]).store(last, std::memory_order_release);
    }
}

const uint8_t *References::gather(uint8_t *scratch) const {
    if (count == 1) {
        return bytes[0];
    }
    uint8_t *end = scratch;
    for (uint32_t index = 0; index < count; ++index) {
        end = std::copy_n(bytes[index], list[index].length, end);
    }
    return scratch;
}

void References::scatter(const uint8_t *from) const {
    for (uint32_t index = 0; index < count; from += list[index++].length) {
        copy_last_byte_last(bytes[index], from, list[index].length);
    }
}

void Regions::add(RegionSpec spec) {
    auto [place, added] = regions_.try_emplace(spec.key >> 8);
    if (!added) {
        throw Refusal(EEXIST, "the key is in use");
    }
    vw_key &key = place->second.key;
    key.key = spec.key;
    key.pd = spec.pd;
    key.access = spec.access;
    key.iova = spec.iova;
    key.length = spec.bytes || spec.device_key ? spec.length : 0;
    key.bytes = spec.device_key ? reinterpret_cast<uint8_t *>(&key) : spec.bytes.get();
    place->second.device_key = spec.device_key;
    place->second.mapping = std::move(spec.bytes);
    vw_keys_add(spec.device_key ? &device_keys_ : &keys_, &key);
}

std::shared_ptr<uint8_t> Regions::replace(uint32_t old_key, RegionSpec spec) {
    if (old_key >> 8 != spec.key >> 8) {
        add(std::move(spec));
        return remove(old_key);
    }
    std::shared_ptr<uint8_t> old = remove(old_key);
    add(std::move(spec));
    return old;
}

std::shared_ptr<uint8_t> Regions::remove(uint32_t key) {
    auto node = regions_.extract(key >> 8);
    if (node.empty()) {
        throw Refusal(ENOENT, "no region has this key");
    }
    vw_keys_remove(node.mapped().device_key ? &device_keys_ : &keys_, &node.mapped().key);
    return std::move(node.mapped().mapping);
}

bool Regions::resolve(std::span<const uint8_t> written, uint32_t pd, uint32_t access, uint32_t most_bytes,
                      References &references) const {
    return take_list(written, most_bytes, references, [&](uint32_t index) {
        return (references.bytes[index] = vw_keys_local(&keys_, &references.list[index], pd, access)) != nullptr;
    });
}

bool Regions::resolve_for_device(std::span<const uint8_t> written, uint32_t pd, uint32_t access, uint32_t most_bytes,
                                 References &references) const {
    return take_list(written, most_bytes, references,
                     [&](uint32_t index) { return translate(references.list[index], pd, access); });
}

bool Regions::translate(vw_sge &sge, uint32_t pd, uint32_t access) const {
    if (vw_keys_local(&device_keys_, &sge, pd, access) == nullptr) {
        return false;
    }
    sge.key = regions_.find(sge.key >> 8)->second.device_key.value_or(0);
    return true;
}

} // namespace verbway
