#ifndef VERBWAY_SESSION_CHARGING_H
#define VERBWAY_SESSION_CHARGING_H

#include "abi/port.h"

// A shared page is charged to the cgroup that touches it first. For the inbound ring that would be the router's.
static inline void vw_charge_inbound_ring(const volatile uint8_t *port_memory) {
    enum { SMALLEST_PAGE_BYTES = 4096 };
    for (uint32_t offset = 0; offset < VW_INBOUND_BYTES; offset += SMALLEST_PAGE_BYTES) {
        (void)port_memory[VW_INBOUND_OFFSET + offset];
    }
}

#endif
