// Matrix products.
#include "tensor/matmul.h"

#include "graph/operator.h"
#include "tensor/copy.h"
#include "tensor/linalg.h"
#include "tensor/map.h"
#include "tensor/view.h"

static ts_tensor *matmul(ts_invocation *c) {
    return ts_matmul(c->in[0], c->in[1]);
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
    const ts_tensor *y = scaled(c, ts_keep(c, ts_matmul(a, b)), ts_attribute_float(c, "alpha", 1));
    double beta = ts_attribute_float(c, "beta", 1);
    if (y && addend && beta != 0)
        y = ts_keep(c, ts_binary(TS_OP_add, y,
                                 ts_keep(c, ts_broadcast_to(scaled(c, addend, beta), &y->shape))));
    return ts_cast(y, c->in[0]->dtype);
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

const ts_operator ts_matmul_operators[] = {{"Det", 11, 1, 1, determinant},
                                           {"Einsum", 12, 1, TS_MANY, einsum},
                                           {"Gemm", 7, 2, 3, gemm},
                                           {"MatMul", 1, 2, 2, matmul},
                                           {0}};
