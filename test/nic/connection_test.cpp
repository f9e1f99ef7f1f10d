#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::nic {
namespace {

using Types = std::vector<int>;

Types types_of(const std::vector<vw_packet> &packets) {
    Types types;
    for (const vw_packet &packet : packets) {
        types.push_back(packet.type);
    }
    return types;
}

void check_fatal(Rig &rig, size_t reached_provider) {
    rig.submit();
    CHECK(rig.sends.size() == reached_provider);
    CHECK(rig.reports == 1);
    const auto packets = rig.read();
    REQUIRE(types_of(packets) == Types{VW_EVENT});
    CHECK(packets[0].code == IBV_EVENT_QP_FATAL);
}

void fill_port(Rig &rig) {
    vw_packet filler{};
    filler.type = VW_VOID;
    while (rig.client.port.has_room_for(1)) {
        rig.client.port.write(filler, nullptr);
    }
}

} // namespace

TEST_CASE("the device signals what the program does, and the last of a batch") {
    Rig rig;
    for (const uint8_t code : {0U, VW_DEVICE_SIGNALED, 0U, 0U}) {
        rig.send(code);
    }
    rig.submit();
    REQUIRE(rig.sends.size() == 4);
    for (size_t index = 0; index < 4; ++index) {
        CHECK(((rig.sends[index].send_flags & IBV_SEND_SIGNALED) != 0) == (index % 2 == 1));
    }
}

TEST_CASE("a send outside the regions does not reach the provider, and fails after those before it") {
    for (const vw_sge bad : {vw_sge{kBase - 1, 8, kKey}, vw_sge{kBase + kRegionBytes - 7, 8, kKey},
                             vw_sge{kBase, 8, kKey + 1}, vw_sge{kBase, 0, kKey}}) {
        Rig rig;
        rig.send();
        rig.send(0, bad);
        rig.send();
        rig.submit();
        REQUIRE(rig.sends.size() == 1);
        CHECK(rig.read().empty());
        rig.complete(rig.sends[0].wr_id);
        const auto packets = rig.read();
        REQUIRE(types_of(packets) == Types{VW_NAK});
        CHECK((packets[0].psn == 1 && packets[0].immediate == IBV_WC_LOC_PROT_ERR && rig.reports == 1));
    }
}

TEST_CASE("a modified library gets no more onto the device than an honest one") {
    Rig rig;
    SUBCASE("requests") {
        for (uint32_t count = 0; count <= kDepth; ++count) {
            rig.send();
        }
        check_fatal(rig, kDepth);
    }
    SUBCASE("bytes") {
        for (int count = 0; count < 3; ++count) {
            rig.send(0, {kBase, VW_DEVICE_WINDOW_BYTES / 2, kKey});
        }
        check_fatal(rig, 2);
    }
    SUBCASE("a send before RTS") {
        rig.connection().set_state(IBV_QPS_RTR);
        rig.send();
        check_fatal(rig, 0);
    }
    SUBCASE("a receive in RESET") {
        rig.connection().reset(0);
        rig.receive(1);
        check_fatal(rig, 0);
        CHECK(rig.receives.empty());
    }
}

TEST_CASE("completions open the window again, which is short while a latency tenant is active") {
    Rig rig;
    for (uint32_t count = 0; count < 3 * kDepth; ++count) {
        rig.send(0, {kBase, VW_DEVICE_WINDOW_BYTES, kKey});
        rig.submit();
        rig.complete(rig.sends.at(count).wr_id);
    }
    CHECK(rig.read().back().immediate == VW_DEVICE_WINDOW_BYTES);

    rig.tenant.share.set_policy({{}, 1, true}, 0);
    qos::Flow flow(rig.endpoint.share);
    flow.wake();
    rig.scheduler.finish(rig.scheduler.next(1), {64, 1}, false, 1);
    rig.send();
    rig.submit();
    rig.complete(rig.sends.back().wr_id);
    CHECK(rig.read().at(0).immediate == VW_DEVICE_SHORT_WINDOW_BYTES);
}

TEST_CASE("a receive waits for a lone SEND only on a device that reorders them, and not for ever") {
    for (const bool reorders : {false, true}) {
        Rig rig(reorders);
        for (size_t round = 0; round < 2; ++round) {
            rig.receive(round);
            rig.send();
            rig.submit();
            rig.complete(rig.receives.at(round));
            rig.wait(round * 1000 * kMillisecond);
            rig.complete(rig.sends.at(round).wr_id);
            const Types expected = reorders && round == 0 ? Types{VW_ACK, VW_RECEIVED} : Types{VW_RECEIVED, VW_ACK};
            CHECK(types_of(rig.read()) == expected);
        }
    }
}

TEST_CASE("a slow reader hears of the halt only after all that completed before it") {
    Rig rig;
    rig.receive(7);
    rig.send();
    rig.submit();
    fill_port(rig);
    rig.connection().begin_halt();
    rig.complete(rig.sends[0].wr_id);
    rig.complete(rig.receives[0]);
    rig.connection().finish_halt();
    CHECK(!rig.connection().drain());
    CHECK(rig.read().back().type == VW_VOID);
    CHECK(rig.connection().drain());
    CHECK(types_of(rig.read()) == Types{VW_ACK, VW_RECEIVED, VW_HALTED});
}

TEST_CASE("nothing from before a reset reaches the device or the library") {
    Rig rig;
    rig.receive(7);
    rig.send();
    rig.submit();
    rig.connection().reset(1);
    rig.connection().set_state(IBV_QPS_RTS);
    rig.send();
    rig.submit();
    rig.complete(rig.sends[0].wr_id);
    rig.complete(rig.receives[0], IBV_WC_WR_FLUSH_ERR);
    CHECK((rig.sends.size() == 1 && rig.read().empty() && rig.reports == 0));
}

TEST_CASE("an SRQ's slot comes back with its completion, which has the program's id") {
    Rig rig(false, kSrq);
    for (uint64_t id = 0; id < 3; ++id) {
        rig.receive(100 + id, kSrq);
        rig.complete(rig.receives.at(id));
        CHECK(rig.read().at(0).address == 100 + id);
    }
}

TEST_CASE("weights share a device that serves its requests in order of arrival") {
    constexpr uint32_t kBytes = 256 << 10;
    constexpr Nanoseconds kStep = 32 * kMicrosecond;
    constexpr int kStepsPerRequest = 8; // 1 GB/s
    struct Sender final : Waiter {
        Sender(const std::shared_ptr<qos::Network> &network, TenantId tenant) : rig(false, 0, network, tenant) {}
        void on_room() override {}
        Rig rig;
        uint32_t out = 0;
        double done = 0;
    };
    for (const uint32_t weight : {1U, 4U, 9U}) {
        const auto network = std::make_shared<qos::Network>();
        network->set_policy(2, {{}, weight}, 0);
        Sender light(network, 1);
        Sender heavy(network, 2);
        std::deque<std::pair<Sender *, uint64_t>> device;
        constexpr int kSteps = 80'000;
        for (int step = 0; step < kSteps; ++step) {
            for (Sender *sender : {&light, &heavy}) {
                sender->rig.wait(kStep);
                for (; sender->out < kDepth && !sender->waiting.linked() && sender->rig.offer_write(kBytes, *sender);
                     ++sender->out) {
                    device.emplace_back(sender, sender->rig.sends.back().wr_id);
                }
            }
            if (step % kStepsPerRequest == 0 && !device.empty()) {
                const auto [sender, wr_id] = device.front();
                device.pop_front();
                sender->rig.complete(wr_id);
                sender->rig.read();
                --sender->out;
                sender->done += step >= kSteps / 2 ? 1 : 0;
            }
        }
        const double total = light.done + heavy.done;
        CHECK(light.done / total * (weight + 1) == doctest::Approx(1).epsilon(0.05).scale(0));
        CHECK(total * kStepsPerRequest >= 0.95 * kSteps / 2);
    }
}

} // namespace verbway::nic
