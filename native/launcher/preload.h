// Makes the loader preload our libraries: see loader/preloading.h. Every step is best effort, since programs that keep
// LD_AUDIT do not need it.
#pragma once

#include <stdbool.h>

#if defined(__x86_64__)
#define LOADER_PATH "/lib64/ld-linux-x86-64.so.2"
#else
#define LOADER_PATH "/lib/ld-linux-aarch64.so.1"
#endif
#define PRELOAD_NAME "ld.so.preload"

// Mounts a tmpfs on `stage` with a list: the lines of `theirs` (an O_PATH descriptor, or -1), then those that
// `libraries` (a directory) holds.
void preload_begin(const char *stage, const char *libraries, int theirs);

// Mounts the list on `file`, an O_PATH descriptor.
bool preload_by_file(const char *stage, int file);

// For an /etc that has no such file and may not get one. Mounts the list in the directory `dev`, and over `loader` a
// copy that looks for it there.
void preload_by_loader(const char *stage, int dev, int loader);

void preload_finish(const char *stage);
