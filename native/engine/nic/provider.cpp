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
    void *library = loaded(dlopen("libibverbs.so.1", RTLD_NOW | RTLD_LOCAL));
    Provider functions{};
    auto find = [library]<typename Function>(Function &function, const char *name) {
        function = reinterpret_cast<Function>(loaded(dlsym(library, name)));
    };
#define VW_FIND(name) find(functions.name, "ibv_" #name);
    VW_PROVIDER_FUNCTIONS(VW_FIND)
#undef VW_FIND
    find(functions.query_gid_ex, "_ibv_query_gid_ex");
    return functions;
}

} // namespace

const Provider &provider() {
    static const Provider functions = load();
    return functions;
}

} // namespace verbway::nic
