#include "engine/link/link.h"

namespace verbway::link {
namespace {

// From this size, a write of its own costs less than copying the payload into the backlog.
constexpr uint32_t kDirectBytes = 24 * 1024;
constexpr size_t kBatchBytes = size_t{128} * 1024;
// Whoever sent a request this recently is taken to answer the next at once.
constexpr Nanoseconds kConversation = 200 * kMicrosecond;
// In a conversation, a lone acknowledgement waits this long to share a segment with the answer.
constexpr Nanoseconds kAckHold = 2 * kMicrosecond;
constexpr Nanoseconds kGreetingTimeout = 5000 * kMillisecond;
constexpr std::array<uint8_t, 8> kZeros{};
constexpr const char *kNoMemory = "there is no memory for what waits to be sent";

} // namespace

Link::~Link() {
    disconnect();
}

void Link::connect(std::unique_ptr<Stream> stream) {
    disconnect();
    try {
        reader_.emplace();
    } catch (const std::bad_alloc &) {
        return fail(kNoMemory);
    }
    if (!backlog_.reserve(kGreeting.size())) {
        return fail(kNoMemory);
    }
    backlog_.append(kGreeting.data(), kGreeting.size());
    greeting_due_ = loop_.now() + kGreetingTimeout;
    stream_ = std::move(stream);
    stream_->start(*this);
    request_turn();
    sink_.link_changed(id_, true);
}

void Link::set_dscp(uint8_t dscp) const {
    if (stream_) {
        stream_->set_dscp(dscp);
    }
}

// Senders wait from one batch on, if the stream is full.
Exit::Room Link::room(const vw_packet &packet) {
    return stream_full_ ? room_behind(backlog_.size(), kBatchBytes, packet) : Room::kFree;
}

bool Link::is_ample() {
    return backlog_.size() < kFullBytes / 2;
}

void Link::send(const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    if (!stream_ || fault_ != nullptr) {
        return;
    }
    request_turn();
    if (!backlog_.reserve(frame_bytes(packet.payload_bytes))) {
        fault_ = kNoMemory; // a frame is lost only with the connection, which its senders hear of
        return;
    }
    const bool lone_ack = packet.type == VW_ACK && backlog_.empty() && !has_unpushed_;
    hold_until_ = lone_ack && loop_.now() - requested_at_ < kConversation ? loop_.now() + kAckHold : 0;
    if (vw_is_request(packet.type)) {
        requested_at_ = loop_.now();
    }
    backlog_.append(&frame, sizeof frame);
    // A large payload is taken from where it is; only what the stream leaves joins the backlog.
    const size_t taken = packet.payload_bytes >= kDirectBytes ? write({payload, packet.payload_bytes}, true) : 0;
    backlog_.append(payload + taken, packet.payload_bytes - taken);
    backlog_.append(kZeros.data(), padding_after(packet.payload_bytes));
    if (backlog_.size() >= kBatchBytes) {
        write({}, true);
    }
}

// Writes the backlog and then `body`, and says how much of that was taken.
size_t Link::write(ConstBytes body, bool more) {
    const size_t waiting = backlog_.size();
    if (stream_full_ || waiting == 0) {
        return 0;
    }
    const size_t taken = stream_->write({backlog_.data(), waiting}, body, more);
    stream_full_ = taken < waiting + body.size();
    has_unpushed_ = has_unpushed_ || more;
    sent_bytes_ += taken;
    backlog_.consume(std::min(taken, waiting));
    return taken - std::min(taken, waiting);
}

void Link::request_turn() {
    if (!std::exchange(turn_requested_, true)) {
        loop_.defer(*this);
    }
}

void Link::on_turn() {
    turn_requested_ = false;
    if (!stream_) {
        return;
    }
    if (has_unread_) {
        on_readable();
    }
    if (loop_.now() < hold_until_) {
        return request_turn();
    }
    write({}, false);
    if (std::exchange(has_unpushed_, false)) {
        stream_->push();
    }
    if (fault_ != nullptr || stream_->failed()) {
        return fail(fault_ != nullptr ? fault_ : stream_->failure());
    }
    backlog_.trim();
    if (sent_bytes_ != 0) {
        drained(std::exchange(sent_bytes_, 0));
    }
    if (!reader_->greeted()) {
        if (loop_.now() >= greeting_due_) {
            return fail("the peer sent no greeting");
        }
        loop_.defer_until(*this, greeting_due_);
    }
}

void Link::on_writable() {
    stream_full_ = false;
    request_turn();
}

// One read at a time, so that a busy link does not keep the thread from other work.
void Link::on_readable() {
    if (fault_ != nullptr) {
        return;
    }
    const std::span<uint8_t> space = reader_->space();
    const size_t bytes = stream_->read(space);
    has_unread_ = bytes == space.size();
    const char *fault = reader_->accept(bytes, [this](const Frame &frame, const uint8_t *payload) {
        return sink_.receive(tenant_, id_, frame, payload, nullptr);
    });
    fault_ = fault != nullptr ? fault : fault_;
    if (has_unread_ || fault_ != nullptr || stream_->failed()) {
        request_turn();
    }
}

void Link::fail(std::string reason) {
    disconnect();
    sink_.link_changed(id_, false);
    loop_.report({.kind = Event::Kind::kLinkDown, .subject = id_, .reason = std::move(reason)});
}

void Link::disconnect() {
    loop_.forget(*this);
    release_waiters();
    stream_.reset();
    fault_ = nullptr;
    reader_.reset();
    backlog_ = {};
    stream_full_ = has_unpushed_ = has_unread_ = turn_requested_ = false;
}

} // namespace verbway::link
