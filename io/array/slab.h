// Parts of arrays that are not in memory.
#ifndef TS_SLAB_H
#define TS_SLAB_H

#include "tensor/ops/index.h"

// Evenly spaced elements on each axis. Steps are positive, and counts are too.
typedef struct {
    ts_shape count;
    int64_t start[TS_MAX_RANK], step[TS_MAX_RANK];
} ts_slab;

typedef struct {
    ts_shape shape;
    const ts_tensor *like; // has the dtype and the calendar
    ts_tensor *(*read)(void *context, const ts_slab *slab);
    void *context;
} ts_lazy_array;

// Indexes an array as if it were a tensor, and reads little more than the result needs.
ts_tensor *ts_lazy_index(const ts_lazy_array *array, const ts_index *index);

#endif
