#include "io/store/writers.h"

#include <fcntl.h>
#include <glob.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "io/store/stamp.h"
#include "io/store/turn.h"

typedef enum { OTHER_FORMAT, CLASSIC, UNMARKED, MARKED_AS_OPEN } file_state;

enum { CLASSIC_VERSION_AT = 3, HDF5_VERSION_AT = 8, HDF5_FLAGS_AT = 11 };

// An HDF5 superblock lies at 0, or at a power of two from 512 on.
int64_t ts_find_version_byte(int descriptor) {
    unsigned char head[HDF5_FLAGS_AT + 1];
    for (off_t at = 0; pread(descriptor, head, sizeof head, at) == sizeof head;
         at = TS_MAX(2 * at, 512)) {
        if (at == 0 && memcmp(head, "CDF", 3) == 0 &&
            (head[CLASSIC_VERSION_AT] & ~TS_HALF_CHANGED) <= 5)
            return CLASSIC_VERSION_AT;
        if (memcmp(head, "\x89HDF\r\n\x1a\n", 8) == 0)
            return at + HDF5_VERSION_AT;
    }
    return -1;
}

// Since version 3 of HDF5's superblock, a writer leaves a mark there.
static file_state state_of(int descriptor) {
    enum { FLAGS = HDF5_FLAGS_AT - HDF5_VERSION_AT, WRITING = 1, SWMR_WRITING = 4 };
    unsigned char from_version[FLAGS + 1];
    int64_t at = ts_find_version_byte(descriptor);
    if (at == CLASSIC_VERSION_AT)
        return CLASSIC;
    if (at < 0 || pread(descriptor, from_version, sizeof from_version, at) != sizeof from_version)
        return OTHER_FORMAT;
    int version = from_version[0] & ~TS_HALF_CHANGED;
    bool is_marked = version >= 3 && (from_version[FLAGS] & (WRITING | SWMR_WRITING));
    return is_marked ? MARKED_AS_OPEN : UNMARKED;
}

// Linux grants a lease only while nobody has the file open for writing. A refusal proves nothing:
// leases are for the file's owner alone, and network file systems have few.
static bool has_no_writer(int descriptor) {
    // A writer that comes meanwhile sends a signal, and this one is ignored by default.
    if (fcntl(descriptor, F_SETSIG, SIGURG) || fcntl(descriptor, F_SETLEASE, F_RDLCK))
        return false;
    fcntl(descriptor, F_SETLEASE, F_UNLCK);
    return true;
}

// Another process that has the file open for writing, among those that this user may see; or 0.
// Each link in /proc/N/fd has the permissions that its file was opened with.
static long find_writer(int descriptor) {
    glob_t links;
    long found = 0;
    if (glob("/proc/[0-9]*/fd/*", GLOB_NOSORT, NULL, &links))
        return 0;
    for (size_t i = 0; i < links.gl_pathc && !found; i++) {
        struct stat link;
        const char *path = links.gl_pathv[i];
        long process = strtol(path + strlen("/proc/"), NULL, 10);
        bool is_writing = lstat(path, &link) == 0 && (link.st_mode & S_IWUSR);
        if (process != getpid() && is_writing && ts_file_is_at(descriptor, path))
            found = process;
    }
    globfree(&links);
    return found;
}

static ts_status require_no_writer(int descriptor) {
    if (has_no_writer(descriptor))
        return TS_OK;
    file_state state = state_of(descriptor);
    long process = state == OTHER_FORMAT ? 0 : find_writer(descriptor);
    if (process)
        return ts_fail("process %ld has the file open for writing: close it there first", process);
    if (state == MARKED_AS_OPEN)
        return ts_fail("the file is marked as open for writing: close it in the program that "
                       "writes it, or run h5clear -s on it if that has crashed");
    return TS_OK;
}

ts_status ts_writers_require_none_classic(int descriptor) {
    return state_of(descriptor) == CLASSIC ? require_no_writer(descriptor) : TS_OK;
}

bool ts_is_hdf5(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return false;
    file_state state = state_of(descriptor);
    close(descriptor);
    return state == UNMARKED || state == MARKED_AS_OPEN;
}

ts_status ts_writers_wait(const char *path) {
    int descriptor = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (descriptor < 0)
        return TS_OK;
    double waited = 0, seconds = ts_turn_seconds_for_others();
    ts_status status = require_no_writer(descriptor);
    while (status != TS_OK && waited < seconds && ts_pause(&waited) == TS_OK)
        status = require_no_writer(descriptor);
    close(descriptor);
    return status;
}
