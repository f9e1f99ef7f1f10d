// Where the engine spares a client the doorbell, a timer must stand in for it.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

namespace {

// Runs the engine until it would sleep. The libraries stand still meanwhile.
void run_to_sleep(Rig &rig) {
    rig.here.set_time(rig.now);
    do {
        rig.here.poll();
    } while (rig.here.run_round() || !rig.here.park_clients(0));
}

// Wakes it by its timer alone, and says how long it slept.
Nanoseconds wake_by_timer(Rig &rig) {
    REQUIRE_FALSE(rig.here.poll());
    const Nanoseconds start = std::exchange(rig.now, rig.here.deadline());
    run_to_sleep(rig);
    return rig.now - start;
}

} // namespace

TEST_CASE("an acknowledgement waits for an answer that does not come for a millisecond, and only once") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.here, 64, true);
    const uint32_t qpn = rig.connect(a, b);
    const auto talk_until_a_has_stored = [&] {
        a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 8});
        run_to_sleep(rig);
        a.serve();
        run_to_sleep(rig);
        b.post({qpn + 1, IBV_WR_RDMA_WRITE, 8, 8, 8});
        run_to_sleep(rig);
        a.serve();
    };
    talk_until_a_has_stored();
    CHECK(wake_by_timer(rig) == kMillisecond);
    b.serve();
    CHECK(b.completions.size() == 1);
    CHECK(same_bytes(a, 0, b, 0, 16));

    talk_until_a_has_stored();
    CHECK(rig.here.poll());
}

TEST_CASE("a sandbox need not ring while it is busy, and is not polled once it is idle") {
    Rig rig;
    Process &a = rig.start(rig.here, 64, true);
    Process &b = rig.start(rig.here, 64, true);
    a.enter_sandbox();
    const uint32_t qpn = rig.connect(a, b);
    run_to_sleep(rig);
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    CHECK(wake_by_timer(rig) == 50 * kMicrosecond);
    a.serve();
    CHECK(a.completions.size() == 1);
    CHECK(a.memory == b.memory);

    for (int naps = 0; naps < 100 && rig.here.deadline() != kNever; ++naps) {
        wake_by_timer(rig);
    }
    CHECK(rig.here.deadline() == kNever);
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 64});
    CHECK(rig.here.poll());
}

} // namespace verbway::test
