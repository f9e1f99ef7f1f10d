// A network between the rig's two hosts, with a rate and a delay on the simulated clock, and an endless queue.
#pragma once

#include "rig.h"

namespace verbway::test {

class Path {
public:
    Path(Rig &rig, double bytes_per_ns, Nanoseconds round_trip)
        : round_trip(round_trip), rig_(rig), bytes_per_ns_(bytes_per_ns) {
        for (Shard *shard : {&rig.here, &rig.there}) {
            const size_t side = shard == &rig.there ? 1 : 0;
            static_cast<link::Link *>(shard->forwarding().link(kLink))
                ->connect(std::make_unique<End>(*this, ways_[side], ways_[1 - side]));
        }
        rig.each_step = [this] {
            for (Way &way : ways_) {
                way.reader->on_readable();
            }
        };
        rig.run_for(5 * round_trip + kMillisecond, kMillisecond);
    }

    Path(const Path &) = delete;
    Path &operator=(const Path &) = delete;
    ~Path() {
        rig_.each_step = nullptr;
        rig_.here.forwarding().set_link(kLink, nullptr);
        rig_.there.forwarding().set_link(kLink, nullptr);
    }

    Nanoseconds round_trip;
    uint64_t bytes_sent = 0; // both ways

private:
    struct Piece {
        Nanoseconds arrives;
        std::vector<uint8_t> bytes;
    };
    struct Way {
        std::deque<Piece> pieces;
        Nanoseconds free_at = 0;
        link::Stream::Owner *reader = nullptr;
    };

    struct End final : link::Stream {
        End(Path &whole, Way &outward, Way &inward) : path(whole), out(outward), in(inward) {}
        void start(Owner &owner) override { in.reader = &owner; }
        void push() override {}
        [[nodiscard]] size_t unacknowledged() const override { return 0; }

        size_t write(link::ConstBytes head, link::ConstBytes body, bool /*more*/) override {
            for (const link::ConstBytes bytes : {head, body}) {
                out.free_at = std::max(out.free_at, path.rig_.now) +
                              static_cast<Nanoseconds>(static_cast<double>(bytes.size()) / path.bytes_per_ns_);
                out.pieces.push_back({out.free_at + path.round_trip / 2, {bytes.begin(), bytes.end()}});
                path.bytes_sent += bytes.size();
            }
            return head.size() + body.size();
        }

        size_t read(std::span<uint8_t> into) override {
            size_t total = 0;
            while (total < into.size() && !in.pieces.empty() && in.pieces.front().arrives <= path.rig_.now) {
                std::vector<uint8_t> &bytes = in.pieces.front().bytes;
                const auto taken = static_cast<ptrdiff_t>(std::min(bytes.size(), into.size() - total));
                std::copy_n(bytes.begin(), taken, into.subspan(total).begin());
                bytes.erase(bytes.begin(), bytes.begin() + taken);
                total += taken;
                if (bytes.empty()) {
                    in.pieces.pop_front();
                }
            }
            return total;
        }

        Path &path;
        Way &out;
        Way &in;
    };

    Rig &rig_;
    const double bytes_per_ns_;
    std::array<Way, 2> ways_;
};

} // namespace verbway::test
