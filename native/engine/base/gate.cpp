#include "engine/base/gate.h"

namespace verbway {

namespace {
constexpr uint32_t kLeastShareBytes = VW_CHUNK_BYTES / 4;
// A packet that moves no more than this may pass those that wait for the window.
constexpr uint64_t kPassingBytes = sizeof(vw_packet) + sizeof(vw_envelope) + VW_MTU_BYTES;
constexpr double kShareStep = 9.0 / 8;
// The first may have begun before the READ, and the second covers a responder that had to be woken.
constexpr uint32_t kIdleRoundsOfAClaim = 3;
} // namespace

// While others wait, small packets that pass them get half of what drains. With more, the window would never open.
Exit::Room Gate::room(const vw_packet &packet) {
    if (is_ample()) {
        return Room::kFree;
    }
    was_full_ = true;
    if (!is_within_reserve()) {
        return Room::kFull;
    }
    const uint64_t bytes =
        uint64_t{packet.type == VW_READ ? packet.message_bytes : packet.payload_bytes} + sizeof packet;
    if (bytes > kPassingBytes) {
        return Room::kReserved;
    }
    // One that its sender has gone back to has already waited.
    if (has_waiters() && bytes > small_allowance_ && (packet.flags & VW_RESTART) == 0) {
        return Room::kFull;
    }
    small_allowance_ -= std::min(small_allowance_, bytes);
    return Room::kFree;
}

void Gate::set_window(uint32_t bytes) {
    if (std::exchange(window_, bytes) < bytes) {
        drained(0);
    }
}

void Gate::set_backed_up(bool is_backed_up) {
    if (std::exchange(is_backed_up_, is_backed_up) && !is_backed_up) {
        drained(0);
    }
}

void Gate::release(uint64_t bytes) {
    if (bytes == 0) {
        return;
    }
    used_ -= std::min(used_, bytes);
    small_allowance_ = std::min<uint64_t>(small_allowance_ + bytes / 2, VW_CHUNK_BYTES);
    if ((released_ += bytes) >= window_ / 4) {
        const bool is_short = std::exchange(was_full_, false) || has_waiters();
        const double least = kLeastShareBytes / static_cast<double>(window_);
        share_ = std::min(std::max(is_short ? share_ / kShareStep : share_ * kShareStep, least), 1.0);
        released_ = 0;
    }
    drained(bytes);
}

uint32_t Gate::share() const {
    return std::max(static_cast<uint32_t>(share_ * static_cast<double>(window_)), kLeastShareBytes);
}

void Gate::claim(Claim &claim, const vw_packet &read) {
    // A requester that goes back asks again for all that follows.
    if (vw_psn_before(read.psn, claim.next_psn_)) {
        claim.give_up();
    }
    if (claim.gate_ == nullptr) {
        claim.gate_ = this;
        claim.idle_rounds_ = 0;
        claims_.push_back(claim.node_);
    }
    const uint32_t bytes = vw_is_chunk(&read) ? vw_chunk_bytes(&read) : 0;
    claim.next_psn_ = read.psn + 1;
    claim.bytes_ += bytes;
    take(bytes);
}

void Gate::Claim::settle(uint32_t bytes) {
    if (gate_ == nullptr) {
        return;
    }
    const uint64_t settled = std::min<uint64_t>(bytes_, bytes);
    bytes_ -= settled;
    idle_rounds_ = 0;
    gate_->release(settled);
    if (bytes_ == 0) {
        give_up();
    }
}

// Those who wait are called after the next round trip.
void Gate::Claim::give_up() {
    if (Gate *gate = std::exchange(gate_, nullptr)) {
        gate->used_ -= std::exchange(bytes_, 0);
        node_.unlink();
    }
}

void Gate::age_claims() {
    claims_.for_each([](Claim &claim) {
        if (++claim.idle_rounds_ >= kIdleRoundsOfAClaim) {
            claim.give_up();
        }
    });
    drained(0);
}

void Gate::reset() {
    claims_.for_each([](Claim &claim) { claim.give_up(); });
    used_ = released_ = 0;
    share_ = 1;
    was_full_ = is_backed_up_ = false;
    release_waiters();
}

} // namespace verbway
