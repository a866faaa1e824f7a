// Cuts a product with panels into blocks for the threads. A convolution is such a product, whose
// rows are its windows: each block gathers its own.
#include "base/threads.h"
#include "tensor/cpu/packed/weights.h"

enum {
    BLOCK_ROWS = 96, // with the steps that the loops take at a time, half a second-level cache
    GATHERED_BYTES = 160 << 10,
    WORTH_A_THREAD = 1 << 18, // multiply-adds
    MOST_WORK = 1 << 30,      // between two looks at Ctrl-C
    COLUMN_UNIT = 64,
};

typedef struct {
    const ts_layer *layer;
    int64_t m, rows, columns, across;
} cutting;

static void multiply_group(const ts_layer *layer, ts_panel_product p, int64_t group, int64_t row,
                           int64_t column) {
    const ts_packed *w = layer->weights;
    int64_t own = group * w->n + column, at = row * p.c_row + own;
    int64_t size = ts_dtype_size(w->panels->dtype);
    p.panels = w->panels->data + group * w->panels->strides[0] * size +
               column * w->depth * (w->is_int8 ? 1 : size);
    p.c = TS_ELEMENTS(float, layer->out) + at;
    p.ending = ts_ending_at(layer->ending, at, own);
    if (w->is_int8)
        w->loops->int8_product(&p, w->zeros ? TS_ELEMENTS(int32_t, w->zeros) + own : NULL);
    else
        w->loops->product(&p);
}

static void run_block(const cutting *c, int64_t block, char *gathered) {
    const ts_layer *layer = c->layer;
    const ts_packed *w = layer->weights;
    int64_t row = block / c->across * c->rows, column = block % c->across * c->columns;
    ts_panel_product p = {TS_MIN(c->rows, c->m - row),
                          TS_MIN(c->columns, w->n - column),
                          w->depth,
                          gathered,
                          .a_row = gathered ? w->depth : layer->in_row,
                          .c_row = w->groups * w->n,
                          .most_steps = w->most_steps};
    for (int64_t group = 0; group < w->groups; group++) {
        if (gathered)
            ts_layer_gather(layer, group, row, p.m, gathered);
        else
            p.a =
                layer->in->data + (row * p.a_row + group * w->k) * ts_dtype_size(layer->in->dtype);
        multiply_group(layer, p, group, row, column);
    }
}

static ts_status run_blocks(void *context, int64_t begin, int64_t end) {
    const cutting *c = context;

    ts_scratch scratch = {0};
    if (c->layer->sweep && !(scratch = ts_scratch_new(c->rows * c->layer->weights->depth * 4)).base)
        return TS_FAILED;
    for (int64_t block = begin; block < end; block++)
        run_block(c, block, scratch.base);
    ts_scratch_free(scratch);
    return TS_OK;
}

// Each block reads all the weights of its columns, so large weights want tall blocks. Threads that
// share out columns read different weights.
ts_status ts_layer_multiply(const ts_layer *layer) {
    const ts_packed *w = layer->weights;
    cutting c = {layer, layer->out->size / (w->groups * w->n)};
    int64_t weights = w->groups * w->k * w->n, tallest = BLOCK_ROWS;
    if (layer->sweep && weights * 4 < GATHERED_BYTES)
        tallest = TS_MAX(TS_MIN(tallest, GATHERED_BYTES / 4 / w->k), 24);
    int64_t down = ts_divide_up(c.m, tallest + tallest / 3);
    int64_t threads = TS_MIN(ts_threads_count(), TS_MAX(c.m, 4) * weights / WORTH_A_THREAD + 1);
    c.across = ts_divide_up(TS_MIN(c.m, tallest) * weights, MOST_WORK);
    while (down * c.across < 8 * threads && down * c.across % threads) {
        if (w->n / c.across >= TS_MAX(c.m / down, 2 * COLUMN_UNIT) || c.m / down < 12)
            c.across++;
        else
            down++;
    }
    c.rows = ts_piece_length(c.m, down, w->loops->tile_rows);
    c.columns = ts_piece_length(w->n, c.across, COLUMN_UNIT);
    c.across = ts_divide_up(w->n, c.columns);
    int64_t work = TS_MAX(TS_MIN(c.rows, c.m), 4) * weights / c.across;
    return ts_parallel_for(ts_divide_up(c.m, c.rows) * c.across,
                           TS_MAX(WORTH_A_THREAD / 2 / work, 1), run_blocks, &c);
}
