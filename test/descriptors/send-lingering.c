// send-lingering BYTES FLAGS
//
// Sends BYTES zeroes on descriptor 3, and with them a loopback TCP socket whose last close waits
// for as long as this program lives. Prints "sent INODE" or "refused", and lives until its input ends.
#include <err.h>
#include <errno.h>
#include <netinet/in.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <unistd.h>

static char zeroes[65536];

static int stuck_connection(void) {
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr.s_addr = htonl(INADDR_LOOPBACK)};
    socklen_t size = sizeof address;
    const int listener = socket(AF_INET, SOCK_STREAM, 0);
    const int fd = socket(AF_INET, SOCK_STREAM, 0);
    if (listener < 0 || fd < 0 || bind(listener, (struct sockaddr *)&address, size) != 0 || listen(listener, 1) != 0 ||
        getsockname(listener, (struct sockaddr *)&address, &size) != 0 ||
        connect(fd, (struct sockaddr *)&address, size) != 0)
        err(1, "connect");
    while (send(fd, zeroes, sizeof zeroes, MSG_DONTWAIT) > 0) {
    }
    return fd;
}

int main(int count, char **arguments) {
    if (count != 3)
        errx(2, "usage: send-lingering BYTES FLAGS");
    const int fd = stuck_connection();
    struct stat status;
    const struct linger linger = {.l_onoff = 1, .l_linger = 600};
    if (fstat(fd, &status) != 0 || setsockopt(fd, SOL_SOCKET, SO_LINGER, &linger, sizeof linger) != 0)
        err(1, "linger");

    _Alignas(struct cmsghdr) char control[CMSG_SPACE(sizeof fd)] = {0};
    struct iovec data = {zeroes, strtoul(arguments[1], NULL, 10)};
    const struct msghdr message = {
        .msg_iov = &data, .msg_iovlen = 1, .msg_control = control, .msg_controllen = sizeof control};
    struct cmsghdr *rights = CMSG_FIRSTHDR(&message);
    *rights = (struct cmsghdr){.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(rights), &fd, sizeof fd);
    if (sendmsg(3, &message, (int)strtol(arguments[2], NULL, 10)) >= 0) {
        close(fd);
        dprintf(STDOUT_FILENO, "sent %lu\n", (unsigned long)status.st_ino);
    } else if (errno == EPERM) {
        dprintf(STDOUT_FILENO, "refused\n");
    } else {
        err(1, "sendmsg");
    }
    close(3);
    return (int)read(STDIN_FILENO, zeroes, 1);
}
