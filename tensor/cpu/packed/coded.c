// Products with coded weights. A few rows read the codes themselves; for more, each panel is turned
// into floats just before its use.
#include "base/threads.h"
#include "tensor/cpu/packed/weights.h"

enum { FEW_ROWS = 3, BLOCK_ROWS = 192, COLUMN_UNIT = 64, WORTH_A_THREAD = 1 << 18 };

typedef struct {
    const ts_layer *layer;
    int64_t m;
    float *ready; // for a few rows
} product;

static ts_coded_panels panels_from(const ts_packed *w, int64_t column) {
    int64_t blocks = w->depth / w->block;
    return (ts_coded_panels){w->bits,
                             w->block,
                             blocks,
                             TS_ELEMENTS(uint32_t, w->panels) + column * w->depth * w->bits / 32,
                             TS_ELEMENTS(float, w->scales) + column * blocks,
                             w->zeros ? TS_ELEMENTS(float, w->zeros) + column * blocks : NULL};
}

static int64_t ready_length(const ts_packed *w) {
    return w->depth + w->depth / w->block;
}

static ts_status run_few_rows(void *context, int64_t begin, int64_t end) {
    const product *p = context;
    const ts_packed *w = p->layer->weights;
    float *out = TS_ELEMENTS(float, p->layer->out);
    ts_coded_panels panels = panels_from(w, begin);
    for (int64_t i = 0; i < p->m; i++)
        w->loops->coded_row(&panels, p->ready + i * ready_length(w), end - begin,
                            out + i * w->n + begin);
    w->loops->finish(out + begin, w->n, p->m, end - begin,
                     ts_ending_at(p->layer->ending, begin, begin));
    return TS_OK;
}

static ts_status run_decoded(void *context, int64_t begin, int64_t end) {
    const ts_layer *layer = ((const product *)context)->layer;
    const ts_packed *w = layer->weights;
    int64_t m = ((const product *)context)->m, width = w->loops->panel;
    ts_scratch panel = ts_scratch_new(w->depth * width * 4);
    for (int64_t i = 0; panel.base && i < m; i += BLOCK_ROWS)
        for (int64_t j = begin; j < end; j += width) {
            ts_coded_panels codes = panels_from(w, j);
            w->loops->decode_panel(&codes, panel.base);
            w->loops->product(
                &(ts_panel_product){TS_MIN(BLOCK_ROWS, m - i), TS_MIN(width, end - j), w->k,
                                    TS_ELEMENTS(float, layer->in) + i * layer->in_row, panel.base,
                                    TS_ELEMENTS(float, layer->out) + i * w->n + j, layer->in_row,
                                    w->n, ts_ending_at(layer->ending, i * w->n + j, j)});
        }
    ts_scratch_free(panel);
    return panel.base ? TS_OK : TS_FAILED;
}

ts_status ts_layer_multiply_coded(const ts_layer *layer) {
    const ts_packed *w = layer->weights;
    product p = {layer, layer->out->size / w->n};
    if (p.m > FEW_ROWS)
        return ts_parallel_for(w->n, 2 * COLUMN_UNIT, run_decoded, &p);
    ts_scratch scratch = ts_scratch_new(p.m * ready_length(w) * 4);
    if (!(p.ready = scratch.base))
        return TS_FAILED;
    ts_coded_panels panels = panels_from(w, 0);
    for (int64_t i = 0; i < p.m; i++)
        w->loops->ready_coded_row(&panels, TS_ELEMENTS(float, layer->in) + i * layer->in_row, w->k,
                                  p.ready + i * ready_length(w));
    int64_t columns = TS_MAX(WORTH_A_THREAD / 2 / w->k / COLUMN_UNIT, 1) * COLUMN_UNIT;
    ts_status status = ts_parallel_for(w->n, columns, run_few_rows, &p);
    ts_scratch_free(scratch);
    return status;
}
