// Packing.
#include "tensor/cpu/packed/weights.h"

#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/ops/copy.h"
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
        *w = (ts_packed){{{destroy}, &ts_cpu_packer}, &loops->layers, packing, groups, k, n, k};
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

// Halves stay halves, unless they are too few to matter or there are no instructions to widen them.
static ts_dtype kept_dtype(const ts_packed *w, const ts_tensor *weights) {
    enum { LEAST_HALVES = 1 << 16 };
    bool widens_quickly =
        weights->dtype == TS_BFLOAT16 || (weights->dtype == TS_FLOAT16 && w->loops->lanes > 4);
    return widens_quickly && weights->size >= LEAST_HALVES ? weights->dtype : TS_FLOAT32;
}

static ts_packed *pack_floats(const ts_tensor *matrices) {
    ts_packed *w = shaped_like(matrices, TS_FLOAT_PANELS);
    return checked(
        w, w && (w->panels = ts_panels_of(matrices, kept_dtype(w, matrices), w->loops->panel)));
}

void ts_widen_panels(const ts_packed *w, int64_t first, int64_t count, float *out) {
    ts_dtype dtype = w->panels->dtype;
    const char *from = w->panels->data + first * ts_dtype_size(dtype);
    if (dtype == TS_FLOAT32)
        memcpy(out, from, (size_t)count * sizeof *out);
    else
        ts_cpu_loops()->cast[dtype][TS_FLOAT32](count, out, from);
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
