#include "engine/nic/connection.h"

#include "engine/shard.h"

namespace verbway::nic {

Connection::Connection(Client &client, const ConnectionSpec &spec, Qp real, Poller &completions, SharedQueue *shared,
                       uint32_t &incarnations)
    : poller(completions), client_(client), spec_(spec), real_(std::move(real)), shared_(shared),
      incarnations_(incarnations), incarnation_(++incarnations),
      flow_(client.endpoint.share, static_cast<Sender *>(this)) {
    poller.connections[spec_.qp.qpn] = this;
    if (shared_ != nullptr) {
        ++shared_->users;
    }
}

Connection::~Connection() {
    discard();
    poller.connections.erase(spec_.qp.qpn);
    if (shared_ != nullptr) {
        --shared_->users;
    }
}

void Connection::set_state(uint32_t state, bool notify_drained) {
    if (state == IBV_QPS_RESET) {
        poller.drain();
        discard();
        state_ = state;
        wire_ = Wire::kLive;
    } else if (state == IBV_QPS_ERR) {
        enter_error();
    } else if (state_ == IBV_QPS_ERR) {
        throw Refusal(EINVAL, "the queue pair is in the error state, so it must be reset first");
    } else {
        notify_drained_ = state == IBV_QPS_SQD && (state_ == state ? notify_drained_ : notify_drained);
        state_ = state;
        after_progress();
    }
}

void Connection::finish_halt() {
    if (wire_ == Wire::kHalted) {
        return;
    }
    poller.drain();
    wire_ = Wire::kHalted;
    incarnation_ = ++incarnations_;
    pieces_ = {};
    bytes_in_flight_ = 0;
    if (state_ == IBV_QPS_ERR) {
        flush();
    } else {
        lose_sends();
    }
}

void Connection::fail(ibv_wc_status status, const char *reason, std::optional<uint32_t> event) {
    if (state_ == IBV_QPS_ERR) {
        return;
    }
    if (event) {
        client_.raise(*event, spec_.qp.qpn);
    }
    enter_error();
    client_.shard.report(Event::Kind::kQpError, client_.id, spec_.qp.qpn, status, reason);
}

QpStatus Connection::status() const {
    return {state_,         state_ == IBV_QPS_SQD && (!pieces_.empty() || next_offset_ != 0), 0, 0, bytes_sent_,
            bytes_received_};
}

void Connection::enter_error() {
    if (std::exchange(state_, IBV_QPS_ERR) == IBV_QPS_ERR) {
        return;
    }
    flow_.cancel();
    begin_halt();
    if (wire_ == Wire::kHalted) {
        flush();
    }
}

void Connection::flush() {
    while (sends_.front() != nullptr) {
        retire(IBV_WC_WR_FLUSH_ERR);
    }
    for (; !receives_.empty(); receives_.pop()) {
        flush_receive(receives_.front());
    }
    if (shared_ != nullptr) {
        client_.raise(IBV_EVENT_QP_LAST_WQE_REACHED, spec_.qp.qpn);
    }
}

void Connection::discard() {
    flow_.cancel();
    while (SendRequest *request = sends_.pop()) {
        client_.free_request(request);
    }
    next_ = nullptr;
    next_offset_ = retired_ = 0;
    pieces_ = {};
    bytes_in_flight_ = 0;
    client_.endpoint.tenant.held_bytes -= receives_.size() * sizeof(uint64_t);
    receives_ = {};
    notify_drained_ = false;
    incarnation_ = ++incarnations_;
}

// Receives go to the device at once, so that none is overtaken by the send that invites its message.
void Connection::post(const ReceiveRequest &request) {
    if (state_ == IBV_QPS_RESET) {
        return;
    }
    if (shared_ != nullptr || request.sge_count > spec_.max_recv_sge || receives_.size() >= spec_.qp.max_recv_wr ||
        !receives_.push(request.wr_id)) {
        fail(IBV_WC_LOC_QP_OP_ERR, "a receive was posted that its queue cannot hold", IBV_EVENT_QP_FATAL);
        return;
    }
    client_.endpoint.tenant.held_bytes += sizeof(uint64_t);
    if (state_ == IBV_QPS_ERR && wire_ == Wire::kHalted) {
        flush_receive(request.wr_id);
        receives_.pop();
    } else if (wire_ == Wire::kLive && post_receive(request, client_.keys, spec_.qp.pd,
                                                    {WorkId::kReceive, incarnation_, 0}, real_.get(), nullptr) != 0) {
        fail(IBV_WC_LOC_QP_OP_ERR, "the device refused a receive", IBV_EVENT_QP_FATAL);
    }
}

void Connection::flush_receive(uint64_t wr_id) {
    client_.endpoint.tenant.held_bytes -= sizeof(uint64_t);
    vw_completion flushed{};
    flushed.wr_id = wr_id;
    flushed.qpn = spec_.qp.qpn;
    flushed.status = IBV_WC_WR_FLUSH_ERR;
    flushed.opcode = IBV_WC_RECV;
    client_.complete(flushed, VW_COMPLETION_RECEIVE);
}

void Connection::on_completion(const ibv_wc &completion) {
    const WorkId id = WorkId::unpack(completion.wr_id);
    if (id.queue == WorkId::kShared) {
        if (const auto wr_id = shared_ != nullptr ? shared_->take(id) : std::nullopt) {
            on_received(completion, *wr_id);
        }
    } else if (!id.is_from(incarnation_)) {
        return;
    } else if (id.queue == WorkId::kSend) {
        on_sent(completion, id.index);
    } else if (completion.status != IBV_WC_WR_FLUSH_ERR && !receives_.empty()) {
        client_.endpoint.tenant.held_bytes -= sizeof(uint64_t);
        on_received(completion, receives_.front());
        receives_.pop();
    }
    if (completion.status != IBV_WC_SUCCESS && (completion.status != IBV_WC_WR_FLUSH_ERR || wire_ == Wire::kLive)) {
        fail(completion.status, "the device reported an error completion");
    }
}

// A completion does not say whether its message was solicited. A needless event is harmless, and a missing one is not.
void Connection::on_received(const ibv_wc &completion, uint64_t wr_id) {
    vw_completion received{};
    received.wr_id = wr_id;
    received.qpn = spec_.qp.qpn;
    received.status = completion.status;
    received.opcode = IBV_WC_RECV;
    if (completion.status == IBV_WC_SUCCESS) {
        received.opcode = completion.opcode;
        received.byte_length = completion.byte_len;
        received.wc_flags = completion.wc_flags & IBV_WC_WITH_IMM;
        received.immediate = received.wc_flags != 0 ? completion.imm_data : 0;
        bytes_received_ += completion.byte_len;
        client_.endpoint.counters.bytes_received += completion.byte_len;
    }
    client_.complete(received, VW_COMPLETION_RECEIVE | VW_COMPLETION_SOLICITED);
}

} // namespace verbway::nic
