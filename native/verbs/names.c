// Text for the API's enumerations, and link rates. Programs and their users match on these exact
// strings, so they are the ones that libibverbs has always returned.
#include "client/api.h"

#define NAME_OF(names, value) name_of(names, VW_COUNT(names), (int)(value))

static const char *name_of(const char *const *names, size_t count, int value) {
    return value >= 0 && (size_t)value < count && names[value] != NULL ? names[value] : "unknown";
}

const char *ibv_node_type_str(enum ibv_node_type node_type) {
    static const char *const names[] = {NULL,
                                        "InfiniBand channel adapter",
                                        "InfiniBand switch",
                                        "InfiniBand router",
                                        "iWARP NIC",
                                        "usNIC",
                                        "usNIC UDP",
                                        "unspecified"};
    return NAME_OF(names, node_type);
}

const char *ibv_port_state_str(enum ibv_port_state port_state) {
    static const char *const names[] = {"no state change (NOP)", "down", "init", "armed", "active", "active defer"};
    return NAME_OF(names, port_state);
}

const char *ibv_event_type_str(enum ibv_event_type event) {
    static const char *const names[] = {"CQ error",
                                        "local work queue catastrophic error",
                                        "invalid request local work queue error",
                                        "local access violation work queue error",
                                        "communication established",
                                        "send queue drained",
                                        "path migrated",
                                        "path migration request error",
                                        "local catastrophic error",
                                        "port active",
                                        "port error",
                                        "LID change",
                                        "P_Key change",
                                        "SM change",
                                        "SRQ catastrophic error",
                                        "SRQ limit reached",
                                        "last WQE reached",
                                        "client reregistration",
                                        "GID table change",
                                        "WQ fatal",
                                        "Device link speed change"};
    return NAME_OF(names, event);
}

const char *ibv_wc_status_str(enum ibv_wc_status status) {
    static const char *const names[] = {"success",
                                        "local length error",
                                        "local QP operation error",
                                        "local EE context operation error",
                                        "local protection error",
                                        "Work Request Flushed Error",
                                        "memory management operation error",
                                        "bad response error",
                                        "local access error",
                                        "remote invalid request error",
                                        "remote access error",
                                        "remote operation error",
                                        "transport retry counter exceeded",
                                        "RNR retry counter exceeded",
                                        "local RDD violation error",
                                        "remote invalid RD request",
                                        "aborted error",
                                        "invalid EE context number",
                                        "invalid EE context state",
                                        "fatal error",
                                        "response timeout error",
                                        "general error",
                                        "TM error",
                                        "TM software rendezvous"};
    return NAME_OF(names, status);
}

VW_EXPORT const char *ibv_wr_opcode_str(enum ibv_wr_opcode opcode) {
    static const char *const names[] = {"rdma-write",
                                        "rdma-write-with-imm",
                                        "send",
                                        "send-with-imm",
                                        "rdma-read",
                                        "atomic-cmp-and-swp",
                                        "atomic-fetch-and-add",
                                        "local-inv",
                                        "bind-mw",
                                        "send-with-inv",
                                        "tso",
                                        "driver1",
                                        NULL,
                                        NULL,
                                        "flush",
                                        "atomic-write"};
    return NAME_OF(names, opcode);
}

// `multiple` counts 2.5 Gb/s, and is -1 where the API defines none.
static const struct rate {
    enum ibv_rate rate;
    int multiple;
    int mbps;
} rates[] = {
    {IBV_RATE_2_5_GBPS, 1, 2500},     {IBV_RATE_5_GBPS, 2, 5000},        {IBV_RATE_10_GBPS, 4, 10000},
    {IBV_RATE_14_GBPS, -1, 14062},    {IBV_RATE_20_GBPS, 8, 20000},      {IBV_RATE_25_GBPS, -1, 25781},
    {IBV_RATE_28_GBPS, 11, 28125},    {IBV_RATE_30_GBPS, 12, 30000},     {IBV_RATE_40_GBPS, 16, 40000},
    {IBV_RATE_50_GBPS, 20, 53125},    {IBV_RATE_56_GBPS, -1, 56250},     {IBV_RATE_60_GBPS, 24, 60000},
    {IBV_RATE_80_GBPS, 32, 80000},    {IBV_RATE_100_GBPS, -1, 103125},   {IBV_RATE_112_GBPS, -1, 112500},
    {IBV_RATE_120_GBPS, 48, 120000},  {IBV_RATE_168_GBPS, -1, 168750},   {IBV_RATE_200_GBPS, -1, 206250},
    {IBV_RATE_300_GBPS, -1, 309375},  {IBV_RATE_400_GBPS, 160, 425000},  {IBV_RATE_600_GBPS, 240, 637500},
    {(enum ibv_rate)23, 320, 850000}, {(enum ibv_rate)24, 480, 1275000}, // Not in older headers.
};

static struct rate rate_of(enum ibv_rate rate) {
    for (size_t i = 0; i < VW_COUNT(rates); i++) {
        if (rates[i].rate == rate) {
            return rates[i];
        }
    }
    return (struct rate){IBV_RATE_MAX, -1, -1};
}

int ibv_rate_to_mult(enum ibv_rate rate) {
    return rate_of(rate).multiple;
}

int ibv_rate_to_mbps(enum ibv_rate rate) {
    return rate_of(rate).mbps;
}

enum ibv_rate mult_to_ibv_rate(int mult) {
    for (size_t i = 0; mult > 0 && i < VW_COUNT(rates); i++) {
        if (rates[i].multiple == mult) {
            return rates[i].rate;
        }
    }
    return IBV_RATE_MAX;
}

enum ibv_rate mbps_to_ibv_rate(int mbps) {
    for (size_t i = 0; i < VW_COUNT(rates); i++) {
        if (rates[i].mbps == mbps) {
            return rates[i].rate;
        }
    }
    return IBV_RATE_MAX;
}
