// Reading evenly spaced bytes with few calls.
#ifndef TS_GATHER_H
#define TS_GATHER_H

#include "io/array/task.h"
#include "io/store/blob.h"

// The last axis has stride 1, and no stride is less than what the axes after it span.
typedef struct {
    int64_t offset;
    ts_shape counts;
    int64_t strides[TS_MAX_RANK];
} ts_spacing;

// Fails unless they all lie in the blob. The caller goes on to set a result of that many bytes.
ts_task *ts_gather_task(ts_blob *blob, const ts_spacing *spacing);

#endif
