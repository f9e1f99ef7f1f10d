// Serving a client's reply ring and work cursor.
#include "engine/client.h"

#include <sys/epoll.h>

#include <cstring>

#include "engine/nic/offload.h"
#include "engine/queue_pair.h"
#include "engine/shard.h"

namespace verbway {

namespace {
constexpr uint32_t kSubmissionsPerRound = 256;
constexpr int kWakesPerRound = 4;

} // namespace

Client::Client(Shard &owner, Endpoint &device, ClientId client, ClientMemory memory)
    : shard(owner), endpoint(device), id(client), memory_(std::move(memory)),
      shared_(*reinterpret_cast<vw_shared *>(memory_.bytes.get())),
      work_(memory_.bytes.get(), device.tenant.held_bytes) {
    vw_ring_init(&submit_, memory_.bytes.get() + VW_SUBMIT_OFFSET, VW_SUBMIT_BYTES, &shared_.submit);
    vw_ring_init(&reply_, memory_.bytes.get() + VW_REPLY_OFFSET, VW_REPLY_BYTES, &shared_.reply);
    checked(shard.watch(memory_.doorbell.get(), EPOLLIN | EPOLLET, *this) ? 0 : -1, "watch a doorbell");
    activate();
}

// Shard::close_client has shut it down; the rest may be destroyed on another thread.
Client::~Client() = default;

void Client::shut_down() {
    fail("closed");
    failing.unlink();
    active.unlink();
    cancel_timer();
    shard.unwatch(memory_.doorbell.get());
    shard.forget(*this);
    // Emptied first, so that each QP has nothing to search.
    expected_ = {};
    marks_ = {};
    offload_.reset();
    while (!qps_.empty()) {
        destroy_qp(qps_.begin()->first);
    }
    while (!srqs_.empty()) {
        destroy_srq(srqs_.begin()->first);
    }
    work_.drop_overflow();
    finish_settling(UINT64_MAX);
    for (List<QueuePair> *waiters : {&fetch_waiters_, &store_waiters_}) {
        while (QueuePair *waiter = waiters->pop_front()) {
            waiter->requester.wake();
        }
    }
}

void Client::fail(const char *reason) {
    if (failure_ == nullptr) {
        failure_ = reason;
        shard.end_later(*this);
    }
}

void Client::on_ready(uint32_t /*events*/) {
    activate();
}

void Client::activate() {
    if (active.linked() || failure_ != nullptr) {
        return;
    }
    shard.activate(*this);
    last_busy_ = shard.now();
}

bool Client::serve() {
    if (failure_ != nullptr) {
        return false;
    }
    if (std::exchange(parked_, false)) {
        vw_bell_disarm(&shared_.engine_bell);
    }
    // The cursor first: the replies for the records before it are then sure to be on their ring.
    if (work_.backlog() != 0 && !work_.refresh()) {
        fail("its work ring cursor is impossible");
        return false;
    }
    const uint64_t served = work_.served();
    bool worked = take_replies();
    if (served != served_) {
        served_ = served;
        sends_in_a_row_ = 0;
        unserved_since_ = shard.now();
        pass_marks(served);
        finish_settling(served);
        worked = true;
    }
    worked = take_submissions(kSubmissionsPerRound) || worked;
    end_nap(worked);
    worked = wake_waiters() || worked;
    if (worked) {
        last_busy_ = shard.now();
    }
    return worked;
}

bool Client::take_replies() {
    if (!vw_ring_refresh_produced(&reply_)) {
        fail("its reply ring cursor is impossible");
    }
    const uint64_t start = reply_.position;
    vw_record header;
    while (failure_ == nullptr) {
        const vw_peek found = vw_ring_peek(&reply_, &header);
        if (found != VW_PEEK_RECORD) {
            if (found == VW_PEEK_CORRUPT) {
                fail("a record on its reply ring has an impossible size");
            }
            break;
        }
        const auto *record = reinterpret_cast<const uint8_t *>(vw_ring_at(&reply_, reply_.position));
        if (header.type == VW_REPLY_STORE_FAULT) {
            take_store_fault(header, record);
        } else {
            take_reply(header, record);
        }
        vw_ring_consume(&reply_, &header);
    }
    if (reply_.position == start) {
        return false;
    }
    vw_ring_release(&reply_);
    return true;
}

void Client::take_reply(const vw_record &header, const uint8_t *record) {
    const bool fault = header.type == VW_REPLY_FAULT;
    if (expected_.empty() || (!fault && header.type != VW_REPLY_DATA) ||
        header.size != vw_record_size(sizeof(vw_reply) + (fault ? 0 : expected_.front().length))) {
        fail("a reply does not match what was asked");
        return;
    }
    // The library serves in order, so this reply also vouches for the stores before it.
    pass_marks(expected_.front().position - 1);
    const Expected expected = expected_.front();
    expected_.pop();
    fetch_bytes_ -= expected.length;
    if (expected.qp == nullptr) {
        return;
    }
    const uint8_t *bytes = fault ? nullptr : record + sizeof(vw_reply);
    if (expected.use == Expected::Use::kRequest) {
        expected.qp->requester.on_fetched(*expected.request, expected.psn, bytes);
    } else {
        expected.qp->responder.on_fetched(expected, bytes);
    }
}

void Client::take_store_fault(const vw_record &header, const uint8_t *record) {
    vw_store_fault fault;
    if (header.size != sizeof(fault)) {
        fail("a fault report has the wrong size");
        return;
    }
    std::memcpy(&fault, record, sizeof(fault));
    pass_marks(fault.position);
    QueuePair *faulted = find_qp(fault.qpn);
    if (faulted == nullptr || !faulted->receiving()) {
        return;
    }
    if ((header.flags & VW_STORE_RESPONSE) != 0) {
        faulted->requester.on_store_fault(fault.position);
    } else {
        faulted->responder.on_store_fault();
    }
}

void Client::pass_marks(uint64_t served) {
    while (!marks_.empty() && marks_.front().position <= served) {
        const Mark passed = marks_.front();
        marks_.pop();
        if (passed.qp != nullptr) {
            passed.qp->responder.on_served(passed.psn);
        }
    }
}

void Client::settle(std::function<void()> done) {
    if (failure_ != nullptr || served_ == work_.end()) {
        done();
        return;
    }
    settling_.push_back({work_.end(), std::move(done)});
    urgent_until_ = unpolled_until_ = work_.end();
    activate();
}

void Client::finish_settling(uint64_t served) {
    auto waiting = settling_.begin();
    for (; waiting != settling_.end() && waiting->position <= served; ++waiting) {
        waiting->done();
    }
    settling_.erase(settling_.begin(), waiting);
}

bool Client::stalled() const {
    return shard.now() - unserved_since_ >= limits::kUnreliablePatience;
}

void Client::wait_to_fetch(QueuePair &qp) {
    fetch_waiters_.push_back(qp.waiting);
    activate();
}

void Client::wait_to_store(QueuePair &qp) {
    store_waiters_.push_back(qp.waiting);
    urgent_until_ = work_.end();
    activate();
}

// A few at a time, first come first served, so that many waiters do not all retry for one chunk.
bool Client::wake_waiters() {
    bool woke = false;
    for (int count = 0; count < kWakesPerRound; ++count) {
        QueuePair *fetcher = !fetch_waiters_.empty() && can_fetch() ? fetch_waiters_.pop_front() : nullptr;
        QueuePair *storer = !store_waiters_.empty() && can_store() ? store_waiters_.pop_front() : nullptr;
        if (fetcher == nullptr && storer == nullptr) {
            break;
        }
        for (QueuePair *waiter : {fetcher, storer}) {
            if (waiter != nullptr) {
                waiter->requester.wake();
            }
        }
        woke = true;
    }
    return woke;
}

} // namespace verbway
