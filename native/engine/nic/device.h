// Objects on the host's device. Each pointer keeps alive what its object was made from, so they may be dropped in any
// order. Making one and dropping the last pointer are system calls: neither belongs on an engine thread or the event
// loop. Failures are thrown as std::system_error.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <vector>

#include "engine/nic/provider.h"

namespace verbway::nic {

using Device = std::shared_ptr<ibv_context>;
using Pd = std::shared_ptr<ibv_pd>;
using Mr = std::shared_ptr<ibv_mr>;
using Cq = std::shared_ptr<ibv_cq>; // with a non-blocking completion channel of its own
using Srq = std::shared_ptr<ibv_srq>;
using Qp = std::shared_ptr<ibv_qp>;

// Whole pages of an arena or of a client's file, which may have larger pages than these.
struct FileExtent {
    int fd;
    uint64_t offset;
    uint64_t length;
};

struct PortDescription {
    ibv_port_attr attributes;
    std::vector<ibv_gid_entry> gids;
    std::vector<uint16_t> partitions;
};

struct Description {
    ibv_device_attr attributes;
    std::string sysfs_path;
    std::vector<PortDescription> ports; // from port 1 up
};

struct DeviceEvent {
    ibv_event_type type;
    uint32_t subject; // a QP number, an SRQ's or a CQ's tag, a port number, or 0
};

std::vector<std::string> device_names();
Device open_device(const std::string &name);
Description describe(const Device &device);
// Never blocks.
std::vector<DeviceEvent> take_events(const Device &device);

Pd allocate_pd(const Device &device);
// Registers the `length` bytes that the program has at `address`, in the first extent's first page, under `iova`.
Mr register_extents(const Pd &pd, const std::vector<FileExtent> &extents, uint64_t address, uint64_t length,
                    uint64_t iova, unsigned access);
// Events name these two by `tag`.
Cq create_cq(const Device &device, uint32_t tag, int entries);
Srq create_srq(const Pd &pd, uint32_t tag, ibv_srq_attr size);
// `srq` may be null.
Qp create_qp(const Pd &pd, const Cq &cq, const Srq &srq, ibv_qp_type type, ibv_qp_cap capacity);
void modify_qp(const Qp &qp, ibv_qp_attr attributes, int mask);
ibv_qp_state state_of(const Qp &qp);

// The status, and the code that the device's vendor will ask for.
std::string describe_error(const ibv_wc &completion);

} // namespace verbway::nic
