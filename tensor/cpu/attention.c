// Attention in float32. A head's keys and values are packed once; then a few queries at a time get
// their scores, which never leave the cache.
#include "tensor/ops/attention.h"

#include <math.h>
#include <string.h>

#include "base/threads.h"
#include "tensor/cpu/attention_few.h"
#include "tensor/cpu/kernels.h"
#include "tensor/cpu/packed/weights.h"
#include "tensor/cpu/plane.h"

enum { FEW_QUERIES = 4, BLOCK = 48, ROW_UNIT = 64, MOST_QUERIES = 768 };

typedef struct {
    const ts_call *call;
    const ts_attention_options *options;
    const ts_loops *loops;
    int64_t queries, keys, depth, width;
    int64_t row, pieces, piece; // a row of scores, padded; and how each head's queries are cut
    bool packs;
} attention;

typedef struct {
    ts_plane operands[4];
    float *out, *keys, *values, *queries, *scores, *mask;
} head;

static ts_plane transposed(ts_plane p) {
    return (ts_plane){p.data, p.stride, p.row_stride, p.dtype};
}

static int64_t panel_room(const attention *a, int64_t k, int64_t n) {
    return a->packs ? k * ts_divide_up(n, a->loops->layers.panel) * a->loops->layers.panel : 0;
}

static void pack(const attention *a, float *panels, ts_plane from, int64_t k, int64_t n) {
    const int64_t panel = a->loops->layers.panel;
    for (int64_t j = 0; j < n; j += panel, from.data += panel * from.stride) {
        if (n - j < panel)
            memset(panels + j * k, 0, (size_t)(k * panel) * sizeof *panels);
        a->loops->move(&(ts_plane){(char *)(panels + j * k), panel * 4, 4, TS_FLOAT32}, &from, k,
                       TS_MIN(panel, n - j));
    }
}

static ts_status multiply(const attention *a, ts_panel_product p, ts_plane b) {
    if (a->packs)
        a->loops->layers.product(&p);
    return a->packs ? TS_OK
                    : a->loops->gemm[TS_FLOAT32]->run(&(ts_gemm){p.m, p.n, p.k, p.a, b.data, p.c,
                                                                 p.a_row, 1, b.row_stride / 4,
                                                                 b.stride / 4, p.c_row, true});
}

// Turns a row of scores into weights, and gives what their results must be multiplied by.
static float weigh(const attention *a, const head *h, float *row, int64_t query, int64_t keys) {
    int64_t seen = ts_keys_seen(a->options, query, keys);
    const float *mask = ts_mask_row(h->operands[TS_IN_MASK], query, seen, h->mask, row);
    float largest;
    float total =
        a->loops->layers.weigh_scores(row, mask, seen, (float)a->options->scale, &largest);
    bool zeros = ts_gives_zeros(a->options, total);
    seen = zeros ? 0 : seen;
    memset(row + seen, 0, (size_t)(keys - seen) * sizeof *row);
    return zeros ? 0 : 1 / total;
}

// Only the first `seen` values have weights. Their panels are as long as all, so each goes by
// itself.
static ts_status sum_values(const attention *a, const head *h, int64_t count, int64_t seen,
                            float *out) {
    int64_t columns = a->packs && seen < a->keys ? a->loops->layers.panel : a->width;
    for (int64_t j = 0; j < a->width; j += columns)
        TS_TRY(multiply(a,
                        (ts_panel_product){count, TS_MIN(columns, a->width - j), seen, h->scores,
                                           h->values + j * a->keys, out + j, a->row, a->width},
                        h->operands[TS_IN_VALUE]));
    return TS_OK;
}

static ts_status attend(const attention *a, const head *h, int64_t first, int64_t count) {
    ts_plane queries = h->operands[TS_IN_QUERY],
             dense = ts_plane_dense(h->queries, TS_FLOAT32, a->depth);
    queries.data += first * queries.row_stride;
    a->loops->move(&dense, &queries, count, a->depth);
    int64_t seen = ts_keys_seen(a->options, first + count - 1, a->keys);
    TS_TRY(multiply(
        a,
        (ts_panel_product){count, seen, a->depth, h->queries, h->keys, h->scores, a->depth, a->row},
        transposed(h->operands[TS_IN_KEY])));
    float shares[BLOCK], *out = h->out + first * a->width;
    for (int64_t i = 0; i < count; i++)
        shares[i] = weigh(a, h, h->scores + i * a->row, first + i, seen);
    TS_TRY(sum_values(a, h, count, seen, out));
    for (int64_t i = 0; i < count; i++)
        a->loops->layers.scale_row(out + i * a->width, a->width, shares[i]);
    return TS_OK;
}

static ts_status run_piece(const attention *a, head h, int64_t task) {
    const ts_tensor *out = a->call->out[0];
    int64_t index = task / a->pieces, first = task % a->pieces * a->piece,
            end = TS_MIN(first + a->piece, a->queries);
    for (int i = TS_IN_QUERY; i <= TS_IN_MASK && a->call->in[i]; i++)
        h.operands[i] = ts_head_matrix(a->call->in[i], &out->shape, index);
    h.out = TS_ELEMENTS(float, out) + index * a->queries * a->width;
    if (a->packs) {
        pack(a, h.keys, transposed(h.operands[TS_IN_KEY]), a->depth, a->keys);
        pack(a, h.values, h.operands[TS_IN_VALUE], a->keys, a->width);
    }
    for (; first < end; first += BLOCK)
        TS_TRY(attend(a, &h, first, TS_MIN(BLOCK, end - first)));
    return TS_OK;
}

static ts_status run_pieces(void *context, int64_t begin, int64_t end) {
    const attention *a = context;
    int64_t rows = TS_MIN(BLOCK, a->queries), keys = panel_room(a, a->depth, a->keys),
            values = panel_room(a, a->keys, a->width);
    ts_scratch scratch =
        ts_scratch_new((keys + values + (rows + 1) * a->row + rows * a->depth) * 4);
    if (!scratch.base)
        return TS_FAILED;
    head h = {.keys = scratch.base};
    h.values = h.keys + keys;
    h.scores = h.values + values;
    h.mask = h.scores + rows * a->row;
    h.queries = h.mask + a->row;
    ts_status status = TS_OK;
    for (int64_t task = begin; task < end && status == TS_OK; task++)
        status = run_piece(a, h, task);
    ts_scratch_free(scratch);
    return status;
}

static bool has_adjacent_rows(const ts_call *call) {
    for (int i = TS_IN_QUERY; i <= TS_IN_VALUE; i++)
        if (call->in[i]->strides[call->in[i]->shape.rank - 1] != 1)
            return false;
    return true;
}

ts_status ts_cpu_attention(const ts_call *call) {
    if (ts_length_from_end(call->out[0], 2) <= FEW_QUERIES && has_adjacent_rows(call))
        return ts_cpu_attend_few(call);
    const ts_shape *out = &call->out[0]->shape, *key = &call->in[TS_IN_KEY]->shape;
    int last = out->rank - 1;
    attention a = {call,
                   call->parameters,
                   ts_cpu_loops(),
                   out->dims[last - 1],
                   key->dims[last - 1],
                   key->dims[last],
                   out->dims[last]};
    if (!a.loops)
        return TS_FAILED;
    int64_t heads = ts_shape_span(out, 0, last - 1);
    a.packs = a.queries > FEW_QUERIES;
    a.row = ts_divide_up(a.keys, ROW_UNIT) * ROW_UNIT + 16; // off the cache's own period
    a.pieces =
        TS_MAX(ts_divide_up(a.queries, MOST_QUERIES), ts_divide_up(2L * ts_threads_count(), heads));
    a.piece = ts_divide_up(ts_divide_up(a.queries, a.pieces), BLOCK) * BLOCK;
    a.pieces = ts_divide_up(a.queries, a.piece);
    return ts_parallel_for(
        heads * a.pieces,
        ts_grain(ts_divide_up(TS_MIN(a.piece, a.queries), 8) * a.keys * (a.depth + a.width)),
        run_pieces, &a);
}
