#include "engine/system.h"

#include <fcntl.h>
#include <sys/mman.h>
#include <sys/socket.h>

#include <system_error>

namespace verbway {

int checked(int result, const char *what) {
    if (result < 0) {
        const int code = errno;
        throw Refusal(code, std::string(what) + ": " + std::generic_category().message(code));
    }
    return result;
}

Descriptor sealed_memory(const char *name, size_t bytes) {
    Descriptor memory(checked(memfd_create(name, MFD_CLOEXEC | MFD_ALLOW_SEALING), "create shared memory"));
    checked(ftruncate(memory.get(), static_cast<off_t>(bytes)), "size shared memory");
    checked(fcntl(memory.get(), F_ADD_SEALS, F_SEAL_SHRINK | F_SEAL_GROW | F_SEAL_SEAL), "seal shared memory");
    return memory;
}

ClientWiring make_client_wiring() {
    ClientWiring wiring;
    wiring.memory_for_library = sealed_memory("verbway-rings", VW_SHARED_BYTES);
    void *bytes =
        mmap(nullptr, VW_SHARED_BYTES, PROT_READ | PROT_WRITE, MAP_SHARED, wiring.memory_for_library.get(), 0);
    checked(bytes == MAP_FAILED ? -1 : 0, "map shared memory");
    wiring.engine.bytes.reset(static_cast<uint8_t *>(bytes), [](uint8_t *start) { munmap(start, VW_SHARED_BYTES); });

    int ends[2];
    checked(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends), "create a doorbell");
    wiring.engine.doorbell = ClientSocket(ends[0]);
    wiring.doorbell_for_library = Descriptor(ends[1]);
    return wiring;
}

} // namespace verbway
