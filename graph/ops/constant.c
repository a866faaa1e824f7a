// Operators that make a tensor from attributes or from a shape.
#include <math.h>
#include <string.h>

#include "graph/operator.h"
#include "tensor/copy.h"
#include "tensor/create.h"
#include "tensor/text.h"
#include "tensor/view.h"

static ts_tensor *from_attribute(const ts_onnx_attribute *a) {
    const ts_shape *shape = a->type >= TS_ATTRIBUTE_FLOATS ? TS_SHAPE(a->count) : TS_SCALAR_SHAPE;
    if (a->type == TS_ATTRIBUTE_FLOAT || a->type == TS_ATTRIBUTE_FLOATS)
        return ts_tensor_from(TS_FLOAT32, shape, a->floats);
    if (a->type == TS_ATTRIBUTE_INT || a->type == TS_ATTRIBUTE_INTS)
        return ts_tensor_from(TS_INT64, shape, a->integers);
    ts_tensor *x = ts_tensor_new(&ts_cpu, TS_STRING, shape);
    for (int i = 0; x && i < x->size; i++)
        x = ts_tensor_checked(x, ts_text_set(x, i, a->strings[i], strlen(a->strings[i])));
    return x;
}

static ts_tensor *constant(ts_invocation *c) {
    static const char *const names[] = {
        [TS_ATTRIBUTE_FLOAT] = "value_float",    [TS_ATTRIBUTE_INT] = "value_int",
        [TS_ATTRIBUTE_STRING] = "value_string",  [TS_ATTRIBUTE_TENSOR] = "value",
        [TS_ATTRIBUTE_FLOATS] = "value_floats",  [TS_ATTRIBUTE_INTS] = "value_ints",
        [TS_ATTRIBUTE_STRINGS] = "value_strings"};
    for (int type = 0; type < TS_COUNT(names); type++) {
        const ts_onnx_attribute *a =
            names[type] ? ts_attribute(c, names[type], (ts_attribute_type)type) : NULL;
        if (a)
            return a->type == TS_ATTRIBUTE_TENSOR ? ts_onnx_load(c->file, a->tensor)
                                                  : from_attribute(a);
    }
    return ts_fail_null("it has no dense value");
}

static ts_device *device_for(const ts_invocation *c, const ts_shape *shape) {
    int64_t size = 0;
    return ts_shape_size(shape, &size) || size <= TS_SHAPE_SIZED ? &ts_cpu : c->device;
}

static ts_tensor *constant_of_shape(ts_invocation *c) {
    ts_shape shape = ts_list_shape(c, ts_input_list(c, 0));
    const ts_onnx_attribute *a = ts_attribute(c, "value", TS_ATTRIBUTE_TENSOR);
    if (!a)
        return ts_zeros(device_for(c, &shape), TS_FLOAT32, &shape);
    return ts_full(
        device_for(c, &shape), a->tensor->dtype, &shape,
        ts_keep(c, ts_reshape(ts_keep(c, ts_onnx_load(c->file, a->tensor)), TS_SCALAR_SHAPE)));
}

static ts_tensor *shape_of(ts_invocation *c) {
    const ts_shape *shape = &c->in[0]->shape;
    ts_slice part = {TS_MAX(ts_attribute_int(c, "start", 0), -INT64_MAX),
                     TS_MAX(ts_attribute_int(c, "end", shape->rank), -INT64_MAX), 1};
    int64_t count;
    return ts_slice_resolve(&part, shape->rank, &count)
               ? NULL
               : ts_tensor_from(TS_INT64, TS_SHAPE(count), shape->dims + part.start);
}

static ts_tensor *size_of(ts_invocation *c) {
    return ts_tensor_from(TS_INT64, TS_SCALAR_SHAPE, &c->in[0]->size);
}

static ts_tensor *range(ts_invocation *c) {
    ts_dtype dtype = c->in[0]->dtype;
    ts_attribute_int(c, "stash_type", 1); // float64 serves for any
    ts_ramp_parameters p = {false, .start.number = ts_input_float(c, 0, 0),
                            .step.number = ts_input_float(c, 2, 1)};
    double count = ceil((ts_input_float(c, 1, 0) - p.start.number) / p.step.number);
    if (ts_dtype_is_integer(dtype)) {
        p = (ts_ramp_parameters){true, .start.integer = ts_input_int(c, 0, 0),
                                 .step.integer = ts_input_int(c, 2, 1)};
        count = ceil((double)((long double)ts_input_int(c, 1, 0) - p.start.integer) /
                     (double)p.step.integer);
    }
    if (!isfinite(count) || count > 0x1p62)
        return ts_fail_null("the range has no end");
    int64_t length = (int64_t)TS_MAX(count, 0);
    return ts_ramp(device_for(c, TS_SHAPE(length)), dtype, length, p);
}

const ts_operator ts_constant_operators[] = {
    {"Constant", 1, 0, 0, constant}, {"ConstantOfShape", 9, 1, 1, constant_of_shape},
    {"Range", 11, 3, 3, range},      {"Shape", 1, 1, 1, shape_of},
    {"Size", 1, 1, 1, size_of},      {0}};
