// What the fuzzers share.
#pragma once

#include <fuzzer/FuzzedDataProvider.h>

#include <cstdio>
#include <cstdlib>

#include "abi/packet.h"

namespace verbway::test {

inline void require(bool condition, const char *promise) {
    if (!condition) {
        std::fprintf(stderr, "broken: %s\n", promise);
        std::abort();
    }
}

// Mostly one of `likely`, sometimes just beside one, and now and then anything.
template <typename T> T near(FuzzedDataProvider &input, std::initializer_list<T> likely) {
    const auto choice = input.ConsumeIntegral<uint8_t>();
    const T value = likely.begin()[choice % likely.size()];
    return choice < 208   ? value
           : choice < 244 ? value + input.ConsumeIntegralInRange(-8, 8)
                          : input.ConsumeIntegral<T>();
}

// The fields of a header that do not depend on its QP or its memory.
inline vw_packet any_packet(FuzzedDataProvider &input) {
    vw_packet packet{};
    packet.type = near<uint8_t>(input, {VW_WRITE, VW_WRITE, VW_SEND, VW_READ, VW_COMPARE_SWAP, VW_FETCH_ADD,
                                        VW_DATAGRAM, VW_ACK, VW_RESPONSE, VW_NAK});
    packet.flags = near<uint8_t>(input, {0, 0, VW_RESTART, VW_WITH_IMMEDIATE, VW_WITH_INVALIDATE, VW_BY_REFERENCE});
    packet.code = near<uint8_t>(input, {0, VW_NAK_SEQUENCE, VW_NAK_NOT_READY, VW_NAK_LOST, VW_NAK_CREDIT});
    packet.message_bytes = near<uint32_t>(input, {8, 8, 0, 100, VW_MTU_BYTES, VW_CHUNK_BYTES, VW_CHUNK_BYTES + 8});
    packet.offset = near<uint32_t>(input, {0, 0, 0, 0, VW_CHUNK_BYTES});
    const uint32_t fitting = vw_is_atomic(packet.type) ? sizeof(vw_operands) : vw_chunk_bytes(&packet);
    packet.payload_bytes = std::min(near<uint32_t>(input, {fitting}), VW_CHUNK_BYTES);
    return packet;
}

} // namespace verbway::test
