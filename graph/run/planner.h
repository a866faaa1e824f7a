// Making the plan that gives certain values of a model from certain others.
#ifndef TS_PLANNER_H
#define TS_PLANNER_H

#include "graph/passes/plan.h"

// The last feeds of a body are what it captures, from these slots of the plan around it. Those that
// are constants there are constants of the body's plan too, which can then fold and pack them.
typedef struct {
    const ts_plan *outer;
    ts_slots slots;
} ts_captures;

// The optimised plan, which the model keeps among its last few.
ts_plan *ts_plan_for(ts_model *model, ts_bindings feeds, ts_bindings results, ts_evaluator evaluate,
                     ts_captures captures);

// A plan with one step for each node that the results need, or with `every_node` for each that can
// run. It is cheap to make, and is the caller's.
ts_plan *ts_plan_as_written(ts_model *model, ts_bindings feeds, ts_bindings results,
                            bool every_node);

// The model may have been closed.
void ts_plan_free(ts_plan *plan);

#endif
