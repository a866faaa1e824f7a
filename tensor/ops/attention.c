#include "tensor/ops/attention.h"

#include <math.h>

#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"
#include "tensor/ops/reduce.h"
#include "tensor/ops/view.h"

enum { SCORES_AT_ONCE = 4 << 20 };

typedef struct {
    const ts_tensor *query, *keys_transposed, *value, *mask;
    bool causal;
    int64_t past;
} operands;

static bool serves_groups(const ts_tensor *x, int64_t heads) {
    return ts_length_from_end(x, 3) > 1 && ts_length_from_end(x, 3) < heads &&
           heads % ts_length_from_end(x, 3) == 0;
}

// Repeats each head of keys or values for the query heads that share it.
static ts_tensor *match_heads(const ts_tensor *x, int64_t heads, ts_dtype dtype) {
    int64_t own = ts_length_from_end(x, 3);
    if (!serves_groups(x, heads))
        return ts_cast(x, dtype);
    ts_temps t = {0};
    ts_tensor *sources = ts_temp(&t, ts_positions(ts_tensor_device(x), heads));
    sources = ts_temp(&t, ts_with_integer(TS_OP_floor_divide, sources, heads / own));
    return ts_temps_end(&t, ts_take(ts_temp(&t, ts_cast(x, dtype)), sources, -3));
}

static ts_tensor *hide(ts_temps *t, const ts_tensor *scores, const ts_tensor *visible) {
    return ts_temp(t,
                   ts_ternary(TS_OP_where, visible, scores, ts_temp(t, ts_weak_float(-INFINITY))));
}

static ts_tensor *not_later(ts_temps *t, ts_device *device, int64_t start, int64_t count,
                            int64_t keys) {
    ts_tensor *own =
        ts_temp(t, ts_with_integer(TS_OP_add, ts_temp(t, ts_positions(device, count)), start));
    return ts_temp(t, ts_binary(TS_OP_less_equal, ts_temp(t, ts_positions(device, keys)),
                                ts_temp(t, ts_reshape(own, TS_SHAPE(count, 1)))));
}

static ts_tensor *attend(const operands *o, int64_t start, int64_t count) {
    ts_temps t = {0};
    int64_t keys = ts_length_from_end(o->value, 2);
    ts_tensor *scores = ts_temp(
        &t, ts_matmul(ts_temp(&t, ts_narrow(o->query, -2, start, count)), o->keys_transposed));
    const ts_tensor *mask = o->mask;
    if (mask && ts_length_from_end(mask, 2) > 1)
        mask = ts_temp(&t, ts_narrow(mask, -2, start, count));
    if (o->mask)
        scores = o->mask->dtype == TS_BOOL ? hide(&t, scores, mask)
                                           : ts_temp(&t, ts_binary(TS_OP_add, scores, mask));
    if (o->causal)
        scores = hide(&t, scores,
                      not_later(&t, ts_tensor_device(o->query), o->past + start, count, keys));
    ts_tensor *result =
        ts_temp(&t, ts_matmul(ts_temp(&t, ts_softmax(scores, -1, false)), o->value));
    if (!o->mask || keys == 0)
        return ts_temps_end(&t, ts_tensor_retain(result));
    ts_tensor *best =
        ts_temp(&t, ts_reduce(TS_REDUCE_max, scores, (ts_over){TS_SHAPE(-1), true}, TS_NO_DTYPE));
    return ts_temps_end(&t, ts_ternary(TS_OP_where,
                                       ts_temp(&t, ts_with_float(TS_OP_equal, best, -INFINITY)),
                                       ts_temp(&t, ts_weak_integer(0)), result));
}

// Writes a block of results into *out, which the first block's shape lets it make.
static ts_status attend_into(const operands *o, int64_t start, int64_t count, ts_dtype dtype,
                             ts_tensor **out) {
    ts_temps t = {0};
    ts_tensor *block = ts_temp(&t, attend(o, start, count));
    if (block && !*out) {
        ts_shape shape = block->shape;
        shape.dims[shape.rank - 2] = ts_length_from_end(o->query, 2);
        *out = ts_tensor_new(ts_tensor_device(block), dtype, &shape);
    }
    return ts_temps_end_status(&t,
                               ts_copy_into(ts_temp(&t, ts_narrow(*out, -2, start, count)), block));
}

static ts_status check(const ts_tensor *const *in, const ts_tensor *mask, ts_dtype *dtype) {
    TS_TRY(ts_result_dtype(in, 3, dtype));
    bool fits = ts_dtype_kind(*dtype) == TS_KIND_FLOAT &&
                ts_length_from_end(in[0], 1) == ts_length_from_end(in[1], 1) &&
                ts_length_from_end(in[1], 2) == ts_length_from_end(in[2], 2);
    if (!fits || in[0]->shape.rank < 2 || in[1]->shape.rank < 2 || in[2]->shape.rank < 2)
        return ts_fail("needs floats shaped (..., queries, depth), (..., keys, depth) and (..., "
                       "keys, width), not %s, %s and %s",
                       ts_tensor_describe(in[0]).text, ts_tensor_describe(in[1]).text,
                       ts_tensor_describe(in[2]).text);
    if (mask && ((ts_length_from_end(mask, 2) != 1 &&
                  ts_length_from_end(mask, 2) != ts_length_from_end(in[0], 2)) ||
                 ts_dtype_is_integer(mask->dtype)))
        return ts_fail("the mask must be bool or floats, with a row for each query of %s, not %s",
                       ts_shape_format(&in[0]->shape).text, ts_tensor_describe(mask).text);
    return mask ? ts_dtype_require_real(mask->dtype) : TS_OK;
}

static ts_status broadcast_batch(ts_shape *batch, const ts_tensor *x, bool grouped) {
    ts_shape own = x->shape;
    own.rank = TS_MAX(own.rank - 2, 0);
    if (grouped)
        own.dims[own.rank - 1] = 1;
    return ts_shape_broadcast(batch, &own);
}

// `in` holds the query, the key, the value and the mask.
static ts_tensor *attend_by_kernel(const ts_tensor *const *in, ts_attention_options options) {
    ts_shape batch = {0};
    int count = options.mask ? 4 : 3;
    for (int i = 0; i < count; i++)
        if (!in[i] || broadcast_batch(&batch, in[i],
                                      i < 3 && serves_groups(in[i], ts_length_from_end(in[0], 3))))
            return NULL;
    ts_temps t = {0};
    ts_call call = {TS_KERNEL_ATTENTION, .parameters = &options};
    for (int i = 0; i < count; i++) {
        ts_shape shape = i < 3 ? ts_shape_of_matrices(batch, ts_length_from_end(in[i], 2),
                                                      ts_length_from_end(in[i], 1))
                               : ts_shape_of_matrices(batch, ts_length_from_end(in[0], 2),
                                                      ts_length_from_end(in[1], 2));
        if (i < 3 && serves_groups(in[i], ts_length_from_end(in[0], 3)))
            shape.dims[shape.rank - 3] = ts_length_from_end(in[i], 3);
        if (!(call.in[i] = ts_temp(&t, ts_broadcast_to(in[i], &shape))))
            return ts_temps_end(&t, NULL);
    }
    ts_shape shape =
        ts_shape_of_matrices(batch, ts_length_from_end(in[0], 2), ts_length_from_end(in[2], 1));
    return ts_temps_end(&t, ts_call_fill(ts_tensor_new_like(in[0], &shape), call));
}

static ts_tensor *attend_at_once(const ts_tensor *query, const ts_tensor *key,
                                 const ts_tensor *value, ts_attention_options options,
                                 ts_dtype dtype) {
    ts_temps t = {0};
    ts_dtype working = ts_device_dtype(ts_tensor_device(query), TS_KERNEL_ATTENTION, dtype);
    const ts_tensor *in[] = {ts_temp(&t, ts_cast(query, working)),
                             ts_temp(&t, ts_cast(key, working)),
                             ts_temp(&t, ts_cast(value, working)), options.mask};
    if (options.mask && options.mask->dtype != TS_BOOL && options.mask->dtype != working)
        in[3] = ts_temp(&t, ts_cast(options.mask, ts_dtype_computed(working)));
    return ts_temps_end(&t, ts_cast(ts_temp(&t, attend_by_kernel(in, options)), dtype));
}

static ts_tensor *attention(const ts_tensor *query, const ts_tensor *key, const ts_tensor *value,
                            ts_attention_options options) {
    ts_dtype dtype;
    if (!query || !key || !value ||
        check((const ts_tensor *[]){query, key, value}, options.mask, &dtype))
        return NULL;
    if (isnan(options.scale))
        options.scale = 1 / sqrt((double)ts_length_from_end(query, 1));
    if (ts_tensor_device(query) == &ts_cpu
            ? dtype != TS_FLOAT64 && query->size && value->size
            : ts_device_has(ts_tensor_device(query), TS_KERNEL_ATTENTION))
        return attend_at_once(query, key, value, options, dtype);
    ts_temps t = {0};
    ts_dtype working = ts_dtype_computed(dtype);
    int64_t heads = ts_length_from_end(query, 3), length = ts_length_from_end(query, 2);
    operands o = {ts_temp(&t, ts_with_float(TS_OP_multiply, ts_temp(&t, ts_cast(query, working)),
                                            options.scale)),
                  ts_temp(&t, ts_move_axis(ts_temp(&t, match_heads(key, heads, working)), -1, -2)),
                  ts_temp(&t, match_heads(value, heads, working)),
                  options.mask,
                  options.causal,
                  options.past};
    if (!o.query || !o.keys_transposed || !o.value)
        return ts_temps_end(&t, NULL);
    int64_t batches = TS_MAX(ts_shape_span(&query->shape, 0, query->shape.rank - 2), 1);
    int64_t block = TS_MAX(SCORES_AT_ONCE / batches / TS_MAX(ts_length_from_end(key, 2), 1), 48),
            start = 0;
    ts_tensor *out = NULL;
    do {
        ts_status status = attend_into(&o, start, TS_MIN(block, length - start), dtype, &out);
        out = ts_tensor_checked(out, status);
    } while (out && (start += block) < length);
    return ts_temps_end(&t, out);
}

ts_tensor *ts_attention(const ts_tensor *query, const ts_tensor *key, const ts_tensor *value,
                        ts_attention_options options) {
    return TS_OPERATION(
        attention(query, key, value, options), "attention",
        TS_INPUTS(query, key, value, options.mask),
        TS_SETTINGS(TS_FLAG("causal", options.causal), TS_NUMBER("scale", options.scale)));
}
