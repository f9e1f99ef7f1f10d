// The send queue. The device checks every key against the client's own real PD; local ones are checked here too,
// since devices differ in the status that they give.
#include "engine/nic/connection.h"
#include "engine/shard.h"

namespace verbway::nic {

namespace {
constexpr uint32_t kBatchRequests = 32;
// Plain WRITEs and READs are cut into pieces of this size, so that a cap or a weight can act between them.
constexpr uint32_t kPieceBytes = 1U << 20;
constexpr uint32_t kShortPieceBytes = 64U << 10; // while a latency tenant is active
// The bytes that one QP may have on the device, in pieces. The rest waits here, where the scheduler decides the order.
constexpr uint64_t kWindowPieces = 4;

// Copies the part of `sges` from `offset` for `length` bytes, and returns how many entries that took.
int slice(std::span<const vw_sge> sges, uint32_t offset, uint32_t length, ibv_sge *into) {
    int count = 0;
    for (const vw_sge &sge : sges) {
        const uint32_t skipped = std::min(offset, sge.length);
        const uint32_t taken = std::min(length, sge.length - skipped);
        offset -= skipped;
        length -= taken;
        if (taken != 0) { // some devices read a length of 0 as 2 GiB
            into[count++] = {sge.address + skipped, taken, sge.key};
        }
    }
    return count;
}

uint32_t piece_bytes(const Shard &shard) {
    return shard.latency_first() ? kShortPieceBytes : kPieceBytes;
}
} // namespace

struct Connection::Batch {
    struct Origin {
        uint32_t offset;
        Piece piece;
    };
    std::array<ibv_send_wr, kBatchRequests> requests;
    std::array<std::array<ibv_sge, VW_MAX_SGE>, kBatchRequests> sges;
    std::array<Origin, kBatchRequests> origins;
    uint32_t count = 0;
    uint64_t bytes = 0;
};

uint8_t Connection::check(SendRequest &request) const {
    const bool is_inline = request.has(IBV_SEND_INLINE);
    const uint64_t length = is_inline ? request.wr.payload_bytes : total_length(request.sges());
    const uint8_t last_opcode = spec_.qp.type == IBV_QPT_RC ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_SEND_WITH_IMM;
    request.length = 0;
    if (request.wr.opcode > last_opcode || request.wr.sge_count > spec_.max_send_sge ||
        (is_inline && (request.needs_response() || length > spec_.max_inline))) {
        return IBV_WC_LOC_QP_OP_ERR;
    }
    if (length > spec_.max_message_bytes || (request.atomic() && length != sizeof(uint64_t))) {
        return IBV_WC_LOC_LEN_ERR;
    }
    request.length = static_cast<uint32_t>(length);
    Pieces unused;
    if (!client_.keys.find_local(request.sges(), spec_.qp.pd, request.needs_response() ? IBV_ACCESS_LOCAL_WRITE : 0, 0,
                                 0, unused)) {
        return IBV_WC_LOC_PROT_ERR;
    }
    const bool misaligned = request.atomic() && request.wr.to.remote_address % sizeof(uint64_t) != 0;
    return misaligned ? IBV_WC_REM_INV_REQ_ERR : IBV_WC_SUCCESS;
}

void Connection::post(SendRequest *request) {
    const bool open = state_ == IBV_QPS_RTS || state_ == IBV_QPS_SQD || state_ == IBV_QPS_ERR;
    if (!open || sends_.size() >= spec_.qp.max_send_wr) {
        client_.free_request(request);
        if (state_ != IBV_QPS_RESET) {
            fail(IBV_WC_LOC_QP_OP_ERR, "a send was posted to a queue that is full or not ready", IBV_EVENT_QP_FATAL);
        }
        return;
    }
    request->status = check(*request);
    sends_.push(request);
    if (state_ == IBV_QPS_ERR && wire_ == Wire::kHalted) {
        retire(IBV_WC_WR_FLUSH_ERR);
    } else if (next_ == nullptr) {
        next_ = request;
        after_progress();
    }
}

bool Connection::can_start() const {
    return next_ != nullptr && wire_ == Wire::kLive && next_->status == IBV_WC_SUCCESS &&
           (state_ == IBV_QPS_RTS || next_offset_ != 0);
}

void Connection::after_progress() {
    if (wire_ == Wire::kHalted && state_ == IBV_QPS_RTS) {
        lose_sends();
    } else if (can_start()) {
        flow_.wake();
    } else if (next_ != nullptr && pieces_.empty() && wire_ == Wire::kLive && state_ == IBV_QPS_RTS) {
        const auto status = static_cast<ibv_wc_status>(next_->status);
        retire(status);
        fail(status, "a send request is invalid");
    }
    if (notify_drained_ && state_ == IBV_QPS_SQD && !status().draining) {
        notify_drained_ = false;
        client_.raise(IBV_EVENT_SQ_DRAINED, spec_.qp.qpn);
    }
}

// The peer has gone. UC never learns that, and RC learns it from its first unanswered request.
void Connection::lose_sends() {
    if (spec_.qp.type == IBV_QPT_UC) {
        while (sends_.front() != nullptr) {
            retire(IBV_WC_SUCCESS);
        }
    } else if (sends_.front() != nullptr) {
        retire(IBV_WC_RETRY_EXC_ERR);
        fail(IBV_WC_RETRY_EXC_ERR, "the queue pair that it was connected to has gone");
    }
}

qos::Outcome Connection::serve(const qos::Grant &grant, qos::Usage &usage) {
    const uint32_t allowance = piece_bytes(client_.shard);
    Batch batch; // NOLINT(*-member-init): only what `count` covers is read
    qos::Outcome outcome = qos::Outcome::kIdle;
    while (can_start()) {
        if (pieces_.size() + batch.count >= spec_.real_send_depth ||
            bytes_in_flight_ + batch.bytes >= kWindowPieces * allowance) {
            outcome = qos::Outcome::kBlocked;
            break;
        }
        if (batch.count == kBatchRequests || batch.count >= grant.messages || batch.bytes >= grant.bytes) {
            outcome = qos::Outcome::kMore;
            break;
        }
        add_piece(batch, allowance);
    }
    if (batch.count != 0) {
        submit(batch, usage);
    }
    return outcome;
}

void Connection::add_piece(Batch &batch, uint32_t allowance) {
    SendRequest &request = *next_;
    const vw_send &given = request.wr;
    const bool divisible = given.opcode == IBV_WR_RDMA_WRITE || given.opcode == IBV_WR_RDMA_READ;
    const uint32_t left = request.length - next_offset_;
    const uint32_t bytes = divisible ? std::min(left, allowance) : left;
    const bool last = bytes == left;

    ibv_send_wr &wr = batch.requests[batch.count];
    wr = {};
    const auto sequence = static_cast<uint32_t>(first_piece_ + pieces_.size() + batch.count);
    wr.wr_id = WorkId{WorkId::kSend, incarnation_, sequence}.pack();
    wr.next = &wr + 1;
    wr.opcode = static_cast<ibv_wr_opcode>(given.opcode);
    wr.send_flags = given.header.flags & ((next_offset_ == 0 ? IBV_SEND_FENCE : 0) | (last ? IBV_SEND_SIGNALED : 0) |
                                          IBV_SEND_SOLICITED | IBV_SEND_INLINE);
    wr.imm_data = given.immediate;
    wr.sg_list = batch.sges[batch.count].data();
    // The provider reads an inline request's addresses in this process: they are never the client's.
    const vw_sge copy{reinterpret_cast<uintptr_t>(request.payload()), request.length, 0};
    wr.num_sge =
        slice(request.has(IBV_SEND_INLINE) ? std::span(&copy, 1) : request.sges(), next_offset_, bytes, wr.sg_list);
    if (request.atomic()) {
        wr.wr.atomic = {given.to.remote_address, given.compare_add, given.swap, given.rkey};
    } else {
        wr.wr.rdma = {given.to.remote_address + next_offset_, given.rkey};
    }

    batch.origins[batch.count++] = {next_offset_, {bytes, last}};
    batch.bytes += bytes;
    next_offset_ = last ? 0 : next_offset_ + bytes;
    next_ = last ? request.next : &request;
}

void Connection::submit(Batch &batch, qos::Usage &usage) {
    // One completion for each batch tells what is still in flight, whatever the application signals.
    ibv_send_wr &final = batch.requests[batch.count - 1];
    final.send_flags |= IBV_SEND_SIGNALED;
    final.next = nullptr;
    ibv_send_wr *refused = nullptr;
    const bool accepted = ibv_post_send(real_.get(), batch.requests.data(), &refused) == 0;
    const size_t posted = accepted ? batch.count : refused == nullptr ? 0 : refused - batch.requests.data();

    bool recorded = true;
    for (const Batch::Origin &origin : std::span(batch.origins.data(), std::min<size_t>(posted, batch.count))) {
        recorded = pieces_.push(origin.piece) && recorded;
        usage.bytes += origin.piece.bytes;
        usage.messages += origin.offset == 0 ? 1 : 0;
    }
    bytes_in_flight_ += usage.bytes;
    bytes_sent_ += usage.bytes;
    client_.endpoint.counters.bytes_posted += usage.bytes;
    client_.endpoint.counters.operations_posted += usage.messages;
    poller.expect();
    if (!recorded) {
        client_.fail("there is no memory left for its work requests");
    } else if (!accepted) {
        fail(IBV_WC_LOC_QP_OP_ERR, "the device refused a send request", IBV_EVENT_QP_FATAL);
    }
}

void Connection::on_sent(const ibv_wc &completion, uint32_t sequence) {
    // Once a request has failed, what follows it is flushed with the rest.
    if (completion.status == IBV_WC_WR_FLUSH_ERR || sequence - first_piece_ >= pieces_.size()) {
        return;
    }
    while (first_piece_ != sequence) {
        finish_piece();
    }
    if (completion.status == IBV_WC_SUCCESS) {
        finish_piece();
        after_progress();
    } else {
        pieces_ = {};
        retire(completion.status);
    }
}

void Connection::finish_piece() {
    const Piece piece = pieces_.front();
    pieces_.pop();
    ++first_piece_;
    bytes_in_flight_ -= piece.bytes;
    if (piece.last) {
        retire(IBV_WC_SUCCESS);
    }
}

void Connection::retire(ibv_wc_status status) {
    SendRequest *request = sends_.pop();
    if (request == next_) {
        next_ = sends_.front();
        next_offset_ = 0;
    }
    ++retired_;
    if (status != IBV_WC_SUCCESS || request->has(IBV_SEND_SIGNALED)) {
        vw_completion done{};
        done.wr_id = request->wr.wr_id;
        done.qpn = spec_.qp.qpn;
        done.byte_length = request->length;
        done.sends_retired = retired_;
        done.status = status;
        done.opcode = completion_opcode(request->wr.opcode);
        client_.complete(done, 0);
    }
    client_.free_request(request);
}

} // namespace verbway::nic
