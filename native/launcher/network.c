#include "network.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sched.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>

#include "mounts.h"

void enter_network(const char *path) {
    int space = require(open(path, O_RDONLY | O_CLOEXEC), "open", path);
    struct stat wanted;
    struct stat own;
    require(fstat(space, &wanted), "inspect", path);
    // A rootless runtime may not enter the host's namespace, even when it is already there.
    if (stat("/proc/self/ns/net", &own) == 0 && own.st_ino == wanted.st_ino)
        return;
    require(setns(space, CLONE_NEWNET), "enter", path);
}

static const void *bytes_of(const struct sockaddr *address) {
    if (address && address->sa_family == AF_INET)
        return &((const struct sockaddr_in *)address)->sin_addr;
    if (address && address->sa_family == AF_INET6)
        return &((const struct sockaddr_in6 *)address)->sin6_addr;
    return NULL;
}

// FNV-1a
static uint64_t digest_of(uint64_t digest, const char *text) {
    for (; *text; text++)
        digest = (digest ^ (unsigned char)*text) * UINT64_C(0x100000001b3);
    return digest;
}

uint64_t list_addresses(FILE *out) {
    uint64_t digest = UINT64_C(0xcbf29ce484222325);
    struct ifaddrs *list = NULL;
    require(getifaddrs(&list), "list", "the network's addresses");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        const void *bytes = bytes_of(entry->ifa_addr);
        char text[INET6_ADDRSTRLEN];
        if (!bytes || !(entry->ifa_flags & IFF_UP) || !inet_ntop(entry->ifa_addr->sa_family, bytes, text, sizeof text))
            continue;
        char line[IF_NAMESIZE + INET6_ADDRSTRLEN + 2];
        // An IPv4 address may carry a label such as eth0:1.
        (void)snprintf(line, sizeof line, "%.*s %s\n", (int)strcspn(entry->ifa_name, ": \n"), entry->ifa_name, text);
        if (out)
            (void)fputs(line, out);
        // On a host, one of these comes and goes with every container.
        if (strncmp(text, "fe80:", strlen("fe80:")) != 0)
            digest = digest_of(digest, line);
    }
    freeifaddrs(list);
    return digest;
}

int subscribe_to_addresses(void) {
    const struct sockaddr_nl groups = {.nl_family = AF_NETLINK,
                                       .nl_groups = RTMGRP_LINK | RTMGRP_IPV4_IFADDR | RTMGRP_IPV6_IFADDR};
    int changes = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC | SOCK_NONBLOCK, NETLINK_ROUTE);
    return changes >= 0 && bind(changes, (const struct sockaddr *)&groups, sizeof groups) == 0 ? changes : -1;
}
