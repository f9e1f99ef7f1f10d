// Holds a connection's bytes back while its tenant is ahead of its share of the network.
#pragma once

#include "engine/link/stream.h"
#include "engine/qos/network.h"

namespace verbway::link {

class Pacer final : private Task {
public:
    // `owner` hears when a write that was cut short is worth trying again.
    Pacer(Loop &loop, Stream::Owner &owner, qos::Network &network, TenantId tenant, uint64_t path)
        : loop_(loop), owner_(owner), share_(network, tenant, path) {}
    Pacer(const Pacer &) = delete;
    Pacer &operator=(const Pacer &) = delete;
    ~Pacer() override { loop_.forget(*this); }

    size_t write(Stream &stream, ConstBytes head, ConstBytes body, bool more) {
        const size_t allowed = share_.allowance(now());
        const bool is_cut = allowed < head.size() + body.size();
        if (is_cut) {
            head = head.first(std::min(head.size(), allowed));
            body = body.first(allowed - head.size());
        }
        const size_t taken = allowed == 0 ? 0 : stream.write(head, body, more && !is_cut);
        // A stream that is full says itself when it has room.
        if (is_cut && taken == allowed) {
            loop_.defer_until(*this, share_.retry_at());
        }
        sent(taken);
        return taken;
    }

    // For bytes that take another way.
    bool allows(size_t bytes) { return share_.allowance(now()) >= bytes; }
    void sent(size_t bytes) {
        sent_ += bytes;
        share_.sent(bytes);
    }

    // The peer has read this much since the connection began.
    void note_arrived(uint64_t bytes) { arrived_ = std::clamp(bytes, arrived_, sent_); }
    [[nodiscard]] uint64_t in_flight() const { return sent_ - arrived_; }
    // In each of the link's turns.
    void report(bool has_more) { share_.report(in_flight(), has_more, now()); }

private:
    [[nodiscard]] qos::Nanos now() const { return static_cast<qos::Nanos>(loop_.now()); }
    void on_turn() override { owner_.on_writable(); }

    Loop &loop_;
    Stream::Owner &owner_;
    qos::Share share_;
    uint64_t sent_ = 0;
    uint64_t arrived_ = 0;
};

} // namespace verbway::link
