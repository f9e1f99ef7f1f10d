// Taking a QP into the session, and out again. All need the session's lock, and no copy under way.
#ifndef VERBWAY_SESSION_QPS_H
#define VERBWAY_SESSION_QPS_H

#include "session/state.h"

// For a zeroed QP whose numbers, queues and CQs are set.
void vw_host_qp(struct vw_session *session, struct vw_hosted_qp *qp);
void vw_reset_hosted_qp(struct vw_hosted_qp *qp);
void vw_evict_qp(struct vw_hosted_qp *qp);

#endif
