// verbway-inject PID ROOT ATTACHMENT [LIBRARY IMAGE_PATH]...
//
// Run by the CDI hook while the runtime has prepared a container's mounts under ROOT but has not
// yet made it the root: mounts the attachment and its sysfs tree in the mount namespace of PID,
// and each LIBRARY over IMAGE_PATH if the image has that file.
#include <fcntl.h>
#include <sched.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "mounts.h"

// From linux/openat2.h, which older distributions lack. The number is the same on every architecture.
enum { OPENAT2 = 437, NO_XDEV = 0x01, IN_ROOT = 0x10 };

// Best effort. Links resolve inside the image, and never into a volume, whose mounts may propagate.
static void cover(int root, const char *image_path, const char *library) {
    const uint64_t how[] = {O_PATH | O_CLOEXEC, 0, IN_ROOT | NO_XDEV};
    int file = (int)syscall(OPENAT2, root, image_path, how, sizeof how);
    if (file < 0 || mount(library, path_of(file).text, NULL, MS_BIND, NULL) != 0)
        return;
    // The container's root must not be able to write the host's library.
    const uint64_t into_mount[] = {O_PATH | O_CLOEXEC, 0, IN_ROOT};
    int mounted = require((int)syscall(OPENAT2, root, image_path, into_mount, sizeof into_mount), "open", image_path);
    write_protect(path_of(mounted).text);
}

int main(int count, char **arguments) {
    if (count < 4) {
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
    }
    bind_read_only(arguments[3], target.text);
    for (int i = 4; i + 1 < count; i += 2)
        cover(root, arguments[i + 1], arguments[i]);
    return 0;
}
