#include "io/store/stamp.h"

#include <time.h>

#include "base/hash.h"
#include "base/interrupt.h"

enum { HEAD_BYTES = 64 << 10, SAMPLE_BYTES = 512, MOST_SAMPLES = 48 };

// Linux ticks at least 100 times a second.
enum { LONGEST_TICK_NS = 20 * 1000 * 1000, TICK_POLL_NS = 100 * 1000 };

static _Thread_local int64_t latest_noted;

ts_status ts_stamp_read(int descriptor, ts_stamp *stamp) {
    struct stat info;
    if (fstat(descriptor, &info))
        return ts_file_fail_system();
    *stamp = ts_stamp_of(&info);
    return TS_OK;
}

void ts_stamp_set_modified(int descriptor, int64_t modified) {
    const struct timespec times[] = {{.tv_nsec = UTIME_OMIT},
                                     {modified / 1000000000, modified % 1000000000}};
    futimens(descriptor, times);
}

ts_status ts_fingerprint(int descriptor, int64_t size, uint64_t *fingerprint) {
    char bytes[HEAD_BYTES + MOST_SAMPLES * SAMPLE_BYTES];
    size_t used = (size_t)TS_MIN(size, HEAD_BYTES);
    TS_TRY(ts_file_read(descriptor, 0, bytes, used));
    for (uint64_t at = HEAD_BYTES; at < (uint64_t)size; at *= 2) {
        size_t length = TS_MIN((uint64_t)size - at, SAMPLE_BYTES);
        TS_TRY(ts_file_read(descriptor, (int64_t)at, bytes + used, length));
        used += length;
    }
    *fingerprint = ts_hash(bytes, used) + (uint64_t)size;
    return TS_OK;
}

static int64_t read_clock(clockid_t clock) {
    struct timespec now;
    clock_gettime(clock, &now);
    return ts_nanoseconds(now);
}

int64_t ts_clock_now(void) {
    return read_clock(CLOCK_REALTIME);
}

void ts_clock_pass(int64_t time) {
    for (;;) {
        int64_t tick = read_clock(CLOCK_REALTIME_COARSE);
        if (time < tick || time > tick + LONGEST_TICK_NS)
            return;
        nanosleep(&(struct timespec){0, TICK_POLL_NS}, NULL);
    }
}

void ts_clock_note(int64_t time) {
    if (time > latest_noted && time <= ts_clock_now())
        latest_noted = time;
}

void ts_clock_pass_noted(void) {
    ts_clock_pass(latest_noted);
}

ts_status ts_pause(double *seconds_waited) {
    const double shortest = 0.0005, longest = 0.02;
    double seconds = TS_MIN(shortest + *seconds_waited / 16, longest);
    nanosleep(&(struct timespec){0, (long)(seconds * 1e9)}, NULL);
    *seconds_waited += seconds;
    return ts_interrupt_check();
}
