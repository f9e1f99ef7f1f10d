// Names to addresses, through the container's own resolver.
#include <netdb.h>
#include <stdlib.h>
#include <string.h>

#include "cm/cm.h"

// RAI_SA of newer headers: resolution by an InfiniBand subnet administrator.
enum { RESOLVE_BY_SUBNET_ADMINISTRATOR = 0x10 };

static bool copy_address(const struct sockaddr *address, socklen_t size, struct sockaddr **copy, socklen_t *copy_size) {
    if (!address || size == 0)
        return true;
    *copy = malloc(size);
    if (!*copy)
        return false;
    memcpy(*copy, address, size);
    *copy_size = size;
    return true;
}

static struct rdma_addrinfo *describe(const struct rdma_addrinfo *hints, const struct addrinfo *found) {
    struct rdma_addrinfo *info = calloc(1, sizeof *info);
    if (!info)
        return NULL;
    const bool datagram =
        hints->ai_qp_type == IBV_QPT_UD || hints->ai_port_space == RDMA_PS_UDP || hints->ai_port_space == RDMA_PS_IPOIB;
    const int default_type = datagram ? IBV_QPT_UD : IBV_QPT_RC;
    const int default_space = datagram ? RDMA_PS_UDP : RDMA_PS_TCP;
    info->ai_flags = hints->ai_flags;
    info->ai_qp_type = hints->ai_qp_type ? hints->ai_qp_type : default_type;
    info->ai_port_space = hints->ai_port_space ? hints->ai_port_space : default_space;

    struct rdma_addrinfo ends = *hints;
    if (found && (hints->ai_flags & RAI_PASSIVE)) {
        ends.ai_src_addr = found->ai_addr;
        ends.ai_src_len = found->ai_addrlen;
    } else if (found) {
        ends.ai_dst_addr = found->ai_addr;
        ends.ai_dst_len = found->ai_addrlen;
    }
    if (!copy_address(ends.ai_src_addr, ends.ai_src_len, &info->ai_src_addr, &info->ai_src_len) ||
        !copy_address(ends.ai_dst_addr, ends.ai_dst_len, &info->ai_dst_addr, &info->ai_dst_len)) {
        free(info->ai_src_addr);
        free(info);
        return NULL;
    }
    const struct sockaddr *either = info->ai_dst_addr ? info->ai_dst_addr : info->ai_src_addr;
    info->ai_family = either ? either->sa_family : hints->ai_family;
    return info;
}

int rdma_getaddrinfo(const char *node, const char *service, const struct rdma_addrinfo *hints,
                     struct rdma_addrinfo **res) {
    static const struct rdma_addrinfo no_hints;
    if (!res || (!node && !service && !hints))
        return cm_result(EINVAL);
    if (!hints)
        hints = &no_hints;
    struct addrinfo *found = NULL;
    if (node || service) {
        const struct addrinfo query = {
            .ai_flags = (hints->ai_flags & RAI_PASSIVE ? AI_PASSIVE : 0) |
                        (hints->ai_flags & RAI_NUMERICHOST ? AI_NUMERICHOST : 0),
            .ai_family = hints->ai_family,
            .ai_socktype = hints->ai_port_space == RDMA_PS_UDP ? SOCK_DGRAM : SOCK_STREAM,
        };
        const int failure = getaddrinfo(node, service, &query, &found);
        if (failure)
            return failure;
    }
    *res = describe(hints, found);
    if (found)
        freeaddrinfo(found);
    return cm_result(*res ? 0 : ENOMEM);
}

void rdma_freeaddrinfo(struct rdma_addrinfo *res) {
    while (res) {
        struct rdma_addrinfo *next = res->ai_next;
        free(res->ai_src_addr);
        free(res->ai_dst_addr);
        free(res->ai_src_canonname);
        free(res->ai_dst_canonname);
        free(res->ai_route);
        free(res->ai_connect);
        free(res);
        res = next;
    }
}

static struct rdma_addrinfo *exchange_resolved_info(struct cm_id *id, struct rdma_addrinfo *info) {
    cm_lock();
    struct rdma_addrinfo *previous = id->resolved_info;
    id->resolved_info = info;
    cm_unlock();
    return previous;
}

int rdma_resolve_addrinfo(struct rdma_cm_id *public, const char *node, const char *service,
                          const struct rdma_addrinfo *hints) {
    struct cm_id *id = cm_id_of(public);
    if (hints && (hints->ai_flags & RESOLVE_BY_SUBNET_ADMINISTRATOR))
        return cm_result(EOPNOTSUPP);
    struct rdma_addrinfo *info = NULL;
    const bool failed = rdma_getaddrinfo(node, service, hints, &info) != 0;
    rdma_freeaddrinfo(exchange_resolved_info(id, info));
    const int type = failed ? CM_EVENT_ADDRINFO_ERROR : CM_EVENT_ADDRINFO_RESOLVED;
    return cm_report(id, cm_event_new(id, type, failed ? -ENOENT : 0));
}

int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info) {
    if (!info)
        return cm_result(EINVAL);
    *info = exchange_resolved_info(cm_id_of(id), NULL);
    return cm_result(*info ? 0 : ENOENT);
}
