// What a queue pair acknowledges as it goes, on a simulated clock.
#include <doctest/doctest.h>

#include "rig.h"

namespace verbway::test {

TEST_CASE("a QP that stops acknowledges what its library will still deliver") {
    for (const uint8_t opcode : {IBV_WR_SEND, IBV_WR_RDMA_WRITE}) {
        for (const uint32_t state : {IBV_QPS_ERR, IBV_QPS_RESET}) {
            Rig rig;
            Process &a = rig.start(rig.here, 64);
            Process &b = rig.start(rig.there, 64);
            const uint32_t qpn = rig.connect(a, b);
            b.post_receive(qpn + 1, 0, 64);
            b.stopped = true;
            a.post({qpn, opcode, 0, 0, 64});
            rig.run_for(5 * kMillisecond);
            REQUIRE(a.completions.empty());
            QpChange change;
            change.state = state;
            b.client().qp(qpn + 1).modify(change);
            b.stopped = false;
            REQUIRE(rig.completes(a, 1));
            CHECK(a.completions[0].status == IBV_WC_SUCCESS);
            CHECK(a.memory == b.memory);
        }
    }
}

TEST_CASE("a process that ends acknowledges what it had begun to store, and no more") {
    Rig rig;
    Process &a = rig.start(rig.here, 64);
    Process &b = rig.start(rig.there, 64);
    const uint32_t qpn = rig.connect(a, b);
    b.stopped = true;
    a.post({qpn, IBV_WR_RDMA_WRITE, 0, 0, 8});
    rig.run_for(5 * kMillisecond);
    b.shared().work_begun = b.client().work_position();
    a.post({qpn, IBV_WR_RDMA_WRITE, 8, 8, 8});
    rig.run_for(5 * kMillisecond);
    const std::unique_ptr<Client> closed = rig.there.close_client(b.id);
    REQUIRE(rig.completes(a, 2));
    CHECK(a.completions[0].status == IBV_WC_SUCCESS);
    CHECK(a.completions[1].status == IBV_WC_RETRY_EXC_ERR);
}

} // namespace verbway::test
