// A Node addon with one function: execute(arguments, environment) replaces the process, and passes on the descriptors
// that it was started with. Each character of the strings is one byte.
#include <errno.h>
#include <node_api.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "inherited.h"

// Never freed: the process is replaced, or ends with the error.
static char **strings_of(napi_env env, napi_value array) {
    uint32_t count = 0;
    napi_get_array_length(env, array, &count);
    char **strings = (char **)calloc((size_t)count + 1, sizeof *strings);
    for (uint32_t i = 0; i < count; i++) {
        napi_value string = NULL;
        size_t length = 0;
        napi_get_element(env, array, i, &string);
        napi_get_value_string_latin1(env, string, NULL, 0, &length);
        char *bytes = calloc(length + 1, 1);
        if (!strings || !bytes)
            abort();
        napi_get_value_string_latin1(env, string, bytes, length + 1, NULL);
        strings[i] = bytes;
    }
    return strings;
}

// NOLINTBEGIN(clang-analyzer-unix.Malloc)
static napi_value execute(napi_env env, napi_callback_info call) {
    napi_value given[2];
    size_t count = 2;
    napi_get_cb_info(env, call, &count, given, NULL, NULL);
    char **arguments = strings_of(env, given[0]);
    char **environment = strings_of(env, given[1]);
    inherited_restore();
    if (arguments && arguments[0])
        execve(arguments[0], arguments, environment);
    napi_throw_error(env, NULL, strerror(errno));
    return NULL;
}
// NOLINTEND(clang-analyzer-unix.Malloc)

NAPI_MODULE_INIT() {
    inherited_note();
    napi_value function = NULL;
    napi_create_function(env, "execute", NAPI_AUTO_LENGTH, execute, NULL, &function);
    napi_set_named_property(env, exports, "execute", function);
    return exports;
}
