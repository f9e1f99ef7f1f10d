// Preloaded, it makes the kernel look like one from before SO_PASSRIGHTS.
#include <errno.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PASSRIGHTS = 83 };

static int unless_passrights(long call, int fd, int level, int name, const void *value, long size) {
    if (level == SOL_SOCKET && name == PASSRIGHTS) {
        errno = ENOPROTOOPT;
        return -1;
    }
    return (int)syscall(call, fd, level, name, value, size);
}

int setsockopt(int fd, int level, int name, const void *value, socklen_t size) {
    return unless_passrights(SYS_setsockopt, fd, level, name, value, size);
}

int getsockopt(int fd, int level, int name, void *value, socklen_t *size) {
    return unless_passrights(SYS_getsockopt, fd, level, name, value, (long)size);
}
