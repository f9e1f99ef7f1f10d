// Sending: each half that has something takes turns at the rings. All need the session's lock.
#ifndef VERBWAY_SESSION_TURNS_H
#define VERBWAY_SESSION_TURNS_H

#include "session/state.h"

// Sends the acknowledgements that are due, and then shows the completions. So what a program has seen arrive is
// acknowledged, even if it exits at once.
VW_APART void vw_answer(struct vw_session *session);

// A turn for a requester that has just been given requests, if it is not waiting for one.
void vw_send_posted(struct vw_hosted_qp *qp);

// Gives turns until nothing can be sent, or about a ring has been. Returns whether anything was.
VW_APART bool vw_take_turns(struct vw_session *session);

// Writes a packet for the engine itself. False if there is no room now.
bool vw_tell_engine(struct vw_session *session, const struct vw_packet *packet, const struct vw_sge *sges);

#endif
