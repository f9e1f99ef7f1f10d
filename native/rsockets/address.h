// Inside, every address is a sockaddr_in6, with IPv4 in its mapped form.
#ifndef VERBWAY_RSOCKETS_ADDRESS_H
#define VERBWAY_RSOCKETS_ADDRESS_H

#include <netinet/in.h>
#include <stdbool.h>

enum { RS_IPV4_OFFSET = 12 };

static inline bool rs_is_ipv4(const struct sockaddr_in6 *address) {
    return IN6_IS_ADDR_V4MAPPED(&address->sin6_addr);
}

struct sockaddr_in6 rs_wildcard(int family);
bool rs_is_wildcard(const struct sockaddr_in6 *address);
bool rs_same_address(const struct sockaddr_in6 *one, const struct sockaddr_in6 *other);

// `given` is whole, and of an IP family.
struct sockaddr_in6 rs_address_of(const void *given);
// The same for what a program gives to a socket of `family`. Returns zero or an errno.
int rs_take_address(int family, const struct sockaddr *given, socklen_t size, struct sockaddr_in6 *address);

// As getsockname does for a socket of `family`.
void rs_give_address(int family, const struct sockaddr_in6 *address, void *to, socklen_t *size);
// In the address's own family. Returns the size.
socklen_t rs_plain_address(const struct sockaddr_in6 *address, struct sockaddr_storage *plain);

#endif
