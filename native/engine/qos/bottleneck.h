// Shares a stretch of network by weight among the senders that keep it busy.
//
// Whoever is furthest behind its share always sends, so the network is never idle for our sake. Those ahead get only
// the capacity that it leaves: none if they really share a bottleneck, and all that they had if it is slow elsewhere.
// A sender that does not keep it busy is never held, nor is one within its guarantee. Those two must not find a long
// queue, so beside a guarantee or a priority nobody else exceeds the capacity.
#pragma once

#include "engine/base/list.h"
#include "engine/qos/capacity.h"

namespace verbway::qos {

struct Terms {
    uint32_t weight = 1;
    bool latency = false;
    TokenBucket guarantee; // what is sent within it costs no share
};

// One sender's place at a bottleneck.
class Claim {
public:
    explicit Claim(const Terms &terms) : terms_(terms) {}

private:
    friend class Bottleneck;

    const Terms &terms_;
    ListNode<Claim> active_{this};
    double service_ = 0;      // bytes sent, divided by weight
    double others_floor_ = 0; // the least service of the others that want
    uint32_t wanting_ = 0;    // its links that have much to send, or much in flight
    Nanos wanted_until_ = 0;
    Nanos held_until_ = 0;
    Nanos excused_until_ = 0;
    Nanos sent_at_ = 0;
    Nanos eagerness_ = 0; // rises while it wants, and falls while it does not
    bool is_steady_ = false;
    bool was_measured_ = false;
};

struct Allowance {
    uint64_t bytes;
    Nanos retry_at; // if there are none
};

class Bottleneck {
public:
    static constexpr uint64_t kMostBytes = 128U << 10;

    Allowance allow(Claim &claim, Nanos now);
    void sent(Claim &claim, uint64_t bytes, Nanos now);
    void delivered(uint64_t bytes, Nanos now) { capacity_.delivered(bytes, now); }
    void forget(uint64_t bytes) { capacity_.forget(bytes); }
    // One of its links begins or ceases to want.
    void want(Claim &claim, bool wants, Nanos now);
    // It is held elsewhere until then, so nobody waits for it here.
    static void excuse(Claim &claim, Nanos until);

private:
    void join(Claim &claim, Nanos now);
    void review(Nanos now);
    void bound_lag();
    [[nodiscard]] double slack_bytes() const;

    Capacity capacity_;
    List<Claim> active_;
    Nanos reviewed_at_ = 0;
    double floor_ = 0;      // the least service of those that want
    double held_floor_ = 0; // and of those that are held
    uint32_t held_ = 0;
    bool paces_all_ = false;
};

} // namespace verbway::qos
