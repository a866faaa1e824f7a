// System calls on plain files. Messages leave out the path, which the caller puts before them.
#ifndef TS_FILE_H
#define TS_FILE_H

#include <limits.h>
#include <stdint.h>
#include <sys/stat.h>

#include "base/error.h"

// One that is too long is cut to a length that the system still refuses.
typedef struct {
    char text[PATH_MAX + 1];
} ts_path;

ts_path ts_path_format(const char *format, ...) TS_PRINTF(1, 2);

// Without following a link at its end.
bool ts_path_exists(const char *path);

// Fails with the text of errno.
ts_status ts_file_fail_system(void);

// Fails with how much is there of how much is needed.
ts_status ts_file_fail_cut(int64_t size, int64_t needed);

// Fails with TS_ERROR_CHANGED. `what` is "file" or "store".
ts_status ts_file_fail_changed(const char *what);

// How often this thread has failed so, for a caller that would then try again.
long ts_file_changes_seen(void);

// A descriptor for reading a regular file, or -1.
int ts_file_open(const char *path, struct stat *info);

// Fails for a size of 0.
ts_status ts_file_require_content(int64_t size);

// Each moves all the bytes, and polls Ctrl-C on the way.
ts_status ts_file_read(int descriptor, int64_t offset, void *bytes, size_t size);
ts_status ts_file_write(int descriptor, int64_t offset, const void *bytes, size_t size);

ts_status ts_file_resize(int descriptor, int64_t size);
ts_status ts_file_rename(const char *from, const char *to);

// Waits until the disk has what was written. Network file systems report a full disk only here.
ts_status ts_file_sync(int descriptor);

// The same for the names in a folder, where the file system can do that.
void ts_folder_sync(const char *path);

// Removes a file, or a folder with all that is in it, as far as it can. Links are not followed.
void ts_remove_tree(const char *path);

static inline bool ts_file_is_same(const struct stat *a, const struct stat *b) {
    return a->st_dev == b->st_dev && a->st_ino == b->st_ino;
}

// Whether the path still leads to the file that is open.
bool ts_file_is_at(int descriptor, const char *path);

#endif
