#include "graph/ops/heads.h"

#include "tensor/gather.h"
#include "tensor/join.h"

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
    return past ? ts_temp(t, ts_concat((const ts_tensor *[]){past, x}, 2, 2)) : x;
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
    ts_temps own = {0};
    int64_t pairs = cosines->shape.dims[2];
    cosines = ts_temp(&own, ts_expand_dims(cosines, TS_SHAPE(1))),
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
                                    ts_term_whole(&own, before < 0 ? INT64_MIN : -before));
    ts_tensor *not_late =
        ts_term2(&own, TS_OP_less_equal, ahead, ts_term_whole(&own, after < 0 ? INT64_MAX : after));
    return ts_temp(t, ts_temps_end(&own, ts_binary(TS_OP_logical_and, not_early, not_late)));
}
