#include "transport/answers.h"

#include "transport/states.h"

enum {
    RETRY_FOREVER = 7,
    // A shorter timeout would only measure the host's scheduler.
    LEAST_TIMEOUT_NS = 25000000,
    // UC waits this long for its acknowledgements, which only pace it, and then goes on without them.
    UC_PATIENCE_NS = 200000000,
    // While a router restarts. The switch cuts the wait short when the peer is back, but not if it has died.
    AWAY_NS = 250000000,
    // After the switch has had no room, a QP's credit grows by this much for each acknowledged packet.
    CREDIT_PER_PACKET = 1024,
};

void vw_requester_fail(struct vw_qp *qp, enum ibv_wc_status status, enum vw_failure failure) {
    vw_retire_request(qp, status);
    vw_qp_fail(qp, failure, VW_NO_EVENT);
}

VW_APART static void start_timer(struct vw_qp *qp) {
    // The nominal time is 4.096 us * 2^timeout, and a device may take up to four times that.
    const uint64_t timeout = qp->type == IBV_QPT_RC ? UINT64_C(8192) << qp->attributes.timeout : UC_PATIENCE_NS;
    qp->requester.is_excused = false;
    qp->requester.retry_at = vw_host_now(qp) + (timeout > LEAST_TIMEOUT_NS ? timeout : LEAST_TIMEOUT_NS);
    vw_host_set_timer(qp, qp->requester.retry_at);
}

// What is out now is lost, and that is no sign of a peer that has gone.
VW_APART static void wait_for_router(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    if (requester->acked != requester->highest_sent) {
        requester->doubted_psn = requester->highest_sent;
        requester->is_excused = true;
        requester->retry_at = vw_host_now(qp) + AWAY_NS;
        vw_host_set_timer(qp, requester->retry_at);
    }
}

// The index of the first request that has `psn`, a later packet, or none.
static uint32_t request_holding(const struct vw_qp *qp, uint32_t psn) {
    uint32_t index = qp->requester.queue.head;
    for (; index != qp->requester.queue.posted; index++) {
        const struct vw_request *request = vw_request_at(qp, index);
        if (request->packets == 0 || vw_psn_before(psn, request->first_psn + request->packets)) {
            break;
        }
    }
    return index;
}

// Makes `psn` the next packet to send, unless an earlier one has not gone or it has been answered.
VW_APART static void go_back(struct vw_qp *qp, uint32_t psn) {
    struct vw_requester *requester = &qp->requester;
    const uint32_t earliest = vw_psn_before(requester->sent, psn) ? requester->sent : psn;
    requester->sent = vw_psn_before(earliest, requester->acked) ? requester->acked : earliest;
    requester->next = request_holding(qp, requester->sent);
    requester->restarting = true;
    // The reminder may have been refused too.
    requester->is_kept = requester->owes_reminder = requester->is_kept && requester->sent != requester->acked;
    vw_host_wake_requester(qp);
}

static void note_progress(struct vw_qp *qp, uint32_t packets) {
    struct vw_requester *requester = &qp->requester;
    requester->retries = requester->rnr_retries = 0;
    requester->is_kept = requester->owes_reminder = false;
    if (requester->credit < qp->window && !requester->crosses_link) {
        requester->credit += packets * CREDIT_PER_PACKET;
    }
    if (vw_psn_before(requester->sent, requester->acked)) {
        go_back(qp, requester->acked); // The answer to an earlier try has overtaken the sending.
    }
    if (requester->retry_at != 0 && qp->type == IBV_QPT_RC) {
        requester->retry_at = 0;
        if (vw_psn_before(requester->acked, requester->doubted_psn)) {
            requester->is_excused ? wait_for_router(qp) : start_timer(qp);
        }
    }
    if (requester->next != requester->queue.posted) {
        vw_host_wake_requester(qp);
    }
}

// Completes what lies before `psn`. False if that includes a READ or atomic without its response.
static bool acknowledge(struct vw_qp *qp, uint32_t psn) {
    struct vw_requester *requester = &qp->requester;
    const uint32_t before = requester->acked;
    for (const struct vw_request *oldest; (oldest = vw_oldest_request(qp)) != NULL && oldest->packets != 0;) {
        if (oldest->unanswered ? false
                               : !vw_psn_before(requester->acked, psn) ||
                                     (vw_opcode_reads(oldest->opcode) && qp->carriage != VW_ON_DEVICE)) {
            break;
        }
        const uint32_t end = oldest->first_psn + oldest->packets;
        requester->acked = !oldest->unanswered && vw_psn_before(psn, end) ? psn : end;
        if (requester->acked == end) {
            vw_retire_request(qp, IBV_WC_SUCCESS);
        }
    }
    if (requester->acked != before) {
        note_progress(qp, requester->acked - before);
    }
    return !vw_psn_before(requester->acked, psn);
}

// What is out now may never be answered.
VW_APART static void doubt(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    if (qp->type != IBV_QPT_RC) {
        requester->restarting = true;
        acknowledge(qp, requester->sent);
    } else if (requester->acked != requester->highest_sent && qp->attributes.timeout != 0) {
        requester->doubted_psn = requester->highest_sent;
        if (requester->retry_at == 0) {
            start_timer(qp);
        }
    }
}

void vw_requester_sent_unreliably(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    if (qp->type == IBV_QPT_UD) {
        acknowledge(qp, requester->acked);
    } else if (requester->retry_at == 0 && qp->carriage != VW_ON_DEVICE) {
        requester->doubted_psn = requester->acked;
        start_timer(qp);
    }
}

static void take_response(struct vw_qp *qp, const struct vw_packet *response, const uint8_t *payload) {
    struct vw_requester *requester = &qp->requester;
    if (!acknowledge(qp, response->psn)) {
        return; // An earlier response was dropped, by somebody who will say so.
    }
    const struct vw_request *request = vw_request_at(qp, requester->queue.head);
    const struct vw_buffers buffers = {vw_request_sges(request), request->sge_count, qp->pd};
    const uint32_t length = vw_chunk_length(request, response->psn);
    const bool in_place = response->flags & VW_BY_REFERENCE;
    if (!vw_opcode_reads(request->opcode) || response->payload_bytes != (in_place ? 0 : length)) {
        vw_requester_fail(qp, IBV_WC_BAD_RESP_ERR, VW_FAILURE_BAD_RESPONSE);
    } else if (!in_place && !vw_scatter(qp, buffers, vw_chunk_offset(request, response->psn), length, payload)) {
        vw_requester_fail(qp, IBV_WC_LOC_PROT_ERR, VW_FAILURE_LOCAL_KEY);
    } else {
        if (++requester->acked == request->first_psn + request->packets) {
            vw_retire_request(qp, IBV_WC_SUCCESS);
        }
        note_progress(qp, 1);
    }
}

// The InfiniBand encoding: 1 is 0.01 ms, then 0.02, 0.03, 0.04, 0.06, 0.08 ... and 0 is 655.36 ms.
static uint64_t rnr_delay_ns(uint32_t code) {
    const uint32_t step = code == 0 ? 32 : code;
    const uint64_t unit = 10000;
    return step == 1 ? unit : ((2 + step % 2) * unit) << (step / 2 - 1);
}

// The peer is alive, and has answered for everything that is out.
static void start_again(struct vw_qp *qp, const struct vw_packet *nak) {
    struct vw_requester *requester = &qp->requester;
    const bool was_in_doubt = requester->retry_at != 0;
    const bool is_oldest = acknowledge(qp, nak->psn);
    requester->retry_at = is_oldest ? 0 : requester->retry_at;
    requester->is_kept = requester->owes_reminder =
        (nak->immediate & VW_KEPT) && is_oldest && !was_in_doubt && requester->sent != requester->acked;
    if (requester->is_kept) {
        vw_host_wake_requester(qp);
    } else {
        go_back(qp, nak->psn);
    }
}

static void wait_for_receive(struct vw_qp *qp, const struct vw_packet *nak) {
    struct vw_requester *requester = &qp->requester;
    start_again(qp, nak);
    requester->retries = 0;
    if (qp->attributes.rnr_retry != RETRY_FOREVER && requester->rnr_retries++ >= qp->attributes.rnr_retry) {
        vw_requester_fail(qp, IBV_WC_RNR_RETRY_EXC_ERR, VW_FAILURE_RNR);
        return;
    }
    requester->paused_until = vw_host_now(qp) + rnr_delay_ns(nak->immediate & 31);
    vw_host_set_timer(qp, requester->paused_until);
}

VW_APART static void take_refusal(struct vw_qp *qp, uint32_t psn, enum ibv_wc_status status, enum vw_failure failure) {
    acknowledge(qp, psn);
    vw_requester_fail(qp, status, failure);
}

// For a packet that is out.
VW_APART static void take_nak(struct vw_qp *qp, const struct vw_packet *nak) {
    switch (nak->code) {
    case VW_NAK_SEQUENCE:
        qp->requester.paused_until = 0;
        start_again(qp, nak);
        break;
    case VW_NAK_NOT_READY:
        wait_for_receive(qp, nak);
        break;
    case VW_NAK_INVALID:
        take_refusal(qp, nak->psn, IBV_WC_REM_INV_REQ_ERR, VW_FAILURE_PEER_INVALID);
        break;
    case VW_NAK_ACCESS:
        take_refusal(qp, nak->psn, IBV_WC_REM_ACCESS_ERR, VW_FAILURE_PEER_ACCESS);
        break;
    case VW_NAK_OPERATION:
        take_refusal(qp, nak->psn, IBV_WC_REM_OP_ERR, VW_FAILURE_PEER_BUFFER);
        break;
    default:
        doubt(qp);
    }
}

static void take_credit(struct vw_qp *qp, uint32_t psn) {
    struct vw_requester *requester = &qp->requester;
    const uint32_t share = qp->window / (qp->transport->sending_qps > 1 ? qp->transport->sending_qps : 1);
    requester->credit = (requester->credit < share ? requester->credit : share) / 2;
    // UC has given that packet up, so some of those that are out may have arrived. Its responder would take them twice.
    if (qp->type == IBV_QPT_UC && vw_psn_before(psn, requester->acked)) {
        doubt(qp);
    } else {
        go_back(qp, psn);
    }
}

// A device completes requests in order. The switch refuses one whose predecessors are still out, so it fails in its
// turn.
static void take_status(struct vw_qp *qp, uint32_t psn, enum ibv_wc_status status) {
    if (qp->carriage == VW_ON_DEVICE) {
        take_refusal(qp, psn, status, VW_FAILURE_DEVICE);
    } else {
        vw_request_at(qp, request_holding(qp, psn))->status = status;
        go_back(qp, psn);
    }
}

void vw_requester_take(struct vw_qp *qp, const struct vw_packet *answer, const uint8_t *payload) {
    struct vw_requester *requester = &qp->requester;
    // What a real QP has completed before it halts is not flushed.
    if (qp->carriage == VW_ON_DEVICE ? qp->halted : !vw_qp_sends(qp)) {
        return;
    }
    const uint32_t ahead = answer->psn - requester->acked;
    const uint32_t out = requester->highest_sent - requester->acked;
    const uint8_t nak = answer->type == VW_NAK ? answer->code : 0;
    if (answer->type != VW_NAK && answer->immediate != 0 && qp->carriage != VW_ON_DEVICE) {
        requester->crosses_link = true;
        requester->credit = answer->immediate;
        requester->distance_bytes = answer->offset;
    }
    if (answer->type == VW_ACK) {
        acknowledge(qp, ahead <= out ? answer->psn : requester->acked);
        if (qp->carriage == VW_ON_DEVICE) {
            requester->credit = answer->immediate;
        }
    } else if (nak == VW_NAK_CREDIT) {
        take_credit(qp, answer->psn);
    } else if (nak == VW_NAK_STATUS && ahead < out) {
        requester->vendor_error = qp->carriage == VW_ON_DEVICE ? answer->key : 0;
        take_status(qp, answer->psn, answer->immediate < VW_STATUS_COUNT ? answer->immediate : IBV_WC_GENERAL_ERR);
    } else if (qp->type != IBV_QPT_RC) {
        doubt(qp);
    } else if (nak == VW_NAK_AWAY) {
        wait_for_router(qp);
    } else if (nak == VW_NAK_RESEND) {
        requester->retry_at = 0;
        go_back(qp, requester->acked);
    } else if (answer->type == VW_NAK) {
        ahead < out ? take_nak(qp, answer) : doubt(qp); // Out of the window, the two ends' PSNs do not match.
    } else if (ahead < out) {
        take_response(qp, answer, payload);
    }
}

static void time_out(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    requester->retry_at = 0;
    if (qp->type == IBV_QPT_RC && !requester->is_excused && requester->retries++ >= qp->attributes.retry_cnt) {
        vw_requester_fail(qp, IBV_WC_RETRY_EXC_ERR, VW_FAILURE_RETRIES);
    } else if (qp->type == IBV_QPT_RC) {
        go_back(qp, requester->acked);
    } else if (requester->acked == requester->doubted_psn) {
        doubt(qp);
    } else if (requester->acked != requester->sent) {
        vw_requester_sent_unreliably(qp);
    }
}

void vw_requester_on_timer(struct vw_qp *qp) {
    struct vw_requester *requester = &qp->requester;
    const uint64_t now = vw_host_now(qp);
    if (!vw_qp_sends(qp)) {
        return;
    }
    if (requester->paused_until > now) {
        vw_host_set_timer(qp, requester->paused_until);
    } else if (requester->paused_until != 0) {
        requester->paused_until = 0;
        vw_host_wake_requester(qp);
    }
    if (requester->retry_at > now) {
        vw_host_set_timer(qp, requester->retry_at);
    } else if (requester->retry_at != 0) {
        time_out(qp);
    }
}
