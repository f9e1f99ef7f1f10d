// verbway-addresses NETWORK_NAMESPACE_FILE
//
// Prints "INTERFACE ADDRESS" for each address of each interface that is up, then "digest=DIGEST", then the IPv4 routes.
// Node's own list lacks interfaces whose carrier the kernel has yet to report, which a new veth's often is.
#include <inttypes.h>
#include <stdio.h>

#include "network.h"

int main(int count, char **arguments) {
    if (count > 1)
        enter_network(arguments[1]);
    printf("digest=%" PRIx64 "\n", list_addresses(stdout));

    FILE *routes = fopen("/proc/self/net/route", "re");
    if (!routes)
        return 0;
    for (char line[256]; fgets(line, sizeof line, routes);)
        (void)fputs(line, stdout);
    (void)fclose(routes);
    return 0;
}
