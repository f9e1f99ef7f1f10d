#include "engine/nic/cq_task.h"

#include <sys/epoll.h>

#include "engine/base/system.h"

namespace verbway::nic {

namespace {
// Several round trips on a fabric; an interrupt and a wake-up cost about as much.
constexpr Nanoseconds kCqSpin = 50 * kMicrosecond;
} // namespace

CqTask::CqTask(Loop &loop, Cq cq) : loop_(loop), cq_(std::move(cq)) {
    checked(loop_.watch(cq_->channel->fd, EPOLLIN, *this) ? 0 : -1, "watch a completion channel");
    loop_.defer(*this);
}

CqTask::~CqTask() {
    loop_.unwatch(cq_->channel->fd);
    loop_.forget(*this);
}

void CqTask::expect() {
    spin_until_ = loop_.now() + kCqSpin;
    loop_.defer(*this);
}

std::span<const ibv_wc> CqTask::take(Completions &into) {
    return {into.data(), static_cast<size_t>(std::max(ibv_poll_cq(cq_.get(), kBatch, into.data()), 0))};
}

void CqTask::on_ready(uint32_t /*events*/) {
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

void CqTask::on_turn() {
    if (poll()) {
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
