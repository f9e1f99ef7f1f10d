#include "engine/nic/connection.h"

#include <cstring>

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

Connection::Connection(Loop &loop, Client &client, const ConnectionSpec &spec, Qp real, Poller &completions,
                       SharedQueue *shared, uint32_t &incarnations)
    : poller(completions), loop_(loop), client_(client), spec_(spec), real_(std::move(real)), shared_(shared),
      incarnations_(incarnations), incarnation_(++incarnations) {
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
    client_.port.write(packet(VW_HALTED), nullptr);
}

void Connection::reset(uint8_t epoch) {
    draining.unlink();
    poller.drain();
    incarnation_ = ++incarnations_;
    epoch_ = epoch;
    wire_ = Wire::kLive;
    reported_ = false;
    in_flight_ = 0;
    receives_.clear();
}

void Connection::report(const char *reason) {
    if (!std::exchange(reported_, true)) {
        begin_halt();
        loop_.report(Event::Kind::kQpError, client_.id, spec_.qpn, reason);
    }
}

bool Connection::refuse(const char *reason) {
    if (!reported_) {
        client_.port.raise(IBV_EVENT_QP_FATAL, spec_.qpn);
    }
    report(reason);
    return false;
}

// The device checks every key against the client's own real PD. Local ones are checked here too, because a provider may
// touch a request's addresses in this process.
bool Connection::add_request(Batch &batch, const vw_packet &packet, const uint8_t *payload, qos::Usage &usage) {
    if (wire_ != Wire::kLive) {
        return false;
    }
    const bool is_atomic = vw_is_atomic(packet.type);
    const bool reads = is_atomic || packet.type == VW_READ;
    const bool is_inline = (packet.flags & VW_BY_REFERENCE) == 0;
    const uint32_t lead = is_atomic ? sizeof(vw_operands) : 0;
    References &references = batch.references[batch.count];
    if (is_inline) {
        references.list[0] = {reinterpret_cast<uintptr_t>(payload), packet.payload_bytes, 0}; // in the ring
        references.length = packet.payload_bytes;
        references.count = references.length != 0 ? 1 : 0;
    }
    const bool is_valid =
        in_flight_ < spec_.real_send_depth && (in_flight_ == 0 || packet.psn == next_psn_) &&
        (!reads || spec_.type == IBV_QPT_RC) &&
        (is_inline
             ? !reads && packet.payload_bytes <= spec_.max_inline
             : packet.payload_bytes >= lead &&
                   client_.regions.resolve({payload + lead, packet.payload_bytes - lead}, spec_.pd,
                                           reads ? IBV_ACCESS_LOCAL_WRITE : 0, spec_.max_message_bytes, references) &&
                   references.count <= spec_.max_send_sge && (!is_atomic || references.length == sizeof(uint64_t)));
    if (!is_valid) {
        return refuse("a send request does not fit its queue or its regions");
    }
    ibv_send_wr &wr = batch.requests[batch.count++];
    wr = {};
    wr.wr_id = WorkId{WorkId::kSend, incarnation_, packet.psn}.pack();
    wr.next = &wr + 1;
    wr.opcode = opcode_of(packet);
    wr.send_flags = (is_inline ? IBV_SEND_INLINE : 0) | ((packet.flags & VW_SOLICITED) != 0 ? IBV_SEND_SOLICITED : 0);
    wr.imm_data = packet.immediate;
    wr.sg_list = reinterpret_cast<ibv_sge *>(references.list.data());
    wr.num_sge = static_cast<int>(references.count);
    if (vw_operands operands; is_atomic) {
        std::memcpy(&operands, payload, sizeof(operands));
        wr.wr.atomic = {packet.address, operands.compare_add, operands.swap, packet.key};
    } else {
        wr.wr.rdma = {packet.address + packet.offset, packet.key};
    }
    next_psn_ = packet.psn + 1;
    ++in_flight_;
    const uint32_t messages = packet.offset == 0 || references.length < VW_CHUNK_BYTES ? 1 : 0;
    usage.bytes += references.length;
    usage.messages += messages;
    client_.endpoint.counters.bytes_posted += references.length;
    client_.endpoint.counters.operations_posted += packet.offset == 0 ? 1 : 0;
    return true;
}

void Connection::submit(Batch &batch) {
    // One completion for each batch acknowledges all of it.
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
    if (shared_ != nullptr || receives_.size() >= spec_.max_recv_wr ||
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
        client_.port.raise(VW_SILENT_FAILURE, spec_.qpn); // devices differ in what they flush, so the library does
    }
    if (completion.status != IBV_WC_SUCCESS && (!is_flushed || wire_ == Wire::kLive)) {
        report("the device reported an error completion");
    }
}

void Connection::on_sent(const ibv_wc &completion, uint32_t psn) {
    const bool succeeded = completion.status == IBV_WC_SUCCESS;
    in_flight_ = std::min(in_flight_, next_psn_ - psn - 1);
    vw_packet answer = packet(succeeded ? VW_ACK : VW_NAK);
    answer.code = succeeded ? 0 : VW_NAK_STATUS;
    answer.psn = psn + (succeeded ? 1 : 0);
    answer.immediate = completion.status;
    client_.port.write(answer, nullptr);
}

void Connection::on_received(const ibv_wc &completion, uint64_t wr_id) {
    vw_packet received = packet(VW_RECEIVED);
    received.address = wr_id;
    received.code = completion.status;
    received.key = IBV_WC_RECV;
    if (completion.status == IBV_WC_SUCCESS) {
        received.key = completion.opcode;
        received.message_bytes = completion.byte_len;
        received.flags = (completion.wc_flags & IBV_WC_WITH_IMM) != 0 ? VW_WITH_IMMEDIATE : 0;
        received.immediate = received.flags != 0 ? completion.imm_data : 0;
        client_.endpoint.counters.bytes_received += completion.byte_len;
    }
    client_.port.write(received, nullptr);
}

} // namespace verbway::nic
