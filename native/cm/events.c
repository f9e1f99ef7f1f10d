// Handing events to the program, with what each of them changes in its id.
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "client/clock.h"
#include "client/parting.h"
#include "client/syscalls.h"
#include "cm/cm.h"

enum { ANSWER_PATIENCE_NS = 250000000, ANSWER_POLL_NS = 50000 };

static uint8_t at_most(uint8_t value, uint8_t limit) {
    return value < limit ? value : limit;
}

static void show_parameters(struct cm_event *event) {
    const struct vw_cm_parameters *peer = &event->record.parameters;
    const void *data = peer->private_data_bytes ? peer->private_data : NULL;
    if (cm_is_datagram(event->owner)) {
        event->public.param.ud.private_data = data;
        event->public.param.ud.private_data_len = peer->private_data_bytes;
        return;
    }
    event->public.param.conn = (struct rdma_conn_param){
        .private_data = data,
        .private_data_len = peer->private_data_bytes,
        // What the peer initiates, this side responds to.
        .responder_resources = peer->initiator_depth,
        .initiator_depth = peer->responder_resources,
        .flow_control = peer->flow_control,
        .retry_count = peer->retry_count,
        .rnr_retry_count = peer->rnr_retry_count,
        .srq = peer->srq,
        .qp_num = peer->qp_num,
    };
}

static void learn_peer(struct cm_id *id, const struct vw_cm_event *record) {
    const struct vw_cm_parameters *peer = &record->parameters;
    id->progress = CM_PEER_KNOWN;
    id->remote_qp_num = peer->qp_num;
    id->psn = record->psn;
    id->responder_resources = at_most(peer->initiator_depth, cm_device()->max_responder_resources);
    id->initiator_depth = at_most(peer->responder_resources, cm_device()->max_initiator_depth);
    id->rnr_retry_count = peer->rnr_retry_count;
    id->remote_ece = (struct ibv_ece){.vendor_id = peer->ece_vendor, .options = peer->ece_options};
}

static int take_request(struct cm_event *event) {
    struct cm_id *listener = event->owner;
    struct cm_id *id = cm_id_of(event->public.id);
    id->public.context = listener->public.context;
    id->type_of_service = event->record.parameters.traffic_class;
    id->ack_timeout = listener->ack_timeout;
    id->retry_count = event->record.parameters.retry_count;
    learn_peer(id, &event->record);
    cm_apply_route(id, &event->record.route);
    if (!cm_is_datagram(id))
        cm_fill_path(id);

    // Half a backlog at a time, so that there is always room for the next.
    cm_report_seen_requests(listener, (listener->backlog + 1) / 2);
    if (!listener->synchronous || rdma_migrate_id(&id->public, NULL) == 0)
        return 0;
    const int error = errno;
    rdma_destroy_id(&id->public);
    return error;
}

// With a QP on the id, the library finishes the handshake and the program sees only the outcome.
static void take_response(struct cm_event *event) {
    struct cm_id *id = event->owner;
    learn_peer(id, &event->record);
    if (!id->public.qp)
        return;
    int error = cm_qp_connect(id);
    if (!error)
        error = cm_establish(id);
    event->public.event = error ? RDMA_CM_EVENT_CONNECT_ERROR : RDMA_CM_EVENT_ESTABLISHED;
    event->public.status = -error;
    if (!error)
        return;
    id->failed_to_establish = true;
    (void)cm_qp_fail(id);
    (void)rdma_reject(&id->public, NULL, 0);
}

static void take_datagram_answer(struct cm_event *event) {
    struct rdma_ud_param *peer = &event->public.param.ud;
    peer->ah_attr = cm_address_vector(event->owner, &event->owner->path.dgid);
    peer->qp_num = event->record.parameters.qp_num;
    peer->qkey = RDMA_UDP_QKEY;
}

// Word of a disconnection travels between the routers, and can overtake the peer's last acknowledgements. On hardware
// it cannot, and programs flush their QP as soon as they see it.
static void await_answers(const struct cm_event *event) {
    while (vw_client_awaits_answers(cm_device()->context, event->owner->qp_num) &&
           vw_now_ns() - event->arrived_at < ANSWER_PATIENCE_NS)
        (void)vw_poll_briefly(NULL, ANSWER_POLL_NS);
}

// Returns whether the program is to see the event.
static bool take(struct cm_event *event) {
    struct cm_id *id = event->owner;
    const bool is_failure =
        event->public.event == RDMA_CM_EVENT_REJECTED || event->public.event == RDMA_CM_EVENT_UNREACHABLE;
    id->has_failed |= is_failure;
    // The attempt ended while the last step was on its way. To the program, that ends a connection.
    if (is_failure && id->established) {
        event->public.event = RDMA_CM_EVENT_DISCONNECTED;
        event->public.status = 0;
    }
    if ((int)event->public.event < CM_EVENT_ADDRINFO_RESOLVED)
        show_parameters(event);
    switch (event->public.event) {
    case RDMA_CM_EVENT_ADDR_RESOLVED:
        cm_apply_route(id, &event->record.route);
        id->progress = CM_ADDRESS_RESOLVED;
        return true;
    case RDMA_CM_EVENT_ROUTE_RESOLVED:
        cm_fill_path(id);
        return true;
    case RDMA_CM_EVENT_ADDR_ERROR:
        id->progress = CM_BOUND;
        return true;
    case RDMA_CM_EVENT_CONNECT_REQUEST:
        return take_request(event) == 0;
    case RDMA_CM_EVENT_CONNECT_RESPONSE:
        take_response(event);
        return true;
    case RDMA_CM_EVENT_ESTABLISHED:
        id->seen_established = true;
        if (cm_is_datagram(id))
            take_datagram_answer(event);
        return true;
    case RDMA_CM_EVENT_REJECTED:
        (void)cm_qp_fail(id);
        return !id->failed_to_establish;
    case RDMA_CM_EVENT_DISCONNECTED:
        await_answers(event);
        id->seen_disconnected = true;
        return !id->failed_to_establish;
    case RDMA_CM_EVENT_UNREACHABLE:
    case RDMA_CM_EVENT_TIMEWAIT_EXIT:
        return !id->failed_to_establish;
    case RDMA_CM_EVENT_MULTICAST_JOIN:
        return cm_complete_join(event);
    default:
        return true;
    }
}

int rdma_get_cm_event(struct rdma_event_channel *channel, struct rdma_cm_event **event) {
    if (!channel || !event)
        return cm_result(EINVAL);
    for (;;) {
        struct cm_event *next = NULL;
        const int error = cm_channel_wait(cm_channel_of(channel), &next);
        if (error)
            return cm_result(error);
        // Cancelled here, the thread would leave an event that nobody can acknowledge.
        int cancel_state = 0;
        pthread_setcancelstate(PTHREAD_CANCEL_DISABLE, &cancel_state);
        const bool shown = take(next);
        pthread_setcancelstate(cancel_state, NULL);
        if (shown) {
            *event = &next->public;
            return 0;
        }
        rdma_ack_cm_event(&next->public);
    }
}

int rdma_ack_cm_event(struct rdma_cm_event *public) {
    if (!public)
        return cm_result(EINVAL);
    struct cm_event *event = (struct cm_event *)public;
    cm_lock();
    event->owner->unacknowledged_events--;
    event->owner->acknowledged_events++;
    cm_announce_acknowledgement();
    cm_unlock();
    free(event);
    return 0;
}

void cm_release_held_event(struct cm_id *id) {
    if (id->public.event)
        rdma_ack_cm_event(id->public.event);
    id->public.event = NULL;
}

int cm_await(struct cm_id *id) {
    cm_release_held_event(id);
    if (rdma_get_cm_event(id->public.channel, &id->public.event))
        return -1;
    const struct rdma_cm_event *event = id->public.event;
    if (event->event == RDMA_CM_EVENT_DEVICE_REMOVAL)
        return cm_result(ENODEV);
    // A positive status is the peer's reason for refusing.
    return cm_result(event->status > 0 ? ECONNREFUSED : -event->status);
}

static int post(struct cm_id *id, struct cm_event *event) {
    if (!event)
        return ENOMEM;
    if (cm_is_inherited(id)) {
        free(event);
        return EIO;
    }
    cm_lock();
    cm_event_queue(event);
    cm_unlock();
    return 0;
}

int cm_report(struct cm_id *id, struct cm_event *event) {
    const bool synchronous = id->synchronous;
    if (cm_result(post(id, event)))
        return -1;
    return synchronous ? cm_await(id) : 0;
}

int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status, uint64_t arg) {
    if ((int)event != CM_EVENT_USER)
        return cm_result(EINVAL);
    struct cm_event *written = cm_event_new(cm_id_of(id), CM_EVENT_USER, status);
    if (written)
        memcpy(&written->public.param, &arg, sizeof arg);
    return cm_result(post(cm_id_of(id), written));
}

const char *rdma_event_str(enum rdma_cm_event_type event) {
#define NAME(suffix) "RDMA_CM_EVENT_" #suffix
    static const char *const names[] = {
        NAME(ADDR_RESOLVED),     NAME(ADDR_ERROR),       NAME(ROUTE_RESOLVED), NAME(ROUTE_ERROR),
        NAME(CONNECT_REQUEST),   NAME(CONNECT_RESPONSE), NAME(CONNECT_ERROR),  NAME(UNREACHABLE),
        NAME(REJECTED),          NAME(ESTABLISHED),      NAME(DISCONNECTED),   NAME(DEVICE_REMOVAL),
        NAME(MULTICAST_JOIN),    NAME(MULTICAST_ERROR),  NAME(ADDR_CHANGE),    NAME(TIMEWAIT_EXIT),
        NAME(ADDRINFO_RESOLVED), NAME(ADDRINFO_ERROR),   NAME(USER),
    };
#undef NAME
    return (size_t)event < sizeof names / sizeof names[0] ? names[event] : "UNKNOWN EVENT";
}
