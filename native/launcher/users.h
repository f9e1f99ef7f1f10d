// The processes that an attachment is for.
#pragma once

#include <stdbool.h>
#include <sys/types.h>

struct user {
    pid_t pid;
    // Becomes readable when the process ends. -1 before Linux 5.3: then ask `has_ended` now and then.
    int descriptor;
};

struct user user_of(pid_t pid);
bool has_ended(const struct user *user);

// Replaces `user` by a process that has the directory `attachment` mounted as its device, if there is one.
bool find_next_user(struct user *user, const char *attachment);
