// Running a model from start to finish.
#ifndef TS_CALL_H
#define TS_CALL_H

#include "graph/model/model.h"

// Computes what the results need, and no more. Any value may be fed, and any asked for. The results
// are owned, contiguous, and share memory with nothing; after a failure none is set.
ts_status ts_model_run(ts_model *model, ts_bindings feeds, ts_bindings results);

#endif
