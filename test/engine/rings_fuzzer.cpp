// A hostile library and a hostile peer host against one shard. Beyond the sanitizers, it checks that
// the engine asks only for registered memory, frees all that it held, and spares a bystander.
#include <fuzzer/FuzzedDataProvider.h>

#include "rig.h"

namespace verbway::test {
namespace {

constexpr uint32_t kMemoryBytes = 2 * limits::kChunkBytes + 4096;
constexpr uint32_t kWindowKey = 0x7700;
constexpr uint32_t kQps = 8; // 2 to 9: RC, UC and UD pairs, and an RC pair whose far end is remote

void require(bool condition) {
    if (!condition) {
        std::abort();
    }
}

// Mapping rings for every input would take most of the time.
ClientWiring &wiring_of(ClientId id) {
    static std::array<ClientWiring, 3> wirings{make_client_wiring(), make_client_wiring(), make_client_wiring()};
    return wirings[id - 1];
}

class Run final : Surroundings {
public:
    Run(const uint8_t *data, size_t size) : input_(data, size) {
        for (ClientId id = 1; id <= 3; ++id) {
            ClientMemory &rings = wiring_of(id).engine;
            std::memset(rings.bytes.get(), 0, sizeof(vw_shared));
            shard_.open_client(id == 3 ? kTenant + 1 : kTenant, id, id,
                               {rings.bytes, ClientSocket(dup(rings.doorbell.get()))});
            Process &process = processes_.emplace_back(shard_, id, rings.bytes.get(), -1, id == 3 ? 64 : kMemoryBytes);
            Client &client = process.client();
            client.keys.add_region(process.region(id != 3 && input_.ConsumeBool()));
            client.keys.add_window(kWindowKey, kPd, id == 1 ? IBV_MW_TYPE_1 : IBV_MW_TYPE_2);
            client.set_address_handle(1, kPd, {{id % 2 + 1}});
            client.create_srq({1, kPd, 8, 4});
        }
        for (uint32_t qpn = 2; qpn < 2 + kQps; ++qpn) {
            const uint32_t type = IBV_QPT_RC + (qpn / 2 - 1) % 3;
            owner(qpn).client().create_qp({qpn, type, kPd, qpn == 3 && input_.ConsumeBool() ? 1U : 0U, 16, 16});
            owner(qpn).client().qp(qpn).modify(connection(qpn));
        }
        processes_[2].client().create_qp({2, IBV_QPT_RC, kPd, 0, 1, 1});
        processes_[2].client().qp(2).modify(connection_to({3}, 2));
    }

    void play() {
        const Tenant &tenant = processes_[0].client().endpoint.tenant;
        while (input_.remaining_bytes() != 0) {
            try {
                act();
            } catch (const Refusal &) {
                continue; // the client has failed, or the object is gone
            }
        }
        for (int count = 0; count < 8; ++count) {
            step(kMillisecond);
        }
        Process &bystander = processes_[2];
        require(bystander.memory == std::vector<uint8_t>(64));

        shard_.close_client(1);
        shard_.close_client(2);
        require(tenant.held_bytes == 0);
        bystander.memory[0] = 1;
        bystander.post({2, IBV_WR_RDMA_WRITE, 0, 1, 1});
        for (int count = 0; count < 8; ++count) {
            step(kMillisecond);
        }
        require(bystander.memory[1] == 1 && bystander.completions.size() == 1);
    }

private:
    void report(Event /*event*/) override {}
    Process &owner(uint32_t qpn) { return processes_[qpn % 2]; }
    static QpChange connection(uint32_t qpn) { return connection_to({2 - qpn % 2, qpn >= 8 ? kLink : 0}, qpn ^ 1); }

    // Mostly plausible, so that inputs get past the first check.
    template <typename T> T usually(T plausible) { return pick(15) == 15 ? input_.ConsumeIntegral<T>() : plausible; }
    uint32_t pick(uint32_t most) { return input_.ConsumeIntegralInRange<uint32_t>(0, most); }
    uint32_t key() { return usually(pick(3) == 3 ? kWindowKey : kKey); }
    uint64_t address() { return usually(kBase + pick(255) * 8); }
    uint32_t length() { return pick(3) == 3 ? usually(pick(kMemoryBytes)) : 8; }

    template <typename T> static void append(std::vector<uint8_t> &bytes, const T &value, size_t skip = 0) {
        const auto *start = reinterpret_cast<const uint8_t *>(&value);
        bytes.insert(bytes.end(), start + skip, start + sizeof(value));
    }

    void append_sges(std::vector<uint8_t> &body, uint32_t count) {
        while (count-- != 0) {
            append(body, vw_sge{address(), length(), key()});
        }
    }

    void post_send(uint32_t qpn) {
        const auto flags = static_cast<uint16_t>(usually(pick(15)));
        const bool carried = (flags & IBV_SEND_INLINE) != 0;
        const auto count = static_cast<uint8_t>(carried ? 0 : pick(3));
        const auto bytes = static_cast<uint16_t>(carried ? pick(64) : 0);
        vw_send wr{{}, 0, qpn, static_cast<uint8_t>(pick(16)), usually(count), bytes, key(), key(), {address()}, 1, 2};
        if (qpn / 2 == 3) {
            wr.to.datagram = {usually(1U), usually(qpn ^ 1)};
            wr.rkey = usually(0U);
        }
        std::vector<uint8_t> body;
        append(body, wr, sizeof(vw_record));
        append_sges(body, count);
        if (wr.opcode == IBV_WR_BIND_MW) {
            append(body, vw_bind{address(), length(), key(), key(), pick(63), 1 + pick(1)});
        }
        body.resize(body.size() + bytes);
        owner(qpn).submit(VW_SUBMIT_SEND, flags, body.data(), body.size());
    }

    void post_receive(uint32_t qpn) {
        const bool shared = pick(3) == 3;
        const uint32_t count = pick(3);
        std::vector<uint8_t> body;
        append(body, vw_recv{{}, 0, shared ? 1 : qpn, usually(count)}, sizeof(vw_record));
        append_sges(body, count);
        owner(qpn).submit(shared ? VW_SUBMIT_SRQ_RECV : VW_SUBMIT_RECV, 0, body.data(), body.size());
    }

    void inject_packet(uint32_t qpn) {
        Packet packet{};
        packet.type = static_cast<PacketType>(pick(10));
        packet.flags = static_cast<uint8_t>(pick(31));
        packet.code = static_cast<uint8_t>(pick(8));
        packet.source = 2 - qpn % 2;
        packet.destination = usually(owner(qpn).id);
        packet.source_qpn = qpn ^ 1;
        packet.destination_qpn = usually(qpn);
        packet.psn = usually(*connection(qpn).send_psn + pick(7));
        packet.message_bytes = length();
        packet.offset = usually(pick(2) * limits::kChunkBytes);
        packet.payload_bytes = std::min(usually(packet.message_bytes - packet.offset + pick(1) * 8), kMaxPacketPayload);
        packet.key = packet.type == PacketType::kDatagram ? 0 : key();
        packet.address = address();
        packet.immediate = key();
        shard_.receive(kTenant, packet, std::vector<uint8_t>(packet.payload_bytes).data());
    }

    void write_garbage(Process &process) {
        const auto type = static_cast<uint16_t>(pick(40));
        const std::vector<uint8_t> body = input_.ConsumeBytes<uint8_t>(pick(160));
        vw_shared &shared = process.shared();
        if (const uint32_t kind = pick(4); kind == 0) {
            process.submit(type, static_cast<uint16_t>(pick(UINT16_MAX)), body.data(), body.size());
        } else if (kind == 1) {
            process.reply(type, static_cast<uint16_t>(pick(1)), body.data(), body.size());
        } else {
            vw_cursor &cursor = kind == 2   ? shared.submit.produced
                                : kind == 3 ? shared.reply.produced
                                            : shared.work.consumed;
            cursor.position += usually(uint64_t{pick(32)} * 8);
            process.stopped = true; // it could not follow its own rings any more
        }
    }

    void command(uint32_t qpn) {
        Client &client = owner(qpn).client();
        if (const uint32_t kind = pick(5); kind == 0) {
            client.destroy_qp(qpn);
        } else if (kind == 1) {
            client.keys.remove(key());
        } else if (kind == 2) {
            client.modify_srq(1, std::nullopt, pick(8));
        } else {
            QpChange change = connection(qpn);
            change.state = pick(IBV_QPS_ERR);
            change.rnr_retry = change.retry_count = pick(7);
            change.notify_drained = true;
            client.qp(qpn).modify(change);
        }
    }

    void step(Nanoseconds elapsed) {
        shard_.set_time(shard_.now() + elapsed);
        shard_.run_round();
        for (Process &process : processes_) {
            process.serve();
        }
    }

    void act() {
        const uint32_t qpn = 2 + pick(kQps - 1);
        const uint32_t action = pick(15);
        if (action < 5) {
            post_send(qpn);
        } else if (action < 7) {
            post_receive(qpn);
        } else if (action < 9) {
            inject_packet(qpn);
        } else if (action < 12) {
            step(action == 9 ? 150 * kMillisecond : kMicrosecond);
        } else if (action == 12) {
            command(qpn);
        } else if (action == 13) {
            write_garbage(owner(qpn));
        } else if (action == 14) {
            owner(qpn).unmapped_from = pick(kMemoryBytes);
        } else {
            shard_.run_round(); // with the libraries held back
        }
    }

    FuzzedDataProvider input_;
    Shard shard_{*this, kMillisecond};
    std::deque<Process> processes_;
};

} // namespace
} // namespace verbway::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    verbway::test::Run(data, size).play();
    return 0;
}
