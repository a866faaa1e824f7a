// Operators that need to know which cells each window covers.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"

// A view of `x` with an axis for the windows along each spatial axis, and then one for the cells
// along each. Padding has the value `filler`.
static ts_tensor *windows_of(ts_temps *t, const ts_tensor *x, const ts_window *w,
                             const ts_shape *output, int64_t filler) {
    int64_t before[TS_MAX_RANK] = {0}, after[TS_MAX_RANK] = {0}, strides[TS_MAX_RANK];
    for (int i = 0; i < w->rank; i++)
        before[2 + i] = w->axes[i].before,
                   after[2 + i] = w->axes[i].after + (w->ceil_mode ? w->axes[i].stride : 0);
    ts_tensor *padded =
        ts_temp(t, ts_pad(x, before, after, TS_PAD_CONSTANT, ts_term_integer(t, filler)));
    if (!padded)
        return NULL;
    ts_shape shape = *output;
    for (int i = 0; i < 2; i++) {
        shape.dims[i] = x->shape.dims[i];
        strides[i] = padded->strides[i];
    }
    for (int i = 0; i < w->rank; i++) {
        strides[2 + i] = padded->strides[2 + i] * w->axes[i].stride;
        strides[shape.rank] = padded->strides[2 + i] * w->axes[i].dilation;
        shape.dims[shape.rank++] = w->axes[i].size;
    }
    return ts_temp(t, ts_tensor_view(padded, 0, &shape, strides));
}

// The same with one axis for the windows and one for the cells.
static ts_tensor *unfolded(ts_temps *t, const ts_tensor *x, const ts_window *w,
                           const ts_shape *output, int64_t filler) {
    const ts_tensor *all = windows_of(t, x, w, output, filler);
    if (!all)
        return NULL;
    const ts_shape *s = &all->shape;
    return ts_temp(
        t, ts_reshape(all, TS_SHAPE(s->dims[0], s->dims[1], ts_shape_span(s, 2, output->rank),
                                    ts_shape_span(s, output->rank, s->rank))));
}

static ts_tensor *numbered(ts_temps *t, ts_device *device, const ts_shape *shape, bool by_columns) {
    int64_t size;
    ts_tensor *numbers =
        ts_shape_size(shape, &size)
            ? NULL
            : ts_temp(t, ts_reshape(ts_temp(t, ts_positions(device, size)), shape));
    for (int i = 2; numbers && by_columns && i < shape->rank; i++)
        numbers->strides[i] = ts_shape_span(shape, 2, i);
    return numbers;
}

ts_tensor *ts_maximum_positions(ts_invocation *c, const ts_tensor *maxima, ts_window window) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    ts_shape shape;
    if (!maxima || ts_window_resolve(&window, &x->shape, &shape))
        return NULL;
    ts_tensor *places = unfolded(
        t, numbered(t, ts_tensor_device(x), &x->shape, ts_attribute_int(c, "storage_order", 0)),
        &window, &shape, -1);
    ts_tensor *best =
        ts_keep(c, ts_reshape(maxima, TS_SHAPE(shape.dims[0], shape.dims[1],
                                               ts_shape_span(&shape, 2, shape.rank), 1)));
    ts_tensor *cells = unfolded(t, x, &window, &shape, 0);
    ts_tensor *hits = ts_term2(t, TS_OP_logical_or, ts_term2(t, TS_OP_equal, cells, best),
                               ts_term1(t, TS_OP_isnan, cells));
    hits = ts_term2(t, TS_OP_logical_and, hits,
                    ts_term2(t, TS_OP_greater_equal, places, ts_term_integer(t, 0)));
    return ts_keep(
        c,
        ts_reshape(ts_keep(c, ts_take_along_axis(
                                  places, ts_keep(c, ts_extreme_position(hits, 3, true, true)), 3)),
                   &shape));
}

static ts_tensor *unpool(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    ts_list size = ts_attribute_list(c, "kernel_shape"), strides = ts_attribute_list(c, "strides"),
            pads = ts_attribute_list(c, "pads");
    ts_shape shape = ts_input(c, 2) ? ts_list_shape(c, ts_input_list(c, 2)) : x->shape;
    if (size.count != x->shape.rank - 2)
        return ts_fail_null("kernel_shape needs an entry for each spatial axis");
    for (int i = 0; !ts_input(c, 2) && i < size.count; i++) {
        double length =
            (double)(shape.dims[2 + i] - 1) * (strides.given ? (double)strides.items[i] : 1) +
            (double)size.items[i] - (double)pads.items[i] - (double)pads.items[size.count + i];
        shape.dims[2 + i] = length >= 0 && length < 0x1p53 ? (int64_t)length : -1;
    }
    ts_tensor *y = ts_zeros(ts_tensor_device(x), x->dtype, &shape);
    return ts_tensor_checked(y, ts_put_along_axis(ts_keep(c, ts_flatten(y)),
                                                  ts_keep(c, ts_flatten(c->in[1])),
                                                  ts_keep(c, ts_flatten(x)), 0, TS_OVERWRITE));
}

// Cells that fall on padding are added to a spare place after the image.
static ts_tensor *fold_columns(ts_invocation *c) {
    ts_temps *t = &c->temps;
    const ts_tensor *x = c->in[0];
    ts_shape sides = ts_list_shape(c, ts_input_list(c, 1)), image = *TS_SHAPE(1, 1), windows;
    ts_window w = {0};
    ts_window_lists lists = ts_read_window(c, &w);
    lists.size = ts_list_shape(c, ts_input_list(c, 2));
    int64_t area;
    if (ts_shape_extend(&image, &sides, 0, sides.rank) || ts_shape_size(&image, &area) ||
        ts_window_init(&w, &image, &lists) || ts_window_resolve(&w, &image, &windows))
        return NULL;
    ts_tensor *places =
        ts_keep(c, ts_move_axis(unfolded(t, numbered(t, ts_tensor_device(x), &image, false), &w,
                                         &windows, area),
                                3, 2));
    if (!places)
        return NULL;
    if (x->shape.rank != 3 || x->shape.dims[2] != places->shape.dims[3] ||
        x->shape.dims[1] % places->shape.dims[2])
        return ts_fail_null("its columns are not the windows of an image of %s",
                            ts_shape_format(&sides).text);
    image.dims[0] = x->shape.dims[0];
    image.dims[1] = x->shape.dims[1] / places->shape.dims[2];
    int64_t planes = image.dims[0] * image.dims[1];
    ts_tensor *sums =
        ts_keep(c, ts_zeros(ts_tensor_device(x), x->dtype, TS_SHAPE(planes, area + 1)));
    if (ts_put_along_axis(sums, ts_keep(c, ts_reshape(places, TS_SHAPE(1, -1))),
                          ts_keep(c, ts_reshape(x, TS_SHAPE(planes, places->size))), 1, TS_OP_add))
        return NULL;
    return ts_reshape(ts_keep(c, ts_narrow(sums, 1, 0, area)), &image);
}

const ts_operator ts_unfold_operators[] = {{"Col2Im", 18, 3, 3, fold_columns, .data_inputs = 1},
                                           {"MaxUnpool", 9, 2, 3, unpool, .data_inputs = 2},
                                           {0}};
