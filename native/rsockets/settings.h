// A socket's options, and their defaults.
#ifndef VERBWAY_RSOCKETS_SETTINGS_H
#define VERBWAY_RSOCKETS_SETTINGS_H

#include <sys/socket.h>
#include <sys/time.h>

enum {
    RS_LEAST_BUFFER_BYTES = 4096,
    RS_MOST_BUFFER_BYTES = 1 << 28,
    RS_LEAST_DEPTH = 16,
    RS_MOST_DEPTH = 8192,
    RS_LEAST_INLINE_BYTES = 64,
    RS_MOST_INLINE_BYTES = 512,
    RS_UNSET = -1,
};

// An accepted socket starts with its listener's.
struct rs_options {
    // These size the queues, and cannot change once those exist.
    int send_bytes;
    int receive_bytes;
    int send_depth;
    int receive_depth;
    int inline_bytes;
    int mappings;

    int reuse_address;
    int ipv6_only; // RS_UNSET leaves it to the sysctl.
    int type_of_service;
    int keepalive;
    int keepalive_seconds;
    struct linger linger;
    struct timeval send_timeout;
    struct timeval receive_timeout;

    // Only remembered: nothing is ever held back, and the QP decides when the peer is gone.
    int no_delay;
    int cork;
    int quick_ack;
    int urgent_inline;
    int keepalive_interval;
    int keepalive_count;
    int user_timeout;
};

struct rs_settings {
    struct rs_options options;
    int spin_microseconds;
};

const struct rs_settings *rs_settings(void);

// Brings the sizes to values that can be had.
void rs_fit_sizes(struct rs_options *options);

#endif
