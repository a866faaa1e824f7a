// The inner loops of network layers. Strides are in elements.
#ifndef TS_CPU_LAYERS_H
#define TS_CPU_LAYERS_H

#include "tensor/cpu/coded.h"
#include "tensor/cpu/sweep.h"
#include "tensor/ops/finish.h"

// A ts_finish, from the first result that a loop writes. The addend lies as the results do.
typedef struct {
    const float *bias, *addend;
    ts_activation activation;
} ts_ending;

static inline ts_ending ts_ending_at(ts_ending e, int64_t offset, int64_t column) {
    return (ts_ending){e.bias ? e.bias + column : NULL, e.addend ? e.addend + offset : NULL,
                       e.activation};
}

// c (m, n) = a (m, k) times weights that lie in panels: (panels, k, columns of a panel).
typedef struct {
    int64_t m, n, k;
    const void *a, *panels;
    void *c;
    int64_t a_row, c_row;
    ts_ending ending;
    bool streamed;      // the weights are not in the cache, however few they are
    int64_t most_steps; // of the inner axis that are summed at a time, or 0 for what is fastest
    // Unless `stretch` is 0, a row of `a` lies in stretches of that length, with a gap after each.
    int64_t stretch, gap;
} ts_panel_product;

// Some queries, and `count` keys and values that they share. A row's elements are adjacent.
enum { TS_CHUNK_QUERIES = 6 };
typedef struct {
    int64_t rows, count, depth, width;
    const float *queries[TS_CHUNK_QUERIES], *keys, *values;
    int64_t key_row, value_row;
    float *scores; // (rows, count)
    int64_t score_row;
    float *sums[TS_CHUNK_QUERIES]; // of the values, each times its score
} ts_key_chunk;

// A run of windows over each channel apart. Channels are adjacent, and at least a vector of them.
typedef struct {
    const ts_sweep *sweep;
    ts_run run;
    int64_t channels;
    const float *in;      // the whole input
    const float *weights; // (cells, channels)
    float *out;           // the run's first result
    ts_ending ending;
} ts_channel_run;

// One tile of Winograd's method, which gives `side` by `side` results of a 3 by 3 window from
// `side` + 2 cells each way. The tile's image has a row of channels, `step` apart, for each cell.
typedef struct {
    int side; // 2 or 4
    int64_t channels, step;
    float *image;
} ts_winograd_tile;

// Where polynomials are evaluated for tiles of 4, besides their negatives, 0 and infinity. These
// lose half as much to rounding as the usual 1 and 2.
#define TS_WINOGRAD_NEAR 0.625f
#define TS_WINOGRAD_FAR 1.5f

enum { TS_WIDEST_PANEL = 64 };

typedef struct {
    int64_t lanes, panel, tile_rows;
    void (*product)(const ts_panel_product *p);
    // The same for one row, and panels of halves. Gives how many of the first columns it has done.
    int64_t (*row_by_halves)(const ts_panel_product *p, ts_dtype dtype);
    const ts_coded_loops *coded;
    void (*finish)(float *c, int64_t c_row, int64_t rows, int64_t width, ts_ending ending);
    void (*depthwise)(const ts_channel_run *r);
    void (*largest)(const ts_channel_run *r);
    void (*average)(const ts_channel_run *r, float share);
    void (*winograd_in)(const ts_winograd_tile *tile, const float *const *cells);
    // Writes the first `rows` and `columns` of the results. False if a sum is not finite.
    bool (*winograd_out)(const ts_winograd_tile *tile, float *out, int64_t out_row, int64_t rows,
                         int64_t columns, ts_ending ending);
    // Makes a row exp(row * scale + mask - the largest of those), and gives its total. `mask` may
    // be NULL. The row has room up to a multiple of 64.
    float (*weigh_scores)(float *row, const float *mask, int64_t n, float scale, float *largest);
    void (*scale_row)(float *row, int64_t n, float scale);
    void (*add_scaled_row)(float *row, const float *other, int64_t n, float scale);
    void (*score_keys)(const ts_key_chunk *chunk);
    void (*sum_values)(const ts_key_chunk *chunk);
} ts_layer_loops;

#endif
