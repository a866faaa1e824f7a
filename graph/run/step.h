// Running one step of a plan.
#ifndef TS_STEP_H
#define TS_STEP_H

#include "graph/passes/plan.h"

// What the step's operator is called with. `in` has a tensor or NULL for each input. `out` has room
// for plan->widest, and is all NULL.
void ts_step_prepare(const ts_plan *plan, ts_step *step, const ts_tensor *const *in,
                     ts_tensor **out, ts_invocation *c);

// Follows the operator, which gave `status`. It leaves just the outputs that have a slot, or after
// a failure none. The message then names the node and what it was given.
ts_status ts_step_conclude(const ts_plan *plan, const ts_step *step, const ts_invocation *c,
                           ts_status status);

// For a step with a memo, and its first input. The first gives NULL when the step has to run.
ts_tensor *ts_memo_recall(const ts_plan *plan, const ts_step *step, const ts_tensor *first);
void ts_memo_store(ts_plan *plan, const ts_step *step, const ts_tensor *first,
                   const ts_tensor *result);

#endif
