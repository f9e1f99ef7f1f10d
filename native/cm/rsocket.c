// rsockets are not supported. The symbols exist so that programs which link them still load.
#include <sys/types.h>

#include "cm/cm.h"

// The callers' arguments are ignored, which every supported calling convention allows.
#define REFUSE(type, name, error)                                                                                      \
    type name(void);                                                                                                   \
    type name(void) {                                                                                                  \
        return (type)cm_result(error);                                                                                 \
    }

int rsocket(void);
int rsocket(void) {
    vw_explain("rsocket: rsockets are not supported; use rdma_cm and verbs, or ordinary sockets");
    return cm_result(EOPNOTSUPP);
}

REFUSE(int, rpoll, EOPNOTSUPP)
REFUSE(int, rselect, EOPNOTSUPP)
REFUSE(int, repoll_create, EOPNOTSUPP)

// No rsocket can exist, so no descriptor names one.
REFUSE(int, rbind, EBADF)
REFUSE(int, rlisten, EBADF)
REFUSE(int, raccept, EBADF)
REFUSE(int, rconnect, EBADF)
REFUSE(int, rshutdown, EBADF)
REFUSE(int, rclose, EBADF)
REFUSE(int, rgetpeername, EBADF)
REFUSE(int, rgetsockname, EBADF)
REFUSE(int, rsetsockopt, EBADF)
REFUSE(int, rgetsockopt, EBADF)
REFUSE(int, rfcntl, EBADF)
REFUSE(int, riounmap, EBADF)
REFUSE(int, repoll_ctl, EBADF)
REFUSE(int, repoll_wait, EBADF)
REFUSE(ssize_t, rrecv, EBADF)
REFUSE(ssize_t, rrecvfrom, EBADF)
REFUSE(ssize_t, rrecvmsg, EBADF)
REFUSE(ssize_t, rsend, EBADF)
REFUSE(ssize_t, rsendto, EBADF)
REFUSE(ssize_t, rsendmsg, EBADF)
REFUSE(ssize_t, rread, EBADF)
REFUSE(ssize_t, rreadv, EBADF)
REFUSE(ssize_t, rwrite, EBADF)
REFUSE(ssize_t, rwritev, EBADF)
REFUSE(ssize_t, riowrite, EBADF)
REFUSE(off_t, riomap, EBADF)
