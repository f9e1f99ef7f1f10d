// Sharing a network, on a simulated clock. Links have a window, and the network has hops that nobody is told about.
#include <doctest/doctest.h>

#include <deque>
#include <functional>
#include <map>

#include "engine/qos/network.h"

namespace {

namespace qos = verbway::qos;
using qos::Nanos;

constexpr Nanos kUs = 1000;
constexpr Nanos kMs = 1000 * kUs;
constexpr Nanos kSecond = 1000 * kMs;
constexpr double kMbps = 125'000;
constexpr uint64_t kSegmentBytes = 16384;

struct Sender;

struct Segment {
    Sender *sender;
    uint64_t bytes;
    size_t hop;
    Nanos sent_at;
};

// One queue, or one for each connection as with fq_codel and a NIC's transmit queues.
struct Hop {
    double bytes_per_second;
    bool is_fair = false;
    std::map<int, std::deque<Segment>> queues = {};
    int last = -1;
    bool is_busy = false;
};

struct Sender {
    Sender(qos::Network &network, int number, uint32_t tenant, uint64_t host, std::vector<Hop *> way)
        : share(network, tenant, host), id(number), hops(std::move(way)) {}

    qos::Share share;
    int id;
    std::vector<Hop *> hops;
    uint64_t window = 512 << 10;
    uint64_t unsent = UINT64_MAX;
    uint64_t in_flight = 0;
    uint64_t delivered = 0;
    Nanos round_trip = 50 * kUs;
    Nanos wake_at = 0;
    std::vector<Nanos> delays; // of its small messages
};

struct Wires {
    uint32_t tenant(qos::Policy policy = {}) {
        network.set_policy(++tenants, policy, now);
        return tenants;
    }

    Sender &link(uint32_t owner, std::vector<Hop *> hops, uint64_t host = 1) {
        Sender &sender = senders.emplace_back(network, static_cast<int>(senders.size()), owner, host, std::move(hops));
        at(now, [&] { pump(sender); });
        return sender;
    }

    // Makes a link send this much now and then, and no more.
    void repeat(Sender &sender, uint64_t bytes, Nanos interval) {
        sender.unsent = (sender.unsent == UINT64_MAX ? 0 : sender.unsent) + bytes;
        at(now, [&] { pump(sender); });
        at(now + interval, [=, this, &sender] { repeat(sender, bytes, interval); });
    }

    void pump(Sender &sender) {
        while (sender.unsent != 0 && sender.in_flight < sender.window) {
            const uint64_t bytes = std::min({sender.share.allowance(now), sender.unsent, kSegmentBytes});
            if (bytes == 0) {
                if (sender.wake_at <= now) {
                    sender.wake_at = sender.share.retry_at() + 10 * kUs; // a timer is late
                    at(sender.wake_at, [&] { pump(sender); });
                }
                break;
            }
            sender.share.sent(bytes);
            sender.unsent -= bytes;
            sender.in_flight += bytes;
            travel({&sender, bytes, 0, now});
        }
        sender.share.report(sender.in_flight, sender.unsent != 0, now);
    }

    void travel(Segment segment) {
        Sender &sender = *segment.sender;
        if (segment.hop < sender.hops.size()) {
            Hop &hop = *sender.hops[segment.hop++];
            hop.queues[hop.is_fair ? sender.id : 0].push_back(segment);
            return serve(hop);
        }
        if (segment.bytes <= 64) {
            sender.delays.push_back(now - segment.sent_at);
        }
        at(now + sender.round_trip, [=, this, &sender] {
            sender.in_flight -= segment.bytes;
            sender.delivered += segment.bytes;
            pump(sender);
        });
    }

    void serve(Hop &hop) {
        if (hop.is_busy || hop.queues.empty()) {
            return;
        }
        auto queue = hop.queues.upper_bound(hop.last);
        queue = queue == hop.queues.end() ? hop.queues.begin() : queue;
        const Segment segment = queue->second.front();
        hop.last = queue->first;
        hop.is_busy = true;
        queue->second.pop_front();
        if (queue->second.empty()) {
            hop.queues.erase(queue);
        }
        at(now + static_cast<Nanos>(static_cast<double>(segment.bytes) * kSecond / hop.bytes_per_second),
           [=, this, &hop] {
               hop.is_busy = false;
               travel(segment);
               serve(hop);
           });
    }

    void at(Nanos when, std::function<void()> action) { events.emplace(when, std::move(action)); }

    // Afterwards `rate` is for this time alone.
    void run(Nanos time) {
        for (Sender &sender : senders) {
            sender.delivered = 0;
            sender.delays.clear();
        }
        const Nanos until = now + (span = time);
        while (!events.empty() && events.begin()->first < until) {
            const auto event = events.extract(events.begin());
            now = event.key();
            event.mapped()();
        }
        now = until;
    }

    [[nodiscard]] double rate(const Sender &sender) const {
        return static_cast<double>(sender.delivered) * kSecond / static_cast<double>(span) / kMbps;
    }

    qos::Network network;
    std::deque<Sender> senders;
    std::multimap<Nanos, std::function<void()>> events;
    Nanos now = 1000 * kSecond;
    Nanos span = 0;
    uint32_t tenants = 0;
};

doctest::Approx within(double value, double share) {
    return doctest::Approx(value).epsilon(share).scale(0);
}

} // namespace

TEST_CASE("weights divide a link that is kept full, whatever its speed, distance and queueing") {
    struct Case {
        double megabits;
        Nanos round_trip;
        uint64_t window;
        Nanos time;
    };
    for (const Case link : {Case{200, 50 * kUs, 256 << 10, 4 * kSecond}, Case{200, 10 * kMs, 512 << 10, 4 * kSecond},
                            Case{2000, 50 * kUs, 1 << 20, kSecond}, Case{20, kMs, 128 << 10, 30 * kSecond}}) {
        for (const bool is_fair : {false, true}) {
            for (const uint32_t weight : {1, 4, 9}) {
                CAPTURE(link.megabits);
                CAPTURE(link.round_trip);
                CAPTURE(is_fair);
                CAPTURE(weight);
                Wires wires;
                Hop hop{link.megabits * kMbps, is_fair};
                Sender &light = wires.link(wires.tenant(), {&hop});
                Sender &heavy = wires.link(wires.tenant({.limits = {}, .weight = weight}), {&hop});
                light.round_trip = heavy.round_trip = link.round_trip;
                heavy.window = link.window;
                light.window = 2 * link.window;
                wires.run(link.time);
                wires.run(link.time);
                CHECK(wires.rate(light) + wires.rate(heavy) == within(link.megabits, 0.02));
                CHECK(wires.rate(light) == within(link.megabits / (weight + 1), 0.05));
            }
        }
    }
}

TEST_CASE("a tenant that is alone is never held, even if its network gets a thousand times faster") {
    Wires wires;
    Hop hop{20 * kMbps};
    Sender &alone = wires.link(wires.tenant(), {&hop});
    wires.run(2 * kSecond);
    hop.bytes_per_second *= 1000;
    wires.run(10 * kMs);
    wires.run(20 * kMs);
    CHECK(wires.rate(alone) == within(20'000, 0.01));
}

TEST_CASE("a tenant gains nothing by more peers") {
    for (const bool is_fair : {false, true}) {
        Wires wires;
        Hop interface { 200 * kMbps, is_fair };
        Sender &single = wires.link(wires.tenant(), {&interface}, 1);
        const uint32_t many = wires.tenant();
        for (uint64_t host = 1; host <= 4; ++host) {
            wires.link(many, {&interface}, host);
        }
        wires.run(kSecond);
        wires.run(4 * kSecond);
        CHECK(wires.rate(single) == within(100, 0.05));
    }
}

TEST_CASE("weights hold on a slow hop, and cost traffic that goes elsewhere little") {
    Wires wires;
    Hop interface { 1000 * kMbps };
    Hop slow{200 * kMbps};
    Sender &light = wires.link(wires.tenant(), {&interface, &slow}, 1);
    Sender &heavy = wires.link(wires.tenant({.limits = {}, .weight = 4}), {&interface, &slow}, 1);
    Sender &other = wires.link(wires.tenant(), {&interface}, 2);
    wires.run(kSecond);
    wires.run(4 * kSecond);
    CHECK(wires.rate(light) == within(40, 0.1));
    CHECK(wires.rate(heavy) == within(160, 0.05));
    CHECK(wires.rate(other) > 0.88 * 800);
}

TEST_CASE("a heavy tenant that is slow elsewhere delays no burst") {
    Wires wires;
    Hop interface { 2000 * kMbps };
    Hop slow{10 * kMbps};
    wires.link(wires.tenant({.limits = {}, .weight = 1000}), {&slow}, 1);
    wires.run(2 * kSecond);
    Sender &bursty = wires.link(wires.tenant(), {&interface}, 2);
    wires.repeat(bursty, 1 << 20, 50 * kMs);
    for (int burst = 0; burst < 40; ++burst) {
        wires.run(4500 * kUs);
        CHECK(bursty.delivered == 1 << 20);
        wires.run(45500 * kUs);
    }
}

TEST_CASE("idle share goes to the others at once, and comes back") {
    Wires wires;
    Hop hop{2000 * kMbps};
    Sender &light = wires.link(wires.tenant(), {&hop});
    Sender &heavy = wires.link(wires.tenant({.limits = {}, .weight = 9}), {&hop});
    wires.run(700 * kMs);
    heavy.unsent = 0;
    wires.run(5 * kMs);
    wires.run(20 * kMs);
    CHECK(wires.rate(light) == within(2000, 0.02));
    wires.run(300 * kMs);
    heavy.unsent = UINT64_MAX;
    wires.pump(heavy);
    wires.run(50 * kMs);
    wires.run(100 * kMs);
    CHECK(wires.rate(heavy) > 0.85 * 2000);
}

TEST_CASE("a guarantee holds against eight greedy tenants, and the rest is shared") {
    for (const bool is_fair : {false, true}) {
        Wires wires;
        Hop hop{200 * kMbps, is_fair};
        Sender &sure = wires.link(wires.tenant({.limits = {}, .least_bytes_per_second = 12'500'000}), {&hop});
        for (int count = 0; count < 8; ++count) {
            wires.link(wires.tenant({.limits = {}, .weight = 100}), {&hop}).window = 256 << 10;
        }
        wires.run(2 * kSecond);
        wires.run(4 * kSecond);
        CHECK(wires.rate(sure) == within(100, 0.03));
        for (const Sender &each : wires.senders) {
            CHECK(wires.rate(each) > 11);
        }
    }
}

TEST_CASE("a latency tenant finds the network's queue empty, and bulk traffic keeps most of the link") {
    for (const bool latency : {true, false}) {
        Wires wires;
        Hop hop{200 * kMbps};
        Sender &bulk = wires.link(wires.tenant(), {&hop});
        wires.run(kSecond);
        Sender &quick = wires.link(wires.tenant({.limits = {}, .latency = latency}), {&hop});
        wires.repeat(quick, 64, 997 * kUs);
        wires.run(100 * kMs);
        wires.run(8 * kSecond);
        std::ranges::sort(quick.delays);
        const Nanos burst = 8192 * kSecond / 25'000'000;
        const Nanos most = quick.delays[quick.delays.size() * 95 / 100];
        CHECK((latency ? most < burst : most > 50 * burst));
        CHECK(wires.rate(bulk) > (latency ? 176 : 198));
    }
}

TEST_CASE("priority gives a greedy tenant no more than its weight") {
    Wires wires;
    Hop hop{200 * kMbps};
    Sender &bulk = wires.link(wires.tenant(), {&hop});
    wires.link(wires.tenant({.limits = {}, .latency = true}), {&hop}).window *= 4;
    wires.run(kSecond);
    wires.run(4 * kSecond);
    CHECK(wires.rate(bulk) == within(100, 0.05));
}
