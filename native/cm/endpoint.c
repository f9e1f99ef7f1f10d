// The synchronous shorthands: rdma_create_ep and rdma_get_request.
#include <rdma/rdma_verbs.h>

#include "cm/cm.h"

enum { RESOLVE_TIMEOUT_MS = 2000 };

static int prepare_listener(struct cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
                            const struct ibv_qp_init_attr *attr) {
    if (rdma_bind_addr(&id->public, info->ai_src_addr))
        return -1;
    if (pd)
        id->public.pd = pd;
    id->has_qp_template = attr != NULL;
    if (attr)
        id->qp_template = *attr;
    return 0;
}

static int prepare_connector(struct rdma_cm_id *id, const struct rdma_addrinfo *info, struct ibv_pd *pd,
                             struct ibv_qp_init_attr *attr) {
    if (rdma_resolve_addr(id, info->ai_src_addr, info->ai_dst_addr, RESOLVE_TIMEOUT_MS))
        return -1;
    if (rdma_resolve_route(id, RESOLVE_TIMEOUT_MS))
        return -1;
    return attr ? rdma_create_qp(id, pd, attr) : 0;
}

int rdma_create_ep(struct rdma_cm_id **id, struct rdma_addrinfo *res, struct ibv_pd *pd,
                   struct ibv_qp_init_attr *qp_init_attr) {
    if (!id || !res)
        return cm_result(EINVAL);
    struct rdma_cm_id *created = NULL;
    const enum ibv_qp_type type = (enum ibv_qp_type)res->ai_qp_type;
    if (cm_create_id(NULL, &created, NULL, (enum rdma_port_space)res->ai_port_space, type))
        return -1;
    if (qp_init_attr)
        qp_init_attr->qp_type = type;
    const int failed = res->ai_flags & RAI_PASSIVE ? prepare_listener(cm_id_of(created), res, pd, qp_init_attr)
                                                   : prepare_connector(created, res, pd, qp_init_attr);
    if (failed) {
        const int error = errno;
        rdma_destroy_ep(created);
        return cm_result(error);
    }
    *id = created;
    return 0;
}

void rdma_destroy_ep(struct rdma_cm_id *id) {
    if (id->qp)
        rdma_destroy_qp(id);
    rdma_destroy_srq(id);
    rdma_destroy_id(id);
}

int rdma_get_request(struct rdma_cm_id *listen, struct rdma_cm_id **id) {
    struct cm_id *listener = cm_id_of(listen);
    if (!listener->synchronous || listener->progress != CM_LISTENING || !id)
        return cm_result(EINVAL);
    struct rdma_cm_event *event = NULL;
    if (rdma_get_cm_event(listen->channel, &event))
        return -1;
    if (event->event != RDMA_CM_EVENT_CONNECT_REQUEST) {
        const int error = event->event == RDMA_CM_EVENT_DEVICE_REMOVAL ? ENODEV : EINVAL;
        rdma_ack_cm_event(event);
        return cm_result(error);
    }
    struct rdma_cm_id *incoming = event->id;
    incoming->event = event;
    struct ibv_qp_init_attr attr = listener->qp_template;
    if (listener->has_qp_template && rdma_create_qp(incoming, listen->pd, &attr)) {
        const int error = errno;
        rdma_destroy_id(incoming);
        return cm_result(error);
    }
    *id = incoming;
    return 0;
}
