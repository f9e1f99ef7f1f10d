// A child makes the namespace, so that a failure halfway leaves this process as it was.
#include "namespace.h"

#include <errno.h>
#include <fcntl.h>
#include <sched.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "mounts.h"
#include "preload.h"

// Descriptors that the child opens in the table that the two share.
struct made {
    int user;
    int mounts;
    int root;
    int working_directory;
};

static int open_own(const char *name, int flags) {
    struct path path = join("/proc/self", name);
    return require(open(path.text, flags | O_CLOEXEC), "open", path.text);
}

static void map_to_itself(const char *map, unsigned id) {
    require(dprintf(open_own(map, O_WRONLY), "%u %u 1", id, id), "write", map);
}

static void make_namespaces(struct made *made) {
    if (unshare(CLONE_NEWNS) != 0) {
        uid_t user = geteuid();
        gid_t group = getegid();
        require(unshare(CLONE_NEWUSER | CLONE_NEWNS), "create", "a user namespace");
        require(dprintf(open_own("setgroups", O_WRONLY), "deny"), "write", "/proc/self/setgroups");
        map_to_itself("uid_map", user);
        map_to_itself("gid_map", group);
        made->user = open_own("ns/user", O_RDONLY);
    }
    made->mounts = open_own("ns/mnt", O_RDONLY);
    require(mount(NULL, "/", NULL, MS_SLAVE | MS_REC, NULL), "isolate", "the mount namespace");
}

static void mount_devices(const char *attachment, const char *libraries, const char *stage) {
    begin_copy("/dev", stage, (const char *const[]){"infiniband", "verbway", "ptmx", ".host", PRELOAD_NAME, NULL});
    // The kernel looks for pts beside the ptmx node in the same mount, so a bound ptmx is useless.
    bind_new("/dev", join(stage, ".host").text);
    require(symlink(".host/ptmx", join(stage, "ptmx").text), "create", "/dev/ptmx");
    require(mkdir(join(stage, "infiniband").text, 0755), "create", "/dev/infiniband");
    bind_new("/dev/null", join(stage, "infiniband/uverbs0").text);
    require(mkdir(join(stage, "verbway").text, 0755), "create", "/dev/verbway");
    bind_read_only(attachment, join(stage, "verbway").text);
    require(mkdir(join(stage, "verbway-lib").text, 0755), "create", "/dev/verbway-lib");
    bind_read_only(libraries, join(stage, "verbway-lib").text);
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

// The host's /etc gets no file of ours, and a stand-in for all of /etc would miss later changes and lose writes.
static void mount_preloading(const char *stage) {
    preload_begin(stage, "/dev/verbway-lib", open("/etc/" PRELOAD_NAME, O_PATH | O_CLOEXEC));
    preload_by_loader(stage, open_directory(AT_FDCWD, "/dev"), open(LOADER_PATH, O_PATH | O_CLOEXEC));
    preload_finish(stage);
}

static void make(const struct device_places *places, struct made *made) {
    const char *run_dir = places->run_dir;
    umask(0);
    make_namespaces(made);
    struct path attachment = path_of(open_directory(AT_FDCWD, places->attachment));
    struct path libraries = path_of(open_directory(AT_FDCWD, join(places->libraries, ".").text));
    require(mount("verbway", run_dir, "tmpfs", MS_RDONLY | MS_NOSUID | MS_NODEV, "mode=555"), "hide", run_dir);
    leave_covered_directory(run_dir);
    mount_sysfs_classes(attachment.text, "/sys/class", run_dir);
    hide_peer_memory(open_directory(AT_FDCWD, "/sys"));
    mount_devices(attachment.text, libraries.text, run_dir);
    mount_preloading(run_dir);
    made->root = open_own("root", O_PATH);
    made->working_directory = open_own("cwd", O_PATH);
}

const char *enter_device_namespace(const struct device_places *places) {
    static char reason[PATH_MAX] = "its helper was killed";
    struct made *made = mmap(NULL, sizeof *made, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    int report[2];
    if (made == MAP_FAILED || pipe2(report, O_CLOEXEC | O_NONBLOCK) != 0)
        return strerror(errno);
    made->user = -1;
    pid_t child = (pid_t)syscall(SYS_clone, CLONE_FILES, NULL, NULL, NULL, NULL);
    if (child == 0) {
        failure_descriptor = report[1];
        make(places, made);
        _exit(0);
    }
    int status = 0;
    if (child < 0 || waitpid(child, &status, __WALL) < 0)
        return strerror(errno);
    if (status != 0) {
        ssize_t length = read(report[0], reason, sizeof reason);
        if (length > 0)
            reason[length - 1] = '\0';
        return reason;
    }
    if ((made->user >= 0 && setns(made->user, CLONE_NEWUSER) != 0) || setns(made->mounts, CLONE_NEWNS) != 0)
        return strerror(errno);
    require(fchdir(made->root), "enter", "/");
    require(chroot("."), "enter", "/");
    // Relative paths fail in a directory that the user may not search, and they do in this empty one.
    if (fchdir(made->working_directory) != 0)
        require(chdir(places->run_dir), "enter", places->run_dir);
    return NULL;
}
