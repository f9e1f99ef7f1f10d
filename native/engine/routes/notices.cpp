// What the switch itself says to requesters: that something was lost, that there is room again, and that the way has
// changed. It is also where routes and links come and go, since each of those is news.
#include "engine/routes/switch.h"

namespace verbway {

namespace {

Frame notice_between(EndpointKey source, uint32_t source_qpn, EndpointKey destination, uint32_t destination_qpn,
                     vw_nak code) {
    Frame notice{{}, source, destination};
    notice.packet.type = VW_NAK;
    notice.packet.code = code;
    notice.packet.source_qpn = source_qpn;
    notice.packet.destination_qpn = destination_qpn;
    return notice;
}

Owed::Kind kind_of(uint8_t type, uint8_t code) {
    return type == VW_ACK                               ? Owed::kAck
           : code == VW_NAK_STATUS                      ? Owed::kStatus
           : code == VW_NAK_CREDIT                      ? Owed::kCredit
           : code == VW_NAK_RESEND                      ? Owed::kResend
           : code == VW_NAK_LOST || code == VW_NAK_AWAY ? Owed::kLost
                                                        : Owed::kRefusal;
}

void owe(Owed &owed, Owed::Kind kind, Owed::Answer answer) {
    const bool has_one = (owed.kinds >> kind & 1) != 0;
    const bool is_earlier = vw_psn_before(answer.psn, owed.answers[kind].psn);
    const bool keeps_earliest = kind == Owed::kStatus || kind == Owed::kCredit;
    if (!has_one || (kind == Owed::kAck ? !is_earlier : !keeps_earliest || is_earlier)) {
        owed.answers[kind] = answer;
    }
    owed.kinds = (owed.kinds | 1U << kind) & ~(kind == Owed::kResend ? 1U << Owed::kLost : 0U);
}

} // namespace

void Switch::write_owed(Route &route) {
    Owed &owed = route.owed;
    for (; owed.kinds != 0; owed.kinds &= owed.kinds - 1) {
        const int kind = __builtin_ctz(owed.kinds);
        vw_packet packet{};
        packet.type = kind == Owed::kAck ? VW_ACK : VW_NAK;
        packet.code = owed.answers[kind].code;
        packet.epoch = route.spec.epoch;
        packet.source_qpn = route.spec.peer_qpn;
        packet.destination_qpn = route.spec.qpn;
        packet.psn = owed.answers[kind].psn;
        packet.immediate = owed.answers[kind].immediate;
        packet.offset = kind == Owed::kAck ? owed.distance_bytes : 0;
        if (!route.client.port.has_room(packet)) {
            if (!owed.waiting.linked()) {
                route.client.port.call_when_free(owed);
            }
            return;
        }
        route.client.port.write(packet, nullptr);
    }
}

void Switch::tell(Route &route, uint8_t type, uint8_t code, uint32_t psn, uint32_t immediate) {
    if (code == VW_NAK_LOST && route.spec.xrc == VW_XRC_INITIATOR) {
        route.datagram_peers.clear(); // its library gives up the grants of all its legs
    }
    const Owed::Kind kind = kind_of(type, code);
    route.has_lost |= kind == Owed::kLost;
    owe(route.owed, kind, {psn, immediate, code});
    write_owed(route);
}

void Switch::acknowledge_later(Route &route, uint32_t psn) {
    owe(route.owed, Owed::kAck, {psn + 1, 0, 0});
    if (!route.due.linked()) {
        due_.push_back(route.due);
    }
}

void Switch::notify(const Destination &to, const Frame &notice) {
    if (Route *local = find_local(to, notice.packet.destination_qpn)) {
        deliver(local, kThisHost, {notice, nullptr, nullptr, nullptr, nullptr});
    } else if (Carrier *carrier = carrier_to(to)) {
        carrier->send(notice, nullptr);
    }
}

void Switch::tell_peer(Route &route, vw_nak code, uint32_t psn) {
    Frame notice =
        notice_between(route.client.endpoint.key, route.spec.qpn, route.spec.to.endpoint, route.spec.peer_qpn, code);
    notice.packet.psn = psn;
    notify(route.spec.to, notice);
}

// `back` and `onward` lead from here to the frame's source and destination.
void Switch::lose(const Frame &frame, LinkId back, LinkId onward) {
    const vw_packet &packet = frame.packet;
    const bool is_request = vw_is_request(packet.type);
    if (packet.type == VW_DATAGRAM) {
        const bool from_here = back == kThisHost && endpoints.contains(frame.source);
        if (auto place = endpoints.find(from_here ? frame.source : frame.destination); place != endpoints.end()) {
            ++place->second.counters.datagrams_dropped;
        }
        return;
    }
    const Destination requester{is_request ? frame.source : frame.destination, is_request ? back : onward};
    const uint32_t qpn = is_request ? packet.source_qpn : packet.destination_qpn;
    const bool is_away = onward != kThisHost
                             ? absences.excuses(onward, loop_.now()) && carrier_to({0, onward}) == nullptr
                             : absences.awaits(frame.destination, packet.destination_qpn);
    const vw_nak code = is_away ? VW_NAK_AWAY : VW_NAK_LOST;
    const Frame notice = is_request ? notice_between(frame.destination, packet.destination_qpn, frame.source, qpn, code)
                                    : notice_between(frame.source, packet.source_qpn, frame.destination, qpn, code);
    if (Route *local = find_local(requester, qpn)) {
        if (local->spec.to.endpoint == notice.source && local->spec.peer_qpn == notice.packet.source_qpn) {
            tell(*local, VW_NAK, code, 0);
        }
    } else if (Carrier *carrier = carrier_to(requester)) {
        carrier->send(notice, nullptr);
    }
}

void Switch::send_due(Route &route) {
    write_owed(route);
    if (route.serving && std::exchange(route.serving->ack_due, false)) {
        vw_packet ack{};
        ack.type = VW_ACK;
        ack.flags = route.spec.type == IBV_QPT_UC ? VW_UNRELIABLE : 0;
        ack.epoch = route.spec.epoch;
        ack.source_qpn = route.spec.qpn;
        ack.destination_qpn = route.spec.peer_qpn;
        ack.psn = route.serving->next_psn;
        send(route, ack, nullptr, nullptr);
    }
    // Its peer's requests came in and its own went out; with answers it is the other way round.
    for (Hold *hold : {&route.inbound, &route.outbound}) {
        const auto tell_requester = [&](bool is_own, vw_nak code) {
            is_own ? tell(route, VW_NAK, code, hold->psn) : tell_peer(route, code, hold->psn);
        };
        if (!std::exchange(hold->is_due, false)) {
            continue;
        }
        if (std::exchange(hold->requests, false)) {
            tell_requester(hold == &route.outbound, VW_NAK_CREDIT);
        }
        if (std::exchange(hold->answers, false)) {
            tell_requester(hold == &route.inbound, VW_NAK_RESEND);
        }
    }
}

bool Switch::send_due() {
    const bool any = has_due();
    while (Client *client = behind.front()) {
        pass_on_kept(*client, false);
    }
    while (Route *route = due_.pop_front()) {
        send_due(*route);
    }
    return any;
}

void Switch::add_route(Client &client, const RouteSpec &spec) {
    std::unique_ptr<Serving> serving;
    if (Route *old = client.find(spec.qpn); old != nullptr && old->spec.epoch == spec.epoch) {
        serving = std::move(old->serving); // only its address changes
    }
    if (!serving && client.mapped && spec.type != IBV_QPT_UD && spec.xrc == VW_NOT_XRC) {
        serving = std::make_unique<Serving>(Serving{spec.receive_psn, spec.receive_psn});
    }
    remove_route(client, spec.qpn);
    Tenant &tenant = client.endpoint.tenant;
    if (spec.slot >= VW_MAX_QP_SLOTS || tenant.routes.contains(spec.qpn)) {
        throw Refusal(EEXIST, "the queue pair's number is in use, or its slot does not exist");
    }
    Route &route = client.routes.try_emplace(spec.qpn, client, spec, due_).first->second;
    route.serving = std::move(serving);
    tenant.routes[spec.qpn] = &route;
    ++version_;
    // A peer that was ready first need not wait out its timeout.
    Route *peer = route.is_datagram() ? nullptr : peer_of(route);
    if (peer != nullptr) {
        peer->requests = 0;
    }
    if (spec.type == IBV_QPT_RC && (peer == nullptr || peer->has_sent)) {
        tell_peer(route, peer == nullptr ? VW_NAK_READY : VW_NAK_RESEND);
    }
}

void Switch::acknowledge_last_write(Route &route) {
    const uint32_t qpn = route.spec.qpn;
    const uint64_t noted =
        __atomic_load_n(&route.client.port.shared.last_writes[qpn % VW_LAST_WRITES], __ATOMIC_RELAXED);
    if (route.spec.type == IBV_QPT_RC && noted >> 32 == qpn) {
        Frame ack =
            notice_between(route.client.endpoint.key, qpn, route.spec.to.endpoint, route.spec.peer_qpn, vw_nak{});
        ack.packet.type = VW_ACK;
        ack.packet.psn = static_cast<uint32_t>(noted);
        notify(route.spec.to, ack);
    }
}

void Switch::remove_route(Client &client, uint32_t qpn) {
    Route *route = client.find(qpn);
    if (route == nullptr) {
        return;
    }
    send_due(*route);
    if (route->pausing.linked()) {
        tell_peer(*route, VW_NAK_PROCEED);
    }
    // Its peer's requests may lie unread on its ring, or on a channel.
    const bool was_used = route->answers_allowed != 0 || route->has_sent || route->inbound.stale;
    if (was_used && !route->is_datagram()) {
        tell_peer(*route, VW_NAK_LOST);
    }
    client.endpoint.tenant.routes.erase(qpn);
    client.recent = nullptr;
    client.routes.erase(qpn);
    ++version_;
}

void Switch::set_link(LinkId id, std::unique_ptr<Carrier> carrier) {
    if (Carrier *old = link(id)) {
        old->release_waiters();
        links_.erase(id);
        link_changed(id, false);
    }
    if (carrier) {
        links_[id] = std::move(carrier);
    }
}

void Switch::link_changed(LinkId link, bool connected) {
    if (!connected) {
        absences.excuse_link(link, loop_.now(), absences.link_grace);
    }
    const vw_nak news = connected ? VW_NAK_RESEND : absences.excuses(link, loop_.now()) ? VW_NAK_AWAY : VW_NAK_LOST;
    for (auto &[tenant_id, tenant] : tenants) {
        for (auto &[qpn, route] : tenant.routes) {
            if (route->spec.to.link != link) {
                continue;
            }
            // A pause lasts no longer than its connection.
            route->set_paused(false);
            route->pausing.unlink();
            route->client.arrivals.has_paused_all = false;
            if (route->has_sent) {
                tell(*route, VW_NAK, news, 0);
            }
        }
    }
}

bool Switch::go_direct(DirectEnd from, DirectEnd to, uint32_t channel, uint32_t address_handle) {
    const bool is_datagram = from.route.is_datagram();
    const auto handle = from.route.client.address_handles.find(address_handle);
    const bool agree = is_datagram ? to.route.is_datagram() && handle != from.route.client.address_handles.end() &&
                                         handle->second.pd == from.route.spec.pd &&
                                         find_local(handle->second.address.to, to.route.spec.qpn) == &to.route
                                   : peer_of(to.route) == &from.route &&
                                         (from.route.spec.xrc == VW_XRC_INITIATOR
                                              ? find_local(from.route.spec.to, to.route.spec.qpn) == &to.route
                                              : peer_of(from.route) == &to.route);
    if (!agree || !from.route.client.port.has_room_for(2) || !to.route.client.port.has_room_for(2)) {
        from.route.requests = 0;
        from.route.datagram_peers.erase(to.route.spec.qpn);
        return false;
    }
    const auto say = [&](const DirectEnd &end, const DirectEnd &other, vw_direct_step step) {
        const vw_direct direct{end.slot, channel, other.route.spec.epoch, address_handle,
                               is_datagram ? handle->second.address.envelope : vw_envelope{}};
        vw_packet packet{};
        packet.payload_bytes = sizeof(direct);
        packet.type = VW_DIRECT;
        packet.code = step;
        packet.epoch = end.route.spec.epoch;
        packet.source_qpn = other.route.spec.qpn;
        packet.destination_qpn = end.route.spec.qpn;
        end.route.has_sent = true;
        end.route.client.port.write(packet, &direct);
    };
    say(to, from, VW_DIRECT_ACCEPT);
    if (!is_datagram) {
        say(from, to, VW_DIRECT_ACCEPT);
        say(to, from, VW_DIRECT_SEND);
    }
    say(from, to, VW_DIRECT_SEND);
    return true;
}

} // namespace verbway
