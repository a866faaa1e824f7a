// Failures on purpose, for the tests. Each allocation, read and write of our own asks first.
#ifndef TS_FAULT_H
#define TS_FAULT_H

#include <stdatomic.h>
#include <stdbool.h>

// While it is positive, the one that brings it to 0 fails.
extern atomic_long ts_fault_countdown;

static inline bool ts_fault(void) {
    return atomic_load_explicit(&ts_fault_countdown, memory_order_relaxed) > 0 &&
           --ts_fault_countdown == 0;
}

#endif
