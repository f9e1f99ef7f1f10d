// What libibverbs alone does with the connection of client.h.
#ifndef VERBWAY_CLIENT_CONNECTION_H
#define VERBWAY_CLIENT_CONNECTION_H

#include "client/client.h"

// vw_client_call for a command that acts inside the context with this handle.
int vw_connection_call(struct vw_call *call, uint32_t context);

// vw_client_call, but EWOULDBLOCK while another thread's command is under way, which may be for long, and EIO while the
// router is away.
int vw_connection_try_call(struct vw_call *call);

// The connected socket, which hangs up when the router goes away, or -1.
int vw_connection_socket(void);

// From now on a thread watches that socket, and calls vw_connection_return when the router is away.
void vw_connection_outlive_router(void);

// The router has hung up. Commands wait for the next one if the connection outlives it, and else it is lost.
void vw_connection_break(void);
bool vw_connection_is_away(void);

// Waits for the next router, and has `declare` tell it all that this process holds, through `send`. Both return 0, an
// errno, or VW_BROKEN if that router has gone too. Afterwards the connection works again, or is lost.
typedef int vw_send(struct vw_call *);
void vw_connection_return(int (*declare)(vw_send *send, void *argument), void *argument);

// Later commands fail with EIO.
bool vw_connection_is_lost(void);

// Makes it so, without a word.
void vw_connection_abandon(void);

// Drops the connection and starts a new generation, so that the next command connects afresh.
void vw_connection_close(void);

// The same in a forked child, where another thread of the parent may have been inside a command.
void vw_connection_fork_child(void);

#endif
