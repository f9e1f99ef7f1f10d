// Prints whether Gloo would register GPU memory, on a host that has the modules for it.
#include <gloo/common/linux.h>
#include <gloo/transport/ibverbs/device.h>

#include <cstdio>

// In place of libgloo's, which reads /proc/modules.
const std::set<std::string> &gloo::kernelModules() {
    static const std::set<std::string> modules{"nv_peer_mem", "nvidia_peermem"};
    std::puts("asked for the modules");
    return modules;
}

int main() {
    const auto device = gloo::transport::ibverbs::CreateDevice({"vway0", 1, 0});
    std::puts(device->hasGPUDirect() ? "GPUDirect" : "no GPUDirect");
}
