#include "engine/link/stripes.h"

#include <sys/epoll.h>

#include <algorithm>
#include <cstring>

namespace verbway::link {

namespace {
// 1 Gb/s: well below what one thread can encrypt, so that the stripes are there before it is the limit.
constexpr uint32_t kBusyChunks = 128;
constexpr Nanoseconds kBusyWithin = 64 * kMillisecond;
constexpr Nanoseconds kRetireAfter = 10'000 * kMillisecond;
} // namespace

Stripes::Stripe::~Stripe() {
    loop.unwatch(conduit->link_bell.descriptor());
    conduit->abandon();
}

void Stripes::add(StripeId id, std::shared_ptr<Conduit> conduit) {
    std::list<Stripe> &stripes = conduit->is_outgoing ? outgoing_ : incoming_;
    std::list<Stripe> one;
    const Conduit &added = *one.emplace_back(loop_, id, std::move(conduit)).conduit;
    if (stripes.size() == kMostEachWay) {
        throw Refusal(ENOSPC, "the link has all the connections that it may have");
    }
    checked(loop_.watch(added.link_bell.descriptor(), EPOLLIN, *this) ? 0 : -1, "watch an eventfd");
    stripes.splice(stripes.end(), one);
    used_at_ = loop_.now();
    on_news_();
}

void Stripes::clear() {
    loop_.forget(*this);
    outgoing_.clear();
    incoming_.clear();
    has_asked_ = false;
}

void Stripes::set_dscp(uint8_t dscp) {
    for (const Stripe &each : outgoing_) {
        each.conduit->dscp = dscp;
    }
}

bool Stripes::count_chunk() {
    if (has_asked_ || ++chunks_ < kBusyChunks) {
        return false;
    }
    chunks_ = 0;
    has_asked_ = loop_.now() - std::exchange(counting_since_, loop_.now()) <= kBusyWithin;
    return has_asked_;
}

StripeId Stripes::send(const uint8_t *chunk) {
    for (size_t tries = outgoing_.size(); tries != 0; --tries) {
        outgoing_.splice(outgoing_.end(), outgoing_, outgoing_.begin());
        Conduit &conduit = *outgoing_.back().conduit;
        if (const std::span<uint8_t> space = conduit.space(); space.size() >= VW_CHUNK_BYTES) {
            std::memcpy(space.data(), chunk, VW_CHUNK_BYTES);
            conduit.add(VW_CHUNK_BYTES);
            conduit.pump_bell.ring_if_wanted();
            used_at_ = loop_.now();
            return outgoing_.back().id;
        }
    }
    return 0;
}

Conduit *Stripes::incoming(StripeId id) {
    const auto place = std::ranges::find(incoming_, id, &Stripe::id);
    return place == incoming_.end() ? nullptr : place->conduit.get();
}

// A stripe that is missing is either about to be added, or has failed at the sender too, which then ends the link.
const uint8_t *Stripes::peek(StripeId id) {
    Conduit *conduit = incoming(id);
    if (conduit == nullptr) {
        return nullptr;
    }
    if (conduit->content().size() < VW_CHUNK_BYTES) {
        conduit->link_bell.ask();
    }
    const ConstBytes content = conduit->content();
    return content.size() < VW_CHUNK_BYTES ? nullptr : content.data();
}

void Stripes::pop(StripeId id) {
    Conduit &conduit = *incoming(id);
    conduit.remove(VW_CHUNK_BYTES);
    conduit.pump_bell.ring_if_wanted();
}

const char *Stripes::failure() const {
    for (const Stripe &each : outgoing_) {
        if (const char *reason = each.conduit->failure()) {
            return reason;
        }
    }
    return nullptr;
}

void Stripes::retire_if_idle() {
    if (outgoing_.empty()) {
        return;
    }
    if (loop_.now() - used_at_ < kRetireAfter) {
        return loop_.defer_until(*this, used_at_ + kRetireAfter);
    }
    outgoing_.clear();
    has_asked_ = false;
}

void Stripes::on_ready(uint32_t /*events*/) {
    for (const std::list<Stripe> *stripes : {&outgoing_, &incoming_}) {
        for (const Stripe &each : *stripes) {
            each.conduit->link_bell.silence();
        }
    }
    incoming_.remove_if([](const Stripe &each) {
        return each.conduit->failure() != nullptr && each.conduit->content().size() < VW_CHUNK_BYTES;
    });
    on_news_();
}

} // namespace verbway::link
