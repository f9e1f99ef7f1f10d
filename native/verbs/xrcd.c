#include "verbs/xrcd.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "session/traffic.h"

static void abandon_xrcd(struct vw_owned *owned) {
    (void)owned;
}

static void close_file(struct vw_owned *owned) {
    const struct vw_xrcd *xrcd = VW_CONTAINER(owned, struct vw_xrcd, owned);
    if (xrcd->file >= 0) {
        close(xrcd->file);
    }
}

static int describe_file(struct vw_xrcd *xrcd, const struct ibv_xrcd_init_attr *attr) {
    struct stat file;
    // By system call, since glibc has had a symbol for fstat only since 2.33.
    if ((xrcd->file = fcntl(attr->fd, F_DUPFD_CLOEXEC, 0)) < 0 || syscall(SYS_fstat, xrcd->file, &file) != 0) {
        return errno;
    }
    xrcd->request = (struct vw_open_xrcd_request){.device = file.st_dev,
                                                  .inode = file.st_ino,
                                                  .is_shared = true,
                                                  .creates = (attr->oflags & O_CREAT) != 0,
                                                  .is_exclusive = (attr->oflags & O_EXCL) != 0};
    return 0;
}

struct ibv_xrcd *vw_open_xrcd(struct ibv_context *context, struct ibv_xrcd_init_attr *attr) {
    if (attr->comp_mask != (IBV_XRCD_INIT_ATTR_FD | IBV_XRCD_INIT_ATTR_OFLAGS)) {
        return vw_fail_null(attr->comp_mask >= IBV_XRCD_INIT_ATTR_RESERVED ? EOPNOTSUPP : EINVAL);
    }
    struct vw_xrcd *xrcd = malloc(sizeof *xrcd);
    if (xrcd == NULL) {
        return NULL;
    }
    *xrcd = (struct vw_xrcd){.verbs.context = context, .file = -1, .owned.dispose = close_file};
    struct vw_open_xrcd_reply reply;
    int error = attr->fd != -1 ? describe_file(xrcd, attr) : 0;
    error = error != 0 ? error : VW_COMMAND(context, "ibv_open_xrcd", VW_CMD_OPEN_XRCD, &xrcd->request, &reply);
    if (error != 0) {
        close_file(&xrcd->owned);
        free(xrcd);
        return vw_fail_null(error);
    }
    xrcd->handle = reply.xrcd;
    vw_enter(vw_session_of(context));
    vw_own(context, &xrcd->owned, abandon_xrcd);
    vw_leave(vw_session_of(context));
    return &xrcd->verbs;
}

int vw_close_xrcd(struct ibv_xrcd *verbs) {
    struct vw_xrcd *xrcd = vw_xrcd_of(verbs);
    const struct vw_close_xrcd_request request = {.xrcd = xrcd->handle};
    const int error = VW_DESTROY(verbs->context, "ibv_close_xrcd", VW_CMD_CLOSE_XRCD, &request);
    if (error == 0) {
        vw_disown(verbs->context, &xrcd->owned);
        close_file(&xrcd->owned);
        free(xrcd);
    }
    return error;
}
