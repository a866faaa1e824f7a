// Products and convolutions of bytes, cut into blocks for the threads. A product is a convolution
// whose window is one cell.
#include <string.h>

#include "base/threads.h"
#include "tensor/core/layout.h"
#include "tensor/cpu/integer/integer.h"
#include "tensor/cpu/loops.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/view.h"

enum {
    LAST = TS_MAX_SPATIAL - 1,
    CACHED_BYTES = 160 << 10, // of weights that stay in the second-level cache from block to block
    WORTH_A_THREAD = 1 << 19, // multiply-adds
    FINISHING_COST = 32,      // of a result, in multiply-adds
    PIECES_PER_THREAD = 4,
};

typedef struct {
    const ts_integer_weights *weights;
    const ts_loops *loops;
    ts_integer_finish finish;
    ts_integer_windows windows;
    ts_tensor *out;
    const ts_tensor *addend, *residual; // that lie as `out` does, or NULL
    ts_activation activation;

    // (groups, padded_n)
    int32_t *starts;
    float *factors, *biases;

    // A task is a block of rows by a chunk of the columns of each group.
    int64_t m, block_rows, blocks, chunk_columns;
} layer;

static void find_rows(const ts_integer_windows *w, int64_t first, int64_t count,
                      const uint8_t **rows) {
    while (count > 0) {
        const uint8_t *at = w->data;
        int64_t rest = first;
        for (int axis = LAST; axis >= 0; axis--) {
            at += rest % w->places[axis] * w->strides[axis];
            rest /= w->places[axis];
        }
        at += rest * w->image;
        int64_t in_line = TS_MIN(count, w->places[LAST] - first % w->places[LAST]);
        for (int64_t i = 0; i < in_line; i++)
            *rows++ = at + i * w->strides[LAST];
        first += in_line;
        count -= in_line;
    }
}

static void shift_rows(const uint8_t **rows, int64_t count, int64_t bytes) {
    for (int64_t i = 0; bytes && i < count; i++)
        rows[i] += bytes;
}

static void find_totals(const ts_integer_weights *w, ts_integer_block block, int32_t *totals) {
    block.width = 1;
    w->kernels->multiply(&block, &w->ones);
    for (int64_t i = 0; i < block.count; i++)
        totals[i] = block.sums[i * w->kernels->strip];
}

static void end_strip(const layer *l, const ts_integer_block *block, const int32_t *totals,
                      int64_t row, int64_t group, int64_t column) {
    const ts_integer_weights *w = l->weights;
    int64_t own = group * w->padded_n + column, size = ts_dtype_size(l->out->dtype);
    ts_integer_ending ending = {
        .gives = l->finish.gives,
        .starts = l->starts + own,
        .zeros = w->zeros ? w->zeros + own : NULL,
        .totals = totals,
        .factors = l->factors + own,
        .biases = l->biases + own,
        .bytes = l->finish.bytes,
        .out = l->out->data + ((row * w->groups + group) * w->n + column) * size,
        .out_row = w->groups * w->n * size,
    };
    w->kernels->finish(block, &ending);
}

// What follows the finishing, while the results are still in the cache.
static void end_chunk(const layer *l, int64_t at, int64_t rows, int64_t width) {
    const int64_t stride = l->weights->groups * l->weights->n;
    if (l->addend || l->activation.given) {
        const float *addend = l->addend ? TS_ELEMENTS(float, l->addend) + at : NULL;
        l->loops->layers.finish(TS_ELEMENTS(float, l->out) + at, stride, rows, width,
                                (ts_ending){NULL, addend, l->activation});
    }
    if (l->residual) {
        ts_byte_rows own = {TS_ELEMENTS(uint8_t, l->out) + at, stride, l->finish.bytes.dtype};
        ts_byte_rows other = {TS_ELEMENTS(uint8_t, l->residual) + at, stride, l->residual->dtype};
        l->weights->kernels->combine(own, own, other, rows, width, &l->finish.combination);
    }
}

static void run_task(const layer *l, int64_t task) {
    const ts_integer_weights *w = l->weights;
    const ts_integer_kernels *kernels = w->kernels;
    const int64_t row = task % l->blocks * l->block_rows,
                  first = task / l->blocks * l->chunk_columns;
    const int64_t end = TS_MIN(first + l->chunk_columns, w->n);
    _Alignas(64) int32_t sums[TS_BLOCK_ROWS * TS_WIDEST_STRIP];
    int32_t totals[TS_BLOCK_ROWS];
    const uint8_t *rows[TS_BLOCK_ROWS];
    ts_integer_block block = {rows, TS_MIN(l->block_rows, l->m - row),
                              .offsets = l->windows.offsets, .steps = w->steps, .sums = sums};
    find_rows(&l->windows, row, block.count, rows);
    if (w->is_depthwise)
        shift_rows(rows, block.count, first);
    for (int64_t group = 0; group < w->groups; group++) {
        if (w->zeros)
            find_totals(w, block, totals);
        for (int64_t column = first; column < end; column += kernels->strip) {
            block.width = TS_MIN(kernels->strip, end - column);
            if (w->is_depthwise) {
                kernels->depthwise(&block, TS_ELEMENTS(int16_t, w->memory) + column * w->steps);
                shift_rows(rows, block.count, block.width);
            } else {
                kernels->multiply(&block,
                                  &w->panels[group * w->panel_count + column / kernels->panel]);
            }
            end_strip(l, &block, totals, row, group, column);
        }
        end_chunk(l, (row * w->groups + group) * w->n + first, block.count, end - first);
        if (group + 1 < w->groups)
            shift_rows(rows, block.count, w->depth);
    }
}

static ts_status run_tasks(void *context, int64_t begin, int64_t end) {
    for (int64_t task = begin; task < end; task++)
        run_task(context, task);
    return TS_OK;
}

// The blocks of one chunk follow each other, so its weights are fetched once. Where there are few
// blocks, the threads share out the columns.
static ts_status run(layer *l) {
    const ts_integer_weights *w = l->weights;
    const int64_t column_bytes = w->groups * w->steps * TS_STEP_BYTES;
    const int64_t column_cost = column_bytes + w->groups * FINISHING_COST;
    l->m = l->out->size / (w->groups * w->n);
    l->block_rows = ts_piece_length(l->m, ts_divide_up(l->m, TS_BLOCK_ROWS), w->kernels->tile_rows);
    l->blocks = ts_divide_up(l->m, l->block_rows);

    int64_t worthwhile = l->m * w->n / ts_divide_up(WORTH_A_THREAD, column_cost) + 1;
    int64_t pieces = TS_MIN(worthwhile, PIECES_PER_THREAD * ts_threads_count());
    int64_t chunks = ts_divide_up(w->n * column_bytes, CACHED_BYTES);
    if (ts_threads_count() > 1)
        chunks = TS_MAX(chunks, ts_divide_up(pieces, l->blocks));
    l->chunk_columns = ts_piece_length(w->n, chunks, w->kernels->strip);
    int64_t task_cost = l->block_rows * TS_MIN(l->chunk_columns, w->n) * column_cost;
    return ts_parallel_for(l->blocks * ts_divide_up(w->n, l->chunk_columns),
                           ts_divide_up(WORTH_A_THREAD, task_cost), run_tasks, l);
}

// Spreads one number, or one for each column, over (groups, padded_n). NULL gives zeros.
static void *by_column(ts_temps *t, const ts_integer_weights *w, const ts_tensor *x,
                       ts_dtype dtype) {
    if (x && x->size != 1 && x->size != w->groups * w->n)
        return ts_fail_null("a scale or a bias %s does not fit the weights",
                            ts_shape_format(&x->shape).text);
    if (x && !(x = ts_temp(t, ts_arrange(x, dtype, NULL))))
        return NULL;
    ts_tensor *all = ts_temp(t, ts_tensor_new(&ts_cpu, dtype, TS_SHAPE(w->groups, w->padded_n)));
    if (!all)
        return NULL;
    memset(all->data, 0, ts_tensor_bytes(all));
    const int64_t size = ts_dtype_size(dtype);
    for (int64_t group = 0; x && group < w->groups; group++) {
        char *to = all->data + group * w->padded_n * size;
        if (x->size > 1)
            memcpy(to, x->data + group * w->n * size, (size_t)(w->n * size));
        for (int64_t j = 0; x->size == 1 && j < w->n; j++)
            memcpy(to + j * sizeof(float), x->data, sizeof(float));
    }
    return all->data;
}

static ts_status prepare_columns(ts_temps *t, layer *l) {
    const ts_integer_weights *w = l->weights;
    if (!(l->starts = by_column(t, w, l->finish.integer_bias, TS_INT32)) ||
        !(l->factors = by_column(t, w, l->finish.factors, TS_FLOAT32)) ||
        !(l->biases = by_column(t, w, l->finish.floats.bias, TS_FLOAT32)))
        return TS_FAILED;
    uint32_t *starts = (uint32_t *)l->starts, zero = (uint32_t)l->windows.zero; // these may wrap
    for (int64_t j = 0; zero && j < w->groups * w->padded_n; j++)
        starts[j] -= zero * (uint32_t)w->column_sums[j];
    return TS_OK;
}

static bool is_like(const ts_tensor *x, const ts_shape *shape) {
    return x && ts_shape_equal(&x->shape, shape);
}

// Makes the result, and takes on what can be done block by block. An operand that broadcasts is
// left for finish_apart.
static ts_status prepare_result(ts_temps *t, layer *l, const ts_shape *shape, const int *order) {
    ts_integer_finish *f = &l->finish;
    ts_dtype dtype = f->gives == TS_GIVES_SUMS ? TS_INT32 : TS_FLOAT32;
    if (f->gives == TS_GIVES_BYTES)
        dtype = f->bytes.dtype;
    if (is_like(f->residual, shape)) {
        if (!(l->residual = ts_temp(t, ts_arrange(f->residual, f->residual->dtype, order))))
            return TS_FAILED;
        dtype = f->combination.result.dtype;
    }
    const ts_tensor *addend = f->floats.addend;
    if (is_like(addend, shape) && addend->dtype == TS_FLOAT32 &&
        !(l->addend = ts_temp(t, ts_arrange(addend, TS_FLOAT32, order))))
        return TS_FAILED;
    if (!addend || l->addend)
        l->activation = f->floats.activation;
    l->out = ts_temp(t, ts_tensor_new_ordered(&ts_cpu, dtype, shape, order));
    return l->out ? TS_OK : TS_FAILED;
}

static ts_tensor *finish_apart(const layer *l) {
    const ts_integer_finish *f = &l->finish;
    if (f->residual && !l->residual)
        return ts_cpu_combine_bytes(l->out, f->residual, &f->combination);
    if (f->floats.addend && !l->addend)
        return ts_finish_apart(ts_tensor_retain(l->out),
                               (ts_finish){NULL, f->floats.addend, f->floats.activation});
    return ts_tensor_retain(l->out);
}

// `x` is channels last, and the sweep is over it. Releases `t`.
static ts_tensor *compute(ts_temps *t, layer *l, const ts_tensor *x, const ts_sweep *sweep) {
    if (l->out->size > 0 &&
        (ts_integer_find_windows(t, &l->windows, l->weights, x, l->finish.input_zero, sweep) ||
         prepare_columns(t, l) || run(l)))
        return ts_temps_end(t, NULL);
    return ts_temps_end(t, finish_apart(l));
}

ts_tensor *ts_cpu_integer_product(const ts_tensor *x, const ts_packed *packed,
                                  ts_integer_finish finish) {
    const ts_integer_weights *w = (const ts_integer_weights *)packed;
    ts_shape shape = x->shape;
    if (shape.rank == 0 || shape.dims[shape.rank - 1] != w->depth)
        return ts_fail_null("cannot multiply shapes %s and %s: the inner lengths differ",
                            ts_shape_format(&shape).text,
                            ts_shape_format(TS_SHAPE(w->depth, w->n)).text);
    shape.dims[shape.rank - 1] = w->n;
    ts_temps t = {0};
    layer l = {w, ts_cpu_loops(), finish};
    // The rows are the pixels of one line.
    const ts_shape *line = TS_SHAPE(1, w->depth, x->size / w->depth);
    const ts_tensor *dense = ts_temp(&t, ts_contiguous(x));
    const ts_tensor *rows =
        dense ? ts_temp(&t, ts_tensor_view(dense, 0, line, (int64_t[]){x->size, 1, w->depth}))
              : NULL;
    if (!rows || prepare_result(&t, &l, &shape, NULL))
        return ts_temps_end(&t, NULL);
    ts_sweep sweep = ts_sweep_over(rows, &(ts_window){1, {{1, 1, 1}}}, line);
    return compute(&t, &l, rows, &sweep);
}

ts_tensor *ts_cpu_integer_conv(const ts_tensor *x, const ts_packed *packed, const ts_window *window,
                               const ts_shape *shape, ts_integer_finish finish) {
    int order[TS_MAX_RANK];
    ts_layout_channels_last(shape->rank, order);
    ts_temps t = {0};
    layer l = {(const ts_integer_weights *)packed, ts_cpu_loops(), finish};
    x = ts_temp(&t, ts_arrange(x, x->dtype, order));
    if (!x || prepare_result(&t, &l, shape, order))
        return ts_temps_end(&t, NULL);
    ts_sweep sweep = ts_sweep_over(x, window, shape);
    return compute(&t, &l, x, &sweep);
}
