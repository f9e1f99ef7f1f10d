// usage: strict-fabric FOLDER create | add NAME PROFILE ADDRESS... | VERB NAME [VALUE]
#include "fabric.h"

#include <arpa/inet.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>

static void add(const char *name, const char *profile, char **addresses) {
    struct device *device = device_named("");
    if (device == NULL)
        errx(1, "the fabric is full");
    while (PROFILES[device->profile].name && strcmp(PROFILES[device->profile].name, profile) != 0)
        device->profile++;
    if (PROFILES[device->profile].name == NULL)
        errx(1, "no profile %s", profile);
    for (; *addresses; addresses++) {
        if (device->address_count == MAX_ADDRESSES ||
            inet_pton(AF_INET6, *addresses, &device->addresses[device->address_count++]) != 1)
            errx(1, "cannot add %s", *addresses);
    }
    snprintf(device->name, sizeof device->name, "%s", name);
    device->largest_packet = UINT32_MAX;
    device->life = 1;
}

static void announce(const struct device *device, enum ibv_event_type type) {
    for (const struct owner *context = device->contexts; context != device->contexts + MAX_CONTEXTS; context++) {
        if (context->pid != 0)
            raise_event(context, type);
    }
}

static void show(const struct device *device) {
    int qps = 0;
    int regions = 0;
    for (int index = 0; index < MAX_QUEUES; index++)
        qps += device->qps[index].owner.pid != 0;
    for (int index = 0; index < MAX_REGIONS; index++)
        regions += device->regions[index].key != 0;
    const struct ibv_ah_attr *path = &device->last_sender.ah_attr;
    printf("{\"bytesReceived\":%lu,\"qps\":%d,\"regions\":%d,\"heldRegistrations\":%u,\"vectorsUsed\":%d,"
           "\"trafficClass\":%u,\"serviceLevel\":%u,\"partition\":%u}\n",
           device->bytes_received, qps, regions, device->held_registrations, __builtin_popcount(device->vectors_used),
           path->grh.traffic_class, path->sl, PARTITIONS[device->last_sender.pkey_index]);
}

static void act(struct device *device, const char *verb, uint32_t value) {
    if (strcmp(verb, "show") == 0) {
        show(device);
    } else if (strcmp(verb, "down") == 0 || strcmp(verb, "up") == 0) {
        device->down = verb[0] == 'd';
        announce(device, device->down ? IBV_EVENT_PORT_ERR : IBV_EVENT_PORT_ACTIVE);
    } else if (strcmp(verb, "unplug") == 0 || strcmp(verb, "plug") == 0) {
        if (++device->life % 2 == 0)
            announce(device, IBV_EVENT_DEVICE_FATAL);
    } else if (strcmp(verb, "drop-from") == 0) {
        device->largest_packet = value;
    } else if (strcmp(verb, "hold-registrations") == 0) {
        device->holds_registrations = value;
    } else if (strcmp(verb, "overrun") == 0) {
        for (struct cq *cq = device->cqs; cq != device->cqs + MAX_QUEUES; cq++) {
            if (cq->owner.pid != 0)
                overrun(device, cq);
        }
    } else {
        errx(2, "no verb %s", verb);
    }
}

int main(int count, char **words) {
    const bool creates = count == 3 && strcmp(words[2], "create") == 0;
    if (!creates && count < 4)
        errx(2, "too few arguments");
    attach_fabric(words[1], creates);
    LOCKED;
    if (creates)
        return 0;
    if (count > 5 && strcmp(words[2], "add") == 0)
        add(words[3], words[4], words + 5);
    else if (device_named(words[3]))
        act(device_named(words[3]), words[2], count > 4 ? strtoul(words[4], NULL, 10) : 0);
    else
        errx(1, "no device %s", words[3]);
    return 0;
}
