// Clocks, in nanoseconds.
#ifndef TS_CLOCK_H
#define TS_CLOCK_H

#include <stdint.h>
#include <time.h>

enum { TS_MICROSECOND = 1000, TS_MILLISECOND = 1000000, TS_SECOND = 1000000000 };

static inline int64_t ts_clock_read(clockid_t clock) {
    struct timespec time;
    clock_gettime(clock, &time);
    return (int64_t)time.tv_sec * TS_SECOND + time.tv_nsec;
}

static inline int64_t ts_clock_now(void) {
    return ts_clock_read(CLOCK_MONOTONIC);
}

// For how long this thread has run.
static inline int64_t ts_clock_on_core(void) {
    return ts_clock_read(CLOCK_THREAD_CPUTIME_ID);
}

#endif
