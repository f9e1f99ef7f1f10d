// verbway-inject PID ROOT ATTACHMENT
//
// Run by the CDI hook while the runtime has prepared a container's mounts under ROOT but has not
// yet made it the root: mounts the attachment and its sysfs tree in the mount namespace of PID.
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mounts.h"

int main(int count, char **arguments) {
    if (count != 4) {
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
    return 0;
}
