#include "engine/nic/device.h"

#include <arpa/inet.h>
#include <fcntl.h>
#include <sys/mman.h>
#include <sys/vfs.h>

#include <array>
#include <atomic>
#include <cstdio>
#include <system_error>

namespace verbway::nic {
namespace {

[[noreturn]] void fail(int error, const char *call) {
    throw std::system_error(error > 0 ? error : EIO, std::generic_category(), call);
}

void check(int result, const char *call) {
    if (result != 0)
        fail(result > 0 ? result : errno, call);
}

// A deleter lives as long as the pointer's last copy, and `parents` with it.
template <typename Object, typename Destroy, typename... Parents>
std::shared_ptr<Object> own(Object *object, const char *call, Destroy destroy, Parents... parents) {
    if (object == nullptr)
        fail(errno, call);
    return {object, [destroy, parents...](Object *dying) { destroy(dying); }};
}

void make_non_blocking(int fd) {
    check(fcntl(fd, F_SETFL, fcntl(fd, F_GETFL) | O_NONBLOCK), "fcntl");
}

std::shared_ptr<ibv_device *> list_devices() {
    return own(provider().get_device_list(nullptr), "ibv_get_device_list", provider().free_device_list);
}

PortDescription describe_port(ibv_context *context, uint8_t number) {
    PortDescription port{};
    check(provider().query_port(context, number, reinterpret_cast<_compat_ibv_port_attr *>(&port.attributes)),
          "ibv_query_port");
    // An address vector has eight bits for the index.
    for (int index = 0; index < port.attributes.gid_tbl_len && index <= UINT8_MAX; index++) {
        ibv_gid_entry entry{};
        if (provider().query_gid_ex(context, number, index, &entry, 0, sizeof entry) == 0)
            port.gids.push_back(entry);
    }
    __be16 key = 0;
    for (int index = 0;
         index < port.attributes.pkey_tbl_len && provider().query_pkey(context, number, index, &key) == 0; index++)
        port.partitions.push_back(ntohs(key));
    return port;
}

uint32_t subject_of(const ibv_async_event &event) {
    switch (event.event_type) {
    case IBV_EVENT_QP_FATAL:
    case IBV_EVENT_QP_REQ_ERR:
    case IBV_EVENT_QP_ACCESS_ERR:
    case IBV_EVENT_COMM_EST:
    case IBV_EVENT_QP_LAST_WQE_REACHED:
        return event.element.qp->qp_num;
    case IBV_EVENT_SRQ_ERR:
        return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(event.element.srq->srq_context));
    case IBV_EVENT_CQ_ERR:
        return static_cast<uint32_t>(reinterpret_cast<uintptr_t>(event.element.cq->cq_context));
    case IBV_EVENT_PKEY_CHANGE:
    case IBV_EVENT_PORT_ACTIVE:
    case IBV_EVENT_PORT_ERR:
    case IBV_EVENT_GID_CHANGE:
    case IBV_EVENT_LID_CHANGE:
        return event.element.port_num;
    default:
        return 0;
    }
}

constexpr uint64_t kPageBytes = 4096;

uint64_t page_bytes_of(int fd) {
    struct statfs system {};
    if (fstatfs(fd, &system) != 0)
        fail(errno, "fstatfs");
    return std::max<uint64_t>(system.f_bsize, kPageBytes);
}

} // namespace

std::vector<std::string> device_names() {
    std::vector<std::string> names;
    auto list = list_devices();
    for (ibv_device **device = list.get(); *device != nullptr; device++)
        names.emplace_back((*device)->name);
    return names;
}

Device open_device(const std::string &name) {
    auto list = list_devices();
    for (ibv_device **device = list.get(); *device != nullptr; device++) {
        if (name != (*device)->name)
            continue;
        if ((*device)->transport_type != IBV_TRANSPORT_IB)
            fail(EPROTONOSUPPORT, "neither RoCE nor InfiniBand");
        Device opened = own(provider().open_device(*device), "ibv_open_device", provider().close_device);
        make_non_blocking(opened->async_fd);
        return opened;
    }
    fail(ENODEV, "ibv_open_device");
}

Description describe(const Device &device) {
    Description description{};
    description.sysfs_path = device->device->ibdev_path;
    check(provider().query_device(device.get(), &description.attributes), "ibv_query_device");
    for (int number = 1; number <= description.attributes.phys_port_cnt; number++) {
        description.ports.push_back(describe_port(device.get(), number));
    }
    return description;
}

std::vector<DeviceEvent> take_events(const Device &device) {
    std::vector<DeviceEvent> events;
    for (ibv_async_event event{}; provider().get_async_event(device.get(), &event) == 0;) {
        const DeviceEvent taken{event.event_type, subject_of(event)};
        provider().ack_async_event(&event);
        events.push_back(taken);
    }
    return events;
}

Pd allocate_pd(const Device &device) {
    return own(provider().alloc_pd(device.get()), "ibv_alloc_pd", provider().dealloc_pd, device);
}

// The device pins the pages, so the mapping that lines them up is needed only for the call.
Mr register_extents(const Pd &pd, const std::vector<FileExtent> &extents, uint64_t address, uint64_t length,
                    uint64_t iova, unsigned access) {
    uint64_t skip = length == 0 ? 0 : address % kPageBytes;
    uint64_t total = 0;
    for (const FileExtent &extent : extents)
        total += extent.length;
    if (skip > total || length > total - skip || (length == 0 && total != 0))
        fail(EINVAL, "extents");

    // The kernel pins no empty range. A byte of a blank page, which nobody may write or fetch, gives it its keys.
    const bool is_empty = length == 0;
    if (is_empty) {
        total = length = 1;
        skip = iova = access = 0;
    }
    // Huge pages are mapped whole and at a multiple of their size, so the window has a margin of two at its start and
    // one at its end.
    uint64_t margin = 0;
    for (const FileExtent &extent : extents)
        margin = std::max(margin, page_bytes_of(extent.fd));
    const uint64_t size = total + 3 * margin;
    void *reserved = is_empty ? mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0)
                              : mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (reserved == MAP_FAILED)
        fail(errno, "mmap");
    const std::shared_ptr<uint8_t> window(static_cast<uint8_t *>(reserved),
                                          [size](uint8_t *start) { munmap(start, size); });
    // The program's own addresses are aligned as the files need, so the window is aligned as they are.
    uint8_t *const first =
        is_empty ? window.get()
                 : window.get() + margin + (address - skip - reinterpret_cast<uintptr_t>(reserved)) % margin;
    uint8_t *next = first;
    for (const FileExtent &extent : extents) {
        const uint64_t page = page_bytes_of(extent.fd);
        const uint64_t lead = extent.offset % page;
        if (mmap(next - lead, (lead + extent.length + page - 1) / page * page, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, extent.fd, static_cast<off_t>(extent.offset - lead)) == MAP_FAILED) {
            fail(errno, "mmap");
        }
        next += extent.length;
    }
    return own(provider().reg_mr_iova2(pd.get(), first + skip, length, iova, access), "ibv_reg_mr", provider().dereg_mr,
               pd);
}

Cq create_cq(const Device &device, uint32_t tag, int entries) {
    // Each vector is an interrupt, which the host may give a CPU of its own.
    static std::atomic<unsigned> made;
    const auto vector = static_cast<int>(made++ % std::max(device->num_comp_vectors, 1));
    auto channel = own(provider().create_comp_channel(device.get()), "ibv_create_comp_channel",
                       provider().destroy_comp_channel, device);
    make_non_blocking(channel->fd);
    return own(
        provider().create_cq(device.get(), entries, reinterpret_cast<void *>(uintptr_t{tag}), channel.get(), vector),
        "ibv_create_cq", provider().destroy_cq, channel);
}

Srq create_srq(const Pd &pd, uint32_t tag, ibv_srq_attr size) {
    ibv_srq_init_attr wanted{reinterpret_cast<void *>(uintptr_t{tag}), size};
    return own(provider().create_srq(pd.get(), &wanted), "ibv_create_srq", provider().destroy_srq, pd);
}

Qp create_qp(const Pd &pd, const Cq &cq, const Srq &srq, ibv_qp_type type, ibv_qp_cap capacity) {
    ibv_qp_init_attr wanted{nullptr, cq.get(), cq.get(), srq.get(), capacity, type, 0};
    return own(provider().create_qp(pd.get(), &wanted), "ibv_create_qp", provider().destroy_qp, pd, cq, srq);
}

void modify_qp(const Qp &qp, ibv_qp_attr attributes, int mask) {
    check(provider().modify_qp(qp.get(), &attributes, mask), "ibv_modify_qp");
}

ibv_qp_state state_of(const Qp &qp) {
    ibv_qp_attr attributes{};
    ibv_qp_init_attr unused{};
    check(provider().query_qp(qp.get(), &attributes, IBV_QP_STATE, &unused), "ibv_query_qp");
    return attributes.qp_state;
}

std::string describe_error(const ibv_wc &completion) {
    std::array<char, 48> text{};
    (void)snprintf(text.data(), text.size(), "status %d, vendor_err %#x", completion.status, completion.vendor_err);
    return text.data();
}

} // namespace verbway::nic
