// Matrix products.
#include "tensor/ops/matmul.h"

#include "graph/ops/fused.h"
#include "graph/ops/operator.h"
#include "graph/ops/terms.h"
#include "tensor/ops/gather.h"
#include "tensor/ops/linalg.h"
#include "tensor/ops/map.h"
#include "tensor/ops/view.h"

static ts_finish finish_of(const ts_invocation *c) {
    return (ts_finish){ts_input(c, TS_LAYER_BIAS), ts_input(c, TS_LAYER_ADDEND),
                       c->fusion.activation};
}

static ts_tensor *matmul(ts_invocation *c) {
    bool is_by_rows = c->in[1]->shape.rank == 2 && !ts_input(c, TS_LAYER_ADDEND);
    const ts_tensor *x = is_by_rows ? ts_rows_wanted(c) : c->in[0];
    return c->fusion.packed ? ts_packed_product(x, c->fusion.packed, finish_of(c))
                            : ts_finish_apart(ts_matmul(x, c->in[1]), finish_of(c));
}

static const ts_tensor *matrix(ts_invocation *c, int index, const char *transposed) {
    const ts_tensor *x = c->in[index];
    if (x->shape.rank != 2 && (index > 0 || c->opset < 29))
        ts_refuse(c, "input %d must be a matrix", index);
    return ts_attribute_int(c, transposed, 0) && x->shape.rank > 1
               ? ts_keep(c, ts_move_axis(x, -1, -2))
               : x;
}

static const ts_tensor *scaled(ts_invocation *c, const ts_tensor *x, double factor) {
    return factor == 1 ? x : ts_keep(c, ts_with_float(TS_OP_multiply, x, factor));
}

static ts_tensor *gemm(ts_invocation *c) {
    const ts_tensor *a = matrix(c, 0, "transA"), *b = matrix(c, 1, "transB"),
                    *addend = ts_input(c, 2);
    double alpha = ts_attribute_float(c, "alpha", 1), beta = ts_attribute_float(c, "beta", 1);
    if (c->opset < 7)
        ts_attribute_int(c, "broadcast", 0); // it always does
    if (c->fusion.packed)
        return ts_packed_product(a, c->fusion.packed, finish_of(c));
    const ts_tensor *y = scaled(c, ts_keep(c, ts_matmul(a, b)), alpha);
    if (y && addend && beta != 0)
        y = ts_keep(c, ts_binary(TS_OP_add, y,
                                 ts_keep(c, ts_broadcast_to(scaled(c, addend, beta), &y->shape))));
    return ts_finish_apart(ts_cast(y, c->in[0]->dtype),
                           (ts_finish){NULL, ts_input(c, TS_LAYER_ADDEND), c->fusion.activation});
}

static ts_tensor *fused_gemm(ts_invocation *c) {
    return ts_activate_product(c, ts_keep(c, gemm(c)));
}

// All the rows that chose a group go through its weights together.
static ts_status multiply_group(ts_invocation *c, const ts_tensor *weights,
                                const ts_tensor *choices, int64_t group, const ts_tensor *out) {
    ts_temps temps = {0}, *t = &temps;
    ts_tensor *places =
        ts_temp(t, ts_flat_nonzero(ts_term2(t, TS_OP_equal, choices, ts_term_integer(t, group))));
    ts_tensor *rows = ts_temp(t, ts_take(c->in[0],
                                         ts_term2(t, TS_OP_floor_divide, places,
                                                  ts_term_integer(t, choices->shape.dims[1])),
                                         0));
    ts_tensor *y = ts_temp(t, ts_matmul(rows, ts_term_at(t, weights, 0, group)));
    if (ts_input(c, 3))
        y = ts_term2(t, TS_OP_add, y, ts_term_beside(t, ts_term_at(t, c->in[3], 0, group), y));
    return ts_temps_end_status(t, ts_put_along_axis(ts_term_matrix(t, out, 2),
                                                    ts_temp(t, ts_expand_dims(places, TS_SHAPE(1))),
                                                    y, 0, TS_OVERWRITE));
}

static ts_tensor *grouped_matmul(ts_invocation *c) {
    const ts_tensor *weights =
        ts_attribute_int(c, "transB", 0) ? ts_keep(c, ts_move_axis(c->in[1], -1, -2)) : c->in[1];
    const ts_tensor *choices = ts_term_host(&c->temps, c->in[2], TS_INT64);
    int64_t least, most;
    if (!weights || !choices || ts_integer_range(choices, &least, &most))
        return NULL;
    if (weights->shape.rank != 3 || choices->shape.rank != 2 || least < 0 ||
        most >= weights->shape.dims[0])
        return ts_fail_null("it needs a stack of weights, and a matrix of choices among them");
    ts_tensor *out = ts_tensor_new_like(
        c->in[0], TS_SHAPE(choices->shape.dims[0], choices->shape.dims[1], weights->shape.dims[2]));
    for (int64_t group = least; out && group <= most; group++)
        out = ts_tensor_checked(out, multiply_group(c, weights, choices, group, out));
    return out;
}

static ts_tensor *einsum(ts_invocation *c) {
    return ts_einsum(ts_attribute_string(c, "equation", ""), c->in, c->input_count);
}

static ts_tensor *determinant(ts_invocation *c) {
    ts_tensor *parts[TS_CALL_OUTPUTS];
    if (ts_factorize(TS_LOG_DETERMINANT, ts_keep(c, ts_cast(c->in[0], TS_FLOAT64)), TS_VALUES_ONLY,
                     parts))
        return NULL;
    ts_tensor *sign = ts_keep(c, parts[0]),
              *magnitude = ts_keep(c, ts_unary(TS_OP_exp, ts_keep(c, parts[1])));
    return ts_cast(ts_keep(c, ts_binary(TS_OP_multiply, sign, magnitude)), c->in[0]->dtype);
}

const ts_operator ts_matmul_operators[] = {
    {"Det", 11, 1, 1, determinant},
    {"Einsum", 12, 1, TS_MANY, einsum},
    {"Gemm", 1, 2, 3, gemm},
    {"GroupedMatMul", 29, 3, 4, grouped_matmul, .data_inputs = 2},
    {"MatMul", 1, 2, 2, matmul},
    {"com.microsoft.FusedGemm", 1, 2, 3, fused_gemm},
    {0}};
