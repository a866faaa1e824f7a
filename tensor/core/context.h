// The settings under which a thread runs tensor operations. Each thread has its own, so one that
// reads ahead or serves another caller of the C API is never caught up in this one's.
#ifndef TS_CONTEXT_H
#define TS_CONTEXT_H

#include <stdint.h>
#include <sys/queue.h>

#include "base/error.h"

typedef struct ts_device ts_device;
typedef struct ts_tracer ts_tracer;

typedef struct {
    // Where the user's new tensors go outside a GPU function. NULL is the CPU.
    ts_device *default_device;

    // Inside a GPU function: its card, with which host tensors may be mixed, and a number for this
    // call, which new storages take. Otherwise NULL and 0.
    ts_device *card;
    uint32_t epoch;

    // Whether the user's elementwise operations are recorded, to be fused; and the results that
    // have been recorded and not yet computed, the newest first. See deferred.h.
    bool defers;
    LIST_HEAD(, ts_deferred) deferred;

    // What hears of each operation, or NULL. See operation.h.
    ts_tracer *tracer;
} ts_thread_context;

extern _Thread_local ts_thread_context ts_context;

#endif
