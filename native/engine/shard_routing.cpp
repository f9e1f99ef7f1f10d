// Where a packet goes: to a queue pair on this thread, to another thread, or over a link.
#include "engine/datagram.h"
#include "engine/shard.h"

namespace verbway {

namespace {

QueuePair *find_qp(Tenant &tenant, uint32_t qpn) {
    auto place = tenant.qps.find(qpn);
    return place == tenant.qps.end() ? nullptr : place->second;
}

bool for_group(const Packet &packet) {
    return packet.type == PacketType::kDatagram && packet.destination_qpn == kMulticastQpn;
}

} // namespace

QueuePair *Shard::find_local(const Destination &to, uint32_t qpn) {
    auto place = to.link == kThisHost ? endpoints_.find(to.endpoint) : endpoints_.end();
    if (place == endpoints_.end()) {
        return nullptr;
    }
    QueuePair *qp = find_qp(place->second.tenant, qpn);
    return qp != nullptr && &qp->client.endpoint == &place->second ? qp : nullptr;
}

Channel *Shard::link(LinkId id) {
    auto place = links_.find(id);
    return place == links_.end() ? nullptr : place->second.get();
}

Channel *Shard::channel_to(const Destination &to) {
    return to.link == kThisHost ? surroundings_.neighbour(to.endpoint) : link(to.link);
}

void Shard::set_link(LinkId id, std::unique_ptr<Channel> channel) {
    if (auto waiting = congested_.find(link(id)); waiting != congested_.end()) {
        waiting->second.for_each([](QueuePair &qp) { qp.requester.wake(); });
        congested_.erase(waiting);
    }
    if (channel) {
        links_[id] = std::move(channel);
    } else {
        links_.erase(id);
    }
}

void Shard::resend(LinkId id) {
    for (auto &[tenant_id, each] : tenants_) {
        for (auto &[qpn, qp] : each.qps) {
            if (qp->attributes.peer.link == id) {
                qp->requester.resend();
            }
        }
    }
}

bool Shard::wait_if_congested(const Destination &to, QueuePair &qp) {
    const Channel *channel = channel_to(to);
    if (channel == nullptr || !channel->congested()) {
        return false;
    }
    try {
        congested_[channel].push_back(qp.waiting);
    } catch (const std::bad_alloc &) {
        return false; // the channel has a hard limit of its own
    }
    return true;
}

void Shard::wake_uncongested() {
    for (auto place = congested_.begin(); place != congested_.end();) {
        if (place->first->congested()) {
            ++place;
            continue;
        }
        place->second.for_each([](QueuePair &qp) { qp.requester.wake(); });
        place = congested_.erase(place);
    }
}

void Shard::send(Endpoint &from, const Destination &to, const Packet &packet, const uint8_t *payload) {
    if (from.impaired()) {
        from.send_impaired(to, packet, payload);
    } else {
        forward(from.tenant, to, packet, payload);
    }
}

void Shard::multicast(Endpoint &from, const Gid &group, Packet packet, const uint8_t *payload) {
    auto place = from.tenant.groups.find(group);
    if (place == from.tenant.groups.end() || !for_group(packet)) {
        return;
    }
    verbway::set_group(packet, group);
    send(from, {}, packet, payload);
    for (const LinkId id : place->second.links) {
        send(from, {0, id}, packet, payload);
    }
}

void Shard::forward(Tenant &from, const Destination &to, const Packet &packet, const uint8_t *payload) {
    if (to.link == kThisHost && for_group(packet)) {
        deliver(from, packet, payload);
    } else if (QueuePair *qp = find_local(to, packet.destination_qpn)) {
        qp->receive(packet, payload);
    } else if (Channel *channel = to.endpoint != 0 || for_group(packet) ? channel_to(to) : nullptr) {
        channel->send(packet, payload);
    }
}

void Shard::receive_from_neighbour(const Packet &packet, const uint8_t *payload) {
    if (QueuePair *qp = find_local({packet.destination, kThisHost}, packet.destination_qpn)) {
        qp->receive(packet, payload);
    }
}

void Shard::receive(TenantId tenant_id, const Packet &packet, const uint8_t *payload) {
    if (auto place = tenants_.find(tenant_id); place != tenants_.end() && packet.payload_bytes <= kMaxPacketPayload) {
        deliver(place->second, packet, payload);
    }
}

void Shard::deliver(Tenant &to, const Packet &packet, const uint8_t *payload) {
    if (!for_group(packet)) {
        QueuePair *qp = find_qp(to, packet.destination_qpn);
        // Another host cannot speak for a peer on this one.
        if (qp != nullptr && qp->client.endpoint.key == packet.destination &&
            (qp->datagram() || qp->attributes.peer.link != kThisHost)) {
            qp->receive(packet, payload);
        }
    } else if (auto group = to.groups.find(group_of(packet)); group != to.groups.end()) {
        for (const uint32_t qpn : group->second.qpns) {
            if (QueuePair *member = find_qp(to, qpn)) {
                member->receive(packet, payload);
            }
        }
    }
}

} // namespace verbway
