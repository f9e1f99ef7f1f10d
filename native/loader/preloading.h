// The loader reads ld.so.preload whatever the environment holds, also for setuid programs. Ours lists the libraries, so
// that they are there before anything searches for them. Where the audit module is loaded, it keeps only the first.
#pragma once

// The list names its libraries through this link. AddressSanitizer refuses to start behind a library unless that one's
// path has "libasan.so" in it, and ours replace nothing that it intercepts.
#define PRELOAD_LINK "/libasan.so-follows"

#define AUDIT_LIBRARY "/libverbway-audit.so"
#define DEFAULTS_LIBRARY "/libverbway-defaults.so"
