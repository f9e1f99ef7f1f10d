// A network namespace's addresses, as the kernel has them.
#pragma once

#include <stdint.h>
#include <stdio.h>

// `path` is a file such as /proc/PID/ns/net.
void enter_network(const char *path);

// Writes "INTERFACE ADDRESS" for each address of each interface that is up, unless `out` is NULL. Returns a digest of
// those that reach beyond their link.
uint64_t list_addresses(FILE *out);

// A socket that becomes readable when the list may have changed.
int subscribe_to_addresses(void);
