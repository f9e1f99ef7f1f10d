#include "client/greeting.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>

#include "abi/commands.h"
#include "client/syscalls.h"
#include "client/wire.h"

enum { RETRY_MS = 50 };

static char path[sizeof(struct sockaddr_un) + 1]; // One that is cut is still too long.
static uint32_t version;
static _Atomic bool expects_no_router;

const char *vw_router_path(void) {
    return path;
}

void vw_expect_no_router(void) {
    expects_no_router = true;
}

// A router that restarts leaves its socket in place, with nobody listening.
static int connect_patiently(int fd) {
    int error = vw_wire_connect(fd, path);
    for (int waited_ms = 0; error == ECONNREFUSED && !expects_no_router && waited_ms < VW_HELLO_PATIENCE_MS;
         waited_ms += RETRY_MS) {
        if (waited_ms == VW_HELLO_NOTICE_MS) {
            vw_explain("the router at %s is not running; waiting up to %d s", path, VW_HELLO_PATIENCE_MS / 1000);
        }
        (void)vw_poll_briefly(NULL, RETRY_MS * 1000000L);
        error = vw_wire_connect(fd, path);
    }
    expects_no_router = error == ECONNREFUSED;
    return error;
}

static int shake_hands(int fd, uint32_t command, const void *request, size_t request_size, bool waits_for_ever) {
    struct vw_hello_reply reply = {0};
    char refusal_prefix[sizeof path + 32];
    (void)snprintf(refusal_prefix, sizeof refusal_prefix, "the router at %s", path);
    struct vw_call call = {.command = command,
                           .request = request,
                           .request_size = request_size,
                           .response = &reply,
                           .response_size = sizeof reply,
                           .verb = refusal_prefix};
    // A router that turns us away may have answered and hung up already, so read in any case.
    (void)vw_wire_send(fd, &call, 0, 0);
    if (!waits_for_ever && !vw_becomes_readable(fd, VW_HELLO_NOTICE_MS)) {
        vw_explain("the router at %s is not answering; waiting %d s more", path, VW_HELLO_PATIENCE_MS / 1000);
        if (!vw_becomes_readable(fd, VW_HELLO_PATIENCE_MS)) {
            return ETIMEDOUT;
        }
    }
    const int error = vw_wire_receive(fd, &call, 0);
    vw_close_descriptors(&call);
    version = error == 0 ? reply.version : version;
    return error;
}

int vw_greet(int fd) {
    const char *given = secure_getenv("VERBWAY_SOCKET");
    (void)snprintf(path, sizeof path, "%s", given != NULL && given[0] != '\0' ? given : "/dev/verbway/socket");
    int error = connect_patiently(fd);
    if (error != 0) {
        vw_explain("no router at %s (%s); start the program with `verbway run`, or give its container "
                   "a Verbway device",
                   path, strerror(error));
        return ENODEV;
    }
    const struct vw_hello_request request = {.magic = VW_PROTOCOL_MAGIC,
                                             .oldest_version = VW_OLDEST_PROTOCOL_VERSION,
                                             .newest_version = VW_PROTOCOL_VERSION};
    error = shake_hands(fd, VW_CMD_HELLO, &request, sizeof request, false);
    if (error == 0 && (version < VW_OLDEST_PROTOCOL_VERSION || version > VW_PROTOCOL_VERSION)) {
        vw_explain("the router at %s speaks protocol version %u and this library needs %u; upgrade the router", path,
                   version, VW_PROTOCOL_VERSION);
        return EPROTONOSUPPORT;
    }
    return error;
}

// The objects were made in one version of the protocol, and stay in it.
int vw_greet_again(int fd, const uint8_t *token) {
    struct vw_hello_again_request request = {.magic = VW_PROTOCOL_MAGIC, .version = version};
    memcpy(request.token, token, sizeof request.token);
    return vw_wire_connect(fd, path) != 0 ? VW_BROKEN
                                          : shake_hands(fd, VW_CMD_HELLO_AGAIN, &request, sizeof request, true);
}
