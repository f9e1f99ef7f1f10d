#include "preload.h"

#include <fcntl.h>
#include <string.h>
#include <sys/fsuid.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <unistd.h>

#include "mounts.h"

enum { MAX_FILE_BYTES = 4 << 20 };

static char contents[MAX_FILE_BYTES];

// An image's file may be anything, so nothing else than a regular one of a sane size is opened. Returns its length.
static size_t load(int file) {
    struct stat status;
    if (fstat(file, &status) != 0 || !S_ISREG(status.st_mode))
        return 0;
    int readable = open(path_of(file).text, O_RDONLY | O_CLOEXEC);
    ssize_t length = readable < 0 ? 0 : read(readable, contents, sizeof contents);
    return length == status.st_size ? (size_t)length : 0;
}

static int create(const char *path, mode_t mode) {
    return require(open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, mode), "create", path);
}

static void add(int file, const char *bytes, size_t length) {
    require(write(file, bytes, length) == (ssize_t)length ? 0 : -1, "write", "the files for preloading");
}

void preload_begin(const char *stage, const char *libraries, int theirs) {
    require(mount("verbway", stage, "tmpfs", MS_NOSUID | MS_NODEV, "mode=755"), "mount a tmpfs for", PRELOAD_NAME);
    copy_label(libraries, stage);
    int list = create(join(stage, PRELOAD_NAME).text, 0644);
    size_t length = load(theirs);
    add(list, contents, length);
    add(list, "\n", length > 0);
    add(list, contents, load(open(join(libraries, PRELOAD_NAME).text, O_PATH | O_CLOEXEC)));
    close(list);
}

bool preload_by_file(const char *stage, int file) {
    return file >= 0 && mount(join(stage, PRELOAD_NAME).text, path_of(file).text, NULL, MS_BIND, NULL) == 0;
}

// As the directory's owner, since a user namespace's tmpfs takes no file of the host's root.
static int make_mount_point(int dev) {
    struct stat status;
    require(fstat(dev, &status), "inspect", "/dev");
    int group = setfsgid(status.st_gid);
    int user = setfsuid(status.st_uid);
    mknodat(dev, PRELOAD_NAME, S_IFREG | 0644, 0);
    setfsuid((uid_t)user);
    setfsgid((gid_t)group);
    return openat(dev, PRELOAD_NAME, O_PATH | O_NOFOLLOW | O_CLOEXEC);
}

void preload_by_loader(const char *stage, int dev, int loader) {
    static const char usual[] = "/etc/" PRELOAD_NAME;
    static const char moved[sizeof usual] = "/dev/" PRELOAD_NAME;
    size_t length = load(loader);
    if (length == 0 || !preload_by_file(stage, make_mount_point(dev)))
        return;
    // Inside another `verbway run` the loader already is such a copy.
    char *name = memmem(contents, length, usual, sizeof usual);
    if (!name)
        return;
    memcpy(name, moved, sizeof moved);
    struct path copy = join(stage, "loader");
    int file = create(copy.text, 0755);
    add(file, contents, length);
    close(file);
    copy_label(path_of(loader).text, copy.text);
    mount(copy.text, path_of(loader).text, NULL, MS_BIND, NULL);
}

void preload_finish(const char *stage) {
    require(mount(NULL, stage, NULL, MS_REMOUNT | MS_RDONLY | MS_NOSUID | MS_NODEV, NULL), "write-protect",
            PRELOAD_NAME);
    require(umount2(stage, MNT_DETACH), "unmount", stage);
}
