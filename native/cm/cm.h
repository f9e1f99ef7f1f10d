// What the files of librdmacm share. The router runs the protocol; this library keeps the event
// queues and moves QPs, and so answers whatever needs no peer without a round trip.
#ifndef VERBWAY_CM_CM_H
#define VERBWAY_CM_CM_H

#include <errno.h>
#include <rdma/rdma_cma.h>
#include <stdbool.h>
#include <stdint.h>

#include "abi/commands.h"
#include "client/client.h"

// Events of RDMACM_1.4, which older headers lack.
enum { CM_EVENT_ADDRINFO_RESOLVED = 16, CM_EVENT_ADDRINFO_ERROR = 17, CM_EVENT_USER = 18 };

// The router's limits: the kernel's for a backlog, and the InfiniBand CM's for the private data of a request, and of
// a datagram lookup's answer.
enum { CM_MAX_BACKLOG = 1024, CM_REQUEST_DATA_BYTES = 56, CM_ANSWER_DATA_BYTES = 136 };

enum { CM_PORT = 1, CM_HOP_LIMIT = 64, CM_DEFAULT_PKEY = 0xffff, CM_MAX_RETRIES = 7 };

// How far the program has seen an id get. The state machine proper is the router's.
enum cm_progress {
    CM_IDLE,
    CM_BOUND,
    CM_RESOLVING,
    CM_ADDRESS_RESOLVED,
    CM_ROUTE_RESOLVED,
    CM_LISTENING,
    CM_CONNECTING,
    CM_PEER_KNOWN,
};

struct cm_group {
    struct cm_group *next;
    union ibv_gid gid;
    void *context;
    bool send_only;
    bool attached;
};

struct cm_id {
    struct rdma_cm_id public;
    uint32_t handle;
    uint32_t generation;
    bool synchronous; // It owns its channel, and its calls wait for their event.

    // Under the lock.
    struct cm_id *next_in_bucket;
    unsigned queued_events;
    unsigned unacknowledged_events;
    unsigned acknowledged_events;
    bool known_to_router;
    struct cm_group *groups;
    struct rdma_addrinfo *resolved_info;
    unsigned backlog;
    unsigned unreported_requests; // That the program has seen, and the router still counts against the backlog.
    uint32_t last_request;        // The handle of the latest of them.

    enum cm_progress progress;
    bool failed_to_establish; // CONNECT_ERROR was reported, and is the last word.
    bool accepted;
    bool established; // The router has been told so, but may have ended the attempt first.
    bool has_failed;  // Its attempt is known to have ended.
    bool names_port;  // So another process may be waiting to bind it.
    bool seen_disconnected;
    bool seen_established;
    bool has_disconnected; // By its own call.
    bool reuse_address;
    bool family_only;
    bool chose_family_only; // Otherwise the address and a sysctl decide.
    sa_family_t family;     // As the program bound it, which for a mapped address is not how it is shown.
    uint32_t scope;         // The interface of its link-local addresses.
    uint8_t type_of_service;
    uint8_t ack_timeout;
    uint8_t gid_index;
    struct ibv_sa_path_rec path;

    // The QP's attributes, as negotiated so far.
    uint32_t qp_num;
    uint32_t remote_qp_num;
    uint32_t psn;
    uint8_t responder_resources;
    uint8_t initiator_depth;
    uint8_t retry_count;
    uint8_t rnr_retry_count;
    bool peer_retries_forever;
    struct ibv_ece local_ece;
    struct ibv_ece remote_ece;

    // From rdma_create_ep, for the QPs of a listener's requests.
    bool has_qp_template;
    struct ibv_qp_init_attr qp_template;
};

struct cm_event {
    struct rdma_cm_event public;
    struct cm_event *next;
    struct cm_id *owner; // Cannot be destroyed until the event is acknowledged.
    union ibv_gid group;
    uint64_t arrived_at;
    struct vw_cm_event record;
};

// `public.fd` holds one byte exactly while the queue holds an event.
struct cm_channel {
    struct rdma_event_channel public;
    struct cm_channel *next;
    uint64_t serial;
    unsigned id_count;
    struct cm_event *head;
    struct cm_event **tail;
};

struct cm_device {
    struct ibv_context *context;
    struct ibv_pd *pd;
    uint8_t max_responder_resources;
    uint8_t max_initiator_depth;
};

static inline struct cm_id *cm_id_of(struct rdma_cm_id *id) {
    return (struct cm_id *)id;
}

static inline struct cm_channel *cm_channel_of(struct rdma_event_channel *channel) {
    return (struct cm_channel *)channel;
}

static inline bool cm_is_datagram(const struct cm_id *id) {
    return id->public.qp_type == IBV_QPT_UD;
}

// As far as the program knows.
static inline bool cm_has_ended(const struct cm_id *id) {
    return id->has_failed || id->seen_disconnected || id->has_disconnected;
}

// librdmacm's convention, from an errno or zero.
static inline int cm_result(int error) {
    if (error == 0)
        return 0;
    errno = error;
    return -1;
}

// lock.c: one lock guards the ids' table, the channels and their queues. It is never held across a
// command, and holds cancellation off, because programs cancel their event threads.
void cm_lock(void);
void cm_unlock(void);
void cm_lock_reset_in_child(void);
void cm_wait_for_acknowledgement(void);
void cm_announce_acknowledgement(void);

// session.c
// A channel holds the session. It ends with the last channel and id, unless the program has been given the device.
int cm_session_hold(void);
void cm_session_release(void);
// Opens the device again if it has failed. Returns zero or an errno.
int cm_session_revive(void);
void cm_session_end_if_unused(void);
const struct cm_device *cm_device(void);
// The same, for handing its context to the program, which may then use it for as long as the process lasts.
const struct cm_device *cm_device_for_program(void);
// Sends a command about `id`. Returns zero or an errno.
int cm_command(const struct cm_id *id, const char *verb, uint32_t command, const void *request, size_t request_size,
               void *reply, size_t reply_size);
// The same for a command whose reply has no fields. One that `is_certain` is posted: it can only lose a race with the
// peer, and then an event says so.
int cm_tell(const struct cm_id *id, const char *verb, uint32_t command, const void *request, size_t request_size,
            bool is_certain);
bool cm_is_inherited(const struct cm_id *id);

// table.c, all under the lock. A `handle` of zero asks for a new one.
struct cm_id *cm_id_new(uint32_t handle, struct rdma_event_channel *channel, enum rdma_port_space space,
                        enum ibv_qp_type type);
struct cm_id *cm_id_find(uint32_t handle);
void cm_id_set_channel(struct cm_id *id, struct rdma_event_channel *channel);
void cm_id_unlist(struct cm_id *id);
void cm_id_for_each(void (*visit)(struct cm_id *id));
void cm_id_forget_all(void);
bool cm_id_any(void);

// channel.c, under the lock but for cm_channel_wait.
struct cm_event *cm_event_new(struct cm_id *id, int type, int status);
void cm_event_queue(struct cm_event *event);
void cm_channel_drop_events(struct cm_id *id);
void cm_channel_move_events(struct cm_id *id, struct rdma_event_channel *to);
bool cm_channel_is_live(struct rdma_event_channel *channel);
void cm_channel_forget_all(void);
int cm_channel_wait(struct cm_channel *channel, struct cm_event **event);

// events.c
// Waits for a synchronous id's next event and keeps it in the id. Returns as librdmacm does.
int cm_await(struct cm_id *id);
// Queues an event of the library's own, NULL for want of memory, and awaits it for a synchronous id.
int cm_report(struct cm_id *id, struct cm_event *event);
void cm_release_held_event(struct cm_id *id);

// address.c
socklen_t cm_address_size(const struct sockaddr *address);                // Zero for a family that is not IP.
const struct sockaddr_in6 *cm_link_local(const struct sockaddr *address); // NULL for any other address.
int cm_address_to_wire(const struct sockaddr *address, struct vw_cm_address *wire);
void cm_address_from_wire(const struct vw_cm_address *wire, struct sockaddr_storage *address);
void cm_apply_local_route(struct cm_id *id, const struct vw_cm_route *route);
void cm_apply_route(struct cm_id *id, const struct vw_cm_route *route);
void cm_fill_path(struct cm_id *id);
struct ibv_ah_attr cm_address_vector(const struct cm_id *id, const union ibv_gid *destination);

// namespace.c
bool cm_binds_ipv6_only(void);
void cm_ephemeral_range(uint16_t *first, uint16_t *last);
// The index of an interface with that address, which must be `wanted` unless that is zero; or zero.
uint32_t cm_interface_with(const struct in6_addr *link_local, uint32_t wanted);

// binding.c. Returns zero or an errno.
int cm_describe_binding(struct cm_id *id, const struct sockaddr *address, struct vw_cm_binding *binding);

// id.c
int cm_create_id(struct rdma_event_channel *channel, struct rdma_cm_id **id, void *context, enum rdma_port_space space,
                 enum ibv_qp_type type);

// Frees the backlog of the requests that the program has seen, if there are `least` or more.
void cm_report_seen_requests(struct cm_id *listener, unsigned least);

// qp.c. Both do nothing for an id without a QP.
int cm_qp_connect(struct cm_id *id);
int cm_qp_fail(struct cm_id *id);

// connect.c
int cm_establish(struct cm_id *id);

// multicast.c
bool cm_complete_join(struct cm_event *event);
void cm_detach_groups(struct cm_id *id);
void cm_free_groups(struct cm_id *id);

// Calls of RDMACM_1.4, which older headers lack.
// NOLINTBEGIN(readability-redundant-declaration)
int rdma_resolve_addrinfo(struct rdma_cm_id *id, const char *node, const char *service,
                          const struct rdma_addrinfo *hints);
int rdma_query_addrinfo(struct rdma_cm_id *id, struct rdma_addrinfo **info);
int rdma_write_cm_event(struct rdma_cm_id *id, enum rdma_cm_event_type event, int status, uint64_t arg);
// NOLINTEND(readability-redundant-declaration)

#endif
