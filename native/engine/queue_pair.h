// A queue pair: its attributes and state, and its two halves.
#pragma once

#include "engine/requester.h"
#include "engine/responder.h"

namespace verbway {

class QueuePair {
public:
    static constexpr uint32_t kNoEvent = UINT32_MAX;

    QueuePair(Client &owner, const QpSpec &sizes, SharedReceiveQueue *shared_queue);
    QueuePair(const QueuePair &) = delete;
    QueuePair &operator=(const QueuePair &) = delete;
    ~QueuePair();

    void modify(const QpChange &change);
    [[nodiscard]] QpStatus status() const;
    // Discards all requests without completions.
    void reset();

    // Moves to the error state and flushes.
    void enter_error(uint32_t event = kNoEvent);
    // The same, and tells the router. `reason` is a literal.
    void fail(ibv_wc_status status, const char *reason, uint32_t event = kNoEvent);
    // The same with IBV_EVENT_QP_FATAL, at the end of this round.
    void fail_later(const char *reason);
    // Does what was put off until the end of the round.
    void run_deferred();

    // Takes any packet, and drops those that are not from its peer.
    void receive(const Packet &packet, const uint8_t *payload);
    // A packet with this QP's and its peer's addresses.
    [[nodiscard]] Packet packet(PacketType type, uint32_t psn) const;
    void send(const Packet &packet, const uint8_t *payload);
    // The peer, if it is on this thread.
    QueuePair *local_peer();

    [[nodiscard]] bool reliable() const { return spec.type == IBV_QPT_RC; }
    [[nodiscard]] bool datagram() const { return spec.type == IBV_QPT_UD; }
    [[nodiscard]] bool sending() const { return state == IBV_QPS_RTS || state == IBV_QPS_SQD; }
    [[nodiscard]] bool receiving() const { return state == IBV_QPS_RTR || sending(); }
    [[nodiscard]] KeyUser key_user() const { return {spec.pd, spec.qpn}; }

    Client &client;
    const QpSpec spec;
    SharedReceiveQueue *const srq;
    uint32_t state = IBV_QPS_RESET;
    struct Attributes {
        Destination peer;
        uint32_t peer_qpn = 0;
        uint32_t access = 0;
        uint32_t qkey = 0;
        uint8_t timeout = 0;
        uint8_t retry_count = 0;
        uint8_t rnr_retry = 0;
        uint8_t min_rnr_timer = 0;
    } attributes;
    uint64_t bytes_sent = 0;
    uint64_t bytes_received = 0;

    Requester requester;
    Responder responder;
    ListNode<QueuePair> waiting{this};  // for room in a client or a channel
    ListNode<QueuePair> deferred{this}; // for the end of the round

private:
    const char *doom_ = nullptr;
    QueuePair *peer_ = nullptr;
    uint64_t peer_epoch_ = 0; // Shard::epoch when `peer_` was looked up
};

} // namespace verbway
