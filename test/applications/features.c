// Tries each row of the feature table in docs/compatibility.md, in a process of its own, and prints
// "ROW: yes" if it worked, "ROW: no" if it was refused with EOPNOTSUPP, else "ROW: broken".
#include "loopback.h"
#include <fcntl.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { BYTES = 2000, REFUSED = 3, WITH_ATOMIC_WRITE = 1 << 12 };

#define CONNECT(...) connect_loopback((struct peer_options){__VA_ARGS__})
#define UNLESS_REFUSED(worked) ((worked) ? (void)0 : errno == EOPNOTSUPP ? _exit(REFUSED) : FAIL("%s: %m", #worked))

static void send_across(size_t offset) {
    post_receive(&far, 0, 0, BYTES + GRH_BYTES);
    post(&near, IBV_WR_SEND, 0, BYTES, 0);
    succeeded(&near);
    CHECK_EQ(succeeded(&far).byte_len, BYTES + offset);
    CHECK(has_pattern(far.memory + offset, BYTES, 1));
}

static void write_across(void) {
    post_receive(&far, 0, 0, 0);
    post(&near, IBV_WR_RDMA_WRITE_WITH_IMM, 0, BYTES, 0);
    succeeded(&near);
    CHECK(succeeded(&far).wc_flags & IBV_WC_WITH_IMM);
    CHECK(has_pattern(far.memory, BYTES, 1));
}

static void write_through(uint32_t rkey, uint64_t address) {
    near.remote.rkey = rkey;
    near.remote.address = address;
    write_across();
}

static void rc(void) {
    CONNECT(.type = IBV_QPT_RC);
    post(&near, IBV_WR_RDMA_READ, BYTES, BYTES, 0);
    succeeded(&near);
    CHECK(has_pattern(near.memory + BYTES, BYTES, 2));
    write_across();
    send_across(0);
}

static void uc(void) {
    CONNECT(.type = IBV_QPT_UC);
    write_across();
    send_across(0);
}

static void ud(void) {
    CONNECT(.type = IBV_QPT_UD);
    send_across(GRH_BYTES);
}

static void multicast(void) {
    const union ibv_gid group = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};
    CONNECT(.type = IBV_QPT_UD);
    UNLESS_REFUSED(ibv_attach_mcast(far.qp, &group, 0) == 0);
    CHECK((near.ah = ibv_create_ah(near.pd, &(struct ibv_ah_attr){.is_global = 1, .port_num = 1, .grh.dgid = group})));
    near.remote.qp_number = 0xffffff;
    send_across(GRH_BYTES);
}

static void atomics(void) {
    CONNECT(0);
    uint64_t *target = memset(far.memory, 0, sizeof *target);
    post(&near, IBV_WR_ATOMIC_FETCH_AND_ADD, 0, 8, 0);
    succeeded(&near);
    CHECK_EQ(*target, 1);
    post(&near, IBV_WR_ATOMIC_CMP_AND_SWP, 0, 8, 0);
    succeeded(&near);
    CHECK(*target == 0 && *(uint64_t *)near.memory == 1);
}

static struct ibv_qp *create_qp(enum ibv_qp_type type, uint64_t operations) {
    struct ibv_qp_init_attr_ex wanted = {.send_cq = near.cq,
                                         .recv_cq = near.cq,
                                         .cap = {1, 1, 1, 1, 0},
                                         .qp_type = type,
                                         .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
                                         .pd = near.pd,
                                         .send_ops_flags = operations};
    return ibv_create_qp_ex(near.context, &wanted);
}

static void write_by_builder(uint64_t operation) {
    CONNECT(0);
    UNLESS_REFUSED(create_qp(IBV_QPT_RC, operation));
    CONNECT(.send_ops = operation);
    struct ibv_qp_ex *qp = ibv_qp_to_qp_ex(near.qp);
    ibv_wr_start(qp);
    qp->wr_flags = IBV_SEND_SIGNALED;
    if (operation == WITH_ATOMIC_WRITE) {
        // ibv_wr_atomic_write, which headers before rdma-core 44 lack.
        void (*entry)(struct ibv_qp_ex *, uint32_t, uint64_t, const void *);
        memcpy(&entry, (char *)qp + offsetof(struct ibv_qp_ex, wr_abort) + sizeof entry, sizeof entry);
        entry(qp, near.remote.rkey, near.remote.address, near.memory);
    } else {
        ibv_wr_rdma_write(qp, near.remote.rkey, near.remote.address);
        ibv_wr_set_inline_data(qp, near.memory, 8);
    }
    OK(ibv_wr_complete(qp));
    succeeded(&near);
    CHECK(has_pattern(far.memory, 8, 1));
}

static void builder(void) {
    write_by_builder(IBV_QP_EX_WITH_RDMA_WRITE);
}

static void atomic_write(void) {
    write_by_builder(WITH_ATOMIC_WRITE);
}

static void srq(void) {
    CONNECT(.with_srq = true);
    send_across(0);
}

static void srq_limit(void) {
    CONNECT(.with_srq = true);
    post_receive(&far, 0, 0, BYTES);
    UNLESS_REFUSED(ibv_modify_srq(far.srq, &(struct ibv_srq_attr){.srq_limit = 2}, IBV_SRQ_LIMIT) == 0);
    send_across(0);
    await_event(&far, IBV_EVENT_SRQ_LIMIT_REACHED);
}

static void srq_resize(void) {
    CONNECT(.with_srq = true, .depth = 4);
    UNLESS_REFUSED(ibv_modify_srq(far.srq, &(struct ibv_srq_attr){.max_wr = 64}, IBV_SRQ_MAX_WR) == 0);
    for (int i = 0; i < 63; i++) {
        post_receive(&far, 0, 0, BYTES);
    }
    send_across(0);
}

static void last_wqe(void) {
    CONNECT(.with_srq = true);
    OK(ibv_modify_qp(far.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    await_event(&far, IBV_EVENT_QP_LAST_WQE_REACHED);
}

static void sqd(void) {
    CONNECT(0);
    struct ibv_qp_attr attr = {.qp_state = IBV_QPS_SQD, .en_sqd_async_notify = 1};
    UNLESS_REFUSED(ibv_modify_qp(near.qp, &attr, IBV_QP_STATE | IBV_QP_EN_SQD_ASYNC_NOTIFY) == 0);
    await_event(&near, IBV_EVENT_SQ_DRAINED);
}

static void channels(void) {
    CONNECT(.with_channel = true);
    OK(ibv_req_notify_cq(far.cq, 0));
    send_across(0);
    struct ibv_cq *cq;
    void *owner;
    CHECK(ibv_get_cq_event(far.channel, &cq, &owner) == 0 && owner == &far);
}

static void timestamps(void) {
    CONNECT(0);
    struct ibv_cq_init_attr_ex wanted = {.cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP};
    struct ibv_cq_ex *cq = ibv_create_cq_ex(near.context, &wanted);
    UNLESS_REFUSED(cq);
    near.cq = ibv_cq_ex_to_cq(cq);
    peer_new_qp(&near);
    struct ibv_values_ex before = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK};
    OK(ibv_query_rt_values_ex(near.context, &before));
    post_receive(&near, 0, 0, 0);
    OK(ibv_modify_qp(near.qp, &(struct ibv_qp_attr){.qp_state = IBV_QPS_ERR}, IBV_QP_STATE));
    while (ibv_start_poll(cq, &(struct ibv_poll_cq_attr){0}) == ENOENT) {
    }
    CHECK(ibv_wc_read_completion_ts(cq) > (uint64_t)before.raw_clock.tv_nsec);
}

static void cq_resize(void) {
    CONNECT(.cq_entries = 1);
    UNLESS_REFUSED(ibv_resize_cq(far.cq, 100) == 0);
    CHECK(far.cq->cqe >= 100);
    send_across(0);
}

static void parent_domain(void) {
    CONNECT(0);
    struct ibv_parent_domain_init_attr wanted = {.pd = near.pd,
                                                 .td = ibv_alloc_td(near.context, &(struct ibv_td_init_attr){0})};
    UNLESS_REFUSED(wanted.td && (near.pd = ibv_alloc_parent_domain(near.context, &wanted)));
    CHECK((near.mr = ibv_reg_mr(near.pd, near.memory, BYTES, 0)));
    send_across(0);
}

static void write_into(void *memory, uint64_t iova, unsigned access) {
    CONNECT(0);
    far.memory = memory;
    const struct ibv_mr *mr = ibv_reg_mr_iova2(far.pd, memory, BYTES, iova, FULL_ACCESS | access);
    UNLESS_REFUSED(mr);
    write_through(mr->rkey, access & IBV_ACCESS_ZERO_BASED ? 0 : iova);
}

static void iova(void) {
    write_into(aligned_alloc(4096, 4096), 1 << 20, 0);
}

static void zero_based(void) {
    write_into(aligned_alloc(4096, 4096), 0, IBV_ACCESS_ZERO_BASED);
}

static void on_demand(void) {
    write_into(aligned_alloc(4096, 4096), 1 << 20, IBV_ACCESS_ON_DEMAND);
}

static void shared_memory(void) {
    void *shared = mmap(NULL, BYTES, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    write_into(shared, (uintptr_t)shared, 0);
}

static void rereg(void) {
    CONNECT(0);
    far.memory = calloc(1, BYTES);
    UNLESS_REFUSED(ibv_rereg_mr(far.mr, IBV_REREG_MR_CHANGE_TRANSLATION, NULL, far.memory, BYTES, 0) == 0);
    write_through(far.mr->rkey, (uintptr_t)far.memory);
}

static struct ibv_mw *open_window(enum ibv_mw_type type, struct ibv_mw_bind_info *range) {
    CONNECT(0);
    struct ibv_mw *window = ibv_alloc_mw(far.pd, type);
    UNLESS_REFUSED(window);
    *range =
        (struct ibv_mw_bind_info){ibv_reg_mr(far.pd, far.memory, BYTES, IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_MW_BIND),
                                  (uintptr_t)far.memory, BYTES, IBV_ACCESS_REMOTE_WRITE};
    CHECK(range->mr);
    return window;
}

static void type_1_window(void) {
    struct ibv_mw_bind bind = {.send_flags = IBV_SEND_SIGNALED};
    struct ibv_mw *window = open_window(IBV_MW_TYPE_1, &bind.bind_info);
    OK(ibv_bind_mw(far.qp, window, &bind));
    succeeded(&far);
    write_through(window->rkey, (uintptr_t)far.memory);
}

static void type_2_window(void) {
    struct ibv_send_wr bind = {.opcode = IBV_WR_BIND_MW, .send_flags = IBV_SEND_SIGNALED};
    bind.bind_mw.mw = open_window(IBV_MW_TYPE_2, &bind.bind_mw.bind_info);
    const uint32_t rkey = bind.bind_mw.rkey = ibv_inc_rkey(bind.bind_mw.mw->rkey);
    post_request(&far, bind);
    succeeded(&far);
    write_through(rkey, (uintptr_t)far.memory);
    post_receive(&far, 0, 0, 0);
    post_request(&near, (struct ibv_send_wr){.opcode = IBV_WR_SEND_WITH_INV, .invalidate_rkey = rkey});
    CHECK_EQ(succeeded(&far).invalidated_rkey, rkey);
    bind.bind_mw.rkey = ibv_inc_rkey(rkey);
    post_request(&far, bind);
    succeeded(&far);
    post_request(&far, (struct ibv_send_wr){.opcode = IBV_WR_LOCAL_INV,
                                            .send_flags = IBV_SEND_SIGNALED,
                                            .invalidate_rkey = bind.bind_mw.rkey});
    CHECK_EQ(succeeded(&far).opcode, IBV_WC_LOCAL_INV);
}

static void xrc(void) {
    CONNECT(0);
    struct ibv_xrcd *domain = ibv_open_xrcd(far.context, &(struct ibv_xrcd_init_attr){3, -1, O_CREAT});
    UNLESS_REFUSED(domain);
    struct ibv_srq_init_attr_ex srq = {.attr = {1, 1, 0},
                                       .comp_mask = IBV_SRQ_INIT_ATTR_TYPE | IBV_SRQ_INIT_ATTR_PD |
                                                    IBV_SRQ_INIT_ATTR_XRCD | IBV_SRQ_INIT_ATTR_CQ,
                                       .srq_type = IBV_SRQT_XRC,
                                       .pd = far.pd,
                                       .xrcd = domain,
                                       .cq = far.cq};
    struct ibv_qp_init_attr_ex target = {
        .qp_type = IBV_QPT_XRC_RECV, .comp_mask = IBV_QP_INIT_ATTR_XRCD, .xrcd = domain};
    CHECK((far.srq = ibv_create_srq_ex(far.context, &srq)) && (far.qp = ibv_create_qp_ex(far.context, &target)));
    peer_to_init(&far);
    near.options.type = IBV_QPT_XRC_SEND;
    peer_new_qp(&near);
    near.options.type = IBV_QPT_RC;
    OK(peer_to_rtr(&far, peer_card(&near)) || peer_to_rtr(&near, peer_card(&far)));
    peer_to_rts(&near);
    post_receive(&far, 0, 0, BYTES);
    struct ibv_sge range = peer_range(&near, 0, BYTES);
    struct ibv_send_wr request = peer_request(&near, IBV_WR_SEND, &range, 0);
    OK(ibv_get_srq_num(far.srq, &request.qp_type.xrc.remote_srqn));
    post_request(&near, request);
    succeeded(&near);
    CHECK(succeeded(&far).byte_len == BYTES && has_pattern(far.memory, BYTES, 1));
}

// For these it is enough to ask: the table says "no" everywhere, so success would be news.
#define ASK(name, call)                                                                                                \
    static void name(void) {                                                                                           \
        CONNECT(0);                                                                                                    \
        UNLESS_REFUSED(call);                                                                                          \
    }
ASK(dmabuf, ibv_reg_dmabuf_mr(near.pd, 0, 0, 0, -1, 0))
ASK(device_memory, ibv_alloc_dm(near.context, &(struct ibv_alloc_dm_attr){.length = 64}))
ASK(raw_packet, create_qp(IBV_QPT_RAW_PACKET, 0) || ibv_create_flow(near.qp, &(struct ibv_flow_attr){0}))
ASK(tag_matching, ibv_create_srq_ex(near.context, &(struct ibv_srq_init_attr_ex){
                                                      .comp_mask = 3, .srq_type = IBV_SRQT_TM, .pd = near.pd}))

ASK(import, ibv_import_device(near.context->cmd_fd))

static const struct {
    const char *row;
    void (*attempt)(void);
} features[] = {
    {"RC: SEND, WRITE, READ", rc},
    {"UC: SEND, WRITE", uc},
    {"UD: SEND", ud},
    {"UD multicast", multicast},
    {"Compare-and-swap, fetch-and-add", atomics},
    {"Atomic write", atomic_write},
    {"Posting with `ibv_wr_*`", builder},
    {"SQD state", sqd},
    {"Shared receive queues", srq},
    {"SRQ limit event", srq_limit},
    {"SRQ resizing", srq_resize},
    {"Last-WQE-reached event", last_wqe},
    {"Completion channels", channels},
    {"Extended CQs, completion timestamps", timestamps},
    {"CQ resizing", cq_resize},
    {"Parent and thread domains", parent_domain},
    {"Regions with an iova", iova},
    {"Zero-based regions", zero_based},
    {"Regions in `MAP_SHARED` memory", shared_memory},
    {"Re-registration", rereg},
    {"Type 1 memory windows", type_1_window},
    {"Type 2 memory windows, local and remote invalidation", type_2_window},
    {"On-demand paging", on_demand},
    {"GPU memory (dma-buf)", dmabuf},
    {"Device memory", device_memory},
    {"XRC", xrc},
    {"Raw packet QPs, flow steering", raw_packet},
    {"Tag matching", tag_matching},

    {"Importing another process's context", import},
};

int main(void) {
    for (size_t i = 0; i < sizeof features / sizeof *features; i++) {
        const pid_t child = fork();
        if (child == 0) {
            alarm(PATIENCE_SECONDS);
            features[i].attempt();
            _exit(0);
        }
        int status;
        CHECK_EQ(waitpid(child, &status, 0), child);
        const bool refused = WIFEXITED(status) && WEXITSTATUS(status) == REFUSED;
        printf("%s: %s\n", features[i].row, status == 0 ? "yes" : refused ? "no" : "broken");
        fflush(stdout);
    }
    return 0;
}
