// Blocking on an event descriptor, with the restart rules that a kernel device has.
#ifndef VERBWAY_CLIENT_PEEK_H
#define VERBWAY_CLIENT_PEEK_H

#include <sys/types.h>

// recv of one byte with MSG_PEEK, except that the library's own signals never interrupt it.
__attribute__((visibility("default"))) ssize_t vw_client_peek(int fd);

// Changes when a signal that the library sent is handled.
__attribute__((visibility("default"))) unsigned vw_client_own_signals(void);

// Called by the handler of a signal that the library sent.
void vw_note_own_signal(void);

#endif
