// On RoCE v2 a group's GID is its IP address, and joining it is attaching the QP.
#include <stdlib.h>
#include <string.h>

#include "cm/cm.h"

enum { MULTICAST_QP_NUM = 0xffffff };

static int group_gid(const struct sockaddr *address, union ibv_gid *gid) {
    struct vw_cm_address wire;
    if (cm_address_to_wire(address, &wire))
        return EINVAL;
    memcpy(gid->raw, wire.ip, sizeof wire.ip);
    const bool multicast = address->sa_family == AF_INET
                               ? IN_MULTICAST(ntohl(((const struct sockaddr_in *)address)->sin_addr.s_addr))
                               : IN6_IS_ADDR_MULTICAST(&((const struct sockaddr_in6 *)address)->sin6_addr);
    return multicast ? 0 : EINVAL;
}

// Under the lock.
static struct cm_group **link_to(struct cm_id *id, const union ibv_gid *gid) {
    struct cm_group **link = &id->groups;
    while (*link && memcmp((*link)->gid.raw, gid->raw, sizeof gid->raw) != 0)
        link = &(*link)->next;
    return link;
}

static int join(struct cm_id *id, const struct sockaddr *address, bool send_only, void *context) {
    union ibv_gid gid;
    const bool bound = id->public.verbs && (id->progress == CM_BOUND || id->progress == CM_ADDRESS_RESOLVED ||
                                            id->progress == CM_ROUTE_RESOLVED);
    if (!bound || !cm_is_datagram(id) || group_gid(address, &gid))
        return cm_result(EINVAL);
    struct cm_group *group = calloc(1, sizeof *group);
    struct cm_event *event = cm_event_new(id, RDMA_CM_EVENT_MULTICAST_JOIN, 0);
    int error = group && event ? 0 : ENOMEM;
    cm_lock();
    struct cm_group **link = link_to(id, &gid);
    if (*link)
        error = EADDRINUSE;
    if (!error) {
        *group = (struct cm_group){.gid = gid, .context = context, .send_only = send_only};
        *link = group;
    }
    cm_unlock();
    if (error) {
        free(group);
        free(event);
        return cm_result(error);
    }
    event->group = gid;
    return cm_report(id, event);
}

int rdma_join_multicast(struct rdma_cm_id *id, struct sockaddr *addr, void *context) {
    return join(cm_id_of(id), addr, false, context);
}

int rdma_join_multicast_ex(struct rdma_cm_id *id, struct rdma_cm_join_mc_attr_ex *mc_join_attr, void *context) {
    const uint32_t required = RDMA_CM_JOIN_MC_ATTR_ADDRESS | RDMA_CM_JOIN_MC_ATTR_JOIN_FLAGS;
    if (!mc_join_attr)
        return cm_result(EINVAL);
    if (mc_join_attr->comp_mask & ~required)
        return cm_result(ENOTSUP);
    if (mc_join_attr->comp_mask != required || mc_join_attr->join_flags >= RDMA_MC_JOIN_FLAG_RESERVED) {
        return cm_result(EINVAL);
    }
    const bool send_only = mc_join_attr->join_flags == RDMA_MC_JOIN_FLAG_SENDONLY_FULLMEMBER;
    return join(cm_id_of(id), mc_join_attr->addr, send_only, context);
}

// The manual attaches the QP when the program retrieves the event, not at the join.
bool cm_complete_join(struct cm_event *event) {
    struct cm_id *id = event->owner;
    cm_lock();
    struct cm_group *group = *link_to(id, &event->group);
    const bool attaches = group && !group->send_only && id->public.qp;
    void *context = group ? group->context : NULL;
    if (attaches)
        group->attached = true;
    cm_unlock();
    if (!group)
        return false;

    event->public.param.ud = (struct rdma_ud_param){.private_data = context,
                                                    .ah_attr = cm_address_vector(id, &event->group),
                                                    .qp_num = MULTICAST_QP_NUM,
                                                    .qkey = RDMA_UDP_QKEY};
    const int error = attaches ? ibv_attach_mcast(id->public.qp, &event->group, 0) : 0;
    if (error)
        event->public.event = RDMA_CM_EVENT_MULTICAST_ERROR;
    event->public.status = -error;
    return true;
}

static void detach(struct cm_id *id, struct cm_group *group) {
    if (group->attached && id->public.qp)
        (void)ibv_detach_mcast(id->public.qp, &group->gid, 0);
    group->attached = false;
}

int rdma_leave_multicast(struct rdma_cm_id *public, struct sockaddr *addr) {
    struct cm_id *id = cm_id_of(public);
    union ibv_gid gid;
    if (group_gid(addr, &gid))
        return cm_result(EINVAL);
    cm_lock();
    struct cm_group **link = link_to(id, &gid);
    struct cm_group *group = *link;
    if (group)
        *link = group->next;
    cm_unlock();
    if (!group)
        return cm_result(EADDRNOTAVAIL);
    detach(id, group);
    free(group);
    return 0;
}

void cm_detach_groups(struct cm_id *id) {
    for (struct cm_group *group = id->groups; group; group = group->next)
        detach(id, group);
}

void cm_free_groups(struct cm_id *id) {
    while (id->groups) {
        struct cm_group *group = id->groups;
        id->groups = group->next;
        free(group);
    }
}
