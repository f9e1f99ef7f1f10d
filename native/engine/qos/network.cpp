#include "engine/qos/network.h"

namespace verbway::qos {
namespace {

// An allowance lasts this long, so that small messages seldom take the lock.
constexpr Nanos kLease = 100'000;
// With this much in flight, a sender may be limited by its own window and by the queue that others have built.
constexpr uint64_t kWantingBytes = 32U << 10;

} // namespace

std::shared_ptr<Network::Member> &Network::member(uint32_t tenant) {
    std::shared_ptr<Member> &found = members_[tenant];
    if (!found) {
        found = std::make_shared<Member>();
    }
    return found;
}

void Network::set_policy(uint32_t tenant, const Policy &policy, Nanos now) {
    const std::lock_guard held(lock_);
    Terms &terms = member(tenant)->terms;
    terms.weight = std::clamp<uint32_t>(policy.weight, 1, Scheduler::kMaxWeight);
    terms.latency = policy.latency;
    terms.guarantee.set_rate(policy.least_bytes_per_second, now);
}

void Network::remove_tenant(uint32_t tenant) {
    const std::lock_guard held(lock_);
    members_.erase(tenant);
}

Share::Share(Network &network, uint32_t tenant, uint64_t path) : network_(network), path_key_(path) {
    const std::lock_guard held(network.lock_);
    member_ = network.member(tenant);
    path_ = network.paths_.try_emplace(path, std::make_shared<Bottleneck>()).first->second;
    claim_.emplace(member_->terms);
}

// Claims leave their lists under the lock.
Share::~Share() {
    const std::lock_guard held(network_.lock_);
    want(false, asked_at_);
    network_.host_.forget(in_flight_);
    path_->forget(in_flight_);
    claim_.reset();
    member_.reset();
    if (path_.use_count() == 2) {
        network_.paths_.erase(path_key_);
    }
    path_.reset();
}

uint64_t Share::allowance(Nanos now) {
    if (allowed_ != 0 ? now - asked_at_ < kLease : now < retry_at_) {
        return stretched();
    }
    const std::lock_guard held(network_.lock_);
    report_sent(now);
    const Allowance by_host = network_.host_.allow(member_->claim, now);
    if (by_host.bytes == 0) {
        Bottleneck::excuse(*claim_, by_host.retry_at);
    }
    const Allowance by_path = by_host.bytes == 0 ? by_host : path_->allow(*claim_, now);
    asked_at_ = now;
    allowed_ = std::min(by_host.bytes, by_path.bytes);
    is_free_ = allowed_ == Bottleneck::kMostBytes;
    retry_at_ = allowed_ == 0 ? by_path.retry_at : now;
    return stretched();
}

// One that is not being held may finish its write.
uint64_t Share::stretched() const {
    return allowed_ != 0 && is_free_ ? 2 * Bottleneck::kMostBytes : allowed_;
}

void Share::report(uint64_t in_flight, bool has_more, Nanos now) {
    const bool wants = has_more || in_flight >= kWantingBytes;
    if (wants == wants_ && (wants ? in_flight == in_flight_ && unreported_ == 0 : now - asked_at_ < kLease)) {
        return;
    }
    const std::lock_guard held(network_.lock_);
    report_sent(now);
    want(wants, now);
    if (in_flight < in_flight_) {
        const uint64_t delivered = std::exchange(in_flight_, in_flight) - in_flight;
        network_.host_.delivered(delivered, now);
        path_->delivered(delivered, now);
    }
}

void Share::report_sent(Nanos now) {
    const uint64_t bytes = std::exchange(unreported_, 0);
    if (bytes == 0) {
        return;
    }
    in_flight_ += bytes;
    network_.host_.sent(member_->claim, bytes, now);
    path_->sent(*claim_, bytes, now);
    if (member_->terms.guarantee.owes(now)) {
        member_->terms.guarantee.take(bytes, now);
    }
}

void Share::want(bool wants, Nanos now) {
    if (std::exchange(wants_, wants) != wants) {
        network_.host_.want(member_->claim, wants, now);
        path_->want(*claim_, wants, now);
    }
}

} // namespace verbway::qos
