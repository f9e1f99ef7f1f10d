#include "engine/link/pump.h"

#include <sys/epoll.h>

namespace verbway::link {

namespace {
// For each turn, so that the thread's own tenants are not kept waiting.
constexpr size_t kPumpedBytes = size_t{2} * VW_CHUNK_BYTES;
} // namespace

void Pump::start(std::list<Pump> &pumps, Loop &loop, std::unique_ptr<Stream> stream, std::shared_ptr<Conduit> conduit) {
    std::list<Pump> one;
    Pump &pump = one.emplace_back(loop, std::move(stream), std::move(conduit));
    checked(loop.watch(pump.conduit_->pump_bell.descriptor(), EPOLLIN, pump) ? 0 : -1, "watch an eventfd");
    pump.pumps_ = &pumps;
    pump.stream_->start(pump);
    loop.defer(pump);
    pumps.splice(pumps.end(), one);
}

Pump::~Pump() {
    loop_.unwatch(conduit_->pump_bell.descriptor());
    loop_.forget(*this);
}

void Pump::on_ready(uint32_t /*events*/) {
    conduit_->pump_bell.silence();
    loop_.defer(*this);
}

void Pump::on_readable() {
    has_unread_ = true;
    loop_.defer(*this);
}

void Pump::on_writable() {
    is_full_ = false;
    loop_.defer(*this);
}

void Pump::on_turn() {
    if (const uint8_t dscp = conduit_->dscp; std::exchange(dscp_, dscp) != dscp) {
        stream_->set_dscp(dscp);
    }
    conduit_->is_outgoing ? send() : receive();
    if (stream_->failed()) {
        conduit_->fail(stream_->failure());
    }
    if (stream_->failed() || conduit_->is_abandoned()) {
        pumps_->remove_if([self = this](const Pump &each) { return &each == self; });
    }
}

void Pump::send() {
    // Nothing comes this way, but only a read finds the connection's end.
    if (std::array<uint8_t, 64> unused{}; std::exchange(has_unread_, false)) {
        stream_->read(unused);
    }
    if (is_full_) {
        return;
    }
    ConstBytes chunks = conduit_->content();
    if (chunks.empty()) {
        stream_->push();
        conduit_->pump_bell.ask();
        chunks = conduit_->content();
    }
    if (!chunks.empty()) {
        chunks = chunks.first(std::min(chunks.size(), kPumpedBytes));
        const size_t taken = stream_->write(chunks, {}, true);
        conduit_->remove(taken);
        is_full_ = taken < chunks.size();
        loop_.defer(*this);
    }
}

void Pump::receive() {
    std::span<uint8_t> space = conduit_->space();
    if (space.empty()) {
        conduit_->pump_bell.ask();
        space = conduit_->space();
    }
    stream_->set_reading(!space.empty());
    if (space.empty() || !has_unread_) {
        return;
    }
    space = space.first(std::min(space.size(), kPumpedBytes));
    const size_t bytes = stream_->read(space);
    conduit_->add(bytes);
    conduit_->link_bell.ring_if_wanted();
    has_unread_ = bytes == space.size();
    if (has_unread_) {
        loop_.defer(*this);
    }
}

} // namespace verbway::link
