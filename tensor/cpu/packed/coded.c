// Products with block-quantised weights. A row or two read the codes where they lie, and wait on
// memory. For more, a strip of columns is unpacked just before its use: to bytes if the input is
// rounded to bytes, and else to floats.
#include "tensor/cpu/packed/coded.h"

#include <string.h>

#include "base/threads.h"

enum {
    FEW_ROUNDED_ROWS = 2,
    FEW_FLOAT_ROWS = 3,
    BLOCK_ROWS = 16 * TS_CODED_ROWS,
    STACK_BYTES = 16 << 10,
    WEIGHTS_IN_PIECE = 1 << 15, // for a few rows
};

typedef struct {
    const ts_layer *layer;
    const ts_coded_weights *weights;
    int64_t m;
    char *runs;
    int64_t row_bytes; // of those
} product;

static ts_status make_runs(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    const ts_coded_weights *w = p->weights;
    const ts_coded_loops *loops = w->base.loops->coded;
    for (int64_t i = begin; i < end; i++) {
        const float *row = TS_ELEMENTS(float, p->layer->in) + i * p->layer->in_row;
        if (w->rounded)
            loops->make_rounded_runs(&w->panels, row, w->base.k, p->runs + i * p->row_bytes);
        else
            loops->make_float_runs(&w->panels, row, w->base.k, p->runs + i * p->row_bytes);
    }
    return TS_OK;
}

// Up to `rows` and `columns` of the results, from a corner.
static ts_coded_product part_of(const product *p, int64_t row, int64_t rows, int64_t column,
                                int64_t columns) {
    int64_t n = p->weights->base.n;
    return (ts_coded_product){.weights = &p->weights->panels,
                              .rows = p->runs ? p->runs + row * p->row_bytes : NULL,
                              .m = TS_MIN(rows, p->m - row),
                              .n = TS_MIN(columns, n - column),
                              .column = column,
                              .c = TS_ELEMENTS(float, p->layer->out) + row * n + column,
                              .c_row = n};
}

static void finish_part(const product *p, const ts_coded_product *part) {
    int64_t offset = part->c - TS_ELEMENTS(float, p->layer->out);
    p->weights->base.loops->finish(part->c, part->c_row, part->m, part->n,
                                   ts_ending_at(p->layer->ending, offset, part->column));
}

static ts_status run_few_rows(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    for (int64_t i = 0; i < p->m; i++) {
        ts_coded_product part = part_of(p, i, 1, begin, end - begin);
        for (int64_t j = 0; j < part.n; j += TS_CODED_PANEL) // another core may hold these lines
            part.c[j] = 0;
        if (p->weights->rounded)
            p->weights->rounded->rounded_row(&part);
        else
            p->weights->base.loops->coded->float_row(&part);
        finish_part(p, &part);
    }
    return TS_OK;
}

// Many rows are cut into blocks, which go along the rows first.
static int64_t blocks_across(const product *p) {
    return ts_divide_up(p->weights->base.n, TS_CODED_COLUMNS);
}

static ts_coded_product block_of(const product *p, int64_t index) {
    return part_of(p, index / blocks_across(p) * BLOCK_ROWS, BLOCK_ROWS,
                   index % blocks_across(p) * TS_CODED_COLUMNS, TS_CODED_COLUMNS);
}

static ts_status run_rounded_blocks(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    ts_scratch strip = ts_scratch_new(ts_coded_runs(&p->weights->panels) * TS_UNPACKED_RUN_BYTES);
    if (!strip.base)
        return TS_FAILED;
    for (int64_t index = begin; index < end; index++) {
        ts_coded_product part = block_of(p, index);
        p->weights->rounded->rounded_rows(&part, strip.base);
        finish_part(p, &part);
    }
    ts_scratch_free(strip);
    return TS_OK;
}

static void multiply_decoded(const product *p, const ts_coded_product *part, float *panel) {
    const ts_layer *layer = p->layer;
    const ts_layer_loops *loops = p->weights->base.loops;
    int64_t offset = part->c - TS_ELEMENTS(float, layer->out);
    for (int64_t j = 0; j < part->n; j += loops->panel) {
        loops->coded->decode_panel(part->weights, part->column + j, panel);
        loops->product(&(ts_panel_product){
            .m = part->m,
            .n = TS_MIN(loops->panel, part->n - j),
            .k = p->weights->base.k,
            .a = TS_ELEMENTS(float, layer->in) + offset / part->c_row * layer->in_row,
            .panels = panel,
            .c = part->c + j,
            .a_row = layer->in_row,
            .c_row = part->c_row,
            .ending = ts_ending_at(layer->ending, offset + j, part->column + j)});
    }
}

static ts_status run_float_blocks(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    const ts_packed *w = &p->weights->base;
    ts_scratch panel = ts_scratch_new(w->depth * w->loops->panel * (int64_t)sizeof(float));
    if (!panel.base)
        return TS_FAILED;
    for (int64_t index = begin; index < end; index++) {
        ts_coded_product part = block_of(p, index);
        multiply_decoded(p, &part, panel.base);
    }
    ts_scratch_free(panel);
    return TS_OK;
}

static ts_status run_blocks(product *p, ts_range_fn work) {
    return ts_parallel_for(ts_divide_up(p->m, BLOCK_ROWS) * blocks_across(p), 1, work, p);
}

static ts_status multiply_runs(product *p, bool are_few) {
    const ts_packed *w = &p->weights->base;
    TS_TRY(ts_parallel_for(p->m, ts_grain(2 * w->k), make_runs, p));
    if (!are_few)
        return run_blocks(p, run_rounded_blocks);
    int64_t columns = TS_MAX(WEIGHTS_IN_PIECE / w->k / TS_CODED_PANEL, 1) * TS_CODED_PANEL;
    return ts_parallel_for(w->n, columns, run_few_rows, p);
}

ts_status ts_layer_multiply_coded(const ts_layer *layer) {
    const ts_coded_weights *w = (const ts_coded_weights *)layer->weights;
    product p = {layer, w, layer->out->size / w->base.n};
    bool are_few = p.m <= (w->rounded ? FEW_ROUNDED_ROWS : FEW_FLOAT_ROWS);
    if (!are_few && !w->rounded)
        return run_blocks(&p, run_float_blocks);

    int64_t run_bytes = w->rounded ? sizeof(ts_rounded_run) : sizeof(ts_float_run);
    int64_t rows = are_few ? p.m : ts_piece_length(p.m, 1, TS_CODED_ROWS);
    p.row_bytes = ts_coded_runs(&w->panels) * run_bytes;
    if (are_few && rows * p.row_bytes <= STACK_BYTES) {
        _Alignas(64) char runs[STACK_BYTES];
        p.runs = runs;
        return multiply_runs(&p, true);
    }
    ts_scratch scratch = ts_scratch_new(rows * p.row_bytes);
    if (!scratch.base)
        return TS_FAILED;
    p.runs = scratch.base;
    memset(p.runs + p.m * p.row_bytes, 0, (size_t)((rows - p.m) * p.row_bytes));
    ts_status status = multiply_runs(&p, are_few);
    ts_scratch_free(scratch);
    return status;
}
