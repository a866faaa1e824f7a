// Parallel loops, on the threads of workers.h. oneDNN and BLAS have others: see libraries.h.
#ifndef TS_THREADS_H
#define TS_THREADS_H

#include <stdint.h>

#include "base/error.h"
#include "base/workers.h"

// What was set; else OMP_NUM_THREADS; else the cores that the process may use.
int ts_threads_count(void);
ts_status ts_threads_set_count(int64_t count);

// Sets whether this thread does all its work by itself, and gives whether it did.
bool ts_threads_work_alone(bool alone);

typedef ts_status (*ts_range_fn)(void *context, int64_t begin, int64_t end);

// Calls `work` on [0, count) in pieces of `grain`, and polls Ctrl-C between pieces. The pieces do
// not depend on the number of threads, so neither do results. Nested calls run on their own thread.
ts_status ts_parallel_for(int64_t count, int64_t grain, ts_range_fn work, void *context);

static inline int64_t ts_divide_up(int64_t a, int64_t b) {
    return a / b + (a % b != 0);
}

// The length of each of about `parts` even pieces, as a multiple of `unit`.
static inline int64_t ts_piece_length(int64_t length, int64_t parts, int64_t unit) {
    return ts_divide_up(ts_divide_up(length, parts), unit) * unit;
}

// The grain at which a piece is worth waking a thread for, when an item touches `cost` elements.
static inline int64_t ts_grain(int64_t cost) {
    return cost >= 32768 ? 1 : 32768 / TS_MAX(cost, 1);
}

#endif
