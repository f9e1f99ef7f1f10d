// Between socket addresses, the router's form of them, and address vectors.
#include <string.h>

#include "cm/cm.h"

enum { IPV4_OFFSET = 12, SELECTOR_EXACTLY = 2 };

static const uint8_t mapped_prefix[IPV4_OFFSET] = {[10] = 0xff, [11] = 0xff};

socklen_t cm_address_size(const struct sockaddr *address) {
    if (address && address->sa_family == AF_INET)
        return sizeof(struct sockaddr_in);
    return address && address->sa_family == AF_INET6 ? sizeof(struct sockaddr_in6) : 0;
}

const struct sockaddr_in6 *cm_link_local(const struct sockaddr *address) {
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)address;
    return address->sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&ipv6->sin6_addr) ? ipv6 : NULL;
}

int cm_address_to_wire(const struct sockaddr *address, struct vw_cm_address *wire) {
    if (cm_address_size(address) == 0)
        return EINVAL;
    if (address->sa_family == AF_INET) {
        const struct sockaddr_in *ipv4 = (const struct sockaddr_in *)address;
        memcpy(wire->ip, mapped_prefix, IPV4_OFFSET);
        memcpy(wire->ip + IPV4_OFFSET, &ipv4->sin_addr, sizeof ipv4->sin_addr);
        wire->port = ntohs(ipv4->sin_port);
        return 0;
    }
    const struct sockaddr_in6 *ipv6 = (const struct sockaddr_in6 *)address;
    memcpy(wire->ip, &ipv6->sin6_addr, sizeof wire->ip);
    wire->port = ntohs(ipv6->sin6_port);
    return 0;
}

void cm_address_from_wire(const struct vw_cm_address *wire, struct sockaddr_storage *address) {
    memset(address, 0, sizeof *address);
    if (memcmp(wire->ip, mapped_prefix, IPV4_OFFSET) == 0) {
        struct sockaddr_in ipv4 = {.sin_family = AF_INET, .sin_port = htons(wire->port)};
        memcpy(&ipv4.sin_addr, wire->ip + IPV4_OFFSET, sizeof ipv4.sin_addr);
        memcpy(address, &ipv4, sizeof ipv4);
    } else {
        struct sockaddr_in6 ipv6 = {.sin6_family = AF_INET6, .sin6_port = htons(wire->port)};
        memcpy(&ipv6.sin6_addr, wire->ip, sizeof wire->ip);
        memcpy(address, &ipv6, sizeof ipv6);
    }
}

// The router knows no interfaces, so the id keeps the scope.
static void show_address(struct cm_id *id, const struct vw_cm_address *wire, struct sockaddr_storage *address) {
    cm_address_from_wire(wire, address);
    if (!cm_link_local((struct sockaddr *)address))
        return;
    struct sockaddr_in6 *ipv6 = (struct sockaddr_in6 *)address;
    if (id->scope == 0)
        id->scope = cm_interface_with(&ipv6->sin6_addr, 0);
    ipv6->sin6_scope_id = id->scope;
}

void cm_apply_local_route(struct cm_id *id, const struct vw_cm_route *route) {
    struct rdma_addr *addresses = &id->public.route.addr;
    show_address(id, &route->local, &addresses->src_storage);
    if (addresses->dst_addr.sa_family == AF_UNSPEC)
        addresses->dst_addr.sa_family = addresses->src_addr.sa_family;
    // A wildcard has no GID, and no device yet.
    static const uint8_t no_gid[sizeof route->local_gid];
    if (memcmp(route->local_gid, no_gid, sizeof no_gid) == 0)
        return;
    memcpy(addresses->addr.ibaddr.sgid.raw, route->local_gid, sizeof route->local_gid);
    addresses->addr.ibaddr.pkey = htons(CM_DEFAULT_PKEY);
    id->gid_index = (uint8_t)route->gid_index;
    id->public.verbs = cm_device_for_program()->context;
    id->public.port_num = CM_PORT;
    if (!id->public.pd)
        id->public.pd = cm_device()->pd;
}

void cm_apply_route(struct cm_id *id, const struct vw_cm_route *route) {
    cm_apply_local_route(id, route);
    show_address(id, &route->remote, &id->public.route.addr.dst_storage);
    memcpy(id->public.route.addr.addr.ibaddr.dgid.raw, route->remote_gid, sizeof route->remote_gid);
}

void cm_fill_path(struct cm_id *id) {
    const struct rdma_ib_addr *gids = &id->public.route.addr.addr.ibaddr;
    id->path = (struct ibv_sa_path_rec){
        .dgid = gids->dgid,
        .sgid = gids->sgid,
        .hop_limit = CM_HOP_LIMIT,
        .traffic_class = id->type_of_service,
        .reversible = 1,
        .numb_path = 1,
        .pkey = gids->pkey,
        .mtu_selector = SELECTOR_EXACTLY,
        .mtu = IBV_MTU_4096,
        .rate_selector = SELECTOR_EXACTLY,
        .rate = IBV_RATE_100_GBPS,
        .packet_life_time_selector = SELECTOR_EXACTLY,
        .packet_life_time = id->ack_timeout ? id->ack_timeout - 1 : 0,
    };
    id->public.route.path_rec = &id->path;
    id->public.route.num_paths = 1;
}

struct ibv_ah_attr cm_address_vector(const struct cm_id *id, const union ibv_gid *destination) {
    return (struct ibv_ah_attr){
        .grh = {.dgid = *destination,
                .sgid_index = id->gid_index,
                .hop_limit = CM_HOP_LIMIT,
                .traffic_class = id->type_of_service},
        .is_global = 1,
        .port_num = CM_PORT,
    };
}

static __be16 port_of(const struct sockaddr *address) {
    struct vw_cm_address wire;
    return cm_address_to_wire(address, &wire) ? 0 : htons(wire.port);
}

__be16 rdma_get_src_port(struct rdma_cm_id *id) {
    return port_of(rdma_get_local_addr(id));
}

__be16 rdma_get_dst_port(struct rdma_cm_id *id) {
    return port_of(rdma_get_peer_addr(id));
}
