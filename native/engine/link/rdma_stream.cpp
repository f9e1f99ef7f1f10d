#include "engine/link/rdma_stream.h"

#include <arpa/inet.h>
#include <sys/epoll.h>

#include <algorithm>
#include <cstring>
#include <system_error>

namespace verbway::link {
namespace {

constexpr uint32_t kCell = RdmaChannel::kCellBytes;
constexpr uint32_t kRing = RdmaChannel::kRingBytes;
// The peer reads one piece while the next is on the wire.
constexpr uint32_t kPieceBytes = 256 << 10;
constexpr uint32_t kLengthBits = 20;
constexpr Nanoseconds kPulse = 1000 * kMillisecond;
// Longer than the QP's retries: only a device that has stopped takes this long.
constexpr uint32_t kMostSilentPulses = 10;

constexpr uint64_t to_next_cell(uint64_t position) {
    return (position + kCell - 1) / kCell * kCell;
}

std::string describe(const ibv_wc &completion) {
    switch (completion.status) {
    case IBV_WC_RETRY_EXC_ERR:
        return "the RDMA fabric no longer reaches the peer";
    case IBV_WC_WR_FLUSH_ERR:
        return "its QP has stopped";
    default:
        return "its QP has failed with " + nic::describe_error(completion);
    }
}

} // namespace

RdmaStream::Lifeline::Lifeline(Loop &loop, RdmaStream &stream, Descriptor socket)
    : loop_(loop), stream_(stream), socket_(std::move(socket)) {
    checked(loop_.watch(socket_.get(), EPOLLIN, *this) ? 0 : -1, "watch a link's socket");
    loop_.defer_until(*this, loop_.now() + kPulse);
}

// The router holds the socket too, and frees the QP when it sees the end.
RdmaStream::Lifeline::~Lifeline() {
    loop_.forget(*this);
    loop_.unwatch(socket_.get());
    shutdown(socket_.get(), SHUT_RDWR);
}

void RdmaStream::Lifeline::on_ready(uint32_t /*events*/) {
    stream_.end("the peer closed the connection");
}

void RdmaStream::Lifeline::on_turn() {
    loop_.defer_until(*this, loop_.now() + kPulse);
    stream_.check_pulse();
}

RdmaStream::RdmaStream(Loop &loop, const RdmaChannel &channel, Descriptor socket)
    : CqTask(loop, channel.cq), channel_(channel), lifeline_(loop, *this, std::move(socket)) {}

void RdmaStream::end(std::string reason) {
    fail(std::move(reason));
    owner_->on_readable();
}

void RdmaStream::check_pulse() {
    if (sends_ == 0) {
        ibv_send_wr nothing{};
        nothing.opcode = IBV_WR_RDMA_WRITE;
        post(nothing);
    } else if (++silent_pulses_ > kMostSilentPulses) {
        end("the RDMA device completes nothing");
    }
}

size_t RdmaStream::write(ConstBytes head, ConstBytes body, bool more) {
    size_t taken = 0;
    for (ConstBytes left : {head, body}) {
        while (!left.empty() && room() != 0) {
            const size_t bytes = std::min<uint64_t>({left.size(), room(), kRing - written_ % kRing});
            std::memcpy(channel_.memory.get() + written_ % kRing, left.data(), bytes);
            left = left.subspan(bytes);
            written_ += bytes;
            taken += bytes;
        }
    }
    unacknowledged_ += taken;
    owner_waits_ = taken < head.size() + body.size();
    if (!more || owner_waits_ || written_ - posted_ >= kPieceBytes / 2) {
        push();
    }
    return taken;
}

void RdmaStream::push() {
    while (sends_ < RdmaChannel::kSends && !failed() && (posted_ != written_ || read_ - returned_ >= kRing / 4)) {
        post_piece(std::min<uint64_t>({written_ - posted_, kPieceBytes, kRing - posted_ % kRing}));
    }
}

void RdmaStream::post_piece(uint32_t length) {
    const uint64_t offset = posted_ % kRing;
    const auto cells = static_cast<uint32_t>((read_ - returned_) / kCell);
    const bool is_inline = length != 0 && length <= channel_.max_inline;
    ibv_sge bytes{offset + (is_inline ? reinterpret_cast<uintptr_t>(channel_.memory.get()) : 0), length, channel_.lkey};
    ibv_send_wr request{};
    request.wr_id = length;
    request.sg_list = &bytes;
    request.num_sge = length != 0 ? 1 : 0;
    request.opcode = IBV_WR_RDMA_WRITE_WITH_IMM;
    request.send_flags = is_inline ? IBV_SEND_INLINE : 0;
    request.imm_data = htonl(cells << kLengthBits | length);
    request.wr.rdma.remote_addr = kRing + offset;
    post(request);
    returned_ += uint64_t{cells} * kCell;
    posted_ = to_next_cell(posted_ + length);
    written_ = std::max(written_, posted_);
}

void RdmaStream::post(ibv_send_wr &request) {
    request.send_flags |= IBV_SEND_SIGNALED;
    request.wr.rdma.rkey = channel_.peer_rkey;
    ibv_send_wr *refused = nullptr;
    if (const int error = ibv_post_send(channel_.qp.get(), &request, &refused); error != 0) {
        fail("the RDMA device refused a request: " + std::generic_category().message(error));
    }
    ++sends_;
    expect();
}

void RdmaStream::post_receives(uint32_t count) {
    std::array<ibv_recv_wr, kBatch> requests; // NOLINT(*-member-init): only `count` are read
    for (uint32_t index = 0; index < count; ++index) {
        requests[index] = {0, index + 1 < count ? &requests[index + 1] : nullptr, nullptr, 0};
    }
    ibv_recv_wr *refused = nullptr;
    if (count != 0 && ibv_post_recv(channel_.qp.get(), requests.data(), &refused) != 0) {
        fail("the RDMA device refused a receive");
    }
}

void RdmaStream::take_piece(uint32_t immediate) {
    const uint32_t length = immediate & ((1U << kLengthBits) - 1);
    const uint64_t freed = uint64_t{immediate >> kLengthBits} * kCell;
    if (freed > posted_ - peer_freed_ || length > kRing - arrived_ % kRing || arrived_ + length > returned_ + kRing) {
        return fail("the peer went beyond the room that it was given");
    }
    peer_freed_ += freed;
    if (length != 0) {
        lengths_[arrived_ % kRing / kCell] = length;
        arrived_ = to_next_cell(arrived_ + length);
    }
}

bool RdmaStream::poll() {
    Completions space; // NOLINT(*-member-init): the provider fills what it returns
    const std::span<const ibv_wc> found = take(space);
    uint32_t received = 0;
    for (const ibv_wc &completion : found) {
        if (completion.status != IBV_WC_SUCCESS) {
            fail(describe(completion));
        } else if ((completion.opcode & IBV_WC_RECV) != 0) {
            take_piece(ntohl(completion.imm_data));
            ++received;
        } else {
            unacknowledged_ -= completion.wr_id;
            silent_pulses_ = 0;
            --sends_;
        }
    }
    post_receives(received);
    if ((is_reading_ && read_ != arrived_) || failed()) {
        owner_->on_readable();
    }
    if (!found.empty()) {
        push();
    }
    if (owner_waits_ && room() != 0) {
        owner_waits_ = false;
        owner_->on_writable();
    }
    return !found.empty() || (is_reading_ && read_ != arrived_);
}

void RdmaStream::set_reading(bool is_reading) {
    if (!std::exchange(is_reading_, is_reading) && is_reading) {
        expect();
    }
}

// The peer can write to the ring at any time, so nothing is read from it but by this one copy.
size_t RdmaStream::read(std::span<uint8_t> into) {
    size_t given = 0;
    while (given < into.size() && read_ != arrived_ && !failed()) {
        if (unread_of_piece_ == 0) {
            unread_of_piece_ = lengths_[read_ % kRing / kCell];
        }
        const auto bytes = static_cast<uint32_t>(std::min<size_t>(into.size() - given, unread_of_piece_));
        std::memcpy(into.data() + given, channel_.memory.get() + kRing + read_ % kRing, bytes);
        given += bytes;
        unread_of_piece_ -= bytes;
        read_ = unread_of_piece_ == 0 ? to_next_cell(read_ + bytes) : read_ + bytes;
    }
    if (read_ - returned_ >= kRing / 4) {
        push();
    }
    return given;
}

} // namespace verbway::link
