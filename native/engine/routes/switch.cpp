// Where a packet goes.
#include "engine/routes/switch.h"

#include <cstring>

#include "engine/routes/mapped.h"
#include "engine/routes/xrc.h"

namespace verbway {

namespace {

// Two QPs are worth a direct channel from this many requests.
constexpr uint32_t kBusyRequests = 2;
// Datagrams that change their address handle must show it again, at greater length.
constexpr uint32_t kBusyAgainDatagrams = 256;
constexpr size_t kMostDatagramPeers = 256;
// Far above what an honest requester has out. Colluding ends cannot save up more for a burst.
constexpr uint32_t kMostResponseBytes = 16U << 20;
// An acknowledgement or a response, a refusal, and the word to go on after it.
constexpr uint32_t kAnswersPerRequest = 3;
// For all the requests that a port's rings can hold, or hold the answers to.
constexpr uint32_t kMostAnswers = kAnswersPerRequest * (VW_PORT_BYTES / VW_LINE_BYTES);
constexpr size_t kIpv4Offset = 12;

bool is_group(const uint8_t *gid) {
    constexpr std::array<uint8_t, kIpv4Offset> kIpv4Prefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return gid[0] == 0xff || (std::equal(kIpv4Prefix.begin(), kIpv4Prefix.end(), gid) && gid[kIpv4Offset] >> 4 == 0xe);
}

bool is_for_group(const vw_packet &packet) {
    return packet.type == VW_DATAGRAM && packet.destination_qpn == VW_MULTICAST_QPN;
}

Gid group_of(const uint8_t *envelope) {
    Gid group;
    std::memcpy(group.data(), envelope + offsetof(vw_envelope, destination_gid), group.size());
    return group;
}

Route *find_route(Tenant &tenant, uint32_t qpn) {
    auto place = tenant.routes.find(qpn);
    return place == tenant.routes.end() ? nullptr : place->second;
}

// An RC or UC queue pair hears only the endpoint and QP number that it is connected to, by the way that it knows.
bool hears(const Route &route, const Frame &frame, LinkId link) {
    const vw_packet &packet = frame.packet;
    if (route.is_datagram() || packet.type == VW_DATAGRAM) {
        return route.is_datagram() && packet.type == VW_DATAGRAM;
    }
    return frame.source == route.spec.to.endpoint && link == route.spec.to.link &&
           (packet.source_qpn == route.spec.peer_qpn || xrc::is_answer_from_leg(route, packet)) &&
           (packet.type == VW_NAK || ((packet.flags & VW_UNRELIABLE) == 0) == (route.spec.type == IBV_QPT_RC));
}

// What another host may say.
bool is_well_formed(const vw_packet &packet) {
    if (packet.type == VW_DATAGRAM) {
        return packet.message_bytes <= VW_MTU_BYTES &&
               packet.payload_bytes == sizeof(vw_envelope) + packet.message_bytes;
    }
    return (packet.flags & (VW_BY_REFERENCE | VW_SERVED)) == 0 && packet.payload_bytes <= VW_CHUNK_BYTES &&
           (vw_is_request(packet.type)
                ? packet.code == 0
                : vw_is_answer(packet.type) &&
                      (packet.code < VW_NAK_STATUS || vw_is_pacing(&packet) || packet.code == VW_NAK_READY));
}

} // namespace

Route *Switch::find_local(const Destination &to, uint32_t qpn) {
    auto place = to.link == kThisHost ? endpoints.find(to.endpoint) : endpoints.end();
    Route *route = place == endpoints.end() ? nullptr : find_route(place->second.tenant, qpn);
    return route != nullptr && &route->client.endpoint == &place->second ? route : nullptr;
}

Route *Switch::peer_of(Route &route) {
    if (std::exchange(route.peer_version, version_) != version_) {
        route.peer = find_local(route.spec.to, route.spec.peer_qpn);
    }
    return route.peer;
}

Carrier *Switch::link(LinkId id) {
    auto place = links_.find(id);
    return place == links_.end() ? nullptr : place->second.get();
}

// Null too for one that has no connection.
Carrier *Switch::carrier_to(const Destination &to) {
    Carrier *carrier = to.link == kThisHost ? neighbours_.neighbour(to.endpoint) : link(to.link);
    return carrier != nullptr && carrier->connected() ? carrier : nullptr;
}

bool Switch::send(Route &from, const vw_packet &packet, const uint8_t *payload, Waiter *waiter,
                  const References *landing) {
    Endpoint &endpoint = from.client.endpoint;
    const Frame frame{packet, endpoint.key, from.spec.to.endpoint};
    const Parcel parcel{frame, payload, waiter, &from, landing};
    Route *peer = peer_of(from);
    if (!vw_is_request(packet.type)) {
        return pass(from, peer, parcel);
    }
    if (from.outbound.stale && from.outbound.drops(packet)) {
        return true;
    }
    // A READ counts against its reader's ingress cap when it is sent, so that no response has to wait.
    Route *receiver = packet.type == VW_READ ? &from : peer;
    qos::Meter *meter = receiver != nullptr ? &receiver->client.endpoint.tenant.intake : nullptr;
    return meter != nullptr && meter->rate() != 0 ? send_metered(from, peer, *meter, parcel) : pass(from, peer, parcel);
}

bool Switch::pass(Route &from, Route *peer, const Parcel &parcel) {
    Endpoint &endpoint = from.client.endpoint;
    if (endpoint.impaired()) {
        return send_impaired(endpoint, from.spec.to, parcel);
    }
    return peer != nullptr ? deliver(peer, kThisHost, parcel) : forward(endpoint.tenant, from.spec.to, parcel);
}

bool Switch::send_metered(Route &from, Route *peer, qos::Meter &meter, const Parcel &parcel) {
    const vw_packet &packet = parcel.frame.packet;
    const Admission admission = meter.admit(packet, parcel.waiter);
    if (admission == Admission::kRefuse) {
        from.outbound.refuse(packet, &meter);
    }
    if (admission != Admission::kGo || !pass(from, peer, parcel)) {
        return admission == Admission::kRefuse;
    }
    const uint32_t bytes =
        packet.type == VW_READ && vw_is_chunk(&packet) ? vw_chunk_bytes(&packet) : packet.payload_bytes;
    meter.take(from.outbound.stale || (peer != nullptr && peer->inbound.stale) ? 0 : bytes);
    return true;
}

qos::Meter *Switch::meter_of(TenantId tenant) {
    auto place = tenants.find(tenant);
    return place != tenants.end() && place->second.intake.rate() != 0 ? &place->second.intake : nullptr;
}

bool Switch::send_datagram(Route &from, const Address &address, vw_packet packet, const uint8_t *message,
                           Waiter *waiter) {
    Endpoint &endpoint = from.client.endpoint;
    std::array<uint8_t, sizeof(vw_envelope) + VW_MTU_BYTES> payload; // NOLINT(*-member-init)
    std::memcpy(payload.data(), &address.envelope, sizeof(vw_envelope));
    std::memcpy(payload.data() + sizeof(vw_envelope), message, packet.message_bytes);
    packet.payload_bytes = sizeof(vw_envelope) + packet.message_bytes;
    const Frame frame{packet, endpoint.key, address.to.endpoint};
    const auto send_to = [&](const Destination &to, Waiter *patient) {
        const Parcel parcel{frame, payload.data(), patient, &from, nullptr};
        return endpoint.impaired() ? send_impaired(endpoint, to, parcel) : forward(endpoint.tenant, to, parcel);
    };
    if (is_group(address.envelope.destination_gid) != is_for_group(packet)) {
        ++endpoint.counters.datagrams_dropped;
    } else if (!is_for_group(packet)) {
        if (!send_to(address.to, waiter)) {
            return false;
        }
    } else if (auto group = endpoint.tenant.groups.find(group_of(payload.data()));
               group != endpoint.tenant.groups.end()) {
        send_to({}, nullptr);
        for (const LinkId id : group->second.links) {
            send_to({0, id}, nullptr);
        }
    }
    if (endpoint.tap) {
        tap_datagram(*endpoint.tap, packet, payload.data());
    }
    return true;
}

bool Switch::send_impaired(Endpoint &from, const Destination &to, const Parcel &parcel) {
    const bool is_datagram = parcel.frame.packet.type == VW_DATAGRAM;
    const bool is_lost = from.settings.port_down || (is_datagram && from.loses_datagram());
    if (!is_lost && from.settings.delay == 0 && from.delayed.empty()) {
        return forward(from.tenant, to,
                       {parcel.frame, parcel.payload, is_datagram ? nullptr : parcel.waiter, parcel.from, nullptr});
    }
    if (is_lost || !from.delayed.push(from.settings.delay, to, parcel.frame, parcel.payload)) {
        lose(parcel.frame, kThisHost, to.link);
    }
    return true;
}

void Switch::release_delayed(Tenant &from, const Destination &to, const Frame &frame, const uint8_t *payload) {
    Route *sender = find_route(from, frame.packet.source_qpn);
    const bool is_same =
        sender != nullptr && sender->client.endpoint.key == frame.source && sender->spec.epoch == frame.packet.epoch;
    forward(from, to, {frame, payload, nullptr, is_same ? sender : nullptr, nullptr});
}

bool Switch::forward(Tenant &from, const Destination &to, const Parcel &parcel) {
    const vw_packet &packet = parcel.frame.packet;
    if (to.link == kThisHost && is_for_group(packet)) {
        return arrive(from, kThisHost, parcel);
    }
    if (Route *local = find_local(to, packet.destination_qpn)) {
        return deliver(local, kThisHost, parcel);
    }
    if (Carrier *carrier = to.endpoint != 0 || is_for_group(packet) ? carrier_to(to) : nullptr) {
        return carry(*carrier, parcel);
    }
    witness(parcel, nullptr);
    lose(parcel.frame, kThisHost, to.link);
    return true;
}

bool Switch::carry(Carrier &carrier, const Parcel &parcel) {
    const vw_packet &packet = parcel.frame.packet;
    Hold *hold = parcel.from != nullptr && packet.type != VW_DATAGRAM ? &parcel.from->outbound : nullptr;
    if (hold != nullptr && hold->drops(packet)) {
        return true;
    }
    const bool is_request = hold != nullptr && vw_is_request(packet.type);
    const bool is_read = is_request && packet.type == VW_READ;
    if (is_request && parcel.from->is_paused) {
        hold->refuse(packet, nullptr);
        return true;
    }
    if (is_read && parcel.from->client.arrivals.bytes >= Arrivals::kCrowdedBytes) {
        hold->refuse(packet, &parcel.from->client.port);
        return true;
    }
    Exit &exit = carrier.exit_for(packet);
    const Admission admission = exit.admit(packet, parcel.waiter, is_request && hold->has_turn);
    if (admission == Admission::kGo) {
        witness(parcel, nullptr);
        carrier.send(parcel.frame, parcel.payload);
        if (is_request) {
            hold->has_turn = false;
        }
        if (is_read) {
            carrier.await_response(parcel.from->responses, packet);
        }
    } else if (admission == Admission::kRefuse && hold != nullptr) {
        hold->refuse(packet, &exit);
    } else if (admission == Admission::kRefuse && packet.type == VW_DATAGRAM) {
        lose(parcel.frame, kThisHost, kThisHost);
    }
    return admission != Admission::kWait;
}

void Switch::receive(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload) {
    auto place = tenants.find(tenant);
    if (!is_well_formed(frame.packet)) {
        return;
    }
    if (place == tenants.end()) {
        // Not for an answer, whose loss would be told to a QP here on the far host's word alone.
        return vw_is_request(frame.packet.type) ? lose(frame, link, kThisHost) : void();
    }
    if (frame.packet.type == VW_DATAGRAM && !senders.allows(link, frame, payload)) {
        return senders.hold(tenant, link, frame, payload);
    }
    Route *to = frame.packet.type != VW_DATAGRAM ? find_route(place->second, frame.packet.destination_qpn) : nullptr;
    if (to != nullptr && to->client.endpoint.key == frame.destination && hears(*to, frame, link)) {
        place->second.intake.take(vw_is_request(frame.packet.type) ? frame.packet.payload_bytes : 0);
        take_from_link(*to, frame, payload);
    } else {
        arrive(place->second, link, {frame, payload, nullptr, nullptr, nullptr, true});
    }
}

void Switch::settle_held(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload, bool allowed) {
    const auto place = tenants.find(tenant);
    const auto receiver = endpoints.find(frame.destination);
    if (place != tenants.end() && allowed) {
        arrive(place->second, link, {frame, payload, nullptr, nullptr, nullptr});
    } else if (receiver != endpoints.end() && receiver->second.tenant.id == tenant) {
        ++receiver->second.counters.datagrams_dropped;
    }
}

void Switch::receive_from_neighbour(const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    Route *to = find_local({frame.destination, kThisHost}, packet.destination_qpn);
    if (to != nullptr && (packet.type == VW_SEND || packet.type == VW_WRITE) && hears(*to, frame, kThisHost) &&
        !to->inbound.drops(packet)) {
        qos::Meter &meter = to->client.endpoint.tenant.intake;
        if (!meter.is_ample()) {
            return to->inbound.refuse(packet, &meter);
        }
        meter.take(packet.payload_bytes);
    }
    deliver(to, kThisHost, {frame, payload, nullptr, nullptr, nullptr});
}

bool Switch::arrive(Tenant &tenant, LinkId link, const Parcel &parcel) {
    if (!is_for_group(parcel.frame.packet)) {
        Route *route = find_route(tenant, parcel.frame.packet.destination_qpn);
        return deliver(route != nullptr && route->client.endpoint.key == parcel.frame.destination ? route : nullptr,
                       link, parcel);
    }
    if (auto group = tenant.groups.find(group_of(parcel.payload)); group != tenant.groups.end()) {
        for (const uint32_t qpn : group->second.qpns) {
            if (Route *member = find_route(tenant, qpn); member != nullptr && member->is_datagram() &&
                                                         member->client.endpoint.hears_in_groups(parcel.frame.source)) {
                deliver_datagram(*member, parcel);
            }
        }
    }
    return true;
}

bool Switch::deliver(Route *to, LinkId link, const Parcel &parcel) {
    const vw_packet &packet = parcel.frame.packet;
    if (to == nullptr || !hears(*to, parcel.frame, link)) {
        witness(parcel, nullptr);
        if (vw_is_request(packet.type)) {
            lose(parcel.frame, link, kThisHost);
        }
        return true;
    }
    if (packet.type == VW_DATAGRAM) {
        return deliver_datagram(*to, parcel);
    }
    if (to->client.endpoint.settings.port_down && (packet.type != VW_NAK || packet.code < VW_NAK_LOST)) {
        lose(parcel.frame, link, kThisHost);
        return true;
    }
    return to->inbound.drops(packet) ||
           (vw_is_request(packet.type) ? deliver_request(*to, parcel) : deliver_answer(*to, parcel));
}

bool Switch::deliver_request(Route &to, const Parcel &parcel) {
    vw_packet request = parcel.frame.packet;
    if (uint8_t *bytes = nullptr; to.serving && mapped::find_target(to, request, bytes)) {
        witness(parcel, &to);
        return serve_mapped(to, parcel, bytes);
    }
    Port &port = to.client.port;
    Admission admission = port.admit(request, parcel.waiter);
    if (to.is_unannounced && admission == Admission::kGo) [[unlikely]] {
        xrc::announce(to);
        admission = port.admit(request, parcel.waiter);
    }
    if (admission != Admission::kGo) {
        if (admission == Admission::kRefuse) {
            to.inbound.refuse(request, &port);
        }
        return admission == Admission::kRefuse;
    }
    witness(parcel, &to);
    const void *result = to.serving ? mapped::stamp(*to.serving, request) : nullptr;
    request.epoch = to.spec.epoch;
    request.code = result == nullptr && to.spec.to.link != kThisHost ? uint8_t{VW_FROM_LINK} : request.code;
    port.write(request, result != nullptr ? result : parcel.payload);
    to.answers_allowed = std::min(to.answers_allowed + kAnswersPerRequest, kMostAnswers);
    const uint32_t response_bytes = vw_is_atomic(request.type)                         ? sizeof(uint64_t)
                                    : request.type == VW_READ && vw_is_chunk(&request) ? vw_chunk_bytes(&request)
                                                                                       : 0;
    to.response_bytes_allowed =
        std::min(to.response_bytes_allowed + response_bytes,
                 kMostResponseBytes + (to.spec.to.link != kThisHost ? VW_LINK_WINDOW_BYTES : 0));
    if (parcel.from != nullptr && (to.spec.xrc == VW_XRC_LEG || (parcel.from->requests < kBusyRequests &&
                                                                 ++parcel.from->requests == kBusyRequests))) {
        count_busy(*parcel.from, to, 0);
    }
    return true;
}

bool Switch::serve_mapped(Route &to, const Parcel &parcel, uint8_t *bytes) {
    const vw_packet &request = parcel.frame.packet;
    Serving &serving = *to.serving;
    vw_packet response{};
    response.type = VW_RESPONSE;
    response.epoch = to.spec.epoch;
    response.source_qpn = to.spec.qpn;
    response.destination_qpn = to.spec.peer_qpn;
    response.psn = request.psn;
    if (request.type == VW_WRITE) {
        copy_last_byte_last(bytes, parcel.payload, request.payload_bytes);
        to.client.endpoint.counters.bytes_received += request.payload_bytes;
        if (!std::exchange(serving.ack_due, true)) {
            due_.push_back(to.due);
        }
    } else if (request.type != VW_READ) {
        const uint64_t found = mapped::operate(serving, request, parcel.payload, bytes);
        to.client.endpoint.counters.bytes_received += sizeof(found);
        response.payload_bytes = sizeof(found);
        send(to, response, reinterpret_cast<const uint8_t *>(&found), nullptr);
    } else if (parcel.landing != nullptr && parcel.landing->length == vw_chunk_bytes(&request) &&
               !to.client.endpoint.impaired() && parcel.from->client.port.has_placed_responses()) {
        parcel.landing->scatter(bytes);
        response.flags = VW_BY_REFERENCE;
        send(to, response, nullptr, nullptr);
    } else {
        response.payload_bytes = vw_chunk_bytes(&request);
        if (!send(to, response, bytes, parcel.waiter)) {
            return false;
        }
    }
    serving.forwarded_until = ++serving.next_psn;
    return true;
}

bool Switch::deliver_answer(Route &to, const Parcel &parcel) {
    vw_packet answer = parcel.frame.packet;
    if (answer.code == VW_NAK_READY) {
        // News of a loss took the same way, so without any, what is out is only on its way.
        if (std::exchange(to.has_lost, false)) {
            tell(to, VW_NAK, VW_NAK_RESEND, 0);
        }
        return true;
    }
    if (answer.type != VW_RESPONSE) {
        witness(parcel, &to);
        to.owed.distance_bytes = answer.type == VW_ACK ? answer.offset : to.owed.distance_bytes;
        tell(to, answer.type, answer.code, answer.psn, answer.immediate);
        return true;
    }
    const Admission admission = to.client.port.admit(answer, parcel.waiter);
    if (admission == Admission::kGo) {
        witness(parcel, &to);
        answer.epoch = to.spec.epoch;
        to.client.port.write(answer, parcel.payload);
    } else if (admission == Admission::kRefuse) {
        to.inbound.refuse(answer, &to.client.port);
    }
    return admission != Admission::kWait;
}

bool Switch::deliver_datagram(Route &to, const Parcel &parcel) {
    vw_packet datagram = parcel.frame.packet;
    Endpoint &endpoint = to.client.endpoint;
    // Those from other hosts are slowed by their link.
    qos::Meter &meter = endpoint.tenant.intake;
    Exit &exit = parcel.is_from_link || meter.is_ample() ? static_cast<Exit &>(to.client.port) : meter;
    const Admission admission = endpoint.settings.port_down ? Admission::kRefuse : exit.admit(datagram, parcel.waiter);
    if (admission != Admission::kGo) {
        endpoint.counters.datagrams_dropped += admission == Admission::kRefuse ? 1 : 0;
        return admission == Admission::kRefuse;
    }
    if (parcel.from != nullptr && !is_for_group(datagram)) {
        count_busy(*parcel.from, to, datagram.offset);
    }
    if (endpoint.tap && parcel.frame.source != endpoint.key) {
        tap_datagram(*endpoint.tap, datagram, parcel.payload);
    }
    meter.take(datagram.message_bytes);
    datagram.destination_qpn = to.spec.qpn;
    datagram.epoch = to.spec.epoch;
    datagram.offset = 0;
    to.client.port.write(datagram, parcel.payload);
    return true;
}

// The router decides whether the two get a channel. It hears only of those that could.
void Switch::count_busy(Route &from, const Route &to, uint32_t address_handle) {
    Client &client = from.client;
    if (&client == &to.client || &client.endpoint.tenant != &to.client.endpoint.tenant || client.mapped ||
        to.client.mapped) {
        return;
    }
    try {
        if (from.is_datagram() || from.spec.xrc == VW_XRC_INITIATOR) {
            auto place = from.datagram_peers.find(to.spec.qpn);
            if (place == from.datagram_peers.end()) {
                if (from.datagram_peers.size() == kMostDatagramPeers) {
                    from.datagram_peers.clear();
                }
                place = from.datagram_peers.insert({to.spec.qpn, {address_handle, kBusyRequests}}).first;
            } else if (place->second.address_handle != address_handle) {
                place->second = {address_handle, kBusyAgainDatagrams};
            }
            if (place->second.until_busy == 0 || --place->second.until_busy != 0) {
                return;
            }
            const auto now = static_cast<qos::Nanos>(loop_.now());
            if (client.busy_reports.ready_at() > now) {
                place->second.until_busy = 1;
                return;
            }
            client.busy_reports.take(1, now);
        }
        loop_.report({Event::Kind::kBusy, client.id, from.spec.qpn, to.spec.qpn, address_handle});
    } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): they stay on the switch
    }
}

} // namespace verbway
