// The process's one connection to the router. It lives in libibverbs.so.1, which exports these
// functions at version VERBWAY_PRIVATE so that librdmacm.so.1 shares it. All are thread-safe.
#ifndef VERBWAY_CLIENT_CLIENT_H
#define VERBWAY_CLIENT_CLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

enum { VW_CALL_MAX_FDS = 4 };

// One command and its answer. The caller sets the first group; the call sets the second.
struct vw_call {
    uint32_t command;
    const void *request;
    size_t request_size;
    void *response;
    size_t response_size; // Room in `response`. What the router does not fill is zeroed.
    const char *verb;     // Names the call on standard error if the router explains a refusal.
    bool post;            // The command cannot fail and has no answer, so the call need not wait for it.

    size_t received_size;
    unsigned fd_count;
    int fds[VW_CALL_MAX_FDS]; // Close-on-exec, and the caller's to close.
};

#pragma GCC visibility push(default)

// Sends the command and waits for its answer; the caller has a context open. Returns 0 or a positive
// errno, which it also stores in errno: the router's, ENODEV without a router, EIO once it is lost.
// While the router restarts, it waits.
int vw_client_call(struct vw_call *call);

// vw_client_call for commands that return no descriptor. `verb` may be NULL, to print nothing.
int vw_client_command(const char *verb, uint32_t command, const void *request, size_t request_size, void *response,
                      size_t response_size);

// Changes with the connection, which a forked child starts without. An object records it at creation;
// when it no longer matches, the object is the parent's and must not be named in a command.
uint32_t vw_client_generation(void);

// Whether commands fail with EIO, until the device is opened again.
bool vw_client_is_lost(void);

// Prints "verbway: TEXT" on standard error. Rate-limited, silenced by VERBWAY_QUIET=1, keeps errno.
void vw_explain(const char *format, ...) __attribute__((format(printf, 1, 2)));

#pragma GCC visibility pop

#endif
