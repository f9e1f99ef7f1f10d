// The QoS rules, on a simulated clock.
#include <doctest/doctest.h>

#include <deque>
#include <random>
#include <set>

#include "engine/qos/scheduler.h"

namespace {

namespace qos = verbway::qos;
using qos::Nanos;

constexpr Nanos kMs = 1'000'000;
constexpr Nanos kSecond = 1000 * kMs;
constexpr uint64_t kGbps = 125'000'000;
constexpr uint64_t kEngineBytesPerSecond = 4'000'000'000;

// A send queue that never runs dry. With `stall`, it has nothing for that long after each turn.
struct Sender {
    Sender(qos::Endpoint &endpoint, uint32_t size) : flow(endpoint, this), message_bytes(size) { flow.wake(); }

    qos::Usage send(const qos::Grant &grant) {
        qos::Usage usage;
        while (usage.bytes < grant.bytes && usage.messages < grant.messages) {
            usage.messages += left == 0 ? 1 : 0;
            left = left == 0 ? message_bytes : left;
            const uint32_t chunk = std::min(left, whole ? left : 65536U);
            usage.bytes += chunk;
            left -= chunk;
        }
        bytes += usage.bytes;
        messages += usage.messages;
        return usage;
    }

    qos::Flow flow;
    uint32_t message_bytes;
    uint32_t left = 0;
    bool whole = false;
    Nanos stall = 0;
    Nanos wake_at = qos::kNever;
    uint64_t bytes = 0;
    uint64_t messages = 0;
};

struct Simulation {
    qos::Endpoint &add_tenant(const qos::Policy &policy = {}) {
        tenants.emplace_back(scheduler).set_policy(policy, now);
        return endpoints.emplace_back(tenants.back());
    }

    Sender &add_senders(qos::Endpoint &endpoint, int count = 1, uint32_t message_bytes = 1 << 20) {
        while (count-- > 0) {
            senders.emplace_back(endpoint, message_bytes);
        }
        return senders.back();
    }

    Sender *step(Nanos until) {
        Nanos next_wake = until;
        for (Sender &sender : senders) {
            if (sender.wake_at <= now) {
                sender.wake_at = qos::kNever;
                sender.flow.wake();
            }
            next_wake = std::min(next_wake, sender.wake_at);
        }
        const qos::Grant grant = scheduler.next(now);
        if (!grant) {
            REQUIRE(scheduler.deadline() > now);
            now = std::min(next_wake, scheduler.deadline()) + oversleep;
            return nullptr;
        }
        auto *sender = static_cast<Sender *>(grant.flow->owner());
        const qos::Usage usage = sender->send(grant);
        scheduler.finish(grant, usage, sender->stall == 0, now);
        now += static_cast<Nanos>(usage.bytes * kSecond / kEngineBytesPerSecond) + Nanos{50} * usage.messages;
        sender->wake_at = sender->stall == 0 ? qos::kNever : now + sender->stall;
        return sender;
    }

    void run(Nanos duration = kSecond) {
        for (Sender &sender : senders) {
            sender.bytes = sender.messages = 0;
        }
        for (const Nanos until = now + duration; now < until;) {
            step(until);
        }
    }

    [[nodiscard]] double bytes(size_t first = 0) const {
        double sum = 0;
        for (size_t index = first; index < senders.size(); ++index) {
            sum += static_cast<double>(senders[index].bytes);
        }
        return sum;
    }

    Nanos now = 1000 * kSecond;
    Nanos oversleep = 0;
    qos::Scheduler scheduler;
    std::deque<qos::Tenant> tenants;
    std::deque<qos::Endpoint> endpoints;
    std::deque<Sender> senders;
};

doctest::Approx about(double value, double tolerance = 0.02) {
    return doctest::Approx(value).epsilon(tolerance);
}

qos::Policy capped(uint64_t bytes_per_second, uint64_t messages_per_second = 0) {
    return {.limits = {bytes_per_second, messages_per_second}};
}

qos::Policy weighted(uint32_t weight, bool latency = false) {
    return {.limits = {}, .weight = weight, .latency = latency};
}

} // namespace

TEST_CASE("qos: a cap holds for the sum of a tenant's endpoints and flows, even if the thread wakes late") {
    for (const uint64_t cap : {kGbps / 10, kGbps, 10 * kGbps}) {
        for (const int flows : {1, 16}) {
            for (const Nanos oversleep : {Nanos{0}, 8 * kMs}) {
                Simulation sim;
                sim.oversleep = oversleep;
                sim.add_senders(sim.add_tenant(capped(cap)), flows);
                sim.add_senders(sim.endpoints.emplace_back(sim.tenants.back()), flows, 4096);
                sim.run();
                // One turn goes on credit, and a late thread has not yet caught up with its last sleep.
                CHECK(sim.bytes() <= cap + qos::Scheduler::kTurnBytes);
                CHECK(sim.bytes() >= cap - cap * (oversleep + kMs) * 2 / kSecond);
            }
        }
    }
}

TEST_CASE("qos: a message rate counts messages, and throttled time is reported") {
    for (const uint64_t rate : {100, 500'000}) {
        Simulation sim;
        const Sender &sender = sim.add_senders(sim.add_tenant(capped(0, rate)), 1, 64);
        sim.run();
        CHECK(sender.messages >= rate);
        CHECK(sender.messages <= rate + 1 + rate / 1024); // one turn goes on credit
        CHECK(sim.tenants[0].throttled_ns() == about(kSecond, 0.05));
    }
}

TEST_CASE("qos: an endpoint's limit leaves the rest of the tenant's cap to its siblings") {
    Simulation sim;
    qos::Endpoint &limited = sim.add_tenant(capped(4 * kGbps));
    limited.set_limits({.bytes_per_second = kGbps}, sim.now);
    const Sender &slow = sim.add_senders(limited);
    const Sender &fast = sim.add_senders(sim.endpoints.emplace_back(sim.tenants[0]));
    sim.run();
    CHECK(slow.bytes == about(kGbps));
    CHECK(fast.bytes == about(3 * kGbps));
    CHECK(limited.throttled_ns() > 0);
}

TEST_CASE("qos: a message larger than the bucket goes whole and is paid for afterwards") {
    Simulation sim;
    Sender &sender = sim.add_senders(sim.add_tenant(capped(kGbps)), 1, 10 * kGbps);
    sender.whole = true;
    sim.run(95 * kSecond);
    CHECK(sender.messages == 10);
}

TEST_CASE("qos: idle time saves up no more than the bucket's depth") {
    Simulation sim;
    qos::Endpoint &endpoint = sim.add_tenant(capped(kGbps));
    sim.run(60 * kSecond);
    sim.add_senders(endpoint);
    sim.run();
    CHECK(sim.bytes() == about(kGbps * 1.025, 0.005));
}

TEST_CASE("qos: a changed cap applies at once, even to a tenant deep in debt") {
    Simulation sim;
    sim.add_senders(sim.add_tenant(capped(1)));
    sim.run();
    sim.tenants[0].set_policy(capped(kGbps), sim.now);
    sim.run();
    CHECK(sim.bytes() == about(kGbps));
    sim.tenants[0].set_policy({}, sim.now);
    sim.run();
    CHECK(sim.bytes() == about(kEngineBytesPerSecond));
}

TEST_CASE("qos: weights share the engine whatever the number of flows") {
    for (const uint32_t weight : {1, 3, 100}) {
        Simulation sim;
        const Sender &single = sim.add_senders(sim.add_tenant(weighted(weight)));
        sim.add_senders(sim.add_tenant(), 16);
        sim.run();
        CHECK(static_cast<double>(single.bytes) / sim.bytes(1) == about(weight));
        CHECK(sim.bytes() == about(kEngineBytesPerSecond));
    }
}

TEST_CASE("qos: share that a tenant does not use goes to the others") {
    Simulation sim;
    Sender &light = sim.add_senders(sim.add_tenant(weighted(100)));
    const Sender &busy = sim.add_senders(sim.add_tenant());
    SUBCASE("because it is capped") {
        sim.tenants[0].set_policy({.limits = {kGbps, 0}, .weight = 100}, sim.now);
    }
    SUBCASE("because it has little to send") {
        light.stall = kMs / 10;
    }
    SUBCASE("because its process has stopped") {
        sim.run();
        light.stall = 1000 * kSecond;
    }
    SUBCASE("because its receiver is slow") {
        light.stall = 15 * kMs;
    }
    sim.run();
    CHECK(busy.bytes > kEngineBytesPerSecond / 2);
    CHECK(sim.bytes() == about(kEngineBytesPerSecond, 0.03));
}

TEST_CASE("qos: the engine never idles with work queued, to wait for a heavier tenant that is slow elsewhere") {
    for (const Nanos stall : {kMs / 10, kMs, 5 * kMs}) {
        Simulation sim;
        sim.add_senders(sim.add_tenant(weighted(100))).stall = stall;
        sim.add_senders(sim.add_tenant());
        for (int turn = 0; turn < 1000; ++turn) {
            REQUIRE(sim.step(qos::kNever) != nullptr);
        }
    }
}

TEST_CASE("qos: a tenant that was idle does not make up for it at the others' cost") {
    Simulation sim;
    const Sender &early = sim.add_senders(sim.add_tenant());
    qos::Endpoint &late = sim.add_tenant();
    sim.run();
    sim.add_senders(late);
    sim.run(kSecond / 5);
    CHECK(early.bytes == about(sim.bytes() / 2));
}

TEST_CASE("qos: a latency tenant goes next, and shortens the others' turns while it is active") {
    Simulation sim;
    Sender &urgent = sim.add_senders(sim.add_tenant(weighted(1, true)), 1, 64);
    urgent.stall = 1000 * kSecond;
    for (int round = 0; round < 100; ++round) {
        // A newcomer is the hardest to beat: it is behind everyone.
        sim.add_senders(sim.add_tenant(weighted(1000)));
        sim.run(kMs);
        urgent.flow.wake();
        REQUIRE(sim.step(qos::kNever) == &urgent);
    }
    const auto next_turn_bytes = [&] {
        const qos::Grant grant = sim.scheduler.next(sim.now);
        sim.scheduler.finish(grant, {}, true, sim.now);
        return grant.bytes;
    };
    CHECK(next_turn_bytes() == qos::Scheduler::kShortTurnBytes);
    sim.run(100 * kMs);
    CHECK(next_turn_bytes() == qos::Scheduler::kTurnBytes);
}

TEST_CASE("qos: a latency tenant that floods gets only its weight's share") {
    Simulation sim;
    sim.add_senders(sim.add_tenant(weighted(1, true)), 16);
    const Sender &bulk = sim.add_senders(sim.add_tenant());
    sim.run();
    CHECK(bulk.bytes == about(sim.bytes() / 2));
}

TEST_CASE("qos: 256 equal tenants get equal shares") {
    Simulation sim;
    for (int count = 0; count < 256; ++count) {
        sim.add_senders(sim.add_tenant());
    }
    sim.run();
    for (const Sender &sender : sim.senders) {
        CHECK(sender.bytes == about(kEngineBytesPerSecond / 256.0, 0.03));
    }
}

TEST_CASE("qos: what is destroyed while queued or throttled leaves nothing behind") {
    Simulation sim;
    sim.add_senders(sim.add_tenant(capped(kGbps)), 4);
    sim.add_senders(sim.add_tenant(), 4).stall = kMs;
    sim.endpoints[1].set_limits({.bytes_per_second = kGbps}, sim.now);
    sim.run(10 * kMs);
    sim.senders.clear();
    sim.endpoints.clear();
    sim.tenants.clear();
    CHECK_FALSE(sim.scheduler.next(sim.now + kSecond));
    CHECK(sim.scheduler.deadline() == qos::kNever);
}

TEST_CASE("qos: the heap agrees with a sorted set, across the keys' wrap-around") {
    std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat
    constexpr uint64_t kBase = INT64_MAX - 500;
    const auto offset = [](const verbway::HeapNode &node) { return static_cast<uint64_t>(node.key()) - kBase; };
    verbway::Heap heap;
    std::deque<verbway::HeapNode> nodes(64);
    std::multiset<uint64_t> expected;
    for (int step = 0; step < 20'000; ++step) {
        verbway::HeapNode &node = step % 4 == 0 && heap.top() != nullptr ? *heap.top() : nodes[random() % nodes.size()];
        if (node.in(heap)) {
            expected.erase(expected.find(offset(node)));
        }
        if (random() % 3 == 0) {
            node.leave_heap();
        } else {
            heap.put(node, static_cast<int64_t>(kBase + random() % 1000));
            expected.insert(offset(node));
        }
        REQUIRE((heap.top() == nullptr ? 1000 : offset(*heap.top())) == (expected.empty() ? 1000 : *expected.begin()));
    }
}

TEST_CASE("qos: a guarantee holds against any weights, and what it leaves unused goes to the others") {
    for (const uint64_t guarantee : {kGbps / 10, 16 * kGbps}) {
        Simulation sim;
        Sender &sure = sim.add_senders(sim.add_tenant({.limits = {}, .least_bytes_per_second = guarantee}));
        for (int count = 0; count < 8; ++count) {
            sim.add_senders(sim.add_tenant(weighted(1000)));
        }
        sim.run();
        sim.run();
        CHECK(sure.bytes == about(guarantee + (kEngineBytesPerSecond - guarantee) / 8001.0, 0.03));
        sure.flow.cancel();
        sim.run();
        CHECK(sim.bytes(1) == about(kEngineBytesPerSecond));
    }
}
