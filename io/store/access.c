#include "io/store/access.h"

#include <errno.h>
#include <fcntl.h>
#include <string.h>
#include <sys/xattr.h>
#include <unistd.h>

static const char LIST_NAME[] = "system.posix_acl_access";

ts_access ts_access_of(const char *path) {
    struct stat info;
    if (stat(path, &info))
        return (ts_access){.is_known = false};
    ts_access access = {true, info.st_uid, info.st_gid, info.st_mode};
    ssize_t size = getxattr(path, LIST_NAME, access.list, sizeof access.list);
    if (size > 0)
        access.list_size = (size_t)size;
    // With a list, the group's bits are the most that anyone on it gets, and mean nothing alone.
    if (size < 0 && errno == ERANGE)
        access.mode &= ~(mode_t)S_IRWXG;
    return access;
}

// A folder that stands for a file can be entered by those who can read the file. A file that stands
// for a folder is no program.
static mode_t mode_for(const ts_access *access, bool is_folder) {
    mode_t mode = access->mode & 07777;
    if (is_folder == S_ISDIR(access->mode))
        return mode;
    return is_folder ? mode | (mode & 0444) >> 2 : mode & 0666;
}

void ts_access_apply(const ts_access *access, int descriptor) {
    struct stat info;
    if (!access->is_known || fstat(descriptor, &info))
        return;
    mode_t mode = mode_for(access, S_ISDIR(info.st_mode));
    bool has_group = fchown(descriptor, access->owner, access->group) == 0 ||
                     fchown(descriptor, (uid_t)-1, access->group) == 0 ||
                     info.st_gid == access->group;
    fremovexattr(descriptor, LIST_NAME); // one that it has inherited from its folder
    bool has_list =
        access->list_size == 0 ||
        (has_group && !fsetxattr(descriptor, LIST_NAME, access->list, access->list_size, 0));
    // The group's bits would be for other people, who get only what everyone does.
    if (!has_group || !has_list)
        mode &= ~(mode_t)S_IRWXG | (mode & S_IRWXO) << 3;
    fchmod(descriptor, mode);
}

int ts_access_create_file(const ts_access *access, const char *path) {
    int descriptor =
        open(path, O_RDWR | O_CREAT | O_EXCL | O_CLOEXEC, access->is_known ? 0600 : 0666);
    if (descriptor >= 0)
        ts_access_apply(access, descriptor);
    return descriptor;
}

ts_status ts_access_create_folder(const ts_access *access, const char *path) {
    if (mkdir(path, access->is_known ? 0700 : 0777))
        return ts_file_fail_system();
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (descriptor < 0)
        return ts_file_fail_system();
    ts_access_apply(access, descriptor);
    close(descriptor);
    return TS_OK;
}

ts_status ts_access_create_parents(const ts_access *access, const char *path, size_t known) {
    ts_path above = ts_path_format("%s", path);
    char *slash = strrchr(above.text, '/');
    if (!slash || (size_t)(slash - above.text) <= known)
        return TS_OK;
    *slash = 0;
    if (ts_path_exists(above.text))
        return TS_OK;
    TS_TRY(ts_access_create_parents(access, above.text, known));
    return ts_access_create_folder(access, above.text);
}
