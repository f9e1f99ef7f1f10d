// Caps on real queue pairs and a simulated clock, where the bound is one packet.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

namespace {

constexpr uint64_t kRequests = 100;

// Completes kRequests at a cap of that many a second. The first goes at once, so the last starts after 990 ms.
void check_pace(uint8_t opcode, uint32_t length, const qos::Limits &cap) {
    for (const bool of_endpoint : {false, true}) {
        CAPTURE(of_endpoint);
        Rig rig;
        Process &a = rig.start(rig.here, length);
        Process &b = rig.start(rig.there, length);
        const uint32_t qpns[] = {rig.connect(a, b), rig.connect(a, b)};
        if (of_endpoint) {
            rig.here.set_endpoint(kTenant, a.id, {cap});
        } else {
            rig.here.set_tenant(kTenant, {cap});
        }
        for (uint64_t index = 0; index < kRequests; ++index) {
            b.post_receive(qpns[index % 2] + 1, 0, length);
            a.post({qpns[index % 2], opcode, 0, 0, length});
        }
        const Nanoseconds start = rig.now;
        REQUIRE(rig.completes(a, kRequests));
        CHECK(a.completions.back().status == IBV_WC_SUCCESS);
        CHECK(rig.now - start >= 990 * kMillisecond);
        CHECK(rig.now - start <= 1000 * kMillisecond);
    }
}

} // namespace

TEST_CASE("a cap paces every kind of operation, neither faster nor slower") {
    for (const uint8_t opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ}) {
        CAPTURE(int{opcode});
        check_pace(opcode, limits::kChunkBytes, {kRequests * limits::kChunkBytes, 0});
        check_pace(opcode, 8, {0, kRequests});
    }
    check_pace(IBV_WR_ATOMIC_FETCH_AND_ADD, 8, {0, kRequests});
}

} // namespace verbway::test
