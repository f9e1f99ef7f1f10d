#include "memory/mapped/files.h"

#include <dirent.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <unistd.h>

#include "memory/mapped/arena.h"
#include "memory/mapped/extents.h"
#include "memory/mapped/machine.h"

// The largest huge page. A view is aligned to it as the program's own mapping is.
#define LARGEST_PAGE ((size_t)1 << 30)

struct vw_file_range {
    uintptr_t viewed_at;
    struct vw_view *view;
    uint32_t connection;
    uint32_t epoch;
    size_t count;
    uint32_t files[]; // The router's numbers for them.
};

static int open_if_same(const char *path, struct vw_file_identity wanted) {
    // Not stat, which would ask for glibc 2.33.
    struct statx status;
    if (statx(AT_FDCWD, path, 0, STATX_TYPE | STATX_INO, &status) != 0 || !S_ISREG(status.stx_mode) ||
        status.stx_ino != wanted.inode ||
        ((uint64_t)status.stx_dev_major << 32 | status.stx_dev_minor) != wanted.device) {
        return -1;
    }
    return open(path, O_RDWR | O_CLOEXEC);
}

// By its name, or if it has none, through a descriptor that the program still holds. `mapping` is whole.
static int open_file_of(const struct vw_mapping *mapping) {
    char path[PATH_MAX];
    char name[PATH_MAX] = "";
    (void)snprintf(path, sizeof path, "/proc/self/map_files/%lx-%lx", mapping->start, mapping->end);
    int fd = readlink(path, name, sizeof name - 1) > 0 ? open_if_same(name, mapping->file) : -1;
    DIR *held = fd < 0 ? opendir("/proc/self/fd") : NULL;
    for (struct dirent *entry; held && fd < 0 && (entry = readdir(held));) {
        (void)snprintf(path, sizeof path, "/proc/self/fd/%s", entry->d_name);
        fd = open_if_same(path, mapping->file);
    }
    if (held)
        closedir(held);
    return fd;
}

static int hand_over(int inbox, int fd, uint32_t *number) {
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {.header = {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    const struct msghdr message = {
        .msg_iov = &(struct iovec){"", 1}, .msg_iovlen = 1, .msg_control = &control, .msg_controllen = sizeof control};
    // If this fails, as under gVisor, the router finds no file and says what to do.
    (void)sendmsg(inbox, &message, MSG_NOSIGNAL | MSG_DONTWAIT);
    const struct vw_adopt_file_request request = {0};
    struct vw_adopt_file_reply reply = {0};
    int error = vw_client_command("ibv_reg_mr", VW_CMD_ADOPT_FILE, &request, sizeof request, &reply, sizeof reply);
    *number = reply.arena;
    return error;
}

// Takes the part of a mapping that lies in the range.
static int take_mapping(struct vw_file_range *range, int inbox, const struct vw_mapping *mapping, uintptr_t start,
                        uintptr_t end, struct vw_add_extents_request *extents) {
    const int fd = mapping->shared && !vw_arena_of(mapping) ? open_file_of(mapping) : -1;
    if (fd < 0) {
        vw_explain("ibv_reg_mr: a range with a shared mapping must lie in files that the program can open for writing, "
                   "and %p does not: use a tenant with dataPath: soft",
                   (void *)mapping->start);
        return EOPNOTSUPP;
    }
    const uintptr_t from = start > mapping->start ? start : mapping->start;
    const size_t length = (end < mapping->end ? end : mapping->end) - from;
    const uint64_t offset = mapping->offset + (from - mapping->start);
    uint32_t *number = &range->files[range->count];
    struct statfs system;
    int error = hand_over(inbox, fd, number);
    range->count += error == 0;
    if (error == 0) {
        const size_t page = fstatfs(fd, &system) == 0 ? (size_t)system.f_bsize : VW_MAPPED_PAGE;
        const size_t lead = offset % page;
        const size_t in_view = range->viewed_at - range->view->start + (from - start) - lead;
        error = vw_view_show(range->view, in_view, (lead + length + page - 1) / page * page, fd, offset - lead)
                    ? 0
                    : ENOMEM;
    }
    close(fd);
    return error ? error
                 : vw_add_extent(extents, (struct vw_extent){*number, (uint32_t)(offset / VW_MAPPED_PAGE),
                                                             (uint32_t)(length / VW_MAPPED_PAGE)});
}

static int take_all(struct vw_file_range *range, struct vw_mappings mappings, uintptr_t start, uintptr_t end,
                    uint32_t *backing) {
    const struct vw_open_file_inbox_request request = {0};
    struct vw_call call = {
        .command = VW_CMD_OPEN_FILE_INBOX, .request = &request, .request_size = sizeof request, .verb = "ibv_reg_mr"};
    int error = vw_client_call(&call);
    if (error || call.fd_count != 1)
        return error ? error : EMFILE;
    struct vw_add_extents_request extents = {0};
    for (size_t index = 0; !error && index < mappings.count; index++)
        error = take_mapping(range, call.fds[0], &mappings.items[index], start, end, &extents);
    close(call.fds[0]);
    error = error ? error : vw_send_extents(&extents);
    *backing = extents.backing;
    return error;
}

int vw_files_acquire(uintptr_t start, uintptr_t end, struct vw_file_range **acquired, uint32_t *backing) {
    struct vw_mappings mappings;
    int error = vw_read_mappings(0, UINTPTR_MAX, &mappings);
    if (error)
        return error;
    for (; mappings.count && mappings.items[0].end <= start; mappings.count--)
        mappings.items++;
    while (mappings.count && mappings.items[mappings.count - 1].start >= end)
        mappings.count--;
    struct vw_file_range *range = malloc(sizeof *range + mappings.count * sizeof range->files[0]);
    struct vw_view *view = range ? vw_view_reserve(-1, end - start + 3 * LARGEST_PAGE) : NULL;
    if (!view) {
        free(range);
        return ENOMEM;
    }
    *range = (struct vw_file_range){view->start + LARGEST_PAGE + (start - view->start) % LARGEST_PAGE, view,
                                    vw_client_generation(), vw_arena_epoch, 0};
    if ((error = take_all(range, mappings, start, end, backing)))
        vw_files_release(range);
    else
        *acquired = range;
    return error;
}

void vw_files_release(struct vw_file_range *range) {
    if (range && range->epoch == vw_arena_epoch) {
        vw_view_close(range->view);
        for (size_t index = 0; index < range->count && range->connection == vw_client_generation(); index++) {
            const struct vw_close_file_request request = {.arena = range->files[index]};
            vw_client_call(&(struct vw_call){
                .command = VW_CMD_CLOSE_FILE, .request = &request, .request_size = sizeof request, .post = true});
        }
    }
    free(range);
}

uintptr_t vw_files_view(const struct vw_file_range *range) {
    return range->viewed_at;
}
