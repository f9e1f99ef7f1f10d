// A QP whose requests go to a real device, with the test as the engine.
#include <doctest/doctest.h>

#include "wire.h"

namespace verbway::test {

namespace {

constexpr uint32_t kMiB = 1 << 20;

struct OnDevice {
    OnDevice() {
        qp.carriage = VW_ON_DEVICE;
        qp.window = VW_DEVICE_WINDOW_BYTES;
        qp.connect(2);
    }

    std::deque<Packet> sent() {
        node.work();
        return std::exchange(node.out, {});
    }
    void acknowledge(uint32_t psn, uint32_t window = VW_DEVICE_WINDOW_BYTES) {
        vw_packet ack = vw_qp_packet(&qp, VW_ACK, psn);
        ack.immediate = window;
        vw_requester_take(&qp, &ack, nullptr);
    }

    uint64_t now = 1;
    WiredNode node{now, size_t{6} * kMiB, 1};
    Qp &qp = node.add_qp(1);
};

} // namespace

TEST_CASE("a device gets a SEND whole, and a WRITE in pieces of which only the last is signaled") {
    OnDevice device;
    device.qp.post({IBV_WR_SEND, 2 * kMiB});
    device.qp.post({IBV_WR_RDMA_WRITE, 3 * kMiB});
    const auto first = device.sent();
    REQUIRE(first.size() == 3); // a full window
    CHECK((first[0].header.code == VW_DEVICE_SIGNALED && first[1].header.code == 0 && first[2].header.code == 0));
    device.acknowledge(1);
    const vw_packet last = device.sent().at(0).header;
    CHECK((last.offset == 2 * kMiB && last.code == VW_DEVICE_SIGNALED));
}

TEST_CASE("an acknowledgement shortens the window and the pieces, and they fit the real queue when it grows again") {
    OnDevice device;
    device.qp.requester.queue.depth = 1;
    device.qp.post({IBV_WR_SEND, 8});
    device.acknowledge(device.sent().size(), VW_DEVICE_SHORT_WINDOW_BYTES);
    device.qp.post({IBV_WR_RDMA_WRITE, 3 * kMiB});
    REQUIRE(device.sent().size() == VW_DEVICE_SHORT_WINDOW_BYTES / kChunk);
    device.acknowledge(1 + VW_DEVICE_SHORT_WINDOW_BYTES / kChunk);
    CHECK(device.sent().size() == 1 + VW_DEVICE_SPARE_PACKETS);
}

TEST_CASE("in ERR, what the device completes counts, and the rest is flushed once it has halted") {
    OnDevice device;
    for (int count = 0; count < 3; ++count) {
        device.qp.post({IBV_WR_SEND, 8});
    }
    device.sent();
    device.qp.move_to(IBV_QPS_ERR);
    device.acknowledge(1);
    tell(device.qp, VW_NAK_STATUS, 1, IBV_WC_REM_OP_ERR);
    CHECK(device.qp.sent.size() == 2);
    vw_qp_halt(&device.qp);
    const auto &done = device.qp.sent;
    REQUIRE(done.size() == 3);
    CHECK(done[0].status == IBV_WC_SUCCESS);
    CHECK(done[1].status == IBV_WC_REM_OP_ERR);
    CHECK(done[2].status == IBV_WC_WR_FLUSH_ERR);
}

} // namespace verbway::test
