// A model's life: opening, moving and closing it. It keeps plans, which these make out of date.
#ifndef TS_OPEN_H
#define TS_OPEN_H

#include "graph/model/model.h"

// Reads the graph and no weights. Operators that tshell lacks are reported when they have to run.
// With `bytes`, the path only names the model in messages, and its external weights are those of
// `origin`, if that is given.
ts_model *ts_model_open(const char *path, const ts_storage *bytes, const ts_model *origin,
                        bool optimize);
void ts_model_close(ts_model *model);

// From now on the model's supplier runs the nodes of this operator.
void ts_model_supply(ts_model *model, const char *domain, const char *op);

// Later runs are on that device, and so are their results.
void ts_model_move(ts_model *model, ts_device *device);

// Around runs of a model of the host on a leased card. Its weights stay there until they are
// evicted.
void ts_model_leave(ts_model *model, ts_device *card);
void ts_model_return(ts_model *model);

#endif
