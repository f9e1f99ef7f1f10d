// An open device, and the way its objects send commands.
#ifndef VERBWAY_VERBS_CONTEXT_H
#define VERBWAY_VERBS_CONTEXT_H

#include "abi/commands.h"
#include "client/client.h"
#include "verbs/event_queue.h"
#include "verbs/session.h"

enum { VW_PORT = 1 };

struct vw_device {
    struct ibv_device verbs;
    struct vw_query_endpoint_reply endpoint;
};

struct vw_context {
    struct vw_entry entry; // In the session's contexts, by handle.
    struct vw_session *session;
    struct vw_query_device_reply limits;
    struct vw_event_queue events;
    struct vw_table regions;  // Guarded by the mutex in ibv_context.
    struct vw_table channels; // Guarded, like the next, by the session's work mutex.
    unsigned armed_cqs;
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

// Returns 0 if the context can be used, else EIO, also in errno.
int vw_context_check(struct ibv_context *context, const char *verb);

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
