// Whose datagrams each link may bring. A connected QP has a route that says whom it hears; a UD one has only this.
#pragma once

#include <deque>
#include <functional>
#include <unordered_map>
#include <vector>

#include "engine/base/carrier.h"
#include "engine/base/loop.h"

namespace verbway {

struct RemoteSender {
    EndpointKey endpoint;
    Gid gid;
    auto operator<=>(const RemoteSender &) const = default;
};

struct LinkSenders {
    std::vector<RemoteSender> senders;
    bool multicast = false; // groups do not reach across tenants
};

// Every datagram given to this has a whole vw_envelope.
class Senders final : private Timer {
public:
    // A new endpoint's datagram can outrun the store's news of it, so one from an unknown sender waits this long.
    static constexpr Nanoseconds kPatience = 5000 * kMillisecond;
    static constexpr size_t kMostWaitingBytes = 256U << 10; // for a link

    using Outcome = std::function<void(TenantId, LinkId, const Frame &, const uint8_t *payload, bool allowed)>;
    Senders(Loop &loop, Outcome outcome) : loop_(loop), outcome_(std::move(outcome)) {}

    // Replaces the link's senders.
    void set(LinkId link, LinkSenders allowed);
    [[nodiscard]] bool allows(LinkId link, const Frame &frame, const uint8_t *payload) const;
    // For one that is not allowed. Its outcome comes later, or at once if there is no room.
    void hold(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload);

private:
    struct Held {
        Nanoseconds until;
        TenantId tenant;
        Frame frame;
        std::vector<uint8_t> payload;
    };
    struct Queue {
        std::deque<Held> held;
        size_t bytes = 0;
    };

    void on_timer() override;
    void settle(LinkId link, Queue &queue);

    Loop &loop_;
    Outcome outcome_;
    std::unordered_map<LinkId, LinkSenders> allowed_; // sorted
    std::unordered_map<LinkId, Queue> waiting_;
};

} // namespace verbway
