#include "client/disarm.h"

#include "session/traffic.h"
#include "verbs/objects.h"

bool vw_client_disarm(struct ibv_cq *cq) {
    struct vw_cq *queue = &vw_cq_of(cq)->queue;
    if (vw_session_failed(queue->session)) {
        return false;
    }
    vw_enter(queue->session);
    const bool was_armed = queue->arming != VW_UNARMED;
    vw_cq_set_arming(queue, VW_UNARMED);
    vw_leave(queue->session);
    return was_armed;
}
