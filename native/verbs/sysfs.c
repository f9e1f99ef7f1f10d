// The two sysfs helpers that programs borrow from libibverbs.
#include "verbs/query.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <unistd.h>

VW_EXPORT const char *ibv_get_sysfs_path(void) {
    return "/sys";
}

// Returns the length of the text, without its final newline, or -1.
int ibv_read_sysfs_file(const char *directory, const char *file, char *text, size_t size) {
    char path[PATH_MAX];
    if (directory[0] == '\0' || size == 0 ||
        (size_t)snprintf(path, sizeof path, "%s/%s", directory, file) >= sizeof path) {
        errno = EINVAL;
        return -1;
    }
    const int fd = open(path, O_RDONLY | O_CLOEXEC);
    if (fd < 0) {
        return -1;
    }
    ssize_t length = read(fd, text, size);
    close(fd);
    if (length > 0 && text[length - 1] == '\n') {
        length--;
    }
    if (length < 0 || (size_t)length == size) {
        return -1;
    }
    text[length] = '\0';
    return (int)length;
}
