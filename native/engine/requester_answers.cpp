// What ends send requests: acknowledgements, responses, refusals, timeouts and flushes.
#include "engine/queue_pair.h"
#include "engine/requester.h"
#include "engine/shard.h"

namespace verbway {

namespace {

constexpr uint8_t kRetryForever = 7;

// The InfiniBand encoding: 1 is 0.01 ms, then 0.02, 0.03, 0.04, 0.06, 0.08 ... and 0 is 655.36 ms.
Nanoseconds rnr_delay(uint32_t code) {
    const uint32_t step = code == 0 ? 32 : code;
    const Nanoseconds unit = 10 * kMicrosecond;
    return step == 1 ? unit : ((2 + step % 2) * unit) << (step / 2 - 1);
}

} // namespace

void Requester::on_answer(const Packet &packet, const uint8_t *payload) {
    const uint32_t ahead = packet.psn - acked_;
    const uint32_t outstanding = highest_sent_ - acked_;
    if (packet.type == PacketType::kAck) {
        if (ahead != 0 && ahead <= outstanding && !acknowledge(packet.psn)) {
            recover_loss();
        }
    } else if (ahead < outstanding && qp_.reliable()) {
        if (packet.type == PacketType::kResponse) {
            on_response(packet, payload);
        } else if (packet.type == PacketType::kNak) {
            on_nak(packet);
        }
    }
}

// Completes what lies before `psn`. False if that includes a READ or atomic without its response.
bool Requester::acknowledge(uint32_t psn) {
    const uint32_t before = acked_;
    while (acked_ != psn && !queue_.front()->needs_response() && queue_.front()->packets != 0) {
        const uint32_t end = queue_.front()->end_psn();
        acked_ = psn_before(psn, end) ? psn : end;
        if (acked_ == end) {
            retire(IBV_WC_SUCCESS);
        }
    }
    if (acked_ != before) {
        on_progress();
    }
    return acked_ == psn;
}

void Requester::on_progress() {
    retries_ = rnr_retries_ = 0;
    recovering_ = false;
    if (psn_before(sent_, acked_)) {
        go_back(acked_); // the answer to an earlier try has overtaken the resending
    }
    restart_retry_timer();
    wake();
}

void Requester::on_response(const Packet &packet, const uint8_t *payload) {
    if (!acknowledge(packet.psn)) {
        recover_loss();
        return;
    }
    const SendRequest &request = *queue_.front();
    if (!request.needs_response() || request.packets == 0 || packet.payload_bytes != chunk_length(request, acked_)) {
        fail_first(IBV_WC_BAD_RESP_ERR, "the peer's response does not match the request");
        return;
    }
    if (client_.overloaded()) {
        pause(acked_, limits::kBusyRetry);
        return;
    }
    Pieces pieces;
    if (!client_.keys.find_local(request.sges(), qp_.spec.pd, IBV_ACCESS_LOCAL_WRITE, chunk_offset(request, acked_),
                                 packet.payload_bytes, pieces)) {
        fail_first(IBV_WC_LOC_PROT_ERR, "the region for a READ or atomic was deregistered before its response");
        return;
    }
    client_.store(pieces.span(), payload, pieces.direct, qp_.spec.qpn, VW_STORE_RESPONSE);
    if (++acked_ == request.end_psn()) {
        responses_retired_until_ = client_.work_position();
        retire(IBV_WC_SUCCESS);
    }
    on_progress();
}

void Requester::on_store_fault(uint64_t position) {
    constexpr const char *kReason = "the buffer of a READ or atomic is no longer mapped";
    if (position >= responses_retired_until_ && busy()) {
        fail_first(IBV_WC_LOC_PROT_ERR, kReason);
    } else {
        // Its completion is already on the ring, where the library turns it into the error.
        qp_.fail(IBV_WC_LOC_PROT_ERR, kReason, IBV_EVENT_QP_FATAL);
    }
}

void Requester::on_nak(const Packet &packet) {
    const auto fail_at_psn = [&](ibv_wc_status status, const char *reason) {
        acknowledge(packet.psn);
        fail_first(status, reason);
    };
    switch (static_cast<Nak>(packet.code)) {
    case Nak::kSequence:
        paused_until_ = 0;
        go_back(packet.psn);
        break;
    case Nak::kNotReady:
        if (qp_.attributes.rnr_retry != kRetryForever && rnr_retries_++ >= qp_.attributes.rnr_retry) {
            // The responder reports this only once all earlier requests are delivered.
            fail_at_psn(IBV_WC_RNR_RETRY_EXC_ERR, "the peer had no receive posted, and the RNR retries ran out");
        } else {
            pause(packet.psn, rnr_delay(packet.immediate & 31));
        }
        break;
    case Nak::kBusy:
        pause(packet.psn, limits::kBusyRetry);
        break;
    case Nak::kPending:
        retries_ = 0;
        restart_retry_timer();
        break;
    case Nak::kInvalidRequest:
        fail_at_psn(IBV_WC_REM_INV_REQ_ERR, "the peer found the request invalid: too long, misaligned or not allowed");
        break;
    case Nak::kAccessError:
        fail_at_psn(IBV_WC_REM_ACCESS_ERR, "the peer refused the rkey, range or access");
        break;
    case Nak::kOperationError:
        fail_at_psn(IBV_WC_REM_OP_ERR, "the peer could not reach its own buffer");
        break;
    default:
        break;
    }
}

// Makes `psn`, or an earlier packet that has not gone yet, the next to start.
void Requester::go_back(uint32_t psn) {
    if (sent_ != started_) {
        client_.cancel_request_fetches(qp_);
    }
    const uint32_t earliest = psn_before(sent_, psn) ? sent_ : psn;
    sent_ = started_ = psn_before(earliest, acked_) ? acked_ : earliest;
    next_ = queue_.front();
    while (next_ != nullptr && next_->packets != 0 && !psn_before(started_, next_->end_psn())) {
        next_ = next_->next;
    }
    restart_retry_timer();
    wake();
}

void Requester::pause(uint32_t psn, Nanoseconds duration) {
    retries_ = 0; // the peer is alive
    paused_until_ = client_.shard.now() + duration;
    client_.shard.timers().set_no_later(*this, paused_until_);
    go_back(psn);
}

void Requester::recover_loss() {
    if (!std::exchange(recovering_, true)) {
        go_back(acked_);
    }
}

void Requester::resend() {
    if (qp_.reliable() && qp_.sending() && sent_ != acked_) {
        recovering_ = false;
        go_back(acked_);
    }
}

// It runs only while packets are out, so waiting for tokens, credit or a fetch costs no retry.
void Requester::restart_retry_timer() {
    const uint8_t exponent = qp_.attributes.timeout;
    if (sent_ == acked_ || qp_.datagram() || (qp_.reliable() && exponent == 0)) {
        retry_at_ = kNever;
        return;
    }
    // The nominal time is 4.096 us * 2^timeout, and a device may take up to four times that.
    const Nanoseconds timeout = std::max(Nanoseconds{2} * 4096 << exponent, limits::kMinRetryTimeout);
    retry_at_ = client_.shard.now() + (qp_.reliable() ? timeout : limits::kUnreliablePatience);
    client_.shard.timers().set_no_later(*this, retry_at_);
}

void Requester::on_timer() {
    const Nanoseconds now = client_.shard.now();
    if (paused_until_ <= now) {
        paused_until_ = 0;
    }
    if (retry_at_ <= now) {
        if (!qp_.reliable()) {
            acknowledge(sent_); // UC promises no delivery
        } else if (retries_++ >= qp_.attributes.retry_count) {
            fail_first(IBV_WC_RETRY_EXC_ERR, "the peer did not answer: it is gone, unreachable, or not connected "
                                             "to this queue pair with matching PSNs");
            return;
        } else {
            recovering_ = false;
            go_back(acked_);
        }
    }
    const Nanoseconds next = std::min(retry_at_, paused_until_ == 0 ? kNever : paused_until_);
    if (next != kNever) {
        client_.shard.timers().set_no_later(*this, next);
    }
    wake();
}

void Requester::complete(const SendRequest &request, ibv_wc_status status) {
    ++retired_;
    if (status == IBV_WC_SUCCESS && !request.has(IBV_SEND_SIGNALED)) {
        return;
    }
    vw_completion completion{};
    completion.wr_id = request.wr.wr_id;
    completion.qpn = qp_.spec.qpn;
    completion.byte_length = status == IBV_WC_SUCCESS ? request.length : 0;
    completion.sends_retired = retired_;
    completion.status = status;
    completion.opcode = completion_opcode(request.wr.opcode);
    client_.complete(completion, 0);
}

void Requester::retire(ibv_wc_status status) {
    SendRequest *request = queue_.pop();
    if (next_ == request) {
        next_ = request->next;
    }
    complete(*request, status);
    client_.free_request(request);
    client_.sending_qps -= queue_.size() == 0 ? 1 : 0;
    if (notify_drained_ && status == IBV_WC_SUCCESS) {
        drain(qp_.state == IBV_QPS_SQD);
    }
}

void Requester::drain(bool notify) {
    notify_drained_ = notify && busy();
    if (notify && !busy()) {
        client_.raise(IBV_EVENT_SQ_DRAINED, qp_.spec.qpn);
    }
}

void Requester::fail_first(ibv_wc_status status, const char *reason) {
    retire(status);
    qp_.fail(status, reason);
}

void Requester::stop() {
    if (sent_ != started_) {
        client_.cancel_request_fetches(qp_);
    }
    start_at(posted_);
    next_ = nullptr;
    retry_at_ = kNever;
    paused_until_ = 0;
    retries_ = rnr_retries_ = 0;
    recovering_ = notify_drained_ = false;
    cancel_timer();
    flow_.cancel();
    qp_.waiting.unlink();
}

void Requester::flush() {
    stop();
    while (queue_.front() != nullptr) {
        retire(IBV_WC_WR_FLUSH_ERR);
    }
}

void Requester::reset() {
    stop();
    client_.sending_qps -= queue_.size() == 0 ? 0 : 1;
    while (SendRequest *request = queue_.pop()) {
        client_.free_request(request);
    }
    retired_ = 0;
    start_at(0);
}

} // namespace verbway
