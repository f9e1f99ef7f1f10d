// Starting send requests.
#include "engine/requester.h"

#include <cstring>

#include "engine/datagram.h"
#include "engine/queue_pair.h"
#include "engine/shard.h"

namespace verbway {

namespace {

constexpr uint32_t bit(uint32_t opcode) {
    return 1U << opcode;
}
constexpr uint32_t kLocalOpcodes = bit(IBV_WR_BIND_MW) | bit(IBV_WR_LOCAL_INV);
constexpr uint32_t kUdOpcodes = bit(IBV_WR_SEND) | bit(IBV_WR_SEND_WITH_IMM);
constexpr uint32_t kUcOpcodes =
    kUdOpcodes | kLocalOpcodes | bit(IBV_WR_SEND_WITH_INV) | bit(IBV_WR_RDMA_WRITE) | bit(IBV_WR_RDMA_WRITE_WITH_IMM);
constexpr uint32_t kRcOpcodes = kUcOpcodes | bit(IBV_WR_RDMA_READ) | bit(IBV_WR_ATOMIC_CMP_AND_SWP) |
                                bit(IBV_WR_ATOMIC_FETCH_AND_ADD) | bit(kAtomicWriteOpcode);

bool among(uint32_t opcodes, uint32_t opcode) {
    return opcode < 32 && (opcodes & bit(opcode)) != 0;
}

void describe(const SendRequest &request, Packet &packet) {
    switch (request.wr.opcode) {
    case IBV_WR_RDMA_WRITE_WITH_IMM:
        packet.flags |= kWithImmediate;
        [[fallthrough]];
    case IBV_WR_RDMA_WRITE:
        packet.type = PacketType::kWrite;
        break;
    case kAtomicWriteOpcode:
        packet.type = PacketType::kWrite;
        packet.flags |= kWholeWord;
        break;
    case IBV_WR_SEND_WITH_IMM:
        packet.flags |= kWithImmediate;
        break;
    case IBV_WR_SEND_WITH_INV:
        packet.flags |= kWithInvalidate;
        break;
    case IBV_WR_RDMA_READ:
        packet.type = PacketType::kRead;
        break;
    case IBV_WR_ATOMIC_CMP_AND_SWP:
        packet.type = PacketType::kCompareSwap;
        break;
    case IBV_WR_ATOMIC_FETCH_AND_ADD:
        packet.type = PacketType::kFetchAdd;
        break;
    default:
        break;
    }
    packet.flags |= request.has(IBV_SEND_SOLICITED) ? kSolicited : 0;
    packet.message_bytes = request.length;
    packet.immediate = request.wr.immediate;
    packet.key = request.wr.rkey;
}

const uint8_t *gather(const Pieces &pieces, uint8_t *scratch) {
    if (pieces.count == 1) {
        return pieces.items[0].direct;
    }
    uint8_t *end = scratch;
    for (const Piece &piece : pieces.span()) {
        end = std::copy_n(piece.direct, piece.length, end);
    }
    return scratch;
}

const char *local_reason(uint8_t status) {
    switch (status) {
    case IBV_WC_LOC_LEN_ERR:
        return "a send request has a length that its operation does not allow";
    case IBV_WC_LOC_PROT_ERR:
        return "a send request's lkey, range or access is wrong, or its buffer is no longer mapped";
    default:
        return "a send request's opcode, flags or address handle do not suit the queue pair";
    }
}

} // namespace

Requester::Requester(QueuePair &qp, Client &client)
    : qp_(qp), client_(client), flow_(client.endpoint.share, static_cast<Sender *>(this)) {}

void Requester::start_at(uint32_t psn) {
    acked_ = sent_ = highest_sent_ = started_ = posted_ = psn;
}

void Requester::classify(SendRequest &request) const {
    const uint32_t opcode = request.wr.opcode;
    const uint64_t length = request.has(IBV_SEND_INLINE) ? request.wr.payload_bytes : total_length(request.sges());
    const uint32_t allowed = qp_.reliable() ? kRcOpcodes : qp_.datagram() ? kUdOpcodes : kUcOpcodes;
    request.length = 0;
    request.packets = 0;
    request.started = false;
    if (!among(allowed, opcode) || (request.needs_response() && request.carries_payload())) {
        request.status = IBV_WC_LOC_QP_OP_ERR;
    } else if (length > (qp_.datagram() ? VW_MTU_BYTES : VW_MAX_MESSAGE_BYTES) ||
               ((request.atomic() || opcode == kAtomicWriteOpcode) && length != sizeof(uint64_t))) {
        request.status = IBV_WC_LOC_LEN_ERR;
    } else if (!among(kLocalOpcodes, opcode)) {
        request.length = static_cast<uint32_t>(length);
        request.packets = length == 0 ? 1 : (request.length - 1) / limits::kChunkBytes + 1;
    }
}

void Requester::post(SendRequest *request) {
    classify(*request);
    if (!qp_.sending() || queue_.size() >= qp_.spec.max_send_wr) {
        if (qp_.state == IBV_QPS_ERR) {
            complete(*request, IBV_WC_WR_FLUSH_ERR);
        } else if (qp_.state != IBV_QPS_RESET) {
            qp_.fail_later("a send was posted to a queue that is full or not ready");
        }
        client_.free_request(request);
        return;
    }
    request->first_psn = posted_;
    request->window_offset = posted_bytes_;
    posted_ += request->packets;
    posted_bytes_ += request->length + limits::kPacketOverheadBytes;
    client_.sending_qps += queue_.size() == 0 ? 1 : 0;
    queue_.push(request);
    if (next_ == nullptr) {
        next_ = request;
        wake();
    }
}

void Requester::wake() {
    if (next_ != nullptr && paused_until_ == 0) {
        flow_.wake();
    }
}

qos::Outcome Requester::serve(const qos::Grant &grant, qos::Usage &usage) {
    qp_.waiting.unlink();
    while (next_ != nullptr && paused_until_ == 0 && client_.failure() == nullptr) {
        if (usage.bytes >= grant.bytes || usage.messages >= grant.messages) {
            return qos::Outcome::kMore;
        }
        if (const qos::Outcome outcome = step(*next_, usage); outcome != qos::Outcome::kMore) {
            return outcome;
        }
    }
    return qos::Outcome::kIdle;
}

// Starts one packet, or says why not. Whatever it waits for ends in a `wake`.
qos::Outcome Requester::step(SendRequest &request, qos::Usage &usage) {
    const bool first_in_queue = &request == queue_.front();
    if (!request.started && qp_.state == IBV_QPS_SQD) {
        return qos::Outcome::kIdle;
    }
    if (request.status != IBV_WC_SUCCESS || request.packets == 0) {
        if (!first_in_queue) {
            return qos::Outcome::kIdle;
        }
        ++usage.messages;
        run_local(request);
        return qos::Outcome::kMore;
    }
    if (request.has(IBV_SEND_FENCE) && !first_in_queue) {
        return qos::Outcome::kIdle;
    }

    const uint32_t psn = started_;
    const uint32_t length = chunk_length(request, psn);
    const bool responds = request.needs_response();
    Pieces pieces;
    if (!client_.keys.find_local(request.sges(), qp_.spec.pd, responds ? IBV_ACCESS_LOCAL_WRITE : 0,
                                 chunk_offset(request, psn), responds || request.carries_payload() ? 0 : length,
                                 pieces)) {
        request.status = IBV_WC_LOC_PROT_ERR;
        return qos::Outcome::kMore;
    }
    const bool fetches = !pieces.direct;
    // A packet that needs no fetch must not overtake those that do.
    if ((!fetches && sent_ != started_) || !window_open(request) || !has_room(request, fetches)) {
        return qos::Outcome::kBlocked;
    }

    usage.bytes += length;
    usage.messages += psn == request.first_psn ? 1 : 0;
    if (!std::exchange(request.started, true)) {
        ++client_.endpoint.counters.operations_posted;
    }
    if (++started_ == request.end_psn()) {
        next_ = request.next;
    }
    if (fetches) {
        client_.fetch(pieces.span(), {&qp_, &request, psn, length, Expected::Use::kRequest});
    } else {
        transmit(request, psn, request.carries_payload() ? request.payload() : gather(pieces, client_.shard.scratch()));
    }
    return qos::Outcome::kMore;
}

void Requester::run_local(SendRequest &request) {
    if (request.status != IBV_WC_SUCCESS) {
        fail_first(static_cast<ibv_wc_status>(request.status), local_reason(request.status));
    } else if (request.wr.opcode == IBV_WR_BIND_MW &&
               !client_.keys.bind(request.wr.rkey, request.bind(), qp_.key_user())) {
        fail_first(IBV_WC_MW_BIND_ERR, "a memory window cannot be bound to that region, range or access");
    } else if (request.wr.opcode == IBV_WR_LOCAL_INV &&
               !client_.keys.invalidate(request.wr.immediate, qp_.key_user())) {
        fail_first(IBV_WC_MW_BIND_ERR, "the key to invalidate is not that of a type 2 memory window");
    } else {
        ++client_.endpoint.counters.operations_posted;
        retire(IBV_WC_SUCCESS);
    }
}

bool Requester::window_open(const SendRequest &request) const {
    const uint32_t packets = started_ - acked_;
    if (packets == 0) {
        return true;
    }
    if (request.needs_response() &&
        packets >= (request.atomic() ? VW_MAX_READS_IN_FLIGHT : limits::kReadPacketsInFlight)) {
        return false;
    }
    const SendRequest &oldest = *queue_.front();
    const uint64_t bytes =
        request.window_offset + chunk_offset(request, started_) - (oldest.window_offset + chunk_offset(oldest, acked_));
    if (bytes < limits::kChunkBytes) {
        return true;
    }
    if (client_.shard.latency_first() && !client_.endpoint.tenant.share.latency()) {
        return false;
    }
    const bool local = qp_.attributes.peer.link == kThisHost;
    return bytes * client_.sending_qps < (local ? limits::kLocalWindowBytes : limits::kLinkWindowBytes);
}

// A chunk is asked for only when it has somewhere to go, so a stalled QP holds no staging space.
bool Requester::has_room(SendRequest &request, bool fetches) {
    Shard &shard = client_.shard;
    const Destination &to = qp_.datagram() ? request.route().to : qp_.attributes.peer;
    QueuePair *peer = qp_.datagram() ? shard.find_local(to, request.wr.to.datagram.qpn) : qp_.local_peer();
    if (peer == nullptr && shard.wait_if_congested(to, qp_)) {
        return false;
    }
    Client *other = peer == nullptr ? nullptr : &peer->client;
    Client *source = request.needs_response() ? other : fetches ? &client_ : nullptr;
    Client *target = request.needs_response() ? &client_ : other;
    if (target != nullptr && !target->can_store() && (qp_.reliable() || !target->stalled())) {
        target->wait_to_store(qp_);
        if (!qp_.reliable()) {
            shard.timers().set_no_later(*this, shard.now() + limits::kUnreliablePatience);
        }
        return false;
    }
    if (source != nullptr && !source->can_fetch()) {
        source->wait_to_fetch(qp_);
        return false;
    }
    return true;
}

void Requester::on_fetched(SendRequest &request, uint32_t psn, const uint8_t *bytes) {
    if (bytes == nullptr) {
        request.status = IBV_WC_LOC_PROT_ERR;
        go_back(psn);
        return;
    }
    transmit(request, psn, bytes);
    if (sent_ == started_) {
        wake();
    }
}

void Requester::transmit(SendRequest &request, uint32_t psn, const uint8_t *bytes) {
    const uint32_t length = chunk_length(request, psn);
    Counters &counters = client_.endpoint.counters;
    sent_ = psn + 1;
    if (psn == highest_sent_) {
        highest_sent_ = sent_;
        counters.bytes_posted += length;
        qp_.bytes_sent += length;
    } else {
        ++counters.retransmissions;
    }
    if (qp_.datagram()) {
        transmit_datagram(request, bytes);
        return;
    }
    if (retry_at_ == kNever) {
        restart_retry_timer();
    }
    Packet packet = qp_.packet(PacketType::kSend, psn);
    describe(request, packet);
    packet.offset = chunk_offset(request, psn);
    packet.address = request.wr.to.remote_address;
    if (request.atomic()) {
        const AtomicOperands operands{request.wr.compare_add, request.wr.swap};
        packet.payload_bytes = sizeof(operands);
        qp_.send(packet, reinterpret_cast<const uint8_t *>(&operands));
    } else {
        packet.payload_bytes = packet.type == PacketType::kRead ? 0 : length;
        qp_.send(packet, bytes);
    }
}

void Requester::transmit_datagram(SendRequest &request, const uint8_t *bytes) {
    constexpr uint32_t kUseOwnQkey = 0x80000000;
    const Route route = request.route();
    Packet packet = qp_.packet(PacketType::kDatagram, request.first_psn);
    describe(request, packet);
    packet.key = (packet.key & kUseOwnQkey) != 0 ? qp_.attributes.qkey : packet.key;
    packet.code = network_type(route);
    packet.destination = route.to.endpoint;
    packet.destination_qpn = request.wr.to.datagram.qpn & kMulticastQpn;
    packet.payload_bytes = VW_GRH_BYTES + request.length;
    uint8_t payload[VW_GRH_BYTES + VW_MTU_BYTES];
    write_grh(route, packet, payload);
    std::memcpy(payload + VW_GRH_BYTES, bytes, request.length);

    acknowledge(sent_); // a datagram is complete once it has left
    if (is_multicast(route.destination_gid)) {
        client_.shard.multicast(client_.endpoint, route.destination_gid, packet, payload);
    } else if (packet.destination_qpn != kMulticastQpn) {
        client_.shard.send(client_.endpoint, route.to, packet, payload);
    }
}

} // namespace verbway
