// TCP links on socket pairs, with a stand-in for the engine thread.
#include <doctest/doctest.h>
#include <sys/epoll.h>
#include <sys/socket.h>
#include <unistd.h>

#include <random>
#include <vector>

#include "engine/link/link.h"
#include "engine/link/tcp_stream.h"

namespace {

using namespace verbway;

constexpr TenantId kLinkTenant = 7;

const std::vector<uint8_t> &noise() {
    static const std::vector<uint8_t> bytes = [] {
        std::mt19937 random(1); // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat
        std::vector<uint8_t> made(size_t{2} * VW_CHUNK_BYTES);
        std::generate(made.begin(), made.end(), random);
        return made;
    }();
    return bytes;
}

const uint8_t *payload_of(uint32_t psn) {
    return noise().data() + psn % VW_CHUNK_BYTES;
}

vw_packet numbered(uint32_t psn, uint32_t payload_bytes) {
    vw_packet packet{};
    packet.type = VW_WRITE;
    packet.psn = psn;
    packet.payload_bytes = packet.message_bytes = payload_bytes;
    return packet;
}

struct LinkEnd final : Loop, FrameSink {
    [[nodiscard]] Nanoseconds now() const override { return time; }
    bool watch(int /*fd*/, uint32_t events, Task &task) override {
        watcher = &task;
        interest = events;
        return true;
    }
    void unwatch(int /*fd*/) override { interest = 0; }
    void defer(Task &task) override {
        deferred = &task;
        wants_turn = true;
    }
    void defer_until(Task &task, Nanoseconds when) override {
        deferred = &task;
        turn_at = when;
    }
    void forget(Task &task) override { turn_at = &task == deferred ? kNever : turn_at; }
    Timers &timers() override { return clock; }
    void link_changed(LinkId /*link*/, bool connected) override { resends += connected ? 1 : 0; }
    void report(Event event) override {
        if (event.kind == Event::Kind::kLinkDown) {
            failures.push_back(event.reason);
        }
    }
    void receive(TenantId tenant, LinkId /*link*/, const Frame &frame, const uint8_t *payload) override {
        const vw_packet &packet = frame.packet;
        REQUIRE(tenant == kLinkTenant);
        REQUIRE(packet.payload_bytes == packet.message_bytes);
        REQUIRE(std::memcmp(payload, payload_of(packet.psn), packet.payload_bytes) == 0);
        received.push_back(packet.psn);
    }

    void send(uint32_t psn, uint32_t bytes) { tcp.send({numbered(psn, bytes), 0, 0}, payload_of(psn)); }
    bool congested() {
        const vw_packet chunk = numbered(0, VW_CHUNK_BYTES);
        return tcp.connected() && tcp.exit_for(chunk).admit(chunk, nullptr) != Admission::kGo;
    }

    void round() {
        if (interest != 0) {
            watcher->on_ready(interest);
        }
        if (std::exchange(wants_turn, false) || turn_at <= time) {
            turn_at = turn_at <= time ? kNever : turn_at;
            deferred->on_turn();
        }
    }

    void connect(int fd) { tcp.connect(std::make_unique<link::TcpStream>(*this, Descriptor(fd))); }

    Task *watcher = nullptr;
    Task *deferred = nullptr;
    bool wants_turn = false;
    Nanoseconds time = 1;
    Nanoseconds turn_at = kNever;
    uint32_t interest = 0;
    int resends = 0;
    std::vector<uint32_t> received;
    std::vector<std::string> failures;
    Timers clock;
    link::Link tcp{*this, *this, 1, kLinkTenant};
};

// Connects the end to a socket pair, and gives the other socket.
int attach(LinkEnd &end) {
    int sockets[2];
    REQUIRE(socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, sockets) == 0);
    end.connect(sockets[0]);
    return sockets[1];
}

void settle(LinkEnd &one, LinkEnd &other, size_t packets) {
    for (int round = 0; round < 10'000 && other.received.size() < packets; ++round) {
        one.round();
        other.round();
    }
    REQUIRE(other.received.size() == packets);
}

} // namespace

TEST_CASE("link: packets of every size arrive whole and in order, however the socket cuts them") {
    LinkEnd sender;
    LinkEnd receiver;
    receiver.connect(attach(sender));
    std::mt19937 random(2); // NOLINT(cert-msc32-c,cert-msc51-cpp): the test must repeat
    constexpr uint32_t kPackets = 3000;
    for (uint32_t psn = 0; psn < kPackets; ++psn) {
        const uint32_t sizes[] = {0, psn % 100, VW_CHUNK_BYTES, static_cast<uint32_t>(random() % VW_CHUNK_BYTES)};
        while (sender.congested()) {
            sender.round();
            receiver.round();
        }
        sender.send(psn, sizes[random() % 4]);
        if (random() % 5 == 0) {
            sender.round();
        }
        if (random() % 5 == 0) {
            receiver.round();
        }
    }
    settle(sender, receiver, kPackets);
    for (uint32_t psn = 0; psn < kPackets; ++psn) {
        REQUIRE(receiver.received[psn] == psn);
    }
    CHECK(sender.failures.empty());
    CHECK(receiver.failures.empty());
}

TEST_CASE("link: it is congested while the peer does not read") {
    LinkEnd sender;
    LinkEnd receiver;
    receiver.connect(attach(sender));
    uint32_t sent = 0;
    const auto fill = [&] {
        while (!sender.congested()) {
            REQUIRE(sent < 2000);
            sender.send(sent++, VW_CHUNK_BYTES);
        }
    };
    fill();
    settle(sender, receiver, sent);
    receiver.round();
    sender.round();
    CHECK_FALSE(sender.congested());

    fill();
    close(attach(receiver)); // drops the first connection
    sender.round();
    sender.round();
    CHECK(sender.failures.size() == 1);
    CHECK_FALSE(sender.tcp.connected());
}

TEST_CASE("link: a new connection starts clean, and has the queue pairs resend") {
    LinkEnd sender;
    LinkEnd receiver;
    receiver.connect(attach(sender));
    for (uint32_t psn = 0; psn < 100; ++psn) {
        sender.send(psn, VW_CHUNK_BYTES);
    }
    receiver.round();
    receiver.received.clear();
    receiver.connect(attach(sender));
    sender.send(1000, 5);
    settle(sender, receiver, 1);
    CHECK(receiver.received[0] == 1000);
    CHECK(sender.resends == 2);
}

TEST_CASE("link: it does not wait for ever for a greeting") {
    LinkEnd end;
    const int peer = attach(end);
    end.send(0, VW_CHUNK_BYTES);
    end.round();
    end.time += 60'000 * kMillisecond;
    end.round();
    REQUIRE(end.failures.size() == 1);
    CHECK(end.failures[0] == "the peer sent no greeting");
    close(peer);
}

TEST_CASE("link: it ends if the peer does not confirm what it was sent") {
    LinkEnd sender;
    LinkEnd receiver;
    const int peer = attach(sender);
    receiver.connect(peer);
    const auto idle_for = [&](Nanoseconds time, bool is_heard) {
        for (const Nanoseconds end = sender.time + time; sender.time < end; sender.time += 50 * kMillisecond) {
            sender.round();
            if (is_heard) {
                receiver.round();
            } else {
                std::array<char, 4096> lost{};
                recv(peer, lost.data(), lost.size(), 0);
            }
        }
    };
    sender.send(0, 8);
    idle_for(60'000 * kMillisecond, true);
    CHECK(sender.turn_at == kNever); // an idle link costs nothing
    sender.send(1, 8);
    idle_for(9000 * kMillisecond, false);
    CHECK(sender.failures.empty());
    idle_for(2000 * kMillisecond, false);
    CHECK(sender.failures == std::vector<std::string>{"the peer has stopped answering"});
}

TEST_CASE("link: a malformed stream ends the connection and delivers nothing") {
    auto greeting = link::kGreeting;
    Frame frame{numbered(0, 0), 0, 0};
    vw_packet &packet = frame.packet;
    std::string expected;
    SUBCASE("another version") {
        ++greeting.back();
        expected = "version";
    }
    SUBCASE("too long") {
        packet.payload_bytes = VW_CHUNK_BYTES + 1;
        expected = "too long";
    }
    SUBCASE("the longest length") {
        packet.payload_bytes = link::kOnStripe;
        expected = "too long";
    }
    SUBCASE("no such type") {
        packet.type = VW_EVENT;
        expected = "unknown type";
    }
    LinkEnd end;
    const int peer = attach(end);
    REQUIRE(write(peer, greeting.data(), greeting.size()) == greeting.size());
    REQUIRE(write(peer, &frame, sizeof frame) == sizeof frame);
    end.round();
    REQUIRE(end.failures.size() == 1);
    CHECK(end.failures[0].find(expected) != std::string::npos);
    CHECK(end.received.empty());
    CHECK(end.interest == 0);
    close(peer);
}
