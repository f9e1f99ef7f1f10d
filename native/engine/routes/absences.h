// Who is expected back after a router's restart. A packet that is lost on the way to them runs no retry timer.
#pragma once

#include <set>
#include <unordered_map>

#include "engine/base/types.h"

namespace verbway {

class Absences {
public:
    // After a link has lost its connection: the time that the router has to find out why.
    Nanoseconds link_grace = 0;

    void await_qp(EndpointKey endpoint, uint32_t qpn, bool is_awaited) {
        if (is_awaited) {
            qps_.emplace(endpoint, qpn);
        } else {
            qps_.erase({endpoint, qpn});
        }
    }
    void excuse_link(LinkId link, Nanoseconds now, Nanoseconds duration) {
        std::erase_if(links_, [now](const auto &entry) { return entry.second <= now; });
        Nanoseconds &until = links_[link];
        until = std::max(until, now + duration);
    }

    [[nodiscard]] bool awaits(EndpointKey endpoint, uint32_t qpn) const { return qps_.contains({endpoint, qpn}); }
    [[nodiscard]] bool excuses(LinkId link, Nanoseconds now) const {
        const auto place = links_.find(link);
        return place != links_.end() && now < place->second;
    }

private:
    std::set<std::pair<EndpointKey, uint32_t>> qps_;
    std::unordered_map<LinkId, Nanoseconds> links_;
};

} // namespace verbway
