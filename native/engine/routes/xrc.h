// What the switch does for XRC: see abi/xrc.h.
#pragma once

#include "engine/routes/route.h"

namespace verbway::xrc {

// An initiator names the leg in each request. It stays with the endpoint that the router approved, and a leg hears only
// the initiator that its target is connected to.
inline void aim(Route &initiator, uint32_t leg) {
    if (std::exchange(initiator.spec.peer_qpn, leg | VW_LEG_BIT) != (leg | VW_LEG_BIT)) {
        initiator.peer_version = 0;
    }
}

// On a direct channel an initiator turns to another leg unseen, so it hears the answers and notices of them all.
inline bool is_answer_from_leg(const Route &route, const vw_packet &packet) {
    return route.spec.xrc == VW_XRC_INITIATOR && (packet.source_qpn & VW_LEG_BIT) != 0 && vw_is_answer(packet.type);
}

// For a port that has room for a request.
inline void announce(Route &leg) {
    vw_packet packet{};
    packet.payload_bytes = sizeof(leg.spec.leg);
    packet.type = VW_LEG;
    packet.epoch = leg.spec.epoch;
    packet.source_qpn = leg.spec.peer_qpn;
    packet.destination_qpn = leg.spec.qpn;
    packet.psn = leg.spec.receive_psn;
    leg.client.port.write(packet, &leg.spec.leg);
    leg.is_unannounced = false;
}

} // namespace verbway::xrc
