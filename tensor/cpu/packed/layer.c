// Brings a layer's operands into the form that its loops read, and chooses the method.
#include "tensor/core/layout.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

static ts_status require_fit(const ts_tensor *x) {
    if (ts_dtype_kind(x->dtype) != TS_KIND_FLOAT || x->dtype == TS_FLOAT64)
        return ts_fail("its input must have the dtype of its weights");
    return TS_OK;
}

// Takes from *finish what the loops can do, and leaves the rest there.
static ts_status take_ending(ts_temps *t, ts_layer *layer, ts_finish *finish, const int *order) {
    const ts_tensor *bias = finish->bias, *addend = finish->addend;
    if (bias && !(bias = ts_temp(t, ts_arrange(bias, TS_FLOAT32, NULL))))
        return TS_FAILED;
    if (bias && bias->size != layer->weights->groups * layer->weights->n)
        return ts_fail("the bias %s does not fit the weights", ts_shape_format(&bias->shape).text);
    layer->ending.bias = bias ? TS_ELEMENTS(float, bias) : NULL;
    finish->bias = NULL;
    if (addend &&
        (addend->dtype != TS_FLOAT32 || !ts_shape_equal(&addend->shape, &layer->out->shape)))
        return TS_OK;
    if (addend && !(addend = ts_temp(t, ts_arrange(addend, TS_FLOAT32, order))))
        return TS_FAILED;
    layer->ending.addend = addend ? TS_ELEMENTS(float, addend) : NULL;
    layer->ending.activation = finish->activation;
    *finish = (ts_finish){0};
    return TS_OK;
}

static ts_tensor *result_of(const ts_layer *layer, ts_dtype given, ts_finish left) {
    return ts_finish_apart(ts_cast(layer->out, given), left);
}

static ts_tensor *rows_of(ts_temps *t, const ts_tensor *x, const ts_packed *w) {
    ts_tensor *rows =
        ts_temp(t, ts_reshape(ts_temp(t, ts_cast(x, TS_FLOAT32)), TS_SHAPE(x->size / w->k, w->k)));
    return rows && rows->strides[1] != 1 ? ts_temp(t, ts_copy(rows)) : rows;
}

ts_tensor *ts_cpu_packed_product(const ts_tensor *x, const ts_packed *w, ts_finish finish) {
    if (!x || require_fit(x))
        return NULL;
    ts_shape shape = x->shape;
    if (shape.rank == 0 || shape.dims[shape.rank - 1] != w->k)
        return ts_fail_null("cannot multiply shapes %s and %s: the inner lengths differ",
                            ts_shape_format(&shape).text,
                            ts_shape_format(TS_SHAPE(w->k, w->n)).text);
    shape.dims[shape.rank - 1] = w->n;
    ts_temps t = {0};
    ts_layer layer = {w, rows_of(&t, x, w),
                      ts_temp(&t, ts_tensor_new(&ts_cpu, TS_FLOAT32, &shape))};
    if (!layer.in || !layer.out || take_ending(&t, &layer, &finish, NULL))
        return ts_temps_end(&t, NULL);
    layer.in_row = layer.in->strides[0];
    ts_status status = TS_OK;
    if (layer.out->size > 0)
        status = w->packing == TS_CODED_PANELS ? ts_layer_multiply_coded(&layer)
                                               : ts_layer_multiply(&layer);
    return ts_temps_end(&t, status ? NULL : result_of(&layer, x->dtype, finish));
}

static bool is_pointwise(const ts_window *window) {
    bool plain = true;
    for (const ts_window_axis *a = window->axes; a < window->axes + window->rank; a++)
        plain &= a->size == 1 && a->stride == 1 && !a->before && !a->after;
    return plain;
}

// A signal that is stored as an image one pixel wide is swept along its length.
static ts_sweep sweep_of(const ts_layer *layer, ts_window window) {
    while (window.rank > 1 && layer->in->shape.dims[1 + window.rank] == 1 &&
           layer->out->shape.dims[1 + window.rank] == 1 && window.axes[window.rank - 1].size == 1 &&
           window.axes[window.rank - 1].before == 0)
        window.rank--;
    return ts_sweep_over(layer->in, &window, &layer->out->shape);
}

ts_status ts_layer_convolve(ts_layer layer, ts_packed *w, const ts_window *window) {
    ts_sweep sweep = sweep_of(&layer, *window);
    layer.in_row = layer.in->shape.dims[1];
    layer.sweep = is_pointwise(window) && w->packing != TS_CHANNEL_ROWS ? NULL : &sweep;
    if (w->packing == TS_CHANNEL_ROWS)
        return ts_layer_depthwise(&layer);
    bool done = false;
    TS_TRY(layer.sweep ? ts_layer_winograd(&layer, w, &done) : TS_OK);
    return done ? TS_OK : ts_layer_multiply(&layer);
}

ts_tensor *ts_cpu_packed_conv(const ts_tensor *x, ts_packed *w, const ts_window *window,
                              const ts_shape *shape, ts_finish finish) {
    if (!x || require_fit(x))
        return NULL;
    int order[TS_MAX_RANK];
    ts_layout_channels_last(shape->rank, order);
    ts_temps t = {0};
    ts_layer layer = {w, ts_temp(&t, ts_arrange(x, TS_FLOAT32, order)),
                      ts_temp(&t, ts_tensor_new_ordered(&ts_cpu, TS_FLOAT32, shape, order))};
    if (!layer.in || !layer.out || take_ending(&t, &layer, &finish, order) ||
        (layer.out->size && ts_layer_convolve(layer, w, window)))
        return ts_temps_end(&t, NULL);
    return ts_temps_end(&t, result_of(&layer, x->dtype, finish));
}
