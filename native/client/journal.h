// The commands that made what this process holds, kept so that the next router can be told them again. The
// connection's lock guards it.
#ifndef VERBWAY_CLIENT_JOURNAL_H
#define VERBWAY_CLIENT_JOURNAL_H

#include "client/client.h"

// For a command that has succeeded, or has been posted.
void vw_journal_note(const struct vw_call *call, uint32_t context, bool was_posted);

// Any reply shows that the posted commands before it have been served.
void vw_journal_settle(void);

// Sends it all through `send`, and returns the first result that is not 0.
int vw_journal_replay(int (*send)(struct vw_call *));

void vw_journal_clear(void);

// In a forked child, where it may be in the middle of a change.
void vw_journal_disown(void);

#endif
