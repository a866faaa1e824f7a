#ifndef TS_TIMING_H
#define TS_TIMING_H

#include "graph/run/plan.h"

// The clock, once the device has done all that it was given.
ts_status ts_settled_time(ts_device *device, double *seconds);

typedef struct {
    const ts_plan *plan;
    const ts_step *step;
    ts_tensor *in[4]; // outlines, since the step may free or overwrite its inputs
    int64_t steps_before;
    double start;
    ts_step_cost cost;
} ts_timer;

// Around a step, for the `time` hook. The second follows even a failure, then with NULL.
ts_status ts_timer_start(ts_timer *timer, const ts_plan *plan, const ts_step *step,
                         const ts_tensor *const *in);
ts_status ts_timer_stop(ts_timer *timer, const ts_tensor *const *out);

#endif
