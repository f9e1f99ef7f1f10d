#include "mounts.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdbool.h>
#include <stdio.h>
#include <string.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>
#include <unistd.h>

int failure_descriptor = STDERR_FILENO;

int require(int result, const char *action, const char *subject) {
    if (result >= 0)
        return result;
    dprintf(failure_descriptor, "cannot %s %s: %s\n", action, subject, strerror(errno));
    _exit(EXIT_SETUP_FAILED);
}

struct path join(const char *directory, const char *name) {
    struct path joined;
    if (snprintf(joined.text, PATH_MAX, "%s/%s", directory, name) >= PATH_MAX) {
        errno = ENAMETOOLONG;
        require(-1, "use", directory);
    }
    return joined;
}

struct path path_of(int descriptor) {
    struct path path;
    (void)snprintf(path.text, PATH_MAX, "/proc/self/fd/%d", descriptor);
    return path;
}

int open_directory(int parent, const char *name) {
    return require(openat(parent, name, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC), "open", name);
}

void copy_label(const char *from, const char *to) {
    char label[PATH_MAX];
    ssize_t length = getxattr(from, "security.selinux", label, sizeof label);
    if (length > 0)
        setxattr(to, "security.selinux", label, (size_t)length, 0);
}

void write_protect(const char *target) {
    // A user namespace may not clear the flags that the source has.
    struct statvfs status;
    require(statvfs(target, &status), "inspect", target);
    unsigned long flags = MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID | MS_NODEV;
    if (status.f_flag & ST_NOEXEC)
        flags |= MS_NOEXEC;
    require(mount(NULL, target, NULL, flags, NULL), "write-protect", target);
}

void bind_read_only(const char *source, const char *target) {
    require(mount(source, target, NULL, MS_BIND, NULL), "mount", target);
    write_protect(target);
}

void bind_new(const char *source, const char *target) {
    struct stat status;
    int result = stat(source, &status);
    if (result == 0) {
        require(S_ISDIR(status.st_mode) ? mkdir(target, 0755) : mknod(target, S_IFREG | 0644, 0), "create", target);
        result = mount(source, target, NULL, MS_BIND | MS_REC, NULL);
    }
    // Devices come and go while we copy their directory.
    if (result < 0 && errno != ENOENT)
        require(result, "mount", target);
}

static bool is_omitted(const char *name, const char *const *omitted) {
    for (; *omitted; omitted++) {
        if (strncmp(name, *omitted, strlen(*omitted)) == 0)
            return true;
    }
    return strcmp(name, ".") == 0 || strcmp(name, "..") == 0;
}

void begin_copy(const char *original, const char *stage, const char *const *omitted) {
    require(mount("verbway", stage, "tmpfs", MS_NOSUID, "mode=755"), "mount a tmpfs for", original);
    // The stage may lie below the original, and must not be copied into itself.
    require(mount(NULL, stage, NULL, MS_UNBINDABLE, NULL), "isolate", stage);
    DIR *directory = fdopendir(require(open(original, O_RDONLY | O_DIRECTORY | O_CLOEXEC), "list", original));
    if (!directory) {
        require(-1, "list", original);
        return;
    }
    for (const struct dirent *entry = readdir(directory); entry; entry = readdir(directory)) {
        if (is_omitted(entry->d_name, omitted))
            continue;
        struct path source = join(original, entry->d_name);
        struct path target = join(stage, entry->d_name);
        char link[PATH_MAX] = "";
        if (readlink(source.text, link, sizeof link - 1) > 0) {
            require(symlink(link, target.text), "create", target.text);
        } else {
            bind_new(source.text, target.text);
        }
    }
    closedir(directory);
}

void finish_copy(const char *original, const char *stage) {
    require(mount(NULL, stage, NULL, MS_PRIVATE, NULL), "isolate", stage);
    require(mount(stage, original, NULL, MS_MOVE, NULL), "mount over", original);
}

void hide_peer_memory(int sys) {
    static const char *const signs[] = {"module/nvidia_peermem", "module/nv_peer_mem", "kernel/mm/memory_peers", NULL};
    for (const char *const *sign = signs; *sign; sign++) {
        int directory = openat(sys, *sign, O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
        if (directory >= 0)
            require(mount("verbway", path_of(directory).text, "tmpfs", MS_RDONLY, "mode=555"), "hide", *sign);
    }
}

void mount_sysfs_classes(const char *attachment, const char *sys_class, const char *stage) {
    begin_copy(sys_class, stage, (const char *const[]){"infiniband", NULL});
    copy_label(attachment, stage);
    for (const char *const *name = (const char *const[]){"infiniband", "infiniband_verbs", NULL}; *name; name++) {
        struct path target = join(stage, *name);
        require(mkdir(target.text, 0755), "create", target.text);
        bind_read_only(join(join(attachment, "sys/class").text, *name).text, target.text);
    }
    require(mount(NULL, stage, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY | MS_NOSUID, NULL), "write-protect", sys_class);
    finish_copy(sys_class, stage);
}
