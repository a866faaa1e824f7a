#include "tensor/ops/matmul.h"

#include "tensor/core/layout.h"
#include "tensor/core/operation.h"
#include "tensor/ops/call.h"
#include "tensor/ops/copy.h"
#include "tensor/ops/create.h"
#include "tensor/ops/map.h"
#include "tensor/ops/view.h"

// `a` and `b` have the kernel's dtype; `shape` is the result's.
static ts_tensor *real_product(const ts_tensor *a, const ts_tensor *b, const ts_shape *shape) {
    if (!a || !b)
        return NULL;
    int64_t k = ts_length_from_end(a, 1), n = ts_length_from_end(b, 1);
    if (k == 0)
        return ts_zeros(ts_tensor_device(a), a->dtype, shape);
    ts_temps t = {0};
    ts_shape batch = *shape;
    batch.rank -= 2;
    // Many matrices times one are a single tall product.
    if (batch.rank > 0 && n > 0 && b->size == k * n && ts_layout_is_contiguous(a)) {
        a = ts_temp(&t, ts_reshape(a, TS_SHAPE(a->size / k, k)));
        b = ts_temp(&t, ts_reshape(b, TS_SHAPE(k, n)));
        ts_tensor *tall = a ? real_product(a, b, TS_SHAPE(a->shape.dims[0], n)) : NULL;
        return ts_temps_end(&t, ts_reshape(ts_temp(&t, tall), shape));
    }
    ts_shape left = ts_shape_of_matrices(batch, ts_length_from_end(a, 2), k),
             right = ts_shape_of_matrices(batch, k, n);
    ts_call call = {TS_KERNEL_MATMUL, .in = {ts_temp(&t, ts_broadcast_to(a, &left)),
                                             ts_temp(&t, ts_broadcast_to(b, &right))}};
    return ts_temps_end(
        &t, call.in[0] && call.in[1] ? ts_call_fill(ts_tensor_new_like(a, shape), call) : NULL);
}

static ts_status write_part(const ts_tensor *out, bool imaginary, const ts_tensor *a,
                            const ts_tensor *b) {
    ts_temps t = {0};
    const ts_tensor *terms[3] = {0};
    for (int i = 0; i < 2; i++)
        terms[i] =
            ts_temp(&t, real_product(ts_temp(&t, ts_complex_part(a, i)),
                                     ts_temp(&t, ts_complex_part(b, i != imaginary)), &out->shape));
    ts_tensor *part = ts_temp(&t, ts_complex_part(out, imaginary));
    bool done = part && ts_temp(&t, ts_map(imaginary ? TS_OP_add : TS_OP_subtract, terms, part));
    return ts_temps_end_status(&t, done ? TS_OK : TS_FAILED);
}

static ts_tensor *complex_product(const ts_tensor *a, const ts_tensor *b, const ts_shape *shape) {
    ts_tensor *out = b ? ts_tensor_new_like(a, shape) : NULL;
    for (int i = 0; out && i < 2; i++)
        out = ts_tensor_checked(out, write_part(out, i, a, b));
    return out;
}

static ts_status product_shape(const ts_tensor *a, const ts_tensor *b, ts_shape *shape) {
    ts_shape batch = a->shape, other = b->shape;
    batch.rank -= 2;
    other.rank -= 2;
    if (ts_length_from_end(a, 1) != ts_length_from_end(b, 2))
        return ts_fail("the inner lengths %" PRId64 " and %" PRId64 " differ",
                       ts_length_from_end(a, 1), ts_length_from_end(b, 2));
    if (ts_shape_broadcast(&batch, &other))
        return ts_fail("their leading axes do not broadcast");
    *shape = ts_shape_of_matrices(batch, ts_length_from_end(a, 2), ts_length_from_end(b, 1));
    return TS_OK;
}

static ts_tensor *matrix_product(const ts_tensor *a, const ts_tensor *b, const ts_shape *shape,
                                 ts_dtype dtype) {
    ts_temps t = {0};
    // Integers wrap alike at every width, and a bool is whether the count is above zero.
    ts_dtype working = TS_INT64;
    if (ts_dtype_is_inexact(dtype))
        working = ts_device_dtype(ts_tensor_device(a), TS_KERNEL_MATMUL, dtype);
    a = ts_temp(&t, ts_cast(a, working));
    b = ts_temp(&t, ts_cast(b, working));
    bool is_complex = ts_dtype_kind(dtype) == TS_KIND_COMPLEX;
    ts_tensor *product = is_complex ? complex_product(a, b, shape) : real_product(a, b, shape);
    return ts_temps_end(&t, ts_cast(ts_temp(&t, product), dtype));
}

static ts_tensor *matmul(const ts_tensor *a, const ts_tensor *b) {
    ts_dtype dtype;
    const ts_tensor *both[] = {a, b};
    if (!a || !b || !ts_device_common(both, 2) || ts_result_dtype(both, 2, &dtype) ||
        ts_dtype_require_number(dtype))
        return NULL;
    ts_temps t = {0};
    ts_shape shape, added = {0};
    if (a->shape.rank == 1) {
        a = ts_temp(&t, ts_expand_dims(a, TS_SHAPE(0)));
        added.dims[added.rank++] = -2;
    }
    if (b->shape.rank == 1) {
        b = ts_temp(&t, ts_expand_dims(b, TS_SHAPE(1)));
        added.dims[added.rank++] = -1;
    }
    if (!a || !b)
        return ts_temps_end(&t, NULL);
    if (!a->shape.rank || !b->shape.rank ? ts_fail("one has no axes")
                                         : product_shape(a, b, &shape)) {
        ts_error_prefix("cannot multiply shapes %s and %s", ts_shape_format(&both[0]->shape).text,
                        ts_shape_format(&both[1]->shape).text);
        return ts_temps_end(&t, NULL);
    }
    return ts_temps_end(&t, ts_squeeze(ts_temp(&t, matrix_product(a, b, &shape, dtype)), &added));
}

ts_tensor *ts_matmul(const ts_tensor *a, const ts_tensor *b) {
    return TS_OPERATION(matmul(a, b), "matmul", TS_INPUTS(a, b));
}
