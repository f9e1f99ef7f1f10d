// A peer's byte stream, cut anywhere, against a plain parser of the whole. What the engine does with
// the packets is rings_fuzzer.cpp's subject.
#include <fuzzer/FuzzedDataProvider.h>

#include <cstdlib>
#include <vector>

#include "engine/link/frame_reader.h"

namespace verbway::test {
namespace {

using Bytes = std::vector<uint8_t>;
constexpr size_t kMaxStreamBytes = 3 * link::FrameReader::kWindowBytes;

void require(bool condition) {
    if (!condition) {
        std::abort();
    }
}

// Short inputs must reach long streams, so payloads are generated; raw bytes go in between.
Bytes make_stream(FuzzedDataProvider &input) {
    Bytes stream(link::kGreeting.begin(), link::kGreeting.end());
    if (input.ConsumeIntegral<uint8_t>() == 1) {
        stream.resize(input.ConsumeIntegralInRange<size_t>(0, stream.size()));
    }
    for (auto parts = input.ConsumeIntegral<uint8_t>(); parts > 0 && stream.size() < kMaxStreamBytes; --parts) {
        const auto choice = input.ConsumeIntegralInRange<uint32_t>(0, 15);
        if (choice == 15) {
            const Bytes raw = input.ConsumeBytes<uint8_t>(input.ConsumeIntegral<uint8_t>());
            stream.insert(stream.end(), raw.begin(), raw.end());
            continue;
        }
        Packet packet{};
        packet.type = static_cast<PacketType>(1 + choice % 10);
        packet.psn = parts;
        packet.payload_bytes = input.ConsumeIntegralInRange<uint32_t>(0, choice < 8 ? 200 : kMaxPacketPayload + 8);
        const size_t start = stream.size();
        stream.resize(start + link::frame_bytes(packet.payload_bytes));
        std::memset(&stream[start], parts, stream.size() - start);
        std::memcpy(&stream[start], &packet, sizeof packet);
    }
    return stream;
}

struct Parsed {
    std::vector<size_t> frames; // where each whole frame starts
    bool malformed = false;
};

Parsed parse_whole(const Bytes &stream) {
    Parsed parsed;
    size_t at = link::kGreeting.size();
    parsed.malformed = stream.size() >= at && std::memcmp(stream.data(), link::kGreeting.data(), at) != 0;
    while (!parsed.malformed && at + sizeof(Packet) <= stream.size()) {
        Packet packet;
        std::memcpy(&packet, &stream[at], sizeof packet);
        parsed.malformed =
            packet.payload_bytes > kMaxPacketPayload || packet.type == PacketType{} || packet.type > PacketType::kNak;
        const size_t next = at + sizeof packet + (size_t{packet.payload_bytes} + 7) / 8 * 8;
        if (!parsed.malformed && next <= stream.size()) {
            parsed.frames.push_back(at);
        }
        at = next;
    }
    return parsed;
}

void play(FuzzedDataProvider input) {
    const Bytes stream = make_stream(input);
    const Parsed expected = parse_whole(stream);
    size_t delivered = 0;
    const auto check = [&](const Packet &packet, const uint8_t *payload) {
        require(delivered < expected.frames.size());
        const uint8_t *frame = &stream[expected.frames[delivered++]];
        require(std::memcmp(frame, &packet, sizeof packet) == 0);
        require(std::memcmp(frame + sizeof packet, payload, packet.payload_bytes) == 0);
    };

    link::FrameReader reader;
    const char *fault = nullptr;
    for (size_t at = 0; at < stream.size() && fault == nullptr;) {
        const std::span<uint8_t> space = reader.space();
        require(!space.empty());
        const size_t most = std::min(space.size(), stream.size() - at);
        const size_t bytes = most - input.ConsumeIntegralInRange<size_t>(0, most - 1);
        std::memcpy(space.data(), &stream[at], bytes);
        at += bytes;
        fault = reader.accept(bytes, check);
    }
    require(delivered == expected.frames.size() && (fault != nullptr) == expected.malformed);
}

} // namespace
} // namespace verbway::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    verbway::test::play(FuzzedDataProvider(data, size));
    return 0;
}
