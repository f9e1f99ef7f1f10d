// One process: its rings, its objects, and the memory access that its library does for the engine.
#pragma once

#include <functional>
#include <unordered_map>

#include "engine/channel.h"
#include "engine/endpoint.h"
#include "engine/fifo.h"
#include "engine/keys.h"
#include "engine/limits.h"
#include "engine/list.h"
#include "engine/requests.h"
#include "engine/system.h"
#include "engine/work_queue.h"

namespace verbway {

class QueuePair;
class Shard;
namespace nic {
class Offload;
}

// The owner of a qos::Flow.
class Sender {
public:
    // Uses a turn that the scheduler gave.
    virtual qos::Outcome serve(const qos::Grant &grant, qos::Usage &usage) = 0;

protected:
    ~Sender() = default;
};

// What to do with the library's answer to a fetch or an atomic.
struct Expected {
    enum class Use : uint8_t { kRequest, kRead, kRepeatedRead, kAtomic };
    QueuePair *qp;        // null once cancelled
    SendRequest *request; // kRequest only
    uint32_t psn;
    uint32_t length;
    Use use;
    uint64_t position = 0; // of its record's end; Client fills it in
};

class Client : private Task, private Timer {
public:
    Client(Shard &owner, Endpoint &device, ClientId client, ClientMemory memory);
    ~Client() override;

    // Control calls (client_objects.cpp). Shard::client has caught up with the rings before each.
    void set_address_handle(uint32_t handle, uint32_t pd, const Route &route);
    void remove_address_handle(uint32_t handle);
    void create_srq(const SrqSpec &spec);
    uint32_t modify_srq(uint32_t srq_id, std::optional<uint32_t> max_wr, std::optional<uint32_t> limit);
    void destroy_srq(uint32_t srq_id);
    void create_qp(const QpSpec &spec);
    QueuePair &qp(uint32_t qpn);
    void destroy_qp(uint32_t qpn);
    // Its queues on the host's device.
    nic::Offload &offload();
    // Calls `done` once the library has served everything queued so far, or never will.
    void settle(std::function<void()> done);

    // The rings (client.cpp, client_submit.cpp). Those that return bool say whether there was work.
    bool serve();
    bool take_submissions(uint32_t most = UINT32_MAX);
    void activate();
    [[nodiscard]] Nanoseconds last_busy() const { return last_busy_; }
    // Stops serving it at the end of this round. `reason` is a literal.
    void fail(const char *reason);
    [[nodiscard]] const char *failure() const { return failure_; }
    // Its process has gone: what it had begun to serve counts as served.
    void pass_begun_work() { pass_marks(__atomic_load_n(&shared_.work_begun, __ATOMIC_RELAXED)); }
    void shut_down();

    // Wake-ups (client_waking.cpp).
    void publish();
    // Asks the library for a wake-up. False if there is work after all.
    bool park();
    // Its library has work, and last waited on the CPU that the engine is using.
    [[nodiscard]] bool waits_for_cpu() const;
    // From now on a posted receive wakes the engine. Until then it is read when a message needs it.
    void watch_receives();
    // The next record is for a one-sided operation, which the application has no reason to poll for.
    void expect_no_poll() { unpolled_until_ = work_.end() + 1; }

    // Work for the library (client_memory.cpp).
    void complete(vw_completion completion, uint16_t flags);
    void raise(uint32_t event_type, uint32_t object);
    // True if the library has copies to make, false if the bytes are already in place.
    bool store(std::span<const Piece> pieces, const uint8_t *bytes, bool direct, uint32_t qpn, uint16_t flags);
    void fetch(std::span<const Piece> pieces, const Expected &expected);
    void atomic(uint64_t address, uint32_t opcode, const AtomicOperands &operands, const Expected &expected);
    // Calls Responder::on_served once the library has served everything queued so far.
    void mark(QueuePair &qp, uint32_t psn);
    [[nodiscard]] uint64_t work_position() const { return work_.end(); }
    void cancel_request_fetches(const QueuePair &qp);
    void cancel_responses(const QueuePair &qp);

    // Flow control.
    [[nodiscard]] bool can_fetch() const {
        return fetch_bytes_ < limits::kFetchBytes && expected_.size() < limits::kFetches;
    }
    [[nodiscard]] bool can_store() const { return work_.backlog() < limits::kBacklogPauseBytes; }
    [[nodiscard]] bool overloaded() const {
        return work_.overflowing() && (work_.backlog() > limits::kBacklogRefuseBytes ||
                                       endpoint.tenant.held_bytes > limits::kTenantRefuseBytes);
    }
    [[nodiscard]] bool stalled() const;
    void wait_to_fetch(QueuePair &qp);
    void wait_to_store(QueuePair &qp);

    template <typename Request> void free_request(Request *request) { release(request, request->allocated); }

    Shard &shard;
    Endpoint &endpoint;
    const ClientId id;
    KeyTable keys;
    uint32_t sending_qps = 0; // with something in their send queue
    ListNode<Client> active{this};
    ListNode<Client> failing{this};

private:
    struct AddressHandle {
        uint32_t pd;
        Route route;
    };
    struct Mark {
        uint64_t position;
        QueuePair *qp; // null once cancelled
        uint32_t psn;
    };
    struct Settling {
        uint64_t position;
        std::function<void()> done;
    };

    void on_ready(uint32_t events) override;
    void on_timer() override { activate(); }
    bool take_replies();
    void take_reply(const vw_record &header, const uint8_t *record);
    void take_store_fault(const vw_record &header, const uint8_t *record);
    void pass_marks(uint64_t served);
    void finish_settling(uint64_t served);
    bool wake_waiters();
    Nanoseconds wake_library_at();
    void wake_library();
    [[nodiscard]] uint32_t wake_reasons() const;
    void count_send();
    void end_nap(bool found_work);
    [[nodiscard]] bool expects_poll() const;
    [[nodiscard]] bool about_to_answer() const;

    void take_submission(const vw_record &header, const uint8_t *record);
    void take_send(const vw_record &header, const uint8_t *record);
    void take_receive(const vw_record &header, const uint8_t *record);
    QueuePair *find_qp(uint32_t qpn);
    SharedReceiveQueue &srq(uint32_t srq_id);
    void *allocate(size_t bytes);
    void release(void *block, size_t bytes);

    void *append(uint16_t type, uint16_t flags, size_t bytes);
    void expect(Expected expected);

    ClientMemory memory_;
    vw_shared &shared_;
    vw_ring submit_{};
    vw_ring reply_{};
    WorkQueue work_;
    const char *failure_ = nullptr;
    bool parked_ = false;
    uint32_t bells_armed_ = 0;

    Nanoseconds last_busy_ = 0;
    Nanoseconds unserved_since_ = 0; // the library has had work, and served none, since then
    uint64_t served_ = 0;            // the library's cursor, as far as it has been acted on
    uint64_t urgent_until_ = 0;      // somebody waits for the records before this position

    uint64_t unpolled_until_ = 0; // and only the progress thread is sure to serve these
    bool polls_ = false;          // it has polled since its progress thread was last needed
    bool watches_receives_ = false;
    uint32_t sends_in_a_row_ = 0; // since its work cursor last moved
    Nanoseconds last_send_at_ = 0;
    Nanoseconds streaming_until_ = 0;
    Nanoseconds nap_start_ = kNever;
    Nanoseconds no_naps_until_ = 0;

    Fifo<Expected> expected_;
    uint32_t fetch_bytes_ = 0;
    Fifo<Mark> marks_;
    std::vector<Settling> settling_;
    List<QueuePair> fetch_waiters_;
    List<QueuePair> store_waiters_;

    std::unordered_map<uint32_t, AddressHandle> address_handles_;
    std::unordered_map<uint32_t, SharedReceiveQueue> srqs_;
    std::unordered_map<uint32_t, std::unique_ptr<QueuePair>> qps_;
    QueuePair *recent_qp_ = nullptr;
    std::unique_ptr<nic::Offload> offload_;
};

} // namespace verbway
