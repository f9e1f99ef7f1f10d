// The addresses in a datagram: its global route header, and its multicast group.
#pragma once

#include "engine/objects.h"

namespace verbway {

bool is_multicast(const Gid &gid);

// On RoCE v2 a completion's service level tells the kind of header: 1 for IPv6, 2 for IPv4.
uint8_t network_type(const Route &route);

// Writes VW_GRH_BYTES as a RoCE v2 device gives them to the receiver: an IPv6 header, or 20 unused
// bytes and an IPv4 header.
void write_grh(const Route &route, const Packet &packet, uint8_t *grh);

// A multicast packet has no destination endpoint or address, so those fields carry the group.
void set_group(Packet &packet, const Gid &group);
Gid group_of(const Packet &packet);

} // namespace verbway
