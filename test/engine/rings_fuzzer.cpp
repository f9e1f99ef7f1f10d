// Hostile processes' rings and a hostile host's frames, against the switch. They reach no memory that they were not
// given, and another tenant's transfer goes on.
#include "../transport/fuzzing.h"
#include "rig.h"

namespace verbway::test {
namespace {

constexpr TenantId kOtherTenant = 2;
constexpr uint32_t kBytes = kChunk + 8;
constexpr uint32_t kReadOnlyKey = 0x2200;
constexpr uint32_t kQpns = 10; // all that the rig makes, and some more

class Attack {
public:
    explicit Attack(FuzzedDataProvider &input) : input_(input) {
        for (Library *library : hostile_) {
            library->stopped = true;
            // Each region is an allocation of its own, which ASan guards.
            Regions &regions = rig_.here.client(library->id).regions;
            regions.add({kKey, kPd, kBytes, kBase, kAllAccess, {std::shared_ptr<void>(), library->memory.data()}});
            regions.add({kReadOnlyKey,
                         kPd,
                         kBytes,
                         kBase,
                         IBV_ACCESS_REMOTE_READ,
                         {std::shared_ptr<void>(), read_only_.data()}});
        }
        rig_.connect(*hostile_[0], *hostile_[1]);
        rig_.connect(*hostile_[1], *hostile_[0], input.ConsumeBool() ? IBV_QPT_UC : IBV_QPT_UD);
        rig_.connect(*hostile_[1], remote_);
    }

    void run() {
        const Connection honest = rig_.connect(sender_, receiver_);
        const std::vector<uint8_t> sent = sender_.memory;
        while (input_.remaining_bytes() != 0) {
            act(*hostile_[input_.ConsumeBool() ? 1 : 0]);
        }
        honest.from.post({IBV_WR_RDMA_WRITE, kBytes});
        require(rig_.time_to_complete(honest.from, 1) < 10 * kMillisecond, "another tenant is served");
        require(sender_.memory == sent && receiver_.memory == sent, "another tenant's bytes are its own");
        require(read_only_ == std::vector<uint8_t>(kBytes), "a read-only region is unchanged");
    }

private:
    uint32_t any_qpn() { return input_.ConsumeIntegralInRange<uint32_t>(1, kQpns); }

    vw_sge any_range(uint32_t length) {
        return {near(input_, {kBase, kBase + kBytes - length}), length, near(input_, {kKey, kKey, kReadOnlyKey})};
    }

    vw_packet any_header() {
        vw_packet packet = any_packet(input_);
        const vw_sge range = any_range(packet.message_bytes);
        packet.source_qpn = any_qpn();
        packet.destination_qpn = near<uint32_t>(input_, {packet.source_qpn ^ 1, any_qpn(), VW_MULTICAST_QPN});
        packet.epoch = near<uint8_t>(input_, {0});
        packet.psn = near<uint32_t>(input_, {0, 0, 1, 2});
        packet.offset = packet.type == VW_DATAGRAM ? near(input_, {hostile_[0]->id}) : packet.offset;
        packet.key = range.key;
        packet.address = range.address;
        return packet;
    }

    void write_packet(Library &library) {
        vw_packet packet = any_header();
        const uint32_t length = packet.payload_bytes;
        const vw_sge list[] = {any_range(length / 2), any_range(length - length / 2)};
        const bool refers = (packet.flags & VW_BY_REFERENCE) != 0;
        packet.payload_bytes = refers ? sizeof list : length;
        if (uint8_t *payload = library.reserve(packet)) {
            std::memset(payload, 0x11, packet.payload_bytes);
            std::memcpy(payload, list, refers ? sizeof list : 0);
            library.send(packet, payload);
        }
    }

    void receive_frame() {
        Frame frame{any_header(), near<EndpointKey>(input_, {remote_.id}),
                    near<EndpointKey>(input_, {hostile_[1]->id, hostile_[0]->id, receiver_.id})};
        const std::vector<uint8_t> payload(frame.packet.payload_bytes, 0x22);
        rig_.here.forwarding().receive(kTenant, kLink, frame, payload.data());
    }

    // Anywhere in the cursors and bells, or in the next header of a lane.
    void scribble(Library &library) {
        const vw_ring &lane = library.lanes[input_.ConsumeIntegralInRange(0, VW_LANES - 1)];
        uint8_t *place = input_.ConsumeBool() ? reinterpret_cast<uint8_t *>(&library.shared) +
                                                    input_.ConsumeIntegralInRange(0, 7) * sizeof(vw_cursor)
                                              : vw_ring_at(&lane, lane.position);
        input_.ConsumeData(place, sizeof(uint64_t));
    }

    void command(Library &library) try {
        Switch &forwarding = rig_.here.forwarding();
        const uint32_t qpn = any_qpn();
        switch (input_.ConsumeIntegralInRange(0, 4)) {
        case 0:
            return forwarding.remove_route(rig_.here.client(library.id), qpn);
        case 1:
            return forwarding.add_route(rig_.here.client(library.id),
                                        {qpn,
                                         input_.PickValueInArray<uint32_t>({IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD}),
                                         kPd,
                                         qpn,
                                         0,
                                         {input_.ConsumeIntegralInRange<EndpointKey>(0, 5)},
                                         any_qpn()});
        case 2:
            return rig_.here.set_endpoint(kTenant, library.id,
                                          {{}, input_.ConsumeBool() ? kMillisecond : 0, 0, input_.ConsumeBool()});
        case 3:
            return rig_.join_hosts();
        default:
            rig_.here.close_client(library.id);
        }
    } catch (const Refusal &) { // NOLINT(bugprone-empty-catch): its client has failed or closed
    }

    void act(Library &library) {
        const auto choice = input_.ConsumeIntegralInRange(0, 31);
        if (choice < 18) {
            write_packet(library);
        } else if (choice < 22) {
            receive_frame();
        } else if (choice < 28) {
            rig_.step(input_.ConsumeIntegral<uint8_t>() * 20 * kMicrosecond);
        } else if (choice < 30) {
            library.drain([](const vw_packet &, const uint8_t *) {});
        } else if (choice == 30) {
            scribble(library);
        } else {
            command(library);
        }
    }

    FuzzedDataProvider &input_;
    std::vector<uint8_t> read_only_ = std::vector<uint8_t>(kBytes);
    Rig rig_;
    std::array<Library *, 2> hostile_{&rig_.start(rig_.here, kBytes, kTenant, true),
                                      &rig_.start(rig_.here, kBytes, kTenant, true)};
    Library &remote_ = rig_.start(rig_.there, kBytes);
    Library &sender_ = rig_.start(rig_.here, kBytes, kOtherTenant);
    Library &receiver_ = rig_.start(rig_.here, kBytes, kOtherTenant);
};

} // namespace
} // namespace verbway::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    FuzzedDataProvider input(data, size);
    verbway::test::Attack(input).run();
    return 0;
}
