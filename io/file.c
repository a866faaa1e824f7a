#include "io/file.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tensor/fault.h"
#include "tensor/interrupt.h"
#include "tensor/progress.h"

enum { PIECE_BYTES = 32 << 20 };

ts_status ts_file_fail_system(void) {
    if (errno == EIO || errno == ENOMEM || errno == EMFILE || errno == ENFILE || errno == ENOSPC ||
        errno == ESTALE)
        ts_mishap_add();
    const char *reason = strerror(errno);
    return ts_fail("%c%s", tolower((unsigned char)reason[0]), reason + 1);
}

ts_status ts_file_fail_cut(int64_t size, int64_t needed) {
    return ts_fail("the file is cut off, at %" PRId64 " of at least %" PRId64
                   " bytes: copy or download it again",
                   size, needed);
}

static ts_status require_content(int descriptor, int64_t *size) {
    struct stat info;
    if (fstat(descriptor, &info))
        return ts_file_fail_system();
    if (!S_ISREG(info.st_mode))
        return ts_fail("that is %s, not a file",
                       S_ISDIR(info.st_mode) ? "a folder" : "a pipe or a device");
    *size = info.st_size;
    return *size ? TS_OK : ts_fail("the file is empty: write, copy or download it again");
}

int ts_file_open(const char *path, int64_t *size) {
    // Without O_NONBLOCK, opening a pipe would wait for its writer.
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return ts_file_fail_system();
    if (require_content(descriptor, size) == TS_OK)
        return descriptor;
    close(descriptor);
    return -1;
}

ts_status ts_file_read(int descriptor, int64_t offset, void *bytes, size_t size) {
    for (size_t done = 0; done < size;) {
        TS_TRY(ts_interrupt_check());
        ssize_t got = ts_fault() ? (errno = EIO, -1)
                                 : pread(descriptor, (char *)bytes + done,
                                         TS_MIN(size - done, PIECE_BYTES), offset + (int64_t)done);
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
