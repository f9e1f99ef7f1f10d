#include "transport/datagram.h"

#include <netinet/ip.h>
#include <netinet/ip6.h>

#include "transport/responder.h"
#include "transport/states.h"

// On RoCE v2 a completion's service level tells the kind of header.
enum { OVER_IPV6 = 1, OVER_IPV4 = 2, IPV4_OFFSET = 12 };

// As a RoCE v2 device gives it to the receiver: an IPv6 header, or 20 unused bytes and an IPv4 header.
union grh {
    struct ip6_hdr ipv6;
    struct {
        uint8_t unused[VW_GRH_BYTES - sizeof(struct iphdr)];
        struct iphdr ipv4;
    };
    uint16_t words[VW_GRH_BYTES / 2];
};

static bool is_ipv4(const uint8_t *gid) {
    struct in6_addr address;
    __builtin_memcpy(&address, gid, sizeof address);
    return IN6_IS_ADDR_V4MAPPED(&address);
}

static uint8_t write_grh(const struct vw_envelope *envelope, const struct vw_packet *datagram, union grh *grh) {
    // UDP, base and datagram transport headers, the immediate, the padded message and the CRC.
    const uint32_t length =
        8 + 12 + 8 + (datagram->flags & VW_WITH_IMMEDIATE ? 4 : 0) + (datagram->message_bytes + 3) / 4 * 4 + 4;
    *grh = (union grh){0};
    if (!is_ipv4(envelope->source_gid) || !is_ipv4(envelope->destination_gid)) {
        grh->ipv6.ip6_flow =
            htonl(6U << 28 | (uint32_t)envelope->traffic_class << 20 | (envelope->flow_label & 0xfffff));
        grh->ipv6.ip6_plen = htons((uint16_t)length);
        grh->ipv6.ip6_nxt = IPPROTO_UDP;
        grh->ipv6.ip6_hlim = envelope->hop_limit;
        __builtin_memcpy(&grh->ipv6.ip6_src, envelope->source_gid, sizeof envelope->source_gid);
        __builtin_memcpy(&grh->ipv6.ip6_dst, envelope->destination_gid, sizeof envelope->destination_gid);
        return OVER_IPV6;
    }
    grh->ipv4 = (struct iphdr){.version = 4,
                               .ihl = sizeof grh->ipv4 / 4,
                               .tos = envelope->traffic_class,
                               .tot_len = htons((uint16_t)(sizeof grh->ipv4 + length)),
                               .frag_off = htons(IP_DF),
                               .ttl = envelope->hop_limit,
                               .protocol = IPPROTO_UDP};
    __builtin_memcpy(&grh->ipv4.saddr, envelope->source_gid + IPV4_OFFSET, sizeof grh->ipv4.saddr);
    __builtin_memcpy(&grh->ipv4.daddr, envelope->destination_gid + IPV4_OFFSET, sizeof grh->ipv4.daddr);
    uint32_t sum = 0;
    for (size_t i = sizeof grh->unused / 2; i < VW_GRH_BYTES / 2; i++) {
        sum += grh->words[i];
    }
    sum = (sum & 0xffff) + (sum >> 16);
    grh->ipv4.check = (uint16_t) ~(sum + (sum >> 16));
    return OVER_IPV4;
}

void vw_take_datagram(struct vw_qp *qp, const struct vw_packet *datagram, const struct vw_envelope *envelope,
                      const uint8_t *message) {
    struct vw_responder *responder = &qp->responder;
    const struct vw_receive *receive = vw_next_receive(qp);
    const uint32_t length = VW_GRH_BYTES + datagram->message_bytes;
    if (!vw_state_receives(qp->state) || datagram->key != qp->attributes.qkey ||
        datagram->message_bytes > VW_MTU_BYTES || receive == NULL ||
        length > vw_total_bytes((const struct vw_sge *)(receive + 1), (uint32_t)receive->sge_count)) {
        qp->transport->counters->datagrams_dropped++;
        return;
    }
    vw_claim_receive(qp);
    union grh grh;
    const uint8_t network_type = write_grh(envelope, datagram, &grh);
    const struct vw_buffers buffers = {responder->receive_sges, (uint32_t)responder->receive.sge_count,
                                       responder->receives->pd};
    if (vw_scatter(qp, buffers, 0, VW_GRH_BYTES, (const uint8_t *)&grh) &&
        vw_scatter(qp, buffers, VW_GRH_BYTES, datagram->message_bytes, message)) {
        qp->transport->counters->bytes_received += datagram->message_bytes;
        vw_deliver(qp, datagram, length, network_type);
    } else {
        vw_fail_receive(qp, IBV_WC_LOC_PROT_ERR);
        vw_qp_fail(qp, VW_FAILURE_RECEIVE_KEY, VW_NO_EVENT);
    }
}
