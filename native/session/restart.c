#include "session/restart.h"

#include <fcntl.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "client/clock.h"
#include "client/journal.h"
#include "client/lifeline.h"
#include "session/port.h"
#include "session/traffic.h"
#include "session/waiting.h"
#include "transport/answers.h"

// The next router knows nothing of the last one's channels, so it could not cap them. They run on for this long, so
// that both ends have their routes again, and then get as long to wind down.
enum { INHERITANCE_NS = 500000000 };

// What the old switch has not answered may be lost. RC sends it again, and the others give it up.
static void rewind_requester(struct vw_hosted_qp *qp) {
    if (qp->path == &qp->session->to_switch || qp->core.type == IBV_QPT_UD) {
        struct vw_packet notice = vw_qp_packet(&qp->core, VW_NAK, 0);
        notice.code = VW_NAK_RESEND;
        vw_requester_take(&qp->core, &notice, NULL);
    }
}

// The new switch passes answers only against requests that it has delivered, and the peer will repeat those.
static void rewind_responder(struct vw_hosted_qp *qp) {
    struct vw_responder *responder = &qp->core.responder;
    if (qp->answer_path == &qp->session->to_switch) {
        responder->responses = 0;
        responder->ack_due = false;
        responder->nak_due = responder->reported = 0;
    }
}

static void pause_switch(struct vw_session *session) {
    vw_enter(session);
    vw_quiesce(session);
    vw_move_traffic(session, VW_EVERYTHING);
    for (unsigned lane = 0; lane < VW_LANES; lane++) {
        session->lanes[lane].ring.position += session->lanes[lane].ring.size; // So it looks full.
    }
    for (struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(session, qp)) != NULL;) {
        rewind_requester(qp);
    }
    for (size_t kind = 0; kind < VW_COUNT(session->leased); kind++) {
        __atomic_store_n(&session->port->board.spare[kind], INT64_MIN / 2, __ATOMIC_RELAXED);
    }
    vw_resume(session);
    vw_leave(session);
}

// With the lock, and no copy under way. `declared` is what the router has been told of `session->leased`.
static int change_port(struct vw_session *session, struct vw_port_files files, const int64_t *declared) {
    struct vw_board *board = &session->port->board;
    const uint32_t generation = board->generation;
    const int error =
        dup3(files.doorbell, session->to_switch.doorbell, O_CLOEXEC) < 0 ? errno : vw_map_port(session, files.memory);
    if (error != 0) {
        return error;
    }
    __atomic_fetch_add(&board->generation, generation + 1, __ATOMIC_RELEASE);
    for (size_t kind = 0; kind < VW_COUNT(session->leased); kind++) {
        __atomic_fetch_add(&board->spare[kind], declared[kind] - session->leased[kind], __ATOMIC_RELAXED);
    }
    session->inherited_at = vw_now_ns();
    session->inherited_channels = session->open_channels;
    vw_review_channels(session);
    for (struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(session, qp)) != NULL;) {
        rewind_responder(qp);
        vw_publish_status(qp);
    }
    vw_prepare_to_sleep(session);
    return 0;
}

static int declare_regions(vw_send *send, struct vw_session *session, int64_t *declared) {
    vw_enter(session);
    declared[0] = session->leased[0];
    declared[1] = session->leased[1];
    vw_leave(session);
    const struct vw_lease_regions_request request = {.regions = (uint32_t)declared[0], .bytes = (uint64_t)declared[1]};
    if (request.regions == 0) {
        return 0;
    }
    return send(&(struct vw_call){.command = VW_CMD_LEASE_REGIONS,
                                  .request = &request,
                                  .request_size = sizeof request,
                                  .verb = "returning to the router"});
}

// The new port comes into use last, once every route is there.
static int declare_session(vw_send *send, void *argument) {
    struct vw_session *session = argument;
    struct vw_port_files files;
    int error = vw_request_port(send, &files);
    if (error != 0) {
        return error;
    }
    int64_t declared[VW_COUNT(session->leased)];
    const struct vw_finish_return_request finish = {0};
    error = vw_journal_replay(send);
    error = error != 0 ? error : declare_regions(send, session, declared);
    if (error == 0) {
        error =
            send(&(struct vw_call){.command = VW_CMD_FINISH_RETURN, .request = &finish, .request_size = sizeof finish});
    }
    if (error == 0) {
        vw_enter(session);
        vw_quiesce(session);
        error = change_port(session, files, declared);
        vw_resume(session);
        vw_leave(session);
    }
    close(files.memory);
    close(files.doorbell);
    return error;
}

static void *return_to_router(void *argument) {
    struct vw_session *session = argument;
    vw_connection_return(declare_session, session);
    session->has_returned = true;
    (void)eventfd_write(session->progress_wakeup, 1);
    return NULL;
}

static uint64_t retire_inherited_channels(struct vw_session *session) {
    vw_enter(session);
    const uint64_t age = vw_now_ns() - session->inherited_at;
    session->inherited_channels &= session->open_channels;
    VW_EACH_CHANNEL(channel, session, session->inherited_channels) {
        const bool peer_has_left = __atomic_load_n(&channel->header->done[!channel->side], __ATOMIC_SEQ_CST) != 0;
        if (age >= 2 * (uint64_t)INHERITANCE_NS) {
            vw_end_channel(session, channel);
        } else if (channel->state == VW_PATH_OPEN && (age >= INHERITANCE_NS || peer_has_left)) {
            vw_withdraw_channel(session, channel);
            channel->last_position = INT64_MAX; // The peer has not been told, so time is its bound.
        }
    }
    vw_leave(session);
    return INHERITANCE_NS - age % INHERITANCE_NS;
}

uint64_t vw_follow_router(struct vw_session *session) {
    if (session->is_returning && atomic_exchange(&session->has_returned, false)) {
        pthread_join(session->returning_thread, NULL);
        session->is_returning = false;
    }
    if (!session->is_returning && vw_connection_is_away()) {
        pause_switch(session);
        session->is_returning = pthread_create(&session->returning_thread, NULL, return_to_router, session) == 0;
        if (!session->is_returning) {
            vw_connection_return(declare_session, session); // At the limit on threads, the channels pause too.
        }
    }
    return session->is_returning || session->inherited_channels == 0 ? VW_FOREVER : retire_inherited_channels(session);
}

void vw_stop_following_router(struct vw_session *session) {
    if (session->is_returning) {
        vw_lifeline_cut();
        pthread_join(session->returning_thread, NULL);
    }
    vw_lifeline_close();
}
