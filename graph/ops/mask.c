// Operators that make a mask, or select by one.
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/join.h"
#include "tensor/ops/reduce.h"

// How far each element of the matrices of `x` lies above the main diagonal.
static ts_tensor *above_diagonal(ts_invocation *c, const ts_tensor *x) {
    if (x->shape.rank < 2)
        return ts_fail_null("it needs a matrix");
    const int64_t *sides = x->shape.dims + x->shape.rank - 2;
    return ts_term2(&c->temps, TS_OP_subtract, ts_term_count(&c->temps, x, sides[1], 1, 2),
                    ts_term_count(&c->temps, x, sides[0], 0, 2));
}

static ts_tensor *triangle(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    ts_op side = ts_attribute_int(c, "upper", 1) ? TS_OP_greater_equal : TS_OP_less_equal;
    ts_tensor *kept =
        ts_keep(c, ts_with_integer(side, above_diagonal(c, x), ts_input_int(c, 1, 0)));
    return ts_ternary(TS_OP_where, kept, x,
                      ts_keep(c, ts_zeros(ts_tensor_device(x), x->dtype, TS_SCALAR_SHAPE)));
}

static ts_tensor *eye_like(ts_invocation *c) {
    ts_dtype dtype = ts_attribute_dtype(c, "dtype", c->in[0]->dtype);
    return ts_cast(ts_keep(c, ts_with_integer(TS_OP_equal, above_diagonal(c, c->in[0]),
                                              ts_attribute_int(c, "k", 0))),
                   dtype);
}

// Before opset 13, all the axes from `axis` on count as one.
static ts_tensor *hardmax(ts_invocation *c) {
    const ts_tensor *x = c->in[0];
    const ts_shape *shape = &x->shape;
    int axis;
    if (ts_shape_axis(shape, ts_attribute_int(c, "axis", c->opset < 13 ? 1 : -1), &axis))
        return NULL;
    if (x->size == 0)
        return ts_tensor_retain(x);
    if (c->opset < 13 && !(x = ts_term_matrix(&c->temps, x, axis)))
        return NULL;
    axis = c->opset < 13 ? 1 : axis;
    ts_tensor *best = ts_keep(c, ts_extreme_position(x, axis, true, true));
    ts_tensor *hits =
        ts_term2(&c->temps, TS_OP_equal, best,
                 ts_term_count(&c->temps, x, x->shape.dims[axis], axis, x->shape.rank));
    return ts_reshape(ts_term_as(&c->temps, hits, x->dtype), shape);
}

static ts_tensor *one_hot(ts_invocation *c) {
    ts_temps *t = &c->temps;
    int64_t depth = ts_input_int(c, 1, 0), given = ts_attribute_int(c, "axis", -1);
    ts_tensor *indices =
        ts_keep(c, ts_expand_dims(ts_term_as(t, c->in[0], TS_INT64), TS_SHAPE(given)));
    int axis;
    if (!indices || ts_shape_axis(&indices->shape, given, &axis))
        return NULL;
    if (c->opset >= 11)
        indices =
            ts_term3(t, TS_OP_multiply_add, ts_term2(t, TS_OP_less, indices, ts_term_integer(t, 0)),
                     ts_term_integer(t, depth), indices);
    ts_tensor *hits = ts_term2(t, TS_OP_equal, indices,
                               ts_term_count(t, indices, depth, axis, c->in[0]->shape.rank + 1));
    return ts_take(c->in[2], ts_term_as(t, hits, TS_INT64), 0);
}

static ts_tensor *nonzero(ts_invocation *c) {
    const ts_tensor *x = c->in[0]->shape.rank ? c->in[0] : ts_keep(c, ts_flatten(c->in[0]));
    ts_tensor *coordinates[TS_MAX_RANK] = {0};
    ts_status status = x ? ts_nonzero(x, coordinates) : TS_FAILED;
    const ts_tensor *rows[TS_MAX_RANK];
    for (int i = 0; x && i < x->shape.rank; i++)
        rows[i] = ts_keep(c, ts_expand_dims(ts_keep(c, coordinates[i]), TS_SHAPE(0)));
    return status ? NULL
                  : ts_narrow(ts_keep(c, ts_concat(rows, x->shape.rank, 0)), 0, 0,
                              c->in[0]->shape.rank);
}

static ts_tensor *compress(ts_invocation *c) {
    bool along = ts_attribute(c, "axis", TS_ATTRIBUTE_INT);
    return ts_take(along ? c->in[0] : ts_keep(c, ts_flatten(c->in[0])),
                   ts_keep(c, ts_flat_nonzero(c->in[1])), ts_attribute_int(c, "axis", 0));
}

const ts_operator ts_mask_operators[] = {
    {"Compress", 9, 2, 2, compress, .data_inputs = 1},
    {"EyeLike", 9, 1, 1, eye_like},
    {"Hardmax", 1, 1, 1, hardmax},
    {"NonZero", 9, 1, 1, nonzero},
    {"OneHot", 9, 3, 3, one_hot},
    {"Trilu", 14, 1, 2, triangle, .data_inputs = 1},
    {"com.microsoft.Trilu", 1, 1, 2, triangle, .data_inputs = 1},
    {0}};
