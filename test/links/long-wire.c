// A long or lossy path between two network namespaces, since many kernels have no netem. Each gets a device `wire`.
// usage: long-wire PID PID
// It prints "ready", and then takes each line of its input as a new "ROUND_TRIP_MS LOSS", which it confirms.
#include "peer.h"
#include <fcntl.h>
#include <linux/if.h>
#include <linux/if_tun.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ioctl.h>
#include <unistd.h>

enum { MOST_PACKET_BYTES = 65536, MOST_PACKETS = 16384 };

struct packet {
    struct packet *next;
    double due;
    int device;
    size_t length;
    uint8_t bytes[];
};

static struct packet *oldest, **end = &oldest;
static size_t packets;
static double one_way_seconds, loss;

static int make_device(const char *pid) {
    char path[64];
    snprintf(path, sizeof path, "/proc/%s/ns/net", pid);
    OK(setns(open(path, O_RDONLY), CLONE_NEWNET));
    const int device = open("/dev/net/tun", O_RDWR | O_NONBLOCK);
    OK(ioctl(device, TUNSETIFF, &(struct ifreq){.ifr_name = "wire", .ifr_flags = IFF_TUN | IFF_NO_PI}));
    return device;
}

static void take_in(int from, int to) {
    static uint8_t bytes[MOST_PACKET_BYTES];
    for (ssize_t length; packets < MOST_PACKETS && (length = read(from, bytes, sizeof bytes)) > 0;) {
        if (drand48() < loss)
            continue;
        struct packet *packet = malloc(sizeof *packet + length);
        CHECK(packet);
        *packet = (struct packet){NULL, seconds_now() + one_way_seconds, to, length};
        memcpy(packet->bytes, bytes, length);
        *end = packet;
        end = &packet->next;
        packets++;
    }
}

static void let_out(void) {
    for (struct packet *packet; (packet = oldest) != NULL && packet->due <= seconds_now(); packets--) {
        CHECK(write(packet->device, packet->bytes, packet->length) >= 0 || errno == EIO); // The device is not up yet.
        oldest = packet->next;
        end = oldest != NULL ? end : &oldest;
        free(packet);
    }
}

static bool take_settings(void) {
    char line[64];
    if (fgets(line, sizeof line, stdin) == NULL)
        return false;
    char *rest;
    one_way_seconds = strtod(line, &rest) / 2000;
    loss = strtod(rest, NULL);
    printf("set %s", line);
    return true;
}

int main(int argc, char **argv) {
    CHECK_EQ(argc, 3);
    setvbuf(stdout, NULL, _IOLBF, 0);
    struct pollfd watched[] = {{make_device(argv[1]), POLLIN, 0}, {make_device(argv[2]), POLLIN, 0}, {0, POLLIN, 0}};
    printf("ready\n");
    while (watched[2].revents == 0 || take_settings()) {
        const double left = oldest != NULL ? oldest->due - seconds_now() : 1;
        const long nanoseconds = left < 0 ? 0 : left < 0.5 ? (long)(left * 1e9) : 500000000;
        CHECK(ppoll(watched, 3, &(struct timespec){0, nanoseconds}, NULL) >= 0);
        take_in(watched[0].fd, watched[1].fd);
        take_in(watched[1].fd, watched[0].fd);
        let_out();
    }
    return 0;
}
