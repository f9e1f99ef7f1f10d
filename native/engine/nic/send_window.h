// The requests that one QP has on the device. An honest library keeps within these bounds by its own count.
#pragma once

#include <cstdint>
#include <vector>

#include "abi/device.h"
#include "engine/nic/device_share.h"

namespace verbway::nic {

class SendWindow {
public:
    SendWindow(uint32_t depth, DeviceShare &share) : share_(share), lengths_(depth) {}
    SendWindow(const SendWindow &) = delete;
    SendWindow &operator=(const SendWindow &) = delete;
    ~SendWindow() { clear(); }

    [[nodiscard]] uint32_t size() const { return size_; }
    [[nodiscard]] bool empty() const { return size_ == 0; }
    [[nodiscard]] bool admits(uint32_t psn) const {
        return size_ < lengths_.size() && bytes_ < VW_DEVICE_WINDOW_BYTES && (empty() || psn == oldest_psn_ + size_);
    }

    void add(uint32_t psn, uint32_t length) {
        oldest_psn_ = psn - size_;
        lengths_[(oldest_ + size_++) % lengths_.size()] = length;
        bytes_ += length;
        share_.posted(length);
    }

    // Ends `psn` and all before it. False if it is not on the device.
    bool complete(uint32_t psn) {
        if (psn - oldest_psn_ >= size_) {
            return false;
        }
        const uint64_t before = bytes_;
        for (; oldest_psn_ != psn + 1; ++oldest_psn_, --size_) {
            bytes_ -= lengths_[oldest_];
            oldest_ = (oldest_ + 1) % lengths_.size();
        }
        share_.ended(before - bytes_);
        return true;
    }

    void clear() {
        share_.ended(std::exchange(bytes_, 0));
        size_ = 0;
    }

private:
    DeviceShare &share_;
    std::vector<uint32_t> lengths_;
    uint64_t bytes_ = 0;
    uint32_t oldest_ = 0;
    uint32_t oldest_psn_ = 0;
    uint32_t size_ = 0;
};

} // namespace verbway::nic
