#include "engine/link/link.h"

#include "engine/qos/meter.h"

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
// If bytes are cut out on the way, the peer waits for the rest of a record. So after traffic more bytes follow, this
// often, until it confirms all; and if it still says nothing, the connection ends.
constexpr Nanoseconds kNudgeInterval = 100 * kMillisecond;
constexpr uint32_t kMostUnheardNudges = 100;
// With more than this under way, the stream is slow or has a timeout of its own to come.
constexpr size_t kNudgeBytes = 4096;
constexpr std::array<uint8_t, 8> kZeros{};
// How far the backlog may exceed the peer's two windows: with responses, with those that cannot wait, and with
// acknowledgements.
constexpr size_t kResponseRoom = size_t{1} << 20;
constexpr size_t kHastyResponseRoom = size_t{4} << 20;
constexpr size_t kAnswerRoom = size_t{5} << 20;
// The same with the switch's own notices, which nothing holds back.
constexpr size_t kNoticeRoom = size_t{16} << 20;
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
    if (!reserve(kGreeting.size())) {
        return fail(kNoMemory);
    }
    backlog_.append(kGreeting.data(), kGreeting.size());
    greeting_due_ = loop_.now() + kGreetingTimeout;
    set_windows();
    stream_ = std::move(stream);
    stream_->start(*this);
    request_turn();
    sink_.link_changed(id_, true);
}

void Link::pace(qos::Network &network, uint64_t path) {
    if (stream_) {
        pacer_.emplace(loop_, static_cast<Stream::Owner &>(*this), network, tenant_, path);
    }
}

void Link::add_stripe(StripeId id, std::shared_ptr<Conduit> conduit) {
    stripes_.add(id, std::move(conduit));
    if (!stream_) {
        stripes_.clear();
    }
}

void Link::set_dscp(uint8_t dscp) {
    stripes_.set_dscp(dscp);
    if (stream_) {
        stream_->set_dscp(dscp);
    }
}

Exit &Link::exit_for(const vw_packet &packet) {
    if (packet.type == VW_READ && requests_.is_within_reserve()) {
        return reads_;
    }
    return vw_is_request(packet.type) ? static_cast<Exit &>(gate_of(packet)) : *this;
}

// The peer's READs took credit, so its responses queue here only after their responder has been stopped.
Exit::Room Link::room(const vw_packet &packet) {
    const size_t excess = backlog_.size() - std::min(backlog_.size(), size_t{2} * largest_window_);
    if (packet.type != VW_RESPONSE) {
        return excess < kAnswerRoom ? Room::kFree : Room::kFull;
    }
    return excess < kResponseRoom ? Room::kFree : excess < kHastyResponseRoom ? Room::kDraining : Room::kFull;
}

bool Link::is_ample() {
    return backlog_.size() < kResponseRoom;
}

// A frame is lost only with the connection, which its senders hear of.
bool Link::reserve(size_t bytes) {
    const bool has_room = backlog_.reserve(bytes, size_t{4} * largest_window_ + kNoticeRoom);
    fault_ = has_room ? fault_ : kNoMemory;
    return has_room;
}

void Link::send(const Frame &frame, const uint8_t *payload) {
    const vw_packet &packet = frame.packet;
    if (!stream_ || fault_ != nullptr) {
        return;
    }
    request_turn();
    if (!reserve(frame_bytes(packet.payload_bytes))) {
        return;
    }
    const bool lone_ack = packet.type == VW_ACK && backlog_.empty() && !has_unpushed_;
    hold_until_ = lone_ack && loop_.now() - requested_at_ < kConversation ? loop_.now() + kAckHold : 0;
    if (vw_is_request(packet.type)) {
        requested_at_ = loop_.now();
        gate_of(packet).take(frame_bytes(packet.payload_bytes));
    }
    if (credit_.is_confirmed()) {
        credit_sent_at_ = loop_.now();
    }
    credit_.note_sent();
    if (const StripeId stripe = packet.payload_bytes == VW_CHUNK_BYTES ? divert(payload) : 0; stripe != 0) {
        Frame header = frame;
        header.packet.payload_bytes = kOnStripe | stripe;
        return backlog_.append(&header, sizeof header);
    }
    backlog_.append(&frame, sizeof frame);
    // A large payload is taken from where it is; only what the stream leaves joins the backlog.
    const size_t taken = packet.payload_bytes >= kDirectBytes ? write({payload, packet.payload_bytes}, true) : 0;
    backlog_.append(payload + taken, packet.payload_bytes - taken);
    backlog_.append(kZeros.data(), padding_after(packet.payload_bytes));
    if (backlog_.size() >= kBatchBytes) {
        write({}, true);
        requests_.set_backed_up(stream_full_);
    }
}

// A lone chunk is quicker without the way through other threads.
StripeId Link::divert(const uint8_t *chunk) {
    if (stripes_.count_chunk()) {
        loop_.report(Event::Kind::kLinkBusy, id_, 0, "");
    }
    const bool streams = pacer_ && pacer_->in_flight() >= kBatchBytes && backlog_.size() < kBatchBytes;
    const StripeId stripe = streams && pacer_->allows(VW_CHUNK_BYTES) ? stripes_.send(chunk) : 0;
    if (stripe != 0) {
        pacer_->sent(VW_CHUNK_BYTES);
    }
    return stripe;
}

// Writes the backlog and then `body`, and says how much of that was taken.
size_t Link::write(ConstBytes body, bool more) {
    const size_t queued = backlog_.size();
    if (stream_full_ || queued == 0) {
        return 0;
    }
    const ConstBytes head{backlog_.data(), queued};
    const size_t taken = pacer_ ? pacer_->write(*stream_, head, body, more) : stream_->write(head, body, more);
    stream_full_ = taken < queued + body.size();
    has_unpushed_ = has_unpushed_ || more;
    sent_bytes_ += taken;
    backlog_.consume(std::min(taken, queued));
    return taken - std::min(taken, queued);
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
    follow_meter();
    send_credit();
    write({}, false);
    if (std::exchange(has_unpushed_, false)) {
        stream_->push();
    }
    fault_ = fault_ != nullptr ? fault_ : stripes_.failure();
    if (fault_ != nullptr || stream_->failed()) {
        return fail(fault_ != nullptr ? fault_ : stream_->failure());
    }
    if (pacer_) {
        pacer_->report(stream_full_ || requests_.has_waiters());
    }
    if (credit_.is_confirmed()) {
        stripes_.retire_if_idle();
    }
    backlog_.trim();
    requests_.set_backed_up(backlog_.size() >= kBatchBytes);
    if (sent_bytes_ != 0) {
        drained(std::exchange(sent_bytes_, 0));
    }
    if (!reader_->greeted() && loop_.now() >= greeting_due_) {
        return fail("the peer sent no greeting");
    }
    if (unheard_nudges_ >= kMostUnheardNudges) {
        return fail("the peer has stopped answering");
    }
    // An alarm that comes too early only sets itself again.
    if (const Nanoseconds due = credit_due_at(); due < alarm_at_ || alarm_at_ <= loop_.now()) {
        loop_.defer_until(*this, alarm_at_ = due);
    }
}

// READs that wait need round trips, which free the claims of responders that have stopped.
Nanoseconds Link::credit_due_at() const {
    return std::min(credit_.is_confirmed() ? kNever : credit_sent_at_ + kNudgeInterval,
                    reads_.has_waiters() ? credit_.next_round_trip() : kNever);
}

// Over its tenant's ingress cap, the peer's requests get no more credit. Acknowledgements still flow.
void Link::follow_meter() {
    qos::Meter *meter = sink_.meter_of(tenant_);
    credit_.inbound.limit_to(meter != nullptr ? meter->rate() : 0);
    credit_.is_withheld = meter != nullptr && !meter->is_ample();
    if (credit_.is_withheld) {
        meter->call_when_drained(*this);
    }
}

void Link::send_credit() {
    const bool has_company = !backlog_.empty() || has_unpushed_;
    const Nanoseconds now = loop_.now();
    std::optional<CreditFrame> frame = credit_.frame_due(now, has_company, now >= credit_due_at());
    if (frame && reserve(sizeof *frame)) {
        const bool is_nudge = now - std::exchange(credit_sent_at_, now) >= kNudgeInterval;
        unheard_nudges_ += is_nudge && stream_->unacknowledged() < kNudgeBytes ? 1 : 0;
        frame->flags |= has_waiters() ? CreditFrame::kResponsesWait : 0;
        backlog_.append(&*frame, sizeof *frame);
    }
}

void Link::set_windows() {
    largest_window_ = std::max(largest_window_, credit_.peer_window);
    requests_.set_window(credit_.peer_window);
    datagrams_.set_window(credit_.peer_window);
    reads_.set_window(credit_.inbound.bytes());
}

void Link::take_credit(const CreditFrame &frame) {
    const Credit::News news = credit_.take(loop_.now(), frame);
    if (pacer_) {
        pacer_->note_arrived(frame.read_bytes);
    }
    requests_.release(news.arrived[0]);
    datagrams_.release(news.arrived[1]);
    if (news.ends_round_trip && (frame.flags & CreditFrame::kResponsesWait) == 0) {
        reads_.age_claims();
    }
    set_windows();
}

// False while its payload is still on a stripe.
bool Link::take_frame(Frame &frame, const uint8_t *payload) {
    const StripeId stripe = stripe_of(frame.packet);
    if (stripe == 0) {
        receive(frame, payload);
        return true;
    }
    const uint8_t *chunk = stripes_.peek(stripe);
    if (chunk != nullptr) {
        frame.packet.payload_bytes = VW_CHUNK_BYTES;
        receive(frame, chunk);
        stripes_.pop(stripe);
        note_read(VW_CHUNK_BYTES);
    }
    return chunk != nullptr;
}

void Link::note_read(size_t bytes) {
    unheard_nudges_ = bytes != 0 ? 0 : unheard_nudges_;
    credit_.note_read(bytes);
    credit_.inbound.note_arrival(loop_.now(), bytes);
}

// An answer tells its requester how much it may have unanswered.
void Link::receive(Frame &frame, const uint8_t *payload) {
    vw_packet &packet = frame.packet;
    if (packet.type == CreditFrame::kType) {
        return take_credit(std::bit_cast<CreditFrame>(frame));
    }
    if (packet.type == VW_ACK) {
        packet.immediate = requests_.share();
        packet.offset = credit_.peer_distance_bytes;
    } else if (packet.type == VW_RESPONSE) {
        packet.immediate = reads_.share();
        packet.offset = credit_.inbound.distance_bytes();
    }
    credit_.note_received(packet);
    sink_.receive(tenant_, id_, frame, payload);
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
    const std::span<uint8_t> space = reader_->paused() ? std::span<uint8_t>() : reader_->space();
    const size_t bytes = space.empty() ? 0 : stream_->read(space);
    const char *fault =
        reader_->accept(bytes, [this](Frame &frame, const uint8_t *at) { return take_frame(frame, at); });
    fault_ = fault != nullptr ? fault : fault_;
    has_unread_ = bytes == space.size() && !reader_->paused();
    stream_->set_reading(!reader_->paused());
    note_read(bytes);
    set_windows();
    request_turn();
}

void Link::fail(std::string reason) {
    disconnect();
    sink_.link_changed(id_, false);
    loop_.report({.kind = Event::Kind::kLinkDown, .subject = id_, .reason = std::move(reason)});
}

void Link::disconnect() {
    loop_.forget(*this);
    release_waiters();
    for (Gate *gate : {&requests_, &datagrams_, &reads_}) {
        gate->reset();
    }
    credit_ = {};
    alarm_at_ = kNever;
    largest_window_ = unheard_nudges_ = 0;
    waiting.unlink();
    pacer_.reset();
    stripes_.clear();
    stream_.reset();
    fault_ = nullptr;
    reader_.reset();
    backlog_ = {};
    stream_full_ = has_unpushed_ = has_unread_ = turn_requested_ = false;
}

} // namespace verbway::link
