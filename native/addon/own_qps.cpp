// The router's own QPs: those that try a device, and those that carry links. router/engine/nic.ts describes these
// calls.
#include "addon/nic.h"
#include "engine/link/rdma_stream.h"

namespace verbway::addon {

namespace {

ibv_sge range_of(const Napi::Value &value) {
    return {to_u64(field(value, "address")), u32(value, "length"), u32(value, "lkey")};
}

Napi::Value post_own_send(Binding & /*binding*/, const Info &info) {
    const auto wide = [&](const char *name) { return to_u64(field(info[1], name)); };
    ibv_sge range = range_of(info[1]);
    ibv_send_wr request{};
    request.sg_list = &range;
    request.num_sge = range.length != 0 ? 1 : 0;
    request.opcode = static_cast<ibv_wr_opcode>(wide("opcode"));
    request.send_flags = IBV_SEND_SIGNALED;
    request.imm_data = u32(info[1], "immediate");
    if (request.opcode == IBV_WR_ATOMIC_CMP_AND_SWP || request.opcode == IBV_WR_ATOMIC_FETCH_AND_ADD) {
        request.wr.atomic = {wide("remoteAddress"), wide("compareAdd"), wide("swap"), u32(info[1], "rkey")};
    } else {
        request.wr.rdma = {wide("remoteAddress"), u32(info[1], "rkey")};
    }
    ibv_send_wr *refused = nullptr;
    if (const int error = ibv_post_send(real<nic::Qp>(info[0]).get(), &request, &refused); error != 0) {
        throw Refusal(std::abs(error), "the device refused a send request");
    }
    return info.Env().Undefined();
}

Napi::Value post_own_receives(Binding & /*binding*/, const Info &info) {
    const auto qp = real<nic::Qp>(info[0]);
    ibv_sge range = range_of(info[1]);
    ibv_recv_wr request{0, nullptr, &range, range.length != 0 ? 1 : 0};
    ibv_recv_wr *refused = nullptr;
    for (uint32_t left = to_u32(info[2]); left != 0; --left) {
        if (const int error = ibv_post_recv(qp.get(), &request, &refused); error != 0) {
            throw Refusal(std::abs(error), "the device refused a receive");
        }
    }
    return info.Env().Undefined();
}

Napi::Value poll_own_cq(Binding & /*binding*/, const Info &info) {
    ibv_wc found{};
    if (ibv_poll_cq(real<nic::Cq>(info[0]).get(), 1, &found) != 1) {
        return info.Env().Undefined();
    }
    return object_of(info.Env(), {{"status", found.status},
                                  {"vendorError", found.vendor_err},
                                  {"length", found.byte_len},
                                  {"immediate", (found.wc_flags & IBV_WC_WITH_IMM) != 0 ? found.imm_data : 0}});
}

Napi::Value make_link_stream(Binding & /*binding*/, const Info &info) {
    const link::RdmaChannel channel{
        real<nic::Qp>(field(info[0], "qp")),
        real<nic::Cq>(field(info[0], "cq")),
        map_arena(to_fd(field(info[0], "fd")), uint64_t{2} * link::RdmaChannel::kRingBytes).bytes,
        u32(info[0], "lkey"),
        u32(info[0], "peerRkey"),
        u32(info[0], "maxInlineData")};
    // The stream takes it all, since JavaScript may keep the maker for long.
    const auto make = [box = std::make_shared<link::RdmaChannel>(channel)](Loop &loop, Descriptor socket) {
        if (!box->qp) {
            throw Refusal(EINVAL, "the QP carries another link");
        }
        return std::make_unique<link::RdmaStream>(loop, std::exchange(*box, {}), std::move(socket));
    };
    return Napi::External<link::StreamMaker>::New(info.Env(), new link::StreamMaker(make),
                                                  [](Napi::Env /*env*/, link::StreamMaker *dying) { delete dying; });
}

} // namespace

void define_own_qp_calls(Binding &binding, Napi::Object &calls) {
    using link::RdmaChannel;
    binding.define(calls, "postSend", post_own_send);
    binding.define(calls, "postReceives", post_own_receives);
    binding.define(calls, "poll", poll_own_cq);
    binding.define(calls, "linkStream", make_link_stream);
    binding.define(calls, "addressOf", [](Binding & /*self*/, const Info &info) {
        return Napi::BigInt::New(info.Env(),
                                 uint64_t{reinterpret_cast<uintptr_t>(info[0].As<Napi::Uint8Array>().Data())});
    });
    calls["linkShape"] = object_of(
        calls.Env(),
        {{"bytes", 2 * RdmaChannel::kRingBytes}, {"sends", RdmaChannel::kSends}, {"receives", RdmaChannel::kReceives}});
}

} // namespace verbway::addon
