// Objects made with arguments that are often wrong, and destroyed in any order.
#include "walk.h"
#include <sys/mman.h>

enum { TOO_MANY = 1 << 30 };

static struct {
    struct ibv_pd *pd;
    struct ibv_comp_channel *channel;
    struct ibv_cq *cq;
    struct ibv_srq *srq;
    struct ibv_qp *qp;
    struct ibv_mr *mr;
    struct ibv_mw *mw;
    struct ibv_ah *ah;
    bool is_attached;
} held;

static const union ibv_gid GROUP = {.raw = {[10] = 0xff, 0xff, 239, 1, 2, 3}};

#define DESTROY(field, call) (printf(#call), held.field = outcome(ibv_##call(held.field)) ? NULL : held.field)

static void step_mr(void) {
    if (held.mr) {
        DESTROY(mr, dereg_mr);
        return;
    }
    static const char *const kinds[] = {"writable", "read-only", "inaccessible", "null", "empty", "wrapping"};
    const unsigned kind = below(2) ? 0 : below(COUNT(kinds));
    const unsigned access = below(32) | (unsigned)ONE_OF(0, 0, 0, 0, IBV_ACCESS_RELAXED_ORDERING, 1 << 15);
    static uint8_t *pages[3];
    for (int index = 0; index < 3 && !pages[index]; index++)
        pages[index] = mmap(NULL, 4096, (int[]){PROT_READ | PROT_WRITE, PROT_READ, PROT_NONE}[index],
                            MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    void *start = kind == 3 ? NULL : pages[kind < 3 ? kind : 0];
    printf("reg_mr %s access=%#x", kinds[kind], access);
    held.mr = made(ibv_reg_mr(held.pd, start, kind == 4 ? 0 : kind == 5 ? SIZE_MAX : 4096, access));
}

static void step_cq(void) {
    const int entries = ONE_OF(-1, 0, 1, 100, 100, 100, TOO_MANY);
    if (!held.cq) {
        const int vector = ONE_OF(0, 0, 0, 0, -1, 1000);
        printf("create_cq %d vector=%d", entries, vector);
        held.cq = made(ibv_create_cq(context, entries, NULL, held.channel, vector));
    } else if (below(2)) {
        printf("resize_cq %d", entries);
        outcome(ibv_resize_cq(held.cq, entries));
    } else {
        DESTROY(cq, destroy_cq);
    }
}

static void step_srq(void) {
    struct ibv_srq_attr attr = {.max_wr = ONE_OF(0, 15, 15, 63, TOO_MANY)};
    attr.max_sge = ONE_OF(0, 1, 2, 2, 1000);
    attr.srq_limit = ONE_OF(0, 0, 8, 1000);
    const unsigned choice = below(4);
    if (!held.srq) {
        attr.srq_limit = 0; // The manual gives it no meaning here.
        printf("create_srq max_wr=%u max_sge=%u", attr.max_wr, attr.max_sge);
        held.srq = made(ibv_create_srq(held.pd, &(struct ibv_srq_init_attr){.attr = attr}));
    } else if (choice == 0) {
        const int mask = ONE_OF(0, IBV_SRQ_MAX_WR, IBV_SRQ_LIMIT, IBV_SRQ_MAX_WR | IBV_SRQ_LIMIT, 4);
        printf("modify_srq mask=%d max_wr=%u limit=%u", mask, attr.max_wr, attr.srq_limit);
        outcome(ibv_modify_srq(held.srq, &attr, mask));
    } else if (choice == 1) {
        struct ibv_sge sges[8] = {0};
        struct ibv_recv_wr request = {.sg_list = sges, .num_sge = ONE_OF(0, 1, 8)};
        printf("post_srq_recv sges=%d", request.num_sge);
        outcome(ibv_post_srq_recv(held.srq, &request, &(struct ibv_recv_wr *){0}));
    } else {
        DESTROY(srq, destroy_srq);
    }
}

static void create_qp(void) {
    static const char *const sizes[] = {"max_send_wr", "max_recv_wr", "max_send_sge", "max_recv_sge",
                                        "max_inline_data"};
    uint32_t cap[] = {4, 4, 1, 1, 0};
    const unsigned which = below(COUNT(cap));
    cap[which] = ONE_OF(0, 1, 1, TOO_MANY);
    struct ibv_qp_init_attr wanted = {.send_cq = held.cq,
                                      .recv_cq = held.cq,
                                      .srq = held.srq,
                                      .cap = {cap[0], cap[1], cap[2], cap[3], cap[4]},
                                      .qp_type = ONE_OF(IBV_QPT_RC, IBV_QPT_UC, IBV_QPT_UD, IBV_QPT_UD)};
    printf("create_qp %s%s %s=%u", type_name(wanted.qp_type), held.srq ? " with SRQ" : "", sizes[which], cap[which]);
    held.qp = made(ibv_create_qp(held.pd, &wanted));
}

static void step_qp(void) {
    const unsigned choice = below(4);
    if (!held.qp) {
        if (held.cq)
            create_qp();
    } else if (choice == 0) {
        const bool is_group = below(4);
        printf("attach_mcast %s %s", type_name(held.qp->qp_type), is_group ? "group" : "unicast");
        held.is_attached |=
            outcome(ibv_attach_mcast(held.qp, is_group ? &GROUP : &(union ibv_gid){.raw = {0xfe, 0x80, [15] = 1}}, 0));
    } else if (choice == 1) {
        printf("detach_mcast %s %s", type_name(held.qp->qp_type), held.is_attached ? "attached" : "unattached");
        held.is_attached &= !outcome(ibv_detach_mcast(held.qp, &GROUP, 0));
    } else {
        DESTROY(qp, destroy_qp);
    }
}

static void step_mw(void) {
    const int type = ONE_OF(IBV_MW_TYPE_1, IBV_MW_TYPE_2, 3);
    if (held.mw) {
        DESTROY(mw, dealloc_mw);
    } else {
        printf("alloc_mw type=%d", type);
        held.mw = made(ibv_alloc_mw(held.pd, type));
    }
}

static void step_ah(void) {
    if (held.ah) {
        DESTROY(ah, destroy_ah);
        return;
    }
    struct ibv_ah_attr attr = usual_attributes(0).ah_attr;
    attr.is_global = below(6) != 0;
    attr.port_num = ONE_OF(1, 1, 1, 1, 0, 2);
    attr.grh.sgid_index = ONE_OF(WALK_GID, WALK_GID, WALK_GID, 200);
    printf("create_ah global=%u port=%u gid=%u", attr.is_global, attr.port_num, attr.grh.sgid_index);
    held.ah = made(ibv_create_ah(held.pd, &attr));
}

static void step_query(void) {
    const int port = ONE_OF(0, 1, 1, 2);
    const int index = ONE_OF(0, 0, 5000);
    const unsigned choice = below(4);
    printf("%s port=%d", (const char *[]){"query_port", "query_gid", "query_gid_ex", "query_pkey"}[choice], port);
    if (choice != 0)
        printf(" index=%d", index);
    outcome(choice == 0   ? ibv_query_port(context, port, &(struct ibv_port_attr){0})
            : choice == 1 ? ibv_query_gid(context, port, index, &(union ibv_gid){0})
            : choice == 2 ? ibv_query_gid_ex(context, port, index, &(struct ibv_gid_entry){0}, 0)
                          : ibv_query_pkey(context, port, index, &(__be16){0}));
}

static void step_holders(void) {
    if (held.channel && below(2))
        DESTROY(channel, destroy_comp_channel);
    else
        DESTROY(pd, dealloc_pd);
}

void walk_objects(void) {
    static void (*const steps[])(void) = {step_mr, step_cq, step_cq, step_srq, step_srq,   step_qp,
                                          step_qp, step_qp, step_mw, step_ah,  step_query, step_holders};
    held.channel = ibv_create_comp_channel(context);
    for (int step = 0; step < 16; step++) {
        held.pd = held.pd ? held.pd : ibv_alloc_pd(context);
        steps[below(COUNT(steps))]();
    }
    OK(held.is_attached ? ibv_detach_mcast(held.qp, &GROUP, 0) : 0);
#define CLEAR(field, call) OK(held.field ? ibv_##call(held.field) : 0)
    CLEAR(qp, destroy_qp);
    CLEAR(srq, destroy_srq);
    CLEAR(cq, destroy_cq);
    CLEAR(mw, dealloc_mw);
    CLEAR(mr, dereg_mr);
    CLEAR(ah, destroy_ah);
    CLEAR(pd, dealloc_pd);
    CLEAR(channel, destroy_comp_channel);
    memset(&held, 0, sizeof held);
}
