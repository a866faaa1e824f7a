// Packing.
#include "tensor/cpu/packed/weights.h"

#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/view.h"

static void destroy(ts_prepared *prepared) {
    ts_packed *w = (ts_packed *)prepared;
    ts_tensor *held[] = {w->panels, w->zeros, w->scales, w->winograd[0], w->winograd[1]};
    for (int i = 0; i < TS_COUNT(held); i++)
        ts_tensor_release(held[i]);
    free(w);
}

static ts_packed *packed_new(ts_packing packing, int64_t groups, int64_t k, int64_t n) {
    const ts_loops *loops = ts_cpu_loops();
    ts_packed *w = loops ? ts_heap_zeros(1, sizeof *w) : NULL;
    if (w)
        *w = (ts_packed){
            {{destroy}, &ts_cpu_packer}, &loops->layers, packing, false, groups, k, n, k};
    return w;
}

static ts_packed *checked(ts_packed *w, bool complete) {
    if (w && !complete)
        destroy(ts_packed_base(w));
    return complete ? w : NULL;
}

// `count` panels from number `first` on, of which `width` columns are filled.
static ts_status fill_panels(const ts_tensor *panels, const ts_tensor *x, int64_t first,
                             int64_t count, int64_t width) {
    int last = x->shape.rank - 1;
    int64_t whole = panels->shape.dims[last + 1], strides[TS_MAX_RANK];
    ts_shape shape = panels->shape;
    shape.dims[1] = count;
    shape.dims[last + 1] = width;
    strides[0] = x->strides[0];
    strides[1] = whole * x->strides[last];
    memcpy(strides + 2, x->strides + 1, (size_t)last * sizeof *strides);
    ts_temps t = {0};
    return ts_temps_end_status(
        &t, ts_copy_into(ts_temp(&t, ts_tensor_view(panels, first * panels->strides[1], &shape,
                                                    panels->strides)),
                         ts_temp(&t, ts_tensor_view(x, first * strides[1], &shape, strides))));
}

ts_tensor *ts_panels_of(const ts_tensor *matrices, ts_dtype dtype, int64_t width) {
    if (!matrices)
        return NULL;
    const ts_shape *given = &matrices->shape;
    int64_t n = given->dims[given->rank - 1], whole = n / width;
    ts_shape shape = *TS_SHAPE(given->dims[0], ts_divide_up(n, width));
    if (ts_shape_extend(&shape, given, 1, given->rank - 1) || ts_shape_append(&shape, width))
        return NULL;
    ts_tensor *panels = ts_tensor_new(&ts_cpu, dtype, &shape);
    for (int64_t g = 0; panels && n % width && g < shape.dims[0]; g++)
        memset(panels->data +
                   (g * panels->strides[0] + whole * panels->strides[1]) * ts_dtype_size(dtype),
               0, (size_t)(panels->strides[1] * ts_dtype_size(dtype)));
    return ts_tensor_checked(panels,
                             !panels || fill_panels(panels, matrices, 0, whole, width) ||
                                     fill_panels(panels, matrices, whole, n % width > 0, n % width)
                                 ? TS_FAILED
                                 : TS_OK);
}

// As (groups, cells, channels, filters).
static ts_tensor *filter_matrices(ts_temps *t, const ts_tensor *weights, int64_t groups) {
    if (!weights)
        return NULL;
    const int64_t *dims = weights->shape.dims;
    return ts_temp(t, ts_transpose(ts_temp(t, ts_reshape(weights, TS_SHAPE(groups, dims[0] / groups,
                                                                           dims[1], -1))),
                                   TS_SHAPE(0, 3, 2, 1)));
}

static ts_packed *shaped_like(const ts_tensor *matrices, ts_packing packing) {
    if (!matrices)
        return NULL;
    const ts_shape *shape = &matrices->shape;
    return packed_new(packing, shape->dims[0], ts_shape_span(shape, 1, shape->rank - 1),
                      shape->dims[shape->rank - 1]);
}

static ts_packed *pack_floats(const ts_tensor *matrices) {
    ts_packed *w = shaped_like(matrices, TS_FLOAT_PANELS);
    return checked(w, w && (w->panels = ts_panels_of(matrices, TS_FLOAT32, w->loops->panel)));
}

static ts_packed *ended(ts_temps *t, ts_packed *w) {
    ts_temps_end(t, NULL);
    return w;
}

ts_packed *ts_cpu_pack_matrix(const ts_tensor *weights) {
    ts_temps t = {0};
    return ended(&t, pack_floats(ts_temp(&t, ts_expand_dims(weights, TS_SHAPE(0)))));
}

static bool is_depthwise(const ts_tensor *weights, int64_t groups) {
    const ts_loops *loops = ts_cpu_loops();
    return weights && loops && weights->shape.dims[0] == groups && weights->shape.dims[1] == 1 &&
           groups >= loops->layers.lanes;
}

ts_packed *ts_cpu_pack_filters(const ts_tensor *weights, int64_t groups) {
    ts_temps t = {0};
    if (!is_depthwise(weights, groups))
        return ended(&t, pack_floats(filter_matrices(&t, weights, groups)));
    ts_packed *w = packed_new(TS_CHANNEL_ROWS, groups, weights->size / groups, 1);
    ts_tensor *rows =
        ts_temp(&t, ts_transpose(ts_temp(&t, ts_reshape(weights, TS_SHAPE(groups, -1))), NULL));
    return ended(&t,
                 checked(w, w && (w->panels = ts_copy(ts_temp(&t, ts_cast(rows, TS_FLOAT32))))));
}

// Two rows side by side are one int16.
static ts_tensor *paired_rows(ts_temps *t, const ts_tensor *matrices, const ts_packed *w) {
    ts_tensor *x = ts_temp(t, ts_reshape(matrices, TS_SHAPE(w->groups, w->k, w->n)));
    if (x && x->dtype == TS_UINT8)
        x = ts_temp(
            t, ts_reinterpret(ts_temp(t, ts_with_integer(TS_OP_bitwise_xor, x, 128)), TS_INT8));
    if (x && w->depth > w->k)
        x = ts_temp(t, ts_pad(x, (int64_t[3]){0}, (int64_t[3]){0, 1}, TS_PAD_CONSTANT, NULL));
    x = ts_temp(t, ts_move_axis(ts_temp(t, ts_reshape(x, TS_SHAPE(w->groups, -1, 2, w->n))), 2, 3));
    x = ts_temp(t, ts_reshape(ts_temp(t, ts_copy(x)), TS_SHAPE(w->groups, -1, 2 * w->n)));
    return ts_temp(t, ts_reinterpret(x, TS_INT16));
}

// uint8 is kept as int8, 128 lower. Zeros that are all 0 are left out.
static ts_status set_zeros(ts_temps *t, ts_packed *w, const ts_tensor *zero, ts_dtype dtype) {
    zero = ts_temp(t, ts_cast(ts_temp(t, zero ? ts_flatten(zero) : ts_weak_integer(0)), TS_INT32));
    zero = ts_temp(t, ts_with_integer(TS_OP_subtract, zero, dtype == TS_UINT8 ? 128 : 0));
    int64_t least, most;
    if (!zero || ts_integer_range(zero, &least, &most))
        return TS_FAILED;
    zero = ts_temp(
        t, ts_broadcast_to(ts_temp(t, ts_cast(zero, TS_INT32)), TS_SHAPE(w->groups * w->n)));
    if (!zero)
        return TS_FAILED;
    return least || most ? ts_tensor_replace(&w->zeros, ts_copy(zero)) : TS_OK;
}

static ts_packed *pack_int8(ts_temps *t, const ts_tensor *matrices, const ts_tensor *zero) {
    ts_packed *w = shaped_like(matrices, TS_INT8_PANELS);
    if (!w)
        return NULL;
    w->is_int8 = true;
    w->depth += w->k % 2;
    w->panels = ts_panels_of(paired_rows(t, matrices, w), TS_INT16, TS_INT8_PANEL);
    return checked(w, w->panels && set_zeros(t, w, zero, matrices->dtype) == TS_OK);
}

ts_packed *ts_cpu_pack_int8_matrix(const ts_tensor *weights, const ts_tensor *zero) {
    ts_temps t = {0};
    return ended(&t, pack_int8(&t, ts_temp(&t, ts_expand_dims(weights, TS_SHAPE(0))), zero));
}

ts_packed *ts_cpu_pack_int8_filters(const ts_tensor *weights, const ts_tensor *zero,
                                    int64_t groups) {
    enum { EXACT_CELLS = 256 }; // float32 holds every sum of that many products
    ts_temps t = {0};
    if (!is_depthwise(weights, groups) || weights->size / groups > EXACT_CELLS)
        return ended(&t, pack_int8(&t, filter_matrices(&t, weights, groups), zero));
    ts_tensor *rows =
        ts_temp(&t, ts_cast(ts_temp(&t, ts_reshape(weights, TS_SHAPE(groups, 1, -1))), TS_FLOAT32));
    if (zero)
        rows = ts_temp(
            &t, ts_binary(TS_OP_subtract, rows, ts_temp(&t, ts_reshape(zero, TS_SHAPE(-1, 1, 1)))));
    ts_packed *w = ts_cpu_pack_filters(rows, groups);
    if (w)
        w->is_int8 = true;
    return ended(&t, w);
}
