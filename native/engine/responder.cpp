// The order of incoming requests, and their acknowledgements and refusals.
#include "engine/responder.h"

#include "engine/queue_pair.h"
#include "engine/shard.h"

namespace verbway {

void Responder::post(ReceiveRequest *request) {
    if (qp_.state == IBV_QPS_RESET) {
        client_.free_request(request);
    } else if (qp_.state == IBV_QPS_ERR) {
        receive_ = request;
        end_receive(IBV_WC_WR_FLUSH_ERR);
    } else if (qp_.srq != nullptr || queue_.size() >= qp_.spec.max_recv_wr) {
        client_.free_request(request);
        qp_.fail_later("a receive was posted to a queue that is full");
    } else {
        queue_.push(request);
        if (reported_ == Nak::kNotReady) {
            resume_due_ = true; // spares the requester the rest of its RNR time
            client_.shard.defer(qp_);
        }
    }
}

void Responder::on_request(const Packet &packet, const uint8_t *payload) {
    if (!std::exchange(established_, true) && qp_.state == IBV_QPS_RTR) {
        client_.raise(IBV_EVENT_COMM_EST, qp_.spec.qpn);
    }
    if (!qp_.reliable()) {
        on_unreliable(packet, payload);
    } else if (psn_before(packet.psn, expected_)) {
        on_duplicate(packet);
    } else if (refusal_) {
        send_nak(Nak::kPending, packet.psn);
    } else if (packet.psn != expected_) {
        if (reported_ == Nak{}) {
            reported_ = Nak::kSequence;
            send_nak(Nak::kSequence, expected_);
        }
    } else {
        reported_ = {};
        resume_due_ = false;
        const Verdict verdict = client_.overloaded() ? Verdict{Nak::kBusy} : execute(packet, payload);
        if (verdict.nak == Nak::kBusy) {
            reported_ = Nak::kBusy;
            send_nak(Nak::kBusy, expected_);
        } else if (verdict) {
            // It may end the connection, so the earlier requests get their answers first.
            refusal_ = verdict;
            client_.shard.defer(qp_);
        }
    }
}

void Responder::on_duplicate(const Packet &packet) {
    const bool atomic = packet.type == PacketType::kCompareSwap || packet.type == PacketType::kFetchAdd;
    if (!psn_before(packet.psn, served_)) {
        send_nak(Nak::kPending, packet.psn);
    } else if (packet.type == PacketType::kRead) {
        const bool behind = pending_ != 0;
        const Verdict verdict = take_read(packet, Expected::Use::kRepeatedRead);
        if (verdict || behind) {
            send_nak(verdict ? verdict.nak : Nak::kPending, packet.psn);
        }
    } else if (pending_ != 0) {
        // An answer must not overtake those that wait for the library, so an atomic's queues behind
        // them as an empty fetch. The last of them acknowledges any other duplicate.
        if (atomic && pending_ < limits::kReadPacketsInFlight) {
            ++pending_;
            client_.fetch({}, {&qp_, nullptr, packet.psn, 0, Expected::Use::kRepeatedRead});
        }
        send_nak(Nak::kPending, packet.psn);
    } else if (!atomic) {
        ack_due_ = true;
        client_.shard.defer(qp_);
    } else {
        repeat_atomic(packet.psn);
    }
}

bool Responder::repeat_atomic(uint32_t psn) {
    const AtomicResult result = atomic_results_[psn % atomic_results_.size()];
    const bool known = result.valid && result.psn == psn;
    if (known) {
        answer({&qp_, nullptr, psn, sizeof(result.value), Expected::Use::kRepeatedRead},
               reinterpret_cast<const uint8_t *>(&result.value));
    }
    return known;
}

// UC drops a message that is incomplete or refused. Its acknowledgements only pace the sender.
void Responder::on_unreliable(const Packet &packet, const uint8_t *payload) {
    if (packet.psn != expected_ || packet.offset == 0) {
        message_offset_ = 0;
    }
    const bool usable = !client_.overloaded() && continues_message(packet) &&
                        (packet.type == PacketType::kSend || packet.type == PacketType::kWrite);
    const Verdict verdict = usable ? execute(packet, payload) : Verdict{Nak::kSequence};
    if (!verdict) {
        return;
    }
    message_offset_ = 0;
    accept(packet.psn, false);
    if (verdict.receive_status != IBV_WC_SUCCESS) {
        refuse(verdict);
    }
}

void Responder::on_datagram(const Packet &packet, const uint8_t *payload) {
    if (packet.key != qp_.attributes.qkey || packet.payload_bytes < VW_GRH_BYTES ||
        packet.payload_bytes > VW_GRH_BYTES + VW_MTU_BYTES || client_.overloaded() || !claim_receive()) {
        ++client_.endpoint.counters.datagrams_dropped;
        return;
    }
    bool staged = false;
    if (const Verdict verdict = scatter(payload, 0, packet.payload_bytes, packet.payload_bytes, staged)) {
        refuse(verdict);
        return;
    }
    count_received(packet.payload_bytes - VW_GRH_BYTES);
    complete_receive(packet, packet.payload_bytes);
}

void Responder::count_received(uint32_t bytes) {
    qp_.bytes_received += bytes;
    client_.endpoint.counters.bytes_received += bytes;
}

void Responder::accept(uint32_t psn, bool staged) {
    expected_ = psn + 1;
    if (pending_++ != 0 || staged) {
        client_.mark(qp_, psn);
    } else {
        on_served(psn);
    }
}

void Responder::on_served(uint32_t psn) {
    --pending_;
    served_ = psn + 1;
    ack_due_ = true;
    if (!qp_.deferred.linked()) {
        client_.shard.defer(qp_);
    }
}

void Responder::on_fetched(const Expected &expected, const uint8_t *bytes) {
    const bool repeated = expected.use == Expected::Use::kRepeatedRead;
    if (--pending_ == 0 && (refusal_ || repeated)) {
        // This shows the requester whether answers that came out of turn are still missing.
        ack_due_ = ack_due_ || repeated;
        client_.shard.defer(qp_);
    }
    if (repeated && expected.length == 0 && repeat_atomic(expected.psn)) {
        return;
    }
    if (bytes != nullptr) {
        answer(expected, bytes);
    } else if (repeated) {
        send_nak(Nak::kOperationError, expected.psn);
    } else {
        refuse({Nak::kOperationError, "the target of a READ or atomic is no longer mapped"});
    }
}

void Responder::on_store_fault() {
    refuse({Nak::kOperationError, "the target of a SEND or WRITE is no longer mapped"});
}

void Responder::send_deferred() {
    if (std::exchange(ack_due_, false)) {
        qp_.send(qp_.packet(PacketType::kAck, served_), nullptr);
    }
    if (std::exchange(resume_due_, false)) {
        reported_ = Nak::kSequence;
        send_nak(Nak::kSequence, expected_);
    }
    if (!refusal_ || pending_ != 0) {
        return;
    }
    const Verdict verdict = std::exchange(refusal_, {});
    if (verdict.nak != Nak::kNotReady) {
        refuse(verdict);
        return;
    }
    client_.watch_receives();
    // A receive may have come while the earlier requests were served.
    const RequestQueue<ReceiveRequest> &receives = qp_.srq != nullptr ? qp_.srq->requests : queue_;
    reported_ = receives.size() != 0 ? Nak::kSequence : Nak::kNotReady;
    send_nak(reported_, expected_);
}

void Responder::acknowledge_accepted() {
    if ((pending_ != 0 || ack_due_) && client_.failure() == nullptr) {
        ack_due_ = false;
        qp_.send(qp_.packet(PacketType::kAck, expected_), nullptr);
    }
}

void Responder::send_nak(Nak nak, uint32_t psn) {
    Packet packet = qp_.packet(PacketType::kNak, psn);
    packet.code = static_cast<uint8_t>(nak);
    packet.immediate = qp_.attributes.min_rnr_timer;
    qp_.send(packet, nullptr);
}

// Ends the connection over the first request that is not served.
void Responder::refuse(Verdict verdict) {
    const uint32_t psn = expected_ = served_;
    if (verdict.receive_status != IBV_WC_SUCCESS) {
        end_receive(verdict.receive_status);
        qp_.fail(verdict.receive_status, verdict.reason);
    } else if (verdict.nak == Nak::kInvalidRequest) {
        qp_.fail(IBV_WC_REM_INV_REQ_ERR, verdict.reason, IBV_EVENT_QP_REQ_ERR);
    } else if (verdict.nak == Nak::kAccessError) {
        qp_.fail(IBV_WC_LOC_ACCESS_ERR, verdict.reason, IBV_EVENT_QP_ACCESS_ERR);
    } else {
        qp_.fail(IBV_WC_LOC_PROT_ERR, verdict.reason, IBV_EVENT_QP_FATAL);
    }
    if (qp_.reliable()) {
        send_nak(verdict.nak, psn);
    }
}

void Responder::end_receive(ibv_wc_status status) {
    vw_completion completion{};
    completion.wr_id = receive_->wr_id;
    completion.qpn = qp_.spec.qpn;
    completion.status = status;
    completion.opcode = IBV_WC_RECV;
    client_.complete(completion, VW_COMPLETION_RECEIVE);
    client_.free_request(std::exchange(receive_, nullptr));
}

void Responder::stop() {
    if (pending_ != 0) {
        client_.cancel_responses(qp_);
    }
    pending_ = message_offset_ = 0;
    refusal_ = {};
    reported_ = {};
    resume_due_ = false;
}

void Responder::flush() {
    stop();
    while (receive_ != nullptr || (receive_ = queue_.pop()) != nullptr) {
        end_receive(IBV_WC_WR_FLUSH_ERR);
    }
}

void Responder::reset() {
    stop();
    if (receive_ != nullptr && qp_.srq != nullptr) {
        end_receive(IBV_WC_WR_FLUSH_ERR); // the shared queue outlives the QP, and needs its slot back
    }
    while (receive_ != nullptr || (receive_ = queue_.pop()) != nullptr) {
        client_.free_request(std::exchange(receive_, nullptr));
    }
    start_at(0);
    ack_due_ = established_ = false;
    atomic_results_ = {};
}

} // namespace verbway
