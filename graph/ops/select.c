// Operators that take tensors apart and put them together.
#include "base/heap.h"
#include "base/threads.h"
#include "graph/ops/operator.h"
#include "tensor/core/layout.h"
#include "tensor/ops/append.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

// As in ONNX Runtime, a part with no entries along the axis is left out whatever its other lengths:
// a cache or a list of boxes often starts so.
static ts_tensor *concat(ts_invocation *c) {
    const ts_tensor *full = c->in[0];
    for (int i = 1; !full->size && i < c->input_count; i++)
        full = c->in[i];
    int axis, count = 0;
    if (ts_shape_axis(&full->shape, ts_attribute_needed_int(c, "axis"), &axis))
        return NULL;
    const ts_tensor **parts = ts_heap_alloc((size_t)c->input_count, sizeof(ts_tensor *));
    for (int i = 0; parts && i < c->input_count; i++)
        if (!full->size || c->in[i]->shape.rank != full->shape.rank || c->in[i]->shape.dims[axis])
            parts[count++] = c->in[i];
    ts_tensor *result = NULL;
    if (count == 2 && ts_gives_state(c, 0) && parts[0]->shape.rank == parts[1]->shape.rank)
        result = ts_append(parts[0], parts[1], axis);
    else if (parts)
        result = ts_concat(parts, count, axis);
    free(parts);
    return result;
}

// The lengths that the node gives, as a contiguous host tensor of int64; NULL when it gives none.
static const ts_tensor *given_lengths(ts_invocation *c) {
    const ts_onnx_attribute *a = c->opset < 13 ? ts_attribute(c, "split", TS_ATTRIBUTE_INTS) : NULL;
    if (!a && !ts_input(c, 1))
        return NULL;
    ts_tensor *lengths =
        a ? ts_tensor_from(TS_INT64, TS_SHAPE(a->count), a->integers)
          : ts_arrange(ts_keep(c, ts_to_device(c->in[1], ts_host())), TS_INT64, NULL);
    if (!ts_keep(c, lengths) || (lengths->size && lengths->size != c->output_count))
        ts_refuse(c, "it needs a length for each of its %d outputs", c->output_count);
    return c->failed || !lengths->size ? NULL : lengths;
}

static ts_tensor *split(ts_invocation *c) {
    const ts_tensor *x = c->in[0], *lengths = given_lengths(c);
    int axis;
    if (c->output_count == 0)
        return ts_fail_null("it has no outputs");
    if (ts_shape_axis(&x->shape, ts_attribute_int(c, "axis", 0), &axis))
        return NULL;
    int64_t total = x->shape.dims[axis], even = ts_divide_up(total, c->output_count), start = 0;
    if (ts_attribute_int(c, "num_outputs", c->output_count) != c->output_count ||
        (!lengths && c->opset < 18 && total % c->output_count))
        return ts_fail_null("axis %d does not split into %d outputs", axis, c->output_count);
    for (int i = 0; i < c->output_count; i++) {
        int64_t length = lengths ? TS_ELEMENTS(int64_t, lengths)[i] : TS_MIN(even, total - start);
        if (length < 0 || length > total - start ||
            (i + 1 == c->output_count && length != total - start))
            return ts_keep(c, c->out[0]),
                   ts_fail_null("the lengths do not add up to %" PRId64, total);
        if (!(c->out[i] = ts_narrow(x, axis, start, length)))
            return ts_keep(c, c->out[0]), NULL;
        start += length;
    }
    return c->out[0];
}

// Going backwards, ONNX differs from Python: a start before the first entry is that entry. ONNX
// Runtime also takes the largest integer for no end, which exporters rely on.
static ts_tensor *slice_axis(const ts_tensor *x, int64_t given, ts_slice s) {
    int axis;
    if (!x || ts_shape_axis(&x->shape, given, &axis))
        return NULL;
    s.start = s.start < -x->shape.dims[axis] ? 0 : s.start;
    s.stop =
        s.stop == INT64_MAX || s.stop == INT32_MAX ? TS_SLICE_OPEN : TS_MAX(s.stop, -INT64_MAX);
    s.step = TS_MAX(s.step, -INT64_MAX);
    return ts_slice_axis(x, axis, s);
}

static ts_tensor *slice(ts_invocation *c) {
    int since = ts_variant(c);
    ts_list starts = ts_moved_list(c, "starts", since, 1),
            ends = ts_moved_list(c, "ends", since, 2);
    ts_list axes = ts_moved_list(c, "axes", since, 3), steps = ts_input_list(c, 4);
    if (ends.count != starts.count || (axes.given && axes.count != starts.count) ||
        (steps.given && steps.count != starts.count))
        return ts_fail_null("its starts, ends, axes and steps differ in length");
    ts_tensor *result = ts_tensor_retain(c->in[0]);
    for (int i = 0; i < starts.count; i++) {
        ts_slice s = {starts.items[i], ends.items[i], steps.given ? steps.items[i] : 1};
        ts_tensor_replace(&result, slice_axis(result, axes.given ? axes.items[i] : i, s));
    }
    return result;
}

static ts_tensor *gather(ts_invocation *c) {
    return ts_take(c->in[0], c->in[1], ts_attribute_int(c, "axis", 0));
}

// Cropping more than an axis has eats into the padding at its other end.
static void limit_crop(int64_t length, int64_t *before, int64_t *after) {
    int64_t *crop = *before < *after ? before : after, *other = crop == before ? after : before;
    if (*other > 0 && *crop < -length) {
        *other += *crop + length;
        *crop = -length;
    }
}

// An image whose channels are last stays so, for the next convolution.
static ts_tensor *pad_keeping_layout(ts_invocation *c, const ts_tensor *x, const int64_t *before,
                                     const int64_t *after, ts_pad_mode mode,
                                     const ts_tensor *value) {
    int order[TS_MAX_RANK];
    ts_layout_channels_last(x->shape.rank, order);
    if (x->shape.rank < 3 || ts_layout_is_contiguous(x) || x->strides[1] != 1)
        return ts_pad(x, before, after, mode, value);
    int64_t moved_before[TS_MAX_RANK], moved_after[TS_MAX_RANK];
    for (int i = 0; i < x->shape.rank; i++) {
        moved_before[i] = before[order[i]];
        moved_after[i] = after[order[i]];
    }
    x = ts_keep(c, ts_move_axis(x, 1, -1));
    return ts_move_axis(ts_keep(c, ts_pad(x, moved_before, moved_after, mode, value)), -1, 1);
}

static ts_tensor *pad(ts_invocation *c) {
    const ts_tensor *x = c->in[0],
                    *value = c->opset < 11
                                 ? ts_keep(c, ts_weak_float(ts_attribute_float(c, "value", 0)))
                                 : ts_input(c, 2);
    ts_list pads = ts_moved_list(c, "pads", 11, 1), axes = ts_input_list(c, 3);
    int count = axes.given ? axes.count : x->shape.rank;
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    ts_pad_mode mode;
    if (ts_pad_mode_parse(ts_attribute_string(c, "mode", "constant"), &mode))
        return NULL;
    if (pads.count != 2 * count)
        return ts_fail_null("it has %d pads for %d axes", pads.count, count);
    for (int i = 0, axis; i < count; i++) {
        if (ts_shape_axis(&x->shape, axes.given ? axes.items[i] : i, &axis))
            return NULL;
        before[axis] = pads.items[i];
        after[axis] = pads.items[count + i];
        if (mode == TS_PAD_CONSTANT)
            limit_crop(x->shape.dims[axis], &before[axis], &after[axis]);
    }
    if (value && value->size == 0)
        value = NULL;
    if (value &&
        !(value = ts_keep(c, ts_reshape(ts_keep(c, ts_cast(value, x->dtype)), TS_SCALAR_SHAPE))))
        return NULL;
    if (value && !(value = ts_keep(c, ts_to_device(value, ts_tensor_device(x)))))
        return NULL;
    return pad_keeping_layout(c, x, before, after, mode, value);
}

static ts_tensor *crop_or_pad(ts_invocation *c) {
    const ts_shape *shape = &c->in[0]->shape;
    ts_list wanted = ts_input_list(c, 1), axes = ts_attribute_list(c, "axes");
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    if (wanted.count != (axes.given ? axes.count : shape->rank))
        return ts_fail_null("it needs a length for each of its axes");
    for (int i = 0, axis; i < wanted.count; i++) {
        if (ts_shape_axis(shape, axes.given ? axes.items[i] : i, &axis))
            return NULL;
        int64_t added = TS_MAX(wanted.items[i], -1) - shape->dims[axis];
        before[axis] = added / 2;
        after[axis] = added - added / 2;
    }
    return ts_pad(c->in[0], before, after, TS_PAD_CONSTANT, NULL);
}

const ts_operator ts_select_operators[] = {
    {"Concat", 4, 1, TS_MANY, concat},
    {"Gather", 1, 2, 2, gather, .data_inputs = 1},
    {"Pad", 2, 1, 4, pad, .data_inputs = 1},
    {"Slice", 1, 1, 5, slice, 10, .data_inputs = 1},
    {"DynamicSlice", 1, 3, 4, slice, 0, .data_inputs = 1},
    {"CenterCropPad", 18, 2, 2, crop_or_pad, .data_inputs = 1},
    {"Split", 2, 1, 2, split, .data_inputs = 1},
    {0}};
