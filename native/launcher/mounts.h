// Mount steps shared by verbway-launch and verbway-inject. Each ends the process if it fails.
#pragma once

#include <limits.h>

enum { EXIT_SETUP_FAILED = 125 };

// Where `require` writes its reason; standard error at first.
extern int failure_descriptor;

// Returns `result`, or reports errno and exits if it is negative.
int require(int result, const char *action, const char *subject);

// A path by value, so that joining needs no allocation.
struct path {
    char text[PATH_MAX];
};
struct path join(const char *directory, const char *name);
// Names what the descriptor refers to, even after something was mounted over it.
struct path path_of(int descriptor);
// Opens a directory without following a link in its last component.
int open_directory(int parent, const char *name);

// Gives `to` the SELinux label of `from`, if there is one and that is allowed. Files made in `to` inherit it.
void copy_label(const char *from, const char *to);

void write_protect(const char *target);
void bind_read_only(const char *source, const char *target);
// Creates `target` as a directory or a file, like `source`, and mounts `source` on it.
void bind_new(const char *source, const char *target);

// Neither sysfs nor the host's /dev may get entries of ours. So a tmpfs mounted on `stage` gets
// every entry of `original` except those that start with one of `omitted` (ended by NULL). The
// caller adds its own entries, then moves the tmpfs over the original.
void begin_copy(const char *original, const char *stage, const char *const *omitted);
void finish_copy(const char *original, const char *stage);

// Empties the directories of `sys` (a descriptor of /sys) by which programs conclude that they can register GPU memory.
void hide_peer_memory(int sys);

// Replaces the RDMA classes in `sys_class` with the attachment's.
void mount_sysfs_classes(const char *attachment, const char *sys_class, const char *stage);
