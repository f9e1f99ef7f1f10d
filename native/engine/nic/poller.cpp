#include "engine/nic/poller.h"

#include <sys/epoll.h>

#include <span>

#include "engine/base/system.h"

namespace verbway::nic {

namespace {
constexpr int kBatch = 64;
// Several round trips on a fabric; an interrupt and a wake-up cost about as much.
constexpr Nanoseconds kSpin = 50 * kMicrosecond;
} // namespace

Poller::Poller(Loop &loop, Port &port, Cq cq) : loop_(loop), port_(port), cq_(std::move(cq)) {
    checked(loop_.watch(cq_->channel->fd, EPOLLIN, *this) ? 0 : -1, "watch a completion channel");
    loop_.defer(*this);
}

Poller::~Poller() {
    loop_.unwatch(cq_->channel->fd);
    loop_.forget(*this);
}

void Poller::expect() {
    spin_until_ = loop_.now() + kSpin;
    loop_.defer(*this);
}

bool Poller::has_room() {
    const bool has = port_.has_room_for(kBatch + 1);
    if (!has) {
        port_.call_when_free(*this);
    }
    return has;
}

int Poller::poll() {
    if (!has_room()) {
        return 0;
    }
    std::array<ibv_wc, kBatch> found; // NOLINT(*-member-init): the provider fills what it returns
    const int count = std::max(ibv_poll_cq(cq_.get(), kBatch, found.data()), 0);
    for (const ibv_wc &completion : std::span(found.data(), count)) {
        if (auto place = sinks.find(completion.qp_num); place != sinks.end()) {
            place->second->on_completion(completion);
        }
    }
    while (count < kBatch && !draining_.empty() && has_room()) {
        draining_.pop_front()->on_drained();
    }
    return count;
}

void Poller::call_when_drained(CompletionSink &sink) {
    draining_.push_back(sink.draining);
    drain();
    expect();
}

bool Poller::drain() {
    while (poll() != 0) {
    }
    return has_room();
}

void Poller::on_ready(uint32_t /*events*/) {
    ibv_cq *signalled = nullptr;
    void *unused = nullptr;
    if (provider().get_cq_event(cq_->channel, &signalled, &unused) == 0) {
        provider().ack_cq_events(signalled, 1);
    } else if (errno != EAGAIN && errno != EINTR) {
        loop_.unwatch(cq_->channel->fd); // the device has gone, and the router hears that from it
    }
    armed_ = false;
    poll();
    expect();
}

void Poller::on_turn() {
    if (poll() != 0) {
        expect();
    } else if (loop_.now() < spin_until_) {
        loop_.defer(*this);
    } else if (!armed_) {
        // What arrived before the arming raises no event, hence one more turn.
        ibv_req_notify_cq(cq_.get(), 0);
        armed_ = true;
        loop_.defer(*this);
    }
}

} // namespace verbway::nic
