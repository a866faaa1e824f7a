#include "tensor/ops/resize.h"

#include <math.h>
#include <string.h>

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

static ts_status choose(const char *what, const char *name, const char *const *names, int *chosen) {
    for (*chosen = 0; names[*chosen]; ++*chosen)
        if (strcmp(name, names[*chosen]) == 0)
            return TS_OK;
    return ts_fail("the %s '%s' is not supported: try %s, %s or %s", what, name, names[0], names[1],
                   names[2]);
}

ts_status ts_resize_parse(ts_resize_options *options, const char *mode, const char *grid,
                          const char *rounding) {
    static const char *const modes[] = {"nearest", "linear", "cubic", NULL};
    static const char *const grids[] = {
        "half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
        "asymmetric", "tf_half_pixel_for_nn", "tf_crop_and_resize", NULL};
    static const char *const roundings[] = {"round_prefer_floor", "round_prefer_ceil", "floor",
                                            "ceil", NULL};
    int chosen[3];
    TS_TRY(choose("mode", mode, modes, &chosen[0]));
    TS_TRY(choose("coordinate transformation", grid, grids, &chosen[1]));
    TS_TRY(choose("rounding", rounding, roundings, &chosen[2]));
    options->mode = (ts_resize_mode)chosen[0];
    options->grid = (ts_resize_grid)chosen[1];
    options->rounding = (ts_resize_rounding)chosen[2];
    return TS_OK;
}

typedef struct {
    const ts_resize_options *options;
    int64_t from, to; // lengths
    const double *box;
    double scale;
    double stretch; // of the filter
    int64_t taps;
} resampling;

static double source_place(const resampling *r, int64_t cell) {
    double at = (double)cell, from = (double)r->from, to = (double)r->to;
    switch (r->options->grid) {
    case TS_GRID_ALIGN_CORNERS:
        return r->to > 1 ? at * (from - 1) / (to - 1) : 0;
    case TS_GRID_CROP:
        return (from - 1) *
               (r->box[0] + (r->box[1] - r->box[0]) * (r->to > 1 ? at / (to - 1) : 0.5));
    case TS_GRID_ASYMMETRIC:
        return at / r->scale;
    case TS_GRID_TF_HALF_PIXEL_FOR_NN:
        return (at + 0.5) / r->scale;
    case TS_GRID_HALF_PIXEL_SYMMETRIC:
        return (from - to / r->scale) / 2 + (at + 0.5) / r->scale - 0.5;
    default:
        return r->options->grid == TS_GRID_PYTORCH_HALF_PIXEL && r->to == 1
                   ? 0
                   : (at + 0.5) / r->scale - 0.5;
    }
}

static double nearest(ts_resize_rounding rounding, double place) {
    // A place that is a whole or a half but for the rounding of the scale is taken as one.
    double halves = rint(2 * place) / 2;
    place = fabs(place - halves) < 1e-6 ? halves : place;
    if (rounding == TS_ROUND_HALF_DOWN || rounding == TS_ROUND_HALF_UP)
        return rounding == TS_ROUND_HALF_DOWN ? ceil(place - 0.5) : floor(place + 0.5);
    return rounding == TS_ROUND_DOWN ? floor(place) : ceil(place);
}

static double filter(const ts_resize_options *options, double distance) {
    double a = options->cubic_coefficient, d = fabs(distance);
    if (options->mode != TS_RESIZE_CUBIC)
        return options->mode == TS_RESIZE_NEAREST ? 1 : fmax(1 - d, 0);
    if (d < 1)
        return ((a + 2) * d - (a + 3)) * d * d + 1;
    return d < 2 ? a * (((d - 5) * d + 8) * d - 4) : 0;
}

// Fills column `cell` of two (taps, to) tables.
static void fill_cell(const resampling *r, int64_t cell, int64_t *positions, double *weights) {
    double place = fmin(fmax(source_place(r, cell), -1), (double)r->from), total = 0;
    int64_t first = r->taps == 1 ? (int64_t)nearest(r->options->rounding, place)
                                 : (int64_t)floor(place) + 1 - r->taps / 2;
    for (int64_t tap = 0; tap < r->taps; tap++) {
        int64_t at = first + tap, inside = TS_MAX(0, TS_MIN(at, r->from - 1));
        double weight = at != inside && r->options->exclude_outside
                            ? 0
                            : filter(r->options, ((double)at - place) / r->stretch);
        // A cell without weight is not read, in case it holds NaN.
        positions[tap * r->to + cell] =
            weight != 0 ? inside : TS_MAX(0, TS_MIN((int64_t)rint(place), r->from - 1));
        total += weights[tap * r->to + cell] = weight;
    }
    for (int64_t tap = 0; tap < r->taps; tap++)
        weights[tap * r->to + cell] /= total;
}

// Adds the row `tap` of the tables to `sum`, which is NULL at first.
static ts_tensor *add_tap(const ts_tensor *x, int axis, const ts_tensor *positions,
                          const ts_tensor *weights, int64_t tap, const ts_tensor *sum) {
    ts_temps t = {0};
    ts_tensor *row = ts_temp(&t, ts_flatten(ts_temp(&t, ts_narrow(positions, 0, tap, 1))));
    ts_tensor *taken = ts_temp(&t, ts_take(x, row, axis));
    if (positions->shape.dims[0] == 1)
        return ts_temps_end(&t, ts_tensor_retain(taken));
    ts_shape column = {.rank = x->shape.rank - axis};
    for (int i = 0; i < column.rank; i++)
        column.dims[i] = i ? 1 : -1;
    ts_tensor *weight =
        ts_temp(&t, ts_reshape(ts_temp(&t, ts_narrow(weights, 0, tap, 1)), &column));
    const ts_tensor *operands[] = {taken, weight, sum};
    return ts_temps_end(&t, ts_map(sum ? TS_OP_multiply_add : TS_OP_multiply, operands, taken));
}

static ts_tensor *resample(const ts_tensor *x, int axis, const ts_tensor *positions,
                           const ts_tensor *weights) {
    ts_temps t = {0};
    ts_shape shape = x->shape;
    shape.dims[axis] = positions->shape.dims[1];
    ts_call call = {TS_KERNEL_RESAMPLE,
                    .in = {ts_temp(&t, ts_around_axis(x, axis)), positions, weights}};
    return ts_temps_end(&t, ts_call_fill(ts_tensor_new_like(call.in[0], &shape), call));
}

static ts_tensor *resize_axis(const ts_tensor *x, int axis, resampling r) {
    r.stretch = r.options->antialias && r.scale < 1 ? 1 / r.scale : 1;
    int reach = r.options->mode == TS_RESIZE_CUBIC ? 2 : 1;
    r.taps = r.options->mode == TS_RESIZE_NEAREST ? 1 : 2 * (int64_t)ceil(r.stretch * reach);
    ts_temps t = {0};
    ts_tensor *positions = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_INT64, TS_SHAPE(r.taps, r.to)));
    ts_tensor *weights = ts_temp(&t, ts_tensor_new(&ts_cpu, TS_FLOAT64, TS_SHAPE(r.taps, r.to)));
    for (int64_t cell = 0; positions && weights && cell < r.to; cell++)
        fill_cell(&r, cell, (void *)positions->data, (void *)weights->data);
    if (r.taps > 1) {
        positions = ts_temp(&t, ts_to_device(positions, ts_tensor_device(x)));
        weights =
            ts_temp(&t, ts_to_device(ts_temp(&t, ts_cast(weights, x->dtype)), ts_tensor_device(x)));
    }
    if (positions && weights && r.taps > 1 && ts_dtype_kind(x->dtype) == TS_KIND_FLOAT &&
        ts_device_has(ts_tensor_device(x), TS_KERNEL_RESAMPLE))
        return ts_temps_end(&t, resample(x, axis, positions, weights));
    ts_tensor *sum = NULL;
    for (int64_t tap = 0; positions && weights && tap < r.taps; tap++)
        if (ts_tensor_replace(&sum, add_tap(x, axis, positions, weights, tap, sum)))
            break;
    return ts_temps_end(&t, sum);
}

static ts_tensor *blank_outside(const ts_tensor *y, int axis, const resampling *r) {
    ts_temps t = {0};
    ts_tensor *inside = y ? ts_temp(&t, ts_tensor_new(&ts_cpu, TS_BOOL, TS_SHAPE(r->to))) : NULL;
    if (!inside)
        return NULL;
    for (int64_t cell = 0; cell < r->to; cell++) {
        float place = (float)source_place(r, cell);
        TS_ELEMENTS(bool, inside)[cell] = place >= 0 && place <= (float)(r->from - 1);
    }
    inside =
        ts_temp(&t, ts_along_axis(ts_temp(&t, ts_to_device(inside, ts_tensor_device(y))), y, axis));
    return ts_temps_end(
        &t, ts_cast(ts_temp(&t, ts_ternary(TS_OP_where, inside, y,
                                           ts_temp(&t, ts_weak_float(r->options->outside)))),
                    y->dtype));
}

// Interpolated integers are rounded, and kept in range because a cubic overshoots.
static ts_tensor *restore_dtype(const ts_tensor *y, ts_dtype dtype) {
    if (!y || y->dtype == dtype || !ts_dtype_is_integer(dtype))
        return ts_cast(y, dtype);
    ts_temps t = {0};
    bool is_signed = ts_dtype_kind(dtype) == TS_KIND_SIGNED;
    double past = ldexp(1, 8 * ts_dtype_size(dtype) - is_signed);
    ts_tensor *kept =
        ts_temp(&t, ts_ternary(TS_OP_clip, ts_temp(&t, ts_unary(TS_OP_rint, y)),
                               ts_temp(&t, ts_weak_float(is_signed ? -past : 0)),
                               ts_temp(&t, ts_weak_float(floor(nextafter(past, 0))))));
    return ts_temps_end(&t, ts_cast(kept, dtype));
}

static ts_status working_dtype(const ts_tensor *x, const ts_shape *shape, ts_resize_mode mode,
                               ts_dtype *dtype) {
    int64_t size;
    TS_TRY(ts_shape_size(shape, &size));
    if (shape->rank != x->shape.rank || (size && !x->size))
        return ts_fail("cannot resize shape %s to %s", ts_shape_format(&x->shape).text,
                       ts_shape_format(shape).text);
    *dtype = mode == TS_RESIZE_NEAREST ? x->dtype : ts_dtype_computed(ts_dtype_inexact(x->dtype));
    return mode == TS_RESIZE_NEAREST ? TS_OK : ts_dtype_require_number(x->dtype);
}

static ts_tensor *resize(const ts_tensor *x, const ts_shape *shape, const double *scales,
                         const ts_resize_options *options) {
    ts_dtype dtype;
    if (!x || working_dtype(x, shape, options->mode, &dtype))
        return NULL;
    if (ts_shape_span(shape, 0, shape->rank) == 0)
        return ts_tensor_new_like(x, shape);
    // Work in the order of memory, so that channels last stays so.
    int order[TS_MAX_RANK];
    ts_shape forth = {.rank = shape->rank}, back = forth;
    ts_layout_order(x, order);
    for (int i = 0; i < shape->rank; i++)
        back.dims[forth.dims[i] = order[i]] = i;
    ts_tensor *y = ts_transpose(x, &forth);
    ts_tensor_replace(&y, ts_cast(y, dtype));
    for (int i = shape->rank - 1; y && i >= 0; i--) {
        resampling r = {options, .from = x->shape.dims[order[i]], .to = shape->dims[order[i]],
                        .box = options->box[order[i]]};
        bool crops = options->grid == TS_GRID_CROP && (r.box[0] != 0 || r.box[1] != 1);
        r.scale = scales ? scales[order[i]] : (double)r.to / (double)r.from;
        if (r.to != r.from || r.scale != 1 || crops)
            ts_tensor_replace(&y, resize_axis(y, i, r));
        if (crops)
            ts_tensor_replace(&y, blank_outside(y, i, &r));
    }
    ts_tensor_replace(&y, y && y->storage == x->storage ? ts_copy(y) : restore_dtype(y, x->dtype));
    ts_tensor_replace(&y, ts_transpose(y, &back));
    return y;
}

ts_tensor *ts_resize(const ts_tensor *x, const ts_shape *shape, const double *scales,
                     const ts_resize_options *options) {
    return TS_OPERATION(resize(x, shape, scales, options), "resize", TS_INPUTS(x),
                        TS_SETTINGS(TS_LIST("shape", shape), TS_INTEGER("mode", options->mode),
                                    TS_INTEGER("grid", options->grid),
                                    TS_INTEGER("rounding", options->rounding),
                                    TS_NUMBER("cubic_coefficient", options->cubic_coefficient),
                                    TS_NUMBERS("scales", scales, shape->rank),
                                    TS_FLAG("antialias", options->antialias),
                                    TS_FLAG("exclude_outside", options->exclude_outside)));
}
