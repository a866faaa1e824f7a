// A read that has been planned, and that only has to fetch and decode bytes. That needs neither Lua
// nor HDF5, so threads in the background can do it while the caller computes.
#ifndef TS_TASK_H
#define TS_TASK_H

#include "tensor/core/tensor.h"

typedef struct ts_background ts_background;

// It is the first member of a larger struct from the heap. The fields after `result` start as
// zeros.
typedef struct ts_task {
    ts_status (*run)(struct ts_task *task);
    void (*destroy)(struct ts_task *task); // what the larger struct owns
    ts_tensor *result;                     // which it owns and fills
    ts_background *background;             // once it has been handed over
    struct ts_task *next;                  // in the queue
    atomic_bool is_done;
    char *failure;
    ts_status status;
} ts_task;

// Does the work, or waits for the background to have done it.
ts_status ts_task_finish(ts_task *task);

// Waits for it, if it has been handed over.
void ts_task_free(ts_task *task);

ts_background *ts_background_new(int threads);
void ts_background_start(ts_background *background, ts_task *task);

// Returns when a task has been done since the last call, or when none is left.
void ts_background_wait(ts_background *background);

// Its threads end with the last of its tasks.
void ts_background_release(ts_background *background);

#endif
