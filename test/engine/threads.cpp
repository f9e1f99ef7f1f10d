// Built with ThreadSanitizer: traffic within and between engine threads, under control calls.
// It prints the number of transfers that it checked.
#include <cstdio>
#include <future>

#include "engine/engine.h"
#include "library.h"

namespace verbway::test {
namespace {

constexpr uint32_t kBytes = 200'000;
constexpr int kRounds = 30;
constexpr uint64_t kNow = 1; // for the libraries, so that a slow machine causes no timeout

void call(Engine &engine, TenantId tenant, const Job &job) {
    const auto done = std::make_shared<std::promise<void>>();
    engine.thread_of(tenant).post([&job, done](Shard &shard) {
        job(shard);
        done->set_value();
    });
    done->get_future().wait();
}

struct Side {
    Side(Engine &running, TenantId tenant, ClientId id)
        : engine(running), library(kNow, tenant, id, size_t{2} * kBytes) {}

    void connect(const Side &peer) {
        call(engine, library.tenant, [&](Shard &shard) {
            library.open(shard);
            library.connect(shard, library.id, IBV_QPT_RC, {peer.library.id}, peer.library.id);
        });
    }

    ~Side() {
        call(engine, library.tenant, [&](Shard &shard) {
            shard.close_client(library.id);
            shard.remove_endpoint(library.id);
        });
    }

    Engine &engine;
    Library library;
};

// Writes a pattern and reads it back, over a new connection each time.
int exchange(Engine &engine, TenantId from, TenantId to, ClientId first_id) {
    int correct = 0;
    for (int round = 0; round < kRounds; ++round) {
        Side a(engine, from, first_id + 2 * round);
        Side b(engine, to, a.library.id + 1);
        a.connect(b);
        b.connect(a);
        std::fill_n(a.library.memory.begin(), kBytes, round + 1);
        Qp &qp = a.library.qps.front();
        qp.post({IBV_WR_RDMA_WRITE, kBytes});
        qp.post({IBV_WR_RDMA_READ, kBytes, kBytes});
        call(engine, to, [](Shard &shard) { static_cast<void>(shard.counters()); });
        while (qp.sent.size() < 2) {
            a.library.serve();
            b.library.serve();
            std::this_thread::sleep_for(std::chrono::microseconds(round * 10)); // so that the engine sleeps too
        }
        correct += std::count(a.library.memory.begin(), a.library.memory.end(), round + 1) == 2L * kBytes ? 1 : 0;
    }
    return correct;
}

} // namespace
} // namespace verbway::test

int main() { // NOLINT(bugprone-exception-escape): an exception fails the test
    using verbway::test::exchange;
    verbway::Engine engine({3, {}}, [](const verbway::Event &event) {
        if (event.kind != verbway::Event::Kind::kBusy) {
            std::abort();
        }
    });
    auto within = std::async(std::launch::async, [&] { return exchange(engine, 1, 1, 1000); });
    auto forth = std::async(std::launch::async, [&] { return exchange(engine, 1, 2, 2000); });
    auto back = std::async(std::launch::async, [&] { return exchange(engine, 3, 1, 3000); });
    std::printf("%d\n", within.get() + forth.get() + back.get());
}
