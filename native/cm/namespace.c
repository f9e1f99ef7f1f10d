// What the kernel's rdma_cm takes from the caller's network namespace: sysctls and link-local addresses.
#include <fcntl.h>
#include <ifaddrs.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "cm/cm.h"

enum { FIRST_EPHEMERAL_PORT = 32768, LAST_EPHEMERAL_PORT = 60999 };

// These calls are no cancellation points, so none leaks a descriptor.
static bool read_sysctl(const char *path, char *text, size_t size) {
    const long fd = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC);
    if (fd < 0)
        return false;
    const long length = syscall(SYS_read, fd, text, size - 1);
    syscall(SYS_close, fd);
    text[length > 0 ? length : 0] = '\0';
    return length > 0;
}

bool cm_binds_ipv6_only(void) {
    char text[8];
    return read_sysctl("/proc/sys/net/ipv6/bindv6only", text, sizeof text) && text[0] == '1';
}

void cm_ephemeral_range(uint16_t *first, uint16_t *last) {
    char text[32];
    char *rest = text;
    const bool is_known = read_sysctl("/proc/sys/net/ipv4/ip_local_port_range", text, sizeof text);
    // strtod, since glibc 2.38 renames strtol.
    *first = is_known ? (uint16_t)strtod(text, &rest) : FIRST_EPHEMERAL_PORT;
    *last = is_known ? (uint16_t)strtod(rest, NULL) : LAST_EPHEMERAL_PORT;
}

uint32_t cm_interface_with(const struct in6_addr *link_local, uint32_t wanted) {
    struct ifaddrs *list = NULL;
    if (getifaddrs(&list))
        return 0;
    uint32_t found = 0;
    for (const struct ifaddrs *entry = list; entry && !found; entry = entry->ifa_next) {
        const struct sockaddr_in6 *address = (const struct sockaddr_in6 *)entry->ifa_addr;
        if (address && address->sin6_family == AF_INET6 && IN6_ARE_ADDR_EQUAL(&address->sin6_addr, link_local) &&
            (wanted == 0 || address->sin6_scope_id == wanted))
            found = address->sin6_scope_id;
    }
    freeifaddrs(list);
    return found;
}
