#include "engine/nic/provider.h"

#include <dlfcn.h>

#include <system_error>

namespace verbway::nic {
namespace {

void *loaded(void *result) {
    if (result == nullptr)
        throw std::system_error(ELIBACC, std::generic_category(), dlerror());
    return result;
}

Provider load() {
    void *library = load_library("libibverbs.so.1");
    Provider functions{};
    auto find = [library]<typename Function>(Function &function, const char *name) {
        function = reinterpret_cast<Function>(find_symbol(library, name));
    };
#define VW_FIND(name) find(functions.name, "ibv_" #name);
    VW_PROVIDER_FUNCTIONS(VW_FIND)
#undef VW_FIND
    find(functions.query_gid_ex, "_ibv_query_gid_ex");
    return functions;
}

} // namespace

void *load_library(const char *name) {
    return loaded(dlopen(name, RTLD_NOW | RTLD_LOCAL));
}

void *find_symbol(void *library, const char *name) {
    return loaded(dlsym(library, name));
}

const Provider &provider() {
    static const Provider functions = load();
    return functions;
}

} // namespace verbway::nic
