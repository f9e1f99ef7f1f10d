// A peer's byte stream, cut anywhere, against a plain parser of the whole. What the engine does with
// the packets is rings_fuzzer.cpp's subject.
#include <vector>

#include "../transport/fuzzing.h"
#include "engine/link/frame_reader.h"

namespace verbway::test {
namespace {

using Bytes = std::vector<uint8_t>;
constexpr size_t kMaxStreamBytes = 3 * link::FrameReader::kWindowBytes;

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
        vw_packet packet{};
        packet.type = VW_SEND + choice % 12;
        packet.psn = parts;
        packet.payload_bytes = input.ConsumeIntegralInRange<uint32_t>(0, choice < 8 ? 200 : VW_CHUNK_BYTES + 8);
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
    while (!parsed.malformed && at + sizeof(Frame) <= stream.size()) {
        vw_packet packet;
        std::memcpy(&packet, &stream[at], sizeof packet);
        parsed.malformed = (packet.payload_bytes > VW_CHUNK_BYTES && link::stripe_of(packet) == 0) ||
                           !link::is_frame_type(packet.type);
        const size_t next =
            at + sizeof(Frame) + (link::stripe_of(packet) != 0 ? 0 : (size_t{packet.payload_bytes} + 7) / 8 * 8);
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
    const auto check = [&](const Frame &frame, const uint8_t *payload) {
        require(delivered < expected.frames.size(), "no frame is made up");
        const uint8_t *sent = &stream[expected.frames[delivered]];
        require(std::memcmp(sent, &frame, sizeof frame) == 0 &&
                    std::memcmp(sent + sizeof frame, payload,
                                link::stripe_of(frame.packet) != 0 ? 0 : frame.packet.payload_bytes) == 0,
                "a frame arrives as it was sent");
        ++delivered;
        return true;
    };

    link::FrameReader reader;
    const char *fault = nullptr;
    for (size_t at = 0; at < stream.size() && fault == nullptr;) {
        const std::span<uint8_t> space = reader.space();
        require(!space.empty(), "there is always space to read into");
        const size_t most = std::min(space.size(), stream.size() - at);
        const size_t bytes = most - input.ConsumeIntegralInRange<size_t>(0, most - 1);
        std::memcpy(space.data(), &stream[at], bytes);
        at += bytes;
        fault = reader.accept(bytes, check);
    }
    require(delivered == expected.frames.size() && (fault != nullptr) == expected.malformed,
            "the stream ends as it would whole");
}

} // namespace
} // namespace verbway::test

extern "C" int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size) {
    verbway::test::play(FuzzedDataProvider(data, size));
    return 0;
}
