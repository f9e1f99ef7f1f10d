#include "memory/mappings.h"

#include <fcntl.h>
#include <sys/ioctl.h>

#include "memory/raw.h"

// PROCMAP_QUERY of Linux 6.11, which older headers lack. It costs one lookup, not the whole text.
struct query {
    uint64_t size, flags, address;
    uint64_t start, end, permissions, page_size, offset, inode;
    uint32_t major, minor, name_size, build_id_size;
    uint64_t name, build_id;
};
#define QUERY_IOCTL _IOWR('f', 17, struct query)
enum { QUERY_SHARED = 0x08, QUERY_COVERING_OR_NEXT = 0x10, QUERY_PROTECTION = 0x07 };

static _Atomic bool come_as_text;

bool vw_mappings_come_as_text(void) {
    return come_as_text;
}

struct walk {
    uintptr_t next; // All below has been visited.
    uintptr_t end;
    vw_mapping_visitor *visit;
    void *argument;
};

static int step(struct walk *walk, struct vw_mapping mapping) {
    if (mapping.end <= walk->next)
        return 0;
    if (mapping.start < walk->next) {
        mapping.offset += walk->next - mapping.start;
        mapping.start = walk->next;
    }
    if (mapping.end > walk->end)
        mapping.end = walk->end;
    walk->next = mapping.end;
    return mapping.start < mapping.end ? walk->visit(&mapping, walk->argument) : 0;
}

static int query_mappings(long fd, struct walk *walk) {
    while (walk->next < walk->end) {
        struct query query = {.size = sizeof query, .flags = QUERY_COVERING_OR_NEXT, .address = walk->next};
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
        int error = step(walk, mapping);
        if (error)
            return error;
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

static int parse_mappings(long fd, struct walk *walk) {
    char text[2048] = {0};
    char line[128] = {0}; // Every field but the name fits.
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
            int error = step(walk, parse_line(line));
            if (error || walk->next == walk->end)
                return error;
        }
    }
}

int vw_visit_mappings(uintptr_t start, uintptr_t end, vw_mapping_visitor *visit, void *argument) {
    // /proc/self/maps is empty once the main thread has exited.
    long fd = VW_RAW(SYS_openat, AT_FDCWD, "/proc/thread-self/maps", O_RDONLY | O_CLOEXEC, 0);
    if (fd < 0)
        return (int)-fd;
    struct walk walk = {start, end, visit, argument};
    int error = query_mappings(fd, &walk);
    if (error == ENOTTY) {
        come_as_text = true;
        error = parse_mappings(fd, &walk);
    }
    VW_RAW(SYS_close, fd, 0, 0, 0);
    return error;
}
