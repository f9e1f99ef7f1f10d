#include "engine/nic/connection.h"

#include <cstring>

#include "engine/routes/ingress.h"

namespace verbway::nic {

namespace {

ibv_wr_opcode opcode_of(const vw_packet &packet) {
    const bool has_immediate = (packet.flags & VW_WITH_IMMEDIATE) != 0;
    switch (packet.type) {
    case VW_SEND:
        return has_immediate ? IBV_WR_SEND_WITH_IMM : IBV_WR_SEND;
    case VW_WRITE:
        return has_immediate ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
    case VW_READ:
        return IBV_WR_RDMA_READ;
    default:
        return packet.type == VW_FETCH_ADD ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP;
    }
}

} // namespace

Connection::Connection(Loop &loop, const qos::Scheduler &scheduler, DeviceShare &share, Client &client,
                       const ConnectionSpec &spec, Qp real, Poller &completions, SharedQueue *shared,
                       uint32_t &incarnations)
    : poller(completions), loop_(loop), scheduler_(scheduler), client_(client), spec_(spec), real_(std::move(real)),
      shared_(shared), incarnations_(incarnations), incarnation_(++incarnations), sends_(spec.real_send_depth, share),
      order_(loop, client.port) {
    poller.sinks[spec_.qpn] = this;
    if (shared_ != nullptr) {
        ++shared_->users;
    }
}

Connection::~Connection() {
    poller.sinks.erase(spec_.qpn);
    if (shared_ != nullptr) {
        --shared_->users;
    }
}

vw_packet Connection::packet(uint8_t type) const {
    vw_packet made{};
    made.type = type;
    made.epoch = epoch_;
    made.destination_qpn = spec_.qpn;
    return made;
}

void Connection::finish_halt() {
    if (wire_ != Wire::kHalted) {
        wire_ = Wire::kHalting;
        poller.call_when_drained(*this);
    }
}

void Connection::on_drained() {
    wire_ = Wire::kHalted;
    incarnation_ = ++incarnations_;
    order_.release();
    client_.port.write(packet(VW_HALTED), nullptr);
}

bool Connection::drain() {
    const bool drained = poller.drain();
    if (drained) {
        order_.release();
    }
    return drained;
}

void Connection::reset(uint8_t epoch) {
    draining.unlink();
    drain();
    incarnation_ = ++incarnations_;
    epoch_ = epoch;
    wire_ = Wire::kLive;
    reported_ = false;
    state_ = IBV_QPS_RESET;
    sends_.clear();
    rejection_.reset();
    order_.forget();
    receives_.clear();
}

void Connection::report(const char *reason) {
    if (!std::exchange(reported_, true)) {
        begin_halt();
        loop_.report(Event::Kind::kQpError, client_.id, spec_.qpn, reason);
    }
}

void Connection::report_error(const ibv_wc &completion) {
    try {
        report((describe_failure(VW_FAILURE_DEVICE) + (": " + describe_error(completion))).c_str());
    } catch (const std::bad_alloc &) {
        report(describe_failure(VW_FAILURE_DEVICE));
    }
}

bool Connection::refuse(const char *reason) {
    if (!reported_) {
        client_.port.raise(IBV_EVENT_QP_FATAL, spec_.qpn);
    }
    report(reason);
    return false;
}

// The request fails in its turn, as it would on a device.
bool Connection::reject(uint32_t psn, ibv_wc_status status) {
    if (!sends_.empty()) {
        rejection_ = {psn, status};
    } else if (client_.port.has_room_for(1)) {
        fail_request(psn, status);
    } else {
        refuse("a send request does not fit its regions");
    }
    return false;
}

void Connection::fail_request(uint32_t psn, ibv_wc_status status, uint32_t vendor_error) {
    vw_packet refusal = packet(VW_NAK);
    refusal.code = VW_NAK_STATUS;
    refusal.psn = psn;
    refusal.immediate = status;
    refusal.key = vendor_error;
    client_.port.write(refusal, nullptr);
    sends_.clear();
    report(describe_failure(status == IBV_WC_LOC_PROT_ERR ? VW_FAILURE_LOCAL_KEY : VW_FAILURE_DEVICE));
}

// The device checks every key against the client's own real PD. Local ones are checked here too, because a provider may
// touch a request's addresses in this process.
bool Connection::add_request(Batch &batch, const vw_packet &packet, const uint8_t *payload, qos::Usage &usage) {
    if (wire_ != Wire::kLive || rejection_) {
        return false;
    }
    const bool is_atomic = vw_is_atomic(packet.type);
    const bool reads = is_atomic || packet.type == VW_READ;
    const bool is_inline = (packet.flags & VW_BY_REFERENCE) == 0;
    const uint32_t lead = is_atomic ? sizeof(vw_operands) : 0;
    References &references = batch.references[batch.count];
    if (state_ != IBV_QPS_RTS || !sends_.admits(packet.psn) || (reads && spec_.type != IBV_QPT_RC) ||
        (is_inline
             ? reads || packet.payload_bytes > spec_.max_inline
             : packet.payload_bytes < lead || packet.payload_bytes - lead > spec_.max_send_sge * sizeof(vw_sge))) {
        return refuse("a send was posted to a queue that is full, not ready or not made for it");
    }
    if (is_atomic && !spec_.has_atomics) {
        return reject(packet.psn, IBV_WC_LOC_QP_OP_ERR);
    }
    if (packet.message_bytes > spec_.max_message_bytes) {
        return reject(packet.psn, IBV_WC_LOC_LEN_ERR);
    }
    if (is_inline) {
        references.list[0] = {reinterpret_cast<uintptr_t>(payload), packet.payload_bytes, 0}; // in the ring
        references.length = packet.payload_bytes;
        references.count = references.length != 0 ? 1 : 0;
    } else if (!client_.regions.resolve_for_device({payload + lead, packet.payload_bytes - lead}, spec_.pd,
                                                   reads ? IBV_ACCESS_LOCAL_WRITE : 0, spec_.max_message_bytes,
                                                   references)) {
        return reject(packet.psn, IBV_WC_LOC_PROT_ERR);
    } else if (is_atomic && references.length != sizeof(uint64_t)) {
        return reject(packet.psn, IBV_WC_LOC_LEN_ERR);
    }
    ibv_send_wr &wr = batch.requests[batch.count++];
    wr = {};
    wr.wr_id = WorkId{WorkId::kSend, incarnation_, packet.psn}.pack();
    wr.next = &wr + 1;
    wr.opcode = opcode_of(packet);
    wr.send_flags = (is_inline ? IBV_SEND_INLINE : 0) | ((packet.flags & VW_SOLICITED) != 0 ? IBV_SEND_SOLICITED : 0) |
                    (packet.code == VW_DEVICE_SIGNALED ? IBV_SEND_SIGNALED : 0);
    wr.imm_data = packet.immediate;
    wr.sg_list = reinterpret_cast<ibv_sge *>(references.list.data());
    wr.num_sge = static_cast<int>(references.count);
    if (vw_operands operands; is_atomic) {
        std::memcpy(&operands, payload, sizeof(operands));
        wr.wr.atomic = {packet.address, operands.compare_add, operands.swap, packet.key};
    } else {
        wr.wr.rdma = {packet.address + packet.offset, packet.key};
    }
    sends_.add(packet.psn, references.length);
    order_.expect_answer(spec_.reorders && spec_.type == IBV_QPT_RC && packet.type == VW_SEND &&
                         packet.code == VW_DEVICE_SIGNALED && sends_.size() == 1);
    const uint32_t messages = packet.offset == 0 || references.length < VW_CHUNK_BYTES ? 1 : 0;
    usage.bytes += references.length;
    usage.messages += messages;
    client_.endpoint.counters.bytes_posted += references.length;
    client_.endpoint.counters.operations_posted += packet.offset == 0 ? 1 : 0;
    return true;
}

void Connection::submit(Batch &batch) {
    // The window opens again, whatever the program signals.
    ibv_send_wr &last = batch.requests[std::exchange(batch.count, 0) - 1];
    last.send_flags |= IBV_SEND_SIGNALED;
    last.next = nullptr;
    ibv_send_wr *refused = nullptr;
    if (ibv_post_send(real_.get(), batch.requests.data(), &refused) != 0) {
        refuse("the device refused a send request");
    }
    poller.expect();
}

bool Connection::post_receive(const vw_packet &packet, const uint8_t *payload) {
    if (wire_ != Wire::kLive) {
        return false;
    }
    if (state_ == IBV_QPS_RESET || shared_ != nullptr || receives_.size() >= spec_.max_recv_wr ||
        !nic::post_receive({payload, packet.payload_bytes}, spec_.max_recv_sge, client_.regions, spec_.pd,
                           {WorkId::kReceive, incarnation_, 0}, real_.get(), nullptr)) {
        return refuse("a receive was posted that its queue cannot hold");
    }
    try {
        receives_.push_back(packet.address);
    } catch (const std::bad_alloc &) {
        return refuse("there is no memory left for its receives");
    }
    return true;
}

void Connection::on_completion(const ibv_wc &completion) {
    const WorkId id = WorkId::unpack(completion.wr_id);
    const bool is_flushed = completion.status == IBV_WC_WR_FLUSH_ERR;
    if (completion.status != IBV_WC_SUCCESS && !is_flushed &&
        (id.queue == WorkId::kShared || id.is_from(incarnation_))) {
        report_error(completion);
    }
    if (id.queue == WorkId::kShared) {
        if (const auto wr_id = shared_ != nullptr ? shared_->take(id) : std::nullopt) {
            on_received(completion, *wr_id);
        }
    } else if (!id.is_from(incarnation_)) {
        return;
    } else if (id.queue == WorkId::kSend && !is_flushed) {
        on_sent(completion, id.index);
    } else if (!is_flushed && !receives_.empty()) {
        on_received(completion, receives_.front());
        receives_.pop_front();
    } else if (wire_ == Wire::kLive) {
        order_.release();
        client_.port.raise(VW_SILENT_FAILURE, spec_.qpn); // devices differ in what they flush, so the library does
    }
    if (is_flushed && wire_ == Wire::kLive) {
        report(describe_failure(VW_FAILURE_DEVICE));
    }
}

void Connection::on_sent(const ibv_wc &completion, uint32_t psn) {
    if (!sends_.complete(psn)) {
        return;
    }
    if (completion.status != IBV_WC_SUCCESS) {
        order_.release();
        fail_request(psn, completion.status, completion.vendor_err);
        return;
    }
    if (rejection_ && sends_.empty()) {
        order_.release();
        fail_request(rejection_->psn, rejection_->status); // which acknowledges those before it
        return;
    }
    vw_packet answer = packet(VW_ACK);
    answer.psn = psn + 1;
    answer.immediate = scheduler_.latency_active(static_cast<qos::Nanos>(loop_.now())) ? VW_DEVICE_SHORT_WINDOW_BYTES
                                                                                       : VW_DEVICE_WINDOW_BYTES;
    client_.port.write(answer, nullptr);
    order_.release();
}

void Connection::on_received(const ibv_wc &completion, uint64_t wr_id) {
    vw_packet received = packet(VW_RECEIVED);
    received.address = wr_id;
    received.code = completion.status;
    received.key = IBV_WC_RECV;
    received.immediate = completion.vendor_err;
    if (completion.status == IBV_WC_SUCCESS) {
        received.key = completion.opcode;
        received.message_bytes = completion.byte_len;
        received.flags = (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? VW_WITH_IMMEDIATE : 0;
        received.immediate = received.flags != 0 ? completion.imm_data : 0;
        client_.endpoint.counters.bytes_received += completion.byte_len;
    }
    order_.pass(received);
}

} // namespace verbway::nic
