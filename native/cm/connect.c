// Connecting, accepting, rejecting and disconnecting. Once a command is sent, another thread may get
// its event and destroy the id, so an asynchronous id is not touched afterwards.
#include <string.h>

#include "cm/cm.h"

enum { QP_NUM_MASK = 0xffffff, VENDOR_ID_MASK = 0xffffff };

static int copy_private_data(struct vw_cm_parameters *parameters, const void *data, uint8_t size) {
    if (!data)
        return 0;
    if (size > sizeof parameters->private_data)
        return EINVAL;
    memcpy(parameters->private_data, data, size);
    parameters->private_data_bytes = size;
    return 0;
}

static uint8_t retries(uint8_t count) {
    return count < CM_MAX_RETRIES ? count : CM_MAX_RETRIES;
}

// Takes the program's wishes into the id and into the message for the peer. The id's depths stand
// where the program gives none.
static int offer(struct cm_id *id, const struct rdma_conn_param *wishes, struct vw_cm_parameters *parameters) {
    static const struct rdma_conn_param defaults = {.responder_resources = RDMA_MAX_RESP_RES,
                                                    .initiator_depth = RDMA_MAX_INIT_DEPTH,
                                                    .retry_count = CM_MAX_RETRIES,
                                                    .rnr_retry_count = CM_MAX_RETRIES};
    const struct ibv_qp *qp = id->public.qp;
    if (!wishes && !qp && !cm_is_datagram(id))
        return EINVAL;
    if (!wishes)
        wishes = &defaults;
    const uint8_t resources =
        wishes->responder_resources == RDMA_MAX_RESP_RES ? id->responder_resources : wishes->responder_resources;
    const uint8_t depth =
        wishes->initiator_depth == RDMA_MAX_INIT_DEPTH ? id->initiator_depth : wishes->initiator_depth;
    const bool too_deep = resources > cm_device()->max_responder_resources || depth > cm_device()->max_initiator_depth;
    if (too_deep && !cm_is_datagram(id))
        return EINVAL;

    *parameters = (struct vw_cm_parameters){
        .qp_num = (qp ? qp->qp_num : wishes->qp_num) & QP_NUM_MASK,
        .ece_vendor = id->local_ece.vendor_id,
        .ece_options = id->local_ece.options,
        .responder_resources = resources,
        .initiator_depth = depth,
        .flow_control = wishes->flow_control,
        .retry_count = retries(wishes->retry_count),
        .rnr_retry_count = retries(wishes->rnr_retry_count),
        .traffic_class = id->type_of_service,
        .srq = qp ? qp->srq != NULL : wishes->srq != 0,
    };
    id->qp_num = parameters->qp_num;
    id->responder_resources = resources;
    id->initiator_depth = depth;
    id->peer_retries_forever = parameters->rnr_retry_count == CM_MAX_RETRIES;
    return copy_private_data(parameters, wishes->private_data, wishes->private_data_len);
}

int rdma_connect(struct rdma_cm_id *public, struct rdma_conn_param *conn_param) {
    struct cm_id *id = cm_id_of(public);
    if (id->progress != CM_ROUTE_RESOLVED)
        return cm_result(EINVAL);
    id->responder_resources = cm_device()->max_responder_resources;
    id->initiator_depth = cm_device()->max_initiator_depth;
    struct vw_cm_connect_request request = {.id = id->handle};
    int error = offer(id, conn_param, &request.parameters);
    if (error)
        return cm_result(error);
    id->retry_count = request.parameters.retry_count;
    id->progress = CM_CONNECTING;
    const bool synchronous = id->synchronous;
    const bool fits = request.parameters.private_data_bytes <= CM_REQUEST_DATA_BYTES;
    error = cm_tell(id, "rdma_connect", VW_CMD_CM_CONNECT, &request, sizeof request, fits);
    if (!error)
        return synchronous ? cm_await(id) : 0;
    id->progress = CM_ROUTE_RESOLVED;
    return cm_result(error);
}

int rdma_accept(struct rdma_cm_id *public, struct rdma_conn_param *conn_param) {
    struct cm_id *id = cm_id_of(public);
    if (!(id->handle & VW_CM_INCOMING_ID_BIT) || id->accepted)
        return cm_result(EINVAL);
    struct vw_cm_accept_request request = {.id = id->handle};
    const bool datagram = cm_is_datagram(id);
    // The kernel ends the attempt for that.
    if (conn_param && conn_param->private_data &&
        conn_param->private_data_len > (datagram ? CM_ANSWER_DATA_BYTES : sizeof request.parameters.private_data)) {
        vw_explain("rdma_accept: %u bytes of private data are too many", conn_param->private_data_len);
        (void)cm_qp_fail(id);
        (void)rdma_reject(public, NULL, 0);
        return cm_result(EINVAL);
    }
    int error = offer(id, conn_param, &request.parameters);
    if (error)
        return cm_result(error);
    request.parameters.retry_count = 0;
    const bool synchronous = id->synchronous;
    id->accepted = true;
    if (!datagram)
        error = cm_qp_connect(id);
    if (!error)
        error = cm_tell(id, "rdma_accept", VW_CMD_CM_ACCEPT, &request, sizeof request, !datagram && !id->has_failed);
    if (error) {
        id->accepted = false;
        (void)cm_qp_fail(id);
        return cm_result(error);
    }
    if (!synchronous)
        return 0;
    if (!datagram)
        return cm_await(id);
    // An answered datagram lookup has no further event.
    cm_release_held_event(id);
    return 0;
}

static int reject(struct cm_id *id, const void *data, uint8_t size, bool unsupported_option) {
    struct vw_cm_reject_request request = {.id = id->handle, .unsupported_option = unsupported_option};
    int error = id->progress == CM_PEER_KNOWN ? copy_private_data(&request.parameters, data, size) : EINVAL;
    if (!error)
        error = cm_tell(id, "rdma_reject", VW_CMD_CM_REJECT, &request, sizeof request, false);
    if (!error)
        id->has_failed = true;
    return cm_result(error);
}

int rdma_reject(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len) {
    return reject(cm_id_of(id), private_data, private_data_len, false);
}

int rdma_reject_ece(struct rdma_cm_id *id, const void *private_data, uint8_t private_data_len) {
    return reject(cm_id_of(id), private_data, private_data_len, true);
}

int cm_establish(struct cm_id *id) {
    if (id->progress != CM_PEER_KNOWN)
        return EINVAL;
    const struct vw_cm_establish_request request = {.id = id->handle};
    const bool is_certain = !(id->handle & VW_CM_INCOMING_ID_BIT) && !id->has_failed;
    id->established |= is_certain;
    return cm_tell(id, "rdma_establish", VW_CMD_CM_ESTABLISH, &request, sizeof request, is_certain);
}

int rdma_establish(struct rdma_cm_id *id) {
    const bool is_in_turn = !id->qp && !(cm_id_of(id)->handle & VW_CM_INCOMING_ID_BIT) && !cm_id_of(id)->established;
    return cm_result(is_in_turn && !cm_has_ended(cm_id_of(id)) ? cm_establish(cm_id_of(id)) : EINVAL);
}

int rdma_notify(struct rdma_cm_id *public, enum ibv_event_type event) {
    struct cm_id *id = cm_id_of(public);
    if (event != IBV_EVENT_COMM_EST || cm_is_datagram(id) || cm_has_ended(id))
        return cm_result(EINVAL);
    if (id->established || id->seen_established)
        return cm_result(EISCONN);
    return cm_result(id->accepted ? cm_establish(id) : EINVAL);
}

int rdma_disconnect(struct rdma_cm_id *public) {
    struct cm_id *id = cm_id_of(public);
    int error = cm_qp_fail(id);
    if (error || id->progress < CM_LISTENING || !public->verbs)
        return cm_result(error ? error : EINVAL);
    if (id->progress == CM_LISTENING || cm_is_datagram(id))
        return 0;
    id->has_disconnected = id->established || id->accepted;
    const bool awaits = id->synchronous && !id->seen_disconnected;
    const struct vw_cm_disconnect_request request = {.id = id->handle};
    struct vw_cm_disconnect_reply reply;
    if (!awaits)
        return cm_result(cm_tell(id, "rdma_disconnect", VW_CMD_CM_DISCONNECT, &request, sizeof request, true));
    error = cm_command(id, "rdma_disconnect", VW_CMD_CM_DISCONNECT, &request, sizeof request, &reply, sizeof reply);
    if (error)
        return cm_result(error);
    return reply.disconnected ? cm_await(id) : 0;
}

int rdma_set_local_ece(struct rdma_cm_id *id, struct ibv_ece *ece) {
    if (!id || id->qp || !ece || !ece->vendor_id || ece->vendor_id > VENDOR_ID_MASK || ece->comp_mask) {
        return cm_result(EINVAL);
    }
    cm_id_of(id)->local_ece = *ece;
    return 0;
}

int rdma_get_remote_ece(struct rdma_cm_id *id, struct ibv_ece *ece) {
    if (!id || id->qp || !ece)
        return cm_result(EINVAL);
    *ece = cm_id_of(id)->remote_ece;
    return 0;
}
