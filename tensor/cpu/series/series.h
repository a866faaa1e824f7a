// What the kernels of tensor/ops/series.h share.
#ifndef TS_CPU_SERIES_H
#define TS_CPU_SERIES_H

#include <math.h>

#include "tensor/ops/series.h"

// A dense tensor as (outer, length, inner), where the middle axis is that of its series.
typedef struct {
    char *data;
    bool is_float32;
    int64_t outer, length, inner;
} ts_series;

ts_series ts_series_of(const ts_tensor *x, int axis);

// Fails unless the axis is one of the tensor's, and that is float32 or float64.
ts_status ts_series_check(const ts_tensor *x, int axis);

// Fails unless `ends` never fall and finish at the size of `places`, all of which are below
// `limit`.
ts_status ts_series_check_lists(const ts_tensor *ends, const ts_tensor *places, int64_t limit);

// A host tensor of the shape of `x`, but for another length along the axis.
ts_tensor *ts_series_new(const ts_tensor *x, int axis, int64_t length, ts_dtype dtype);

static inline int64_t ts_series_index(const ts_series *s, int64_t outer, int64_t entry,
                                      int64_t inner) {
    return (outer * s->length + entry) * s->inner + inner;
}

static inline double ts_series_get(const ts_series *s, int64_t index) {
    if (s->is_float32)
        return ((const float *)(const void *)s->data)[index];
    return ((const double *)(const void *)s->data)[index];
}

static inline void ts_series_set(const ts_series *s, int64_t index, double value) {
    if (s->is_float32)
        ((float *)(void *)s->data)[index] = (float)value;
    else
        ((double *)(void *)s->data)[index] = value;
}

// Where a quantile lies among `count` sorted values, from 0. It may be between two.
double ts_quantile_place(double share, int64_t count, ts_quantile_method method);

// The value at such a place, given those on either side of it.
double ts_quantile_between(double low, double high, double place);

// The part of ts_series_rolling that is in rolling_quantile.c.
ts_status ts_series_rolling_quantile(const ts_series *x, const ts_series *out,
                                     const ts_rolling *rolling);

#endif
