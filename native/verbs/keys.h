// Choosing keys, and paying for `staged` regions.
#ifndef VERBWAY_VERBS_KEYS_H
#define VERBWAY_VERBS_KEYS_H

#include "verbs/context.h"

// With the session's lock: a key that nobody can guess, whose upper 24 bits are not in use.
uint32_t vw_new_key(struct vw_session *session);

// Takes regions and bytes from the process's allowance, for which it asks the router only when that runs out. Returns 0
// or an errno.
int vw_draw_allowance(struct ibv_context *context, const char *verb, uint32_t regions, uint64_t bytes);
void vw_return_allowance(struct vw_session *session, uint32_t regions, uint64_t bytes);

#endif
