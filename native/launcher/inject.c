// verbway-inject PID ROOT ATTACHMENT LIBRARIES
//
// Run by the CDI hook while the runtime has prepared a container's mounts under ROOT but has not
// yet made it the root: mounts the attachment, its sysfs tree and the list of libraries to preload
// in the mount namespace of PID.
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mounts.h"
#include "preload.h"

// From linux/openat2.h, which older distributions lack. The number is the same on every architecture.
enum { OPENAT2 = 437, NO_XDEV = 0x01, IN_ROOT = 0x10 };

// Links resolve inside the image.
static int find(int root, const char *path, uint64_t flags) {
    const uint64_t how[] = {O_PATH | O_CLOEXEC, 0, IN_ROOT | flags};
    return (int)syscall(OPENAT2, root, path, how, sizeof how);
}

// Nothing is made or mounted in a volume, which may be the host's. A covered loader cannot be upgraded, so that is only
// for an /etc that takes no file, as in a read-only image.
static void mount_preloading(int root, int dev, const char *libraries, const char *stage) {
    preload_begin(stage, libraries, find(root, "/etc/" PRELOAD_NAME, 0));
    mknodat(find(root, "/etc", NO_XDEV), PRELOAD_NAME, S_IFREG | 0644, 0);
    if (!preload_by_file(stage, find(root, "/etc/" PRELOAD_NAME, NO_XDEV)))
        preload_by_loader(stage, dev, find(root, LOADER_PATH, NO_XDEV));
    preload_finish(stage);
}

int main(int count, char **arguments) {
    if (count != 5) {
        (void)fputs("verbway-inject is started by `verbway cdi hook`\n", stderr);
        return EXIT_SETUP_FAILED;
    }
    umask(0);
    struct path space = join(join("/proc", arguments[1]).text, "ns/mnt");
    require(setns(require(open(space.text, O_RDONLY | O_CLOEXEC), "open", space.text), CLONE_NEWNS), "enter",
            space.text);

    // The image is untrusted: no link in it is followed.
    int root = require(open(arguments[2], O_PATH | O_DIRECTORY | O_CLOEXEC), "open", arguments[2]);
    int dev = open_directory(root, "dev");
    open_directory(dev, "verbway");
    struct path target = join(path_of(dev).text, "verbway");
    // Keeps the mounts below from showing on the host, whatever the container's propagation is.
    require(mount(NULL, target.text, NULL, MS_PRIVATE, NULL), "isolate", "/dev/verbway");

    int sys = open_directory(root, "sys");
    if (faccessat(sys, "class", F_OK, AT_SYMLINK_NOFOLLOW) == 0) {
        require(mount(NULL, path_of(sys).text, NULL, MS_SLAVE, NULL), "isolate", "/sys");
        mount_sysfs_classes(arguments[3], path_of(open_directory(sys, "class")).text, target.text);
        hide_peer_memory(sys);
    }
    mount_preloading(root, dev, arguments[4], target.text);
    bind_read_only(arguments[3], target.text);
    return 0;
}
