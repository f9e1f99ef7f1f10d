#include "engine/routes/ingress.h"

#include "engine/routes/mapped.h"
#include "engine/routes/xrc.h"

namespace verbway {

const char *describe_failure(uint8_t code) {
#define VW_FAILURE_TEXT(name, text) text,
    static constexpr const char *kTexts[] = {"its library gave no reason", VW_FAILURES(VW_FAILURE_TEXT)};
    return kTexts[code < VW_FAILURE_COUNT ? code : 0];
}

Taken Ingress::take(vw_lane lane, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) {
    Route *route = client_.find(packet.source_qpn);
    if (route == nullptr || packet.epoch != route->spec.epoch) {
        return route == nullptr && device != nullptr ? device->take(lane, packet, payload, usage, waiter)
                                                     : Taken::kJunk;
    }
    if (packet.type == VW_FAILED && !std::exchange(route->has_failed, true)) {
        loop_.report(Event::Kind::kQpError, client_.id, route->spec.qpn, describe_failure(packet.code));
        return Taken::kDone;
    }
    packet.flags = (packet.flags & ~(VW_UNRELIABLE | VW_SERVED)) | (route->spec.type == IBV_QPT_UC ? VW_UNRELIABLE : 0);
    if (route->spec.xrc == VW_XRC_INITIATOR && lane == VW_LANE_REQUESTS) [[unlikely]] {
        xrc::aim(*route, packet.destination_qpn);
    } else {
        packet.served = 0;
    }
    if (route->is_datagram()) {
        return lane == VW_LANE_DATAGRAMS && packet.type == VW_DATAGRAM
                   ? take_datagram(*route, packet, payload, usage, waiter)
                   : Taken::kJunk;
    }
    packet.destination_qpn = route->spec.peer_qpn;
    if (lane == VW_LANE_REQUESTS && vw_is_request(packet.type) && packet.type != VW_DATAGRAM) {
        return take_request(*route, packet, payload, usage, waiter);
    }
    return lane == VW_LANE_ANSWERS && vw_is_answer(packet.type) ? take_answer(*route, packet, payload, usage, waiter)
                                                                : Taken::kJunk;
}

void Ingress::finish(vw_lane lane) {
    if (device != nullptr) {
        device->finish(lane);
    }
}

void Ingress::charge(Route &route, uint32_t psn, bool is_counted, const qos::Usage &cost, qos::Usage &usage) {
    vw_counters &counters = client_.endpoint.counters;
    usage.bytes += cost.bytes;
    usage.messages += cost.messages;
    // It may have sent any number on a direct channel meanwhile, but goes back no further than its window.
    const bool is_repeat =
        std::exchange(route.has_sent, true) && route.next_new_psn - psn - 1 < VW_INBOUND_BYTES / VW_LINE_BYTES;
    if (is_repeat || is_counted) {
        ++counters.retransmissions;
        return;
    }
    route.next_new_psn = psn + 1;
    counters.bytes_posted += cost.bytes;
    counters.operations_posted += cost.messages;
}

Taken Ingress::take_request(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage,
                            Waiter *waiter) {
    const bool is_read = packet.type == VW_READ;
    References references; // NOLINT(*-member-init): only what `count` covers is read
    const References *landing = nullptr;
    if ((packet.flags & VW_BY_REFERENCE) != 0) {
        if ((client_.status_of(route) & VW_STATUS_STATE) == IBV_QPS_ERR) {
            return Taken::kJunk; // it has given its buffers back
        }
        if (!client_.regions.resolve({payload, packet.payload_bytes}, route.spec.pd,
                                     is_read ? IBV_ACCESS_LOCAL_WRITE : 0, VW_CHUNK_BYTES, references)) {
            switch_.tell(route, VW_NAK, VW_NAK_STATUS, packet.psn, IBV_WC_LOC_PROT_ERR);
            return Taken::kJunk;
        }
        packet.flags &= ~VW_BY_REFERENCE;
        packet.payload_bytes = references.length;
        payload = is_read ? nullptr : references.gather(switch_.scratch());
        landing = is_read ? &references : nullptr;
    }
    const bool is_counted = std::exchange(packet.code, 0) == VW_COUNTED;
    packet.payload_bytes = is_read ? 0 : packet.payload_bytes;
    if (vw_is_atomic(packet.type) && packet.payload_bytes != sizeof(vw_operands)) {
        return Taken::kJunk;
    }
    if (!switch_.send(route, packet, payload, waiter, landing)) {
        return Taken::kWait;
    }
    if (route.outbound.stale && !client_.endpoint.impaired()) {
        return Taken::kJunk; // a link or an ingress cap has refused it, so it has not been sent yet
    }
    if (vw_is_reminder(&packet)) {
        ++usage.messages;
        return Taken::kDone;
    }
    // A READ pays for its response. Only a whole chunk can pass for part of a longer message.
    const uint32_t bytes = vw_is_atomic(packet.type)         ? sizeof(uint64_t)
                           : is_read && vw_is_chunk(&packet) ? vw_chunk_bytes(&packet)
                                                             : packet.payload_bytes;
    const bool ends_message = bytes != VW_CHUNK_BYTES || packet.message_bytes - packet.offset <= bytes;
    charge(route, packet.psn, is_counted, {bytes, ends_message ? 1U : 0U}, usage);
    return Taken::kDone;
}

Taken Ingress::take_answer(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage, Waiter *waiter) {
    const bool is_response = packet.type == VW_RESPONSE;
    packet.flags &= ~VW_BY_REFERENCE;
    packet.code = packet.type == VW_NAK ? std::min<uint8_t>(packet.code, VW_NAK_LOST) : 0;
    packet.immediate = packet.type == VW_NAK ? packet.immediate : 0; // only a link grants a window
    if (route.answers_allowed == 0 || packet.payload_bytes > (is_response ? route.response_bytes_allowed : 0)) {
        // An honest library gets here only with answers to what came on a channel that has since closed.
        if (!std::exchange(route.has_overanswered, true)) {
            switch_.tell_peer(route, VW_NAK_LOST);
        }
        return Taken::kJunk;
    }
    if (!switch_.send(route, packet, payload, waiter)) {
        return Taken::kWait;
    }
    if (route.serving) {
        mapped::note_answer(*route.serving, packet);
    }
    route.has_overanswered = false;
    --route.answers_allowed;
    route.response_bytes_allowed -= packet.payload_bytes;
    usage.bytes += packet.payload_bytes; // for the length of the round alone
    return Taken::kDone;
}

Taken Ingress::take_datagram(Route &route, vw_packet &packet, const uint8_t *payload, qos::Usage &usage,
                             Waiter *waiter) {
    if (packet.payload_bytes != packet.message_bytes || packet.message_bytes > VW_MTU_BYTES) {
        return Taken::kJunk;
    }
    packet.flags &= VW_WITH_IMMEDIATE | VW_SOLICITED;
    packet.code = 0;
    const auto handle = client_.address_handles.find(packet.offset);
    if (handle == client_.address_handles.end() || handle->second.pd != route.spec.pd) {
        ++client_.endpoint.counters.datagrams_dropped;
    } else if (!switch_.send_datagram(route, handle->second.address, packet, payload, waiter)) {
        return Taken::kWait;
    }
    charge(route, packet.psn, false, {packet.message_bytes, 1}, usage);
    switch_.acknowledge_later(route, packet.psn); // it is complete once it has left
    return Taken::kDone;
}

} // namespace verbway
