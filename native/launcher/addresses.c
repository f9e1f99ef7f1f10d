// verbway-addresses NETWORK_NAMESPACE_FILE
//
// Prints "INTERFACE ADDRESS" for each address of each interface that is up, then the IPv4 routes.
// Node's own list lacks interfaces whose carrier the kernel has yet to report, which a new veth's often is.
#include <arpa/inet.h>
#include <fcntl.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "mounts.h"

static void enter(const char *path) {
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

int main(int count, char **arguments) {
    if (count > 1)
        enter(arguments[1]);
    struct ifaddrs *list = NULL;
    require(getifaddrs(&list), "list", "the network's addresses");
    for (const struct ifaddrs *entry = list; entry; entry = entry->ifa_next) {
        const void *bytes = bytes_of(entry->ifa_addr);
        char text[INET6_ADDRSTRLEN];
        if (!bytes || !(entry->ifa_flags & IFF_UP) || !inet_ntop(entry->ifa_addr->sa_family, bytes, text, sizeof text))
            continue;
        // An IPv4 address may carry a label such as eth0:1.
        printf("%.*s %s\n", (int)strcspn(entry->ifa_name, ": \n"), entry->ifa_name, text);
    }
    freeifaddrs(list);

    FILE *routes = fopen("/proc/self/net/route", "re");
    if (!routes)
        return 0;
    for (char line[256]; fgets(line, sizeof line, routes);)
        (void)fputs(line, stdout);
    (void)fclose(routes);
    return 0;
}
