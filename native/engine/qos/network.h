// The host's way out, which all engine threads share. Every link passes two bottlenecks: the host's own, where a tenant
// counts once however many links it has, and that of the path to the other host.
#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <unordered_map>
#include <utility>

#include "engine/qos/bottleneck.h"
#include "engine/qos/scheduler.h"

namespace verbway::qos {

class Network {
public:
    void set_policy(uint32_t tenant, const Policy &policy, Nanos now);
    void remove_tenant(uint32_t tenant);

private:
    friend class Share;
    struct Member {
        Terms terms;
        Claim claim{terms};
    };
    std::shared_ptr<Member> &member(uint32_t tenant);

    std::mutex lock_;
    Bottleneck host_;
    std::unordered_map<uint32_t, std::shared_ptr<Member>> members_;
    std::unordered_map<uint64_t, std::shared_ptr<Bottleneck>> paths_;
};

// One connection's part of it, for one thread to use.
class Share {
public:
    // `path` is the same for all links to one host.
    Share(Network &network, uint32_t tenant, uint64_t path);
    Share(const Share &) = delete;
    Share &operator=(const Share &) = delete;
    ~Share();

    // How much it may send now. If nothing, ask again at `retry_at`.
    uint64_t allowance(Nanos now);
    [[nodiscard]] Nanos retry_at() const { return retry_at_; }
    void sent(uint64_t bytes) {
        unreported_ += bytes;
        allowed_ -= std::min(allowed_, bytes);
    }
    // After sending, and after word from the other end: what is still in flight, and whether more is waiting.
    void report(uint64_t in_flight, bool has_more, Nanos now);

private:
    [[nodiscard]] uint64_t stretched() const;
    void report_sent(Nanos now);
    void want(bool wants, Nanos now);

    Network &network_;
    const uint64_t path_key_;
    std::shared_ptr<Network::Member> member_;
    std::shared_ptr<Bottleneck> path_;
    std::optional<Claim> claim_; // at the path
    uint64_t allowed_ = 0;
    uint64_t unreported_ = 0;
    uint64_t in_flight_ = 0; // as the bottlenecks know it
    Nanos asked_at_ = 0;
    Nanos retry_at_ = 0;
    bool wants_ = false;
    bool is_free_ = false;
};

} // namespace verbway::qos
