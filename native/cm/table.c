// The process's ids by handle, which is how the router's events name them.
#include <stdlib.h>
#include <string.h>

#include "cm/cm.h"

enum {
    BUCKET_COUNT = 4096,
    DEFAULT_ACK_TIMEOUT = 19, // 4.096 µs × 2^19, about two seconds
};

static struct cm_id *buckets[BUCKET_COUNT];
static uint32_t last_handle;
static size_t listed;

// Ids of a device that has failed stay until they are destroyed, and the next router may use their handles.
static struct cm_id **link_to(uint32_t handle, uint32_t generation) {
    struct cm_id **link = &buckets[handle % BUCKET_COUNT];
    while (*link && ((*link)->handle != handle || (*link)->generation != generation))
        link = &(*link)->next_in_bucket;
    return link;
}

struct cm_id *cm_id_find(uint32_t handle) {
    return *link_to(handle, vw_client_generation());
}

void cm_id_set_channel(struct cm_id *id, struct rdma_event_channel *channel) {
    if (id->public.channel)
        cm_channel_of(id->public.channel)->id_count--;
    if (channel)
        cm_channel_of(channel)->id_count++;
    id->public.channel = channel;
}

static uint32_t unused_handle(void) {
    do {
        last_handle = (last_handle % (VW_CM_INCOMING_ID_BIT - 1)) + 1;
    } while (cm_id_find(last_handle));
    return last_handle;
}

struct cm_id *cm_id_new(uint32_t handle, struct rdma_event_channel *channel, enum rdma_port_space space,
                        enum ibv_qp_type type) {
    struct cm_id *id = calloc(1, sizeof *id);
    if (!id)
        return NULL;
    cm_id_set_channel(id, channel);
    id->public.ps = space;
    id->public.qp_type = type;
    id->handle = handle ? handle : unused_handle();
    id->generation = vw_client_generation();
    id->ack_timeout = DEFAULT_ACK_TIMEOUT;
    *link_to(id->handle, id->generation) = id;
    listed++;
    return id;
}

void cm_id_unlist(struct cm_id *id) {
    struct cm_id **link = link_to(id->handle, id->generation);
    if (*link == id) {
        *link = id->next_in_bucket;
        listed--;
    }
}

bool cm_id_any(void) {
    return listed > 0;
}

void cm_id_for_each(void (*visit)(struct cm_id *id)) {
    for (size_t bucket = 0; bucket < BUCKET_COUNT; bucket++) {
        for (struct cm_id *id = buckets[bucket]; id; id = id->next_in_bucket)
            visit(id);
    }
}

void cm_id_forget_all(void) {
    memset((void *)buckets, 0, sizeof buckets);
    listed = 0;
}
