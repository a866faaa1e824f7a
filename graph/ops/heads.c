#include "graph/ops/heads.h"

#include <math.h>

#include "base/threads.h"
#include "tensor/core/context.h"
#include "tensor/ops/append.h"
#include "tensor/ops/attention.h"
#include "tensor/ops/call.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/matmul.h"
#include "tensor/ops/normalize.h"

const ts_tensor *ts_split_heads(ts_temps *t, const ts_tensor *x, int64_t heads) {
    if (!x || x->shape.rank == 4)
        return x;
    if (x->shape.rank != 3 || heads < 1 || x->shape.dims[2] % heads)
        return ts_fail_null("cannot split %s into %" PRId64 " heads", ts_tensor_describe(x).text,
                            heads);
    ts_tensor *split = ts_reshape(
        x, TS_SHAPE(x->shape.dims[0], x->shape.dims[1], heads, x->shape.dims[2] / heads));
    ts_tensor_replace(&split, ts_move_axis(split, 2, 1));
    return ts_temp(t, split);
}

ts_tensor *ts_merge_heads(ts_temps *t, const ts_tensor *x) {
    ts_tensor *merged = ts_move_axis(x, 1, 2);
    if (merged)
        ts_tensor_replace(&merged,
                          ts_reshape(merged, TS_SHAPE(x->shape.dims[0], x->shape.dims[2],
                                                      x->shape.dims[1] * x->shape.dims[3])));
    return ts_temp(t, merged);
}

const ts_tensor *ts_after_past(ts_temps *t, const ts_tensor *past, const ts_tensor *x) {
    past = ts_unless_empty(past);
    return past ? ts_temp(t, ts_concat((const ts_tensor *[]){past, x}, 2, 2)) : x;
}

const ts_tensor *ts_extend_past(ts_invocation *c, int output, const ts_tensor *past,
                                const ts_tensor *x) {
    if (output == TS_QUERY || !ts_gives_state(c, output))
        return ts_after_past(&c->temps, past, x);
    return ts_keep(c, ts_append(ts_unless_empty(past), x, 2));
}

typedef struct {
    const ts_tensor *x, *cosines, *sines, *result;
    bool interleaved;
} rotation;

// An axis of length 1 serves all.
static const float *row_at(const ts_tensor *x, const int64_t *index, int axes) {
    int64_t offset = 0;
    for (int i = 0; i < axes; i++)
        offset += x->shape.dims[i] > 1 ? index[i] * x->strides[i] : 0;
    return TS_ELEMENTS(float, x) + offset;
}

static ts_status rotate_tokens(void *context, int64_t begin, int64_t end) {
    const rotation *r = context;
    const int64_t *dims = r->x->shape.dims, pairs = r->cosines->shape.dims[2];
    const int64_t step = r->interleaved ? 2 : 1, partner = r->interleaved ? 1 : pairs;
    for (int64_t token = begin; token < end; token++) {
        int64_t place[] = {token / dims[2], token % dims[2]};
        const float *cosines = row_at(r->cosines, place, 2), *sines = row_at(r->sines, place, 2);
        for (int64_t head = 0; head < dims[1]; head++) {
            int64_t index[] = {place[0], head, place[1]};
            const float *in = row_at(r->x, index, 3);
            float *out = (float *)row_at(r->result, index, 3);
            for (int64_t i = 0; i < pairs; i++) {
                float a = in[i * step], b = in[i * step + partner];
                out[i * step] = a * cosines[i] - b * sines[i];
                out[i * step + partner] = a * sines[i] + b * cosines[i];
            }
            memcpy(out + 2 * pairs, in + 2 * pairs, (size_t)(dims[3] - 2 * pairs) * sizeof *out);
        }
    }
    return TS_OK;
}

static bool has_float_rows_on_host(const ts_tensor *x) {
    return ts_is_on_host(x) && x->dtype == TS_FLOAT32 && x->size > 0 && !x->deferred &&
           x->strides[x->shape.rank - 1] == 1;
}

// Whether there are angles for each token, as (batch or 1, length or 1).
static bool covers_tokens(const ts_tensor *x, const int64_t *angles) {
    return (angles[0] == 1 || angles[0] == x->shape.dims[0]) &&
           (angles[1] == 1 || angles[1] == x->shape.dims[2]);
}

static bool suits_kernel(const ts_tensor *x, const ts_tensor *cosines, const ts_tensor *sines) {
    const ts_tensor *all[] = {x, cosines, sines};
    bool suits =
        ts_device_has(ts_tensor_device(x), TS_KERNEL_ROTATE) && !ts_context.tracer &&
        ts_dtype_kind(x->dtype) == TS_KIND_FLOAT && x->shape.dims[3] <= INT32_MAX &&
        2 * ts_length_from_end(cosines, 1) <= x->shape.dims[3] &&
        ts_shape_equal(&cosines->shape, &sines->shape) &&
        memcmp(cosines->strides, sines->strides, (size_t)sines->shape.rank * sizeof(int64_t)) == 0;
    for (int i = 0; suits && i < TS_COUNT(all); i++)
        suits = all[i]->dtype == x->dtype && ts_tensor_device(all[i]) == ts_tensor_device(x) &&
                all[i]->size > 0 && all[i]->strides[all[i]->shape.rank - 1] == 1;
    return suits;
}

// From (batch or 1, length or 1, ...) to the rows of `x`.
static ts_tensor *for_each_head(ts_temps *t, const ts_tensor *per_token, const ts_tensor *x) {
    ts_shape shape = x->shape;
    shape.dims[3] = per_token->shape.rank == 3 ? per_token->shape.dims[2] : 1;
    const ts_shape *added = per_token->shape.rank == 3 ? TS_SHAPE(1) : TS_SHAPE(1, 3);
    return ts_temp(t, ts_broadcast_to(ts_temp(t, ts_expand_dims(per_token, added)), &shape));
}

// Heads that were split off a row can be merged again without a copy.
static ts_tensor *rotate_by_kernel(ts_call call) {
    static const int orders[2][4] = {{0, 1, 2, 3}, {0, 2, 1, 3}};
    const ts_tensor *x = call.in[0];
    const int *order = orders[x->strides[1] < x->strides[2]];
    return ts_call_fill(ts_tensor_new_ordered(ts_tensor_device(x), x->dtype, &x->shape, order),
                        call);
}

bool ts_rotates_at_once(const ts_tensor *x, const ts_tensor *const *tables,
                        const ts_tensor *positions) {
    return x && positions && tables[0]->shape.rank == 2 && positions->shape.rank == 2 &&
           covers_tokens(x, positions->shape.dims) && suits_kernel(x, tables[0], tables[1]);
}

ts_tensor *ts_rotate_at_once(ts_temps *t, const ts_tensor *x, const ts_tensor *const *tables,
                             const ts_tensor *positions, bool interleaved) {
    if (!positions || !(positions = for_each_head(t, positions, x)))
        return NULL;
    return ts_temp(
        t, rotate_by_kernel((ts_call){TS_KERNEL_ROTATE, .in = {x, tables[0], tables[1], positions},
                                      .parameters = &interleaved}));
}

// A tracer would not hear of the loop above.
static bool suits_one_loop(const ts_tensor *x, const ts_tensor *cosines, const ts_tensor *sines) {
    return !ts_context.tracer && ts_shape_equal(&cosines->shape, &sines->shape) &&
           has_float_rows_on_host(x) && has_float_rows_on_host(cosines) &&
           has_float_rows_on_host(sines) && covers_tokens(x, cosines->shape.dims);
}

static ts_tensor *rotate_in_one_loop(rotation r) {
    const int64_t *dims = r.x->shape.dims;
    ts_tensor *result = ts_tensor_new_like(r.x, &r.x->shape);
    if (!result)
        return NULL;
    r.result = result;
    return ts_tensor_checked(
        result, ts_parallel_for(dims[0] * dims[2], ts_grain(dims[1] * dims[3]), rotate_tokens, &r));
}

static ts_tensor *side(ts_temps *t, const ts_tensor *x, int which, int64_t pairs,
                       bool interleaved) {
    return ts_temp(t,
                   ts_slice_axis(x, -1,
                                 interleaved ? (ts_slice){which, 2 * pairs, 2}
                                             : (ts_slice){which * pairs, (which + 1) * pairs, 1}));
}

ts_tensor *ts_rotate(ts_temps *t, const ts_tensor *x, const ts_tensor *cosines,
                     const ts_tensor *sines, bool interleaved) {
    if (!x || !cosines || !sines)
        return NULL;
    if (cosines->shape.rank != 3 || 2 * cosines->shape.dims[2] > x->shape.dims[3])
        return ts_fail_null("angles of shape %s do not fit heads of shape %s",
                            ts_shape_format(&cosines->shape).text, ts_shape_format(&x->shape).text);
    if (suits_one_loop(x, cosines, sines))
        return ts_temp(t, rotate_in_one_loop((rotation){x, cosines, sines, NULL, interleaved}));
    ts_temps own = {0};
    if (suits_kernel(x, cosines, sines) && covers_tokens(x, cosines->shape.dims)) {
        ts_call call = {TS_KERNEL_ROTATE, .parameters = &interleaved,
                        .in = {x, for_each_head(&own, cosines, x), for_each_head(&own, sines, x)}};
        return ts_temp(
            t, ts_temps_end(&own, call.in[1] && call.in[2] ? rotate_by_kernel(call) : NULL));
    }
    int64_t pairs = cosines->shape.dims[2];
    cosines = ts_temp(&own, ts_expand_dims(cosines, TS_SHAPE(1)));
    sines = ts_temp(&own, ts_expand_dims(sines, TS_SHAPE(1)));
    ts_tensor *a = side(&own, x, 0, pairs, interleaved), *b = side(&own, x, 1, pairs, interleaved),
              *result = ts_copy(x);
    const ts_tensor *turned[] = {
        ts_term2(&own, TS_OP_subtract, ts_term2(&own, TS_OP_multiply, a, cosines),
                 ts_term2(&own, TS_OP_multiply, b, sines)),
        ts_term3(&own, TS_OP_multiply_add, a, sines, ts_term2(&own, TS_OP_multiply, b, cosines))};
    for (int i = 0; i < 2; i++)
        result = ts_tensor_checked(
            result, ts_copy_into(side(&own, result, i, pairs, interleaved), turned[i]));
    return ts_temp(t, ts_temps_end(&own, result));
}

ts_tensor *ts_rotate_at(ts_temps *t, const ts_tensor *x, const ts_tensor *const *tables,
                        const ts_tensor *positions, bool interleaved) {
    if (ts_rotates_at_once(x, tables, positions)) {
        positions = ts_temp(t, ts_checked_positions(positions, &tables[0]->shape, 0));
        return ts_rotate_at_once(t, x, tables, ts_term_beside(t, positions, x), interleaved);
    }
    return ts_rotate(t, x, ts_temp(t, ts_take(tables[0], positions, 0)),
                     ts_temp(t, ts_take(tables[1], positions, 0)), interleaved);
}

const ts_tensor *ts_hide(ts_temps *t, const ts_tensor *mask, const ts_tensor *visible,
                         double penalty) {
    ts_temps own = {0};
    ts_tensor *penalties = ts_term_as(
        &own, ts_term3(&own, TS_OP_where, visible, ts_term_of(&own, 0), ts_term_of(&own, penalty)),
        TS_FLOAT32);
    return ts_temp(t, ts_temps_end(&own, mask ? ts_binary(TS_OP_add, mask, penalties)
                                              : ts_tensor_retain(penalties)));
}

ts_tensor *ts_in_reach(ts_temps *t, const ts_tensor *query, const ts_tensor *key,
                       const ts_tensor *first, int64_t before, int64_t after) {
    if (!query || !key)
        return NULL;
    ts_temps own = {0};
    ts_tensor *places =
        ts_term2(&own, TS_OP_add, ts_term_count(&own, query, query->shape.dims[2], 2, 4), first);
    ts_tensor *ahead =
        ts_term2(&own, TS_OP_subtract, ts_term_count(&own, key, key->shape.dims[2], 3, 4), places);
    ts_tensor *not_early = ts_term2(&own, TS_OP_greater_equal, ahead,
                                    ts_term_integer(&own, before < 0 ? INT64_MIN : -before));
    ts_tensor *not_late = ts_term2(&own, TS_OP_less_equal, ahead,
                                   ts_term_integer(&own, after < 0 ? INT64_MAX : after));
    return ts_temp(t, ts_temps_end(&own, ts_binary(TS_OP_logical_and, not_early, not_late)));
}

// Each head of `b` serves a group of those of `a`.
static ts_tensor *grouped_product(const ts_tensor *a, const ts_tensor *b) {
    if (!a || !b)
        return NULL;
    ts_temps t = {0};
    const int64_t *d = a->shape.dims, groups = TS_MAX(b->shape.dims[1], 1);
    ts_tensor *rows =
        ts_temp(&t, ts_reshape(a, TS_SHAPE(d[0], groups, d[1] / groups * d[2], d[3])));
    return ts_temps_end(&t, ts_reshape(ts_temp(&t, ts_matmul(rows, b)),
                                       TS_SHAPE(d[0], d[1], d[2], b->shape.dims[3])));
}

// A row that may see nothing gives zeros.
static ts_tensor *probabilities(const ts_tensor *scores, const ts_tensor *sinks) {
    if (!scores)
        return NULL;
    ts_temps temps = {0}, *t = &temps;
    const int64_t *d = scores->shape.dims;
    const ts_tensor *all = scores;
    if (sinks) {
        ts_tensor *extra = ts_temp(t, ts_full(ts_tensor_device(scores), scores->dtype,
                                              TS_SHAPE(d[0], d[1], d[2], 1),
                                              ts_temp(t, ts_reshape(sinks, TS_SHAPE(-1, 1, 1)))));
        all = ts_temp(t, ts_concat((const ts_tensor *[]){scores, extra}, 2, 3));
    }
    ts_tensor *sees = ts_temp(
        t, ts_reduce(TS_REDUCE_any, ts_term2(t, TS_OP_not_equal, all, ts_term_of(t, -INFINITY)),
                     (ts_over){TS_SHAPE(3), true}, TS_NO_DTYPE));
    ts_tensor *shares = ts_temp(t, ts_narrow(ts_temp(t, ts_softmax(all, 3, false)), 3, 0, d[3]));
    return ts_temps_end(t, ts_ternary(TS_OP_where, sees, shares, ts_term_of(t, 0)));
}

ts_tensor *ts_attend(ts_temps *t, const ts_tensor *const *heads, ts_scoring how) {
    const ts_tensor *query = heads[TS_QUERY], *unused[TS_SCORE_STAGES],
                    **stages = how.stages ? how.stages : unused;
    if (!query || (how.cap <= 0 && !how.sinks && !how.stages))
        return ts_temp(t, ts_attention(query, heads[TS_KEY], heads[TS_VALUE],
                                       (ts_attention_options){how.bias, false, how.scale}));
    ts_temps own = {0};
    double scale = isnan(how.scale) ? 1 / sqrt((double)query->shape.dims[3]) : how.scale;
    query = ts_term2(&own, TS_OP_multiply, ts_term_as(&own, query, ts_dtype_computed(query->dtype)),
                     ts_term_of(&own, scale));
    stages[0] = stages[1] =
        ts_temp(t, grouped_product(query, ts_temp(&own, ts_move_axis(heads[TS_KEY], 3, 2))));
    if (how.cap > 0)
        stages[1] =
            ts_term2(t, TS_OP_multiply,
                     ts_term1(&own, TS_OP_tanh,
                              ts_term2(&own, TS_OP_divide, stages[0], ts_term_of(&own, how.cap))),
                     ts_term_of(&own, how.cap));
    stages[2] = how.bias && stages[1]
                    ? ts_term2(t, TS_OP_add, stages[1],
                               ts_temp(&own, ts_broadcast_to(how.bias, &stages[1]->shape)))
                    : stages[1];
    stages[3] = ts_temp(t, probabilities(stages[2], how.sinks));
    return ts_temp(
        t, ts_temps_end(&own, ts_cast(ts_temp(&own, grouped_product(stages[3], heads[TS_VALUE])),
                                      heads[TS_QUERY]->dtype)));
}
