#include "rsockets/settings.h"

#include <limits.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "client/client.h"
#include "rsockets/wire.h"

// Where rsocket(7) has them.
#define FOLDER "/etc/rdma/rsocket/"

static struct rs_settings settings = {
    .options = {.send_bytes = 1 << 19,
                .receive_bytes = 1 << 19,
                .send_depth = 384,
                .receive_depth = 384,
                .inline_bytes = RS_LEAST_INLINE_BYTES,
                .mappings = 16,
                .ipv6_only = RS_UNSET,
                .keepalive_seconds = 7200,
                .keepalive_interval = 75,
                .keepalive_count = 9},
    .spin_microseconds = 100,
};

static void read_number(const char *path, int *value) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    FILE *file = fopen(path, "rce");
    if (!file)
        return;
    char text[64] = "";
    const size_t length = fread(text, 1, sizeof text - 1, file);
    (void)fclose(file);
    const char *digits = text + (strncmp(text, byte_order_mark, 3) == 0 ? 3 : 0);
    digits += strspn(digits, " \t\r\n");
    const char *end = digits + strspn(digits, "0123456789");
    // strtod, since glibc 2.38 renames strtol.
    const double number = strtod(digits, NULL);
    if (end > digits && end + strspn(end, " \t\r\n") == text + length && number <= INT_MAX)
        *value = (int)number;
    else
        vw_explain("%s is ignored: it must hold one whole number, in ASCII or UTF-8", path);
}

static int within(int value, int least, int most) {
    return value < least ? least : value > most ? most : value;
}

static int rounded_up(int value, int unit) {
    return (value + unit - 1) / unit * unit;
}

void rs_fit_sizes(struct rs_options *options) {
    int *buffers[] = {&options->send_bytes, &options->receive_bytes};
    int *depths[] = {&options->send_depth, &options->receive_depth};
    for (int side = 0; side < 2; side++) {
        *buffers[side] =
            rounded_up(within(*buffers[side], RS_LEAST_BUFFER_BYTES, RS_MOST_BUFFER_BYTES), RS_LEAST_BUFFER_BYTES);
        *depths[side] = within(*depths[side], RS_LEAST_DEPTH, RS_MOST_DEPTH);
    }
    options->inline_bytes = within(options->inline_bytes, RS_LEAST_INLINE_BYTES, RS_MOST_INLINE_BYTES);
    options->mappings = within(options->mappings, 0, RS_MOST_MAPPINGS);
    if (options->mappings > RS_MOST_PLAIN_MAPPINGS)
        options->mappings = rounded_up(options->mappings, RS_MAPPINGS_UNIT);
}

static void read_settings(void) {
    struct rs_options *options = &settings.options;
    read_number(FOLDER "wmem_default", &options->send_bytes);
    read_number(FOLDER "mem_default", &options->receive_bytes);
    read_number(FOLDER "sqsize_default", &options->send_depth);
    read_number(FOLDER "rqsize_default", &options->receive_depth);
    read_number(FOLDER "inline_default", &options->inline_bytes);
    read_number(FOLDER "iomap_size", &options->mappings);
    read_number(FOLDER "polling_time", &settings.spin_microseconds);
    read_number("/proc/sys/net/ipv4/tcp_keepalive_time", &options->keepalive_seconds);
    rs_fit_sizes(options);
}

const struct rs_settings *rs_settings(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_settings);
    return &settings;
}
