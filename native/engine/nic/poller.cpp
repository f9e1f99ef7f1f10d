#include "engine/nic/poller.h"

namespace verbway::nic {

bool Poller::has_room() {
    const bool has = port_.has_room_for(kBatch + 1);
    if (!has) {
        port_.call_when_free(*this);
    }
    return has;
}

bool Poller::poll() {
    if (!has_room()) {
        return false;
    }
    Completions space; // NOLINT(*-member-init): the provider fills what it returns
    const std::span<const ibv_wc> found = take(space);
    for (const ibv_wc &completion : found) {
        if (auto place = sinks.find(completion.qp_num); place != sinks.end()) {
            place->second->on_completion(completion);
        }
    }
    while (found.size() < kBatch && !draining_.empty() && has_room()) {
        draining_.pop_front()->on_drained();
    }
    return !found.empty();
}

void Poller::call_when_drained(CompletionSink &sink) {
    draining_.push_back(sink.draining);
    drain();
    expect();
}

bool Poller::drain() {
    while (poll()) {
    }
    return has_room();
}

} // namespace verbway::nic
