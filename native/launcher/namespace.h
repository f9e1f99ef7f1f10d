// The mount namespace of `verbway run`.
#pragma once

struct device_places {
    const char *attachment;
    const char *libraries;
    const char *run_dir; // is hidden
};

// Moves this process into a namespace that has the device. Returns NULL, or why it has stayed where it was.
const char *enter_device_namespace(const struct device_places *places);
