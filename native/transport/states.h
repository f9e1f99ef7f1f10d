// Moving a QP between states, and flushing it.
#ifndef VERBWAY_TRANSPORT_STATES_H
#define VERBWAY_TRANSPORT_STATES_H

#include "transport/qp.h"

// Makes a change that vw_check_change allows. RESET discards every request without a completion.
void vw_qp_change(struct vw_qp *qp, const struct ibv_qp_attr *attr, int mask);

// Copies the attributes in `mask`, but for the state.
void vw_take_attributes(struct ibv_qp_attr *kept, const struct ibv_qp_attr *attr, int mask);

// Moves it to ERR, after raising `event` unless that is VW_NO_EVENT. A QP that is there already is left alone.
VW_APART void vw_qp_fail(struct vw_qp *qp, enum vw_failure failure, int event);

// Ends the requests of a QP that will not work them: one in ERR, or whose real QP has stopped. Call it after a post.
VW_APART void vw_qp_flush(struct vw_qp *qp);

// Its real QP has stopped. A QP that is halted because its peer has gone looks healthy until it next sends, as it would
// on a fabric.
VW_APART void vw_qp_halt(struct vw_qp *qp);

#endif
