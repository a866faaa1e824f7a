// Lays out 8-bit weights for the module in use. They are kept as int8: uint8 becomes 128 lower.
#include <string.h>

#include "base/heap.h"
#include "base/threads.h"
#include "tensor/cpu/integer/integer.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

enum { LEAST_DEPTHWISE_CHANNELS = 4 };

static void destroy(ts_prepared *prepared) {
    ts_integer_weights *w = (ts_integer_weights *)prepared;
    for (int64_t i = 0; w->panels && i < w->groups * w->panel_count; i++)
        free(w->panels[i].extras);
    free(w->panels);
    free(w->ones.weights);
    free(w->column_sums);
    free(w->zeros);
    ts_tensor_release(w->memory);
    free(w);
}

typedef struct {
    ts_integer_weights *w;
    const ts_tensor *source; // (all columns, depth, cells)
    uint8_t flip;
} packing;

static int32_t zero_of(const ts_integer_weights *w, int64_t group, int64_t column) {
    return w->zeros ? w->zeros[group * w->padded_n + column] : 0;
}

// Of a cell's first channel among the bytes of a window's steps.
static int64_t place_of(const ts_integer_weights *w, int64_t cell) {
    return cell / w->segment_cells * w->segment_steps * TS_STEP_BYTES +
           cell % w->segment_cells * w->depth;
}

static int64_t in_whole_vectors(const ts_integer_weights *w, int64_t columns) {
    return ts_piece_length(columns, 1, w->kernels->lanes);
}

static void fill_panel(const packing *p, int8_t *panel, int64_t first_column, int64_t width,
                       int32_t *sums) {
    const ts_integer_weights *w = p->w;
    const int64_t *strides = p->source->strides, column_stride = strides[0];
    const int64_t step_bytes = in_whole_vectors(w, width) * TS_STEP_BYTES;
    const uint8_t flip = p->flip;
    memset(panel, 0, (size_t)(w->steps * step_bytes));
    for (int64_t cell = 0; cell < w->cells; cell++) {
        int64_t place = place_of(w, cell);
        for (int64_t channel = 0; channel < w->depth; channel++, place++) {
            const char *from = p->source->data + first_column * column_stride +
                               channel * strides[1] + cell * strides[2];
            int8_t *to = panel + place / TS_STEP_BYTES * step_bytes + place % TS_STEP_BYTES;
            for (int64_t j = 0; j < width; j++)
                to[j * TS_STEP_BYTES] = (int8_t)(from[j * column_stride] ^ flip);
        }
    }
    for (int64_t j = 0; j < width; j++) {
        int32_t sum = 0;
        for (const int8_t *at = panel + j * TS_STEP_BYTES; at < panel + w->steps * step_bytes;
             at += step_bytes)
            sum += at[0] + at[1] + at[2] + at[3];
        sums[j] = sum;
    }
}

static ts_status pack_panels(void *context, int64_t begin, int64_t end) {
    const packing *p = context;
    const ts_integer_weights *w = p->w;
    for (int64_t i = begin; i < end; i++) {
        int64_t group = i / w->panel_count, column = i % w->panel_count * w->kernels->panel;
        int64_t width = TS_MIN(w->kernels->panel, w->n - column);
        int32_t *sums = w->column_sums + group * w->padded_n + column;
        ts_integer_panel *panel = &w->panels[i];
        panel->weights = TS_ELEMENTS(int8_t, w->memory) +
                         (group * in_whole_vectors(w, w->n) + column) * w->steps * TS_STEP_BYTES;
        fill_panel(p, panel->weights, group * w->n + column, width, sums);
        for (int64_t j = 0; j < width; j++)
            sums[j] -= (int32_t)(w->cells * w->depth) * zero_of(w, group, column + j);
        if (w->kernels->prepare_panel)
            TS_TRY(w->kernels->prepare_panel(panel, w->steps, width));
    }
    return TS_OK;
}

static ts_status make_ones(ts_integer_weights *w) {
    int64_t step_bytes = w->kernels->lanes * TS_STEP_BYTES;
    if (!(w->ones.weights = ts_heap_zeros((size_t)w->steps, (size_t)step_bytes)))
        return TS_FAILED;
    for (int64_t cell = 0; cell < w->cells; cell++)
        for (int64_t place = place_of(w, cell); place < place_of(w, cell) + w->depth; place++)
            w->ones.weights[place / TS_STEP_BYTES * step_bytes + place % TS_STEP_BYTES] = 1;
    return TS_OK;
}

static ts_status pack_in_panels(packing *p) {
    ts_integer_weights *w = p->w;
    w->panel_count = ts_divide_up(w->n, w->kernels->panel);
    w->panels = ts_heap_zeros((size_t)(w->groups * w->panel_count), sizeof *w->panels);
    w->memory = ts_tensor_new(
        &ts_cpu, TS_INT8, TS_SHAPE(w->groups, in_whole_vectors(w, w->n), w->steps, TS_STEP_BYTES));
    if (!w->panels || !w->memory || (w->zeros && make_ones(w)))
        return TS_FAILED;
    return ts_parallel_for(w->groups * w->panel_count,
                           ts_grain(w->steps * TS_STEP_BYTES * w->kernels->panel), pack_panels, p);
}

// These are int16, so their zeros are taken off here.
static ts_status pack_depthwise(const packing *p) {
    ts_integer_weights *w = p->w;
    const int64_t strip = w->kernels->strip, *strides = p->source->strides;
    if (!(w->memory = ts_tensor_new(&ts_cpu, TS_INT16, TS_SHAPE(w->padded_n, w->steps))))
        return TS_FAILED;
    memset(w->memory->data, 0, ts_tensor_bytes(w->memory));
    for (int64_t column = 0; column < w->n; column++) {
        int16_t *to = TS_ELEMENTS(int16_t, w->memory) + column / strip * strip * w->steps;
        for (int64_t cell = 0; cell < w->cells; cell++) {
            int32_t weight =
                (int8_t)(p->source->data[column * strides[0] + cell * strides[2]] ^ p->flip) -
                zero_of(w, 0, column);
            to[w->kernels->depthwise_place(cell, column % strip, w->steps)] = (int16_t)weight;
            w->column_sums[column] += weight;
        }
    }
    free(w->zeros);
    w->zeros = NULL;
    return TS_OK;
}

static ts_status set_zeros(ts_temps *t, const packing *p, const ts_tensor *zero) {
    ts_integer_weights *w = p->w;
    if (zero && !(zero = ts_temp(t, ts_arrange(zero, TS_INT32, NULL))))
        return TS_FAILED;
    for (int64_t i = 0; i < w->groups * w->n; i++) {
        int32_t given = zero ? TS_ELEMENTS(int32_t, zero)[i % zero->size] : 0;
        if (given == p->flip)
            continue;
        if (!w->zeros &&
            !(w->zeros = ts_heap_zeros((size_t)(w->groups * w->padded_n), sizeof(int32_t))))
            return TS_FAILED;
        w->zeros[i / w->n * w->padded_n + i % w->n] = given - p->flip;
    }
    return TS_OK;
}

static ts_status fill(ts_temps *t, packing *p, const ts_tensor *zero) {
    ts_integer_weights *w = p->w;
    w->segment_steps = ts_divide_up(w->segment_cells * w->depth, TS_STEP_BYTES);
    w->steps = ts_piece_length(w->cells / w->segment_cells * w->segment_steps, 1, 2);
    w->padded_n = ts_piece_length(w->n, 1, w->kernels->strip);
    w->column_sums = ts_heap_zeros((size_t)(w->groups * w->padded_n), sizeof(int32_t));
    if (!w->column_sums || set_zeros(t, p, zero))
        return TS_FAILED;
    return w->is_depthwise ? pack_depthwise(p) : pack_in_panels(p);
}

// `source` is (all columns, depth, cells). Releases `t`.
static ts_packed *pack(ts_temps *t, const ts_tensor *source, const ts_tensor *zero, int64_t groups,
                       int64_t segment_cells) {
    const ts_integer_kernels *kernels = source ? ts_cpu_integer_kernels() : NULL;
    ts_integer_weights *w = kernels ? ts_heap_zeros(1, sizeof *w) : NULL;
    if (!w)
        return (ts_packed *)ts_temps_end(t, NULL);
    const int64_t *dims = source->shape.dims;
    bool is_depthwise = dims[0] == groups && dims[1] == 1 && groups >= LEAST_DEPTHWISE_CHANNELS;
    if (is_depthwise)
        groups = 1;
    *w = (ts_integer_weights){{{destroy}, &ts_cpu_packer},
                              kernels,
                              is_depthwise,
                              groups,
                              .n = dims[0] / groups,
                              .cells = dims[2],
                              .depth = dims[1],
                              .segment_cells = segment_cells};
    packing p = {w, source, source->dtype == TS_UINT8 ? TS_SIGN_BIT : 0};
    if (ts_temps_end_status(t, fill(t, &p, zero)) == TS_OK)
        return (ts_packed *)w;
    destroy(&w->head.base);
    return NULL;
}

ts_packed *ts_cpu_pack_integer_matrix(const ts_tensor *weights, const ts_tensor *zero) {
    ts_temps t = {0};
    ts_tensor *columns = ts_temp(&t, ts_transpose(weights, NULL));
    return pack(&t, ts_temp(&t, ts_expand_dims(columns, TS_SHAPE(2))), zero, 1, 1);
}

// With few channels, as in a picture, a line of cells wastes less on padding than each cell would.
ts_packed *ts_cpu_pack_integer_filters(const ts_tensor *weights, const ts_tensor *zero,
                                       int64_t groups, const ts_window *window) {
    ts_temps t = {0};
    const int64_t *dims = weights->shape.dims;
    const ts_window_axis *last = &window->axes[window->rank - 1];
    bool lines_are_adjacent = groups == 1 && last->dilation == 1;
    return pack(&t, ts_temp(&t, ts_reshape(weights, TS_SHAPE(dims[0], dims[1], -1))), zero, groups,
                lines_are_adjacent ? last->size : 1);
}
