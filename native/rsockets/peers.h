// Whom a datagram socket has talked to, and how to reach their QPs.
#ifndef VERBWAY_RSOCKETS_PEERS_H
#define VERBWAY_RSOCKETS_PEERS_H

#include "rsockets/socket.h"

enum { RS_PEER_BUCKETS = 256 };

struct rs_peer {
    struct rs_peer *next;
    struct sockaddr_in6 address;
    struct sockaddr_in6 source; // Ours, as this peer sees it.
    uint32_t qp_num;            // Zero until it has said.
    bool is_confirmed;          // It has said so since we last fell silent.
    struct ibv_ah *ah;
    bool is_beyond_rdma;
    uint64_t used_at;
    uint64_t introduced_at;
};

struct rs_peers {
    struct rs_peer *buckets[RS_PEER_BUCKETS];
    unsigned count;
    uint64_t swept_at;
};

// Adds it if it is new. NULL if there are too many: that peer is then served by UDP alone.
struct rs_peer *rs_peer_at(struct rs_peers *peers, const struct sockaddr_in6 *address, const struct sockaddr_in6 *local,
                           uint64_t now);
// Whether datagrams can go to its QP.
bool rs_peer_is_reachable(struct rs_peer *peer, struct ibv_pd *pd);
void rs_peers_clear(struct rs_peers *peers);

#endif
