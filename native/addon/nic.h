// What the files of the addon that call the host's device share.
#pragma once

#include <variant>

#include "addon/binding.h"
#include "engine/nic/device.h"

namespace verbway::addon {

using Info = Napi::CallbackInfo;
// Empty once released.
using Handle = std::variant<std::monostate, nic::Device, nic::Pd, nic::Mr, nic::Cq, nic::Srq, nic::Qp>;

inline Handle &handle_of(const Napi::Value &value) {
    if (!value.IsExternal()) {
        throw Refusal(EINVAL, "expected an object of the device");
    }
    return *value.As<Napi::External<Handle>>().Data();
}

template <typename Pointer> Pointer real(const Napi::Value &value) {
    const Pointer *found = std::get_if<Pointer>(&handle_of(value));
    if (found == nullptr) {
        throw Refusal(EINVAL, "the device's object is released, or of another kind");
    }
    return *found;
}

using Figures = std::vector<std::pair<const char *, double>>;

inline Napi::Object object_of(Napi::Env env, const Figures &figures) {
    Napi::Object object = Napi::Object::New(env);
    for (const auto &[name, figure] : figures) {
        object[name] = figure;
    }
    return object;
}

template <typename Item, typename Convert>
Napi::Array array_of(Napi::Env env, const std::vector<Item> &items, Convert convert) {
    Napi::Array array = Napi::Array::New(env);
    for (const Item &item : items) {
        array[array.Length()] = convert(item);
    }
    return array;
}

// Runs `work` where it may block, and lets go of what it captured there too.
Napi::Value on_device_thread(Binding &binding, const Info &info, std::function<Result()> work);

void define_kernel_cm(Binding &binding, Napi::Object &calls);
void define_own_qp_calls(Binding &binding, Napi::Object &calls);

} // namespace verbway::addon
