#include "engine/qos/bottleneck.h"

#include <limits>
#include <utility>

namespace verbway::qos {
namespace {

constexpr Nanos kReviewInterval = 250'000;
constexpr Nanos kRetryPerHeld = 5'000; // so that asking takes a bounded share of the CPU
constexpr Nanos kGap = 1'000'000;      // a shorter one is part of the traffic
constexpr Nanos kSteady = 10'000'000;
constexpr Nanos kActive = 250'000'000;
// A sender may be this far ahead, so that the other is never without work while it waits to ask again.
constexpr Nanos kSlack = 2'000'000;
// What one sender had too much is remembered up to the first, and is made good within the second.
constexpr Nanos kLongestExcess = 100'000'000;
constexpr Nanos kLongestRepayment = 1'000'000'000;
constexpr double kNobody = std::numeric_limits<double>::infinity();

} // namespace

double Bottleneck::slack_bytes() const {
    return std::max<double>(capacity_.bytes_in(kSlack), kMostBytes);
}

Allowance Bottleneck::allow(Claim &claim, Nanos now) {
    if (now - reviewed_at_ >= kReviewInterval) {
        review(now);
    }
    const auto is_near = [&](double floor) { return (claim.service_ - floor) * claim.terms_.weight <= slack_bytes(); };
    if (!capacity_.is_known() || !claim.was_measured_ || claim.terms_.guarantee.owes(now) ||
        (!paces_all_ && is_near(claim.others_floor_))) {
        return {kMostBytes, now};
    }
    const uint64_t spare = is_near(held_floor_) ? capacity_.spare(now) : 0;
    const Nanos soonest = now + kRetryPerHeld * held_;
    const Nanos ready_at = capacity_.spare_at() > now ? capacity_.spare_at() : kNever;
    const Nanos retry_at = std::max(soonest, std::min(ready_at, now + kReviewInterval));
    if (spare == 0) {
        claim.held_until_ = retry_at + kGap;
    }
    return {std::min(spare, kMostBytes), retry_at};
}

void Bottleneck::excuse(Claim &claim, Nanos until) {
    claim.excused_until_ = until + kGap;
}

// Nobody saves up share while it does not want any.
void Bottleneck::join(Claim &claim, Nanos now) {
    if (active_.empty()) {
        reviewed_at_ = now;
    }
    if (claim.wanting_ == 0 && now >= claim.wanted_until_ && !claim.is_steady_) {
        claim.service_ = floor_;
    }
    if (!claim.active_.linked()) {
        active_.push_back(claim.active_);
    }
}

void Bottleneck::sent(Claim &claim, uint64_t bytes, Nanos now) {
    join(claim, now);
    claim.sent_at_ = now;
    claim.service_ += claim.terms_.guarantee.owes(now) ? 0 : static_cast<double>(bytes) / claim.terms_.weight;
    capacity_.sent(bytes, now);
}

void Bottleneck::want(Claim &claim, bool wants, Nanos now) {
    if (now - reviewed_at_ >= kReviewInterval) {
        review(now);
    }
    join(claim, now);
    claim.wanting_ += wants ? 1 : -1;
    claim.wanted_until_ = now + kGap;
}

void Bottleneck::review(Nanos now) {
    const Nanos elapsed = now - std::exchange(reviewed_at_, now);
    double floor = kNobody;
    double next_floor = kNobody;
    uint32_t steady = 0;
    bool has_guarantee = false;
    bool has_unmeasured = false;
    bool has_priority = false;
    held_floor_ = kNobody;
    held_ = 0;
    bound_lag();
    active_.for_each([&](Claim &claim) {
        const bool wants = claim.wanting_ != 0 || now < claim.wanted_until_;
        claim.eagerness_ = std::clamp(claim.eagerness_ + (wants ? elapsed : -elapsed), Nanos{0}, 2 * kSteady);
        claim.is_steady_ = claim.eagerness_ >= kSteady;
        claim.was_measured_ = claim.was_measured_ && claim.is_steady_;
        steady += claim.is_steady_ ? 1 : 0;
        has_guarantee = has_guarantee || (claim.is_steady_ && claim.terms_.guarantee.has_rate());
        has_unmeasured = has_unmeasured || claim.is_steady_ != claim.was_measured_;
        has_priority = has_priority || (claim.terms_.latency && !claim.is_steady_);
        if (wants && now >= claim.excused_until_) {
            next_floor = std::min(next_floor, std::max(floor, claim.service_));
            floor = std::min(floor, claim.service_);
        }
        if (now < claim.held_until_) {
            held_floor_ = std::min(held_floor_, claim.service_);
            ++held_;
        }
        if (!wants && claim.eagerness_ == 0 && now - claim.sent_at_ >= kActive) {
            claim.active_.unlink();
        }
    });
    floor_ = floor != kNobody ? floor : floor_;
    active_.for_each([&](Claim &claim) { claim.others_floor_ = claim.service_ == floor ? next_floor : floor; });
    paces_all_ = has_priority || (has_guarantee && steady > 1);
    capacity_.keep_clear(has_priority, now);
    if (steady != 0 && capacity_.tend(now, has_unmeasured)) {
        active_.for_each([](Claim &claim) { claim.was_measured_ = claim.is_steady_; });
    }
}

// One that has been slow elsewhere does not then get the network to itself.
void Bottleneck::bound_lag() {
    const Claim *top = nullptr;
    active_.for_each([&](const Claim &claim) {
        top = claim.is_steady_ && (top == nullptr || claim.service_ > top->service_) ? &claim : top;
    });
    if (top == nullptr) {
        return;
    }
    const double weight = top->terms_.weight;
    active_.for_each([&](Claim &claim) {
        const double memory = std::min(capacity_.bytes_in(kLongestExcess) / weight,
                                       capacity_.bytes_in(kLongestRepayment) / claim.terms_.weight);
        claim.service_ = std::max(claim.service_, top->service_ - memory - 2 * slack_bytes() / weight);
    });
}

} // namespace verbway::qos
