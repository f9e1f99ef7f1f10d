// Listing, opening and closing the device.
#include "session/session.h"
#include "session/traffic.h"
#include "verbs/channel.h"
#include "verbs/context.h"
#include "verbs/cq.h"
#include "verbs/mw.h"
#include "verbs/pd.h"
#include "verbs/poll.h"
#include "verbs/post.h"
#include "verbs/qp.h"
#include "verbs/query.h"
#include "verbs/srq.h"
#include "verbs/xrc_target.h"
#include "verbs/xrcd.h"

#include <stdio.h>
#include <stdlib.h>

// Programs compare device pointers and keep them after freeing the list, so a device is never freed.
static struct vw_device *device_for(const struct vw_query_endpoint_reply *endpoint, uint8_t index) {
    static struct vw_device *_Atomic known[UINT8_MAX];
    struct vw_device *previous = known[index];
    if (previous != NULL && memcmp(&previous->endpoint, endpoint, sizeof *endpoint) == 0) {
        return previous;
    }
    struct vw_device *device = malloc(sizeof *device);
    if (device == NULL) {
        return NULL;
    }
    device->endpoint = *endpoint;
    device->index = index;
    device->verbs = (struct ibv_device){.node_type = IBV_NODE_CA,
                                        .transport_type = IBV_TRANSPORT_IB,
                                        .dev_name = "uverbs0",
                                        .dev_path = "/sys/class/infiniband_verbs/uverbs0"};
    memcpy(device->verbs.name, endpoint->device_name, sizeof device->verbs.name - 1);
    (void)snprintf(device->verbs.ibdev_path, sizeof device->verbs.ibdev_path, "/sys/class/infiniband/%s",
                   device->verbs.name);
    if (atomic_compare_exchange_strong(&known[index], &previous, device)) {
        return device;
    }
    free(device);
    return previous;
}

struct ibv_device **ibv_get_device_list(int *num_devices) {
    if (num_devices != NULL) {
        *num_devices = 0;
    }
    struct ibv_device **list = calloc(UINT8_MAX + 1, sizeof(void *));
    uint8_t count = 1;
    for (uint8_t index = 0; list != NULL && index < count; index++) {
        const struct vw_query_endpoint_request request = {.device = index};
        struct vw_query_endpoint_reply endpoint;
        const int error = vw_session_query(VW_CALL("ibv_get_device_list", VW_CMD_QUERY_ENDPOINT, &request, &endpoint));
        struct vw_device *device = error == 0 ? device_for(&endpoint, index) : NULL;
        if (device == NULL) {
            free(list);
            return vw_fail_null(error != 0 ? error : ENOMEM);
        }
        list[index] = &device->verbs;
        count = endpoint.device_count;
    }
    if (list != NULL && num_devices != NULL) {
        *num_devices = count;
    }
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    free(list);
}

const char *ibv_get_device_name(struct ibv_device *device) {
    return device->name;
}

int ibv_get_device_index(struct ibv_device *device) {
    (void)device;
    return -1; // The kernel does not know this device.
}

__be64 ibv_get_device_guid(struct ibv_device *device) {
    __be64 guid;
    memcpy(&guid, VW_CONTAINER(device, struct vw_device, verbs)->endpoint.node_guid, sizeof guid);
    return guid;
}

// What the system header's inline functions call. It answers a null entry with EOPNOTSUPP.
static const struct verbs_context operations = {
    .query_port = vw_query_port,
    .alloc_parent_domain = vw_alloc_parent_domain,
    .dealloc_td = vw_dealloc_td,
    .alloc_td = vw_alloc_td,
    .query_rt_values = vw_query_rt_values,
    .query_device_ex = vw_query_device_ex,
    .create_cq_ex = vw_create_cq_ex,
    .create_qp_ex = vw_create_qp_ex,
    .create_srq_ex = vw_create_srq_ex,
    .open_qp = vw_open_qp,
    .get_srq_num = vw_get_srq_num,
    .open_xrcd = vw_open_xrcd,
    .close_xrcd = vw_close_xrcd,
    .sz = sizeof(struct verbs_context),
    .context.ops = {._compat_query_device = ibv_query_device,
                    ._compat_query_port = ibv_query_port,
                    .alloc_mw = vw_alloc_mw,
                    .bind_mw = vw_bind_mw,
                    .dealloc_mw = vw_dealloc_mw,
                    .poll_cq = vw_poll_cq,
                    .req_notify_cq = vw_req_notify_cq,
                    .post_srq_recv = vw_post_srq_recv,
                    .post_send = vw_post_send,
                    .post_recv = vw_post_recv},
    .context.num_comp_vectors = VW_COMPLETION_VECTORS,
    .context.abi_compat = __VERBS_ABI_IS_EXTENDED,
};

static int open_in_router(struct vw_context *context) {
    struct ibv_context *verbs = &context->verbs.context;
    const struct vw_query_device_request query = {.device = vw_device_index(verbs)};
    const struct vw_open_context_request request = {.device = vw_device_index(verbs)};
    struct vw_open_context_reply reply;
    int error = VW_QUERY(verbs, "ibv_open_device", VW_CMD_QUERY_DEVICE, &query, &context->limits);
    if (error == 0) {
        error = VW_QUERY(verbs, "ibv_open_device", VW_CMD_OPEN_CONTEXT, &request, &reply);
    }
    if (error == 0) {
        context->handle = reply.context;
        vw_session_listen(context->session, &context->listener);
    }
    return error;
}

static void free_context(struct vw_context *context) {
    if (context->session != NULL) {
        vw_session_release(context->session);
    }
    vw_event_queue_close(&context->listener.events);
    free(context);
}

struct ibv_context *ibv_open_device(struct ibv_device *device) {
    struct vw_context *context = calloc(1, sizeof *context);
    if (context == NULL) {
        return NULL;
    }
    int error = vw_event_queue_open(&context->listener.events);
    if (error != 0) {
        free(context);
        return vw_fail_null(error);
    }
    context->listener.is_context = true;
    vw_node_init(&context->owned);
    context->verbs = operations;
    struct ibv_context *verbs = &context->verbs.context;
    verbs->device = device;
    context->listener.device = vw_device_index(verbs);
    verbs->async_fd = context->listener.events.fd;
    verbs->cmd_fd = verbs->async_fd; // There is no kernel device, but programs dup and stat this.
    pthread_mutex_init(&verbs->mutex, NULL);
    context->session = vw_session_acquire(!vw_is_mapped(verbs));
    error = context->session == NULL ? errno : open_in_router(context);
    if (error != 0) {
        free_context(context);
        return vw_fail_null(error);
    }
    return verbs;
}

// The program may close a context that still has objects.
static void abandon_objects(struct vw_context *context) {
    struct vw_node *all = &context->owned;
    vw_enter(context->session);
    vw_quiesce(context->session);
    for (struct vw_node *at = all->previous; at != all; at = at->previous) {
        ((struct vw_owned *)at)->abandon((struct vw_owned *)at);
    }
    vw_resume(context->session);
    vw_leave(context->session);
    while (vw_node_is_linked(all)) {
        struct vw_owned *owned = (struct vw_owned *)all->next;
        vw_node_unlink(&owned->node);
        if (owned->dispose != NULL) {
            owned->dispose(owned);
        }
    }
}

int ibv_close_device(struct ibv_context *verbs) {
    struct vw_context *context = vw_context_of(verbs);
    const struct vw_close_context_request request = {0};
    vw_finish_answers(context->session);
    if (VW_DESTROY(verbs, "ibv_close_device", VW_CMD_CLOSE_CONTEXT, &request) != 0) {
        return -1;
    }
    abandon_objects(context);
    vw_session_stop_listening(context->session, &context->listener);
    free_context(context);
    return 0;
}
