// How the switch keeps frames from other hosts for a process that is behind, and pauses their senders.
#include "engine/routes/switch.h"

namespace verbway {

namespace {

// From here all of a process's peers are paused, since each of many could still send a first chunk.
constexpr size_t kPauseAllBytes = size_t{8} << 20;
// For all processes of one engine thread. Each may have as much as is still free.
constexpr size_t kMostKeptBytes = size_t{256} << 20;

size_t cost_of(const Frame &frame) {
    return sizeof(Arrivals::Kept) + frame.packet.payload_bytes;
}

} // namespace

void Switch::take_from_link(Route &to, const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    Client &client = to.client;
    if (vw_is_pacing(&packet)) {
        return to.set_paused(packet.code == VW_NAK_PAUSE);
    }
    if (packet.type == VW_RESPONSE) {
        to.responses.settle(packet.payload_bytes);
    }
    if (!client.arrivals.frames.empty() || !client.port.has_room(packet)) {
        if (keep(to, frame, payload)) {
            return;
        }
        // The last resort: what finds no room is refused, and sent again.
        pass_on_kept(client, true);
    }
    deliver(&to, to.spec.to.link, {frame, payload, nullptr, nullptr, nullptr});
}

bool Switch::keep(Route &to, const Frame &frame, const uint8_t *payload) {
    Arrivals &arrivals = to.client.arrivals;
    if (kept_bytes_ + arrivals.bytes + cost_of(frame) > kMostKeptBytes) {
        return false;
    }
    try {
        arrivals.frames.push_back(
            {frame, {payload, payload + frame.packet.payload_bytes}, to.spec.to.link, to.spec.epoch});
    } catch (const std::bad_alloc &) {
        return false;
    }
    arrivals.bytes += cost_of(frame);
    kept_bytes_ += cost_of(frame);
    if (!arrivals.waiting.linked() && !arrivals.node.linked()) {
        to.client.port.call_when_drained(arrivals);
    }
    if (arrivals.bytes >= Arrivals::kCrowdedBytes && vw_is_request(frame.packet.type)) {
        pause_peer(to);
    }
    if (arrivals.bytes >= kPauseAllBytes && !std::exchange(arrivals.has_paused_all, true)) {
        for (auto &[qpn, route] : to.client.routes) {
            pause_peer(route);
        }
    }
    return true;
}

void Switch::pause_peer(Route &route) {
    if (route.spec.to.link != kThisHost && !route.is_datagram() && !route.pausing.linked()) {
        route.client.arrivals.paused.push_back(route.pausing);
        tell_peer(route, VW_NAK_PAUSE);
    }
}

void Switch::pass_on_kept(Client &client, bool all) {
    Arrivals &arrivals = client.arrivals;
    arrivals.waiting.unlink();
    arrivals.node.unlink();
    for (; !arrivals.frames.empty(); arrivals.frames.pop_front()) {
        const Arrivals::Kept &kept = arrivals.frames.front();
        if (!all && !client.port.has_room(kept.frame.packet)) {
            client.port.call_when_drained(arrivals);
            break;
        }
        Route *route = client.find(kept.frame.packet.destination_qpn);
        deliver(route != nullptr && route->spec.epoch == kept.epoch ? route : nullptr, kept.link,
                {kept.frame, kept.payload.data(), nullptr, nullptr, nullptr});
        arrivals.bytes -= cost_of(kept.frame);
        kept_bytes_ -= cost_of(kept.frame);
    }
    if (arrivals.bytes < Arrivals::kCrowdedBytes / 2) {
        arrivals.has_paused_all = false;
        while (Route *route = arrivals.paused.pop_front()) {
            tell_peer(*route, VW_NAK_PROCEED);
        }
    }
}

} // namespace verbway
