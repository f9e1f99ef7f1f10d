// Making a port's memory and doorbell. Do it off the engine's threads.
#pragma once

#include "engine/base/system.h"
#include "engine/ports/port.h"

namespace verbway {

struct PortWiring {
    PortMemory engine;
    Descriptor memory_for_library;
    Descriptor doorbell_for_library;
};

PortWiring make_port_wiring();

} // namespace verbway
