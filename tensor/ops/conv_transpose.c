// A transposed convolution: each cell of the window gives one matrix product, which is added to the
// result at every stride-th place.
#include "tensor/core/operation.h"
#include "tensor/ops/conv.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/join.h"
#include "tensor/ops/map.h"
#include "tensor/ops/matmul.h"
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

static ts_tensor *conv_transpose(const ts_tensor *x, const ts_tensor *weights,
                                 const ts_tensor *bias, ts_conv_parameters p) {
    if (ts_dtype_kind(x->dtype) != TS_KIND_FLOAT ||
        ts_shape_span(&x->shape, 1, x->shape.rank) == 0 || p.groups < 1 ||
        x->shape.dims[1] % p.groups || x->shape.dims[1] != weights->shape.dims[0])
        return ts_fail_null("the input %s does not fit the weights %s in %" PRId64 " group(s)",
                            ts_tensor_describe(x).text, ts_tensor_describe(weights).text, p.groups);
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
