// An open device, and the way its objects send commands.
#ifndef VERBWAY_VERBS_CONTEXT_H
#define VERBWAY_VERBS_CONTEXT_H

#include "abi/commands.h"
#include "client/client.h"
#include "session/state.h"

enum { VW_PORT = 1, VW_CACHED_GIDS = 32 };

struct vw_device {
    struct ibv_device verbs;
    struct vw_query_endpoint_reply endpoint;
    uint8_t index; // Among its endpoint's.
};

// An object that the session must forget if its context is closed first.
struct vw_owned {
    struct vw_node node;
    void (*abandon)(struct vw_owned *); // With the session's lock, and no copy under way.
    void (*dispose)(struct vw_owned *); // Afterwards, without it. May be NULL.
};

// The router's answers, for as long as the board's generation stays the same.
struct vw_answers {
    struct vw_spinlock lock;
    uint32_t generation;
    uint64_t known; // A bit for each of the following, in order.
    struct vw_query_device_reply device;
    struct vw_query_port_reply port;
    struct vw_query_gid_reply gids[VW_CACHED_GIDS];
};

struct vw_context {
    uint32_t handle;
    struct vw_session *session;
    struct vw_query_device_reply limits; // As they were at the start. Those of one object never change.
    struct vw_listener listener;
    struct vw_node owned; // Guarded by the session's lock.
    struct vw_answers answers;
    struct verbs_context verbs;
};

static inline struct vw_context *vw_context_of(struct ibv_context *context) {
    return VW_CONTAINER(context, struct vw_context, verbs.context);
}

static inline struct vw_session *vw_session_of(struct ibv_context *context) {
    return vw_context_of(context)->session;
}

static inline const struct vw_query_endpoint_reply *vw_endpoint_of(struct ibv_context *context) {
    return &VW_CONTAINER(context->device, struct vw_device, verbs)->endpoint;
}

static inline uint8_t vw_device_index(struct ibv_context *context) {
    return VW_CONTAINER(context->device, struct vw_device, verbs)->index;
}

static inline bool vw_is_on_nic(struct ibv_context *context) {
    return vw_endpoint_of(context)->data_path == VW_DATA_PATH_NIC;
}

static inline bool vw_is_mapped(struct ibv_context *context) {
    return vw_endpoint_of(context)->memory_mode == VW_MEMORY_MODE_MAPPED;
}

static inline struct vw_subject vw_subject_in(struct ibv_context *context, void *object) {
    return (struct vw_subject){&vw_context_of(context)->listener.events, object, 0};
}

// With the session's lock.
static inline void vw_own(struct ibv_context *context, struct vw_owned *owned, void (*abandon)(struct vw_owned *)) {
    owned->abandon = abandon;
    vw_node_insert_before(&vw_context_of(context)->owned, &owned->node);
}

// Without it: abandons an object that the program is destroying, once no copy or wake-up can touch it.
void vw_disown(struct ibv_context *context, struct vw_owned *owned);

// Returns 0 if the context can be used, else EIO, also in errno.
int vw_context_check(struct ibv_context *context, const char *verb);

// Explains that an object is still in use, and returns EBUSY, also in errno.
int vw_refuse_busy(const char *verb, const char *kind, unsigned users);

int vw_context_call(struct ibv_context *context, struct vw_call *call, bool in_context);

// Like vw_context_call, but succeeds once the router is lost, so that a program can clean up.
int vw_context_call_destroy(struct ibv_context *context, struct vw_call *call);

#define VW_CALL(verb_name, code, request_pointer, reply_pointer)                                                       \
    (&(struct vw_call){.command = (code),                                                                              \
                       .request = (request_pointer),                                                                   \
                       .request_size = sizeof *(request_pointer),                                                      \
                       .response = (reply_pointer),                                                                    \
                       .response_size = sizeof *(reply_pointer),                                                       \
                       .verb = (verb_name)})

// Each returns 0 or an errno, also in errno. `verb` names the call in an explanation.
#define VW_COMMAND(context, verb, code, request, reply)                                                                \
    vw_context_call(context, VW_CALL(verb, code, request, reply), true)
#define VW_QUERY(context, verb, code, request, reply)                                                                  \
    vw_context_call(context, VW_CALL(verb, code, request, reply), false)
#define VW_DESTROY(context, verb, code, request)                                                                       \
    vw_context_call_destroy(context, VW_CALL(verb, code, request, &(uint32_t){0}))

#endif
