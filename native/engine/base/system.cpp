#include "engine/base/system.h"

#include <fcntl.h>
#include <sys/mman.h>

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

} // namespace verbway
