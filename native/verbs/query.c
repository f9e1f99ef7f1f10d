// Device, port, GID and P_Key queries. Limits and state come from the router; the rest is constant.
#include "verbs/query.h"

#include "client/clock.h"
#include "verbs/context.h"

#include <net/if.h>
#include <stdio.h>

enum {
    VENDOR_ID = 0xffffff, // No vendor's, so that no program looks for vendor extensions.
    DEFAULT_PKEY = 0xffff,
    PHYSICAL_STATE_DISABLED = 3,
    PHYSICAL_STATE_LINK_UP = 5,
    SYSFS_GID_TYPE_ROCE_V2 = 1,
    ACK_DELAY_EXPONENT = 15,
};

// The caller's structure is that of its own rdma-core release, shorter or longer than ours.
static void copy_sized(void *to, size_t to_size, const void *from, size_t from_size) {
    memset(to, 0, to_size);
    memcpy(to, from, to_size < from_size ? to_size : from_size);
}

static int as_int(uint64_t count) {
    return count > INT32_MAX ? INT32_MAX : (int)count;
}

// Gives the answer that is kept at `kept` under `bit`, asking the router only if it has changed something since.
static int ask_once(struct ibv_context *context, struct vw_call *call, unsigned bit, void *kept) {
    struct vw_answers *answers = &vw_context_of(context)->answers;
    int error = vw_context_check(context, call->verb);
    if (error != 0) {
        return error;
    }
    const uint32_t generation = __atomic_load_n(&vw_session_of(context)->port->board.generation, __ATOMIC_ACQUIRE);
    vw_spin_lock(&answers->lock);
    const bool known = answers->generation == generation && (answers->known >> bit & 1);
    if (known) {
        memcpy(call->response, kept, call->response_size);
    }
    vw_spin_unlock(&answers->lock);
    if (!known && (error = vw_context_call(context, call, false)) == 0) {
        vw_spin_lock(&answers->lock);
        answers->known = (answers->generation == generation ? answers->known : 0) | UINT64_C(1) << bit;
        answers->generation = generation;
        memcpy(kept, call->response, call->response_size);
        vw_spin_unlock(&answers->lock);
    }
    return error;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *device_attr) {
    const struct vw_query_device_request request = {.device = vw_device_index(context)};
    struct vw_query_device_reply limits;
    const int error = ask_once(context, VW_CALL("ibv_query_device", VW_CMD_QUERY_DEVICE, &request, &limits), 0,
                               &vw_context_of(context)->answers.device);
    if (error != 0) {
        return error;
    }
    *device_attr = (struct ibv_device_attr){
        .fw_ver = "1.0.0",
        .node_guid = ibv_get_device_guid(context->device),
        .sys_image_guid = ibv_get_device_guid(context->device),
        .max_mr_size = limits.max_mr_size,
        .page_size_cap = 0xfffff000,
        .vendor_id = VENDOR_ID,
        .max_qp = as_int(limits.max_qp),
        .max_qp_wr = as_int(limits.max_qp_wr),
        .device_cap_flags = limits.device_cap_flags,
        .max_sge = as_int(limits.max_sge),
        .max_sge_rd = as_int(limits.max_sge),
        .max_cq = as_int(limits.max_cq),
        .max_cqe = as_int(limits.max_cqe),
        .max_mr = as_int(limits.max_mr),
        .max_pd = as_int(limits.max_pd),
        .max_qp_rd_atom = as_int(limits.max_qp_rd_atom),
        .max_res_rd_atom = as_int((uint64_t)limits.max_qp_rd_atom * limits.max_qp),
        .max_qp_init_rd_atom = as_int(limits.max_qp_rd_atom),
        .atomic_cap = limits.has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_mw = as_int(limits.max_mw),
        .max_mcast_grp = as_int(limits.max_mcast_grp),
        .max_mcast_qp_attach = as_int(limits.max_mcast_qp_attach),
        .max_total_mcast_qp_attach = as_int((uint64_t)limits.max_mcast_grp * limits.max_mcast_qp_attach),
        .max_ah = as_int(limits.max_ah),
        .max_srq = as_int(limits.max_srq),
        .max_srq_wr = as_int(limits.max_srq_wr),
        .max_srq_sge = as_int(limits.max_srq_sge),
        .max_pkeys = 1,
        .local_ca_ack_delay = ACK_DELAY_EXPONENT,
        .phys_port_cnt = 1,
    };
    return 0;
}

int vw_query_device_ex(struct ibv_context *context, const struct ibv_query_device_ex_input *input,
                       struct ibv_device_attr_ex *attr, size_t attr_size) {
    if ((input != NULL && input->comp_mask != 0) || attr_size < sizeof attr->orig_attr) {
        return vw_fail(EINVAL);
    }
    struct ibv_device_attr_ex extended = {
        .completion_timestamp_mask = UINT64_MAX, .hca_core_clock = VW_DEVICE_CLOCK_KHZ, .phys_port_cnt_ex = 1};
    const int error = ibv_query_device(context, &extended.orig_attr);
    if (error == 0) {
        extended.device_cap_flags_ex = extended.orig_attr.device_cap_flags;
        copy_sized(attr, attr_size, &extended,
                   offsetof(struct ibv_device_attr_ex, phys_port_cnt_ex) + sizeof(uint32_t));
    }
    return error;
}

int vw_query_rt_values(struct ibv_context *context, struct ibv_values_ex *values) {
    (void)context;
    if (values->comp_mask & ~(uint32_t)IBV_VALUES_MASK_RAW_CLOCK) {
        return vw_fail(EINVAL);
    }
    // Devices put the whole tick count in tv_nsec, and programs read it from there.
    values->raw_clock = (struct timespec){.tv_nsec = (long)vw_now_ns()};
    return 0;
}

static int ask_about_port(struct ibv_context *context, uint32_t port_num, struct vw_query_port_reply *reply) {
    const struct vw_query_port_request request = {.port_num = port_num, .device = vw_device_index(context)};
    return port_num != VW_PORT ? vw_fail(EINVAL)
                               : ask_once(context, VW_CALL("ibv_query_port", VW_CMD_QUERY_PORT, &request, reply), 1,
                                          &vw_context_of(context)->answers.port);
}

int vw_query_port(struct ibv_context *context, uint8_t port_num, struct ibv_port_attr *attr, size_t attr_size) {
    struct vw_query_port_reply reply;
    const int error = ask_about_port(context, port_num, &reply);
    if (error != 0) {
        return error;
    }
    const struct ibv_port_attr port = {
        .state = reply.state,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = reply.active_mtu,
        .gid_tbl_len = as_int(reply.gid_tbl_len),
        .port_cap_flags = IBV_PORT_CM_SUP | IBV_PORT_IP_BASED_GIDS,
        .max_msg_sz = reply.max_msg_sz,
        .pkey_tbl_len = 1,
        .max_vl_num = 1,
        .active_width = (uint8_t)reply.active_width,
        .active_speed = (uint8_t)reply.active_speed,
        .phys_state = reply.state == IBV_PORT_ACTIVE ? PHYSICAL_STATE_LINK_UP : PHYSICAL_STATE_DISABLED,
        .link_layer = IBV_LINK_LAYER_ETHERNET,
        .flags = IBV_QPF_GRH_REQUIRED,
    };
    copy_sized(attr, attr_size, &port, sizeof port);
    return 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port_num, struct _compat_ibv_port_attr *port_attr) {
    return vw_query_port(context, port_num, (struct ibv_port_attr *)port_attr,
                         offsetof(struct ibv_port_attr, port_cap_flags2));
}

VW_EXPORT int ibv_query_port_speed(struct ibv_context *context, uint32_t port_num, uint64_t *port_speed) {
    struct vw_query_port_reply reply;
    const int error = ask_about_port(context, port_num, &reply);
    if (error == 0) {
        *port_speed = reply.megabits / 100;
    }
    return error;
}

static int query_gid(struct ibv_context *context, uint32_t port_num, uint32_t index, union ibv_gid *gid) {
    const struct vw_query_gid_request request = {.port_num = port_num, .index = index};
    struct vw_query_gid_reply reply;
    struct vw_call *call = VW_CALL("ibv_query_gid", VW_CMD_QUERY_GID, &request, &reply);
    const int error = port_num == VW_PORT && index < VW_CACHED_GIDS
                          ? ask_once(context, call, 2 + index, &vw_context_of(context)->answers.gids[index])
                          : vw_context_call(context, call, false);
    if (error == 0) {
        memcpy(gid->raw, reply.gid, sizeof gid->raw);
    }
    return error;
}

int ibv_query_gid(struct ibv_context *context, uint8_t port_num, int index, union ibv_gid *gid) {
    return query_gid(context, port_num, (uint32_t)index, gid) == 0 ? 0 : -1;
}

VW_EXPORT int ibv_query_gid_type(struct ibv_context *context, uint8_t port_num, unsigned index, int *type) {
    union ibv_gid gid;
    *type = SYSFS_GID_TYPE_ROCE_V2;
    return query_gid(context, port_num, index, &gid) == 0 ? 0 : -1;
}

// 0 where the process sees no sysfs tree, or the address is on no interface.
static uint32_t interface_index(const struct ibv_context *context, uint32_t gid_index) {
    char file[64];
    char name[IF_NAMESIZE + 1];
    (void)snprintf(file, sizeof file, "ports/%d/gid_attrs/ndevs/%u", VW_PORT, gid_index);
    return ibv_read_sysfs_file(context->device->ibdev_path, file, name, sizeof name) > 0 ? if_nametoindex(name) : 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port_num, uint32_t gid_index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t entry_size) {
    if (flags != 0 || entry_size < sizeof *entry) {
        return vw_fail(EINVAL);
    }
    struct ibv_gid_entry found = {.gid_index = gid_index, .port_num = port_num, .gid_type = IBV_GID_TYPE_ROCE_V2};
    const int error = query_gid(context, port_num, gid_index, &found.gid);
    if (error != 0) {
        return error;
    }
    if (found.gid.global.subnet_prefix == 0 && found.gid.global.interface_id == 0) {
        return vw_fail(ENODATA);
    }
    found.ndev_ifindex = interface_index(context, gid_index);
    copy_sized(entry, entry_size, &found, sizeof found);
    return 0;
}

ssize_t _ibv_query_gid_table(struct ibv_context *context, struct ibv_gid_entry *entries, size_t max_entries,
                             uint32_t flags, size_t entry_size) {
    struct ibv_port_attr port;
    int error =
        flags != 0 || entry_size < sizeof *entries ? EINVAL : vw_query_port(context, VW_PORT, &port, sizeof port);
    size_t count = 0;
    // The table has no holes, so it ends at the first empty entry.
    for (; error == 0 && count < (size_t)port.gid_tbl_len; count++) {
        struct ibv_gid_entry entry;
        error = _ibv_query_gid_ex(context, VW_PORT, (uint32_t)count, &entry, 0, sizeof entry);
        if (error == ENODATA) {
            return (ssize_t)count;
        }
        if (error == 0 && count == max_entries) {
            error = EINVAL;
        } else if (error == 0) {
            copy_sized((char *)entries + count * entry_size, entry_size, &entry, sizeof entry);
        }
    }
    return error != 0 ? -vw_fail(error) : (ssize_t)count;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port_num, int index, __be16 *pkey) {
    if (port_num != VW_PORT || index != 0) {
        errno = EINVAL;
        return -1;
    }
    *pkey = DEFAULT_PKEY;
    return vw_context_check(context, "ibv_query_pkey") == 0 ? 0 : -1;
}

int ibv_get_pkey_index(struct ibv_context *context, uint8_t port_num, __be16 pkey) {
    __be16 only;
    if (ibv_query_pkey(context, port_num, 0, &only) != 0) {
        return -1;
    }
    if (pkey != only) {
        errno = ENOENT;
        return -1;
    }
    return 0;
}
