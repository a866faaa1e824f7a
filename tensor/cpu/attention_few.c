// Attention as in decoding, where a few queries meet a long cache. The time goes into reading that,
// so it is read once, where it lies, for all the query heads that share it.
//
// There may be fewer such groups than threads, so the keys are cut into chunks. Each chunk has a
// softmax of its own, from its own largest score. They are merged by scaling each to the largest of
// all.
#include "tensor/cpu/attention_few.h"

#include <string.h>

#include "base/threads.h"
#include "tensor/cpu/packed/weights.h"

enum { CHUNK = 128 };

// For one query and one chunk, before the weighted sum of its values.
enum { LARGEST, TOTAL, SUMS };

typedef struct {
    const ts_call *call;
    const ts_attention_options *options;
    const ts_layer_loops *loops;
    int64_t queries, keys, depth, width;
    int64_t group, chunks; // heads that share keys; chunks of those
    float *partials;       // (heads, queries, chunks, SUMS + width)
} attention;

static ts_plane operand(const attention *a, int which, int64_t head) {
    const ts_tensor *x = a->call->in[which];
    return x ? ts_head_matrix(x, &a->call->out[0]->shape, head) : (ts_plane){0};
}

// Rows are counted over all heads and their queries.
static float *partial_of(const attention *a, int64_t row, int64_t chunk) {
    return a->partials + (row * a->chunks + chunk) * (SUMS + a->width);
}

static void weigh(const attention *a, int64_t row, int64_t chunk, int64_t count, float *scores) {
    int64_t query = row % a->queries;
    int64_t first = chunk * CHUNK;
    int64_t seen = TS_MAX(ts_keys_seen(a->options, query, first + count) - first, 0);
    ts_plane mask = operand(a, TS_IN_MASK, row / a->queries);
    if (mask.data)
        mask.data += first * mask.stride;
    float spare[CHUNK];
    float *partial = partial_of(a, row, chunk);
    partial[TOTAL] = a->loops->weigh_scores(scores, ts_mask_row(mask, query, seen, spare, scores),
                                            seen, (float)a->options->scale, &partial[LARGEST]);
    memset(scores + seen, 0, (size_t)(count - seen) * sizeof *scores);
}

static void attend_rows(const attention *a, int64_t first_row, int64_t rows, int64_t chunk) {
    ts_plane keys = operand(a, TS_IN_KEY, first_row / a->queries);
    ts_plane values = operand(a, TS_IN_VALUE, first_row / a->queries);
    _Alignas(64) float scores[TS_CHUNK_QUERIES * CHUNK];
    ts_key_chunk c = {.rows = rows,
                      .count = TS_MIN(CHUNK, a->keys - chunk * CHUNK),
                      .depth = a->depth,
                      .width = a->width,
                      .keys = (const float *)(void *)(keys.data + chunk * CHUNK * keys.row_stride),
                      .values =
                          (const float *)(void *)(values.data + chunk * CHUNK * values.row_stride),
                      .key_row = keys.row_stride / (int64_t)sizeof(float),
                      .value_row = values.row_stride / (int64_t)sizeof(float),
                      .scores = scores,
                      .score_row = CHUNK};
    for (int64_t i = 0; i < rows; i++) {
        int64_t row = first_row + i;
        ts_plane head = operand(a, TS_IN_QUERY, row / a->queries);
        c.queries[i] = (const float *)(void *)(head.data + row % a->queries * head.row_stride);
        c.sums[i] = partial_of(a, row, chunk) + SUMS;
    }
    a->loops->score_keys(&c);
    for (int64_t i = 0; i < rows; i++)
        weigh(a, first_row + i, chunk, c.count, scores + i * CHUNK);
    a->loops->sum_values(&c);
}

static ts_status attend_chunks(void *context, int64_t begin, int64_t end) {
    const attention *a = context;
    int64_t rows = a->group * a->queries;
    for (int64_t task = begin; task < end; task++)
        for (int64_t i = 0; i < rows; i += TS_CHUNK_QUERIES)
            attend_rows(a, task / a->chunks * rows + i, TS_MIN(TS_CHUNK_QUERIES, rows - i),
                        task % a->chunks);
    return TS_OK;
}

static void merge_row(const attention *a, int64_t row, float *out) {
    float largest = -INFINITY;
    for (int64_t chunk = 0; chunk < a->chunks; chunk++)
        largest = TS_MAX(largest, partial_of(a, row, chunk)[LARGEST]);
    float total = 0;
    memset(out, 0, (size_t)a->width * sizeof *out);
    for (int64_t chunk = 0; chunk < a->chunks; chunk++) {
        const float *partial = partial_of(a, row, chunk);
        float share = partial[LARGEST] == largest ? 1 : expf(partial[LARGEST] - largest);
        total += share * partial[TOTAL];
        a->loops->add_scaled_row(out, partial + SUMS, a->width, share);
    }
    if (ts_gives_zeros(a->options, total))
        memset(out, 0, (size_t)a->width * sizeof *out);
    else
        a->loops->scale_row(out, a->width, 1 / total);
}

static ts_status merge_rows(void *context, int64_t begin, int64_t end) {
    const attention *a = context;
    for (int64_t row = begin; row < end; row++)
        merge_row(a, row, TS_ELEMENTS(float, a->call->out[0]) + row * a->width);
    return TS_OK;
}

// How many heads in a row of the result read the same matrix of `x`.
static int64_t sharers(const ts_tensor *x, const ts_tensor *out) {
    int axis = out->shape.rank - 3;
    if (axis < 0)
        return 1;
    return x->strides[axis] == 0 ? out->shape.dims[axis]
                                 : out->shape.dims[axis] / x->shape.dims[axis];
}

ts_status ts_cpu_attend_few(const ts_call *call) {
    const ts_loops *loops = ts_cpu_loops();
    if (!loops)
        return TS_FAILED;
    const ts_tensor *out = call->out[0], *key = call->in[TS_IN_KEY];
    attention a = {.call = call,
                   .options = call->parameters,
                   .loops = &loops->layers,
                   .queries = ts_length_from_end(out, 2),
                   .keys = ts_length_from_end(key, 2),
                   .depth = ts_length_from_end(key, 1),
                   .width = ts_length_from_end(out, 1),
                   .group = sharers(key, out)};
    if (a.group != sharers(call->in[TS_IN_VALUE], out))
        a.group = 1;
    a.keys = ts_keys_seen(a.options, a.queries - 1, a.keys);
    a.chunks = ts_divide_up(a.keys, CHUNK);

    int64_t rows = out->size / a.width;
    ts_scratch scratch =
        ts_scratch_new(rows * a.chunks * (SUMS + a.width) * (int64_t)sizeof(float));
    if (!scratch.base)
        return TS_FAILED;
    a.partials = scratch.base;
    int64_t cost = 2 * TS_MIN(a.keys, CHUNK) * (a.depth + a.width);
    ts_status status =
        ts_parallel_for(rows / (a.group * a.queries) * a.chunks, ts_grain(cost), attend_chunks, &a);
    if (status == TS_OK)
        status = ts_parallel_for(rows, ts_grain(a.chunks * a.width), merge_rows, &a);
    ts_scratch_free(scratch);
    return status;
}
