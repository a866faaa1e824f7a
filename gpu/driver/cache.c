// Compiled kernels on disk. A file is named by the hash of its key, and holds the line
// "tshell kernel VERSION CHECKSUM", the key, a zero byte, and the code. Any other is a miss.
#include <errno.h>
#include <inttypes.h>
#include <limits.h>
#include <stdatomic.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "base/folders.h"
#include "base/hash.h"
#include "base/heap.h"
#include "gpu/driver/compile.h"

enum { FORMAT_VERSION = 1, LARGEST_FILE = 64 << 20, HEADING_SIZE = 64 };

static bool find_path(char *path, const char *key) {
    const char *root = getenv("XDG_CACHE_HOME"), *below = "";
    if (!root || *root != '/') {
        root = getenv("HOME");
        below = "/.cache";
    }
    return root && snprintf(path, PATH_MAX, "%s%s/tshell/kernels/%016" PRIx64, root, below,
                            ts_hash(key, strlen(key))) < PATH_MAX;
}

static size_t format_heading(char *heading, ts_gpu_code code) {
    return (size_t)snprintf(heading, HEADING_SIZE, "tshell kernel %d %016" PRIx64 "\n",
                            FORMAT_VERSION, ts_hash(code.bytes, code.size));
}

static ts_gpu_code read_file(const char *path) {
    ts_gpu_code whole = {0};
    struct stat info;
    FILE *file = stat(path, &info) || !S_ISREG(info.st_mode) || info.st_size > LARGEST_FILE
                     ? NULL
                     : fopen(path, "rbe");
    if (file && (whole.bytes = ts_heap_alloc((size_t)info.st_size, 1)))
        whole.size = fread(whole.bytes, 1, (size_t)info.st_size, file);
    if (file)
        fclose(file);
    return whole;
}

bool ts_kernel_cache_read(const char *key, ts_gpu_code *code) {
    char path[PATH_MAX], heading[HEADING_SIZE];
    ts_gpu_code whole = find_path(path, key) ? read_file(path) : (ts_gpu_code){0};
    size_t key_at = format_heading(heading, (ts_gpu_code){0}), code_at = key_at + strlen(key) + 1;
    if (whole.bytes && whole.size > code_at) {
        format_heading(heading, (ts_gpu_code){whole.bytes + code_at, whole.size - code_at});
        if (memcmp(whole.bytes, heading, key_at) == 0 &&
            memcmp(whole.bytes + key_at, key, code_at - key_at) == 0) {
            *code = (ts_gpu_code){memmove(whole.bytes, whole.bytes + code_at, whole.size - code_at),
                                  whole.size - code_at};
            return true;
        }
    }
    free(whole.bytes);
    return false;
}

// Under another name first, since other processes may be reading.
static bool write_file(char *path, const char *key, ts_gpu_code code) {
    char draft[PATH_MAX + 16], heading[HEADING_SIZE];
    ts_make_private_folders(path);
    snprintf(draft, sizeof draft, "%s.XXXXXX", path);
    int descriptor = mkstemp(draft);
    if (descriptor < 0)
        return false;
    format_heading(heading, code);
    bool written = dprintf(descriptor, "%s%s%c", heading, key, 0) > 0 &&
                   write(descriptor, code.bytes, code.size) == (ssize_t)code.size;
    written = close(descriptor) == 0 && written && rename(draft, path) == 0;
    if (!written)
        unlink(draft);
    return written;
}

void ts_kernel_cache_write(const char *key, ts_gpu_code code) {
    static atomic_bool told;
    char path[PATH_MAX] = "the cache";
    errno = ENOENT;
    if ((!find_path(path, key) || !write_file(path, key, code)) && !atomic_exchange(&told, true))
        ts_notice("kernels will be compiled at each start: cannot write %s: %s", path,
                  strerror(errno));
}
