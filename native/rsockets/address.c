#include "rsockets/address.h"

#include <errno.h>
#include <string.h>

struct sockaddr_in6 rs_wildcard(int family) {
    struct sockaddr_in6 address = {.sin6_family = AF_INET6};
    if (family == AF_INET)
        address.sin6_addr.s6_addr16[5] = 0xffff;
    return address;
}

bool rs_is_wildcard(const struct sockaddr_in6 *address) {
    return rs_is_ipv4(address) ? address->sin6_addr.s6_addr32[3] == 0 : IN6_IS_ADDR_UNSPECIFIED(&address->sin6_addr);
}

bool rs_same_address(const struct sockaddr_in6 *one, const struct sockaddr_in6 *other) {
    return one->sin6_port == other->sin6_port && IN6_ARE_ADDR_EQUAL(&one->sin6_addr, &other->sin6_addr);
}

struct sockaddr_in6 rs_address_of(const void *given) {
    const struct sockaddr_in *ipv4 = given;
    if (ipv4->sin_family == AF_INET6)
        return *(const struct sockaddr_in6 *)given;
    struct sockaddr_in6 address = rs_wildcard(AF_INET);
    address.sin6_port = ipv4->sin_port;
    address.sin6_addr.s6_addr32[3] = ipv4->sin_addr.s_addr;
    return address;
}

int rs_take_address(int family, const struct sockaddr *given, socklen_t size, struct sockaddr_in6 *address) {
    if (!given)
        return EFAULT;
    if (size < sizeof(struct sockaddr_in))
        return EINVAL;
    if (given->sa_family != AF_INET && given->sa_family != family)
        return EAFNOSUPPORT;
    if (given->sa_family == AF_INET6 && size < sizeof *address)
        return EINVAL;
    *address = rs_address_of(given);
    return 0;
}

void rs_give_address(int family, const struct sockaddr_in6 *address, void *to, socklen_t *size) {
    const struct sockaddr_in ipv4 = {
        .sin_family = AF_INET, .sin_port = address->sin6_port, .sin_addr = {address->sin6_addr.s6_addr32[3]}};
    const socklen_t whole = family == AF_INET ? sizeof ipv4 : sizeof *address;
    if (to)
        memcpy(to, family == AF_INET ? (const void *)&ipv4 : address, *size < whole ? *size : whole);
    *size = whole;
}

socklen_t rs_plain_address(const struct sockaddr_in6 *address, struct sockaddr_storage *plain) {
    socklen_t size = sizeof *plain;
    rs_give_address(rs_is_ipv4(address) ? AF_INET : AF_INET6, address, plain, &size);
    return size;
}
