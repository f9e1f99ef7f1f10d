// Checking and carrying out one incoming request.
#include <atomic>
#include <cstring>

#include "engine/queue_pair.h"
#include "engine/responder.h"
#include "engine/shard.h"

namespace verbway {

namespace {

constexpr const char *kMalformed = "the peer sent a malformed request";
constexpr const char *kMisaligned = "the target of an atomic is not aligned to 8 bytes";

bool ends_message(const Packet &packet) {
    return packet.offset + packet.payload_bytes == packet.message_bytes;
}

// Chunks have fixed boundaries, so a resent packet is the same as the first.
bool valid_chunk(const Packet &packet) {
    return packet.message_bytes <= VW_MAX_MESSAGE_BYTES && packet.offset % limits::kChunkBytes == 0 &&
           (packet.offset < packet.message_bytes || packet.offset == 0);
}

uint32_t chunk_length(const Packet &packet) {
    return std::min(limits::kChunkBytes, packet.message_bytes - packet.offset);
}

uint64_t apply_atomic(uint8_t *place, PacketType type, const AtomicOperands &operands) {
    const std::atomic_ref<uint64_t> word(*reinterpret_cast<uint64_t *>(place));
    if (type == PacketType::kFetchAdd) {
        return word.fetch_add(operands.compare_add);
    }
    uint64_t found = operands.compare_add;
    word.compare_exchange_strong(found, operands.swap);
    return found;
}

} // namespace

bool Responder::continues_message(const Packet &packet) const {
    const uint32_t offset = packet.type == PacketType::kRead ? 0 : packet.offset; // each chunk stands alone
    return offset == message_offset_ && (offset == 0 || packet.type == message_type_);
}

Responder::Verdict Responder::execute(const Packet &packet, const uint8_t *payload) {
    if (!continues_message(packet)) {
        return {Nak::kInvalidRequest, kMalformed};
    }
    switch (packet.type) {
    case PacketType::kSend:
    case PacketType::kWrite: {
        if (!valid_chunk(packet) || packet.payload_bytes != chunk_length(packet)) {
            return {Nak::kInvalidRequest, kMalformed};
        }
        const Verdict verdict =
            packet.type == PacketType::kSend ? take_send(packet, payload) : take_write(packet, payload);
        if (!verdict) {
            message_type_ = packet.type;
            message_offset_ = ends_message(packet) ? 0 : packet.offset + packet.payload_bytes;
            count_received(packet.payload_bytes);
        }
        return verdict;
    }
    case PacketType::kRead:
        return take_read(packet, Expected::Use::kRead);
    case PacketType::kCompareSwap:
    case PacketType::kFetchAdd:
        return take_atomic(packet, payload);
    default:
        return {Nak::kInvalidRequest, kMalformed};
    }
}

bool Responder::claim_receive() {
    if (receive_ != nullptr) {
        return true;
    }
    RequestQueue<ReceiveRequest> &receives = qp_.srq != nullptr ? qp_.srq->requests : queue_;
    if (receives.size() == 0 || (qp_.srq != nullptr && receives.size() <= qp_.srq->limit)) {
        client_.take_submissions(); // what the application has posted counts, seen by us or not
    }
    receive_ = receives.pop();
    if (receive_ != nullptr && qp_.srq != nullptr && receives.size() < qp_.srq->limit) {
        qp_.srq->limit = 0;
        client_.raise(IBV_EVENT_SRQ_LIMIT_REACHED, qp_.srq->spec.id);
    }
    return receive_ != nullptr;
}

Responder::Verdict Responder::scatter(const uint8_t *bytes, uint32_t offset, uint32_t length, uint32_t message_bytes,
                                      bool &staged) {
    if (message_bytes > total_length(receive_->sges())) {
        return {Nak::kInvalidRequest, "a message is longer than the receive buffer", IBV_WC_LOC_LEN_ERR};
    }
    Pieces pieces;
    const uint32_t pd = qp_.srq != nullptr ? qp_.srq->spec.pd : qp_.spec.pd;
    if (length == 0) {
        return {};
    }
    if (!client_.keys.find_local(receive_->sges(), pd, IBV_ACCESS_LOCAL_WRITE, offset, length, pieces)) {
        return {Nak::kOperationError, "a receive request's lkey, range or access is wrong", IBV_WC_LOC_PROT_ERR};
    }
    staged = client_.store(pieces.span(), bytes, pieces.direct && pending_ == 0, qp_.spec.qpn, 0);
    return {};
}

void Responder::complete_receive(const Packet &packet, uint32_t length) {
    vw_completion completion{};
    completion.wr_id = receive_->wr_id;
    completion.qpn = qp_.spec.qpn;
    completion.byte_length = length;
    completion.source_qpn = packet.source_qpn;
    completion.opcode = packet.type == PacketType::kWrite ? IBV_WC_RECV_RDMA_WITH_IMM : IBV_WC_RECV;
    if ((packet.flags & kWithImmediate) != 0) {
        completion.wc_flags = IBV_WC_WITH_IMM;
    } else if ((packet.flags & kWithInvalidate) != 0 && packet.type == PacketType::kSend) {
        completion.wc_flags = IBV_WC_WITH_INV;
    }
    completion.immediate = completion.wc_flags != 0 ? packet.immediate : 0;
    if (packet.type == PacketType::kDatagram) {
        completion.wc_flags |= IBV_WC_GRH;
        completion.service_level = packet.code & 15;
    }
    client_.complete(completion,
                     VW_COMPLETION_RECEIVE | ((packet.flags & kSolicited) != 0 ? VW_COMPLETION_SOLICITED : 0));
    client_.free_request(std::exchange(receive_, nullptr));
}

Responder::Verdict Responder::take_send(const Packet &packet, const uint8_t *payload) {
    if (!claim_receive()) {
        return {Nak::kNotReady};
    }
    bool staged = false;
    if (const Verdict verdict = scatter(payload, packet.offset, packet.payload_bytes, packet.message_bytes, staged)) {
        return verdict;
    }
    if (ends_message(packet)) {
        if ((packet.flags & kWithInvalidate) != 0 && !client_.keys.invalidate(packet.immediate, qp_.key_user())) {
            return {Nak::kAccessError, "the peer asked to invalidate a key that is not a type 2 window's"};
        }
        complete_receive(packet, packet.message_bytes);
    }
    accept(packet.psn, staged);
    return {};
}

// The whole message is checked for each chunk: none of a bad one lands, and a key can go midway.
Responder::Verdict Responder::find_target(const Packet &packet, uint32_t access, uint32_t length, Piece &piece) {
    piece = {};
    if ((qp_.attributes.access & access) == 0) {
        return {Nak::kAccessError, "the queue pair's access flags do not allow the peer's operation"};
    }
    if (packet.message_bytes == 0) {
        return {}; // an empty operation needs no key
    }
    if (!client_.keys.find_remote(packet.key, qp_.key_user(), access, packet.address, packet.message_bytes, piece)) {
        return {Nak::kAccessError, "the peer's rkey, range or access is wrong"};
    }
    if (piece.direct == nullptr && (packet.flags & kWithImmediate) == 0) {
        client_.expect_no_poll();
    }
    const bool direct = piece.direct != nullptr && pending_ == 0; // it must not overtake the library
    piece = {piece.address + packet.offset, direct ? piece.direct + packet.offset : nullptr, length};
    return {};
}

Responder::Verdict Responder::take_write(const Packet &packet, const uint8_t *payload) {
    Piece piece;
    if (const Verdict verdict = find_target(packet, IBV_ACCESS_REMOTE_WRITE, packet.payload_bytes, piece)) {
        return verdict;
    }
    if ((packet.flags & kWholeWord) != 0 && (packet.address | piece.address) % sizeof(uint64_t) != 0) {
        return {Nak::kInvalidRequest, kMisaligned};
    }
    const bool notifies = (packet.flags & kWithImmediate) != 0 && ends_message(packet);
    if (notifies && !claim_receive()) {
        return {Nak::kNotReady};
    }
    const bool staged =
        piece.length != 0 && client_.store({&piece, 1}, payload, piece.direct != nullptr, qp_.spec.qpn, 0);
    if (notifies) {
        complete_receive(packet, packet.message_bytes);
    }
    accept(packet.psn, staged);
    return {};
}

Responder::Verdict Responder::take_read(const Packet &packet, Expected::Use use) {
    if (!valid_chunk(packet)) {
        return {Nak::kInvalidRequest, kMalformed};
    }
    if (client_.overloaded() || (use == Expected::Use::kRepeatedRead && pending_ >= limits::kReadPacketsInFlight)) {
        return {Nak::kBusy};
    }
    Piece piece;
    if (const Verdict verdict = find_target(packet, IBV_ACCESS_REMOTE_READ, chunk_length(packet), piece)) {
        return verdict;
    }
    const Expected expected{&qp_, nullptr, packet.psn, piece.length, use};
    expected_ += use == Expected::Use::kRead ? 1 : 0;
    if (piece.direct != nullptr || (piece.length == 0 && pending_ == 0)) {
        answer(expected, piece.direct);
    } else {
        ++pending_;
        client_.fetch({&piece, piece.length == 0 ? 0U : 1U}, expected);
    }
    return {};
}

Responder::Verdict Responder::take_atomic(const Packet &packet, const uint8_t *payload) {
    constexpr uint32_t kWord = sizeof(uint64_t);
    AtomicOperands operands;
    if (packet.payload_bytes != sizeof(operands) || packet.message_bytes != kWord) {
        return {Nak::kInvalidRequest, kMalformed};
    }
    if (packet.address % kWord != 0) {
        return {Nak::kInvalidRequest, kMisaligned};
    }
    Piece piece;
    if (const Verdict verdict = find_target(packet, IBV_ACCESS_REMOTE_ATOMIC, kWord, piece)) {
        return verdict;
    }
    // An iova need not be aligned like the memory behind it.
    if ((piece.address | reinterpret_cast<uintptr_t>(piece.direct)) % kWord != 0) {
        return {Nak::kInvalidRequest, kMisaligned};
    }
    std::memcpy(&operands, payload, sizeof(operands));
    const Expected expected{&qp_, nullptr, packet.psn, kWord, Expected::Use::kAtomic};
    ++expected_;
    count_received(kWord);
    if (piece.direct != nullptr) {
        const uint64_t found = apply_atomic(piece.direct, packet.type, operands);
        answer(expected, reinterpret_cast<const uint8_t *>(&found));
    } else {
        ++pending_;
        const bool adds = packet.type == PacketType::kFetchAdd;
        client_.atomic(piece.address, adds ? IBV_WR_ATOMIC_FETCH_AND_ADD : IBV_WR_ATOMIC_CMP_AND_SWP, operands,
                       expected);
    }
    return {};
}

void Responder::answer(const Expected &expected, const uint8_t *bytes) {
    if (expected.use != Expected::Use::kRepeatedRead) {
        served_ = expected.psn + 1;
        ack_due_ = false; // the response says as much
    }
    if (expected.use == Expected::Use::kAtomic) {
        // Kept for a duplicate, which must not run again.
        AtomicResult &result = atomic_results_[expected.psn % atomic_results_.size()];
        result = {expected.psn, true, 0};
        std::memcpy(&result.value, bytes, sizeof(result.value));
        bytes = reinterpret_cast<const uint8_t *>(&result.value);
    }
    Packet packet = qp_.packet(PacketType::kResponse, expected.psn);
    packet.payload_bytes = expected.length;
    qp_.send(packet, bytes);
}

} // namespace verbway
