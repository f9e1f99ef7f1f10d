#include "session/channels.h"

#include <sys/mman.h>
#include <unistd.h>

#include "abi/commands.h"
#include "client/connection.h"
#include "session/doorbells.h"
#include "session/paths.h"
#include "session/traffic.h"
#include "session/waiting.h"
#include "transport/answers.h"
#include "transport/requester.h"

// A page's first touch costs more than ten messages. Further channels stay sparse, as most of a large job's do.
enum { POPULATED_CHANNELS = 8 };

static uint64_t bit_of(const struct vw_session *session, const struct vw_path *channel) {
    return UINT64_C(1) << (channel - session->channels);
}

// A slot keeps its addresses, since pollers look at its ring without the lock.
static void *map_slot(const struct vw_path *channel, int flags, int fd) {
    void *memory = mmap(channel->header, VW_CHANNEL_BYTES, PROT_READ | PROT_WRITE,
                        flags | (channel->header != NULL ? MAP_FIXED : 0), fd, 0);
    if (memory != MAP_FAILED) {
        (void)madvise(memory, VW_CHANNEL_BYTES, MADV_DONTFORK);
    }
    return memory;
}

static void open_channel(struct vw_session *session, struct vw_path *channel, uint8_t *memory, uint32_t side,
                         int doorbell) {
    struct vw_channel_header *header = (struct vw_channel_header *)memory;
    struct vw_outlet *outlet = &channel->outlet;
    vw_enter(session);
    *channel = (struct vw_path){
        .outlets = {outlet, outlet, outlet},
        .own_bell = &header->bells[side],
        .peer_bell = &header->bells[!side],
        .doorbell = doorbell,
        .state = VW_PATH_OPEN,
        .id = channel->id,
        .side = side,
        .header = header,
        .outlet.path = channel,
        .last_position = INT64_MAX, // Responses still add to it.
        .inbound = {memory + VW_CHANNEL_RING_OFFSET(side), &header->cursors[side], 0, 0, VW_CHANNEL_RING_BYTES}};
    vw_ring_init(&outlet->ring, memory + VW_CHANNEL_RING_OFFSET(!side), VW_CHANNEL_RING_BYTES, &header->cursors[!side]);
    vw_node_init(&outlet->waiting);
    vw_node_init(&outlet->blocked);
    session->open_channels |= bit_of(session, channel);
    vw_review_channels(session);
    // A poller may have taken a grant for it already.
    for (struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(session, qp)) != NULL;) {
        if (qp->sends_on.path == channel && !qp->is_busy) {
            vw_settle_path(qp);
        }
    }
    vw_leave(session);
}

// Returns false if the command must be tried again.
static bool take_channel(struct vw_session *session, struct vw_path *channel, uint32_t id) {
    const struct vw_take_channel_request request = {.channel = id};
    struct vw_take_channel_reply reply;
    struct vw_call call = {.command = VW_CMD_TAKE_CHANNEL,
                           .request = &request,
                           .request_size = sizeof request,
                           .response = &reply,
                           .response_size = sizeof reply};
    if (vw_connection_try_call(&call) == EWOULDBLOCK) {
        return false;
    }
    const int populate = __builtin_popcountll(session->open_channels) < POPULATED_CHANNELS ? MAP_POPULATE : 0;
    void *memory = call.fd_count == VW_TAKE_CHANNEL_FD_COUNT
                       ? map_slot(channel, MAP_SHARED | populate, call.fds[VW_TAKE_CHANNEL_FD_MEMORY])
                       : MAP_FAILED;
    channel->id = id;
    if (memory != MAP_FAILED) {
        open_channel(session, channel, memory, reply.side & 1, call.fds[--call.fd_count]);
    } else {
        channel->is_owed_back = true;
    }
    while (call.fd_count > 0) {
        close(call.fds[--call.fd_count]);
    }
    return true;
}

// Whatever was under way on the channel goes by the switch.
static void move_to_switch(struct vw_hosted_qp *qp, const struct vw_path *channel) {
    struct vw_session *session = qp->session;
    struct vw_packet notice = vw_qp_packet(&qp->core, VW_NAK, 0);
    notice.code = qp->path == channel ? VW_NAK_RESEND : VW_NAK_LOST;
    const bool is_concerned = qp->path == channel ? qp->core.type != IBV_QPT_UD
                                                  : qp->accepts_on.path == channel && qp->core.type == IBV_QPT_RC;
    if (is_concerned && !vw_requester_is_answered(&qp->core)) {
        vw_requester_take(&qp->core, &notice, NULL);
    }
    if (qp->path == channel) {
        vw_set_path(qp, &session->to_switch);
    }
    if (qp->answer_path == channel) {
        qp->answer_path = &session->to_switch;
    }
}

static void close_channel(struct vw_session *session, struct vw_path *channel) {
    vw_enter(session);
    vw_quiesce(session);
    // What the peer wrote before it left still counts.
    const uint64_t end = channel->inbound.position + VW_CHANNEL_RING_BYTES;
    for (unsigned drained = VW_LEFT_SOME; (drained & VW_LEFT_SOME) && channel->inbound.position < end;) {
        session->drains++;
        vw_drain(session, &session->to_switch, VW_EVERYTHING);
        drained = vw_drain(session, channel, VW_EVERYTHING);
    }
    for (struct vw_hosted_qp *qp = NULL; (qp = vw_next_qp(session, qp)) != NULL;) {
        move_to_switch(qp, channel);
    }
    while (vw_node_is_linked(&channel->outlet.waiting)) {
        vw_reschedule(session, (struct vw_half *)channel->outlet.waiting.next);
    }
    vw_node_unlink(&channel->outlet.blocked);
    session->open_channels &= ~bit_of(session, channel);
    session->touched_channels &= ~bit_of(session, channel);
    channel->state = VW_PATH_CLOSED;
    channel->is_owed_back = true;
    vw_resume(session);
    vw_leave(session);
    (void)map_slot(channel, MAP_PRIVATE | MAP_ANONYMOUS, -1);
    vw_close_doorbell(session, channel);
}

static bool give_back(struct vw_path *channel) {
    const struct vw_drop_channel_request request = {.channel = channel->id};
    struct vw_call call = {.command = VW_CMD_DROP_CHANNEL, .request = &request, .request_size = sizeof request};
    channel->is_owed_back = vw_connection_try_call(&call) == EWOULDBLOCK;
    return !channel->is_owed_back;
}

bool vw_tend_channels(struct vw_session *session) {
    bool done = true;
    for (uint32_t slot = 0; slot < VW_MAX_CHANNELS; slot++) {
        struct vw_path *channel = &session->channels[slot];
        const uint32_t granted = __atomic_load_n(&session->port->board.channels[slot], __ATOMIC_RELAXED);
        const enum vw_path_state state = __atomic_load_n(&channel->state, __ATOMIC_RELAXED);
        if (state == VW_PATH_ENDED) {
            close_channel(session, channel);
        } else if (state == VW_PATH_CLOSED && granted != 0 && granted != channel->id && !channel->is_owed_back) {
            done &= take_channel(session, channel, granted);
        }
        done &= !channel->is_owed_back || give_back(channel);
    }
    return done;
}

void vw_hang_up_channels(struct vw_session *session) {
    VW_EACH_CHANNEL(channel, session, atomic_exchange(&session->open_channels, 0)) {
        channel->state = VW_PATH_CLOSED;
        vw_close_doorbell(session, channel);
    }
    session->touched_channels = 0;
}

void vw_unmap_channels(struct vw_session *session) {
    for (uint32_t slot = 0; slot < VW_MAX_CHANNELS; slot++) {
        if (session->channels[slot].header != NULL) {
            munmap(session->channels[slot].header, VW_CHANNEL_BYTES);
        }
    }
}
