#ifndef TS_REPLAY_H
#define TS_REPLAY_H

#include "graph/passes/plan.h"

// Gives what ts_plan_run would. The model's device has a recorder.
ts_status ts_replay_run(ts_plan *plan, ts_bindings feeds, ts_bindings results);

#endif
