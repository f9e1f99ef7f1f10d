#include "engine/ports/port.h"

#include <sys/epoll.h>
#include <sys/socket.h>

#include <cstring>

#include "engine/base/system.h"

namespace verbway {

namespace {
// Answers were paid for with their requests, so they need no turn. Junk among them does, from this much.
constexpr uint32_t kFreeJunk = 256;
constexpr uint32_t kAnswersPerRound = 256;
constexpr uint64_t kAnswerBytesPerRound = 256U << 10;
constexpr size_t kMostPendingEvents = 65536;
constexpr uint32_t kBellsPerDrain = 16;
} // namespace

Port::Lane::Lane(Port &owner, qos::Endpoint &share, vw_lane which)
    : port(owner), lane(which), flow(share, static_cast<Sender *>(this)) {
    vw_ring_init(&ring, port.memory_.bytes.get() + VW_LANE_OFFSET(lane), VW_LANE_BYTES(lane), &port.shared.lanes[lane]);
}

Port::Port(Loop &loop, List<Port> &active_ports, qos::Endpoint &share, ClientId client, PortMemory memory)
    : Exit(loop), shared(*reinterpret_cast<vw_port *>(memory.bytes.get())), active_ports_(active_ports),
      client_(client), memory_(std::move(memory)), lanes_{{{*this, share, VW_LANE_REQUESTS},
                                                           {*this, share, VW_LANE_ANSWERS},
                                                           {*this, share, VW_LANE_DATAGRAMS}}} {
    vw_ring_init(&inbound_, memory_.bytes.get() + VW_INBOUND_OFFSET, VW_INBOUND_BYTES, &shared.inbound);
    checked(loop_.watch(memory_.doorbell.get(), EPOLLIN | EPOLLET, *this) ? 0 : -1, "watch a doorbell");
    activate();
}

void Port::shut_down() {
    failure_ = failure_ != nullptr ? failure_ : "closed";
    active.unlink();
    for (Lane &lane : lanes_) {
        lane.flow.cancel();
        lane.waiting.unlink();
    }
    release_waiters();
    stop_timer();
    loop_.unwatch(memory_.doorbell.get());
    loop_.forget(*this);
}

void Port::fail(const char *reason) {
    if (failure_ == nullptr) {
        failure_ = reason;
        loop_.report(Event::Kind::kClientFailed, client_, 0, reason);
    }
}

void Port::activate() {
    if (!active.linked() && failure_ == nullptr) {
        active_ports_.push_back(active);
        last_busy_ = loop_.now();
    }
}

// True if it stopped only for its allowance.
// NOLINTNEXTLINE(misc-no-recursion)
bool Port::take(Lane &from, uint64_t most_bytes, uint32_t most_packets, qos::Usage &usage, Waiter *waiter) {
    vw_packet packet;
    bool has_more = true;
    const uint64_t start = from.ring.position;
    for (uint32_t count = 0; count < most_packets && usage.bytes < most_bytes; ++count) {
        const vw_peek found = failure_ == nullptr ? vw_ring_peek(&from.ring, &packet) : VW_PEEK_EMPTY;
        if (found == VW_PEEK_CORRUPT) {
            fail("a packet on one of its rings has an impossible type or size");
        }
        // A reply must not overtake the acknowledgement that was written before it, which may be new since `serve`.
        if (found == VW_PEEK_PACKET && from.lane == VW_LANE_REQUESTS) {
            serve_answers();
        }
        const vw_packet header = packet; // NOLINT(clang-analyzer-*): unused unless it was read
        const Taken taken = found == VW_PEEK_PACKET
                                ? sink_->take(from.lane, packet, vw_ring_payload(&from.ring, &header), usage, waiter)
                                : Taken::kWait;
        if (taken == Taken::kWait) {
            has_more = false;
            break;
        }
        if (taken == Taken::kJunk) {
            ++(from.lane == VW_LANE_ANSWERS ? junk_ : usage.messages);
        }
        streams_ = header.payload_bytes == VW_CHUNK_BYTES;
        vw_ring_consume(&from.ring, &header);
        __builtin_prefetch(vw_ring_at(&from.ring, from.ring.position + (count != 0 ? VW_PREFETCH_BYTES : 0)));
    }
    if (from.ring.position != start) {
        last_request_ = from.lane != VW_LANE_ANSWERS ? loop_.now() : last_request_;
        sink_->finish(from.lane);
        vw_ring_release(&from.ring);
        reasons_ |= VW_WAKE_ROOM;
        activate();
        last_busy_ = loop_.now();
    }
    return has_more;
}

bool Port::Lane::serve(const qos::Grant &grant, qos::Usage &usage) {
    if (lane == VW_LANE_ANSWERS) {
        usage.messages = std::exchange(port.junk_, 0);
        port.activate();
        return false;
    }
    const bool has_more = port.take(*this, grant.bytes, grant.messages, usage, this);
    if (!has_more) {
        port.activate(); // to watch the lane again
    }
    return has_more;
}

void Port::flush_answers() {
    Lane &answers = lanes_[VW_LANE_ANSWERS];
    qos::Usage unpaid;
    answers.waiting.unlink();
    take(answers, answers.ring.size, answers.ring.size / VW_LINE_BYTES, unpaid, nullptr);
}

bool Port::note_drained() {
    vw_ring_unread(&inbound_);
    if (inbound_.consumed == drained_) {
        return false;
    }
    drained(inbound_.consumed - std::exchange(drained_, inbound_.consumed));
    return true;
}

bool Port::serve_answers() { // NOLINT(misc-no-recursion): `take` calls it only for the other lanes
    Lane &answers = lanes_[VW_LANE_ANSWERS];
    if (!answers.is_ready() || junk_ >= kFreeJunk) {
        return false;
    }
    qos::Usage unpaid;
    take(answers, kAnswerBytesPerRound, kAnswersPerRound, unpaid, &answers);
    return true;
}

bool Port::serve() {
    if (failure_ != nullptr) {
        active.unlink();
        return false;
    }
    if (std::exchange(parked_, false)) {
        vw_bell_set(&shared.engine_bell, 0);
    }
    bool worked = has_waiters() && note_drained();
    if (!events_.empty()) {
        write_events();
    }
    worked = serve_answers() || worked;
    for (Lane &lane : lanes_) {
        if ((lane.lane != VW_LANE_ANSWERS || junk_ >= kFreeJunk) && !lane.flow.is_queued() && lane.is_ready()) {
            lane.flow.wake();
            worked = true;
        }
    }
    return worked;
}

Exit::Room Port::room(const vw_packet &packet) {
    if (has_room(packet)) {
        return Room::kFree;
    }
    note_drained();
    return Room::kFull;
}

void Port::write(const vw_packet &packet, const void *payload) {
    uint8_t *place = vw_ring_reserve(&inbound_, packet.payload_bytes);
    if (packet.payload_bytes != 0) {
        std::memcpy(place, payload, packet.payload_bytes);
    }
    vw_ring_show(place, &packet);
    const bool is_large = packet.payload_bytes >= VW_CHUNK_BYTES;
    (is_large ? stream_reasons_ : reasons_) |= vw_wake_reason_of(&packet);
    if (vw_is_request(packet.type) && packet.type != VW_DATAGRAM) {
        awaited_ = inbound_.position;
    } else if (packet.type == VW_RESPONSE && packet.payload_bytes != 0) {
        responses_until_ = inbound_.position;
        awaited_ = is_large ? inbound_.position : awaited_;
    } else if (packet.type == VW_EVENT) {
        reasons_ |= VW_WAKE_URGENT;
    }
    last_busy_ = loop_.now();
    activate();
}

bool Port::has_placed_responses() {
    return inbound_.consumed >= responses_until_ || inbound_.position - vw_ring_unread(&inbound_) >= responses_until_;
}

void Port::raise(uint8_t event, uint32_t qpn, uint32_t srq) {
    if (events_.size() == kMostPendingEvents) {
        fail("it has left too many events unread");
    } else {
        events_.push_back({qpn, srq, event});
        write_events();
        activate();
    }
}

void Port::write_events() {
    for (; !events_.empty(); events_.pop_front()) {
        vw_packet packet{};
        packet.type = VW_EVENT;
        packet.code = events_.front().type;
        packet.destination_qpn = events_.front().qpn;
        packet.key = events_.front().srq;
        if (!has_room(packet)) {
            return;
        }
        write(packet, nullptr);
    }
}

void Port::publish() {
    if (reasons_ != 0) {
        wake_library(std::exchange(reasons_, 0));
    }
}

void Port::publish_stream() {
    if (stream_reasons_ != 0) {
        published_ = inbound_.position;
        wake_library(std::exchange(stream_reasons_, 0));
    }
}

// A full socket already holds a wake-up.
void Port::wake_library(uint32_t reasons) {
    vw_full_fence();
    if (vw_bell_claim(&shared.library_bell, reasons)) {
        ring();
    }
}

void Port::ring() {
    send(memory_.doorbell.get(), "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
}

bool Port::park(bool hears_all, bool wants_cpu) {
    // The doorbell is edge-triggered and rung at most once each time, so its bytes can collect.
    if (++parkings_ % kBellsPerDrain == 0) {
        char bells[256];
        if (receive_from_client(memory_.doorbell.get(), bells, sizeof(bells)) < 0 && errno == EPERM) {
            fail("it sent descriptors on its doorbell");
        }
    }
    // A lane that waits for its turn or for room is woken by those.
    const bool hears = std::ranges::any_of(lanes_, [](const Lane &lane) { return !vw_ring_pending(&lane.ring); });
    const bool needs_room = has_waiters() || !events_.empty();
    __atomic_store_n(&shared.engine_is_beside, wants_cpu, __ATOMIC_RELAXED);
    vw_bell_set(&shared.engine_bell, (hears ? VW_WAKE_PACKET | VW_WAKE_WRITE : 0) |
                                         (hears && hears_all ? VW_WAKE_LATER : 0) | (needs_room ? VW_WAKE_ROOM : 0) |
                                         (wants_cpu ? VW_WAKE_IDLE : 0));
    vw_full_fence();
    streams_ = false;
    parked_ = false; // or `serve` would take the request back
    const bool worked = serve();
    publish();
    publish_stream();
    parked_ = true;
    return !worked;
}

Nanoseconds Port::unread_since() {
    if (inbound_.consumed >= awaited_ || inbound_.position - vw_ring_unread(&inbound_) >= awaited_) {
        return unread_since_ = kNever;
    }
    if (std::exchange(unread_at_, inbound_.consumed) != inbound_.consumed || unread_since_ == kNever) {
        unread_since_ = loop_.now();
    }
    return unread_since_;
}

bool Port::last_ran_on(uint32_t cpu) const {
    return __atomic_load_n(&shared.library_cpu, __ATOMIC_RELAXED) == cpu + 1;
}

bool Port::has_unread() {
    return inbound_.consumed != inbound_.position && vw_ring_unread(&inbound_) != 0;
}

} // namespace verbway
