// The executor. It can stop before and after any step, also inside loops and branches, and go on.
//
// A run is a stack of frames, as in an interpreter, and nothing of it lives on the C stack. A frame
// is one pass over one list of steps: the model's own, one round of a subgraph, or the parts of a
// shortcut that does not fit its inputs. Each frame goes through these states:
//
//     BEFORE step 0 --> AFTER step 0 --> BEFORE step 1 --> ... --> AFTER the last --> OVER
//          |                 ^
//          +--> inner frames +      one for each round that the step's operator asks for
//
// A plain call goes through them all at once. A profile, a hook, a comparison and the debugger are
// loops around ts_run_advance, which look at the run, or change it, wherever it stops.
//
// After a failure the run stands before the step that failed, or before the nearest one around it
// that was not entered. It may be tried again from there.
#ifndef TS_RUN_H
#define TS_RUN_H

#include "graph/run/values.h"

typedef struct ts_run ts_run;

typedef struct {
    // The nodes run one by one as the file has them, also in the subgraphs that are entered. Only
    // such a run owns its plans, so only it may be left standing while the model is used otherwise.
    bool as_written;
    bool every_node;   // with that: all that can run do, and not just those that the results need
    bool keeps_values; // with that: no value of a graph is freed while its frame lasts
} ts_run_mode;

typedef enum { TS_BEFORE_STEP, TS_AFTER_STEP, TS_FRAME_OVER } ts_run_stop;

// Where a run stands. It is at TS_FRAME_OVER only at its end, and then has no step.
typedef struct {
    ts_run_stop stop;
    int depth;     // how many frames lie around this one
    int64_t round; // of this frame's subgraph, from 1
    int index, step_count;
    const ts_step *step;
    const ts_values *values;
} ts_run_place;

// Any value may be fed, and any asked for. The run stands before its first step. The numbers of the
// results are all that is read of them.
ts_run *ts_run_start(ts_model *model, ts_bindings feeds, ts_bindings results, ts_run_mode mode);

// Goes on to the next stop. From before a step, that lies inside it if `enters` is set.
ts_status ts_run_advance(ts_run *run, bool enters);

// Goes on to the end, and sets the results. After a failure none is set.
ts_status ts_run_finish(ts_run *run, ts_bindings results);

// The model may have been closed.
void ts_run_free(ts_run *run);

ts_run_place ts_run_where(const ts_run *run);

// The values of the frame at that depth, or NULL if the run is not in one.
const ts_values *ts_run_values(const ts_run *run, int depth);

// The next two are for a run that is as written. They borrow `x`.

// Gives the step before which the run stands another input, for its next attempt alone.
void ts_run_replace_input(ts_run *run, int index, const ts_tensor *x);

// Replaces a value of the frame at that depth, also for the subgraphs that have captured it. One
// that is pinned changes only if `pins` is set. A node whose outputs are all pinned does not run.
void ts_run_set_value(ts_run *run, int depth, int slot, const ts_tensor *x, bool pins);

// The optimised plan of a model, which the model keeps.
ts_plan *ts_model_plan(ts_model *model, ts_bindings feeds, ts_bindings results);

// A whole run of such a plan, on feeds that ts_values_admit has made.
ts_status ts_plan_run(ts_plan *plan, ts_bindings feeds, ts_bindings results);

// The same, as far as the end of the plan's prologue.
ts_run *ts_plan_start(ts_plan *plan, ts_bindings feeds, ts_bindings results);

#endif
