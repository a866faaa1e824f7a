#include "tensor/ops/create.h"

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"

static ts_tensor *full(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                       const ts_tensor *value) {
    ts_tensor *x = value ? ts_tensor_new(device, dtype, shape) : NULL;
    if (!x)
        return NULL;
    x->calendar = value->calendar;
    ts_tensor *source = value->weak ? ts_tensor_retain(value) : ts_to_device(value, device);
    x = ts_tensor_checked(x, ts_copy_into(x, source));
    ts_tensor_release(source);
    return x;
}

ts_tensor *ts_full(ts_device *device, ts_dtype dtype, const ts_shape *shape,
                   const ts_tensor *value) {
    return TS_OPERATION(full(device, dtype, shape, value), "full", TS_INPUTS(value),
                        TS_SETTINGS(TS_LIST("shape", shape)));
}

ts_tensor *ts_zeros(ts_device *device, ts_dtype dtype, const ts_shape *shape) {
    if (dtype == TS_STRING)
        return ts_tensor_new(device, dtype, shape);
    ts_tensor *zero = ts_weak_integer(0), *x = ts_full(device, dtype, shape, zero);
    ts_tensor_release(zero);
    return x;
}

static ts_tensor *fill_ramp(ts_device *device, ts_dtype dtype, int64_t count,
                            ts_ramp_parameters ramp) {
    if (ts_dtype_require_number(dtype))
        return NULL;
    return ts_call_fill(ts_tensor_new(device, dtype, TS_SHAPE(count)),
                        (ts_call){TS_KERNEL_RAMP, .parameters = &ramp});
}

ts_tensor *ts_ramp(ts_device *device, ts_dtype dtype, int64_t count, ts_ramp_parameters ramp) {
    return TS_OPERATION(
        fill_ramp(device, dtype, count, ramp), "ramp",
        TS_SETTINGS(
            TS_INTEGER("count", count),
            TS_NUMBER("start", ramp.is_integer ? (double)ramp.start.integer : ramp.start.number),
            TS_NUMBER("step", ramp.is_integer ? (double)ramp.step.integer : ramp.step.number)));
}

ts_tensor *ts_positions(ts_device *device, int64_t count) {
    return ts_ramp(device, TS_INT64, count, (ts_ramp_parameters){true, .step.integer = 1});
}
