// Listing, opening and querying devices; protection domains and regions. STRICT_FABRIC names the fabric's folder, and
// STRICT_DEVICES the devices that this process sees.
#include "fabric.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#undef ibv_query_port

enum { COMPLETION_VECTORS = 4, PAGE = 4096, LARGE_REGION_BYTES = 16 << 20 };

static struct ibv_device listed[MAX_DEVICES];
static char visible[256];

__attribute__((constructor)) static void attach(void) {
    const char *folder = getenv("STRICT_FABRIC");
    const char *names = getenv("STRICT_DEVICES");
    if (folder == NULL || names == NULL)
        errx(1, "the strict test device needs STRICT_FABRIC and STRICT_DEVICES");
    snprintf(visible, sizeof visible, "%s", names);
    attach_fabric(folder, false);
}

struct ibv_device **ibv_get_device_list(int *count) {
    LOCKED;
    struct ibv_device **list = calloc(MAX_DEVICES + 1, sizeof(void *));
    char *const names = strdup(visible);
    int found = 0;
    for (char *rest = names, *name; (name = strsep(&rest, ","));) {
        const struct device *device = device_named(name);
        if (device == NULL || device->life % 2 == 0)
            continue;
        struct ibv_device *entry = list[found++] = &listed[device - fabric->devices];
        if (entry->name[0] != 0)
            continue;
        *entry = (struct ibv_device){.node_type = IBV_NODE_CA, .transport_type = IBV_TRANSPORT_IB};
        snprintf(entry->name, sizeof entry->name, "%s", name);
        snprintf(entry->ibdev_path, sizeof entry->ibdev_path, "%s/%s", fabric_folder, name);
    }
    free(names);
    if (count)
        *count = found;
    return list;
}

void ibv_free_device_list(struct ibv_device **list) {
    free(list);
}

struct ibv_context *ibv_open_device(struct ibv_device *entry) {
    LOCKED;
    struct device *device = &fabric->devices[entry - listed];
    struct owner *place = device->contexts;
    while (place->pid != 0) {
        if (++place == device->contexts + MAX_CONTEXTS)
            return refuse(ENOMEM);
    }
    const int events = open_mailbox(&place->events);
    if (events < 0)
        return NULL;
    place->pid = own_pid;
    struct context *context = malloc(sizeof *context);
    *context = (struct context){.device = device, .place = place, .life = device->life};
    context->verbs = (struct ibv_context){.device = entry, .async_fd = events, .num_comp_vectors = COMPLETION_VECTORS};
    context->verbs.ops = (struct ibv_context_ops){.poll_cq = poll_cq,
                                                  .req_notify_cq = req_notify_cq,
                                                  .post_send = post_send,
                                                  .post_recv = post_recv,
                                                  .post_srq_recv = post_srq_recv};
    return &context->verbs;
}

int ibv_close_device(struct ibv_context *verbs) {
    LOCKED;
    struct context *context = (struct context *)verbs;
    close_mailbox(context->place->events, verbs->async_fd);
    context->place->pid = 0;
    free(context);
    return 0;
}

int ibv_query_device(struct ibv_context *context, struct ibv_device_attr *attr) {
    const struct profile *profile = profile_of(device_of(context));
    *attr = (struct ibv_device_attr){
        .fw_ver = "strict",
        .vendor_id = profile->vendor_id,
        .max_mr_size = 1ULL << 40,
        .max_qp = MAX_QUEUES,
        .max_qp_wr = (int)profile->max_wr,
        .max_sge = (int)profile->max_sge,
        .max_sge_rd = (int)profile->max_sge,
        .max_cq = MAX_QUEUES,
        .max_cqe = 1 << 17,
        .max_mr = MAX_REGIONS,
        .max_pd = 1 << 16,
        .max_qp_rd_atom = 16,
        .max_qp_init_rd_atom = 16,
        .atomic_cap = profile->has_atomics ? IBV_ATOMIC_HCA : IBV_ATOMIC_NONE,
        .max_srq = profile->has_srq ? MAX_QUEUES : 0,
        .max_srq_wr = profile->has_srq ? (int)profile->max_wr - 1 : 0,
        .max_srq_sge = profile->has_srq ? (int)profile->max_sge : 0,
        .phys_port_cnt = 1,
    };
    return is_gone(context) ? EIO : 0;
}

int ibv_query_port(struct ibv_context *context, uint8_t port, struct _compat_ibv_port_attr *old_attr) {
    const struct device *device = device_of(context);
    const struct profile *profile = profile_of(device);
    const struct ibv_port_attr attr = {
        .state = device->down ? IBV_PORT_DOWN : IBV_PORT_ACTIVE,
        .max_mtu = IBV_MTU_4096,
        .active_mtu = profile->mtu,
        .gid_tbl_len = 16,
        .max_msg_sz = 1 << 30,
        .pkey_tbl_len = profile->infiniband ? 2 : 1,
        .lid = lid_of(device),
        .active_width = profile->width,
        .active_speed = profile->speed,
        .link_layer = profile->infiniband ? IBV_LINK_LAYER_INFINIBAND : IBV_LINK_LAYER_ETHERNET,
        .flags = IBV_QPF_GRH_REQUIRED,
    };
    memcpy(old_attr, &attr, offsetof(struct ibv_port_attr, port_cap_flags2));
    return is_gone(context) ? EIO : port == 1 ? 0 : EINVAL;
}

int ibv_query_pkey(struct ibv_context *context, uint8_t port, int index, __be16 *pkey) {
    if (port != 1 || index > profile_of(device_of(context))->infiniband)
        return -1;
    *pkey = htons(PARTITIONS[index]);
    return 0;
}

int _ibv_query_gid_ex(struct ibv_context *context, uint32_t port, uint32_t index, struct ibv_gid_entry *entry,
                      uint32_t flags, size_t entry_size) {
    const struct profile *profile = profile_of(device_of(context));
    const union ibv_gid *gid = gid_at(device_of(context), index);
    if (port != 1 || flags != 0 || entry_size < sizeof *entry)
        return EINVAL;
    if (gid == NULL)
        return ENODATA;
    const uint32_t roce = profile->has_roce_v1 && index % 2 == 0 ? IBV_GID_TYPE_ROCE_V1 : IBV_GID_TYPE_ROCE_V2;
    *entry = (struct ibv_gid_entry){*gid, index, port, profile->infiniband ? IBV_GID_TYPE_IB : roce, 0};
    return 0;
}

// Destroying an object drops its unread events, and waits for the one that has been read. Here that is a lock, which
// is held from the reading to the acknowledgement.
static bool still_exists(const struct device *device, const struct ibv_async_event *event) {
    for (int index = 0; index < MAX_QUEUES; index++) {
        const struct owner *owner =
            event->event_type == IBV_EVENT_CQ_ERR ? &device->cqs[index].owner : &device->qps[index].owner;
        if (owner->pid == own_pid && owner->object == event->element.qp)
            return true;
    }
    return false;
}

int ibv_get_async_event(struct ibv_context *context, struct ibv_async_event *event) {
    while (read(context->async_fd, event, sizeof *event) == sizeof *event) {
        lock_fabric();
        if ((uintptr_t)event->element.qp <= 1 || still_exists(device_of(context), event))
            return 0;
        unlock_fabric(NULL);
    }
    return -1;
}

void ibv_ack_async_event(struct ibv_async_event *event) {
    (void)event;
    unlock_fabric(NULL);
}

struct ibv_pd *ibv_alloc_pd(struct ibv_context *context) {
    LOCKED;
    if (is_gone(context))
        return refuse(EIO);
    struct ibv_pd *pd = malloc(sizeof *pd);
    *pd = (struct ibv_pd){context, ++fabric->last_id};
    return pd;
}

int ibv_dealloc_pd(struct ibv_pd *pd) {
    free(pd);
    return 0;
}

static size_t pages_over(const void *address, size_t length) {
    return ((uintptr_t)address % PAGE + length + PAGE - 1) / PAGE * PAGE;
}

// A device keeps a region's pages when they are unmapped. A second mapping does the same, for shared memory.
static uint8_t *pin(void *address, size_t length, bool *may_shrink) {
    const size_t size = pages_over(address, length);
    const uintptr_t first = (uintptr_t)address / PAGE * PAGE;
    uint8_t *copy = mmap(NULL, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    FILE *maps = fopen("/proc/self/maps", "re");
    uintptr_t next = first;
    for (char line[512]; copy != MAP_FAILED && maps && next < first + size && fgets(line, sizeof line, maps);) {
        char *rest;
        const uintptr_t start = strtoul(line, &rest, 16);
        const uintptr_t end = strtoul(rest + 1, NULL, 16);
        if (next < start || next >= end)
            continue;
        const size_t piece = (end < first + size ? end : first + size) - next;
        if (mremap((void *)next, 0, piece, MREMAP_MAYMOVE | MREMAP_FIXED, copy + (next - first)) == MAP_FAILED)
            break;
        *may_shrink |= strstr(line, "/memfd:verbway-") == NULL;
        next += piece;
    }
    if (maps)
        fclose(maps);
    if (next == first + size && (!*may_shrink || madvise(copy, size, MADV_POPULATE_READ) == 0))
        return copy + (uintptr_t)address % PAGE;
    munmap(copy, size);
    return NULL;
}

static void unpin(uint8_t *bytes, size_t length) {
    if (length != 0)
        munmap(bytes - (uintptr_t)bytes % PAGE, pages_over(bytes, length));
}

struct ibv_mr *ibv_reg_mr_iova2(struct ibv_pd *pd, void *address, size_t length, uint64_t iova, unsigned access) {
    struct device *device = device_of(pd->context);
    const bool peers_write = access & (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_ATOMIC);
    if (is_gone(pd->context))
        return refuse(EIO);
    // The kernel pins no empty range.
    if (length == 0 || iova % PAGE != (uintptr_t)address % PAGE || (peers_write && !(access & IBV_ACCESS_LOCAL_WRITE)))
        return refuse(EINVAL);
    if (length >= LARGE_REGION_BYTES) {
        for (device->held_registrations++; device->holds_registrations;)
            usleep(5000);
        device->held_registrations--;
    }
    bool may_shrink = false;
    uint8_t *bytes = pin(address, length, &may_shrink);
    if (bytes == NULL)
        return refuse(EFAULT);
    LOCKED;
    uint32_t index = device->next_region;
    while (index < MAX_REGIONS && (index == 0 || device->regions[index].key != 0))
        index++;
    if (index == MAX_REGIONS) {
        unpin(bytes, length);
        return refuse(ENOMEM);
    }
    device->next_region = index + 1;
    const uint32_t key = index << 8 | (uint8_t)++device->key_variant;
    device->regions[index] = (struct region){key, pd->handle, access, own_pid, may_shrink, iova, length, bytes};
    struct ibv_mr *mr = malloc(sizeof *mr);
    *mr = (struct ibv_mr){pd->context, pd, address, length, index, key, key};
    return mr;
}

int ibv_dereg_mr(struct ibv_mr *mr) {
    struct device *device = device_of(mr->context);
    lock_fabric();
    const struct region region = device->regions[mr->handle];
    device->regions[mr->handle].key = 0;
    if (mr->handle < device->next_region)
        device->next_region = mr->handle;
    unlock_fabric(NULL);
    unpin(region.bytes, region.length);
    free(mr);
    return 0;
}
