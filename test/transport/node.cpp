#include "node.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>

namespace verbway::test {

namespace {

constexpr uint32_t kSges = 2;
constexpr uint32_t kInlineBytes = 64;

// Two entries, so that every transfer crosses from one to the next.
void write_list(void *place, uint32_t offset, uint32_t length, uint32_t key) {
    const uint32_t first = length / 3;
    const vw_sge list[kSges] = {{kBase + offset, first, key}, {kBase + offset + first, length - first, key}};
    std::memcpy(place, list, sizeof list);
}

Qp &hosted(vw_qp *qp) {
    return *static_cast<Qp *>(qp);
}

void offer_steps(Qp &qp, bool &awake, vw_step (*step)(vw_qp *)) {
    while (awake) {
        awake = false;
        const vw_step result = step(&qp);
        awake = awake || result != VW_STEP_IDLE;
        if (result == VW_STEP_NO_ROOM) {
            return;
        }
    }
}

} // namespace

Qp::Qp(Node &owner, uint32_t number, ibv_qp_type kind) : vw_qp{}, node(owner) {
    transport = &node.transport;
    qpn = number;
    pd = own_receives.pd = kPd;
    type = kind;
    max_inline = kInlineBytes;
    window = VW_SWITCH_WINDOW_BYTES;
    send_entries_.resize(vw_queue_shape(&requester.queue, kDepth, kSges, sizeof(vw_request) + kInlineBytes));
    receive_entries_.resize(
        vw_queue_shape(&own_receives.queue, kDepth, kSges, sizeof(vw_receive) + kSges * sizeof(vw_sge)));
    requester.queue.entries = send_entries_.data();
    own_receives.queue.entries = receive_entries_.data();
    responder.receives = &own_receives;
    move_to(IBV_QPS_RESET);
}

void Qp::move_to(ibv_qp_state to) {
    ibv_qp_attr attr{};
    attr.qp_state = to;
    attr.en_sqd_async_notify = 1;
    vw_qp_change(this, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY);
}

void Qp::connect(uint32_t peer_qpn, uint32_t psn) {
    ibv_qp_attr attr{};
    attr.qp_state = IBV_QPS_RTS;
    attr.qp_access_flags = kRemoteAccess;
    attr.dest_qp_num = peer_qpn;
    attr.qkey = kQkey;
    attr.rq_psn = attr.sq_psn = psn;
    attr.timeout = 12;       // 33.6 ms
    attr.min_rnr_timer = 14; // 1.28 ms
    attr.retry_cnt = attr.rnr_retry = 7;
    vw_qp_change(this, &attr,
                 IBV_QP_STATE | IBV_QP_ACCESS_FLAGS | IBV_QP_DEST_QPN | IBV_QP_QKEY | IBV_QP_RQ_PSN | IBV_QP_SQ_PSN |
                     IBV_QP_TIMEOUT | IBV_QP_MIN_RNR_TIMER | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY);
}

void Qp::post(const Work &work) {
    if (outstanding() == kDepth) {
        std::abort();
    }
    vw_request *request = vw_requester_slot(this);
    *request = {};
    request->wr_id = requester.queue.posted;
    request->remote_address =
        type == IBV_QPT_UD ? uint64_t{work.remote_qpn} << 32 | work.address_handle : kBase + work.remote;
    request->operands = work.operands;
    request->length = work.length;
    request->key = work.key;
    request->immediate = work.immediate;
    request->opcode = work.opcode;
    request->flags = work.flags;
    if (work.opcode == IBV_WR_BIND_MW) {
        std::memcpy(request + 1, &work.bind, sizeof work.bind);
    } else if ((work.flags & IBV_SEND_INLINE) != 0) {
        std::memcpy(request + 1, &node.memory[work.local], work.length);
    } else {
        request->sge_count = kSges;
        write_list(request + 1, work.local, work.length, work.local_key);
    }
    vw_requester_post(this);
    requester_awake = true;
}

void Qp::post_receive(uint32_t offset, uint32_t length, uint32_t key) {
    vw_queue &queue = responder.receives->queue;
    auto *receive = static_cast<vw_receive *>(vw_queue_at(&queue, queue.posted));
    *receive = {queue.posted++, kSges};
    write_list(receive + 1, offset, length, key);
    vw_responder_posted(this);
}

Node::Node(const uint64_t &clock, size_t bytes, uint64_t seed) : now(clock), memory(bytes) {
    // A prime period, so that bytes from the wrong chunk differ.
    constexpr size_t kPeriod = 4093;
    uint8_t *start = memory.data();
    for (size_t offset = 0; offset < bytes && offset < kPeriod; ++offset) {
        seed = seed * 6364136223846793005ULL + 1;
        start[offset] = seed >> 56;
    }
    for (size_t filled = kPeriod; filled < bytes; filled *= 2) {
        std::memcpy(start + filled, start, std::min(filled, bytes - filled));
    }
    transport.counters = &counters;
    transport.last_writes = last_writes.data();
    vw_table_init(&transport.keys.table);
    add_region(kKey, 0, bytes, kAllAccess);
}

Node::~Node() {
    for (Qp &qp : qps) {
        vw_drop_kept(&qp);
    }
    vw_table_release(&transport.keys.table);
}

vw_key &Node::add_region(uint32_t key, uint32_t offset, size_t length, uint32_t access, uint32_t pd) {
    vw_key &region = keys.emplace_back();
    region.key = key;
    region.pd = pd;
    region.access = access;
    region.iova = kBase + offset;
    region.length = length;
    region.bytes = memory.data() + offset;
    vw_keys_add(&transport.keys, &region);
    return region;
}

vw_key &Node::add_window(uint32_t key, ibv_mw_type type) {
    vw_key &window = add_region(key, 0, 0, 0);
    window.window_type = type;
    return window;
}

uint64_t Node::word_at(size_t offset) const {
    uint64_t word;
    std::memcpy(&word, &memory[offset], sizeof word);
    return word;
}

void Node::take(const vw_packet &packet, const uint8_t *payload) {
    for (Qp &qp : qps) {
        if (qp.qpn != packet.destination_qpn) {
            continue;
        }
        if (packet.type == VW_DATAGRAM) {
            vw_take_datagram(&qp, &packet, reinterpret_cast<const vw_envelope *>(payload),
                             payload + sizeof(vw_envelope));
        } else if (vw_is_request(packet.type)) {
            vw_responder_take(&qp, &packet, payload);
        } else if (vw_is_answer(packet.type)) {
            vw_requester_take(&qp, &packet, payload);
        }
    }
}

void Node::work() {
    for (Qp &qp : qps) {
        if (qp.timer_at <= now) {
            qp.timer_at = UINT64_MAX;
            vw_requester_on_timer(&qp);
        }
        offer_steps(qp, qp.responder_awake, vw_responder_step);
        offer_steps(qp, qp.requester_awake, vw_requester_step);
    }
}

bool same_bytes(const Node &left, size_t left_offset, const Node &right, size_t right_offset, size_t length) {
    return std::memcmp(left.memory.data() + left_offset, right.memory.data() + right_offset, length) == 0;
}

bool all_succeeded(const std::vector<vw_completion> &completions, size_t count) {
    uint64_t id = 0;
    return completions.size() == count && std::ranges::all_of(completions, [&](const vw_completion &completion) {
               return completion.status == IBV_WC_SUCCESS && completion.wr_id == id++;
           });
}

} // namespace verbway::test

using verbway::test::hosted;

uint64_t vw_host_now(vw_qp *qp) {
    return hosted(qp).node.now;
}

void vw_host_set_timer(vw_qp *qp, uint64_t when) {
    hosted(qp).timer_at = std::min(hosted(qp).timer_at, when);
}

uint8_t *vw_host_reserve(vw_qp *qp, const vw_packet *packet) {
    return hosted(qp).node.reserve(*packet);
}

bool vw_host_send(vw_qp *qp, vw_packet *packet, uint8_t *payload) {
    return hosted(qp).node.send(*packet, payload);
}

bool vw_host_copy(vw_qp * /*qp*/, void *to, const void *from, uint32_t length) {
    if (length != 0) {
        std::memcpy(to, from, length);
    }
    return true;
}

bool vw_host_atomic(void *target, bool adds, vw_operands operands, uint64_t *found) {
    uint64_t &word = *static_cast<uint64_t *>(target);
    *found = word;
    word = adds ? word + operands.compare_add : word == operands.compare_add ? operands.swap : word;
    return true;
}

void vw_host_wake_requester(vw_qp *qp) {
    hosted(qp).requester_awake = true;
}

void vw_host_wake_responder(vw_qp *qp) {
    hosted(qp).responder_awake = true;
}

void vw_host_complete(vw_qp *qp, const vw_completion *completion) {
    (completion->is_receive ? hosted(qp).received : hosted(qp).sent).push_back(*completion);
}

void vw_host_raise(vw_qp *qp, ibv_event_type event) {
    hosted(qp).events.push_back(event);
}

void vw_host_changed(vw_qp *qp, vw_failure failure) {
    hosted(qp).failure = failure;
}
