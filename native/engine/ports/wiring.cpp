#include "engine/ports/wiring.h"

#include <sys/mman.h>
#include <sys/socket.h>

namespace verbway {

PortWiring make_port_wiring() {
    PortWiring wiring;
    wiring.memory_for_library = sealed_memory("verbway-rings", VW_PORT_BYTES);
    void *bytes = mmap(nullptr, VW_PORT_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, wiring.memory_for_library.get(), 0);
    checked(bytes == MAP_FAILED ? -1 : 0, "map shared memory");
    wiring.engine.bytes.reset(static_cast<uint8_t *>(bytes), [](uint8_t *start) { munmap(start, VW_PORT_BYTES); });

    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create a doorbell");
    wiring.engine.doorbell = ClientSocket(ends[0]);
    wiring.doorbell_for_library = Descriptor(ends[1]);
    return wiring;
}

} // namespace verbway
