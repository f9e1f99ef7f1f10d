#include "client/parting.h"

#include "session/traffic.h"
#include "transport/states.h"
#include "verbs/context.h"

bool vw_client_awaits_answers(struct ibv_context *context, uint32_t qp_num) {
    struct vw_session *session = vw_session_of(context);
    if (vw_session_failed(session)) {
        return false;
    }
    vw_enter(session);
    vw_move_traffic(session, VW_EVERYTHING);
    const struct vw_hosted_qp *hosted = vw_find_qp(session, qp_num);
    const struct vw_qp *qp = hosted != NULL ? &hosted->core : NULL;
    const bool awaits = qp != NULL && qp->type == IBV_QPT_RC && vw_qp_sends(qp) &&
                        qp->requester.acked != qp->requester.sent && qp->requester.retry_at == 0;
    vw_leave(session);
    return awaits;
}
