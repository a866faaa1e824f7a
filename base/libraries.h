// The threads of libraries that open parallel regions of their own, which are OpenMP's.
#ifndef TS_LIBRARIES_H
#define TS_LIBRARIES_H

#include <stdint.h>

#include "base/error.h"

// Sizes OpenMP's pool for this thread, and has our own workers leave the cores to it. It must also
// come before such a library is loaded.
ts_status ts_threads_share(int threads);

// The size that this thread last gave it. Another thread may change ts_threads_count at any time.
int ts_threads_shared_count(void);

// For a library whose results do not depend on its threads, in place of ts_threads_share. If its
// calls have been slower than on one thread, as they are beside busy programs, it gets one for a
// while.
typedef struct {
    int64_t time, time_on_core;
} ts_library_call;
ts_status ts_library_call_begin(ts_library_call *call);
void ts_library_call_end(const ts_library_call *call);

// The table of the openmp module.
typedef struct {
    void (*set_count)(int threads);
} ts_openmp;

#endif
