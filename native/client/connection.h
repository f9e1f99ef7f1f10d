// What libibverbs alone does with the connection of client.h.
#ifndef VERBWAY_CLIENT_CONNECTION_H
#define VERBWAY_CLIENT_CONNECTION_H

#include "client/client.h"

// vw_client_call for a command that acts inside the context with this handle.
int vw_connection_call(struct vw_call *call, uint32_t context);

// vw_client_call, but EWOULDBLOCK while another thread's command is under way, which may be for long.
int vw_connection_try_call(struct vw_call *call);

// The connected socket, which hangs up when the router goes away, or -1.
int vw_connection_socket(void);

// Says once on standard error that the router has gone. Later commands fail with EIO.
void vw_connection_mark_lost(void);
bool vw_connection_is_lost(void);

// The same without a word, when it is we who give the connection up.
void vw_connection_abandon(void);

// Drops the connection and starts a new generation, so that the next command connects afresh.
void vw_connection_close(void);

// The same in a forked child, where another thread of the parent may have been inside a command.
void vw_connection_fork_child(void);

#endif
