#include "io/draft.h"

#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <stdio.h>
#include <string.h>
#include <sys/sendfile.h>
#include <sys/stat.h>
#include <unistd.h>

#include "io/file.h"
#include "tensor/heap.h"

// A symbolic link stays, and what it names is replaced.
static char *find_target(const char *path, bool is_folder) {
    struct stat info;
    if (stat(path, &info))
        return ts_heap_format("%s", path);
    if (is_folder ? !S_ISDIR(info.st_mode) : !S_ISREG(info.st_mode))
        return ts_fail_null("that is %s, not a %s",
                            S_ISDIR(info.st_mode)   ? "a folder"
                            : S_ISREG(info.st_mode) ? "a file"
                                                    : "a pipe or a device",
                            is_folder ? "folder" : "file");
    char *target = access(path, W_OK) ? NULL : realpath(path, NULL);
    return target ? target : (ts_file_fail_system(), NULL);
}

static char *reserve(const char *target, bool is_folder) {
    static _Atomic unsigned made;
    const char *slash = strrchr(target, '/');
    for (int folder = slash ? (int)(slash - target) + 1 : 0;;) {
        char *path =
            ts_heap_format("%.*s.tshell-%d-%u.part", folder, target, (int)getpid(), made++);
        int result = !path       ? -1
                     : is_folder ? mkdir(path, 0777)
                                 : open(path, O_WRONLY | O_CREAT | O_EXCL | O_CLOEXEC, 0666);
        if (result >= 0 && !is_folder)
            close(result);
        if (!path || result >= 0)
            return path;
        bool taken = errno == EEXIST;
        ts_file_fail_system();
        free(path);
        if (!taken)
            return NULL;
    }
}

ts_draft *ts_draft_new(const char *target, bool is_folder) {
    ts_draft *draft = ts_heap_zeros(1, sizeof *draft);
    if (draft && (draft->target = find_target(target, draft->is_folder = is_folder)) &&
        (draft->path = reserve(draft->target, is_folder)))
        return draft;
    ts_draft_free(draft);
    return NULL;
}

ts_status ts_draft_copy_target(const ts_draft *draft) {
    int from = open(draft->target, O_RDONLY | O_CLOEXEC),
        to = from < 0 ? -1 : open(draft->path, O_WRONLY | O_CLOEXEC);
    ssize_t moved = to < 0 ? -1 : 1;
    while (moved > 0)
        moved = sendfile(to, from, NULL, 1 << 26);
    ts_status status = moved < 0 ? ts_file_fail_system() : TS_OK;
    if (from >= 0)
        close(from);
    return to >= 0 && close(to) ? ts_file_fail_system() : status;
}

// The older folder ends up under the draft's name. Not every file system can exchange two.
static ts_status replace_folder(const ts_draft *draft) {
    if (renameat2(AT_FDCWD, draft->path, AT_FDCWD, draft->target, RENAME_EXCHANGE) == 0)
        return TS_OK;
    char *aside = reserve(draft->target, true);
    if (!aside)
        return TS_FAILED;
    bool moved = rename(draft->target, aside) == 0,
         done = moved && rename(draft->path, draft->target) == 0;
    ts_status status = done ? TS_OK : ts_file_fail_system();
    moved ? rename(aside, done ? draft->path : draft->target) : rmdir(aside);
    free(aside);
    return status;
}

ts_status ts_draft_publish(const ts_draft *draft) {
    struct stat old;
    bool exists = stat(draft->target, &old) == 0;
    if (exists)
        chmod(draft->path, old.st_mode & 07777);
    if (exists && draft->is_folder)
        return replace_folder(draft);
    return rename(draft->path, draft->target) ? ts_file_fail_system() : TS_OK;
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void ts_draft_free(ts_draft *draft) {
    if (!draft)
        return;
    if (draft->path)
        nftw(draft->path, remove_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
    free(draft->path);
    free(draft->target);
    free(draft);
}
