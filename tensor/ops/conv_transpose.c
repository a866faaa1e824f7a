// A transposed convolution: each cell of the window gives one matrix product, which is added to the
// result at every stride-th place.
//
// Where the window is a whole number of strides, there is a quicker way. The results at each phase
// of the stride are a plain convolution with every stride-th cell, reversed. So one convolution
// makes all phases as its channels, and they are then interleaved.
#include "tensor/core/operation.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/packed.h"
#include "tensor/ops/view.h"

// `rows` is (groups, pixels, channels of a group), `taps` is (cells, groups, channels of a group,
// filters of a group), and `full` is (batch, spatial axes..., filters).
static ts_status add_cell(const ts_tensor *full, const ts_tensor *rows, const ts_tensor *taps,
                          const ts_window *window, const ts_shape *input, int64_t cell) {
    ts_temps t = {0};
    ts_tensor *tap = ts_temp(&t, ts_squeeze(ts_temp(&t, ts_narrow(taps, 0, cell, 1)), TS_SHAPE(0)));
    ts_tensor *term = ts_temp(&t, ts_move_axis(ts_temp(&t, ts_matmul(rows, tap)), 0, 1));
    const ts_tensor *place = full;
    for (int i = window->rank - 1; i >= 0; cell /= window->axes[i--].size) {
        const ts_window_axis *a = &window->axes[i];
        int64_t start = cell % a->size * a->dilation;
        place = ts_temp(
            &t, ts_slice_axis(place, 1 + i,
                              (ts_slice){start, start + (input->dims[2 + i] - 1) * a->stride + 1,
                                         a->stride}));
    }
    const ts_tensor *in[] = {place, place ? ts_temp(&t, ts_reshape(term, &place->shape)) : NULL};
    return ts_temps_end_status(&t, ts_temp(&t, ts_map(TS_OP_add, in, place)) ? TS_OK : TS_FAILED);
}

// Channels last, and before any cropping.
static ts_tensor *spread(const ts_tensor *x, const ts_tensor *weights,
                         const ts_conv_parameters *p) {
    int64_t depth = x->shape.dims[1] / p->groups,
            cells = ts_shape_span(&weights->shape, 2, weights->shape.rank);
    ts_shape shape = *TS_SHAPE(x->shape.dims[0]);
    for (const ts_window_axis *a = p->window.axes; a < p->window.axes + p->window.rank;
         a++, shape.rank++)
        shape.dims[shape.rank] =
            (x->shape.dims[shape.rank + 1] - 1) * a->stride + (a->size - 1) * a->dilation + 1;
    shape.dims[shape.rank++] = weights->shape.dims[1] * p->groups;
    ts_temps t = {0};
    ts_tensor *rows = ts_temp(
        &t, ts_reshape(ts_temp(&t, ts_move_axis(x, 1, -1)), TS_SHAPE(-1, p->groups, depth)));
    ts_tensor *taps =
        ts_temp(&t, ts_reshape(weights, TS_SHAPE(p->groups, depth, weights->shape.dims[1], cells)));
    rows = ts_temp(&t, ts_move_axis(rows, 1, 0));
    taps = ts_temp(&t, ts_contiguous(ts_temp(&t, ts_move_axis(taps, -1, 0))));
    ts_tensor *full = rows && taps ? ts_zeros(ts_tensor_device(x), x->dtype, &shape) : NULL;
    for (int64_t cell = 0; full && cell < cells; cell++)
        full = ts_tensor_checked(full, add_cell(full, rows, taps, &p->window, &x->shape, cell));
    return ts_temps_end(&t, full);
}

static bool goes_by_phases(const ts_tensor *x, const ts_tensor *weights,
                           const ts_conv_parameters *p) {
    bool suits = ts_tensor_device(x)->packer && ts_tensor_device(weights) == ts_tensor_device(x) &&
                 p->groups == 1 && x->size > 0 && weights->size > 0 && x->dtype == weights->dtype &&
                 x->dtype != TS_FLOAT64;
    for (const ts_window_axis *a = p->window.axes; a < p->window.axes + p->window.rank; a++)
        suits &= a->dilation == 1 && a->size % a->stride == 0 && a->before >= 0 && a->after >= 0;
    return suits && p->window.rank < TS_MAX_SPATIAL;
}

// From (channels, filters, cells...) to (phases... * filters, channels, taps...).
static ts_packed *pack_phases(const ts_tensor *weights, const ts_window *window) {
    const int64_t *dims = weights->shape.dims;
    const int rank = window->rank;
    ts_shape split = *TS_SHAPE(dims[0], dims[1]), joined = *TS_SHAPE(-1, dims[0]);
    ts_shape order = {2 + 2 * rank};
    for (int i = 0; i < rank; i++) {
        int64_t taps = window->axes[i].size / window->axes[i].stride;
        split.dims[split.rank++] = taps;
        split.dims[split.rank++] = window->axes[i].stride;
        joined.dims[joined.rank++] = taps;
        order.dims[i] = 3 + 2 * i;
        order.dims[rank + 2 + i] = 2 + 2 * i;
    }
    order.dims[rank] = 1;
    order.dims[rank + 1] = 0;
    ts_tensor *y = ts_reshape(weights, &split);
    for (int i = 0; i < rank; i++)
        ts_tensor_replace(
            &y, ts_slice_axis(y, 2 + 2 * i, (ts_slice){TS_SLICE_OPEN, TS_SLICE_OPEN, -1}));
    ts_tensor_replace(&y, ts_transpose(y, &order));
    ts_tensor_replace(&y, ts_reshape(y, &joined));
    ts_packed *packed = y ? ts_tensor_device(weights)->packer->pack_filters(y, 1) : NULL;
    ts_tensor_release(y);
    return packed;
}

// From (batch, phases... * filters, places...) to (batch, filters, cells...), cropped.
static ts_tensor *interleave(const ts_tensor *phases, const ts_window *window, int64_t filters) {
    if (!phases)
        return NULL;
    const int64_t *dims = phases->shape.dims;
    const int rank = window->rank;
    ts_shape split = {2 + 2 * rank, {dims[0]}}, order = {2 + 2 * rank},
             joined = {2 + rank, {dims[0]}};
    for (int i = 0; i < rank; i++) {
        split.dims[1 + i] = dims[2 + i];
        split.dims[1 + rank + i] = window->axes[i].stride;
        order.dims[1 + 2 * i] = 1 + i;
        order.dims[2 + 2 * i] = 1 + rank + i;
        joined.dims[1 + i] = dims[2 + i] * window->axes[i].stride;
    }
    split.dims[1 + 2 * rank] = filters;
    order.dims[1 + 2 * rank] = 1 + 2 * rank;
    joined.dims[1 + rank] = filters;
    ts_tensor *y = ts_move_axis(phases, 1, -1);
    ts_tensor_replace(&y, ts_reshape(y, &split));
    ts_tensor_replace(&y, ts_transpose(y, &order));
    ts_tensor_replace(&y, ts_reshape(y, &joined));
    for (int i = 0; y && i < rank; i++) {
        const ts_window_axis *a = &window->axes[i];
        int64_t kept = joined.dims[1 + i] - a->before - a->after;
        ts_tensor_replace(&y, kept < 0 ? ts_fail_null("its padding is longer than its result")
                                       : ts_narrow(y, 1 + i, a->before, kept));
    }
    ts_tensor_replace(&y, ts_move_axis(y, -1, 1));
    return y;
}

static ts_tensor *convolve_by_phases(const ts_tensor *x, const ts_tensor *weights,
                                     const ts_tensor *bias, const ts_conv_parameters *p) {
    const int64_t filters = weights->shape.dims[1];
    ts_window window = {p->window.rank};
    int64_t phases = 1;
    for (int i = 0; i < window.rank; i++) {
        int64_t taps = p->window.axes[i].size / p->window.axes[i].stride;
        window.axes[i] = (ts_window_axis){taps, 1, 1, taps - 1, taps - 1};
        phases *= p->window.axes[i].stride;
    }
    ts_shape shape;
    if (ts_window_resolve(&window, &x->shape, &shape))
        return NULL;
    shape.dims[1] = phases * filters;
    ts_temps t = {0};
    if (bias && !(bias = ts_temp(&t, ts_broadcast_to(bias, TS_SHAPE(phases, filters)))))
        return NULL;
    ts_prepared *own = NULL, **kept = p->prepared ? p->prepared : &own;
    if (!*kept)
        *kept = ts_packed_base(pack_phases(weights, &p->window));
    ts_tensor *y =
        *kept ? ts_packed_conv(x, (ts_packed *)*kept, &window, &shape, (ts_finish){bias}) : NULL;
    ts_prepared_destroy(own);
    return ts_temps_end(&t, interleave(ts_temp(&t, y), &p->window, filters));
}

static ts_tensor *conv_transpose(const ts_tensor *x, const ts_tensor *weights,
                                 const ts_tensor *bias, ts_conv_parameters p) {
    if (ts_dtype_kind(x->dtype) != TS_KIND_FLOAT ||
        ts_shape_span(&x->shape, 1, x->shape.rank) == 0 || p.groups < 1 ||
        x->shape.dims[1] % p.groups || x->shape.dims[1] != weights->shape.dims[0])
        return ts_fail_null("the input %s does not fit the weights %s in %" PRId64 " group(s)",
                            ts_tensor_describe(x).text, ts_tensor_describe(weights).text, p.groups);
    if (goes_by_phases(x, weights, &p))
        return convolve_by_phases(x, weights, bias, &p);
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0};
    for (int i = 0; i < p.window.rank; i++)
        before[1 + i] = -p.window.axes[i].before, after[1 + i] = -p.window.axes[i].after;
    ts_temps t = {0};
    ts_tensor *wide = ts_temp(&t, ts_cast(x, ts_dtype_computed(x->dtype)));
    ts_tensor *y = ts_temp(&t, ts_pad(wide ? ts_temp(&t, spread(wide, weights, &p)) : NULL, before,
                                      after, TS_PAD_CONSTANT, NULL));
    if (bias)
        y = ts_temp(&t, ts_binary(TS_OP_add, y, bias));
    return ts_temps_end(&t, ts_cast(ts_temp(&t, ts_move_axis(y, -1, 1)), x->dtype));
}

ts_tensor *ts_conv_transpose(const ts_tensor *x, const ts_tensor *weights, const ts_tensor *bias,
                             ts_conv_parameters p) {
    ts_window_lists lists = ts_window_as_lists(&p.window);
    return TS_OPERATION(
        conv_transpose(x, weights, bias, p), "conv_transpose", TS_INPUTS(x, weights, bias),
        TS_SETTINGS(TS_WINDOW_SETTINGS(p.window, lists), TS_INTEGER("groups", p.groups)));
}
