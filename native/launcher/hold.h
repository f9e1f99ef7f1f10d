// Keeps a held attachment, by a request to the router that is never finished.
#pragma once

enum { HOLD_NO_ROUTER = -1, HOLD_NO_ATTACHMENT = -2 };

// Returns the connection, which becomes readable when the router has ended it, or one of the above.
int hold_attachment(const char *api_socket, const char *id);
