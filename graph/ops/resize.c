// Resize, and Upsample, which it replaced.
#include "tensor/ops/resize.h"

#include <math.h>
#include <string.h>

#include "graph/ops/operator.h"
#include "tensor/ops/copy.h"

typedef struct {
    int count, axes[TS_MAX_RANK];
    double scales[TS_MAX_RANK]; // for every axis
    ts_shape shape;
} target;

static ts_status read_axes(ts_invocation *c, target *t) {
    ts_shape axes = ts_list_shape(c, ts_attribute_list(c, "axes"));
    t->shape = c->in[0]->shape;
    t->count = axes.rank ? axes.rank : t->shape.rank;
    for (int i = 0; i < t->shape.rank; i++)
        t->scales[i] = 1;
    for (int i = 0; i < t->count; i++)
        TS_TRY(ts_shape_axis(&t->shape, axes.rank ? axes.dims[i] : i, &t->axes[i]));
    return TS_OK;
}

// A third is stored as a little more, by which the places far along an axis would fall short of
// their cells. So a scale that stands for a simple fraction is taken as that.
static double meant_scale(float stored) {
    for (int denominator = 1; denominator <= 100; denominator++) {
        double fraction = rint((double)stored * denominator) / denominator;
        if ((float)fraction == stored)
            return fraction;
    }
    return stored;
}

// In float32, as ONNX Runtime does: 10 times the float32 nearest to 0.7 is then 7, and not 6.
static ts_status scale_by(target *t, const ts_tensor *given) {
    float scales[TS_MAX_RANK];
    if (given->size != t->count)
        return ts_fail("it has %" PRId64 " scales for %d axes", given->size, t->count);
    TS_TRY(ts_read(given, TS_FLOAT32, scales));
    for (int i = 0; i < t->count; i++) {
        float length = (float)t->shape.dims[t->axes[i]] * scales[i];
        if (!(scales[i] > 0 && length < 0x1p62f))
            return ts_fail("the scale %g is out of range", scales[i]);
        t->scales[t->axes[i]] = meant_scale(scales[i]);
        t->shape.dims[t->axes[i]] = (int64_t)length;
    }
    return TS_OK;
}

static void keep_aspect(target *t, const ts_shape *input, bool larger) {
    double scale = t->scales[t->axes[0]];
    for (int i = 0; i < t->count; i++)
        scale = larger ? fmax(scale, t->scales[t->axes[i]]) : fmin(scale, t->scales[t->axes[i]]);
    for (int i = 0; i < t->count; i++) {
        t->scales[t->axes[i]] = scale;
        t->shape.dims[t->axes[i]] =
            (int64_t)fmin(round(scale * (double)input->dims[t->axes[i]]), 0x1p62);
    }
}

typedef enum { STRETCH, NOT_LARGER, NOT_SMALLER } aspect;

static ts_status size_to(target *t, ts_list sizes, aspect policy) {
    ts_shape input = t->shape;
    if (sizes.count != t->count)
        return ts_fail("it has %d sizes for %d axes", sizes.count, t->count);
    for (int i = 0; i < t->count; i++) {
        t->shape.dims[t->axes[i]] = sizes.items[i];
        t->scales[t->axes[i]] = (double)sizes.items[i] / (double)TS_MAX(input.dims[t->axes[i]], 1);
    }
    if (policy != STRETCH)
        keep_aspect(t, &input, policy == NOT_SMALLER);
    return TS_OK;
}

// Before opset 11, the nearest cell is found by rounding up on the axes that shrink, and down on
// the others. This does the first, and leaves the rest in `t`.
static const ts_tensor *shrink_first(ts_invocation *c, target *t, ts_resize_options options) {
    const ts_tensor *x = c->in[0];
    target first = *t;
    bool shrinks = false;
    for (int i = 0; i < t->shape.rank; i++) {
        if (t->scales[i] < 1) {
            shrinks = true;
            t->scales[i] = 1;
        } else {
            first.shape.dims[i] = x->shape.dims[i];
            first.scales[i] = 1;
        }
    }
    options.rounding = TS_ROUND_UP;
    return shrinks ? ts_keep(c, ts_resize(x, &first.shape, first.scales, &options)) : x;
}

static ts_tensor *resize_by_scales(ts_invocation *c) {
    const ts_onnx_attribute *a =
        c->opset < 9 ? ts_attribute(c, "scales", TS_ATTRIBUTE_FLOATS) : NULL;
    const ts_tensor *scales =
        a ? ts_keep(c, ts_tensor_from(TS_FLOAT32, TS_SHAPE(a->count), a->floats)) : ts_input(c, 1);
    const char *mode = ts_attribute_string(c, "mode", "nearest");
    ts_resize_options options = {0};
    target t = {0};
    if (!scales)
        return ts_fail_null("its scales are missing");
    if (read_axes(c, &t) || scale_by(&t, scales) ||
        ts_resize_parse(&options, strcmp(mode, "bilinear") ? mode : "linear", "asymmetric",
                        "floor"))
        return NULL;
    const ts_tensor *x =
        options.mode == TS_RESIZE_NEAREST ? shrink_first(c, &t, options) : c->in[0];
    return ts_resize(x, &t.shape, t.scales, &options);
}

static ts_status read_box(const ts_tensor *given, const target *t, ts_resize_options *options) {
    double ends[2 * TS_MAX_RANK];
    if (!given || given->size != 2 * (int64_t)t->count)
        return ts_fail("its box needs a start and an end for each axis");
    TS_TRY(ts_read(given, TS_FLOAT64, ends));
    for (int i = 0; i < t->shape.rank; i++)
        options->box[i][1] = 1;
    for (int i = 0; i < 2 * t->count; i++)
        options->box[t->axes[i % t->count]][i / t->count] = ends[i];
    return TS_OK;
}

static ts_tensor *resize(ts_invocation *c) {
    if (c->opset < 11)
        return resize_by_scales(c);
    ts_resize_options options = {.cubic_coefficient = ts_attribute_float(c, "cubic_coeff_a", -0.75),
                                 .antialias = ts_attribute_int(c, "antialias", 0),
                                 .exclude_outside = ts_attribute_int(c, "exclude_outside", 0),
                                 .outside = ts_attribute_float(c, "extrapolation_value", 0)};
    aspect policy = (aspect)ts_attribute_choice(c, "keep_aspect_ratio_policy",
                                                "stretch not_larger not_smaller");
    const ts_tensor *scales = ts_input(c, 2);
    target t = {0};
    if (ts_resize_parse(&options, ts_attribute_string(c, "mode", "nearest"),
                        ts_attribute_string(c, "coordinate_transformation_mode", "half_pixel"),
                        ts_attribute_string(c, "nearest_mode", "round_prefer_floor")) ||
        read_axes(c, &t) ||
        (options.grid == TS_GRID_CROP && read_box(ts_input(c, 1), &t, &options)))
        return NULL;
    if (scales && scales->size ? scale_by(&t, scales) : size_to(&t, ts_input_list(c, 3), policy))
        return NULL;
    return ts_resize(c->in[0], &t.shape, t.scales, &options);
}

const ts_operator ts_resize_operators[] = {
    {"Resize", 10, 1, 4, resize, .data_inputs = 1},
    {"Upsample", 7, 1, 2, resize_by_scales, .data_inputs = 1},
    {0}};
