#include "transport/transitions.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

enum {
    PORT = IBV_QP_PKEY_INDEX | IBV_QP_PORT,
    MIGRATION = IBV_QP_ALT_PATH | IBV_QP_PATH_MIG_STATE,
    PATH = IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN,
    RETRIES = IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_MAX_QP_RD_ATOMIC,
    INITIAL = PORT | IBV_QP_ACCESS_FLAGS,
    READY = IBV_QP_ALT_PATH | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX,
    RUNNING = IBV_QP_CUR_STATE | IBV_QP_ACCESS_FLAGS | MIGRATION,
    DRAINED = IBV_QP_AV | IBV_QP_ACCESS_FLAGS | IBV_QP_PKEY_INDEX | MIGRATION,
    RESPONDING = IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER,
    NOTIFY = IBV_QP_EN_SQD_ASYNC_NOTIFY,
    // Programs give a QP the flags of their regions, of which it ignores most.
    UNDEFINED_ACCESS = IBV_ACCESS_OPTIONAL_FIRST - (1 << 10),
    // In SQD a real QP stays in RTS, where these cannot change.
    FIXED_ON_DEVICE = IBV_QP_AV | RETRIES | IBV_QP_MAX_DEST_RD_ATOMIC,
};

// The masks are for RC, UC and UD.
static const struct transition {
    enum ibv_qp_state from;
    enum ibv_qp_state to;
    int required[3];
    int optional[3];
} transitions[] = {
    {IBV_QPS_RESET, IBV_QPS_INIT, {INITIAL, INITIAL, PORT | IBV_QP_QKEY}, {0}},
    {IBV_QPS_INIT, IBV_QPS_INIT, {0}, {INITIAL, INITIAL, PORT | IBV_QP_QKEY}},
    {IBV_QPS_INIT, IBV_QPS_RTR, {PATH | RESPONDING, PATH, 0}, {READY, READY, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
#define WHILE_RUNNING                                                                                                  \
    { RUNNING | IBV_QP_MIN_RNR_TIMER, RUNNING, IBV_QP_CUR_STATE | IBV_QP_QKEY }
    {IBV_QPS_RTR, IBV_QPS_RTS, {IBV_QP_SQ_PSN | RETRIES, IBV_QP_SQ_PSN, IBV_QP_SQ_PSN}, WHILE_RUNNING},
    {IBV_QPS_RTS, IBV_QPS_RTS, {0}, WHILE_RUNNING},
    {IBV_QPS_SQD, IBV_QPS_RTS, {0}, WHILE_RUNNING},
    {IBV_QPS_RTS, IBV_QPS_SQD, {0}, {NOTIFY, NOTIFY, NOTIFY}},
    {IBV_QPS_SQD, IBV_QPS_SQD, {0}, {DRAINED | PORT | RETRIES | RESPONDING, DRAINED, IBV_QP_PKEY_INDEX | IBV_QP_QKEY}},
};

static const char *const state_names[] = {"RESET", "INIT", "RTR", "RTS", "SQD", "SQE", "ERR"};

__attribute__((format(printf, 2, 3))) static void say(struct vw_refusal *refusal, const char *format, ...) {
    const size_t length = strlen(refusal->text);
    va_list arguments;
    va_start(arguments, format);
    (void)vsnprintf(refusal->text + length, sizeof refusal->text - length, format, arguments);
    va_end(arguments);
}

static void say_mask(struct vw_refusal *refusal, unsigned mask) {
    static const char *const names[] = {"STATE",
                                        "CUR_STATE",
                                        "EN_SQD_ASYNC_NOTIFY",
                                        "ACCESS_FLAGS",
                                        "PKEY_INDEX",
                                        "PORT",
                                        "QKEY",
                                        "AV",
                                        "PATH_MTU",
                                        "TIMEOUT",
                                        "RETRY_CNT",
                                        "RNR_RETRY",
                                        "RQ_PSN",
                                        "MAX_QP_RD_ATOMIC",
                                        "ALT_PATH",
                                        "MIN_RNR_TIMER",
                                        "SQ_PSN",
                                        "MAX_DEST_RD_ATOMIC",
                                        "PATH_MIG_STATE",
                                        "CAP",
                                        "DEST_QPN"};
    for (unsigned bit = 0; bit < sizeof names / sizeof names[0]; bit++) {
        if (mask & 1U << bit) {
            mask &= ~(1U << bit);
            say(refusal, "IBV_QP_%s%s", names[bit], mask != 0 ? ", " : "");
        }
    }
    if (mask != 0) {
        say(refusal, "0x%x", mask);
    }
}

static const struct transition *find_transition(enum ibv_qp_state from, enum ibv_qp_state to) {
    static const struct transition stop;
    if (to == IBV_QPS_RESET || (to == IBV_QPS_ERR && from != IBV_QPS_RESET)) {
        return &stop;
    }
    for (size_t i = 0; i < sizeof transitions / sizeof transitions[0]; i++) {
        if (transitions[i].from == from && transitions[i].to == to) {
            return &transitions[i];
        }
    }
    return NULL;
}

int vw_ignored_attributes(const struct vw_qp *qp) {
    return qp->xrc == VW_XRC_INITIATOR ? RESPONDING : qp->xrc == VW_XRC_LEG ? RETRIES & ~IBV_QP_TIMEOUT : 0;
}

static int check_mask(const struct vw_qp *qp, enum ibv_qp_state to, int mask, struct vw_refusal *refusal) {
    const struct transition *transition = find_transition(qp->state, to);
    if (transition == NULL) {
        say(refusal, "a QP cannot go from %s to %s; %s", state_names[qp->state], state_names[to],
            qp->state == IBV_QPS_ERR ? "move it to RESET first" : "the order is RESET, INIT, RTR, RTS");
        return EINVAL;
    }
    const int type = qp->type - IBV_QPT_RC;
    const int missing = transition->required[type] & ~(mask | vw_ignored_attributes(qp));
    const int extra = mask & ~(IBV_QP_STATE | transition->required[type] | transition->optional[type]);
    if (missing == 0 && (mask & IBV_QP_RATE_LIMIT)) {
        return EOPNOTSUPP;
    }
    if (missing != 0 || extra != 0) {
        say(refusal, "%s to %s on %s QP %s ", state_names[qp->state], state_names[to],
            qp->xrc ? "an XRC" : (const char *[]){"an RC", "a UC", "a UD"}[type],
            missing != 0 ? "needs" : "does not take");
        say_mask(refusal, (unsigned)(missing != 0 ? missing : extra));
        say(refusal, missing != 0 ? "; add that to attr_mask" : "; leave that out of attr_mask");
        return EINVAL;
    }
    if (mask & IBV_QP_ALT_PATH) {
        say(refusal, "a RoCE device has one path; leave out the alternate one");
        return EINVAL;
    }
    if (qp->carriage == VW_ON_DEVICE && qp->state == IBV_QPS_SQD && (mask & FIXED_ON_DEVICE)) {
        say(refusal, "on the NIC path a QP in SQD keeps its address, retries and read depths; reset it to change them");
        return EOPNOTSUPP;
    }
    return 0;
}

static int check_values(const struct ibv_qp_attr *attr, int mask, uint32_t max_read_depth, struct vw_refusal *refusal) {
    // Fields outside the mask may be uninitialized.
#define RANGE(bit, field, least, most)                                                                                 \
    { #field, mask &IBV_QP_##bit ? (uint32_t)attr->field : (least), least, most }
    const struct {
        const char *name;
        uint32_t value;
        uint32_t least;
        uint32_t most;
    } ranges[] = {
        RANGE(PKEY_INDEX, pkey_index, 0, 0),
        RANGE(PORT, port_num, 1, 1),
        RANGE(PATH_MTU, path_mtu, IBV_MTU_256, IBV_MTU_4096),
        RANGE(TIMEOUT, timeout, 0, 31),
        RANGE(RETRY_CNT, retry_cnt, 0, 7),
        RANGE(RNR_RETRY, rnr_retry, 0, 7),
        RANGE(MAX_QP_RD_ATOMIC, max_rd_atomic, 0, max_read_depth),
        RANGE(MAX_DEST_RD_ATOMIC, max_dest_rd_atomic, 0, max_read_depth),
        RANGE(MIN_RNR_TIMER, min_rnr_timer, 0, 31),
        RANGE(DEST_QPN, dest_qp_num, 0, VW_MULTICAST_QPN),
    };
    if ((mask & IBV_QP_ACCESS_FLAGS) && (attr->qp_access_flags & UNDEFINED_ACCESS)) {
        say(refusal, "qp_access_flags has the unknown bits 0x%x", attr->qp_access_flags & UNDEFINED_ACCESS);
        return EINVAL;
    }
    for (size_t i = 0; i < sizeof ranges / sizeof ranges[0]; i++) {
        if (ranges[i].value < ranges[i].least || ranges[i].value > ranges[i].most) {
            say(refusal, "%s is %u; use %u", ranges[i].name, ranges[i].value, ranges[i].least);
            if (ranges[i].least != ranges[i].most) {
                say(refusal, " to %u", ranges[i].most);
            }
            return EINVAL;
        }
    }
    return 0;
}

int vw_check_change(const struct vw_qp *qp, const struct ibv_qp_attr *attr, int mask, uint32_t max_read_depth,
                    struct vw_refusal *refusal) {
    const unsigned to = mask & IBV_QP_STATE ? attr->qp_state : qp->state;
    refusal->text[0] = '\0';
    if (to > IBV_QPS_ERR) {
        say(refusal, "qp_state %u is not a state", to);
        return EINVAL;
    }
    if ((mask & IBV_QP_CUR_STATE) && attr->cur_qp_state != qp->state) {
        say(refusal, "the QP is in %s, which is not cur_qp_state", state_names[qp->state]);
        return EINVAL;
    }
    const int error = check_mask(qp, (enum ibv_qp_state)to, mask, refusal);
    return error != 0 ? error : check_values(attr, mask, max_read_depth, refusal);
}
