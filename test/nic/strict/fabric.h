// The strict test device: a libibverbs.so.1 that the router loads in place of the host's. All devices of one fabric
// live in one shared file, under one lock, and a request is carried out by the thread that posts it.
#pragma once

#include <infiniband/verbs.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdbool.h>

enum {
    MAX_DEVICES = 8,
    MAX_ADDRESSES = 4,
    MAX_CONTEXTS = 16,
    MAX_QUEUES = 4096, // of each kind, on a device
    MAX_REGIONS = 1 << 17,
    MAX_SGE = 30,
    FIRST_QPN = 0x100,
    SCATTER_BYTES = 64,
    RING_SLOTS = 8192,
    RING_BYTES = 32 << 20,
};

struct profile {
    const char *name;
    uint32_t vendor_id;
    uint32_t max_sge;
    uint32_t max_inline;
    uint32_t max_wr;
    bool has_uc;
    bool has_srq;
    bool has_atomics;
    bool has_roce_v1;
    bool infiniband; // a virtual function, which needs a GRH
    enum { SCATTERS_NEVER, SCATTERS_UNLESS_TOLD, SCATTERS_ALWAYS } scatters;
    enum ibv_mtu mtu;
    uint8_t width;
    uint8_t speed;
};
extern const struct profile PROFILES[];
extern const uint16_t PARTITIONS[2];

// Entries leave at `head`, but take up room until their completion is polled.
struct ring {
    uint32_t slot, stride, mask, capacity;
    _Atomic uint32_t head, tail;
    uint32_t freed;
};

// Where an object's events go.
struct owner {
    pid_t pid; // 0 while the place is free
    uint32_t events;
    void *object;
};

struct send_entry {
    uint64_t id, remote_address, compare_add, swap;
    uint32_t rkey, immediate, flags, length, count;
    enum ibv_wr_opcode opcode;
    bool delivered; // but not acknowledged
    struct ibv_sge list[];
};

struct receive_entry {
    uint64_t id;
    uint32_t count;
    struct ibv_sge list[];
};

struct completion {
    struct ibv_wc wc;
    enum { OF_NOBODY, OF_SENDS, OF_RECEIVES } queue;
    uint32_t send_position;
    uint32_t carried_bytes;
    uint64_t carried_to;
    uint8_t carried[SCATTER_BYTES];
};

struct cq {
    struct owner owner;
    struct ring ring;
    uint32_t channel;
    bool armed, overrun;
};

struct srq {
    struct owner owner;
    struct ring ring;
    uint32_t pd, max_sge;
};

struct qp {
    struct owner owner;
    struct ring sends, receives;
    struct ibv_qp_cap capacity;
    struct ibv_qp_attr attr;
    enum ibv_qp_type type;
    uint32_t pd, send_cq, receive_cq;
    int srq;         // or -1
    int peer_device; // or -1
    bool scatters, established;
    uint32_t retries, rnr_retries;
    uint64_t retry_at;
};

struct region {
    uint32_t key; // 0 while the place is free
    uint32_t pd, access;
    pid_t pid;
    bool may_shrink;
    uint64_t iova, length;
    uint8_t *bytes;
};

struct device {
    char name[IBV_SYSFS_NAME_MAX];
    uint32_t profile, address_count;
    union ibv_gid addresses[MAX_ADDRESSES];
    uint32_t life; // odd while it is plugged in
    bool down;
    uint32_t largest_packet; // that its cable passes
    _Atomic bool holds_registrations;
    _Atomic uint32_t held_registrations;
    uint64_t bytes_received;
    struct ibv_qp_attr last_sender;
    uint32_t vectors_used, next_region, key_variant;
    struct owner contexts[MAX_CONTEXTS];
    struct cq cqs[MAX_QUEUES];
    struct srq srqs[MAX_QUEUES];
    struct qp qps[MAX_QUEUES];
    struct region regions[MAX_REGIONS];
};

struct fabric {
    pthread_mutex_t lock;
    uint32_t last_id;
    bool slots[RING_SLOTS];
    struct device devices[MAX_DEVICES];
    _Alignas(65536) uint8_t rings[RING_SLOTS][RING_BYTES];
};

struct context {
    struct ibv_context verbs;
    struct device *device;
    struct owner *place;
    uint32_t life;
};

extern struct fabric *fabric;
extern const char *fabric_folder;
extern pid_t own_pid;

// fabric.c
void attach_fabric(const char *folder, bool create);
int lock_fabric(void);
void unlock_fabric(const int *unused);
#define LOCKED __attribute__((cleanup(unlock_fabric), unused)) const int locked = lock_fabric()
struct device *device_named(const char *name);
// Gives a descriptor to read from, and the id to write to.
int open_mailbox(uint32_t *id);
void close_mailbox(uint32_t id, int fd);
void post_mail(uint32_t id, const void *mail, size_t bytes);
void raise_event(const struct owner *owner, enum ibv_event_type type);
bool open_ring(struct ring *ring, uint32_t capacity, size_t entry_bytes);
void close_ring(const struct ring *ring);

// wire.c
void fail_qp(struct device *device, struct qp *qp);
void overrun(struct device *device, struct cq *cq);
int post_send(struct ibv_qp *verbs, struct ibv_send_wr *request, struct ibv_send_wr **refused);

// queues.c
int post_recv(struct ibv_qp *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
int post_srq_recv(struct ibv_srq *verbs, struct ibv_recv_wr *request, struct ibv_recv_wr **refused);
int poll_cq(struct ibv_cq *verbs, int most, struct ibv_wc *found);
int req_notify_cq(struct ibv_cq *verbs, int solicited_only);

static inline struct device *device_of(struct ibv_context *context) {
    return ((struct context *)context)->device;
}

static inline bool is_gone(struct ibv_context *context) {
    return ((struct context *)context)->life != device_of(context)->life;
}

static inline const struct profile *profile_of(const struct device *device) {
    return &PROFILES[device->profile];
}

static inline uint16_t lid_of(const struct device *device) {
    return profile_of(device)->infiniband ? (uint16_t)(device - fabric->devices + 1) : 0;
}

// With RoCE v1, each address takes two places in the table.
static inline const union ibv_gid *gid_at(const struct device *device, uint32_t index) {
    const uint32_t address = profile_of(device)->has_roce_v1 ? index / 2 : index;
    return address < device->address_count ? &device->addresses[address] : NULL;
}

static inline void *entry_at(const struct ring *ring, uint32_t position) {
    return fabric->rings[ring->slot] + (size_t)(position & ring->mask) * ring->stride;
}

static inline void *refuse(int error) {
    errno = error;
    return NULL;
}
