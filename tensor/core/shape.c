#include "tensor/core/shape.h"

#include <stdio.h>

ts_shape_text ts_shape_format(const ts_shape *shape) {
    ts_shape_text result;
    char *next = result.text, *end = result.text + sizeof result.text;
    *next++ = '(';
    for (int i = 0; i < shape->rank; i++)
        next += snprintf(next, (size_t)(end - next), "%s%" PRId64, i ? ", " : "", shape->dims[i]);
    snprintf(next, (size_t)(end - next), ")");
    return result;
}

bool ts_shape_equal(const ts_shape *a, const ts_shape *b) {
    if (a->rank != b->rank)
        return false;
    for (int i = 0; i < a->rank; i++)
        if (a->dims[i] != b->dims[i])
            return false;
    return true;
}

ts_status ts_shape_append(ts_shape *shape, int64_t length) {
    if (shape->rank == TS_MAX_RANK)
        return ts_fail("a tensor has at most %d axes", TS_MAX_RANK);
    shape->dims[shape->rank++] = length;
    return TS_OK;
}

ts_status ts_shape_extend(ts_shape *shape, const ts_shape *from, int begin, int end) {
    for (int i = begin; i < end; i++)
        TS_TRY(ts_shape_append(shape, from->dims[i]));
    return TS_OK;
}

ts_status ts_shape_size(const ts_shape *shape, int64_t *size) {
    // Empty axes are left out of the bound, so that strides cannot overflow either.
    const int64_t largest = INT64_MAX / 32;
    int64_t bound = 1;
    bool empty = false;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] < 0)
            return ts_fail("shape %s has a negative length", ts_shape_format(shape).text);
        empty |= shape->dims[i] == 0;
        if (__builtin_mul_overflow(bound, TS_MAX(shape->dims[i], 1), &bound) || bound > largest)
            return ts_fail("shape %s is too large: its size in bytes overflows 64 bits",
                           ts_shape_format(shape).text);
    }
    *size = empty ? 0 : bound;
    return TS_OK;
}

int64_t ts_shape_span(const ts_shape *shape, int begin, int end) {
    int64_t product = 1;
    for (int i = begin; i < end; i++)
        product *= shape->dims[i];
    return product;
}

ts_status ts_shape_broadcast(ts_shape *shape, const ts_shape *other) {
    if (ts_shape_equal(shape, other))
        return TS_OK;
    ts_shape result = {.rank = TS_MAX(shape->rank, other->rank)};
    for (int i = 1; i <= result.rank; i++) {
        int64_t a = i <= shape->rank ? shape->dims[shape->rank - i] : 1;
        int64_t b = i <= other->rank ? other->dims[other->rank - i] : 1;
        if (a != b && a != 1 && b != 1)
            return ts_fail("shapes %s and %s do not broadcast", ts_shape_format(shape).text,
                           ts_shape_format(other).text);
        result.dims[result.rank - i] = a == 1 ? b : a;
    }
    *shape = result;
    return TS_OK;
}

ts_status ts_shape_axis(const ts_shape *shape, int64_t axis, int *position) {
    if (axis < -shape->rank || axis >= shape->rank)
        return ts_fail("axis %" PRId64 " is out of range for shape %s", axis,
                       ts_shape_format(shape).text);
    *position = (int)(axis < 0 ? axis + shape->rank : axis);
    return TS_OK;
}

ts_status ts_shape_axes(const ts_shape *shape, const ts_shape *list, ts_axes *axes) {
    *axes = 0;
    for (int i = 0; i < list->rank; i++) {
        int axis;
        TS_TRY(ts_shape_axis(shape, list->dims[i], &axis));
        if (ts_axes_has(*axes, axis))
            return ts_fail("axes %s repeat axis %d", ts_shape_format(list).text, axis);
        *axes |= 1U << axis;
    }
    return TS_OK;
}
