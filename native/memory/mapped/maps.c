#include "memory/mapped/maps.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "memory/mapped/machine.h"

// PROCMAP_QUERY of Linux 6.11, which older headers lack. It costs one lookup, not the whole text.
struct query {
    uint64_t size, flags, address;
    uint64_t start, end, permissions, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define QUERY_IOCTL _IOWR('f', 17, struct query)
enum { QUERY_SHARED = 0x08, QUERY_COVERING_OR_NEXT = 0x10, QUERY_PROTECTION = 0x07 };

static struct vw_mapping *items;
static size_t capacity;
static size_t count;

static int append(struct vw_mapping mapping, uintptr_t start, uintptr_t end) {
    if (mapping.end <= start || mapping.start >= end)
        return 0;
    if (mapping.start < start) {
        mapping.offset += start - mapping.start;
        mapping.start = start;
    }
    if (mapping.end > end)
        mapping.end = end;
    if (count == capacity) {
        size_t larger = capacity ? capacity * 4 : 1024;
        struct vw_mapping *moved = vw_raw_allocate(larger * sizeof *items);
        if (!moved)
            return ENOMEM;
        vw_raw_copy((uintptr_t)moved, (uintptr_t)items, count * sizeof *items);
        if (items)
            vw_raw_unmap((uintptr_t)items, capacity * sizeof *items);
        items = moved;
        capacity = larger;
    }
    items[count++] = mapping;
    return 0;
}

static int query_mappings(long fd, uintptr_t start, uintptr_t end) {
    for (uintptr_t next = start; next < end;) {
        struct query query = {.size = sizeof query, .flags = QUERY_COVERING_OR_NEXT, .address = next};
        long result = VW_RAW(SYS_ioctl, fd, QUERY_IOCTL, &query, 0);
        if (result == -ENOENT)
            break;
        if (result < 0)
            return ENOTTY;
        struct vw_mapping mapping = {
            .start = query.start,
            .end = query.end,
            .offset = query.offset,
            .file = {(uint64_t)query.major << 32 | query.minor, query.inode},
            .protection = (int)(query.permissions & QUERY_PROTECTION),
            .shared = (query.permissions & QUERY_SHARED) != 0,
        };
        int error = append(mapping, start, end);
        if (error)
            return error;
        next = query.end;
    }
    return 0;
}

// Reads a number and the separator after it.
static uint64_t take_number(const char **cursor, unsigned base) {
    uint64_t value = 0;
    for (;;) {
        char letter = *(*cursor)++;
        if (letter >= '0' && letter <= '9') {
            value = value * base + (unsigned)(letter - '0');
        } else if (letter >= 'a' && letter <= 'f') {
            value = value * base + (unsigned)(letter - 'a' + 10);
        } else {
            return value;
        }
    }
}

// "start-end rwxp offset major:minor inode"
static struct vw_mapping parse_line(const char *line) {
    struct vw_mapping mapping;
    mapping.start = take_number(&line, 16);
    mapping.end = take_number(&line, 16);
    mapping.protection =
        (line[0] == 'r' ? PROT_READ : 0) | (line[1] == 'w' ? PROT_WRITE : 0) | (line[2] == 'x' ? PROT_EXEC : 0);
    mapping.shared = line[3] == 's';
    line += 5;
    mapping.offset = take_number(&line, 16);
    mapping.file.device = take_number(&line, 16) << 32;
    mapping.file.device |= take_number(&line, 16);
    mapping.file.inode = take_number(&line, 10);
    return mapping;
}

static int parse_mappings(long fd, uintptr_t start, uintptr_t end) {
    static char text[8192];
    static char line[128]; // Every field but the name fits.
    size_t used = 0;
    for (;;) {
        long length = VW_RAW(SYS_read, fd, text, sizeof text, 0);
        if (length == -EINTR)
            continue;
        if (length <= 0)
            return (int)-length;
        for (long index = 0; index < length; index++) {
            if (text[index] != '\n') {
                if (used < sizeof line - 1)
                    line[used++] = text[index];
                continue;
            }
            line[used] = '\0';
            used = 0;
            struct vw_mapping mapping = parse_line(line);
            if (mapping.start >= end)
                return 0;
            int error = append(mapping, start, end);
            if (error)
                return error;
        }
    }
}

int vw_read_mappings(uintptr_t start, uintptr_t end, struct vw_mappings *mappings) {
    // /proc/self/maps is empty once the main thread has exited.
    long fd = VW_RAW(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0)
        return (int)-fd;
    count = 0;
    int error = query_mappings(fd, start, end);
    if (error == ENOTTY) {
        count = 0;
        error = parse_mappings(fd, start, end);
    }
    VW_RAW(SYS_close, fd, 0, 0, 0);
    *mappings = (struct vw_mappings){items, count};
    return error;
}
