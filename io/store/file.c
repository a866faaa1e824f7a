#include "io/store/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <ftw.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#include "base/fault.h"
#include "base/interrupt.h"
#include "base/progress.h"

enum { PIECE_BYTES = 32 << 20 };

ts_path ts_path_format(const char *format, ...) {
    ts_path path;
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(path.text, sizeof path.text, format, arguments);
    va_end(arguments);
    return path;
}

bool ts_path_exists(const char *path) {
    struct stat info;
    return lstat(path, &info) == 0;
}

ts_status ts_file_fail_system(void) {
    int number = errno;
    if (number == EIO || number == ENOMEM || number == EMFILE || number == ENFILE ||
        number == ENOSPC || number == ESTALE)
        ts_mishap_add();
    const char *reason = strerror(number);
    ts_error_set("%c%s", tolower((unsigned char)reason[0]), reason + 1);
    if (number == ENOENT || number == ENOTDIR)
        ts_error_set_code(TS_ERROR_MISSING);
    if (number == EMFILE || number == ENFILE)
        ts_error_set_code(TS_ERROR_NO_DESCRIPTOR);
    return TS_FAILED;
}

ts_status ts_file_fail_cut(int64_t size, int64_t needed) {
    return ts_fail("the file is cut off, at %" PRId64 " of at least %" PRId64
                   " bytes: copy or download it again",
                   size, needed);
}

static _Thread_local long changes_seen;

long ts_file_changes_seen(void) {
    return changes_seen;
}

ts_status ts_file_fail_changed(const char *what) {
    changes_seen++;
    ts_mishap_add(); // or a reader might take the part for one that is damaged, and do without it
    ts_error_set("the %s has changed since it was opened: open it again", what);
    ts_error_set_code(TS_ERROR_CHANGED);
    return TS_FAILED;
}

static ts_status require_regular(int descriptor, struct stat *info) {
    if (fstat(descriptor, info))
        return ts_file_fail_system();
    if (!S_ISREG(info->st_mode))
        return ts_fail("that is %s, not a file",
                       S_ISDIR(info->st_mode) ? "a folder" : "a pipe or a device");
    return TS_OK;
}

int ts_file_open(const char *path, struct stat *info) {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return ts_file_fail_system();
    if (require_regular(descriptor, info) == TS_OK)
        return descriptor;
    close(descriptor);
    return -1;
}

ts_status ts_file_require_content(int64_t size) {
    return size ? TS_OK : ts_fail("the file is empty: write, copy or download it again");
}

// Whether a test wants this call to fail. If so, errno is set.
static bool is_made_to_fail(int number) {
    if (!ts_fault())
        return false;
    errno = number;
    return true;
}

ts_status ts_file_read(int descriptor, int64_t offset, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        TS_TRY(ts_interrupt_check());
        if (is_made_to_fail(EIO))
            return ts_file_fail_system();
        ssize_t got = pread(descriptor, (char *)bytes + done, TS_MIN(size - done, PIECE_BYTES),
                            offset + (int64_t)done);
        if (got == 0)
            return ts_file_fail_cut(lseek(descriptor, 0, SEEK_END), offset + (int64_t)size);
        if (got < 0 && errno != EINTR)
            return ts_file_fail_system();
        done += (size_t)TS_MAX(got, 0);
        if (size > PIECE_BYTES)
            ts_progress(bytes, "reading", (double)done / (double)size);
    }
    return TS_OK;
}

ts_status ts_file_write(int descriptor, int64_t offset, const void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        TS_TRY(ts_interrupt_check());
        if (is_made_to_fail(ENOSPC))
            return ts_file_fail_system();
        ssize_t put = pwrite(descriptor, (const char *)bytes + done,
                             TS_MIN(size - done, PIECE_BYTES), offset + (int64_t)done);
        if (put < 0 && errno != EINTR)
            return ts_file_fail_system();
        done += (size_t)TS_MAX(put, 0);
    }
    return TS_OK;
}

ts_status ts_file_resize(int descriptor, int64_t size) {
    return is_made_to_fail(ENOSPC) || ftruncate(descriptor, size) ? ts_file_fail_system() : TS_OK;
}

ts_status ts_file_rename(const char *from, const char *to) {
    return is_made_to_fail(EIO) || rename(from, to) ? ts_file_fail_system() : TS_OK;
}

ts_status ts_file_sync(int descriptor) {
    if (!is_made_to_fail(EIO) && fsync(descriptor) == 0)
        return TS_OK;
    bool has_no_sync = errno == EINVAL || errno == ENOSYS || errno == EOPNOTSUPP;
    return has_no_sync ? TS_OK : ts_file_fail_system();
}

void ts_folder_sync(const char *path) {
    int descriptor = open(path, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (descriptor >= 0) {
        fsync(descriptor);
        close(descriptor);
    }
}

static int remove_one(const char *path, const struct stat *info, int kind, struct FTW *walk) {
    (void)info, (void)kind, (void)walk;
    remove(path);
    return 0;
}

void ts_remove_tree(const char *path) {
    nftw(path, remove_one, 16, FTW_DEPTH | FTW_PHYS | FTW_MOUNT);
}

bool ts_file_is_at(int descriptor, const char *path) {
    struct stat own, named;
    return fstat(descriptor, &own) == 0 && stat(path, &named) == 0 && ts_file_is_same(&own, &named);
}
