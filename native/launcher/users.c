#include "users.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mounts.h"

// The number is the same on every architecture.
enum { PIDFD_OPEN = 434 };

struct user user_of(pid_t pid) {
    return (struct user){.pid = pid, .descriptor = (int)syscall(PIDFD_OPEN, pid, 0)};
}

bool has_ended(const struct user *user) {
    if (user->descriptor < 0)
        return kill(user->pid, 0) != 0 && errno == ESRCH;
    return poll(&(struct pollfd){.fd = user->descriptor, .events = POLLIN}, 1, 0) > 0;
}

static bool scan(struct user *user, const struct stat *wanted) {
    DIR *processes = opendir("/proc");
    if (!processes)
        return false;
    bool found = false;
    for (const struct dirent *entry = readdir(processes); entry && !found; entry = readdir(processes)) {
        pid_t pid = (pid_t)strtol(entry->d_name, NULL, 10);
        struct stat mounted;
        if (pid <= 0 || fstatat(dirfd(processes), join(entry->d_name, "root/dev/verbway").text, &mounted, 0) != 0 ||
            mounted.st_dev != wanted->st_dev || mounted.st_ino != wanted->st_ino)
            continue;
        if (user->descriptor >= 0)
            close(user->descriptor);
        *user = user_of(pid);
        found = !has_ended(user);
    }
    closedir(processes);
    return found;
}

bool find_next_user(struct user *user, const char *attachment) {
    struct stat wanted;
    if (stat(attachment, &wanted) != 0)
        return false;
    // A daemon may fork and end in the middle of one pass.
    for (int pass = 0; pass < 2; pass++) {
        if (scan(user, &wanted))
            return true;
    }
    return false;
}
