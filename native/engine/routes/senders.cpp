#include "engine/routes/senders.h"

#include <algorithm>
#include <cstring>

namespace verbway {

void Senders::set(LinkId link, LinkSenders allowed) {
    if (allowed.senders.empty()) {
        allowed_.erase(link);
        return;
    }
    std::sort(allowed.senders.begin(), allowed.senders.end());
    allowed_[link] = std::move(allowed);
    if (auto place = waiting_.find(link); place != waiting_.end()) {
        settle(link, place->second);
    }
}

bool Senders::allows(LinkId link, const Frame &frame, const uint8_t *payload) const {
    const auto place = allowed_.find(link);
    if (place == allowed_.end() || (frame.packet.destination_qpn == VW_MULTICAST_QPN && !place->second.multicast)) {
        return false;
    }
    RemoteSender sender{frame.source, {}};
    std::memcpy(sender.gid.data(), payload + offsetof(vw_envelope, source_gid), sender.gid.size());
    return std::binary_search(place->second.senders.begin(), place->second.senders.end(), sender);
}

void Senders::hold(TenantId tenant, LinkId link, const Frame &frame, const uint8_t *payload) {
    const size_t bytes = sizeof(Held) + frame.packet.payload_bytes;
    try {
        if (Queue &queue = waiting_[link]; queue.bytes + bytes <= kMostWaitingBytes) {
            const Nanoseconds until = loop_.now() + kPatience;
            queue.held.push_back({until, tenant, frame, {payload, payload + frame.packet.payload_bytes}});
            queue.bytes += bytes;
            loop_.timers().set_no_later(*this, until);
            return;
        }
    } catch (const std::bad_alloc &) { // NOLINT(bugprone-empty-catch): it is dropped, as if the queue were full
    }
    outcome_(tenant, link, frame, payload, false);
}

void Senders::settle(LinkId link, Queue &queue) {
    std::erase_if(queue.held, [&](const Held &one) {
        const bool allowed = allows(link, one.frame, one.payload.data());
        if (!allowed && one.until > loop_.now()) {
            return false;
        }
        queue.bytes -= sizeof(Held) + one.payload.size();
        outcome_(one.tenant, link, one.frame, one.payload.data(), allowed);
        return true;
    });
}

void Senders::on_timer() {
    for (auto &[link, queue] : waiting_) {
        settle(link, queue);
        if (!queue.held.empty()) {
            // Not sooner, or a steady stream of strangers would have the queue searched for each.
            loop_.timers().set_no_later(*this, std::max(queue.held.front().until, loop_.now() + kPatience / 10));
        }
    }
    std::erase_if(waiting_, [](const auto &entry) { return entry.second.held.empty(); });
}

} // namespace verbway
