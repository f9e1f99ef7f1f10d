// XRC domains. The router keeps them, so that the processes of an endpoint can share one.
#ifndef VERBWAY_VERBS_XRCD_H
#define VERBWAY_VERBS_XRCD_H

#include "verbs/context.h"

struct vw_xrcd {
    struct ibv_xrcd verbs;
    uint32_t handle;
    int file; // Kept open, so that no other file gets its inode; or -1.
    struct vw_open_xrcd_request request;
    struct vw_owned owned;
};

static inline struct vw_xrcd *vw_xrcd_of(struct ibv_xrcd *xrcd) {
    return (struct vw_xrcd *)xrcd;
}

struct ibv_xrcd *vw_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr);
int vw_close_xrcd(struct ibv_xrcd *verbs);

#endif
