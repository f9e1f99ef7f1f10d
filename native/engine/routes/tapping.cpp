// What the switch shows to a capture.
#include "engine/routes/switch.h"

namespace verbway {

namespace {

// An XRC leg goes by the number of its receive QP.
uint32_t public_qpn(const Route &route) {
    return route.spec.xrc == VW_XRC_LEG ? route.spec.leg.target_qpn : route.spec.qpn;
}

} // namespace

void Switch::tap_connected(const Parcel &parcel, const Route *to) {
    const Route *from = parcel.from;
    Tapped tapped{loop_.now(), 0, 0, {}, {}, parcel.frame.packet};
    if (tapped.packet.type == VW_DATAGRAM) {
        return;
    }
    if (from != nullptr && from->client.endpoint.tap) {
        tapped.source = from->spec.own_gid;
        tapped.destination = from->spec.peer_gid;
        tapped.packet.source_qpn = public_qpn(*from);
        from->client.endpoint.tap->record(tapped, parcel.payload);
    }
    if (to != nullptr && to->client.endpoint.tap && parcel.frame.source != to->client.endpoint.key) {
        tapped.source = to->spec.peer_gid;
        tapped.destination = to->spec.own_gid;
        tapped.packet.source_qpn = to->spec.peer_qpn;
        tapped.packet.destination_qpn = public_qpn(*to);
        to->client.endpoint.tap->record(tapped, parcel.payload);
    }
}

void Switch::tap_datagram(Tap &tap, const vw_packet &packet, const uint8_t *enveloped) {
    Tapped tapped{loop_.now(), 0, 0, {}, {}, packet};
    std::memcpy(tapped.source.data(), enveloped + offsetof(vw_envelope, source_gid), sizeof(Gid));
    std::memcpy(tapped.destination.data(), enveloped + offsetof(vw_envelope, destination_gid), sizeof(Gid));
    tapped.packet.payload_bytes = packet.message_bytes;
    tap.record(tapped, enveloped + sizeof(vw_envelope));
}

} // namespace verbway
