#include "engine/queue_pair.h"

#include "engine/shard.h"

namespace verbway {

namespace {
constexpr uint32_t kPsnMask = 0xffffff;

template <typename Field> void update(Field &field, std::optional<uint32_t> value, uint32_t mask = UINT32_MAX) {
    if (value) {
        field = static_cast<Field>(*value & mask);
    }
}
} // namespace

QueuePair::QueuePair(Client &owner, const QpSpec &sizes, SharedReceiveQueue *shared_queue)
    : client(owner), spec(sizes), srq(shared_queue), requester(*this, owner), responder(*this, owner) {
    client.endpoint.tenant.qps[spec.qpn] = this;
    client.shard.advance_epoch();
    if (srq != nullptr) {
        ++srq->users;
    }
}

QueuePair::~QueuePair() {
    client.endpoint.tenant.qps.erase(spec.qpn);
    client.shard.advance_epoch();
    if (srq != nullptr) {
        --srq->users;
    }
}

void QueuePair::modify(const QpChange &change) {
    const uint32_t target = change.state.value_or(state);
    if (target == IBV_QPS_RESET) {
        reset();
        return;
    }
    if (target == IBV_QPS_ERR) {
        enter_error();
        return;
    }
    if (state == IBV_QPS_ERR) {
        throw Refusal(EINVAL, "the queue pair is in the error state, so it must be reset first");
    }
    update(attributes.access, change.access);
    update(attributes.qkey, change.qkey);
    update(attributes.peer_qpn, change.destination_qpn);
    update(attributes.timeout, change.timeout, 31);
    update(attributes.retry_count, change.retry_count, 7);
    update(attributes.rnr_retry, change.rnr_retry, 7);
    update(attributes.min_rnr_timer, change.min_rnr_timer, 31);
    if (change.route) {
        attributes.peer = change.route->to;
    }
    peer_epoch_ = 0;
    if (change.receive_psn && !receiving()) {
        responder.start_at(*change.receive_psn & kPsnMask);
    }
    if (change.send_psn && !sending()) {
        requester.start_at(*change.send_psn & kPsnMask);
    }
    const uint32_t before = std::exchange(state, target);
    if (target == IBV_QPS_SQD && before != IBV_QPS_SQD) {
        requester.drain(change.notify_drained);
    }
    requester.wake();
}

QpStatus QueuePair::status() const {
    return {state,
            state == IBV_QPS_SQD && requester.busy(),
            requester.next_psn() & kPsnMask,
            responder.next_psn() & kPsnMask,
            bytes_sent,
            bytes_received};
}

void QueuePair::reset() {
    responder.acknowledge_accepted();
    state = IBV_QPS_RESET;
    attributes = {};
    doom_ = nullptr;
    peer_epoch_ = 0;
    requester.reset();
    responder.reset();
    client.keys.unbind_from(spec.qpn);
}

void QueuePair::enter_error(uint32_t event) {
    if (std::exchange(state, IBV_QPS_ERR) == IBV_QPS_ERR) {
        return;
    }
    if (event != kNoEvent) {
        client.raise(event, spec.qpn);
    }
    client.watch_receives(); // to flush them
    requester.flush();
    responder.acknowledge_accepted();
    responder.flush();
    if (srq != nullptr) {
        client.raise(IBV_EVENT_QP_LAST_WQE_REACHED, spec.qpn);
    }
}

void QueuePair::fail(ibv_wc_status status, const char *reason, uint32_t event) {
    if (state == IBV_QPS_ERR) {
        return;
    }
    enter_error(event);
    client.shard.report(Event::Kind::kQpError, client.id, spec.qpn, status, reason);
}

void QueuePair::fail_later(const char *reason) {
    doom_ = reason;
    client.shard.defer(*this);
}

void QueuePair::run_deferred() {
    responder.send_deferred();
    if (doom_ != nullptr) {
        fail(IBV_WC_LOC_QP_OP_ERR, std::exchange(doom_, nullptr), IBV_EVENT_QP_FATAL);
    }
}

void QueuePair::receive(const Packet &packet, const uint8_t *payload) {
    if (!receiving() || client.endpoint.port_down() || client.failure() != nullptr) {
        return;
    }
    if (datagram() || packet.type == PacketType::kDatagram) {
        if (datagram() && packet.type == PacketType::kDatagram) {
            responder.on_datagram(packet, payload);
        }
        return;
    }
    if (packet.source != attributes.peer.endpoint || packet.source_qpn != attributes.peer_qpn ||
        ((packet.flags & kUnreliable) == 0) != reliable()) {
        return;
    }
    if (packet.type < PacketType::kAck) {
        responder.on_request(packet, payload);
    } else if (sending()) {
        requester.on_answer(packet, payload);
    }
}

Packet QueuePair::packet(PacketType type, uint32_t psn) const {
    Packet packet{};
    packet.type = type;
    packet.flags = spec.type == IBV_QPT_UC ? kUnreliable : 0;
    packet.source = client.endpoint.key;
    packet.destination = attributes.peer.endpoint;
    packet.source_qpn = spec.qpn;
    packet.destination_qpn = attributes.peer_qpn;
    packet.psn = psn;
    return packet;
}

QueuePair *QueuePair::local_peer() {
    if (peer_epoch_ != client.shard.epoch()) {
        peer_epoch_ = client.shard.epoch();
        peer_ = client.shard.find_local(attributes.peer, attributes.peer_qpn);
    }
    return peer_;
}

void QueuePair::send(const Packet &packet, const uint8_t *payload) {
    QueuePair *peer = local_peer();
    if (peer != nullptr && !client.endpoint.impaired()) {
        peer->receive(packet, payload);
    } else {
        client.shard.send(client.endpoint, attributes.peer, packet, payload);
    }
}

} // namespace verbway
