// Cuts a product with panels into blocks for the threads. A convolution is such a product, whose
// rows are its windows: each block gathers its own, or reads them in place.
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

// A thread's memory for the rows that it gathers, and for the halves that it widens.
typedef struct {
    ts_scratch rows, panels;
} workspace;

// A single row widens them in registers. More rows share a panel that has been widened.
static void multiply_halves(const ts_packed *w, ts_panel_product p, int64_t first, float *widened) {
    const int64_t n = p.n, step = w->loops->panel;
    const ts_ending ending = p.ending;
    float *c = p.c;
    p.panels = TS_ELEMENTS(uint16_t, w->panels) + first;
    int64_t done = p.m == 1 && !p.stretch ? w->loops->row_by_halves(&p, w->panels->dtype) : 0;
    p.panels = widened;
    for (int64_t j = done; j < n; j += step) {
        p.n = TS_MIN(step, n - j);
        p.c = c + j;
        p.ending = ts_ending_at(ending, j, j);
        ts_widen_panels(w, first + j * w->k, step * w->k, widened);
        w->loops->product(&p);
    }
}

static void multiply_group(const ts_layer *layer, ts_panel_product p, int64_t group, int64_t row,
                           int64_t column, float *widened) {
    const ts_packed *w = layer->weights;
    int64_t own = group * w->n + column, at = row * p.c_row + own;
    int64_t first = group * w->panels->strides[0] + column * w->k;
    p.c = TS_ELEMENTS(float, layer->out) + at;
    p.ending = ts_ending_at(layer->ending, at, own);
    if (widened) {
        multiply_halves(w, p, first, widened);
        return;
    }
    p.panels = TS_ELEMENTS(float, w->panels) + first;
    w->loops->product(&p);
}

// Windows along one line that all lie inside the input can be read where they are, if each is made
// of stretches that are evenly spaced: its cells, or its lines of adjacent cells.
static bool read_in_place(const ts_layer *layer, int64_t row, ts_panel_product *p) {
    enum { LEAST_STRETCH = 16 };
    const ts_sweep *s = layer->sweep;
    const int64_t cell = layer->weights->k / s->cells;
    int64_t stretch = cell, spacing = s->cell_steps[2];
    if (s->cell_steps[2] == cell && s->axes[0].size == 1) {
        stretch = cell * s->axes[2].size;
        spacing = s->cell_steps[1];
    } else if (s->axes[2].size < s->cells) {
        return false;
    }
    ts_run run = ts_sweep_run(s, row, row + p->m);
    if (stretch < LEAST_STRETCH || run.count < p->m ||
        run.inside[0] * run.inside[1] * run.inside[2] < s->cells)
        return false;
    p->a = TS_ELEMENTS(float, layer->in) + run.offset;
    p->a_row = s->step;
    p->stretch = stretch;
    p->gap = spacing - stretch;
    return true;
}

static void run_block(const cutting *c, int64_t block, const workspace *space) {
    const ts_layer *layer = c->layer;
    const ts_packed *w = layer->weights;
    int64_t row = block / c->across * c->rows, column = block % c->across * c->columns;
    ts_panel_product p = {.m = TS_MIN(c->rows, c->m - row),
                          .n = TS_MIN(c->columns, w->n - column),
                          .k = w->k,
                          .c_row = w->groups * w->n,
                          .most_steps = w->most_steps};
    bool gathers = layer->sweep && !read_in_place(layer, row, &p);
    if (gathers) {
        p.a = space->rows.base;
        p.a_row = w->k;
    } else if (!layer->sweep) {
        p.a = TS_ELEMENTS(float, layer->in) + row * layer->in_row;
        p.a_row = layer->in_row;
    }
    const float *first_group = p.a;
    const int64_t channels = layer->sweep ? w->k / layer->sweep->cells : w->k;
    for (int64_t group = 0; group < w->groups; group++) {
        if (gathers)
            ts_layer_gather(layer, group, row, p.m, space->rows.base);
        else
            p.a = first_group + group * channels;
        multiply_group(layer, p, group, row, column, space->panels.base);
    }
}

static ts_status run_blocks(void *context, int64_t begin, int64_t end) {
    const cutting *c = context;
    const ts_packed *w = c->layer->weights;
    workspace space = {0};
    bool ready = true;
    if (c->layer->sweep)
        ready = (space.rows = ts_scratch_new(c->rows * w->k * 4)).base;
    if (ready && w->panels->dtype != TS_FLOAT32)
        ready = (space.panels = ts_scratch_new(w->loops->panel * w->k * 4)).base;
    for (int64_t block = begin; ready && block < end; block++)
        run_block(c, block, &space);
    ts_scratch_free(space.rows);
    ts_scratch_free(space.panels);
    return ready ? TS_OK : TS_FAILED;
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
