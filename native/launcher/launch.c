// verbway-launch PARENT_PID ATTACHMENT RUN_DIR COMMAND...
//
// The last step of `verbway run`: becomes COMMAND, in a mount namespace that has the attachment's
// device and no RUN_DIR. With an empty ATTACHMENT it mounts nothing. If the mounts fail, the
// reason goes to descriptor 3 and COMMAND is not run, so the caller can try again without them.
#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/prctl.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mounts.h"

enum { REPORT_DESCRIPTOR = 3, EXIT_CANNOT_RUN = 126, EXIT_NOT_FOUND = 127 };

static int open_setting(const char *path) {
    return require(open(path, O_WRONLY | O_CLOEXEC), "open", path);
}

static void map_to_itself(const char *path, unsigned id) {
    require(dprintf(open_setting(path), "%u %u 1", id, id), "write", path);
}

static void enter_mount_namespace(void) {
    if (unshare(CLONE_NEWNS) != 0) {
        uid_t user = geteuid();
        gid_t group = getegid();
        require(unshare(CLONE_NEWUSER | CLONE_NEWNS), "create", "a user namespace");
        require(dprintf(open_setting("/proc/self/setgroups"), "deny"), "write", "/proc/self/setgroups");
        map_to_itself("/proc/self/uid_map", user);
        map_to_itself("/proc/self/gid_map", group);
    }
    require(mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL), "isolate", "the mount namespace");
}

static void mount_devices(const char *attachment, const char *stage) {
    begin_copy("/dev", stage, (const char *const[]){"infiniband", "verbway", "ptmx", ".host", NULL});
    // The kernel looks for pts beside the ptmx node in the same mount, so a bound ptmx is useless.
    bind_new("/dev", join(stage, ".host").text);
    require(symlink(".host/ptmx", join(stage, "ptmx").text), "create", "/dev/ptmx");
    require(mkdir(join(stage, "infiniband").text, 0755), "create", "/dev/infiniband");
    bind_new("/dev/null", join(stage, "infiniband/uverbs0").text);
    require(mkdir(join(stage, "verbway").text, 0755), "create", "/dev/verbway");
    bind_read_only(attachment, join(stage, "verbway").text);
    finish_copy("/dev", stage);
}

// A working directory keeps pointing at what a mount has covered.
static void leave_covered_directory(const char *run_dir) {
    char current[PATH_MAX];
    size_t length = strlen(run_dir);
    if (!getcwd(current, sizeof current) || strncmp(current, run_dir, length) != 0)
        return;
    if (current[length] == '\0' || current[length] == '/')
        require(chdir(run_dir), "enter", run_dir);
}

static void mount_device(const char *attachment_path, const char *run_dir) {
    mode_t mask = umask(0);
    enter_mount_namespace();
    struct path attachment = path_of(open_directory(AT_FDCWD, attachment_path));
    require(mount("verbway", run_dir, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, "mode=555"), "hide", run_dir);
    leave_covered_directory(run_dir);
    mount_sysfs_classes(attachment.text, "/sys/class", run_dir);
    mount_devices(attachment.text, run_dir);
    umask(mask);
}

int main(int count, char **arguments) {
    if (count < 5) {
        (void)fputs("verbway-launch is started by `verbway run`\n", stderr);
        return EXIT_SETUP_FAILED;
    }
    if (fcntl(REPORT_DESCRIPTOR, F_SETFD, FD_CLOEXEC) == 0)
        failure_descriptor = REPORT_DESCRIPTOR;
    if (*arguments[2])
        mount_device(arguments[2], arguments[3]);

    // SIGKILL is the one fatal signal that the parent cannot pass on. Entering a user namespace
    // clears this setting, so it comes last.
    prctl(PR_SET_PDEATHSIG, SIGKILL);
    if (getppid() != strtol(arguments[1], NULL, 10))
        return EXIT_SETUP_FAILED;

    execvp(arguments[4], arguments + 4);
    int error = errno;
    (void)fprintf(stderr, "verbway: cannot run %s: %s\n", arguments[4], strerror(error));
    return error == ENOENT ? EXIT_NOT_FOUND : EXIT_CANNOT_RUN;
}
