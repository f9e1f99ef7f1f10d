// Address handles and multicast groups.
#include "verbs/ah.h"

#include <arpa/inet.h>
#include <netinet/ip.h>
#include <stdlib.h>

enum { MOST_GIDS = 256, HOP_LIMIT = 255 };

struct vw_address_vector vw_encode_address(const struct ibv_ah_attr *attr) {
    struct vw_address_vector vector = {.flow_label = attr->grh.flow_label,
                                       .dlid = attr->dlid,
                                       .sgid_index = attr->grh.sgid_index,
                                       .hop_limit = attr->grh.hop_limit,
                                       .traffic_class = attr->grh.traffic_class,
                                       .sl = attr->sl,
                                       .src_path_bits = attr->src_path_bits,
                                       .static_rate = attr->static_rate,
                                       .is_global = attr->is_global != 0,
                                       .port_num = attr->port_num};
    memcpy(vector.dgid, attr->grh.dgid.raw, sizeof vector.dgid);
    return vector;
}

struct ibv_ah *ibv_create_ah(struct ibv_pd *pd, struct ibv_ah_attr *attr) {
    struct ibv_ah *ah = malloc(sizeof *ah);
    const struct vw_create_ah_request request = {.pd = pd->handle, .attr = vw_encode_address(attr)};
    struct vw_create_ah_reply reply;
    const int error =
        ah == NULL ? ENOMEM : VW_COMMAND(pd->context, "ibv_create_ah", VW_CMD_CREATE_AH, &request, &reply);
    if (error != 0) {
        free(ah);
        return vw_fail_null(error);
    }
    *ah = (struct ibv_ah){.context = pd->context, .pd = pd, .handle = reply.ah};
    return ah;
}

int ibv_destroy_ah(struct ibv_ah *ah) {
    const struct vw_destroy_ah_request request = {.ah = ah->handle};
    const int error = VW_DESTROY(ah->context, "ibv_destroy_ah", VW_CMD_DESTROY_AH, &request);
    if (error == 0) {
        free(ah);
    }
    return error;
}

static union ibv_gid gid_of_ipv4(uint32_t address) {
    union ibv_gid gid = {.raw = {[10] = 0xff, [11] = 0xff}};
    memcpy(&gid.raw[12], &address, sizeof address);
    return gid;
}

// A multicast or loopback destination is in no table; the answer then comes from the primary address.
static uint8_t index_of_gid(struct ibv_context *context, uint8_t port_num, const union ibv_gid *wanted) {
    union ibv_gid gid;
    for (int index = 0; index < MOST_GIDS && ibv_query_gid(context, port_num, index, &gid) == 0 &&
                        (gid.global.subnet_prefix | gid.global.interface_id) != 0;
         index++) {
        if (memcmp(gid.raw, wanted->raw, sizeof gid.raw) == 0) {
            return (uint8_t)index;
        }
    }
    return 0;
}

int ibv_init_ah_from_wc(struct ibv_context *context, uint8_t port_num, struct ibv_wc *wc, struct ibv_grh *grh,
                        struct ibv_ah_attr *ah_attr) {
    *ah_attr =
        (struct ibv_ah_attr){.dlid = wc->slid, .sl = wc->sl, .src_path_bits = wc->dlid_path_bits, .port_num = port_num};
    if (!(wc->wc_flags & IBV_WC_GRH)) {
        return 0;
    }
    // RoCE v2 puts an IPv6 header in the 40 bytes, or an IPv4 header in their second half.
    struct ibv_grh header;
    struct iphdr ipv4;
    memcpy(&header, grh, sizeof header);
    memcpy(&ipv4, (const char *)&header + sizeof header - sizeof ipv4, sizeof ipv4);
    const uint32_t first_word = ntohl(header.version_tclass_flow);
    struct ibv_global_route *route = &ah_attr->grh;
    if (first_word >> 28 == 6) {
        *route = (struct ibv_global_route){
            .dgid = header.sgid, .flow_label = first_word & 0xfffff, .traffic_class = (uint8_t)(first_word >> 20)};
    } else if (ipv4.version == 4) {
        *route = (struct ibv_global_route){.dgid = gid_of_ipv4(ipv4.saddr), .traffic_class = ipv4.tos};
        header.dgid = gid_of_ipv4(ipv4.daddr);
    } else {
        errno = EPROTONOSUPPORT;
        return -1;
    }
    route->hop_limit = HOP_LIMIT;
    route->sgid_index = index_of_gid(context, port_num, &header.dgid);
    ah_attr->is_global = 1;
    return 0;
}

struct ibv_ah *ibv_create_ah_from_wc(struct ibv_pd *pd, struct ibv_wc *wc, struct ibv_grh *grh, uint8_t port_num) {
    struct ibv_ah_attr attr;
    return ibv_init_ah_from_wc(pd->context, port_num, wc, grh, &attr) == 0 ? ibv_create_ah(pd, &attr) : NULL;
}

int ibv_attach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    (void)lid; // RoCE has none.
    struct vw_attach_multicast_request request = {.qp = qp->handle};
    struct vw_attach_multicast_reply reply;
    memcpy(request.gid, gid->raw, sizeof request.gid);
    return VW_COMMAND(qp->context, "ibv_attach_mcast", VW_CMD_ATTACH_MULTICAST, &request, &reply);
}

int ibv_detach_mcast(struct ibv_qp *qp, const union ibv_gid *gid, uint16_t lid) {
    (void)lid;
    struct vw_detach_multicast_request request = {.qp = qp->handle};
    memcpy(request.gid, gid->raw, sizeof request.gid);
    return VW_DESTROY(qp->context, "ibv_detach_mcast", VW_CMD_DETACH_MULTICAST, &request);
}
