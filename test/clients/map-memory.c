// A Node addon for tests, with one function: map(fd, bytes) gives an ArrayBuffer over shared memory.
#include <node_api.h>
#include <stdint.h>
#include <sys/mman.h>

static void unmap(napi_env env, void *memory, void *bytes) {
    (void)env;
    munmap(memory, (uintptr_t)bytes);
}

static napi_value map(napi_env env, napi_callback_info info) {
    size_t count = 2;
    napi_value arguments[2];
    int32_t fd = -1;
    uint32_t bytes = 0;
    napi_get_cb_info(env, info, &count, arguments, NULL, NULL);
    napi_get_value_int32(env, arguments[0], &fd);
    napi_get_value_uint32(env, arguments[1], &bytes);
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    napi_value buffer = NULL;
    if (memory == MAP_FAILED) {
        napi_throw_error(env, NULL, "mmap failed");
    } else {
        // NOLINTNEXTLINE(performance-no-int-to-ptr): the hint carries the length
        napi_create_external_arraybuffer(env, memory, bytes, unmap, (void *)(uintptr_t)bytes, &buffer);
    }
    return buffer;
}

NAPI_MODULE_INIT() {
    (void)exports;
    napi_value function = NULL;
    napi_create_function(env, "map", NAPI_AUTO_LENGTH, map, NULL, &function);
    return function;
}
