// What the host's provider is handed for a receive. Some providers write to those addresses in this process.
#include <doctest/doctest.h>

#include "../transport/node.h"
#include "engine/nic/shared_queue.h"

namespace verbway::test {
namespace {

std::vector<ibv_sge> handed;

template <typename Queue> int record_receive(Queue * /*queue*/, ibv_recv_wr *wr, ibv_recv_wr ** /*refused*/) {
    handed.assign(wr->sg_list, wr->sg_list + wr->num_sge);
    return 0;
}

} // namespace

TEST_CASE("a receive entry outside the client's writable regions does not reach the provider") {
    constexpr uint32_t kReadOnlyKey = kKey + 0x100;
    constexpr uint32_t kOtherPdKey = kKey + 0x200;
    Regions regions;
    constexpr uint32_t kDeviceKey = 77;
    regions.add({kKey, kPd, 4096, kBase, kAllAccess, nullptr, kDeviceKey});
    regions.add({kReadOnlyKey, kPd, 4096, kBase, 0, nullptr, kDeviceKey});
    regions.add({kOtherPdKey, kPd + 1, 4096, kBase, kAllAccess, nullptr, kDeviceKey});

    ibv_context context{};
    context.ops.post_recv = record_receive<ibv_qp>;
    context.ops.post_srq_recv = record_receive<ibv_srq>;
    ibv_qp qp{};
    ibv_srq srq{};
    qp.context = srq.context = &context;
    nic::SharedQueue shared(nic::Srq(std::shared_ptr<void>(), &srq), {1, kPd, 16, 3}, 1);

    for (const vw_sge bad : {vw_sge{kBase + 4090, 8, kKey}, vw_sge{kBase - 1, 8, kKey}, vw_sge{kBase, 8, 0x7700},
                             vw_sge{kBase, 8, kReadOnlyKey}, vw_sge{kBase, 8, kOtherPdKey}}) {
        const vw_sge sges[] = {{kBase + 64, 16, kKey}, {0xdead, 0, 0}, bad};
        const std::span written(reinterpret_cast<const uint8_t *>(sges), sizeof sges);
        for (const bool on_srq : {false, true}) {
            handed.clear();
            REQUIRE((on_srq ? shared.post(0, written, regions)
                            : nic::post_receive(written, 3, regions, kPd, {}, &qp, nullptr)));
            REQUIRE(handed.size() == 2);
            CHECK((handed[0].addr == kBase + 64 && handed[0].length == 16 && handed[0].lkey == kDeviceKey));
            REQUIRE((handed[1].addr != bad.address && handed[1].lkey == 0));
            std::memset(reinterpret_cast<void *>(handed[1].addr), 1, handed[1].length); // as such a provider would
        }
    }
}

} // namespace verbway::test
