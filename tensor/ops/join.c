#include "tensor/ops/join.h"

#include <string.h>

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/view.h"

static ts_status joined_shape(const ts_tensor *const *parts, int count, int axis, ts_shape *shape) {
    *shape = parts[0]->shape;
    for (int i = 1; i < count; i++) {
        ts_shape other = parts[i]->shape;
        other.dims[axis] = shape->dims[axis];
        if (!ts_shape_equal(&other, shape))
            return ts_fail("shapes %s and %s differ on an axis other than %d",
                           ts_shape_format(&parts[0]->shape).text,
                           ts_shape_format(&parts[i]->shape).text, axis);
        if (__builtin_add_overflow(shape->dims[axis], parts[i]->shape.dims[axis],
                                   &shape->dims[axis]))
            return ts_fail("the joined axis is too long");
    }
    return TS_OK;
}

static ts_status copy_at(const ts_tensor *out, int axis, int64_t start, const ts_tensor *part) {
    ts_tensor *place = ts_narrow(out, axis, start, part->shape.dims[axis]);
    ts_status status = ts_copy_into(place, part);
    ts_tensor_release(place);
    return status;
}

static ts_tensor *concat(const ts_tensor *const *parts, int count, int64_t axis) {
    if (count == 0)
        return ts_fail_null("there are no tensors to join");
    for (int i = 0; i < count; i++)
        if (!parts[i])
            return NULL;
    int at, order[TS_MAX_RANK];
    ts_shape shape;
    ts_dtype dtype;
    ts_device *device = ts_device_common(parts, count);
    if (!device || ts_shape_axis(&parts[0]->shape, axis, &at) ||
        joined_shape(parts, count, at, &shape) || ts_result_dtype(parts, count, &dtype))
        return NULL;
    ts_layout_order(parts[0], order);
    ts_tensor *out = ts_tensor_new_ordered(device, dtype, &shape,
                                           ts_layout_is_broadcast(parts[0]) ? NULL : order);
    if (out)
        out->calendar = parts[0]->calendar;
    int64_t start = 0;
    for (int i = 0; out && i < count; start += parts[i++]->shape.dims[at])
        out = ts_tensor_checked(out, copy_at(out, at, start, parts[i]));
    return out;
}

ts_tensor *ts_concat(const ts_tensor *const *parts, int count, int64_t axis) {
    return TS_OPERATION(concat(parts, count, axis), "concat", .input_count = count, .inputs = parts,
                        TS_SETTINGS(TS_INTEGER("axis", axis)));
}

ts_status ts_pad_mode_parse(const char *name, ts_pad_mode *mode) {
    static const char *const names[] = {"constant", "edge", "reflect", "symmetric", "wrap"};
    for (int i = 0; i < TS_COUNT(names); i++) {
        if (strcmp(name, names[i]) == 0) {
            *mode = (ts_pad_mode)i;
            return TS_OK;
        }
    }
    return ts_fail("unknown mode '%s': use constant, edge, reflect, symmetric or wrap", name);
}

static int64_t source_position(ts_pad_mode mode, int64_t position, int64_t length) {
    if (mode == TS_PAD_EDGE || length == 1)
        return TS_MAX(0, TS_MIN(position, length - 1));
    int64_t period = mode == TS_PAD_WRAP ? length : 2 * (length - (mode == TS_PAD_REFLECT));
    int64_t phase = (position % period + period) % period;
    return phase < length ? phase : period - phase - (mode == TS_PAD_SYMMETRIC);
}

static ts_tensor *pad_by_repeating(const ts_tensor *x, int axis, int64_t before, int64_t count,
                                   ts_pad_mode mode) {
    int64_t length = x->shape.dims[axis];
    if (length == 0)
        return ts_fail_null("cannot pad the empty axis %d of shape %s from its own values", axis,
                            ts_shape_format(&x->shape).text);
    ts_temps t = {0};
    ts_tensor *table = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(count)));
    for (int64_t i = 0; table && i < count; i++)
        ((int64_t *)(void *)table->data)[i] = source_position(mode, i - before, length);
    return ts_temps_end(&t,
                        ts_take(x, ts_temp(&t, ts_to_device(table, ts_tensor_device(x))), axis));
}

static ts_tensor *pad_with_value(const ts_tensor *x, const ts_shape *shape, const int64_t *before,
                                 const ts_tensor *value) {
    ts_tensor *out =
        value ? ts_tensor_new_like(x, shape) : ts_zeros(ts_tensor_device(x), x->dtype, shape);
    if (!out || (value && ts_assign(out, value)))
        return ts_tensor_checked(out, TS_FAILED);
    out->calendar = x->calendar;
    int64_t offset = 0;
    for (int i = 0; i < shape->rank; i++)
        offset += TS_MAX(before[i], 0) * out->strides[i];
    ts_tensor *middle = ts_tensor_view(out, offset, &x->shape, out->strides);
    out = ts_tensor_checked(out, ts_copy_into(middle, x));
    ts_tensor_release(middle);
    return out;
}

static const ts_shape *for_each_axis(ts_shape *list, const ts_tensor *x, const int64_t *values) {
    list->rank = x ? x->shape.rank : 0;
    for (int i = 0; i < list->rank; i++)
        list->dims[i] = values[i];
    return list;
}

static ts_tensor *pad(const ts_tensor *x, const int64_t *before, const int64_t *after,
                      ts_pad_mode mode, const ts_tensor *value) {
    if (!x)
        return NULL;
    const int64_t far = INT64_MAX / 4;
    ts_shape shape = x->shape;
    ts_tensor *y = ts_tensor_retain(x);
    for (int i = 0; y && i < shape.rank; i++) {
        bool sane = before[i] > -far && before[i] < far && after[i] > -far && after[i] < far;
        int64_t kept = sane ? shape.dims[i] + TS_MIN(before[i], 0) + TS_MIN(after[i], 0) : -1;
        if (kept < 0)
            return ts_tensor_checked(
                y, ts_fail("cannot pad axis %d of shape %s by %" PRId64 " and %" PRId64, i,
                           ts_shape_format(&x->shape).text, before[i], after[i]));
        shape.dims[i] += before[i] + after[i];
        ts_tensor_replace(&y, ts_narrow(y, i, TS_MAX(-before[i], 0), kept));
        if (y && mode != TS_PAD_CONSTANT && shape.dims[i] > kept)
            ts_tensor_replace(&y,
                              pad_by_repeating(y, i, TS_MAX(before[i], 0), shape.dims[i], mode));
    }
    if (y && (mode == TS_PAD_CONSTANT || y->storage == x->storage))
        ts_tensor_replace(&y, pad_with_value(y, &shape, before, value));
    return y;
}

ts_tensor *ts_pad(const ts_tensor *x, const int64_t *before, const int64_t *after, ts_pad_mode mode,
                  const ts_tensor *value) {
    ts_shape lists[2];
    return TS_OPERATION(pad(x, before, after, mode, value), "pad", TS_INPUTS(x, value),
                        TS_SETTINGS(TS_LIST("before", for_each_axis(&lists[0], x, before)),
                                    TS_LIST("after", for_each_axis(&lists[1], x, after)),
                                    TS_INTEGER("mode", mode)));
}

static ts_tensor *tile_axis(const ts_tensor *x, int axis, int64_t repeats) {
    ts_shape spread = {0}, shape = x->shape;
    if (ts_shape_extend(&spread, &x->shape, 0, axis) || ts_shape_append(&spread, repeats) ||
        ts_shape_extend(&spread, &x->shape, axis, x->shape.rank))
        return NULL;
    ts_temps t = {0};
    ts_tensor *copies =
        ts_temp(&t, ts_broadcast_to(ts_temp(&t, ts_expand_dims(x, TS_SHAPE(axis))), &spread));
    if (copies)
        shape.dims[axis] *= repeats;
    return ts_temps_end(&t, ts_reshape(ts_temp(&t, ts_copy(copies)), &shape));
}

static ts_tensor *tile(const ts_tensor *x, const ts_shape *repeats) {
    ts_tensor *y = ts_tensor_retain(x);
    while (y && y->shape.rank < repeats->rank)
        ts_tensor_replace(&y, ts_expand_dims(y, TS_SHAPE(0)));
    for (int i = 1; y && i <= repeats->rank; i++)
        if (repeats->dims[repeats->rank - i] != 1)
            ts_tensor_replace(&y,
                              tile_axis(y, y->shape.rank - i, repeats->dims[repeats->rank - i]));
    if (y && y->storage == x->storage)
        ts_tensor_replace(&y, ts_copy(y));
    return y;
}

ts_tensor *ts_tile(const ts_tensor *x, const ts_shape *repeats) {
    return TS_OPERATION(tile(x, repeats), "tile", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("repeats", repeats)));
}
