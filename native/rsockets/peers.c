#include "rsockets/peers.h"

#include <stdlib.h>

#include "client/route.h"

enum { MOST_PEERS = 4096, PORT = 1, HOP_LIMIT = 64 };
static const uint64_t second_ns = 1000000000;
static const uint64_t kept_seconds = 60;

static void forget_older(struct rs_peers *peers, uint64_t oldest) {
    for (unsigned bucket = 0; bucket < RS_PEER_BUCKETS; bucket++) {
        for (struct rs_peer **link = &peers->buckets[bucket], *peer = NULL; (peer = *link);) {
            if (peer->used_at >= oldest) {
                link = &peer->next;
                continue;
            }
            *link = peer->next;
            if (peer->ah)
                ibv_destroy_ah(peer->ah);
            free(peer);
            peers->count--;
        }
    }
}

void rs_peers_clear(struct rs_peers *peers) {
    forget_older(peers, UINT64_MAX);
}

static struct sockaddr_in6 source_for(const struct sockaddr_in6 *address, const struct sockaddr_in6 *local) {
    struct sockaddr_storage plain;
    struct sockaddr_storage routed;
    const socklen_t size = rs_plain_address(address, &plain);
    if (!rs_is_wildcard(local) || !vw_routed_source((struct sockaddr *)&plain, size, &routed))
        return *local;
    struct sockaddr_in6 source = rs_address_of(&routed);
    source.sin6_port = local->sin6_port;
    return source;
}

struct rs_peer *rs_peer_at(struct rs_peers *peers, const struct sockaddr_in6 *address, const struct sockaddr_in6 *local,
                           uint64_t now) {
    const uint32_t hash = ntohl(address->sin6_addr.s6_addr32[3]) + ntohs(address->sin6_port);
    struct rs_peer **bucket = &peers->buckets[hash % RS_PEER_BUCKETS];
    for (struct rs_peer *peer = *bucket; peer; peer = peer->next) {
        if (rs_same_address(&peer->address, address))
            return peer;
    }
    if (peers->count == MOST_PEERS && now - peers->swept_at > second_ns && now > kept_seconds * second_ns) {
        peers->swept_at = now;
        forget_older(peers, now - (kept_seconds * second_ns));
    }
    struct rs_peer *peer = peers->count < MOST_PEERS ? malloc(sizeof *peer) : NULL;
    if (!peer)
        return NULL;
    *peer =
        (struct rs_peer){.next = *bucket, .address = *address, .source = source_for(address, local), .used_at = now};
    *bucket = peer;
    peers->count++;
    return peer;
}

// Any index will do for an address that is in no table, such as loopback.
static uint8_t gid_index_of(struct ibv_context *context, const struct in6_addr *ip) {
    union ibv_gid gid;
    for (int index = 0; index <= UINT8_MAX && ibv_query_gid(context, PORT, index, &gid) == 0; index++) {
        if (memcmp(gid.raw, ip, sizeof gid.raw) == 0)
            return (uint8_t)index;
        if ((gid.global.subnet_prefix | gid.global.interface_id) == 0)
            break;
    }
    return 0;
}

bool rs_peer_is_reachable(struct rs_peer *peer, struct ibv_pd *pd) {
    if (!peer->is_confirmed || peer->is_beyond_rdma)
        return false;
    if (peer->ah)
        return true;
    struct ibv_ah_attr attr = {
        .grh = {.sgid_index = gid_index_of(pd->context, &peer->source.sin6_addr), .hop_limit = HOP_LIMIT},
        .is_global = 1,
        .port_num = PORT};
    memcpy(attr.grh.dgid.raw, &peer->address.sin6_addr, sizeof attr.grh.dgid.raw);
    peer->ah = ibv_create_ah(pd, &attr);
    peer->is_beyond_rdma = !peer->ah;
    return peer->ah != NULL;
}
