#ifndef TS_REPLAY_H
#define TS_REPLAY_H

#include "graph/passes/plan.h"

typedef ts_status (*ts_plan_runner)(ts_plan *plan, ts_bindings feeds, ts_bindings results);

// Gives what `run` would, for feeds that are already where the steps expect them. The model's
// device has a recorder.
ts_status ts_replay_run(ts_plan *plan, ts_bindings feeds, ts_bindings results, ts_plan_runner run);
void ts_replay_free(ts_plan *plan);

#endif
