// Keeps programs with large initial-exec TLS (ThreadSanitizer, jemalloc) loadable under LD_AUDIT.
#pragma once

#include <link.h>

// Called for each library that the program needs at start-up. May restart the process.
void static_tls_account(const struct link_map *library, char **arguments, char **environment);
