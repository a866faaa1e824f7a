// New tensors with given contents.
//
// TS_KERNEL_RAMP: out[0], of rank 1 and contiguous, counts up as ts_ramp_parameters says.
#ifndef TS_CREATE_H
#define TS_CREATE_H

#include "tensor/core/device.h"

ts_tensor *ts_zeros(ts_device *device, ts_dtype dtype, const ts_shape *shape);

// `value` is broadcast and cast.
ts_tensor *ts_full(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                   const ts_tensor *value);

// Element i is start + i * step, worked out in int64 when `whole`, else in float64.
typedef struct {
    bool is_integer;
    union {
        int64_t integer;
        double number;
    } start, step;
} ts_ramp_parameters;

ts_tensor *ts_ramp(ts_device *device, ts_dtype dtype, int64_t count, ts_ramp_parameters ramp);

// 0, 1, ... count - 1, as int64.
ts_tensor *ts_positions(ts_device *device, int64_t count);

#endif
