#include "engine/nic/offload.h"

#include "engine/routes/ingress.h"

namespace verbway::nic {

void Offload::add_shared_queue(const SrqSpec &spec, const Srq &real) {
    if (!shared_queues_.try_emplace(spec.id, real, spec, ++incarnations_).second) {
        throw Refusal(EEXIST, "the shared receive queue's id is in use");
    }
}

void Offload::remove_shared_queue(uint32_t id) {
    auto place = shared_queues_.find(id);
    if (place == shared_queues_.end() || place->second.users != 0) {
        throw Refusal(EBUSY, "the shared receive queue is unknown or in use");
    }
    shared_queues_.erase(place);
}

void Offload::add_connection(const ConnectionSpec &spec, const Qp &real, const Cq &cq) {
    auto shared = shared_queues_.find(spec.srq);
    if (connections_.contains(spec.qpn) || (spec.srq != 0 && shared == shared_queues_.end())) {
        throw Refusal(EINVAL, "the queue pair's number is in use, or its shared receive queue is unknown");
    }
    Poller &poller = pollers_.try_emplace(cq.get(), loop_, client_.port, cq).first->second;
    connections_.try_emplace(spec.qpn, loop_, scheduler_, share_, client_, spec, real, poller,
                             spec.srq == 0 ? nullptr : &shared->second, incarnations_);
}

void Offload::remove_connection(uint32_t qpn) {
    connection(qpn).drain();
    connections_.erase(qpn);
    std::erase_if(pollers_, [](const auto &entry) { return entry.second.sinks.empty(); });
}

Connection &Offload::connection(uint32_t qpn) {
    auto place = connections_.find(qpn);
    if (place == connections_.end()) {
        throw Refusal(ENOENT, "there is no such queue pair on the device");
    }
    return place->second;
}

bool Offload::post_shared(const vw_packet &packet, const uint8_t *payload) {
    auto place = shared_queues_.find(packet.key);
    if (place != shared_queues_.end() &&
        !place->second.post(packet.address, {payload, packet.payload_bytes}, client_.regions)) {
        client_.port.fail("it posted a receive that its shared receive queue cannot hold");
    }
    return place != shared_queues_.end();
}

Taken Offload::take(vw_lane lane, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) {
    const bool is_receive = lane == VW_LANE_ANSWERS && packet.type == VW_POST_RECEIVE;
    auto place = connections_.find(packet.source_qpn);
    Connection *connection =
        place != connections_.end() && place->second.epoch() == packet.epoch ? &place->second : nullptr;
    bool taken = false;
    if (is_receive) {
        taken = packet.key != 0 ? post_shared(packet, payload)
                                : connection != nullptr && connection->post_receive(packet, payload);
    } else if (connection != nullptr && packet.type == VW_FAILED) {
        connection->report(describe_failure(packet.code));
    } else if (connection != nullptr && lane == VW_LANE_REQUESTS && vw_is_request(packet.type) &&
               packet.type != VW_DATAGRAM) {
        if (!share_.admits(waiter)) {
            return Taken::kWait;
        }
        if (batched_ != connection || batch_.count == Batch::kRequests) {
            finish(lane);
        }
        batched_ = connection;
        taken = connection->add_request(batch_, packet, payload, usage);
    }
    return taken ? Taken::kDone : Taken::kJunk;
}

void Offload::finish(vw_lane lane) {
    if (lane == VW_LANE_REQUESTS && batch_.count != 0) {
        // No receive is overtaken by the send that invites its message.
        client_.port.flush_answers();
        batched_->submit(batch_);
        share_.report();
    }
}

} // namespace verbway::nic
