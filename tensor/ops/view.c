#include "tensor/ops/view.h"

#include "tensor/core/operation.h"
#include "tensor/ops/copy.h"

static ts_status infer_length(const ts_tensor *x, ts_shape *shape) {
    ts_shape known = *shape;
    int unknown = -1;
    for (int i = 0; i < shape->rank; i++) {
        if (shape->dims[i] != -1)
            continue;
        if (unknown >= 0)
            return ts_fail("shape %s has more than one -1", ts_shape_format(shape).text);
        unknown = i;
        known.dims[i] = 1;
    }
    int64_t size;
    TS_TRY(ts_shape_size(&known, &size));
    if (unknown < 0 ? size != x->size : size == 0 || x->size % size != 0)
        return ts_fail("cannot reshape %s, which has %" PRId64 " elements, to %s",
                       ts_shape_format(&x->shape).text, x->size, ts_shape_format(shape).text);
    if (unknown >= 0)
        shape->dims[unknown] = x->size / size;
    return TS_OK;
}

// Walks both shapes from the end. A new axis must lie within a run of old axes that is evenly
// spaced in memory.
static bool find_strides(const ts_tensor *x, const ts_shape *shape, int64_t *strides) {
    int old = x->size ? x->shape.rank - 1 : -1;
    int64_t left = 1, stride = 1;
    for (int i = shape->rank - 1; i >= 0; i--) {
        int64_t length = TS_MAX(shape->dims[i], 1);
        for (; left % length != 0 && old >= 0; old--) {
            if (x->shape.dims[old] == 1)
                continue;
            if (left == 1)
                stride = x->strides[old];
            else if (x->strides[old] != stride * left)
                return false;
            left *= x->shape.dims[old];
        }
        strides[i] = stride;
        stride *= length;
        left = TS_MAX(left / length, 1);
    }
    return true;
}

static ts_tensor *reshape(const ts_tensor *x, const ts_shape *shape) {
    ts_shape target = *shape;
    int64_t strides[TS_MAX_RANK];
    if (!x || infer_length(x, &target))
        return NULL;
    if (find_strides(x, &target, strides))
        return ts_tensor_view(x, 0, &target, strides);
    ts_tensor *copy = ts_copy(x);
    ts_tensor_replace(&copy, ts_reshape(copy, &target));
    return copy;
}

ts_tensor *ts_reshape(const ts_tensor *x, const ts_shape *shape) {
    return TS_OPERATION(reshape(x, shape), "reshape", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("shape", shape)));
}

ts_tensor *ts_flatten(const ts_tensor *x) {
    return x ? ts_reshape(x, TS_SHAPE(x->size)) : NULL;
}

static ts_tensor *transpose(const ts_tensor *x, const ts_shape *order) {
    ts_axes seen;
    if (!x || (order && ts_shape_axes(&x->shape, order, &seen)))
        return NULL;
    int rank = x->shape.rank;
    if (order && order->rank != rank)
        return ts_fail_null("axes %s do not list every axis of shape %s",
                            ts_shape_format(order).text, ts_shape_format(&x->shape).text);
    ts_shape shape = {.rank = rank};
    int64_t strides[TS_MAX_RANK];
    for (int i = 0; i < rank; i++) {
        int64_t axis = order ? (order->dims[i] + rank) % rank : rank - 1 - i;
        shape.dims[i] = x->shape.dims[axis];
        strides[i] = x->strides[axis];
    }
    return ts_tensor_view(x, 0, &shape, strides);
}

ts_tensor *ts_transpose(const ts_tensor *x, const ts_shape *order) {
    return TS_OPERATION(transpose(x, order), "transpose", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("order", order)));
}

ts_tensor *ts_move_axis(const ts_tensor *x, int64_t from, int64_t to) {
    int source, target;
    if (!x || ts_shape_axis(&x->shape, from, &source) || ts_shape_axis(&x->shape, to, &target))
        return NULL;
    ts_shape order = {.rank = x->shape.rank};
    for (int i = 0, next = 0; i < order.rank; i++) {
        next += next == source;
        order.dims[i] = i == target ? source : next++;
    }
    return ts_transpose(x, &order);
}

static ts_tensor *broadcast_to(const ts_tensor *x, const ts_shape *shape) {
    if (!x)
        return NULL;
    int64_t strides[TS_MAX_RANK] = {0};
    int added = shape->rank - x->shape.rank;
    for (int i = 0; i < x->shape.rank; i++) {
        if (added < 0 || (x->shape.dims[i] != 1 && x->shape.dims[i] != shape->dims[i + added]))
            return ts_fail_null("cannot broadcast shape %s to %s", ts_shape_format(&x->shape).text,
                                ts_shape_format(shape).text);
        if (x->shape.dims[i] == shape->dims[i + added])
            strides[i + added] = x->strides[i];
    }
    ts_tensor *view = ts_tensor_view(x, 0, shape, strides);
    if (view)
        view->weak = x->weak;
    return view;
}

ts_tensor *ts_broadcast_to(const ts_tensor *x, const ts_shape *shape) {
    return TS_OPERATION(broadcast_to(x, shape), "broadcast_to", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("shape", shape)));
}

static ts_tensor *squeeze(const ts_tensor *x, const ts_shape *axes) {
    ts_axes dropped = 0;
    if (!x || (axes && ts_shape_axes(&x->shape, axes, &dropped)))
        return NULL;
    ts_shape shape = {0};
    int64_t strides[TS_MAX_RANK];
    for (int i = 0; i < x->shape.rank; i++) {
        if (ts_axes_has(dropped, i) && x->shape.dims[i] != 1)
            return ts_fail_null("axis %d of shape %s does not have length 1", i,
                                ts_shape_format(&x->shape).text);
        if (axes ? ts_axes_has(dropped, i) : x->shape.dims[i] == 1)
            continue;
        strides[shape.rank] = x->strides[i];
        shape.dims[shape.rank++] = x->shape.dims[i];
    }
    return ts_tensor_view(x, 0, &shape, strides);
}

ts_tensor *ts_squeeze(const ts_tensor *x, const ts_shape *axes) {
    return TS_OPERATION(squeeze(x, axes), "squeeze", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("axes", axes)));
}

ts_tensor *ts_expand_dims(const ts_tensor *x, const ts_shape *axes) {
    if (!x)
        return NULL;
    ts_shape shape = x->shape;
    ts_axes added;
    for (int i = 0; i < axes->rank; i++)
        if (ts_shape_append(&shape, 1))
            return NULL;
    if (ts_shape_axes(&shape, axes, &added))
        return ts_fail_null("cannot insert axes %s into shape %s", ts_shape_format(axes).text,
                            ts_shape_format(&x->shape).text);
    for (int i = 0, old = 0; i < shape.rank; i++)
        shape.dims[i] = ts_axes_has(added, i) ? 1 : x->shape.dims[old++];
    return ts_reshape(x, &shape);
}

static int64_t clamp_end(int64_t end, int64_t length, bool backward) {
    if (end < 0)
        end += length;
    return backward ? TS_MAX(-1, TS_MIN(end, length - 1)) : TS_MAX(0, TS_MIN(end, length));
}

ts_status ts_slice_resolve(ts_slice *slice, int64_t length, int64_t *count) {
    if (slice->step == 0)
        return ts_fail("a slice's step cannot be 0");
    bool backward = slice->step < 0;
    int64_t first = backward ? length - 1 : 0, past = backward ? -1 : length;
    slice->start =
        slice->start == TS_SLICE_OPEN ? first : clamp_end(slice->start, length, backward);
    slice->stop = slice->stop == TS_SLICE_OPEN ? past : clamp_end(slice->stop, length, backward);
    int64_t distance = slice->stop - slice->start;
    bool empty = backward ? distance >= 0 : distance <= 0;
    *count = empty ? 0 : 1 + (distance + (backward ? 1 : -1)) / slice->step;
    if (*count <= 1)
        slice->step = 1; // a huge step would overflow a stride
    if (empty)
        slice->start = 0;
    return TS_OK;
}

static ts_tensor *slice_axis(const ts_tensor *x, int64_t axis, ts_slice slice) {
    int at;
    if (!x || ts_shape_axis(&x->shape, axis, &at))
        return NULL;
    ts_shape shape = x->shape;
    if (ts_slice_resolve(&slice, x->shape.dims[at], &shape.dims[at]))
        return NULL;
    ts_tensor *view = ts_tensor_view(x, slice.start * x->strides[at], &shape, x->strides);
    if (view)
        view->strides[at] *= slice.step;
    return view;
}

ts_tensor *ts_slice_axis(const ts_tensor *x, int64_t axis, ts_slice slice) {
    return TS_OPERATION(slice_axis(x, axis, slice), "slice", TS_INPUTS(x),
                        TS_SETTINGS(TS_INTEGER("axis", axis), TS_INTEGER("start", slice.start),
                                    TS_INTEGER("stop", slice.stop),
                                    TS_INTEGER("step", slice.step)));
}

ts_tensor *ts_narrow(const ts_tensor *x, int64_t axis, int64_t start, int64_t count) {
    return ts_slice_axis(x, axis, (ts_slice){start, start + count, 1});
}

static ts_tensor *diagonal(const ts_tensor *x, int64_t offset, int64_t axis1, int64_t axis2) {
    ts_axes pair;
    if (!x || ts_shape_axes(&x->shape, TS_SHAPE(axis1, axis2), &pair))
        return NULL;
    int rank = x->shape.rank, rows = (int)(axis1 + rank) % rank, cols = (int)(axis2 + rank) % rank;
    offset = TS_MAX(-x->shape.dims[rows], TS_MIN(offset, x->shape.dims[cols]));
    int64_t row = TS_MAX(-offset, 0), column = TS_MAX(offset, 0), strides[TS_MAX_RANK];
    ts_shape shape = {0};
    for (int i = 0; i < rank; i++) {
        if (ts_axes_has(pair, i))
            continue;
        strides[shape.rank] = x->strides[i];
        shape.dims[shape.rank++] = x->shape.dims[i];
    }
    strides[shape.rank] = x->strides[rows] + x->strides[cols];
    shape.dims[shape.rank++] = TS_MIN(x->shape.dims[rows] - row, x->shape.dims[cols] - column);
    return ts_tensor_view(x, row * x->strides[rows] + column * x->strides[cols], &shape, strides);
}

ts_tensor *ts_diagonal(const ts_tensor *x, int64_t offset, int64_t axis1, int64_t axis2) {
    return TS_OPERATION(diagonal(x, offset, axis1, axis2), "diagonal", TS_INPUTS(x),
                        TS_SETTINGS(TS_INTEGER("offset", offset), TS_INTEGER("axis1", axis1),
                                    TS_INTEGER("axis2", axis2)));
}

static bool resize_elements(ts_tensor *view, int from, int to) {
    int last = view->shape.rank - 1;
    if (last < 0 || (view->strides[last] != 1 && view->shape.dims[last] > 1) ||
        view->shape.dims[last] * from % to || (uintptr_t)view->data % (uintptr_t)TS_MIN(to, 8))
        return false;
    for (int i = 0; i < last; i++) {
        if (view->shape.dims[i] > 1 && view->strides[i] * from % to)
            return false;
        view->strides[i] = view->strides[i] * from / to;
    }
    view->strides[last] = 1;
    view->shape.dims[last] = view->shape.dims[last] * from / to;
    view->size = view->size * from / to;
    return true;
}

static ts_tensor *reinterpret(const ts_tensor *x, ts_dtype dtype) {
    if (!x)
        return NULL;
    if ((x->dtype == TS_STRING || dtype == TS_STRING || dtype == TS_BOOL) && dtype != x->dtype)
        return ts_fail_null("cannot view %s as %s: use astype", ts_dtype_name(x->dtype),
                            ts_dtype_name(dtype));
    ts_tensor *view = ts_tensor_view(x, 0, &x->shape, x->strides);
    if (!view)
        return NULL;
    view->dtype = dtype;
    int from = ts_dtype_size(x->dtype), to = ts_dtype_size(dtype);
    if (from == to || resize_elements(view, from, to))
        return view;
    return ts_tensor_checked(view, ts_fail("cannot view %s as %s: its last axis must be contiguous "
                                           "and hold a whole number of aligned elements",
                                           ts_tensor_describe(x).text, ts_dtype_name(dtype)));
}

ts_tensor *ts_reinterpret(const ts_tensor *x, ts_dtype dtype) {
    return TS_OPERATION(reinterpret(x, dtype), "reinterpret", TS_INPUTS(x));
}

static ts_tensor *complex_part(const ts_tensor *x, bool imaginary) {
    if (x && ts_dtype_kind(x->dtype) != TS_KIND_COMPLEX)
        return ts_fail_null("%s is not complex", ts_tensor_describe(x).text);
    ts_tensor *view = x ? ts_tensor_view(x, 0, &x->shape, x->strides) : NULL;
    if (!view)
        return NULL;
    view->dtype = ts_dtype_real(x->dtype);
    for (int i = 0; i < x->shape.rank; i++)
        view->strides[i] *= 2;
    if (imaginary && view->data && view->size)
        view->data += ts_dtype_size(view->dtype);
    return view;
}

ts_tensor *ts_complex_part(const ts_tensor *x, bool imaginary) {
    return TS_OPERATION(complex_part(x, imaginary), "complex_part", TS_INPUTS(x),
                        TS_SETTINGS(TS_FLAG("imaginary", imaginary)));
}
