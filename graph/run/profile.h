// Timing each step of a model's optimised plan.
#ifndef TS_PROFILE_H
#define TS_PROFILE_H

#include "graph/passes/plan.h"

// The clock, once the device has done all that it was given.
ts_status ts_settled_time(ts_device *device, double *seconds);

typedef struct {
    const ts_plan *plan;
    const ts_step *step;
    double seconds, multiply_adds, bytes;
} ts_step_cost;

typedef struct {
    void *context;
    ts_status (*report)(void *context, const ts_step_cost *cost);
} ts_profiler;

// As ts_model_run, with a report of each step that has no steps inside it.
ts_status ts_model_profile(ts_model *model, ts_bindings feeds, ts_bindings results,
                           const ts_profiler *profiler);

#endif
