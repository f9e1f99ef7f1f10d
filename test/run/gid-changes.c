// Prints the GID table from index 3 on, at the start and after each IBV_EVENT_GID_CHANGE.
#include <arpa/inet.h>
#include <infiniband/verbs.h>
#include <stdio.h>

int main(void) {
    struct ibv_device **devices = ibv_get_device_list(NULL);
    struct ibv_context *context = devices && devices[0] ? ibv_open_device(devices[0]) : NULL;
    struct ibv_async_event event = {.event_type = IBV_EVENT_GID_CHANGE, .element.port_num = 1};
    while (context && event.event_type == IBV_EVENT_GID_CHANGE && event.element.port_num == 1) {
        printf("gids");
        struct ibv_gid_entry entry;
        for (unsigned index = 3; ibv_query_gid_ex(context, 1, index, &entry, 0) == 0; index++) {
            char text[INET6_ADDRSTRLEN];
            printf(" %s", inet_ntop(AF_INET6, entry.gid.raw, text, sizeof text));
        }
        puts(".");
        fflush(stdout);
        if (ibv_get_async_event(context, &event) != 0)
            break;
        ibv_ack_async_event(&event);
    }
    return 1;
}
