#include "engine/datagram.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include <algorithm>
#include <cstring>

namespace verbway {

namespace {

constexpr size_t kIpv4Offset = 12;

bool is_ipv4(const Gid &gid) {
    constexpr std::array<uint8_t, kIpv4Offset> kPrefix{0, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0xff, 0xff};
    return std::equal(kPrefix.begin(), kPrefix.end(), gid.begin());
}

bool over_ipv4(const Route &route) {
    return is_ipv4(route.destination_gid) && is_ipv4(route.source_gid);
}

// UDP, base and datagram transport headers, the immediate, the padded message and the CRC.
uint16_t ip_payload_bytes(const Packet &packet) {
    const uint32_t immediate = (packet.flags & kWithImmediate) != 0 ? 4 : 0;
    return static_cast<uint16_t>(8 + 12 + 8 + immediate + (packet.message_bytes + 3) / 4 * 4 + 4);
}

uint16_t checksum(const iphdr &header) {
    uint16_t words[sizeof(header) / 2];
    std::memcpy(words, &header, sizeof(header));
    uint32_t sum = 0;
    for (const uint16_t word : words) {
        sum += word;
    }
    sum = (sum & 0xffff) + (sum >> 16);
    return static_cast<uint16_t>(~(sum + (sum >> 16)));
}

} // namespace

bool is_multicast(const Gid &gid) {
    return gid[0] == 0xff || (is_ipv4(gid) && gid[kIpv4Offset] >> 4 == 0xe);
}

uint8_t network_type(const Route &route) {
    return over_ipv4(route) ? 2 : 1;
}

void write_grh(const Route &route, const Packet &packet, uint8_t *grh) {
    if (over_ipv4(route)) {
        iphdr header{};
        header.version = 4;
        header.ihl = sizeof(header) / 4;
        header.tos = route.traffic_class;
        header.tot_len = htons(sizeof(header) + ip_payload_bytes(packet));
        header.frag_off = htons(IP_DF);
        header.ttl = route.hop_limit;
        header.protocol = IPPROTO_UDP;
        std::memcpy(&header.saddr, &route.source_gid[kIpv4Offset], sizeof(header.saddr));
        std::memcpy(&header.daddr, &route.destination_gid[kIpv4Offset], sizeof(header.daddr));
        header.check = checksum(header);
        std::memset(grh, 0, VW_GRH_BYTES - sizeof(header));
        std::memcpy(grh + VW_GRH_BYTES - sizeof(header), &header, sizeof(header));
        return;
    }
    ip6_hdr header{};
    header.ip6_flow = htonl(6U << 28 | uint32_t{route.traffic_class} << 20 | (route.flow_label & 0xfffff));
    header.ip6_plen = htons(ip_payload_bytes(packet));
    header.ip6_nxt = IPPROTO_UDP;
    header.ip6_hlim = route.hop_limit;
    std::memcpy(&header.ip6_src, route.source_gid.data(), sizeof(Gid));
    std::memcpy(&header.ip6_dst, route.destination_gid.data(), sizeof(Gid));
    std::memcpy(grh, &header, sizeof(header));
}

void set_group(Packet &packet, const Gid &group) {
    std::memcpy(&packet.destination, group.data(), sizeof(packet.destination));
    std::memcpy(&packet.address, group.data() + sizeof(packet.destination), sizeof(packet.address));
}

Gid group_of(const Packet &packet) {
    Gid group;
    std::memcpy(group.data(), &packet.destination, sizeof(packet.destination));
    std::memcpy(group.data() + sizeof(packet.destination), &packet.address, sizeof(packet.address));
    return group;
}

} // namespace verbway
