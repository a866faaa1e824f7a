// Telling one version of a file from the next.
#ifndef TS_STAMP_H
#define TS_STAMP_H

#include "io/store/file.h"

typedef struct {
    int64_t size, modified; // in bytes, and in nanoseconds since 1970
} ts_stamp;

static inline int64_t ts_nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec);
}

static inline ts_stamp ts_stamp_of(const struct stat *info) {
    return (ts_stamp){info->st_size, ts_nanoseconds(info->st_mtim)};
}

static inline bool ts_stamp_equal(ts_stamp a, ts_stamp b) {
    return a.size == b.size && a.modified == b.modified;
}

ts_status ts_stamp_read(int descriptor, ts_stamp *stamp);

// Gives the file that time of modification, if the user may.
void ts_stamp_set_modified(int descriptor, int64_t modified);

// A hash of the size, of the first 64 KiB, and of a few bytes at each power of two after those. So
// it covers the header of any format, and HDF5's superblock wherever that is. Unlike a stamp, it
// survives copying.
ts_status ts_fingerprint(int descriptor, int64_t size, uint64_t *fingerprint);

// In nanoseconds since 1970.
int64_t ts_clock_now(void);

// Files get their times from a clock that ticks only every few milliseconds. After this, whatever
// is written has a later time than the one given, unless that lies in the future.
void ts_clock_pass(int64_t time);

// A reader notes the time that its checks compare with. Before it hands control back to the user,
// who may write at once, it passes the latest of those: once for any number of files.
void ts_clock_note(int64_t time);
void ts_clock_pass_noted(void);

// One round of a wait for another process, longer as the wait goes on. Fails on Ctrl-C.
ts_status ts_pause(double *seconds_waited);

#endif
