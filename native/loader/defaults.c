// Settings that other software needs in order to choose the device, or to work on it. They are answers to getenv for
// names that the user has not set, so they outlast a cleared environment and never show in one.
#include <stdbool.h>

#include "bare.h"

static const char *const defaults[] = {
    // Open MPI prefers UCX only on drivers named mlx*.
    "OMPI_MCA_opal_common_ucx_devices=any",
    // Empty means every component. Debian's openmpi-mca-params.conf excludes UCX.
    "OMPI_MCA_pml=",
    "OMPI_MCA_osc=",
    // UCX's strong fence is a READ with a key that only mlx5 has. The weak one orders each connection.
    "UCX_FENCE_MODE=weak",
    // For its atomics, MPICH would rank libfabric's sockets provider above verbs.
    "MPIR_CVAR_CH4_OFI_ENABLE_ATOMICS=0",
    // The device cannot reach GPU memory, whatever modules the host has loaded.
    "NCCL_NET_GDR_LEVEL=LOC",
    "UCX_IB_GPU_DIRECT_RDMA=no",
    NULL,
};

// Weak, since a program need not have a C library.
extern char **environ __attribute__((weak, visibility("default")));

static const char *find(const char *const *entries, const char *name) {
    for (; entries && *entries; entries++) {
        const char *rest = after(name, *entries);
        if (rest && *rest == '=')
            return rest + 1;
    }
    return NULL;
}

__attribute__((visibility("default"))) char *getenv(const char *name) {
    if (*name == '\0')
        return NULL;
    const char *value = find((const char *const *)environ, name);
    return (char *)(value ? value : find(defaults, name));
}

// Gloo has no setting. It goes by /proc/modules, which a pod's mounts cannot cover, so this stands in for its
// gloo::transport::ibverbs::Device::hasGPUDirect.
__attribute__((visibility("default"))) bool
gloo_has_gpu_direct(void) __asm__("_ZNK4gloo9transport7ibverbs6Device12hasGPUDirectEv");
bool gloo_has_gpu_direct(void) {
    return false;
}
