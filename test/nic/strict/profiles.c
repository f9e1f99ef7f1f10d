// Each device's limits and habits, as its provider in rdma-core and its kernel driver show them. Where firmware
// decides, the value is a usual one. The RoCE ports are on interfaces with an MTU of 1500.
#include "fabric.h"

enum { WIDTH_4X = 2, SPEED_EDR = 32, SPEED_HDR = 64, SPEED_NDR = 128 };

#define MELLANOX                                                                                                       \
    .vendor_id = 0x02c9, .max_sge = 30, .max_inline = 828, .max_wr = 32768, .has_uc = true, .has_srq = true,           \
    .has_atomics = true, .width = WIDTH_4X

const struct profile PROFILES[] = {
    {"mlx5", MELLANOX, .has_roce_v1 = true, .scatters = SCATTERS_UNLESS_TOLD, .mtu = IBV_MTU_1024, .speed = SPEED_HDR},
    {"infiniband", MELLANOX, .infiniband = true, .scatters = SCATTERS_UNLESS_TOLD, .mtu = IBV_MTU_4096,
     .speed = SPEED_NDR},
    {"bnxt_re", .vendor_id = 0x14e4, .max_sge = 6, .max_inline = 96, .max_wr = 32768, .has_srq = true,
     .has_atomics = true, .has_roce_v1 = true, .mtu = IBV_MTU_1024, .width = WIDTH_4X, .speed = SPEED_EDR},
    // The second generation (E810).
    {"irdma", .vendor_id = 0x8086, .max_sge = 13, .max_inline = 101, .max_wr = 4063, .mtu = IBV_MTU_1024,
     .width = WIDTH_4X, .speed = SPEED_EDR},
    // No real device: mlx5 with a provider that ignores MLX5_SCATTER_TO_CQE.
    {"scattering", MELLANOX, .scatters = SCATTERS_ALWAYS, .mtu = IBV_MTU_1024, .speed = SPEED_HDR},
    {0},
};

const uint16_t PARTITIONS[2] = {0xffff, 0x8012};
