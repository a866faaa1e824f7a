// 3 by 3 convolutions by Winograd's method: a tile of 4 by 4 results takes 36 products for each
// pair of channels instead of 144, and one of 2 by 2 takes 16 instead of 36. The weights grow by as
// much as a window does to a tile, so it pays only when many tiles share them.
#include "base/heap.h"
#include "base/threads.h"
#include "tensor/cpu/packed/weights.h"

enum {
    LEAST_CHANNELS = 16,
    LEAST_TILES = 36,
    IMAGE_BYTES = 320 << 10,  // of a block of tiles, before and after the products
    CACHED_BYTES = 256 << 10, // of weights that stay in the second-level cache from block to block
    SKEW = 16,                // keeps the cells of an image out of each other's cache sets
};

typedef struct {
    const ts_layer *layer;
    const ts_tensor *weights; // (cells, panels, channels, columns of a panel)
    int side, span;
    int64_t channels, filters, down, across, tiles, block;
    const float *zeros;
    atomic_bool faulty;
} method;

typedef struct {
    method *m;
    int64_t first, count;
    float *spread, *sums;
} block;

// Row `i` takes a line of three weights to its value at point `i`, over that point's distances from
// the others.
static void weight_rows(int side, float rows[6][3]) {
    const double near = side == 2 ? 1 : TS_WINOGRAD_NEAR;
    const double points[] = {0, near, -near, TS_WINOGRAD_FAR, -TS_WINOGRAD_FAR};
    for (int i = 0; i <= side; i++) {
        double distances = 1;
        for (int j = 0; j <= side; j++)
            distances *= i == j ? 1 : points[i] - points[j];
        rows[i][0] = (float)(1 / distances);
        rows[i][1] = (float)(points[i] / distances);
        rows[i][2] = (float)(points[i] * points[i] / distances);
    }
    rows[side + 1][0] = rows[side + 1][1] = 0, rows[side + 1][2] = 1;
}

static ts_status transform_panels(void *context, int64_t begin, int64_t end) {
    const method *m = context;
    const ts_packed *w = m->layer->weights;
    const int64_t length = m->channels * w->loops->panel;
    float rows[6][3], mixes[36][9];
    weight_rows(m->side, rows);
    for (int i = 0; i < m->span * m->span; i++)
        for (int j = 0; j < 9; j++)
            mixes[i][j] = rows[i / m->span][j / 3] * rows[i % m->span][j % 3];
    for (int64_t panel = begin; panel < end; panel++)
        for (int64_t j = 0; j < length; j += w->loops->panel) {
            float cells[9 * TS_WIDEST_PANEL];
            for (int64_t cell = 0; cell < 9; cell++)
                ts_widen_panels(w, (panel * 9 + cell) * length + j, w->loops->panel,
                                cells + cell * w->loops->panel);
            w->loops->product(&(ts_panel_product){
                m->span * m->span, w->loops->panel, 9, mixes, cells,
                TS_ELEMENTS(float, m->weights) + panel * length + j, 9, m->weights->strides[0]});
        }
    return TS_OK;
}

static ts_status transform_weights(method *m, ts_packed *w) {
    ts_tensor **kept = &w->winograd[m->side == 4];
    if ((m->weights = *kept))
        return TS_OK;
    int64_t panels = w->panels->shape.dims[1];
    ts_tensor *made = ts_tensor_new(
        &ts_cpu, TS_FLOAT32, TS_SHAPE(m->span * m->span, panels, m->channels, w->loops->panel));
    m->weights = made;
    return made
               ? ts_tensor_replace(
                     kept, ts_tensor_checked(made, ts_parallel_for(panels, 1, transform_panels, m)))
               : TS_FAILED;
}

typedef struct {
    int64_t image, top, left;
} corner;

static corner corner_of(const method *m, int64_t tile) {
    return (corner){tile / m->across / m->down, tile / m->across % m->down * m->side,
                    tile % m->across * m->side};
}

static ts_winograd_tile tile_in(const block *b, float *images, int64_t channels, int64_t tile) {
    return (ts_winograd_tile){b->m->side, channels, b->count * channels + SKEW,
                              images + tile * channels};
}

static ts_status spread_tiles(void *context, int64_t begin, int64_t end) {
    const block *b = context;
    const method *m = b->m;
    const ts_sweep *s = m->layer->sweep;
    for (int64_t tile = begin; tile < end; tile++) {
        corner at = corner_of(m, b->first + tile);
        const float *cells[36], *image = TS_ELEMENTS(float, m->layer->in) + at.image * s->image;
        for (int64_t i = 0, y = at.top - s->axes[1].before; i < m->span; i++, y++)
            for (int64_t j = 0, x = at.left - s->axes[2].before; j < m->span; j++, x++)
                cells[i * m->span + j] = y >= 0 && y < s->lengths[1] && x >= 0 && x < s->lengths[2]
                                             ? image + y * s->strides[1] + x * s->strides[2]
                                             : m->zeros;
        ts_winograd_tile own = tile_in(b, b->spread, m->channels, tile);
        m->layer->weights->loops->winograd_in(&own, cells);
    }
    return TS_OK;
}

static ts_status multiply_cells(void *context, int64_t begin, int64_t end) {
    const block *b = context;
    const method *m = b->m;
    for (int64_t cell = begin; cell < end; cell++)
        m->layer->weights->loops->product(&(ts_panel_product){
            b->count, m->filters, m->channels, b->spread + cell * (b->count * m->channels + SKEW),
            TS_ELEMENTS(float, m->weights) + cell * m->weights->strides[0],
            b->sums + cell * (b->count * m->filters + SKEW), m->channels, m->filters,
            .streamed = m->weights->size * 4 > CACHED_BYTES});
    return TS_OK;
}

static ts_status gather_tiles(void *context, int64_t begin, int64_t end) {
    const block *b = context;
    method *m = b->m;
    const int64_t height = m->layer->sweep->places[1], width = m->layer->sweep->places[2];
    for (int64_t tile = begin; tile < end; tile++) {
        corner at = corner_of(m, b->first + tile);
        int64_t offset = ((at.image * height + at.top) * width + at.left) * m->filters;
        ts_winograd_tile own = tile_in(b, b->sums, m->filters, tile);
        if (!m->layer->weights->loops->winograd_out(
                &own, TS_ELEMENTS(float, m->layer->out) + offset, width * m->filters,
                TS_MIN(m->side, height - at.top), TS_MIN(m->side, width - at.left),
                ts_ending_at(m->layer->ending, offset, 0)))
            m->faulty = true;
    }
    return TS_OK;
}

// Its three stages use the threads when the blocks themselves do not.
static ts_status run_block(void *context, int64_t begin, int64_t end) {
    method *m = context;
    int64_t cells = m->span * m->span, spread = cells * (m->block * m->channels + SKEW);
    ts_scratch scratch = ts_scratch_new((spread + cells * (m->block * m->filters + SKEW)) * 4);
    if (!scratch.base)
        return TS_FAILED;
    block b = {m, begin, end - begin, scratch.base, (float *)scratch.base + spread};
    ts_status status = ts_parallel_for(b.count, 4, spread_tiles, &b) ||
                               ts_parallel_for(cells, 1, multiply_cells, &b)
                           ? TS_FAILED
                           : ts_parallel_for(b.count, 4, gather_tiles, &b);
    ts_scratch_free(scratch);
    return status;
}

static bool suits(const ts_layer *layer) {
    const ts_packed *w = layer->weights;
    bool plain = w->groups == 1 && layer->in->shape.rank == 4 && w->k >= 9 * LEAST_CHANNELS &&
                 w->n >= LEAST_CHANNELS;
    for (const ts_window_axis *a = layer->sweep->axes + 1; a < layer->sweep->axes + 3; a++)
        plain &= a->size == 3 && a->stride == 1 && a->dilation == 1;
    return plain;
}

// Tiles that hang over the edge waste their share. The size of the batch plays no part, so that an
// image gives the same result in any batch.
static bool choose_side(method *m) {
    const int64_t height = m->layer->sweep->places[1], width = m->layer->sweep->places[2];
    int64_t least = 6 * height * width;
    for (int side = 2; side <= 4; side += 2) {
        int64_t down = ts_divide_up(height, side), across = ts_divide_up(width, side),
                products = down * across * (side + 2) * (side + 2);
        bool small = m->channels * m->filters * (side + 2) * (side + 2) * 4 <= 8 * CACHED_BYTES;
        if (down * across >= (small ? LEAST_TILES / 3 : LEAST_TILES) && products < least) {
            least = products;
            m->side = side;
            m->span = side + 2;
            m->down = down;
            m->across = across;
        }
    }
    return m->side > 0;
}

static ts_status run_blocks(method *m) {
    int64_t unit = m->layer->weights->loops->tile_rows, threads = ts_threads_count();
    int64_t fitting = IMAGE_BYTES / (m->span * m->span * (m->channels + m->filters) * 4);
    int64_t least = 2 * unit;
    if (m->weights->size * 4 > 4 * CACHED_BYTES)
        least = 9 * unit;
    else if (m->weights->size * 4 > CACHED_BYTES)
        least = 4 * unit;
    int64_t blocks = ts_divide_up(m->tiles, TS_MAX(fitting, least));
    bool shared_out = blocks >= threads;
    if (shared_out)
        blocks = ts_divide_up(blocks, threads) * threads;
    m->block = ts_divide_up(ts_divide_up(m->tiles, blocks), unit) * unit;
    if (shared_out)
        return ts_parallel_for(m->tiles, m->block, run_block, m);
    for (int64_t first = 0; first < m->tiles; first += m->block)
        TS_TRY(run_block(m, first, TS_MIN(first + m->block, m->tiles)));
    return TS_OK;
}

// A NaN or an infinity would spread over its whole tile, so then the plain method must start over.
ts_status ts_layer_winograd(const ts_layer *layer, ts_packed *weights, bool *done) {
    method m = {layer, .channels = layer->in->shape.dims[1], .filters = weights->n};
    if (!suits(layer) || !choose_side(&m))
        return TS_OK;
    m.tiles = layer->in->shape.dims[0] * m.down * m.across;
    TS_TRY(transform_weights(&m, weights));
    float *zeros = ts_heap_zeros((size_t)m.channels, sizeof *zeros);
    ts_status status = (m.zeros = zeros) ? run_blocks(&m) : TS_FAILED;
    free(zeros);
    *done = !m.faulty;
    return status;
}
